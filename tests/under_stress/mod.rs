//! Backlogs, odd records and tight limits, under which results stay exact and no stall is silent.

mod damaged_log;
mod expiry;
mod key_limits;
mod message_limit;
mod migration;
mod old_delivery;
mod replayed_key;
mod reset_warnings;
mod reset_windows;
mod shared_group;
mod skew;
mod timer_chains;

use crate::keyed::{MINUTE, T0, job};
use crate::stalls::tally::Tally;
use crate::support::*;

/// A `checkpoint.deadline` of 4 s, which leaves 1 s each to two stages, the pool and the sink `results`.
fn with_short_deadline(pipeline: Pipeline) -> Pipeline {
    pipeline
        .set("checkpoint.deadline=4s")
        .set("sinks.results.timeout=1s")
        .set("redis.main.pool.acquire_timeout=1s")
}

/// Makes a stage's re-key topic beforehand. On a starved machine, the wait for a new one is a stall.
fn create_re_key_topic(pipeline: &Pipeline, stage: &str, partitions: i32) {
    Kafka::shared().topic_named(&format!("{}-{stage}-rekey", pipeline.name)).create(partitions, &[]);
}

#[track_caller]
fn run_and_close_windows(pipeline: &Pipeline) -> Outcome {
    pipeline.command("run", &["--until-end", "--close-windows"]).success()
}

/// The list at `key`, for results whose order depends on which task commits first.
fn sorted(redis: &impl Store, key: &str) -> Vec<String> {
    let mut items = redis.list(key);
    items.sort();
    items
}

/// The source offsets of the dead letters, oldest first.
fn dead_offsets(redis: &impl Store, pipeline: &Pipeline) -> Vec<i64> {
    redis.dead_letters(&pipeline.name).iter().map(|letter| letter.offset).collect()
}
