//! The checkpoint deadline: from a commit's falling due to its being confirmed.

use std::time::Instant;

use super::Ending;
use super::session::Session;
use crate::config::spec::OnFailure;
use crate::runtime::process::Fatal;
use crate::status::{CheckpointRecord, Trouble, wall_now};

#[derive(Default)]
pub struct Deadline {
    /// When the batch that is being built fell due.
    due: Option<Instant>,
    /// The deadlines missed in a row, and when the last one was.
    missed: Option<(u32, Instant)>,
}

impl Deadline {
    pub fn falls_due(&mut self) {
        self.due.get_or_insert_with(Instant::now);
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn take_due(&mut self) -> Instant {
        self.due.take().unwrap_or_else(Instant::now)
    }

    /// A batch that waited behind a late commit is not late itself.
    pub fn confirmed(&mut self) {
        self.due = self.due.map(|_| Instant::now());
        self.missed = None;
    }
}

impl Session<'_> {
    fn oldest_due(&self) -> Option<Instant> {
        self.flight
            .as_ref()
            .and_then(|flight| flight.commit.as_ref())
            .map(|cut| cut.due)
            .or(self.deadline.due)
    }

    pub fn next_miss(&self) -> Option<Instant> {
        let due = self.oldest_due()?;
        Some(
            self.deadline.missed.map_or(due, |(_, last)| last.max(due))
                + self.plan.spec.checkpoint.deadline.0,
        )
    }

    pub fn check_deadline(&mut self) -> Result<(), Ending> {
        let Some(due) =
            self.oldest_due().filter(|_| self.next_miss().is_some_and(|miss| miss <= Instant::now()))
        else {
            return Ok(());
        };
        let (task, status, spec) = (self.control.task, &self.process.status, &self.plan.spec.checkpoint);
        let count = self.deadline.missed.map_or(1, |(count, _)| count + 1);
        self.deadline.missed = Some((count, Instant::now()));

        let in_flight = self
            .flight
            .as_ref()
            .and_then(|flight| Some((flight.commit.as_ref()?, flight.began.elapsed().as_secs_f64() * 1e3)));
        let mut stages = in_flight.map_or_else(|| self.spent_so_far(), |(cut, _)| cut.spent.clone());
        let slowest =
            stages.iter().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(self.stage, |(stage, _)| *stage);
        let waiting = status.longest_wait(task).filter(|_| in_flight.is_some() || self.lookup.is_some());
        let duration_ms = due.elapsed().as_secs_f64() * 1e3;
        if let Some((stage, _)) = &waiting {
            super::publish::add_time(&mut stages, *stage, in_flight.map_or(duration_ms, |(_, ms)| ms));
        }
        let (stage, cause) = waiting.unwrap_or_else(|| {
            (slowest, Trouble::new("its script", "it is too slow for the batch that it was given"))
        });
        let commit_ms = in_flight.map_or(0.0, |(_, ms)| ms);
        let record = CheckpointRecord {
            task,
            at: wall_now().0,
            outcome: CheckpointRecord::MISSED,
            duration_ms,
            stage: Some(stage),
            stages,
            commit_ms,
        };
        status.board().record_checkpoint(record);

        let missed = format!(
            "{task} has missed checkpoint.deadline ({}) in stage {stage}, {count} in a row",
            spec.deadline
        );
        let is_named = status.stalls().iter().any(|stall| stall.task == Some(task));
        let stall = || {
            let wait = status.wait_since(stage, Some(task), due);
            wait.report(cause.clone().overdue());
            wait
        };
        if count <= spec.tolerable_failures {
            tracing::warn!("{missed}: {cause}");
            if !is_named {
                self.stalls.missed = Some(stall());
            }
            return Ok(());
        }
        let passed = format!(
            "{missed}, more than checkpoint.tolerable_failures ({}). The cause: {cause}",
            spec.tolerable_failures
        );
        if spec.on_failure == OnFailure::Exit {
            return Err(Ending::Fatal(Fatal::deadline(passed)));
        }
        tracing::warn!("{passed}. The task will restart from its checkpoint");
        Err(Ending::Failed(stall()))
    }
}
