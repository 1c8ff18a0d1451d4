//! Redis has no checkpoint: it was lost (`on_loss`), or the group was another tool's.

use super::*;

const CACHE: &str = r#"
    sources: [{name: events, topic: "${TOPIC}"}]
    sinks: [{name: latest, setex: {key: "n:{{ n }}", ttl: 1h}}]
"#;

/// A job that has written two records and then lost all of Redis, with two more waiting.
fn after_a_loss() -> Tally {
    let mut tally = Tally::new(1);
    tally.send(2);
    tally.pipeline.run_to_end();
    tally.redis.run(&["FLUSHALL"]);
    tally.send(2);
    tally
}

#[test]
fn a_cache_warns_of_a_loss_and_goes_on_from_the_offsets_of_the_group() {
    let (topic, redis, pipeline) = set_up(CACHE);
    topic.send_all([0, 1].map(numbered));
    pipeline.run_to_end();
    redis.run(&["FLUSHALL"]);
    topic.send_all([2, 3].map(numbered));

    let etl = pipeline.start();
    etl.wait_for_log(&["warn", "checkpoint", &format!("{}/0", topic.name)]);
    etl.wait_eq("the keys", ["n:2", "n:3"], || redis.keys("n:*"));
}

#[test]
fn counters_exit_on_a_loss_each_time_until_a_person_chooses_to_resume() {
    let tally = after_a_loss();
    for _ in 0..2 {
        tally.pipeline.command("run", &[]).exits(1).mentions(&["checkpoint", "on_loss"]);
        assert_eq!(tally.count(), 0);
    }
    let tally = tally.with(|job| job.set("checkpoint.on_loss=resume"));
    tally.pipeline.run_to_end();
    assert_eq!(tally.redis.numbers("seen:0"), [2, 3]);
}

#[test]
fn on_loss_rebuild_reads_the_topic_again_from_start() {
    let tally = after_a_loss().with(|job| job.set("checkpoint.on_loss=rebuild"));
    tally.pipeline.run_to_end();
    tally.assert_exact();
}

#[test]
fn a_quiet_running_task_notices_a_loss_and_rebuilds() {
    let mut tally = Tally::new(2).with(|job| job.set("checkpoint.on_loss=rebuild"));
    tally.send(10);
    let etl = tally.pipeline.start();
    tally.catch_up(&etl);
    tally.redis.run(&["FLUSHALL"]);
    tally.catch_up(&etl);
}

#[test]
fn a_running_cache_with_on_loss_exit_ends_when_its_checkpoint_vanishes() {
    let (topic, redis, pipeline) = set_up(CACHE);
    let pipeline = pipeline.set("checkpoint.on_loss=exit");
    topic.send(numbered(0));
    let etl = pipeline.start();
    etl.wait_until("the first write", || redis.exists("n:0"));
    redis.run(&["DEL", &pipeline.checkpoint_key(&topic, 0)]);
    etl.finish().exits(1).mentions(&["checkpoint", "on_loss"]);
}

#[test]
fn the_group_of_another_tool_is_taken_over_at_its_offsets() {
    let group = unique("other-tool");
    let mut tally = Tally::new(2).with(|job| job.set(&format!("kafka.group={group}")));
    tally.send(8);
    tally.topic.commit_group_offsets(&group, &[3, 1]);
    tally.pipeline.run_to_end();

    assert_eq!(tally.redis.numbers("seen:0"), [6]);
    assert_eq!(tally.redis.numbers("seen:1"), [3, 5, 7]);
    assert_eq!(tally.topic.group_offsets(&group), [Some(4); 2]);
}

#[test]
fn the_checkpoint_wins_over_the_offsets_of_the_group() {
    let mut tally = Tally::new(2);
    tally.send(10);
    tally.pipeline.run_to_end();
    tally.send(10);
    tally.topic.commit_group_offsets(&tally.pipeline.name, &[0, 10]);
    tally.pipeline.run_to_end();
    tally.assert_exact();
}
