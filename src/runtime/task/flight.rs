//! Sends a session's commits, and the checks of its checkpoint, and takes in their answers.

use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;

use super::commit::{Committed, Fates, Targets};
use super::session::Session;
use super::{Ending, Memory};
use crate::config::Plan;
use crate::model::{Name, NextOffset, TaskId};
use crate::redis::Verdict;
use crate::runtime::process::{Pending, Process, home_limit, next_interval};
use crate::status::CHECKPOINT;

/// A commit, or a check of the checkpoint, that Redis has not yet answered.
pub struct Flight {
    pub pending: Pending<Result<Fates, Verdict>>,
    pub began: Instant,
    /// `None` for a check.
    pub commit: Option<Cut>,
}

pub struct Cut {
    pub position: NextOffset,
    pub due: Instant,
    /// The ms spent in each stage.
    pub spent: Vec<(Name, f64)>,
    pub serves: Name,
    /// The records that it writes, by sink.
    pub written: Vec<u64>,
}

pub async fn deliver(process: &Arc<Process>, plan: &Plan, task: TaskId, stored: Committed) -> Fates {
    let own = process.clone();
    let produce: &super::commit::Produce = &move |wait, limit, tag, messages| {
        let process = own.clone();
        let is_rekey = messages.first().is_some_and(|(_, message)| message.partition.is_some());
        async move {
            if is_rekey { &process.rekey_producer } else { &process.sink_producer }
                .send(wait, limit, tag, messages)
                .await
        }
        .boxed()
    };
    targets(process, plan, task).deliver(stored, produce).await
}

fn targets<'a>(process: &'a Process, plan: &'a Plan, task: TaskId) -> Targets<'a> {
    Targets {
        task,
        plan,
        status: &process.status,
        home: &process.servers.home,
        redis: &process.servers.redis,
    }
}

impl Session<'_> {
    pub fn commit(&mut self) {
        let (task, plan, tag) = (self.control.task, self.plan.clone(), self.tag.next());
        let batch = self.engine.cut(tag);
        batch.effects.dead.iter().for_each(|(_, letter)| self.process.dead_letter_log.note(letter));
        let commands = batch
            .effects
            .redis
            .iter()
            .flat_map(|commands| commands.iter().next())
            .map(|command| command.author());
        let serves = commands
            .chain(batch.effects.messages.first().map(|message| message.author))
            .next()
            .map_or(CHECKPOINT, |author| author.sink);
        let cut = Cut {
            position: batch.progress.position,
            due: self.deadline.take_due(),
            spent: self.take_spent(),
            written: std::mem::replace(&mut self.unconfirmed, vec![0; plan.nodes.len()]),
            serves,
        };
        let commit = |process: Arc<Process>| async move {
            let stored = targets(&process, &plan, task).store(tag, batch).await?;
            Ok(deliver(&process, &plan, task, stored).await)
        };
        self.tag = tag;
        self.fly(self.process.spawn(commit), Some(cut));
    }

    /// A quiet task would otherwise never notice that Redis has lost its commits.
    pub fn check(&mut self) {
        let (task, tag, limit) = (self.control.task, self.tag, home_limit(&self.plan));
        let check = |process: Arc<Process>| async move {
            match process
                .servers
                .home
                .verify(&process.status.wait(CHECKPOINT, Some(task)), limit, task, tag)
                .await
            {
                Verdict::Confirmed(_) => Ok(Fates::default()),
                other => Err(other),
            }
        };
        self.fly(self.process.spawn(check), None);
    }

    pub fn is_vouched_for(&self) -> bool {
        let is_fresh = |asked: Instant| asked.elapsed() < self.plan.spec.checkpoint.interval.0 / 2;
        self.control.vouched.lock().is_some_and(|(tag, asked)| tag == self.tag && is_fresh(asked))
    }

    fn fly(&mut self, pending: Pending<Result<Fates, Verdict>>, commit: Option<Cut>) {
        self.flight = Some(Flight { pending, began: Instant::now(), commit });
        self.next_interval = next_interval(&self.plan);
    }

    pub fn land(&mut self, answered: Result<Fates, Verdict>, memory: &mut Memory) -> Result<(), Ending> {
        let fates = answered.map_err(|verdict| match verdict {
            Verdict::Fenced => Ending::Fenced,
            Verdict::Missing => Ending::Missing,
            Verdict::RolledBack | Verdict::Confirmed(_) => Ending::RolledBack,
        })?;
        fates
            .rejected
            .iter()
            .filter(|(_, buried)| *buried)
            .for_each(|(letter, _)| self.process.dead_letter_log.note(letter));
        let had_outbox = fates.had_outbox;
        fates.tell(&mut self.engine, &self.plan);
        let Some(flight) = self.flight.take() else { return Ok(()) };
        if let Some(cut) = &flight.commit {
            (self.holds_outbox, memory.position) = (had_outbox, Some(cut.position));
            self.deadline.confirmed();
            self.replay.is_wanted = !self.replay.queue.is_empty();
            self.stalls.missed = None;
        }
        self.publish_confirmation(flight);
        Ok(())
    }
}
