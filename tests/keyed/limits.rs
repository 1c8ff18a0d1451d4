//! State past its limit, for the process and for one key.

use super::{T0, job};
use crate::support::*;

#[test]
fn state_past_max_state_is_a_stall_that_names_the_largest_stage_and_loses_nothing() {
    const KEYS: i64 = 10_000;
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = job(r#"
        runtime: {max_state: "${MAX_STATE:-1MiB}"}
        stages:
          - {name: modest, key_by: "{{ @key }}", lua: {file: keep.lua, params: {bytes: 1}}}
          - {name: hoard, from: events, key_by: "{{ @key }}", lua: {file: keep.lua, params: {bytes: 2000}}}
        sinks:
          - {name: count, from: [modest, hoard], commands: [[INCR, total]]}
    "#)
    .file(
        "keep.lua",
        r#"
        function process(event, ctx)
          ctx.state.kept = ("x"):rep(tonumber(ctx.params.bytes))
          return event
        end
        "#,
    )
    .between(&topic, &redis);
    topic.send_all((0..KEYS).map(|key| Record::json(json!({"ts": T0})).key(key.to_string())));

    let etl = pipeline.start();
    etl.wait_for_stall(&["hoard", "max_state"]);
    assert_eq!((etl.get("/health").0, etl.get("/ready").0), (200, 503));
    etl.stop();
    assert!(redis.number("total") < 2 * KEYS, "the limit held nothing back");

    let pipeline = pipeline.env("MAX_STATE", "256MiB");
    pipeline.run_to_end();
    assert_eq!(redis.number("total"), 2 * KEYS);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn a_record_that_takes_one_key_past_a_limit_is_a_dead_letter_and_leaves_the_key_as_it_was() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = job(r#"
        stages:
          - name: grow
            key_by: "{{ id }}"
            lua:
              source: |
                function process(event, ctx)
                  ctx.state.text = (ctx.state.text or "") .. ("x"):rep(event.bytes)
                  for n = 1, event.timers or 0 do
                    ctx:set_timer("timer " .. n, "1h")
                  end
                  return {size = #ctx.state.text}
                end
                function on_timer() end
        sinks:
          - {name: sizes, commands: [[RPUSH, sizes, "{{ size }}"]]}
    "#)
    .between(&topic, &redis);
    let event = |bytes: u32, timers: u32| json!({"id": 7, "ts": T0, "bytes": bytes, "timers": timers});
    topic.send_all([event(600_000, 1), event(600_000, 0), event(10, 1001), event(1, 0)]);

    let etl = pipeline.running();

    etl.wait_eq("the sizes", [600_000, 600_001], || redis.numbers("sizes"));
    etl.wait_eq("the timers", 1, || entry(&etl, "stages", "name", "grow")["timers"].clone());
    let dead = redis.dead_letters(&pipeline.name);
    assert_eq!(
        dead.iter().map(|dead| (&*dead.stage, dead.offset)).collect::<Vec<_>>(),
        [("grow", 1), ("grow", 2)]
    );
    assert_mentions(&dead[0].error, &["state", "1MiB"]);
    assert_mentions(&dead[1].error.replace(',', ""), &["timers", "1000"]);
}
