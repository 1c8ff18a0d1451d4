//! What `/status`, `/metrics` and the log show of keyed stages.

use super::{MINUTE, T0, job};
use crate::support::*;

const VIEWS: &str = r#"
    stages:
      - {name: views, key_by: "{{ page }}", window: {tumbling: 1m, aggregate: {views: count}}}
    sinks:
      - {name: results, commands: [[RPUSH, results, "{{ start }} {{ views }}"]]}
"#;

/// The third comes after its window has closed.
fn views_with_a_late_one() -> [Value; 3] {
    [T0, T0 + 2 * MINUTE, T0 + 1].map(|ts| json!({"page": "a", "ts": ts}))
}

#[test]
fn a_late_record_that_nothing_reads_is_counted_and_warned_of() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = job(VIEWS).between(&topic, &redis);
    topic.send_all(views_with_a_late_one());

    let etl = pipeline.running();

    etl.wait_eq("the late records", 1, || entry(&etl, "stages", "name", "views")["late"].clone());
    etl.wait_eq("the drops", 1, || entry(&etl, "stages", "name", "views")["dropped"]["late"].clone());
    etl.wait_eq("their metric", 1.0, || metric(&etl, "etl_records_late_total", &[("stage", "views")]));
    etl.wait_until("a warning in the status", || etl.status()["warnings"].to_string().contains("views.late"));
    etl.wait_for_log(&["views.late"]);
    etl.wait_eq("the results", [format!("{T0} 1")], || redis.list("results"));
}

#[test]
fn a_late_record_reaches_the_reader_of_the_late_output_unchanged_and_with_no_warning() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let reader = r#"  - {name: stragglers, from: views.late, commands: [[RPUSH, late, "{{ . }}"]]}"#;
    let pipeline = job(&(dedent(VIEWS) + reader)).between(&topic, &redis);
    topic.send_all(views_with_a_late_one());

    let etl = pipeline.running();

    etl.wait_eq("the late output", [views_with_a_late_one()[2].to_string()], || redis.list("late"));
    etl.wait_eq("the late records", 1, || entry(&etl, "stages", "name", "views")["late"].clone());
    assert!(!etl.status()["warnings"].to_string().contains("late"), "{}", etl.status()["warnings"]);
}

#[test]
fn keys_timers_state_size_and_watermark_are_shown_and_follow_a_restart_and_expiry() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = job(r#"
        stages:
          - name: carts
            key_by: "{{ user }}"
            state_ttl: 10m
            lua:
              source: |
                function process(event, ctx)
                  ctx.state.note = ("x"):rep(1000)
                  if event.user < 4 then ctx:set_timer("idle", "1m") end
                end
                function on_timer(_, ctx) ctx.state = nil end
        sinks:
          - {name: unused, setex: {key: unused, ttl: 1h}}
    "#)
    .between(&topic, &redis);
    let assert_shows = |etl: &Etl, keys: i64, timers: i64, watermark: i64| {
        let figures = || {
            ["keys", "timers", "watermark"].map(|name| entry(etl, "stages", "name", "carts")[name].clone())
        };
        etl.wait_eq("keys, timers and watermark", [keys, timers, watermark], figures);
        let bytes = entry(etl, "stages", "name", "carts")["state_bytes"].as_i64().expect("a size");
        assert!((keys * 1000..keys * 3000).contains(&bytes), "{keys} keys take {bytes} bytes");
        for (name, expected) in [
            ("etl_state_keys", keys),
            ("etl_state_timers", timers),
            ("etl_state_bytes", bytes),
            ("etl_watermark_seconds", watermark / 1000),
        ] {
            etl.wait_eq(name, expected as f64, || metric(etl, name, &[("stage", "carts")]));
        }
    };

    let etl = pipeline.running();
    assert_eq!(entry(&etl, "stages", "name", "carts")["watermark"], Value::Null);
    topic.send_all((0..10).map(|user| json!({"user": user, "ts": T0})));
    assert_shows(&etl, 10, 4, T0 - 5000);
    etl.stop();

    let etl = pipeline.running();
    assert_shows(&etl, 10, 4, T0 - 5000);

    // Four keys end by their timers, and the other six by `state_ttl`.
    topic.send(json!({"user": 99, "ts": T0 + 20 * MINUTE}));
    assert_shows(&etl, 1, 0, T0 + 20 * MINUTE - 5000);
    etl.wait_eq("the keys expired", 6, || entry(&etl, "stages", "name", "carts")["expired"].clone());
    etl.wait_eq("their metric", 6.0, || metric(&etl, "etl_keys_expired_total", &[("stage", "carts")]));
}
