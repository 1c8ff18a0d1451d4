//! `on_error`, and what a dead letter holds.

use super::*;

const PICKY: &str = r#"
    sources: [{name: events, topic: "${TOPIC}"}]
    stages:
      - name: clean
        lua:
          source: |
            function process(event)
              if event.bad then error("not wanted") end
              return event
            end
    sinks: [{name: out, commands: [[RPUSH, "{{ list }}", "{{ n }}"]]}]
"#;

/// Offsets 1, 3, 5 and 7 fail: in the source, in the script, in a template and in Redis.
fn send_mixed(topic: &Topic, redis: &Redis) {
    redis.run(&["SET", "text", "not a list"]);
    let good = |n| Record::json(json!({"list": "seen", "n": n}));
    let bad = ["{oops", r#"{"bad":true}"#, r#"{"list":"seen"}"#, r#"{"list":"text","n":7}"#].map(Record::raw);
    topic.send_all((0..).zip(bad).flat_map(|(n, bad)| [good(n), bad]).chain([good(4)]));
}

#[test]
fn each_bad_record_is_one_dead_letter_with_its_origin_and_cause() {
    let (topic, redis, pipeline) = set_up(PICKY);
    send_mixed(&topic, &redis);
    pipeline.run_to_end();
    pipeline.run_to_end();

    assert_eq!(redis.numbers("seen"), [0, 1, 2, 3, 4]);
    let mut letters = redis.dead_letters(&pipeline.name);
    letters.sort_by_key(|letter| letter.offset);
    let expected = [
        ("events", 1, "JSON", "{oops"),
        ("clean", 3, "not wanted", r#"{"bad":true}"#),
        ("out", 5, "missing", r#"{"list":"seen"}"#),
        ("out", 7, "WRONGTYPE", "RPUSH"),
    ];
    assert_eq!(letters.len(), expected.len(), "{letters:?}");
    for (letter, (stage, offset, cause, payload)) in letters.iter().zip(expected) {
        assert_eq!(
            (&*letter.stage, &letter.topic, letter.partition, letter.offset),
            (stage, &topic.name, 0, offset)
        );
        assert_mentions(&letter.error, &[cause]);
        assert_mentions(&String::from_utf8_lossy(&letter.payload), &[payload]);
    }
}

#[test]
fn on_error_skip_counts_bad_records_and_keeps_none() {
    let (topic, redis, pipeline) = set_up(PICKY);
    let pipeline = pipeline
        .set("sources.events.on_error=skip")
        .set("stages.clean.on_error=skip")
        .set("sinks.out.on_error=skip");
    send_mixed(&topic, &redis);
    let etl = pipeline.start();

    etl.wait_eq("the list", [0, 1, 2, 3, 4], || redis.numbers("seen"));
    etl.wait_eq("the dropped records", 4, || etl.status()["records"]["dropped"].clone());
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn on_error_exit_stops_at_the_record_and_a_mended_script_goes_on_from_it() {
    let (topic, redis, pipeline) = set_up(PICKY);
    let pipeline = pipeline.set("stages.clean.on_error=exit");
    topic.send_all((0..5).map(|n| json!({"list": "seen", "n": n, "bad": n == 3})));

    let origin = format!("{}/0", topic.name);
    pipeline.command("run", &[]).exits(1).mentions(&["clean", "not wanted", &origin, "offset 3"]);
    assert_eq!(redis.numbers("seen"), [0, 1, 2]);

    pipeline.rewrite(&PICKY.replace("event.bad", "false"));
    pipeline.run_to_end();
    assert_eq!(redis.numbers("seen"), [0, 1, 2, 3, 4]);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn a_dead_letter_is_not_repeated_when_the_reply_to_its_commit_is_lost() {
    let (topic, redis, pipeline) = set_up(PICKY);
    let proxy = Proxy::to(&redis.address());
    let pipeline = pipeline.redis(&proxy.url());
    proxy.lose_reply_to("{oops", Loss::Cut);
    send_mixed(&topic, &redis);
    pipeline.run_to_end();

    assert_eq!(proxy.lost_replies(), 1);
    assert_eq!(redis.numbers("seen"), [0, 1, 2, 3, 4]);
    assert_eq!(redis.dead_letters(&pipeline.name).len(), 4);
}
