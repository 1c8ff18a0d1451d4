//! Where a source starts, and several of them in one pipeline.

use super::*;

#[test]
fn several_sources_outputs_and_sinks_run_in_one_pipeline() {
    let kafka = Kafka::shared();
    let (web, shop, refunds, redis) = (kafka.topic(2), kafka.topic(1), kafka.topic(1), Redis::start());
    let pipeline = Pipeline::new(
        r#"
        sources:
          - {name: orders, topic: ["${TOPIC}", "${SHOP}"]}
          - {name: refunds, topic: "${REFUNDS}", format: text}
        stages:
          - name: sign
            lua:
              source: |
                function process(event, ctx)
                  if ctx.from == "refunds" then return {amount = -tonumber(event.value)} end
                  if event.n >= 100 then ctx:emit(event, "large") end
                  return {amount = event.n}
                end
        sinks:
          - {name: balance, commands: [[INCRBY, balance, "{{ amount }}"]]}
          - {name: large, from: sign.large, setex: {key: "large:{{ n }}", ttl: 1h}}
          - {name: audit, from: refunds, commands: [[RPUSH, refunds, "{{ value }}"]]}
    "#,
    );
    let pipeline = pipeline.between(&web, &redis).env("SHOP", &shop.name).env("REFUNDS", &refunds.name);
    web.send_all([numbered(1).partition(0), numbered(200).partition(1)]);
    shop.send_all([20, 4000].map(numbered));
    refunds.send_all(["5", "6"].map(Record::raw));
    pipeline.run_to_end();

    assert_eq!(redis.number("balance"), 4210);
    assert_eq!(redis.keys("large:*"), ["large:200", "large:4000"]);
    assert_eq!(redis.numbers("refunds"), [5, 6]);
}

#[test]
fn start_latest_skips_the_backlog_once_and_misses_nothing_after_a_crash() {
    let mut tally = Tally::new(1).with(|job| job.set("sources.events.start=latest").short_session());
    tally.send(3);
    tally.pipeline.running().kill();
    tally.send(2);
    tally.pipeline.run_to_end();
    assert_eq!(tally.redis.numbers("seen:0"), [3, 4]);
}

#[test]
fn start_at_a_time_begins_with_the_first_record_at_or_after_it() {
    const START: i64 = 1_760_000_000_000;
    let tally = Tally::new(2).with(|job| job.set("sources.events.start=2025-10-09T08:53:20Z"));
    tally.topic.send_all((-2..=2).map(|n| numbered(n).partition(0).time(START + n)));
    tally.topic.send(numbered(9).partition(1).time(START - 1));
    tally.pipeline.run_to_end();

    assert_eq!(tally.redis.numbers("seen:0"), [0, 1, 2]);
    assert!(!tally.redis.exists("seen:1"), "a partition with only older records starts at its end");
}

#[test]
fn partitions_added_to_a_running_pipeline_under_start_latest_are_read_from_their_start() {
    let (topic, redis, pipeline) = set_up(
        r#"
        kafka:
          brokers: "${BROKERS}"
          properties: {topic.metadata.refresh.interval.ms: "2000", heartbeat.interval.ms: "250"}
        sources: [{name: events, topic: "${TOPIC}", start: latest}]
        sinks: [{name: out, commands: [[RPUSH, seen, "{{ n }}"]]}]
    "#,
    );
    topic.send(numbered(0));
    let etl = pipeline.running();

    // Paused, so that the records are there before it learns of their partition.
    etl.signal(Signal::Stop);
    topic.grow_to(2);
    topic.send_all([1, 2].map(|n| numbered(n).partition(1)));
    etl.signal(Signal::Continue);
    etl.wait_eq("the list", [1, 2], || redis.numbers("seen"));
}

#[test]
fn partitions_added_to_a_stopped_pipeline_under_start_latest_are_read_from_their_start() {
    let mut tally = Tally::new(1).with(|job| job.set("sources.events.start=latest"));
    tally.send(1);
    tally.pipeline.run_to_end();
    tally.topic.grow_to(2);
    tally.topic.send_all([1, 2].map(|n| numbered(n).partition(1)));
    tally.pipeline.run_to_end();

    assert_eq!(tally.redis.keys("seen:*"), ["seen:1"]);
    assert_eq!(tally.redis.numbers("seen:1"), [1, 2]);
}
