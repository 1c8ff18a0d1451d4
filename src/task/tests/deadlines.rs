//! The checkpoint deadline, which is 30s and may be missed three times unless a test sets it.

use super::*;
use crate::model::counts::CheckpointRecord;
use crate::task::Failure;

/// When each deadline was missed, and the stage that was blamed.
fn misses(run: &Run) -> Vec<(i64, &'static str)> {
    let miss = |report: &Report| match report {
        Report::Checkpoint(record) if record.outcome == CheckpointRecord::MISSED => {
            Some((record.at - START, record.stage?.as_str()))
        }
        _ => None,
    };
    run.seen.reports.iter().filter_map(miss).collect()
}

fn with_a_slow_sink(settings: &'static str) -> Run {
    let mut run = with_settings(settings);
    run.world.waiting = waiting("out", Trouble::new("redis main", "no reply yet"), false);
    run.slow_redis().send("a");
    run
}

#[test]
fn a_missed_deadline_is_a_stall_until_the_commit_is_confirmed() {
    let mut run = with_a_slow_sink("");
    assert_eq!(run.advance_to(29_999).stalls(), []);
    assert_eq!(run.advance_to(30_000).stalls(), [(StallKind::MissedDeadline, 0)]);
    assert_eq!(run.stall_text(), "redis main: no reply yet");
    assert_eq!(run.confirm().stalls(), []);
}

#[test]
fn one_miss_more_than_is_tolerable_restarts_the_task() {
    let mut run = with_a_slow_sink("");
    assert!(run.advance_to(119_999).is_running());
    run.advance_to(120_000);
    assert_eq!(misses(&run), [(30_000, "out"), (60_000, "out"), (90_000, "out"), (120_000, "out")]);
    assert!(matches!(&run.seen.ending, Some(Ending::TooLate(stall)) if &*stall.stage == "out"));
}

#[test]
fn on_failure_exit_ends_the_process_with_the_cause() {
    let mut run = with_a_slow_sink("checkpoint: {tolerable_failures: 0, on_failure: exit}");
    let ending = &run.advance_to(30_000).seen.ending;
    let Some(Ending::Failed(Failure::Deadline(why))) = ending else { panic!("{ending:?}") };
    assert!(why.contains("in stage out, 1 in a row") && why.ends_with("redis main: no reply yet"), "{why}");
}

#[test]
fn a_confirmed_commit_starts_the_count_afresh() {
    let mut run = with_a_slow_sink("checkpoint: {tolerable_failures: 1}");
    run.advance_to(40_000).confirm().send("b");
    assert!(run.advance_to(99_999).is_running());
    assert!(!run.advance_to(100_000).is_running());
}

#[test]
fn a_batch_behind_a_late_commit_is_not_late_itself() {
    let mut run = with_a_slow_sink("");
    run.send("b").advance_to(50_000).confirm().advance_to(80_000);
    assert_eq!(misses(&run), [(30_000, "out"), (80_000, "out")]);
}

#[test]
fn a_check_has_no_deadline() {
    let mut run = plain();
    assert!(run.slow_redis().advance_to(200_000).is_running());
    assert_eq!(misses(&run), []);
}

#[test]
fn a_lookup_that_is_a_stall_already_is_blamed_and_not_named_twice() {
    let mut run = with_stages(LOOKUP);
    run.world.waiting = waiting("find", Trouble::new("redis main", "refused"), true);
    assert_eq!(run.send("a").advance_to(30_000).stalls(), []);
    assert_eq!(misses(&run), [(30_000, "find")]);
}

#[test]
fn with_no_request_to_blame_the_script_is() {
    let mut run = plain();
    run.slow_redis().send("a").advance_to(30_000);
    assert!(run.stall_text().starts_with("its script"));
}
