//! The send that failed after a quiet hour.
//!
//! A rarely used producer had a blocking limit of 0 ms, so the first send after its metadata had expired
//! failed at once. Nobody noticed until a dashboard was empty.

use std::collections::BTreeSet;

use crate::stalls::tally::Tally;
use crate::support::*;

const ALERTS: &str = r#"
    sinks:
      - {name: alerts, kafka: {topic: "${ALERTS}", key: "{{ n }}"}}
"#;

const EVERY_KIND_OF_WAIT: &str = r#"
    sources: [{name: events, topic: events}]
    stages:
      - {name: clean, lua: {source: "function process(event) return event end"}}
      - {name: profile, lookup: {get: "profile:{{ id }}", into: profile}}
    sinks:
      - {name: alerts, kafka: {topic: alerts}}
"#;

/// The numbers of the records in a topic. A Kafka sink may repeat one.
fn delivered(alerts: &Topic) -> BTreeSet<i64> {
    alerts.records().iter().map(|record| record.json()["n"].as_i64().expect("a number")).collect()
}

#[test]
fn validate_refuses_a_zero_timeout_in_each_of_its_own_keys() {
    let pipeline = Pipeline::new(EVERY_KIND_OF_WAIT);
    pipeline.command("validate", &[]).success();

    for path in [
        "sinks.alerts.timeout",
        "stages.clean.timeout",
        "stages.profile.timeout",
        "kafka.timeout",
        "redis.main.connect_timeout",
        "redis.main.pool.acquire_timeout",
        "checkpoint.deadline",
        "runtime.startup_timeout",
        "runtime.shutdown_timeout",
    ] {
        let (_, key) = path.rsplit_once('.').unwrap();
        pipeline.command("validate", &["--set", &format!("{path}=0ms")]).exits(2).mentions(&[key, "zero"]);
    }
}

#[test]
fn validate_refuses_a_zero_timeout_in_kafka_properties() {
    for property in ["message.timeout.ms", "delivery.timeout.ms", "request.timeout.ms", "socket.timeout.ms"] {
        let kafka = format!("kafka:\n  brokers: \"${{BROKERS}}\"\n  properties:\n    {property}: 0\n");
        let pipeline = Pipeline::new(&(dedent(EVERY_KIND_OF_WAIT) + &kafka));

        pipeline.command("validate", &[]).exits(2).mentions(&[property, &pipeline.place_of(property)]);
    }
}

#[test]
fn the_first_message_arrives_and_so_does_one_after_the_connection_and_the_metadata_have_expired() {
    let (kafka, redis) = (Kafka::private(&["connections.max.idle.ms=3000"]), Redis::start());
    let (tally, alerts) = (Tally::on(&kafka, 1), kafka.topic(1));
    let ageing = r#"kafka: {brokers: "${BROKERS}", properties: {metadata.max.age.ms: "5000"}}"#;
    let yaml = format!("{ageing}\n{}", dedent(ALERTS));
    let pipeline = tally.pipeline(&redis.url(), &yaml).env("ALERTS", &alerts.name);
    let etl = pipeline.running();

    tally.send(1);
    etl.wait_eq("the alerts", BTreeSet::from([1]), || delivered(&alerts));
    // A broker that has only just started may have been slow to form the group.
    let stalls = metric(&etl, "etl_stalls_begun_total", &[]);
    stays_ready(&etl, secs(8));
    tally.send(1);
    eventually_eq("the alerts", allowance(secs(5)), BTreeSet::from([1, 2]), || delivered(&alerts));

    assert_eq!(metric(&etl, "etl_stalls_begun_total", &[]), stalls);
    tally.finish(etl, &redis);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn a_message_that_kafka_will_not_take_is_a_stall_and_arrives_once_it_does() {
    let (tally, alerts, redis) = (Tally::new(1), Kafka::shared().topic(1), Redis::start());
    let pipeline = tally.pipeline(&redis.url(), ALERTS).env("ALERTS", &alerts.name);
    let pipeline = pipeline.set("sinks.alerts.timeout=2s");
    let etl = pipeline.running();

    alerts.delete();
    tally.send(20);
    let stall = named_within(&etl, secs(2), &[&tally.task(0), &alerts.name]);
    assert_eq!(stall["stage"], "alerts");
    assert_mentions(&stall["waiting_on"].to_string(), &["kafka"]);

    alerts.create(1, &[]);
    recovers_within(&etl, secs(10));
    etl.wait_eq("the alerts", BTreeSet::from_iter(1..=20), || delivered(&alerts));
    tally.finish(etl, &redis);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

/// Has the fifth of ten messages grow to `size` bytes, for a topic that takes 20,000.
fn send_one_too_large(size: usize) {
    let alerts = Kafka::shared().topic_with(1, &[("max.message.bytes", "20000")]);
    let (tally, redis) = (Tally::new(1), Redis::start());
    // Random text stays large when it is compressed.
    let script = r#"
        function process(event)
          local pieces = {}
          for i = 1, event.size // 16 do pieces[i] = ("%016x"):format(math.random(0)) end
          event.text = table.concat(pieces)
          return event
        end
    "#;
    let yaml = format!("stages: [{{name: grow, timeout: 10s, lua: {{file: grow.lua}}}}]\n{}", dedent(ALERTS));
    let pipeline = tally.pipeline(&redis.url(), &yaml).env("ALERTS", &alerts.name).file("grow.lua", script);
    tally.send_with(10, |n| json!({"size": if n == 5 { size } else { 16 }}));
    let etl = pipeline.start();

    etl.wait_eq("the alerts", BTreeSet::from_iter((1..=10).filter(|n| *n != 5)), || delivered(&alerts));
    etl.wait_until("a dead letter", || !redis.dead_letters(&pipeline.name).is_empty());

    recovers(&etl);
    tally.finish(etl, &redis);
    let letters = redis.dead_letters(&pipeline.name);
    let origins: Vec<_> = letters.iter().map(|letter| (&*letter.stage, letter.offset)).collect();
    assert_eq!(origins, [("alerts", 4)]);
    assert_mentions(&letters[0].error, &["large"]);
}

#[test]
fn a_message_too_large_for_the_topic_is_one_dead_letter_and_its_neighbours_arrive() {
    send_one_too_large(100_000);
}

#[test]
fn a_message_too_large_for_the_client_is_one_dead_letter_and_its_neighbours_arrive() {
    send_one_too_large(1_500_000);
}
