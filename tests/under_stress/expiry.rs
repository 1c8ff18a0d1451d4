//! State that is due to go does go while `max_state` keeps its task from reading.

use super::*;

const KEYS: i64 = 20_000;

/// The backlog's state comes to about three times the limit.
const JOB: &str = r#"
    runtime: {max_state: 4MiB}
    sources: [{name: events, topic: "${TOPIC}"}]
    stages:
      - {name: keep, key_by: "${KEY_BY}", time: processing, timeout: 5s, lua: {file: keep.lua}}
    sinks:
      - {name: count, commands: [[INCR, "{{ what }}"], [INCRBY, "{{ what }}:sum", "{{ @key }}"]]}
"#;

const KEEPS: &str = r#"
    function process(_, ctx)
      ctx.state.kept = ("x"):rep(400)
      return {what = "read"}
    end
"#;

const KEEPS_FOR_A_SECOND: &str = r#"
    function process(_, ctx)
      ctx.state.kept = ("x"):rep(400)
      ctx:set_timer("forget", "1s")
      return {what = "read"}
    end
    function on_timer(_, ctx)
      ctx.state = nil
      return {what = "forgotten"}
    end
"#;

/// One record for each key, not yet read.
fn backlog(partitions: i32, key_by: &str, script: &str) -> (Pipeline, Redis) {
    let (topic, redis) = (Kafka::shared().topic(partitions), Redis::start());
    topic.send_all((1..=KEYS).map(|id| Record::json(json!({"id": id})).key(id.to_string())));
    (Pipeline::new(JOB).env("KEY_BY", key_by).file("keep.lua", script).between(&topic, &redis), redis)
}

#[track_caller]
fn assert_each_key_once(redis: &Redis, what: &str) {
    assert_eq!([what, &format!("{what}:sum")].map(|key| redis.number(key)), [KEYS, KEYS * (KEYS + 1) / 2]);
}

fn expire_by_ttl(partitions: i32, key_by: &str) {
    let (pipeline, redis) = backlog(partitions, key_by, KEEPS);
    let pipeline = pipeline.set("stages.keep.state_ttl=1s");

    pipeline.run_to_end();

    assert_each_key_once(&redis, "read");
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

fn expire_by_timers(partitions: i32, key_by: &str) {
    let (pipeline, redis) = backlog(partitions, key_by, KEEPS_FOR_A_SECOND);

    let etl = pipeline.start();

    etl.wait_eq("the keys forgotten", KEYS, || redis.number("forgotten"));
    recovers(&etl);
    etl.stop();
    assert_each_key_once(&redis, "read");
    assert_each_key_once(&redis, "forgotten");
}

#[test]
fn state_ttl_makes_room_for_the_rest_of_a_backlog() {
    expire_by_ttl(1, "{{ @key }}");
}

#[test]
fn state_ttl_makes_room_for_the_rest_of_a_re_keyed_backlog() {
    expire_by_ttl(3, "{{ id }}");
}

#[test]
fn processing_time_timers_make_room_for_the_rest_of_a_backlog() {
    expire_by_timers(1, "{{ @key }}");
}

#[test]
fn processing_time_timers_make_room_for_the_rest_of_a_re_keyed_backlog() {
    expire_by_timers(3, "{{ id }}");
}

#[test]
fn a_re_keyed_task_over_max_state_still_reads_the_watermark_that_frees_it() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = job(r#"
        runtime: {max_state: 512KiB}
        stages:
          - name: wanted
            lua: {source: "function process(event) return event.id and event end"}
          - name: keep
            key_by: "{{ id }}"
            lua:
              source: |
                function process(_, ctx)
                  ctx.state.kept = ("x"):rep(900000)
                  ctx:set_timer("forget", "1m")
                end
                function on_timer(_, ctx)
                  ctx.state = nil
                  return {}
                end
        sinks:
          - {name: count, commands: [[INCR, forgotten]]}
    "#)
    .between(&topic, &redis);
    let etl = pipeline.running();
    topic.send(json!({"id": 1, "ts": T0}));
    etl.wait_for_stall(&["room for state", "keep"]);

    // The first stage drops it, so only its time gets to the second.
    topic.send(json!({"ts": T0 + 2 * MINUTE}));

    etl.wait_eq("the keys forgotten", 1, || redis.number("forgotten"));
    recovers(&etl);
}
