//! An unreachable Kafka is a named stall too, though it looks just like an idle topic.

use super::tally::Tally;
use crate::support::*;

#[test]
fn a_frozen_broker_and_a_dead_one_are_named_and_outlasted() {
    let (kafka, redis) = (Kafka::private(&[]), Redis::start());
    let tally = Tally::on(&kafka, 2);
    let pipeline = tally.pipeline(&redis.url(), "").set("kafka.timeout=2s");
    let etl = pipeline.running();
    tally.pass(200, &etl, &redis);
    recovers(&etl);

    kafka.freeze();
    let stall = named_within(&etl, secs(2), &["kafka.timeout"]);
    assert_mentions(&stall["waiting_on"].to_string(), &["kafka", &kafka.brokers()]);
    assert_eq!((etl.get("/health").0, etl.get("/ready").0), (200, 503));
    kafka.thaw();
    recovers_within(&etl, secs(10));
    tally.pass(200, &etl, &redis);

    kafka.kill();
    named_within(&etl, secs(2), &["kafka", &kafka.brokers()]);
    assert!(!json!(etl.stalls()).to_string().contains("redis main"), "{:?}", etl.stalls());
    kafka.restart();
    // The broker must load the group, and the process may have to join it again.
    recovers_within(&etl, secs(20));

    tally.send(200);
    tally.finish(etl, &redis);
}

#[test]
fn a_kafka_that_is_away_at_the_start_is_named_and_waited_for() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let proxy = Proxy::to(&tally.topic.brokers);
    proxy.set(Fault::Refuse);
    tally.send(100);
    let pipeline = tally.pipeline(&redis.url(), "").env("BROKERS", &proxy.address()).set("kafka.timeout=2s");
    let etl = pipeline.start();
    etl.address();

    named_within(&etl, secs(2), &["kafka", &proxy.address()]);

    proxy.set(Fault::None);
    recovers_within(&etl, secs(10));
    tally.finish(etl, &redis);
}
