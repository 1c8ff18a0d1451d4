//! The dead-letter stream is full, or too many records in a row went there.

use super::job::*;
use crate::stalls::tally::Tally;
use crate::support::*;

on_both_homes!(
    a_full_stream_is_replayed_by_the_running_process,
    a_full_stream_is_replayed_while_the_pipeline_is_stopped,
    a_full_stream_is_replayed_after_a_restart_with_the_fix,
    a_full_stream_is_still_a_stall_after_a_restart_without_the_fix,
    a_replay_whose_letters_fail_again_keeps_them_for_the_next,
    a_full_stream_is_purged,
    a_full_stream_is_purged_while_the_pipeline_is_stopped,
    a_bad_deploy_is_listed_fixed_reloaded_and_replayed,
    a_bad_deploy_is_listed_fixed_restarted_and_replayed,
);

const STRICT: &str = "function process(event) assert(not event.bad, 'a bad record') return event end";
const LENIENT: &str = "function process(event) return event end";

/// A job on one partition, whose script refuses the records that are marked as bad.
fn strict(kind: HomeKind, limit: &str) -> Job {
    let yaml = "stages: [{name: clean, lua: {file: clean.lua}}]";
    let job = Job::of(Tally::new(1), kind.start_with(&FORGIVING), yaml).set(limit);
    job.pipeline.write("clean.lua", STRICT);
    job
}

fn fix(job: &Job) {
    job.pipeline.write("clean.lua", LENIENT);
}

/// The numbers of the records in the stream.
fn dead(job: &Job) -> Vec<i64> {
    job.dead_letters().iter().map(|letter| letter.offset + 1).collect()
}

/// Of 55 records, 10, 20 and 30 fill the stream, and 40 and 50 find no room.
fn fill(kind: HomeKind) -> (Job, Etl) {
    let job = strict(kind, "dead_letters.max_entries=3");
    let etl = job.start_doomed();
    job.tally.send_with(55, |n| json!({"bad": n % 10 == 0}));
    is_full(&job, &etl);
    (job, etl)
}

#[track_caller]
fn is_full(job: &Job, etl: &Etl) {
    assert_mentions(&stall(etl, "dead-letter stream on", "is full"), &["replay", "purge"]);
    assert_eq!(dead(job), [10, 20, 30]);
}

#[track_caller]
fn replay(job: &Job) -> Outcome {
    job.pipeline.command("dead-letters replay", &[]).success()
}

/// Checks that the 55 records and 5 more were applied once each, but for `lost`. Replays change the order.
#[track_caller]
fn finish(job: &Job, etl: Etl, lost: &[i64]) {
    let (store, expected) = (job.store(), (1..=60).filter(|n| !lost.contains(n)).collect::<Vec<_>>());
    resumes(&etl);
    job.tally.send(5);
    etl.wait_eq("the total", expected.len() as i64, || store.number("total"));
    stop_stalled(etl);

    let mut seen = store.numbers("seen:0");
    seen.sort();
    assert_eq!((store.number("total"), seen), (expected.len() as i64, expected));
    assert_eq!(job.dead_letters(), []);
}

/// The records that waited for room may have become dead letters before the fix reached them.
#[track_caller]
fn replay_all_and_finish(job: &Job, etl: Etl, lost: &[i64]) {
    replay(job);
    etl.wait_until("the last record", || job.store().numbers("seen:0").contains(&55));
    assert!(dead(job).iter().all(|n| [40, 50].contains(n)), "{:?}", dead(job));
    replay(job);
    finish(job, etl, lost);
}

fn a_full_stream_is_replayed_by_the_running_process(kind: HomeKind) {
    let (job, etl) = fill(kind);

    fix(&job);
    reload(&etl);
    replay_all_and_finish(&job, etl, &[]);
}

fn a_full_stream_is_replayed_while_the_pipeline_is_stopped(kind: HomeKind) {
    let (job, etl) = fill(kind);

    stop_stalled(etl);
    fix(&job);
    replay(&job).mentions(&["replayed 3 dead letters"]);
    assert!(!dead(&job).contains(&30));
    replay_all_and_finish(&job, job.pipeline.running(), &[]);
}

fn a_full_stream_is_replayed_after_a_restart_with_the_fix(kind: HomeKind) {
    let (job, etl) = fill(kind);

    stop_stalled(etl);
    fix(&job);
    let etl = job.pipeline.start();
    etl.wait_for_log(&["is running"]);
    replay_all_and_finish(&job, etl, &[]);
}

fn a_full_stream_is_still_a_stall_after_a_restart_without_the_fix(kind: HomeKind) {
    let (job, etl) = fill(kind);

    stop_stalled(etl);
    let etl = job.pipeline.start();
    etl.wait_for_log(&["is running"]);
    is_full(&job, &etl);

    fix(&job);
    reload(&etl);
    replay_all_and_finish(&job, etl, &[]);
}

fn a_replay_whose_letters_fail_again_keeps_them_for_the_next(kind: HomeKind) {
    let (job, etl) = fill(kind);

    replay(&job).mentions(&["failed again"]);
    is_full(&job, &etl);

    fix(&job);
    reload(&etl);
    replay_all_and_finish(&job, etl, &[]);
}

fn a_full_stream_is_purged(kind: HomeKind) {
    let (job, etl) = fill(kind);

    fix(&job);
    reload(&etl);
    job.pipeline.command("dead-letters purge", &["--yes"]).success().mentions(&["purged 3 dead letters"]);
    resumes(&etl);
    replay_all_and_finish(&job, etl, &[10, 20, 30]);
}

fn a_full_stream_is_purged_while_the_pipeline_is_stopped(kind: HomeKind) {
    let (job, etl) = fill(kind);

    stop_stalled(etl);
    fix(&job);
    job.pipeline.command("dead-letters purge", &["--yes"]).success().mentions(&["purged 3 dead letters"]);
    replay_all_and_finish(&job, job.pipeline.running(), &[10, 20, 30]);
}

fn mend_a_bad_deploy(kind: HomeKind, apply: impl FnOnce(&Job, Etl) -> Etl) {
    let job = strict(kind, "dead_letters.max_consecutive=5");
    let etl = job.pipeline.start();
    job.tally.send_with(55, |n| json!({"bad": n > 10}));
    stall(&etl, "a fix to stage clean", "5 records in a row became dead letters");

    etl.wait_eq("the dead letters", [11, 12, 13, 14, 15], || dead(&job));
    job.pipeline.command("dead-letters list", &[]).success().mentions(&["a bad record", "5 dead letters"]);
    fix(&job);
    let etl = apply(&job, etl);
    resumes(&etl);
    replay(&job).mentions(&["replayed 5 dead letters"]);
    finish(&job, etl, &[]);
}

fn a_bad_deploy_is_listed_fixed_reloaded_and_replayed(kind: HomeKind) {
    mend_a_bad_deploy(kind, |_, etl| {
        reload(&etl);
        etl
    });
}

fn a_bad_deploy_is_listed_fixed_restarted_and_replayed(kind: HomeKind) {
    mend_a_bad_deploy(kind, |job, etl| {
        etl.stop();
        job.pipeline.start()
    });
}
