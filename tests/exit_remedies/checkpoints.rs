//! Checkpoints that are lost, damaged, too new, or no longer fit the file.

use super::job::{BATCH, Job, KEYED};
use super::message::Message;
use crate::support::*;

on_both_homes!(
    a_lost_checkpoint_is_brought_back_rebuilt_reset_or_resumed_from,
    a_damaged_checkpoint_is_restored_or_reset,
    a_checkpoint_that_was_overwritten_with_a_string_is_reset,
    the_message_for_a_damaged_checkpoint_prints_a_reset_that_runs,
    damaged_notes_of_the_pipeline_are_restored_or_reset,
    a_newer_checkpoint_is_left_for_the_etl_that_knows_it,
    a_newer_rekey_record_is_left_for_the_etl_that_knows_it,
    a_change_that_state_does_not_fit_is_undone_or_the_stage_is_reset,
    a_rekey_topic_that_has_grown_is_used_once_the_stage_is_reset,
    a_run_whose_last_commits_were_lost_is_run_again,
);

const DAMAGED: &str = "is refused …: it is damaged";
const NEWER: &str = "it has format version N";
const MISFIT: &str = "the stored state of stage … no longer fits it";

fn lose_everything(job: &Job) -> Message {
    job.home.run_everywhere(&["FLUSHALL"]);
    job.exits(1, "redis has no checkpoint …, though there was one")
        .mentions(&["on_loss", "resume", "rebuild"])
}

fn a_lost_checkpoint_is_brought_back_rebuilt_reset_or_resumed_from(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    job.goes_on();
    let backup = job.back_up();
    lose_everything(&job);
    job.restore(&backup);
    job.goes_on();

    lose_everything(&job);
    job.set("checkpoint.on_loss", "rebuild");
    job.goes_on();

    job.unset("checkpoint.on_loss");
    job.follow(&lose_everything(&job));
    job.goes_on();

    lose_everything(&job);
    job.set("checkpoint.on_loss", "resume");
    job.give_up(1..=job.sent());
    job.goes_on();
}

fn a_damaged_checkpoint_is_restored_or_reset(kind: HomeKind) {
    let mut job = Job::new(kind, KEYED);
    job.goes_on();
    let (key, backup) = (job.checkpoint(&job.rekey_topic()), job.back_up());
    job.home.run(&["HDEL", &key, "offset"]);
    job.exits(1, DAMAGED).mentions(&[&key, "backup", "etl reset"]);
    job.restore(&backup);
    job.goes_on();
    assert_eq!(job.home.number("count"), job.sent());

    job.home.run(&["HSET", &key, "stranger", "1"]);
    job.exits(1, DAMAGED);
    job.reset(&["--to", "earliest"]);
    job.delete_totals();
    job.goes_on();
    assert_eq!(job.home.number("count"), job.sent());
}

fn a_checkpoint_that_was_overwritten_with_a_string_is_reset(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    job.goes_on();
    job.home.run(&["SET", &job.checkpoint(&job.tally.topic), "no hash"]);
    job.exits(1, DAMAGED);

    job.reset(&["--to", "earliest"]);
    job.delete_totals();
    job.goes_on();
}

fn the_message_for_a_damaged_checkpoint_prints_a_reset_that_runs(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    job.goes_on();
    job.home.run(&["HDEL", &job.checkpoint(&job.tally.topic), "offset"]);

    job.follow(&job.exits(1, DAMAGED));
    job.delete_totals();
    job.goes_on();
}

fn notes(job: &Job) -> String {
    format!("etl:{}:pipeline", job.pipeline.name)
}

fn damaged_notes_of_the_pipeline_are_restored_or_reset(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    job.goes_on();
    let backup = job.back_up();
    job.home.run(&["HSET", &notes(&job), "v", "garbage"]);
    job.exits(1, "it is damaged");
    job.restore(&backup);
    job.goes_on();

    job.home.run(&["HSET", &notes(&job), "v", "garbage"]);
    job.exits(1, "it is damaged");
    job.reset(&["--to", "earliest"]);
    job.delete_totals();
    job.goes_on();
}

/// There is no newer `etl` to run. With the version put back, this one stands in for it.
fn a_newer_checkpoint_is_left_for_the_etl_that_knows_it(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    job.goes_on();
    for key in [job.checkpoint(&job.tally.topic), notes(&job)] {
        let version: String = job.home.query(&["HGET", &key, "v"]);
        job.home.run(&["HSET", &key, "v", "99"]);
        let stored = job.home.hash(&key);
        job.send();
        job.exits(1, NEWER).mentions(&["version 99", "newer etl"]);
        assert_eq!(job.home.hash(&key), stored);

        job.home.run(&["HSET", &key, "v", &version]);
        job.goes_on();
    }
}

