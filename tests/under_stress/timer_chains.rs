//! Timers and windows that keep a task from its input.

use super::*;

const JOB: &str = r#"
    stages:
      - {name: pulse, key_by: "${KEY_BY}", lua: {file: pulse.lua}}
    sinks:
      - {name: results, commands: [[RPUSH, seen, "{{ n }}"]]}
"#;

const KAFKA_KEY: &str = "{{ @key }}";
const RE_KEYED: &str = "{{ device }}";

/// Each timer sets the next one a second after itself, however far behind that is.
const EVERY_SECOND: &str = r#"
    function process(event, ctx)
      ctx:set_timer("heartbeat", "1s")
      return event
    end
    function on_timer(name, ctx) ctx:set_timer(name, "1s") end
"#;

/// What the stall advises.
const FROM_THE_WATERMARK: &str = r#"
    function process(event, ctx)
      ctx:set_timer("heartbeat", "1s")
      return event
    end
    function on_timer(name, ctx) ctx:set_timer(name, ctx.watermark + 1000) end
"#;

const CHAIN: [&str; 3] = ["thermostat-7", "heartbeat", "ctx.watermark"];

/// The first is dated 1970, and the second takes the watermark 55 years past its timer.
fn readings() -> [Value; 2] {
    [json!({"n": 1, "device": "thermostat-7", "ts": 0}), json!({"n": 2, "device": "door-2", "ts": T0})]
}

fn send(topic: &Topic, reading: Value) {
    let key = reading["device"].as_str().unwrap().to_owned();
    topic.send(Record::json(reading).key(key));
}

fn send_third(topic: &Topic) {
    send(topic, json!({"n": 3, "device": "door-2", "ts": T0 + 1}));
}

fn pulse(key_by: &str, script: &str) -> Pipeline {
    job(JOB).env("KEY_BY", key_by).file("pulse.lua", script)
}

/// A process that has named the chain of timers as a stall.
fn stalled(key_by: &str, home: &Home) -> (Topic, Pipeline, Etl) {
    let topic = Kafka::shared().topic(1);
    let pipeline = with_short_deadline(pulse(key_by, EVERY_SECOND)).between(&topic, home);
    let etl = pipeline.running();
    for reading in readings() {
        send(&topic, reading);
    }

    let stall = etl.wait_for_stall(&["the timers of stage"]);
    assert_eq!(stall["waiting_on"], "the timers of stage pulse");
    let message = stall["message"].as_str().unwrap();
    assert_mentions(message, &["has taken no input for", "etl reset"]);
    assert_mentions(message, &CHAIN);
    assert_eq!((etl.get("/health").0, etl.get("/ready").0), (200, 503));
    etl.wait_for_log(&["stalled:", "the timers of stage pulse"]);
    (topic, pipeline, etl)
}

fn mend_the_script(key_by: &str, kind: HomeKind) {
    let home = kind.start();
    let (topic, pipeline, etl) = stalled(key_by, &home);
    send_third(&topic);

    pipeline.write("pulse.lua", dedent(FROM_THE_WATERMARK));
    etl.signal(Signal::Hangup);

    etl.wait_eq("the records seen", [1, 2, 3], || home.numbers("seen"));
    recovers(&etl);
    etl.stop();
    assert_eq!(home.numbers("seen"), [1, 2, 3]);
    assert_eq!(home.dead_letters(&pipeline.name), []);
}

fn reset_the_stage(key_by: &str, kind: HomeKind) {
    let home = kind.start();
    let (topic, pipeline, etl) = stalled(key_by, &home);

    etl.stop();
    pipeline.command("reset", &["--stage", "pulse", "--yes"]).success();

    let etl = pipeline.running();
    send_third(&topic);
    etl.wait_eq("the records seen", [1, 2, 3], || home.numbers("seen"));
    recovers(&etl);
    etl.stop();
}

fn a_chain_of_timers_is_a_stall_that_ends_when_the_script_is_mended_and_reloaded(kind: HomeKind) {
    mend_the_script(KAFKA_KEY, kind);
}

fn a_chain_of_timers_is_a_stall_that_ends_when_the_stage_is_reset(kind: HomeKind) {
    reset_the_stage(KAFKA_KEY, kind);
}

