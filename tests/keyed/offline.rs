//! Event time and bad input, on the virtual clock of `etl test` and `etl preview`.

use super::{MINUTE, T0};
use crate::support::*;

/// Counts each page's events in this `window`, into `<page>:<start>:<end>`.
fn counter(window: &str, tests: &str) -> Pipeline {
    let yaml = r#"
        sources:
          - {name: events, topic: events, event_time: {field: ts}}
        stages:
          - {name: views, key_by: "{{ page }}", window: {WINDOW, aggregate: {views: count}}}
        sinks:
          - {name: results, commands: [[INCRBY, "{{ key }}:{{ start }}:{{ end }}", "{{ views }}"]]}
    "#;
    Pipeline::new(&(dedent(&yaml.replace("WINDOW", window)) + &dedent(tests)))
}

fn result(start: i64, end: i64, views: i64) -> Value {
    json!({"sink": "results", "command": ["INCRBY", format!("a:{start}:{end}"), views.to_string()]})
}

#[test]
fn three_events_then_silence_close_their_window_though_a_partition_never_got_any() {
    let tests = r#"
        tests:
          - name: not before its end
            start: 2025-01-01T00:00:00Z
            steps:
              - {send: {page: a, ts: 1735689600000}, partition: 2}
              - advance: 50s
            expect: []
          - name: but after it
            start: 2025-01-01T00:00:00Z
            steps:
              - {send: {page: a, ts: 1735689600000}, partition: 2}
              - {send: {page: a, ts: 1735689600000}, partition: 2}
              - {send: {page: a, ts: 1735689600000}, partition: 0}
              - advance: 70s
            expect:
              - [INCRBY, "a:1735689600000:1735689660000", 3]
    "#;

    counter("tumbling: 1m", tests).command("test", &[]).success();
}

#[test]
fn an_event_dated_tomorrow_is_a_dead_letter_and_the_ten_after_it_are_counted() {
    let send = |ts: i64| json!({"send": {"page": "a", "ts": ts}});
    let mut steps = vec![send(T0 + 24 * 60 * MINUTE)];
    steps.extend(vec![send(T0); 10]);
    steps.push(json!({"advance": "2m"}));
    let test = json!({
        "name": "tomorrow",
        "start": "2025-01-01T00:00:00Z",
        "steps": steps,
        "expect": [result(T0, T0 + MINUTE, 10)["command"]],
        "dead_letters": 1,
    });

    counter("tumbling: 1m", &format!("tests: [{test}]")).command("test", &[]).success();
}

#[test]
fn a_minute_before_and_after_midnight_in_shanghai_fall_in_two_days() {
    let effects = counter("tumbling: 1d, timezone: Asia/Shanghai", "").preview(
        r#"
        {"page":"a","ts":"2025-01-01T23:59:00+08:00"}
        {"page":"a","ts":"2025-01-02T00:01:00+08:00"}
        "#,
    );

    let midnight = |day: i64| T0 + (24 * day - 8) * 60 * MINUTE;
    assert_eq!(effects, [result(midnight(0), midnight(1), 1), result(midnight(1), midnight(2), 1)]);
}

#[test]
fn the_day_on_which_the_clocks_go_forward_has_23_hours() {
    let effects = counter("tumbling: 1d, timezone: Europe/Oslo", "").preview(
        r#"
        {"page":"a","ts":"2025-03-30T00:00:00+01:00"}
        {"page":"a","ts":"2025-03-30T23:59:59+02:00"}
        "#,
    );

    let start = "2025-03-30T00:00:00+01:00".parse::<jiff::Timestamp>().unwrap().as_millisecond();
    assert_eq!(effects, [result(start, start + 23 * 60 * MINUTE, 2)]);
}

#[test]
fn a_missing_key_or_an_unreadable_or_absurd_time_is_one_dead_letter_that_names_the_cause() {
    let pipeline = counter("tumbling: 1m", "");
    let good = json!({"page": "a", "ts": T0});
    for (bad, stage, cause) in [
        (json!({"ts": T0}), "views", "page"),
        (json!({"page": null, "ts": T0}), "views", "page"),
        (json!({"page": "a"}), "events", "ts"),
        (json!({"page": "a", "ts": "yesterday"}), "events", "ts"),
        (json!({"page": "a", "ts": true}), "events", "ts"),
        (json!({"page": "a", "ts": 1e300}), "events", "ts"),
        (json!({"page": "a", "ts": "2025-01-01T00:00:00"}), "events", "timezone"),
        (json!({"page": "a", "ts": "2999-01-01T00:00:00Z"}), "events", "max_future"),
    ] {
        let effects = pipeline.preview(&format!("{good}\n{bad}\n{good}"));

        assert_eq!(effects[1..], [result(T0, T0 + MINUTE, 2)], "after {bad}");
        assert_eq!(effects[0]["dead_letter"]["stage"], stage, "for {bad}");
        assert_mentions(&effects[0]["dead_letter"]["error"].to_string(), &[cause]);
    }
}