/// With the CRC-32 that ends a re-key record.
fn sealed(body: &[u8]) -> Vec<u8> {
    let step = |sum: u32, _| (sum >> 1) ^ ((sum & 1) * 0xedb8_8320);
    let sum = body.iter().fold(u32::MAX, |sum, byte| (0..8).fold(sum ^ u32::from(*byte), step));
    [body, &(!sum).to_le_bytes()].concat()
}

/// The record stays the next to be read, however often this `etl` is started. Only a reset goes past it.
fn a_newer_rekey_record_is_left_for_the_etl_that_knows_it(kind: HomeKind) {
    let mut job = Job::new(kind, KEYED);
    job.goes_on();
    job.rekey_topic().send(Record::raw(sealed(&[99])));
    for _ in 0..2 {
        job.exits(1, NEWER).mentions(&["version 99", "newer etl", &job.rekey_topic().name]);
    }
    assert_eq!(job.home.dead_letters(&job.pipeline.name), []);

    job.reset(&["--to", "latest"]);
    job.goes_on();
}

fn a_change_that_state_does_not_fit_is_undone_or_the_stage_is_reset(kind: HomeKind) {
    let mut job = Job::new(kind, KEYED);
    job.goes_on();
    job.set("stages.number.key_by", "everything");
    job.exits(1, MISFIT).mentions(&["undo"]);
    job.unset("stages.number.key_by");
    job.goes_on();
    assert_eq!(job.home.number("count"), job.sent());

    job.set("stages.number.time", "processing");
    job.follow(&job.exits(1, MISFIT));
    job.goes_on();
    assert_eq!(job.home.number("count"), BATCH);
}

fn a_rekey_topic_that_has_grown_is_used_once_the_stage_is_reset(kind: HomeKind) {
    let mut job = Job::new(kind, KEYED);
    job.goes_on();
    job.rekey_topic().grow_to(3);

    job.follow(&job.exits(1, MISFIT));
    job.goes_on();
    assert_eq!(job.home.number("count"), BATCH);
}

/// A second source, whose lookup can hold a run back from its end.
const HELD: &str = r#"
    sources:
      - {name: events, topic: "${TOPIC}"}
      - {name: others, topic: "${NAME}-others"}
    stages:
      - {name: hold, from: others, lookup: {sismember: {key: members, member: "{{ n }}"}, into: is_member}}
    checkpoint: {interval: 10m}
    sinks:
      - {name: other, from: hold, commands: [[INCR, others]]}
"#;

fn a_run_whose_last_commits_were_lost_is_run_again(kind: HomeKind) {
    let mut job = Job::new(kind, HELD);
    job.set("sinks.tally.from", "events");
    let others = job.kafka.topic_named(&format!("{}-others", job.pipeline.name));
    others.create(1, &[]);
    job.send();
    job.command("run", &["--until-end"]).success();
    let replica = job.back_up();
    job.send();
    others.send(json!({"n": 1}));
    job.home.run_everywhere(&["ACL", "SETUSER", "default", "-sismember", "-smismember"]);

    let etl = job.spawn("run", &["--until-end"]);
    etl.wait_for_stall(&["hold", "NOPERM"]);
    etl.wait_until("the first source to come to rest", || {
        let stored = job.home.hash(&job.checkpoint(&job.tally.topic));
        stored["offset"] == job.sent().to_string() && stored["outbox"].is_empty() && stored["rest"] != "0"
    });
    // The run learns that a task is done by reading its checkpoint over and over.
    let reads = || job.home.servers().iter().map(|server| server.calls("hmget")).sum::<u64>();
    let before = reads();
    etl.wait_until("the run to see that", || reads() > before + 3);
    job.restore(&replica);
    job.home.run_everywhere(&["ACL", "SETUSER", "default", "+@all"]);
    Message::of(etl.finish(), 1, "redis lost the last commits … as the run was ending").mentions(&["again"]);
    assert_eq!(job.home.number("total"), BATCH);

    job.command("run", &["--until-end"]).success();
    assert_eq!([job.home.number("total"), job.home.number("others")], [job.sent(), 1]);
    job.goes_on();
}
