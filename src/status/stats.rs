//! The figures that are kept for each stage, task, pool and checkpoint.

use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::model::counts::{Counts, Held};
use crate::model::outbox::Epoch;
use crate::model::{Name, NextOffset, TaskId};

pub struct StageStats {
    pub name: Name,
    pub kind: &'static str,
    pub from: Vec<Name>,
    pub is_keyed: bool,
    pub is_sink: bool,
    pub counts: Counts,
    pub expect_output_within: Option<Duration>,
    /// When, and in which task, input came that no output has followed.
    pub unanswered: Option<(Instant, TaskId)>,
}

impl super::Board {
    /// After a reload, a task that is finishing may still count for a stage that is gone.
    pub fn count(&mut self, stage: Name, task: TaskId, counts: &Counts, now: Instant) {
        let Some(stage) = self.stages.iter_mut().find(|known| known.name == stage) else { return };
        stage.counts.add(counts);
        if counts.output > 0 {
            stage.unanswered = None;
        } else if counts.input > 0 {
            stage.unanswered.get_or_insert((now, task));
        }
    }
}

pub struct TaskStats {
    /// The source, or the re-keyed stage, that the task starts at.
    pub stage: Name,
    /// `None` until the task is restored.
    pub committed: Option<NextOffset>,
    /// The end of the partition, as the broker last gave it.
    pub end: Option<NextOffset>,
    pub epoch: Epoch,
    /// When Redis last confirmed the checkpoint.
    pub confirmed: Option<Instant>,
    /// When the task last did work, or last had none to do.
    pub active: Instant,
    pub held: Vec<(Name, Held)>,
}

impl TaskStats {
    pub fn new(stage: Name) -> Self {
        Self {
            stage,
            committed: None,
            end: None,
            epoch: Epoch::default(),
            confirmed: None,
            active: Instant::now(),
            held: Vec::new(),
        }
    }

    pub fn lag(&self) -> Option<u64> {
        Some((self.end?.0 - self.committed?.0).max(0) as u64)
    }
}

/// The connection of the config that a pool belongs to.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PoolOwner {
    Redis(Name),
    Sql(Name),
}

impl Default for PoolOwner {
    fn default() -> Self {
        Self::Redis(Name::default())
    }
}

impl PoolOwner {
    pub fn section_and_name(self) -> (&'static str, Name) {
        match self {
            Self::Redis(name) => ("redis", name),
            Self::Sql(name) => ("sql", name),
        }
    }
}

/// One server's pool.
#[derive(Default, Serialize)]
pub struct PoolStats {
    #[serde(flatten)]
    pub owner: PoolOwner,
    pub server: String,
    pub size: usize,
    pub in_use: AtomicUsize,
    pub waiting: AtomicUsize,
    /// Requests that found no free connection, and the µs that they waited.
    pub waits: AtomicU64,
    pub waited_us: AtomicU64,
    pub timeouts: AtomicU64,
    pub connects: AtomicU64,
}
