//! Tells the group how far the tasks have got.
//!
//! These offsets serve lag dashboards, and mark the group as this pipeline's. Redis is the authority, so
//! a failure here holds nothing up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::{CurrentPlan, current};
use crate::kafka::Kafka;
use crate::model::{NextOffset, TaskId};
use crate::runtime::handle::Assigned;
use crate::status::{CHECKPOINT, Status};

/// A group forgets the offsets of a topic that it no longer commits to.
const RECOMMIT_EVERY: Duration = Duration::from_secs(300);
const WARN_AFTER_FAILURES: u32 = 30;

pub fn positions(tasks: &Assigned) -> Vec<(TaskId, NextOffset)> {
    tasks.borrow().iter().filter_map(|(task, handle)| Some((*task, handle.progress().committed?))).collect()
}

/// Commits at every interval, and whenever a task has been `restored`.
pub async fn run(
    kafka: Arc<Kafka>,
    status: Arc<Status>,
    plan: CurrentPlan,
    tasks: Assigned,
    restored: Arc<Notify>,
) {
    let (mut last, mut at, mut failures) = (Vec::new(), Instant::now(), 0);
    loop {
        let _ = tokio::time::timeout(current(&plan).spec.checkpoint.interval.0, restored.notified()).await;
        let now = positions(&tasks);
        if now.is_empty() || now == last && at.elapsed() < RECOMMIT_EVERY {
            continue;
        }
        match kafka.commit(&status.wait(CHECKPOINT, None), now.clone()).await {
            Ok(()) => {
                (last, at, failures) = (now, Instant::now(), 0);
                status.withdraw("offsets");
            }
            Err(trouble) => {
                failures += 1;
                if failures == WARN_AFTER_FAILURES {
                    let text = format!(
                        "the group's offsets are not being committed, so its lag looks wrong: {trouble}"
                    );
                    status.warn_unless_stalled("offsets", text);
                }
            }
        }
    }
}
