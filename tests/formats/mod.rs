//! Avro and Protobuf, from a schema registry and from files, on bytes that other people's serializers wrote.
//!
//! `make samples` writes `samples/` from `schemas/` and the values in `tools/samples`.

mod damage;
mod keys;
mod logins;
mod offline;
mod outages;
mod reading;
mod sample;
mod sinks;
mod tools;
mod types;
mod validate;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use self::sample::*;
use crate::support::*;

/// A pipeline with every schema file beside it, in `schemas/`.
fn with_schemas(yaml: &str) -> Pipeline {
    let pipeline = Pipeline::new(yaml);
    std::os::unix::fs::symlink(format!("{FOLDER}/schemas"), pipeline.path("schemas")).unwrap();
    pipeline
}

/// A source with these `options`, and a sink that pushes each record to the list `out`.
fn reading(options: &str) -> String {
    format!(
        "sources: [{{name: events, topic: \"${{TOPIC}}\", {options}}}]\n\
         sinks: [{{name: out, commands: [[RPUSH, out, \"{{{{ . }}}}\"]]}}]\n"
    )
}

/// Adds the registry at `url` to indented YAML.
fn with_registry(url: &str, yaml: &str) -> Pipeline {
    with_schemas(&format!("schema_registry: {{url: \"{url}\"}}\n{}", dedent(yaml)))
}

/// A topic that holds `values`, a Redis, and the pipeline between the two.
fn deploy(pipeline: Pipeline, values: &[&[u8]]) -> (Topic, Redis, Pipeline) {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    topic.send_all(values.iter().map(|value| Record::raw(*value)));
    let pipeline = pipeline.between(&topic, &redis);
    (topic, redis, pipeline)
}

/// Numbers keep their digits, so `12.50` is not `12.5`.
#[track_caller]
fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text}"))
}

/// The records in the list `out`.
fn stored(redis: &impl Store) -> Vec<Value> {
    redis.list("out").iter().map(|text| parse(text)).collect()
}

/// What `etl preview` makes of each value: the last word of its command, or the error of its dead letter.
#[track_caller]
fn previewed(pipeline: &Pipeline, values: &[&[u8]]) -> Vec<Result<String, String>> {
    let lines: String = values.iter().map(|value| STANDARD.encode(value) + "\n").collect();
    let text = |value: &Value| value.as_str().expect("a command or a dead letter").to_owned();
    let outcome = |effect: &Value| match effect["command"].as_array() {
        Some(words) => Ok(text(words.last().unwrap())),
        None => Err(text(&effect["dead_letter"]["error"])),
    };
    let effects = pipeline.preview_with(&["--base64"], lines.as_bytes());
    assert_eq!(effects.len(), values.len(), "one effect for each value: {effects:.500?}");
    effects.iter().map(outcome).collect()
}

/// The record that one value is read as.
#[track_caller]
fn decoded(pipeline: &Pipeline, value: &[u8]) -> Value {
    parse(&previewed(pipeline, &[value]).remove(0).expect("a record"))
}

/// Checks that each value is a dead letter whose error mentions its facts.
#[track_caller]
fn assert_all_dead(pipeline: &Pipeline, cases: &[(&[u8], &[&str])]) {
    let values: Vec<&[u8]> = cases.iter().map(|(value, _)| *value).collect();
    for (outcome, (value, facts)) in previewed(pipeline, &values).into_iter().zip(cases) {
        match outcome {
            Ok(record) => panic!("{:x?} was read as {record:.200}", &value[..value.len().min(40)]),
            Err(error) => assert_mentions(&error, facts),
        }
    }
}

/// An unsigned number as Protobuf writes it.
fn varint(number: u64) -> Vec<u8> {
    match number {
        ..0x80 => vec![number as u8],
        _ => [vec![number as u8 | 0x80], varint(number >> 7)].concat(),
    }
}

/// A signed number as Avro writes it.
fn zigzag(number: i64) -> Vec<u8> {
    varint(((number << 1) ^ (number >> 63)) as u64)
}

/// `{id}`, framed with the schema of the sample `avro id`.
fn framed_id(id: i64) -> Vec<u8> {
    Registry::frame(sample("avro id").id(), &zigzag(id))
}
