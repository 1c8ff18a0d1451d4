//! Stored offsets that are not in the log.

use super::job::{BATCH, Job, KEYED};
use super::message::Message;
use crate::support::*;

on_both_homes!(
    a_gap_in_a_source_is_accepted_by_on_gap_or_by_a_reset,
    a_gap_in_a_rekey_topic_is_mended_by_a_reset,
    an_offset_past_the_end_is_moved_to_the_earliest_the_latest_or_a_time,
    a_source_that_was_made_again_is_read_from_its_start_after_a_reset,
    a_rekey_topic_that_was_made_again_is_filled_anew_after_a_reset,
    the_printed_reset_is_of_the_pipeline_that_a_set_has_named,
);

fn lose_a_batch_to_retention(job: &mut Job) {
    let lost = job.send();
    job.give_up(lost);
    job.tally.topic.delete_records_before(0, job.sent());
}

fn a_gap_in_a_source_is_accepted_by_on_gap_or_by_a_reset(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    job.goes_on();
    lose_a_batch_to_retention(&mut job);
    let message = job.exits(1, "the log now starts at …").mentions(&["on_gap: resume"]);
    job.set(&format!("sources.{}.on_gap", message.between("on source ", ",")), "resume");
    job.goes_on();

    job.unset("sources");
    lose_a_batch_to_retention(&mut job);
    job.follow(&job.exits(1, "the log now starts at …"));
    job.goes_on();
}

fn a_gap_in_a_rekey_topic_is_mended_by_a_reset(kind: HomeKind) {
    let mut job = Job::new(kind, KEYED);
    job.goes_on();
    let rekey = job.rekey_topic();
    rekey.send(Record::raw("never read"));
    rekey.delete_records_before(0, rekey.offsets(0).end);
    let message = job.exits(1, "the log now starts at …").mentions(&[&rekey.name, "retention"]);

    rekey.configure("retention.ms", "-1");
    job.follow(&message);
    job.delete_totals();
    job.goes_on();
    assert_eq!(job.home.number("count"), job.sent());
}

/// As if the broker had lost the end of the log.
fn run_past_the_end(job: &Job) -> Message {
    job.home.run(&["HSET", &job.checkpoint(&job.tally.topic), "offset", "1000"]);
    job.exits(1, "the log ends at …").mentions(&["latest or a time"])
}

fn an_offset_past_the_end_is_moved_to_the_earliest_the_latest_or_a_time(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    job.goes_on();
    job.follow(&run_past_the_end(&job));
    job.delete_totals();
    job.goes_on();

    run_past_the_end(&job);
    job.reset(&["--to", "latest"]);
    job.goes_on();

    job.send();
    run_past_the_end(&job);
    let unread = job.tally.topic.records()[(job.sent() - BATCH) as usize].time.expect("a timestamp");
    job.reset(&["--to", &jiff::Timestamp::from_millisecond(unread).unwrap().to_string()]);
    job.goes_on();
}

fn make_again(topic: &Topic) {
    topic.delete();
    topic.create(1, &[]);
}

fn a_source_that_was_made_again_is_read_from_its_start_after_a_reset(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    job.goes_on();
    make_again(&job.tally.topic);
    job.send();

    job.follow(&job.exits(1, "was deleted and made again"));
    job.goes_on();
}

fn a_rekey_topic_that_was_made_again_is_filled_anew_after_a_reset(kind: HomeKind) {
    let mut job = Job::new(kind, KEYED);
    job.goes_on();
    make_again(&job.rekey_topic());

    job.follow(&job.exits(1, "was deleted and made again"));
    job.delete_totals();
    job.goes_on();
    assert_eq!(job.home.number("count"), job.sent());
}

/// The manual runs a backfill with `--set name=…`. Pasted as it stands, the command must spare the file's own.
fn the_printed_reset_is_of_the_pipeline_that_a_set_has_named(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    let backfill = unique("backfill");
    job.set("name", &backfill);
    job.goes_on();
    make_again(&job.tally.topic);
    let message = job.exits(1, "was deleted and made again");

    job.unset("name");
    eventually("its group to be empty", PATIENCE, || job.kafka.members(&backfill).is_empty());
    job.follow(&message);
    assert_eq!(job.home.keys(&format!("etl:{}:*", job.pipeline.name)), [""; 0], "another pipeline was reset");
    job.set("name", &backfill);
    job.goes_on();
}
