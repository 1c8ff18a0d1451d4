//! Checks the checkpoints of all resting tasks in one exchange, just before each would check its own.
//!
//! A task that is not confirmed here does so, and it is that check which names a stall or acts on a loss.

use std::sync::Arc;
use std::time::Instant;

use super::{CurrentPlan, current};
use crate::redis::Home;
use crate::runtime::handle::{Assigned, now};
use crate::runtime::limits::home_limit;
use crate::status::{CHECKPOINT, Status};
use crate::task::until_next_beat;

/// Fewer resting tasks than this gain nothing by being checked together.
const LEAST_TASKS: usize = 3;

pub async fn run(home: Arc<Home>, status: Arc<Status>, plan: CurrentPlan, tasks: Assigned) {
    loop {
        let plan = current(&plan);
        let interval = plan.spec.checkpoint.interval.0;
        let (beat, lead) = (Instant::now() + until_next_beat(interval, now()), interval / 10);
        tokio::time::sleep_until((beat - lead).into()).await;
        let resting: Vec<_> = tasks
            .borrow()
            .iter()
            .filter_map(|(task, handle)| Some((*task, handle.progress().resting_at?)))
            .collect();
        if resting.len() >= LEAST_TASKS {
            let (wait, asked, shown) = (status.wait(CHECKPOINT, None), now(), Instant::now());
            for (task, tag) in home.verify_all(&wait, home_limit(&plan), &resting).await {
                status.board().tasks.entry(task).and_modify(|stats| stats.confirmed = Some(shown));
                if let Some(handle) = tasks.borrow().get(&task) {
                    handle.tell_checked(tag, asked);
                }
            }
        }
        tokio::time::sleep_until((beat + lead).into()).await;
    }
}
