//! What each released format version stored, which every later version must open whole.
//!
//! The folders here are never edited. A new format version adds one of its own. In `data.json`, bytes
//! are base64, and topic ids are blank since the test's topics are new.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::support::{Kafka, Pipeline, Record, Redis, Store};

#[derive(serde::Deserialize)]
struct Data {
    /// The commands that write each database's `etl:` keys.
    redis: Vec<Vec<Vec<String>>>,
    /// Each topic's values.
    kafka: BTreeMap<String, Vec<String>>,
}

fn bytes(base64: &String) -> Vec<u8> {
    STANDARD.decode(base64).unwrap()
}

#[test]
fn version_1_checkpoints_state_outboxes_rekey_records_and_dead_letters_open_whole() {
    let (data, redis): (Data, _) =
        (serde_json::from_str(include_str!("v1/data.json")).unwrap(), Redis::start());
    let database = |number: usize| redis::Client::open(format!("{}/{number}", redis.url())).unwrap();
    for (number, commands) in data.redis.iter().enumerate() {
        for words in commands {
            let words: Vec<_> = words.iter().map(bytes).collect();
            redis::Cmd::new().arg(words).exec(&mut database(number)).unwrap();
        }
    }
    let fill = |(name, values): (&String, &Vec<String>)| {
        let topic = Kafka::shared().topic_named(name);
        topic.create(1, &[]);
        topic.send_all(values.iter().map(|value| Record::raw(bytes(value))));
        topic
    };
    let topics: Vec<_> = data.kafka.iter().map(fill).collect();
    topics[0].send(json!({"user": "ann", "t": 9000, "amount": 1000, "page": "a"}));

    let pipeline =
        Pipeline::new(include_str!("v1/pipeline.yaml")).between(&topics[0], &redis).env("STRICT", "false");
    pipeline.command("dead-letters replay", &[]).success();
    pipeline.command("run", &["--until-end", "--close-windows"]).success();

    assert_eq!(redis.list("totals"), ["ann 1111", "bob 2.5"]);
    let minutes = ["ann 60000 4 1111 1000 a 3", "bob 60000 1 2.5 2.5 taken 1"];
    assert_eq!(
        redis.list("minutes"),
        [minutes, minutes.map(|line| line.replace("60000", "120000")).each_ref().map(String::as_str)]
            .concat()
    );
    assert_eq!(redis.list("sessions"), ["bob 2000 32000 1", "ann 1000 39000 4"]);
    assert_eq!(redis.get("page:taken").as_deref(), Some("1"), "the rejected command was replayed");
    let amounts: Vec<String> = redis::cmd("LRANGE").arg(("amounts", 0, -1)).query(&mut database(1)).unwrap();
    assert_eq!(amounts, ["100", "1000"], "the outbox was delivered, and nothing before it");
    let left: Value =
        serde_json::from_str(&pipeline.command("dead-letters list", &["--json"]).success().stdout).unwrap();
    assert_eq!((&left["stage"], &left["payload"]), (&json!("events"), &json!("not JSON")));
}
