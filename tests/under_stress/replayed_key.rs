//! A record that `key_by` failed on gets its key from `key_by`, however often it has been replayed.

use super::*;

const JOB: &str = r#"
    sources: [{name: events, topic: "${TOPIC}"}]
    stages:
      - name: "${STAGE}"
        key_by: "${KEY_BY}"
        repartition: "${REPARTITION}"
        timeout: 5s
        lua: {source: "function process(_, ctx) return {key = ctx.key or 'none'} end"}
    sinks: [{name: keys, commands: [[RPUSH, keys, "{{ key }}"]]}]
"#;

/// A stopped pipeline whose one dead letter lacks `user`, and was replayed while its stage had another name.
fn replayed_in_vain(repartition: bool) -> (Pipeline, Redis) {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = Pipeline::new(JOB).between(&topic, &redis).env("REPARTITION", &repartition.to_string());
    let pipeline = pipeline.env("STAGE", "count").env("KEY_BY", "{{ user }}");
    topic.send(Record::json(json!({"account": "ada"})).key("the-kafka-key"));
    pipeline.run_to_end();
    assert_mentions(&only_error(&pipeline, &redis), &["key_by", "user"]);

    let pipeline = pipeline.env("STAGE", "renamed");
    pipeline.command("dead-letters replay", &[]).success();

    assert_mentions(&only_error(&pipeline, &redis), &["not replayed"]);
    (pipeline.env("STAGE", "count"), redis)
}

#[track_caller]
fn only_error(pipeline: &Pipeline, redis: &Redis) -> String {
    let dead = redis.dead_letters(&pipeline.name);
    let [letter] = &dead[..] else { panic!("not one dead letter: {dead:?}") };
    letter.error.clone()
}

fn replay_under_a_mended_key_by(repartition: bool) {
    let (pipeline, redis) = replayed_in_vain(repartition);
    let pipeline = pipeline.env("KEY_BY", "{{ account }}");
    pipeline.command("reset", &["--stage", "count", "--yes"]).success();

    pipeline.command("dead-letters replay", &[]).success();

    pipeline.run_to_end();
    assert_eq!(redis.list("keys"), ["ada"]);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn a_letter_that_was_once_not_replayed_runs_under_the_key_that_key_by_gives() {
    replay_under_a_mended_key_by(false);
}

#[test]
fn a_letter_that_was_once_not_replayed_is_re_keyed_by_the_key_that_key_by_gives() {
    replay_under_a_mended_key_by(true);
}

#[test]
fn a_letter_that_was_once_not_replayed_fails_again_while_key_by_gives_it_no_key() {
    let (pipeline, redis) = replayed_in_vain(false);

    pipeline.command("dead-letters replay", &[]).success();

    assert_eq!(redis.list("keys"), [""; 0]);
    assert_mentions(&only_error(&pipeline, &redis), &["key_by", "user"]);
}
