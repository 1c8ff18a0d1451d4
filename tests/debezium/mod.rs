//! `envelope: debezium`, on what a real Debezium wrote. `make test-debezium` also runs the tests that start one.

mod capture;
mod deletes;
mod events;
mod live;
mod real_registry;
mod record;
mod rows;
mod tables;
mod truncate;
mod unavailable;

use self::capture::{Change, Encoding};
use crate::support::*;

/// A sink that keeps each row in the hash `row:<id>`.
const HASHES: &str = r#"{name: cache, hset: {key: "row:{{ id }}"}}"#;

/// A pipeline that reads changes in `encoding`, with more `options` for its source, into these sinks.
fn following(encoding: Encoding, options: &str, sinks: &str) -> Pipeline {
    Pipeline::new(&format!(
        "{}sources: [{{name: changes, topic: \"${{TOPIC}}\", {}, {options}}}]\nsinks: [{sinks}]",
        encoding.registry_section(),
        encoding.options()
    ))
}

/// A topic of one partition that holds `changes`, a Redis, and the pipeline between the two.
fn deploy(pipeline: Pipeline, changes: &[Change]) -> (Topic, Redis, Pipeline) {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    topic.send_all(changes);
    let pipeline = pipeline.between(&topic, &redis);
    (topic, redis, pipeline)
}

/// Reads to the topic's end, with no dead letter.
#[track_caller]
fn catch_up(pipeline: &Pipeline, redis: &impl Store) {
    pipeline.run_to_end();
    let errors: Vec<String> = redis.dead_letters(&pipeline.name).into_iter().map(|dead| dead.error).collect();
    assert_eq!(errors, [""; 0]);
}

/// What `etl preview` gives for the values of changes in JSON.
#[track_caller]
fn preview(pipeline: &Pipeline, changes: &[Change]) -> Vec<Value> {
    let lines: Vec<Vec<u8>> = changes.iter().filter_map(|change| change.value.clone()).collect();
    pipeline.preview_with(&[], &lines.join(&b'\n'))
}

/// The error of an effect that must be a dead letter.
#[track_caller]
fn error(effect: &Value) -> &str {
    match effect["dead_letter"]["error"].as_str() {
        Some(error) => error,
        None => panic!("expected a dead letter, not {effect}"),
    }
}

/// Makes a test of each named function, which takes an [`Encoding`], for each of those listed.
macro_rules! in_encodings {
    ($scenario:ident: $($name:ident = $encoding:ident),+) => {
        mod $scenario {$(
            #[test]
            fn $name() {
                super::$scenario(super::Encoding::$encoding);
            }
        )+}
    };
}
use in_encodings;
