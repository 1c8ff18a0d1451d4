//! The `kafka` sink.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

fn job(input: &Topic, output: &Topic, redis: &Redis) -> Pipeline {
    Pipeline::new(
        r#"
        sources: [{name: events, topic: "${TOPIC}", tombstones: delete}]
        sinks:
          - {name: forward, kafka: {topic: "${OUTPUT}", key: "{{ id }}"}}
          - {name: count, commands: [[INCR, forwarded]]}
        "#,
    )
    .between(input, redis)
    .env("OUTPUT", &output.name)
}

#[test]
fn keys_go_to_the_partitions_that_a_java_client_picks() {
    // What `org.apache.kafka.common.utils.Utils.murmur2` gives.
    let hashes: [(&str, i32); 5] = [
        ("21", -973932308),
        ("abc", 479470107),
        ("foobar", -790332482),
        ("a-little-bit-long-string", -985981536),
        ("a-little-bit-longer-string", -1486304829),
    ];
    let (input, output, redis) = (Kafka::shared().topic(1), Kafka::shared().topic(7), Redis::start());
    input.send_all(hashes.map(|(key, _)| json!({"id": key})));

    job(&input, &output, &redis).run_to_end();

    let found: BTreeMap<String, i32> =
        output.records().into_iter().map(|record| (record.key.unwrap(), record.partition)).collect();
    assert_eq!(found, hashes.map(|(key, hash)| (key.to_owned(), (hash & i32::MAX) % 7)).into());
}

#[test]
fn the_key_value_and_headers_are_rendered_from_the_record() {
    let (input, output, redis) = (Kafka::shared().topic(1), Kafka::shared().topic(1), Redis::start());
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks:
          - name: forward
            kafka:
              topic: "${OUTPUT}"
              key: "user-{{ id }}"
              value: "{{ cart }}"
              headers: {trace: "{{ @headers.trace }}", origin: shop}
        "#,
    );
    input.send(Record::json(json!({"id": 7, "cart": {"items": []}})).header("trace", "t-1"));

    pipeline.between(&input, &redis).env("OUTPUT", &output.name).run_to_end();

    let [record] = &output.records()[..] else { panic!("not one record: {:?}", output.records()) };
    assert_eq!((record.key.as_deref(), record.json()), (Some("user-7"), json!({"items": []})));
    assert_eq!(record.headers.keys().collect::<Vec<_>>(), ["etl-id", "origin", "trace"]);
    assert_eq!((&*record.headers["origin"], &*record.headers["trace"]), ("shop", "t-1"));
}

#[test]
fn a_deletion_becomes_a_tombstone_in_its_place() {
    let (input, output, redis) = (Kafka::shared().topic(1), Kafka::shared().topic(1), Redis::start());
    let row = || Record::json(json!({"id": 7})).key(r#"{"id":7}"#);
    input.send_all([row(), Record::tombstone(r#"{"id":7}"#), row()]);

    job(&input, &output, &redis).run_to_end();

    let records = output.records();
    let found: Vec<_> =
        records.iter().map(|record| (record.key.as_deref(), record.value.as_deref())).collect();
    let set = (Some("7"), Some(r#"{"id":7}"#));
    assert_eq!(found, [set, (Some("7"), None), set]);
}

#[test]
fn through_kills_a_reader_that_drops_repeated_ids_sees_each_record_once_and_in_order() {
    const ROUND: i64 = 3000;
    let (input, output, redis) = (Kafka::shared().topic(2), Kafka::shared().topic(3), Redis::start());
    let pipeline = job(&input, &output, &redis).short_session();

    for round in 0..3 {
        let numbers = round * ROUND..(round + 1) * ROUND;
        input.send_all(numbers.map(|n| Record::json(json!({"id": n % 10, "n": n})).partition(n as i32 % 2)));
        let (before, etl) = (redis.number("forwarded"), pipeline.start());
        // The counter moves with the commit, so the kill falls while its outbox is on the way.
        etl.wait_until("a commit", || redis.number("forwarded") > before);
        etl.kill();
    }
    pipeline.run_to_end();

    let (mut ids, mut by_key) = (BTreeSet::new(), BTreeMap::<String, Vec<i64>>::new());
    for record in output.records() {
        if ids.insert(record.headers["etl-id"].clone()) {
            by_key.entry(record.key.clone().unwrap()).or_default().push(record.json()["n"].as_i64().unwrap());
        }
    }
    assert_eq!(by_key, (0..10).map(|id| (id.to_string(), (id..3 * ROUND).step_by(10).collect())).collect());
    assert_eq!(redis.number("forwarded"), 3 * ROUND);
}

#[test]
fn a_topic_that_does_not_exist_is_named_at_start() {
    let (input, redis) = (Kafka::shared().topic(1), Redis::start());
    let output = Kafka::shared().topic_named(&unique("missing"));
    input.send(json!({"id": 1}));

    job(&input, &output, &redis).command("run", &[]).exits(1).mentions(&[&output.name]);

    assert_eq!(redis.number("forwarded"), 0);
}
