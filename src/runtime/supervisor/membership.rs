//! Follows the group's word on which tasks are this process's.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::stop::finish;
use crate::kafka::{Kafka, Rebalance};
use crate::model::TaskId;
use crate::model::units::show_duration;
use crate::runtime::fatal::Fatal;
use crate::runtime::handle::TaskHandle;
use crate::runtime::monitor::{CurrentPlan, current};
use crate::runtime::start::{JOINING, timed_out};
use crate::runtime::topics::Topics;
use crate::runtime::worker::Worker;
use crate::status::{CHECKPOINT, Phase, Status, TaskStats, Wait};

/// How long the group is kept waiting for a task's last commit. A task that is cut off loses nothing.
const HANDOVER: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(20);

pub struct Membership<'a> {
    pub status: &'a Arc<Status>,
    pub kafka: &'a Kafka,
    pub plan: &'a CurrentPlan,
    pub topics: watch::Receiver<Topics>,
    pub workers: &'a [Worker],
    pub assigned: watch::Sender<BTreeMap<TaskId, Arc<TaskHandle>>>,
    /// Cancelled once the first tasks have all been restored.
    pub has_started: &'a CancellationToken,
}

impl Membership<'_> {
    pub async fn run(self) -> Result<Infallible, Fatal> {
        let (mut rebalances, mut subscribed) = (self.kafka.rebalances(), Vec::new());
        let mut topics = self.topics.clone();
        self.status.show_step(JOINING);
        // Lives from losing tasks, or asking for other topics, until the next assignment.
        let mut rebalancing = None;
        // The worker that each task runs on.
        let mut placed = BTreeMap::new();
        loop {
            let wanted: Vec<_> = topics.borrow_and_update().keys().copied().collect();
            if wanted != subscribed {
                let wait = rebalancing.get_or_insert_with(|| self.status.wait(CHECKPOINT, None));
                let joined = self.kafka.subscribe(wait, wanted.clone()).await;
                joined.map_err(|why| Fatal::person(format!("cannot join the consumer group: {why}")))?;
                subscribed = wanted;
            }
            if subscribed.is_empty() {
                rebalancing = None;
            }
            let is_settled = self.has_started.is_cancelled() && rebalancing.is_none();
            let patience = if is_settled { Duration::from_secs(3600) } else { TICK };
            let event = tokio::select! {
                event = tokio::time::timeout(patience, rebalances.recv()) => event,
                Ok(()) = topics.changed() => continue,
            };
            match event {
                Ok(Some(Rebalance::Assigned(tasks))) => {
                    rebalancing = None;
                    log_tasks("took", &tasks);
                    self.take(tasks, &mut placed).await?;
                }
                Ok(Some(Rebalance::Revoked { tasks, lost, done })) => {
                    log_tasks(if lost { "was put out of the group, and lost" } else { "gave up" }, &tasks);
                    rebalancing.get_or_insert_with(|| self.status.wait(CHECKPOINT, None));
                    self.give_up(&tasks, if lost { Duration::ZERO } else { HANDOVER }).await;
                    placed.retain(|task, _| !tasks.contains(task));
                    drop(done);
                }
                Ok(None) => return Err(Fatal::person("the consumer group's client has ended")),
                Err(_) => {}
            }
            self.check_progress(rebalancing.as_ref())?;
        }
    }

    /// A group that gives no assignment ends a start, and is a stall after it.
    fn check_progress(&self, rebalancing: Option<&Wait>) -> Result<(), Fatal> {
        let (plan, is_starting) = (current(self.plan), !self.has_started.is_cancelled());
        let limit = plan.spec.runtime.startup_timeout.0;
        match (self.kafka.rejection(), rebalancing) {
            (Some(trouble), _) if is_starting => return Err(Fatal::person(trouble.to_string())),
            (Some(trouble), Some(wait)) => wait.report(trouble),
            (_, Some(wait)) if wait.elapsed() >= limit => {
                let message = format!(
                    "no assignment within {}; a member that was killed holds it up until its session.timeout.ms",
                    show_duration(limit)
                );
                let trouble = self.kafka.group_trouble(message).governed_by("runtime.startup_timeout");
                if is_starting {
                    return Err(timed_out(&plan, JOINING, Some(trouble.to_string())));
                }
                wait.report(trouble.overdue());
            }
            (_, None) if is_starting => self.finish_starting()?,
            _ => {}
        }
        Ok(())
    }

    /// The process is running once every task has been restored. A restore passes while it makes progress.
    fn finish_starting(&self) -> Result<(), Fatal> {
        let plan = current(self.plan);
        let restoring =
            self.assigned.borrow().values().find(|handle| handle.progress().committed.is_none()).cloned();
        let Some(handle) = restoring else {
            self.status.board().phase = Phase::Running;
            self.has_started.cancel();
            tracing::info!("pipeline {} is running", plan.spec.name);
            return Ok(());
        };
        let step = format!("restoring {} from redis", handle.task);
        self.status.show_step(&step);
        if handle.progress().restoring_at.elapsed() >= plan.spec.runtime.startup_timeout.0 {
            return Err(timed_out(
                &plan,
                &step,
                handle.waits.longest().map(|waiting| waiting.trouble.to_string()),
            ));
        }
        Ok(())
    }

    /// Gives each task to the worker that has fewest of its topic, and then fewest in all.
    async fn take(&self, tasks: Vec<TaskId>, placed: &mut BTreeMap<TaskId, usize>) -> Result<(), Fatal> {
        let plan = current(self.plan);
        for task in tasks {
            let load = |worker: &usize| {
                let own = || placed.iter().filter(|(_, at)| *at == worker);
                (own().filter(|(other, _)| other.topic == task.topic).count(), own().count())
            };
            let worker = (0..self.workers.len()).min_by_key(load).unwrap_or(0);
            placed.insert(task, worker);
            let handle = TaskHandle::new(task, self.status);
            self.status.board().tasks.insert(task, TaskStats::new(plan.nodes[plan.entry(task.topic)?].name));
            self.workers[worker].run(handle.clone()).await;
            self.assigned.send_modify(|assigned| drop(assigned.insert(task, handle)));
        }
        Ok(())
    }

    async fn give_up(&self, tasks: &[TaskId], patience: Duration) {
        let handles: Vec<_> =
            tasks.iter().filter_map(|task| self.assigned.borrow().get(task).cloned()).collect();
        let late = finish(&handles, patience).await;
        late.iter().for_each(|handle| handle.abandon.cancel());
        // Each must have let go of its partition before that can be opened here again. Only a script that
        // cannot be interrupted delays this, and the watchdog has that.
        futures_util::future::join_all(late.iter().map(|handle| handle.ended.cancelled())).await;
        self.assigned.send_modify(|assigned| assigned.retain(|task, _| !tasks.contains(task)));
        self.status.board().tasks.retain(|task, _| !tasks.contains(task));
    }
}

fn log_tasks(verb: &str, tasks: &[TaskId]) {
    let shown: Vec<_> = tasks.iter().take(8).map(TaskId::to_string).collect();
    match tasks.len() {
        0 => {}
        1..=8 => tracing::info!("{verb} {}", shown.join(", ")),
        all => tracing::info!("{verb} {} and {} more", shown.join(", "), all - 8),
    }
}