on_both_homes!(
    a_chain_of_timers_is_a_stall_that_ends_when_the_script_is_mended_and_reloaded,
    a_chain_of_timers_is_a_stall_that_ends_when_the_stage_is_reset,
);

#[test]
fn a_chain_behind_a_re_key_ends_when_the_script_is_mended_and_reloaded() {
    mend_the_script(RE_KEYED, HomeKind::Standalone);
}

#[test]
fn a_chain_behind_a_re_key_ends_when_the_stage_is_reset() {
    reset_the_stage(RE_KEYED, HomeKind::Standalone);
}

#[test]
fn windows_that_take_longer_than_the_deadline_to_close_are_a_stall_too() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = job(r#"
        stages:
          - name: pulse
            key_by: "{{ @key }}"
            window:
              sliding: {size: 2h, step: 1s}
              lua:
                source: |
                  function add() end
                  function merge() end
                  function finish()
                    local start = os.clock()
                    repeat until os.clock() > start + 0.02
                    return {n = 1}
                  end
        sinks:
          - {name: results, commands: [[INCR, closed]]}
    "#);
    let pipeline = with_short_deadline(pipeline).between(&topic, &redis);
    let etl = pipeline.running();

    send(&topic, json!({"device": "thermostat-7", "ts": T0 - 1000 * MINUTE}));
    send(&topic, json!({"device": "door-2", "ts": T0}));

    let stall = etl.wait_for_stall(&["has taken no input for", "thermostat-7"]);
    assert_eq!(stall["waiting_on"], "the timers of stage pulse");
    assert_eq!(etl.get("/ready").0, 503);
}

#[test]
fn a_timer_that_is_set_from_the_watermark_does_not_fail_when_a_run_closes_its_windows() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = pulse(RE_KEYED, FROM_THE_WATERMARK).between(&topic, &redis);
    topic.send_all(readings());

    run_and_close_windows(&pipeline);

    assert_eq!(redis.dead_letters(&pipeline.name), []);
    assert_eq!(redis.numbers("seen"), [1, 2]);
}

#[test]
fn the_watermark_in_a_timer_is_the_time_up_to_which_timers_are_due() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let script = r#"
        function process(_, ctx) ctx:set_timer("heartbeat", "1s") end
        function on_timer(_, ctx)
          ctx:emit({n = ctx.time})
          ctx:emit({n = ctx.watermark})
        end
    "#;
    for reading in readings() {
        send(&topic, reading);
    }

    pulse(KAFKA_KEY, script).between(&topic, &redis).run_to_end();

    assert_eq!(redis.numbers("seen"), [1000, T0 - 5000]);
}

/// [`JOB`] with a test that sends `readings`, and expects both to be written.
fn tested(script: &str, readings: [Value; 2]) -> Pipeline {
    let steps = readings.map(|reading| json!({"send": reading}));
    let expect = [["RPUSH", "seen", "1"], ["RPUSH", "seen", "2"]];
    let tests = json!([{"name": "two readings", "steps": steps, "expect": expect}]);
    job(&format!("{}tests: {tests}\n", dedent(JOB))).env("KEY_BY", RE_KEYED).file("pulse.lua", script)
}

fn preview(script: &str) -> Outcome {
    let input = readings().map(|reading| format!("{reading}\n")).concat();
    let pipeline = pulse(RE_KEYED, script);
    pipeline.spawn("preview", &["--input", "-"], input.as_bytes()).finish()
}

#[test]
fn a_test_fails_on_an_endless_chain_and_names_it() {
    tested(EVERY_SECOND, readings()).command("test", &[]).exits(1).mentions(&CHAIN);
}

#[test]
fn a_preview_fails_on_an_endless_chain_and_names_it() {
    preview(EVERY_SECOND).exits(1).mentions(&CHAIN);
}

#[test]
fn a_test_and_a_preview_pass_once_the_timer_is_set_from_the_watermark() {
    tested(FROM_THE_WATERMARK, readings()).command("test", &[]).success();

    let effects = preview(FROM_THE_WATERMARK).success().json_lines();
    assert_eq!(effects.len(), 2, "two writes and no dead letter: {effects:?}");
}

#[test]
fn a_test_lets_a_chain_catch_up_on_an_hour() {
    let mut readings = readings();
    readings[0]["ts"] = (T0 - 60 * MINUTE).into();

    tested(EVERY_SECOND, readings).command("test", &[]).success();
}
