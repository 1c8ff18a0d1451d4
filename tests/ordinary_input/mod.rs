//! What common producers and tools write is read as its author meant, or the message names the setting that reads it.

mod envelopes;
mod keys;
mod numbers;
mod outputs;
mod several;
mod tables;
mod text;
mod times;

use crate::support::*;

/// A pipeline whose source has these `options`, and whose sink pushes `value` to the list `out`.
fn reading(options: &str, value: &str) -> Pipeline {
    Pipeline::new(&format!(
        "sources: [{{name: events, topic: \"${{TOPIC}}\", {options}}}]\n\
         sinks: [{{name: out, commands: [[RPUSH, out, {value:?}]]}}]"
    ))
}

/// A pipeline whose stage `clean` has a `process(e, ctx)` with this body, and whose sink pushes each record to `out`.
fn scripted(body: &str) -> Pipeline {
    let yaml = r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        stages: [{name: clean, timeout: 10s, lua: {file: clean.lua}}]
        sinks: [{name: out, commands: [[RPUSH, out, "{{ . }}"]]}]
    "#;
    Pipeline::new(yaml).file("clean.lua", &format!("function process(e, ctx) {body} end"))
}

/// The last argument of each command that these JSON Lines give. There must be no dead letter.
#[track_caller]
fn written(pipeline: &Pipeline, events: &str) -> Vec<String> {
    let last_word =
        |effect: &Value| match effect["command"].as_array().and_then(|words| words.last()?.as_str()) {
            Some(word) => word.to_owned(),
            None => panic!("expected a command, not {effect}"),
        };
    pipeline.preview(events).iter().map(last_word).collect()
}

/// The error of the dead letter that must be all that comes of this record.
#[track_caller]
fn refusal(pipeline: &Pipeline, event: &str) -> String {
    match &pipeline.preview(event)[..] {
        [effect] if effect["dead_letter"].is_object() => {
            effect["dead_letter"]["error"].as_str().unwrap().to_owned()
        }
        effects => panic!("expected one dead letter, not {:.500}", json!(effects).to_string()),
    }
}

/// A topic of one partition that holds `records`, a Redis, and the pipeline between the two.
fn deploy(pipeline: Pipeline, records: impl IntoIterator<Item: Into<Record>>) -> (Topic, Redis, Pipeline) {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    topic.send_all(records);
    let pipeline = pipeline.between(&topic, &redis);
    (topic, redis, pipeline)
}
