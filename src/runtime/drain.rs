//! Tells when a run with an end has reached it.
//!
//! It reads the checkpoints of all partitions, not only this process's, so any number of processes can
//! share such a run. Topics finish in order: a re-key topic's end is asked for only once every sender
//! has delivered all that it had.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Until;
use super::notes;
use super::process::{Process, home_limit, tasks_of};
use crate::kafka::Position;
use crate::model::checkpoint::Rest;
use crate::model::{Name, NextOffset, TaskId};
use crate::status::{CHECKPOINT, Trouble, Wait};

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Fixes where a topic's tasks stop.
async fn set_ends(process: &Process, wait: &Wait, topic: Name, is_source: bool) {
    let tasks = tasks_of(&process.topics.lock(), topic);
    let ends = match process.until {
        Until::Replayed(_) if is_source => vec![NextOffset(0); tasks.len()],
        _ => wait.persist(|| process.servers.kafka.offsets(wait, tasks.clone(), Position::Latest)).await,
    };
    process.ends.lock().extend(tasks.into_iter().zip(ends));
    process.wake_tasks();
}

pub async fn set_source_ends(process: &Process, wait: &Wait) {
    for topic in
        process.plan().nodes.iter().filter(|node| node.source().is_some()).flat_map(|node| node.topics())
    {
        set_ends(process, wait, topic, true).await;
    }
    if matches!(process.until, Until::End { .. }) {
        let ends: String =
            process.ends.lock().iter().map(|(task, end)| format!("{task}={} ", end.0)).collect();
        process.servers.home.note(wait, home_limit(&process.plan()), notes::ENDS, Some(&ends)).await;
    }
}

/// A process that started later may be waiting for records that came in between.
pub fn extend_ends(process: &Process, shared: &str) {
    let shared: BTreeMap<_, _> = shared.split(' ').filter_map(|pair| pair.split_once('=')).collect();
    for (task, end) in process.ends.lock().iter_mut().filter(|_| matches!(process.until, Until::End { .. })) {
        end.0 = end.0.max(shared.get(&*task.to_string()).and_then(|end| end.parse().ok()).unwrap_or(0));
    }
}

pub async fn run(process: Arc<Process>) {
    let plan = process.plan();
    if let Until::Replayed(last) = &process.until {
        let (home, limit) = (&process.servers.home, home_limit(&plan));
        while !home
            .dead_letters(&process.status.wait(CHECKPOINT, None), limit, None, last, 1)
            .await
            .is_empty()
        {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        home.note(&process.status.wait(CHECKPOINT, None), limit, notes::REPLAY, None).await;
    }
    for node in &plan.nodes {
        for topic in node.topics() {
            if node.source().is_none() {
                set_ends(&process, &process.status.wait(node.name, None), topic, false).await;
            }
            let tasks: Vec<_> =
                process.ends.lock().keys().filter(|task| task.topic == topic).copied().collect();
            for task in tasks {
                finish(&process, node.name, task).await;
            }
        }
    }
}

async fn finish(process: &Process, stage: Name, task: TaskId) {
    let plan = process.plan();
    let needed =
        if process.until == (Until::End { close_windows: true }) { Rest::Closed } else { Rest::Settled };
    let (mut reached_at, mut last_seen) = (None, None);
    let elsewhere = process.status.wait(stage, Some(task));
    loop {
        let header = process
            .servers
            .home
            .header(&process.status.wait(CHECKPOINT, Some(task)), home_limit(&plan), task)
            .await;
        let (header, end) =
            (header.ok().flatten(), process.ends.lock().get(&task).copied().unwrap_or_default());
        let is_here = process.tasks.lock().contains_key(&task);
        if let Some(header) = &header {
            let has_reached = header.position >= end && header.rest >= needed;
            reached_at =
                reached_at.or(has_reached.then_some(header.tag.sequence)).filter(|_| header.position >= end);
            // A later commit shows that this one's outbox was delivered.
            if reached_at.is_some_and(|sequence| {
                header.tag.sequence > sequence || has_reached && header.outbox.is_empty()
            }) {
                return;
            }
        }
        // Watermarks keep a task committing even where it is getting no nearer.
        let seen = header
            .map(|header| (header.position.min(end), (header.rest == Rest::Busy).then_some(header.tag)));
        if std::mem::replace(&mut last_seen, seen) != seen || is_here {
            elsewhere.progressed();
        } else if elsewhere.elapsed()
            > plan.spec.checkpoint.deadline.0.max(plan.spec.runtime.startup_timeout.0)
        {
            let message = "it has not committed up to the end; every process of the group needs the same --until-end and --close-windows";
            elsewhere.report(
                Trouble::new(format!("the process that has {task}"), message)
                    .governed_by("checkpoint.deadline"),
            );
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
