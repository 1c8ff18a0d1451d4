//! What a task tells the status and the log.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::compute::Pause;
use super::flight::Flight;
use super::session::Session;
use crate::config::Plan;
use crate::engine::Engine;
use crate::model::counts::Counts;
use crate::model::dead_letter::DeadLetter;
use crate::model::units::show_size;
use crate::model::{Name, TaskId};
use crate::runtime::process::Process;
use crate::status::{CheckpointRecord, Trouble, Wait, wall_now};

const LOG_DEAD_LETTERS_EVERY: Duration = Duration::from_secs(10);

/// Logs each stage's first dead letter, and then one every so often.
#[derive(Default)]
pub struct DeadLetterLog(Mutex<BTreeMap<Name, (Instant, u64)>>);

impl DeadLetterLog {
    pub fn note(&self, letter: &DeadLetter) {
        let mut stages = self.0.lock();
        let unlogged = match stages.get_mut(&letter.stage) {
            Some((logged, unlogged)) if logged.elapsed() < LOG_DEAD_LETTERS_EVERY => return *unlogged += 1,
            known => known.map_or(0, |(_, unlogged)| *unlogged),
        };
        stages.insert(letter.stage, (Instant::now(), 0));
        drop(stages);
        let more = if unlogged > 0 {
            format!(", and {unlogged} more since the last one logged")
        } else {
            String::new()
        };
        tracing::warn!("dead letter: {} (stage {}, {}){more}", letter.error, letter.stage, letter.origin);
    }
}

/// A task's part of the process's state, which counts against `max_state` for as long as this lives.
pub struct StateShare {
    process: Arc<Process>,
    task: TaskId,
    bytes: Cell<usize>,
}

impl StateShare {
    pub fn new(process: &Arc<Process>, task: TaskId) -> Self {
        Self { process: process.clone(), task, bytes: Cell::new(0) }
    }

    /// Tells whether the task must take in no more, and holds a stall in `stall` while that is so.
    pub fn update(&self, engine: &Engine, plan: &Plan, stall: &mut Option<Wait>, margin: usize) -> bool {
        let held: Vec<_> = engine.held().map(|(node, held)| (plan.nodes[node].name, held)).collect();
        if held.is_empty() {
            return false;
        }
        let (status, limit) = (&self.process.status, plan.spec.runtime.max_state);
        let bytes = held.iter().map(|(_, held)| held.bytes).sum::<usize>();
        let change = bytes.wrapping_sub(self.bytes.replace(bytes));
        let total = self.process.state_bytes.fetch_add(change, Relaxed).wrapping_add(change);
        let mut board = status.board();
        board.tasks.entry(self.task).and_modify(|stats| stats.held = held);
        let sizes = board.stages.iter().map(|stage| (stage.name, board.state_of(stage.name)));
        let largest =
            (total > limit.0 + margin).then(|| sizes.max_by_key(|(_, state)| state.state_bytes)).flatten();
        drop(board);
        let Some((stage, state)) = largest else {
            *stall = None;
            return false;
        };
        let message = format!(
            "state is over max_state ({limit}), and stage {stage} has the most: {} in {} keys; raise the limit and reload, or add processes",
            show_size(state.state_bytes),
            state.keys
        );
        let wait = stall.get_or_insert_with(|| status.wait(stage, Some(self.task)));
        wait.report(Trouble::new("room for state", message).governed_by("runtime.max_state").overdue());
        true
    }
}

impl Drop for StateShare {
    fn drop(&mut self) {
        self.process.state_bytes.fetch_sub(self.bytes.get(), Relaxed);
    }
}

pub fn add_time(stages: &mut Vec<(Name, f64)>, stage: Name, ms: f64) {
    match stages.iter_mut().find(|(known, _)| *known == stage) {
        Some((_, total)) => *total += ms,
        None => stages.push((stage, ms)),
    }
}

impl Session<'_> {
    pub fn publish(&mut self, pause: Pause) {
        let (task, status, now) = (self.control.task, &self.process.status, Instant::now());
        let mut board = status.board();
        for (node, mut counts) in self.engine.take_counts() {
            self.spent[node] += counts.nanos;
            if self.plan.nodes[node].is_sink() {
                self.unconfirmed[node] += std::mem::take(&mut counts.output);
            }
            board.count(self.plan.nodes[node].name, task, &counts, now);
        }
        board.tasks.entry(task).and_modify(|stats| stats.active = now);
        drop(board);
        for ((subject, node), text) in self.engine.take_warnings() {
            status.warn(&format!("{subject} {node}"), text);
        }
        let was_over = self.stalls.state.is_some();
        let is_over = self.share.update(&self.engine, &self.plan, &mut self.stalls.state, 0);
        if was_over && !is_over || pause == Pause::Held && self.replay.needs_a_page() {
            self.control.wake.notify_one();
        }
    }

    pub fn spent_so_far(&self) -> Vec<(Name, f64)> {
        self.plan
            .nodes
            .iter()
            .zip(&self.spent)
            .filter(|(_, nanos)| **nanos > 0)
            .map(|(node, nanos)| (node.name, (*nanos / 1_000) as f64 / 1e3))
            .collect()
    }

    pub fn take_spent(&mut self) -> Vec<(Name, f64)> {
        let spent = self.spent_so_far();
        self.spent.fill(0);
        spent
    }

    pub fn publish_confirmation(&self, flight: Flight) {
        let task = self.control.task;
        let ms = |since: Instant| since.elapsed().as_micros() as f64 / 1e3;
        let mut board = self.process.status.board();
        board.tasks.entry(task).and_modify(|stats| {
            stats.confirmed = Some(Instant::now());
            stats.committed = flight.commit.as_ref().map(|cut| cut.position).or(stats.committed);
            stats.end = stats.end.max(stats.committed);
        });
        if let Some(cut) = flight.commit {
            for (node, output) in self.plan.nodes.iter().zip(cut.written).filter(|(_, output)| *output > 0) {
                board.count(node.name, task, &Counts { output, ..Counts::default() }, Instant::now());
            }
            let (mut stages, commit_ms, outcome) = (cut.spent, ms(flight.began), CheckpointRecord::CONFIRMED);
            add_time(&mut stages, cut.serves, commit_ms);
            board.record_checkpoint(CheckpointRecord {
                task,
                at: wall_now().0,
                outcome,
                duration_ms: ms(cut.due),
                stage: None,
                stages,
                commit_ms,
            });
        }
    }
}
