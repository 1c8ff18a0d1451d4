//! Before it asks, `etl reset` names each sink whose values will be wrong.

use super::*;

/// A sink behind each kind of stage, one behind a stage that follows a keyed one, and one behind two.
const JOB: &str = r#"
    stages:
      - {name: clean, from: events, lua: {file: pass.lua}}
      - {name: running, from: events, key_by: "{{ @key }}", lua: {file: pass.lua}}
      - {name: format, from: running, lua: {file: pass.lua}}
      - {name: minutes, from: events, key_by: "{{ @key }}", window: {tumbling: 1m, aggregate: {n: count}}}
      - name: moving
        from: events
        key_by: "{{ @key }}"
        window: {sliding: {size: 2m, step: 1m}, aggregate: {n: count}}
      - {name: visits, from: events, key_by: "{{ @key }}", window: {session: 1m, aggregate: {n: count}}}
      - name: clock
        from: events
        key_by: "{{ @key }}"
        time: processing
        window: {tumbling: 1m, aggregate: {n: count}}
    sinks:
      - {name: stateless, from: clean, commands: [[INCR, records]]}
      - {name: total, from: running, setex: {key: total, ttl: 1h}}
      - {name: formatted, from: format, setex: {key: formatted, ttl: 1h}}
      - {name: tumbling, from: minutes, setex: {key: tumbling, ttl: 1h}}
      - {name: sliding, from: moving, setex: {key: sliding, ttl: 1h}}
      - {name: sessions, from: visits, setex: {key: sessions, ttl: 1h}}
      - {name: timed, from: clock, setex: {key: timed, ttl: 1h}}
      - {name: both, from: [running, visits], setex: {key: both, ttl: 1h}}
"#;

const TIME: [&str; 2] = ["--to", "2025-01-01T00:02:30Z"];

/// A pipeline that has read five records, a minute apart.
fn stopped() -> (Topic, Redis, Pipeline) {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline =
        job(JOB).file("pass.lua", "function process(event) return event end").between(&topic, &redis);
    let times = (0..5).map(|minute| T0 + minute * MINUTE);
    topic.send_all(times.map(|ts| Record::json(json!({"ts": ts})).key("a").time(ts)));
    pipeline.run_to_end();
    (topic, redis, pipeline)
}

/// The sinks, sorted, of the warnings with `word` that come before the question. The answer is no.
#[track_caller]
fn warned(pipeline: &Pipeline, args: &[&str], word: &str) -> Vec<String> {
    let output = pipeline.spawn("reset", args, b"n\n").finish().exits(1).output();
    let (before, _) = output.split_once("[y/N]").unwrap_or_else(|| panic!("no question in:\n{output}"));
    let warnings = before.lines().filter(|line| line.contains(word));
    let sink = |line: &str| Some(line.strip_prefix("warning: sink ")?.split([' ', ':']).next()?.to_owned());
    let mut sinks: Vec<String> = warnings.filter_map(sink).collect();
    sinks.sort();
    sinks
}

#[test]
fn a_reset_to_a_time_names_the_sinks_behind_state_that_cannot_be_made_whole() {
    let (_topic, _redis, pipeline) = stopped();

    assert_eq!(warned(&pipeline, &TIME, "wrong"), ["both", "formatted", "sessions", "timed", "total"]);
    assert_eq!(warned(&pipeline, &TIME, "double"), ["stateless"]);
}

#[test]
fn a_reset_to_latest_names_the_sinks_behind_any_window_too() {
    let (_topic, _redis, pipeline) = stopped();

    assert_eq!(
        warned(&pipeline, &["--to", "latest"], "wrong"),
        ["both", "formatted", "sessions", "sliding", "timed", "total", "tumbling"]
    );
}

#[test]
fn a_reset_of_a_stage_names_the_sinks_behind_that_stage() {
    let (_topic, _redis, pipeline) = stopped();

    assert_eq!(warned(&pipeline, &["--stage", "running"], "wrong"), ["both", "formatted", "total"]);
    assert_eq!(warned(&pipeline, &["--stage", "minutes"], "wrong"), ["tumbling"]);
}

#[test]
fn a_reset_to_earliest_names_no_sink_unless_the_log_has_lost_its_beginning() {
    let (topic, _redis, pipeline) = stopped();
    let earliest = ["--to", "earliest"];

    assert_eq!(warned(&pipeline, &earliest, "wrong"), [""; 0]);
    assert_eq!(warned(&pipeline, &earliest, "double"), ["stateless"]);

    topic.delete_records_before(0, 2);
    let sinks = warned(&pipeline, &earliest, "wrong");
    assert!(sinks.contains(&"total".into()) && !sinks.contains(&"stateless".into()), "{sinks:?}");
}
