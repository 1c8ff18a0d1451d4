//! A batch that has changed on the broker's disk, so that its checksum is wrong, is a gap.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::*;

/// The number of the record that is damaged. It has a batch to itself.
const DAMAGED: i64 = 6;

/// Five good records, a damaged one, and `later` more.
fn damaged_topic(later: usize) -> Tally {
    const MARK: &str = "this text will change";
    let tally = Tally::new(1);
    tally.send(DAMAGED as usize - 1);
    tally.send_with(1, |_| json!({"note": MARK}));
    tally.send(later);

    // The broker's folder is among the scratch folders, and only it has this topic.
    let segment = format!("data/{}-0/{:020}.log", tally.topic.name, 0);
    let folders = fs::read_dir(scratch_dir().path().parent().unwrap()).unwrap();
    let mut paths = folders.map(|folder| folder.unwrap().path().join(&segment));
    let path = paths.find(|path| path.exists()).expect("the topic's segment");
    let bytes = fs::read(&path).unwrap();
    let at = bytes.windows(MARK.len()).position(|text| text == MARK.as_bytes()).expect("the record");
    File::options().write(true).open(path).unwrap().write_all_at(b"T", at as u64).unwrap();
    tally
}

/// A pipeline that asks librdkafka to verify checksums.
fn checking(tally: &Tally, redis: &impl Store) -> Pipeline {
    tally.pipeline(&redis.url(), r#"kafka: {brokers: "${BROKERS}", properties: {check.crcs: "true"}}"#)
}

#[track_caller]
fn assert_exits_at_the_damage(pipeline: &Pipeline, tally: &Tally, redis: &impl Store) {
    // A second start must not have got past it.
    for _ in 0..2 {
        pipeline.command("run", &["--until-end"]).exits(1).mentions(&[
            &tally.task(0),
            "is damaged",
            "on_gap",
        ]);
        let seen = redis.numbers("seen:0");
        assert!(seen.iter().all(|n| *n < DAMAGED), "{seen:?}");
    }
}

on_both_homes!(a_damaged_batch_ends_the_process_and_on_gap_resume_skips_only_that_with_a_warning);

fn a_damaged_batch_ends_the_process_and_on_gap_resume_skips_only_that_with_a_warning(kind: HomeKind) {
    let (tally, redis) = (damaged_topic(5), kind.start());
    let pipeline = checking(&tally, &redis);
    assert_exits_at_the_damage(&pipeline, &tally, &redis);

    let pipeline = pipeline.set("sources.events.on_gap=resume");
    let etl = pipeline.running();

    etl.wait_for_log(&["warn", &tally.task(0), "is damaged"]);
    tally.finish_with_only(etl, &redis, |n| n != DAMAGED);
}

#[test]
fn a_run_that_resumes_gets_to_an_end_that_is_damaged() {
    let (tally, redis) = (damaged_topic(0), Redis::start());
    let pipeline = checking(&tally, &redis).set("sources.events.on_gap=resume");

    pipeline.run_to_end().mentions(&["is damaged"]);

    assert_eq!(redis.numbers("seen:0"), [1, 2, 3, 4, 5]);
}

#[test]
fn checksums_are_verified_without_being_asked_for() {
    let (tally, redis) = (damaged_topic(5), Redis::start());

    assert_exits_at_the_damage(&tally.pipeline(&redis.url(), ""), &tally, &redis);
}
