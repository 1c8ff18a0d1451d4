//! What needs no server: `etl preview`, `etl test` and `etl validate`.

mod bad_config;
mod conditions;
mod config;
mod examples;
mod filters;
mod records;
mod sandbox;
mod script_api;
mod sinks;
mod templates;
mod test_command;
mod values;
mod wiring;

use crate::support::*;

/// A pipeline whose stage `clean` runs `clean.lua`, and whose sink pushes each record to `out`.
fn scripted(lua: &str) -> Pipeline {
    let yaml = r#"
        sources: [{name: events, topic: events}]
        stages: [{name: clean, timeout: 10s, lua: {file: clean.lua}}]
        sinks: [{name: out, commands: [[RPUSH, out, "{{ . }}"]]}]
    "#;
    Pipeline::new(yaml).file("clean.lua", lua)
}

/// A pipeline with no stage and one sink, `out`, of the kind given on one line.
fn sink(kind: &str) -> Pipeline {
    Pipeline::new(&format!("sources: [{{name: events, topic: events}}]\nsinks:\n  - name: out\n    {kind}"))
}

/// One line for each effect: a command's words, or `dead at STAGE`.
fn brief(effects: &[Value]) -> Vec<String> {
    let line = |effect: &Value| match effect["command"].as_array() {
        Some(words) => words.iter().map(|word| word.as_str().expect("text")).collect::<Vec<_>>().join(" "),
        None => format!("dead at {}", effect["dead_letter"]["stage"].as_str().expect("a dead letter")),
    };
    effects.iter().map(line).collect()
}

/// The error of an effect that must be a dead letter.
#[track_caller]
fn error(effect: &Value) -> &str {
    match effect["dead_letter"]["error"].as_str() {
        Some(error) => error,
        None => panic!("expected a dead letter, not {effect}"),
    }
}

/// The last argument of an effect that must be a command, read as JSON.
#[track_caller]
fn written(effect: &Value) -> Value {
    match effect["command"].as_array().and_then(|words| words.last()?.as_str()) {
        Some(text) => serde_json::from_str(text).expect("JSON"),
        None => panic!("expected a command, not {effect}"),
    }
}

/// The one effect of `process` with this body, on an empty record.
#[track_caller]
fn effect_of(body: &str) -> Value {
    let mut effects = scripted(&format!("function process(event, ctx) {body} end")).preview("{}");
    assert_eq!(effects.len(), 1, "`{body}` gave {effects:?}");
    effects.remove(0)
}

/// The value of a Lua expression, as JSON.
#[track_caller]
fn evaluate(expression: &str) -> Value {
    written(&effect_of(&format!("return {{value = {expression}}}")))["value"].take()
}

/// Runs the pipeline's own `tests:`, which must pass.
#[track_caller]
fn assert_passes_its_tests(pipeline: &Pipeline) {
    pipeline.command("test", &[]).success();
}
