//! Which changes to a pipeline or its topic keep its state, and which are refused.

use super::{T0, job, run_and_close_windows};
use crate::support::*;

const COUNT: &str = r#"
    function process(_, ctx)
      ctx.state.n = (ctx.state.n or 0) + 1
      return {n = ctx.state.n}
    end
"#;

/// Numbers each key's records, and looks for new partitions often.
fn numbering(key_by: &str, topic: &Topic, redis: &Redis) -> Pipeline {
    job(r#"
        kafka:
          brokers: "${BROKERS}"
          properties: {topic.metadata.refresh.interval.ms: "500", heartbeat.interval.ms: "250"}
        stages:
          - {name: number, key_by: "${KEY_BY}", lua: {file: number.lua}}
        sinks:
          - {name: numbers, commands: [[RPUSH, numbers, "{{ n }}"]]}
    "#)
    .file("number.lua", COUNT)
    .between(topic, redis)
    .env("KEY_BY", key_by)
}

fn event() -> Record {
    Record::json(json!({"user": 7, "page": "a", "ts": T0})).key("7")
}

#[test]
fn an_edited_script_keeps_its_state() {
    let (topic, redis) = (Kafka::shared().topic(2), Redis::start());
    let pipeline = numbering("{{ user }}", &topic, &redis);
    topic.send_all([event(), event()]);
    pipeline.run_to_end();

    pipeline.write("number.lua", COUNT.replace("+ 1", "+ 100"));
    topic.send(event());
    pipeline.run_to_end();

    assert_eq!(redis.numbers("numbers"), [1, 2, 102]);
}

#[test]
fn a_changed_key_is_refused_with_the_remedy() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = numbering("{{ user }}", &topic, &redis);
    topic.send(event());
    pipeline.run_to_end();

    let refusal = pipeline.env("KEY_BY", "{{ page }}").command("run", &[]).exits(1);

    refusal.mentions(&["etl reset", "--stage number"]);
}

#[test]
fn a_changed_window_is_refused_with_nothing_touched_until_its_stage_is_reset() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = job(r#"
        stages:
          - {name: views, key_by: "{{ @key }}", window: {tumbling: "${SIZE:-1m}", aggregate: {views: count}}}
          - {name: number, from: events, key_by: "{{ @key }}", lua: {file: number.lua}}
        sinks:
          - {name: results, from: views, commands: [[RPUSH, results, "{{ end }} {{ views }}"]]}
          - {name: numbers, from: number, commands: [[RPUSH, numbers, "{{ n }}"]]}
    "#)
    .file("number.lua", COUNT)
    .between(&topic, &redis);
    topic.send_all([event(), event()]);
    pipeline.run_to_end();
    let key = pipeline.checkpoint_key(&topic, 0);
    let checkpoint = || redis.query::<std::collections::BTreeMap<Vec<u8>, Vec<u8>>>(&["HGETALL", &key]);
    let before = checkpoint();
    topic.send(event());

    let pipeline = pipeline.env("SIZE", "5m");
    pipeline.command("run", &[]).exits(1).mentions(&["etl reset", "--stage views"]);
    assert_eq!(checkpoint(), before);

    pipeline.command("reset", &["--stage", "views", "--yes"]).success();
    run_and_close_windows(&pipeline);
    assert_eq!(redis.list("results"), [format!("{} 1", T0 + 300_000)]);
    assert_eq!(redis.numbers("numbers"), [1, 2, 3]);
}

#[test]
fn partitions_added_under_a_stage_with_no_re_key_end_the_run_and_the_next() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = numbering("{{ @key }}", &topic, &redis);
    topic.send(event());
    let etl = pipeline.running();
    etl.wait_eq("the numbers", [1], || redis.numbers("numbers"));

    topic.grow_to(3);
    topic.send(event().partition(2));

    let facts = ["partition", "etl reset", "--stage number"];
    etl.finish().exits(1).mentions(&facts);
    pipeline.command("run", &[]).exits(1).mentions(&facts);
    assert_eq!(redis.numbers("numbers"), [1]);
}

#[test]
fn partitions_added_before_a_re_key_are_read_and_their_records_find_the_state() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = numbering("{{ user }}", &topic, &redis);
    topic.send(event());
    let etl = pipeline.running();
    etl.wait_eq("the numbers", [1], || redis.numbers("numbers"));

    topic.grow_to(3);
    topic.send(event().partition(2));
    etl.wait_eq("the numbers", [1, 2], || redis.numbers("numbers"));
    etl.stop();

    topic.send(event().partition(1));
    pipeline.run_to_end();
    assert_eq!(redis.numbers("numbers"), [1, 2, 3]);
}
