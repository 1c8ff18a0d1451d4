//! Holds a task back while it is far ahead of the others that feed the same re-keyed stage.
//!
//! That stage can close nothing past its slowest sender's watermark, so whatever the others send
//! meanwhile stays as state. Each sender may be ahead by only so many bytes. The slowest is never held.

use std::collections::VecDeque;
use std::time::Duration;

use super::protocol::Slowest;
use crate::config::Plan;
use crate::engine::Partitions;
use crate::model::{EventTime, Name};

/// Bounds on what all senders together may be ahead by, and on one sender's share.
const MOST_BYTES: usize = 64 << 20;
const LEAST_SHARE: usize = 96 << 10;
/// Bounds on the pause between two questions. It grows while the answer stays the same.
const PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(500));

pub struct Alignment {
    /// How far ahead this task may be, in the engine's measure of weight.
    share: usize,
    /// The task's watermark and the weight that it had sent, at moments that the slowest has not reached.
    marks: VecDeque<(EventTime, usize)>,
    /// The weight that no longer waits for another sender.
    released: usize,
    /// `None` while a question is out.
    next_question: Option<Duration>,
    /// The slowest sender, if it is behind this task, and since when that one has not moved.
    slowest: Option<(Slowest, Duration)>,
}

impl Alignment {
    pub fn new() -> Self {
        Self {
            share: usize::MAX,
            marks: VecDeque::new(),
            released: 0,
            next_question: Some(Duration::ZERO),
            slowest: None,
        }
    }

    pub fn share_among(&mut self, plan: &Plan, topic: Name, partitions: &Partitions) {
        let senders: i32 =
            plan.fellow_senders(topic, partitions).iter().filter_map(|topic| partitions.get(topic)).sum();
        let total = (plan.spec.runtime.max_state.0 / 4).min(MOST_BYTES);
        self.share = if senders > 1 { (total / senders as usize).max(LEAST_SHARE) } else { usize::MAX };
    }

    /// Whether other tasks feed the same stages.
    pub fn has_fellows(&self) -> bool {
        self.share != usize::MAX
    }

    #[inline]
    pub fn holds(&self, weight: usize) -> bool {
        weight - self.released >= self.share
    }

    /// Notes how far the task has got, and tells whether to ask where the others are.
    pub fn advance(&mut self, watermark: EventTime, weight: usize, now: Duration) -> bool {
        let marked = self.marks.back().map_or(self.released, |(_, weight)| *weight);
        if weight - marked >= self.share / 16 {
            self.marks.push_back((watermark, weight));
        }
        let is_time = self.next_question(weight).is_some_and(|time| time <= now);
        if is_time {
            self.next_question = None;
        }
        is_time
    }

    /// It asks well before it would be held, so that senders which keep level never wait.
    pub fn next_question(&self, weight: usize) -> Option<Duration> {
        self.next_question.filter(|_| weight - self.released >= self.share / 2)
    }

    pub fn learn(&mut self, slowest: Option<Slowest>, watermark: EventTime, weight: usize, now: Duration) {
        let behind = slowest.filter(|slowest| slowest.watermark < watermark);
        match behind {
            Some(slowest) => {
                while let Some((_, reached)) =
                    self.marks.front().copied().filter(|(mark, _)| *mark <= slowest.watermark)
                {
                    self.released = reached;
                    self.marks.pop_front();
                }
            }
            None => {
                self.released = weight;
                self.marks.clear();
            }
        }
        let unmoved = self.slowest.filter(|(known, _)| Some(*known) == behind);
        let since = unmoved.map_or(now, |(_, since)| since);
        self.slowest = behind.map(|slowest| (slowest, since));
        self.next_question = Some(now + ((now - since) / 4).clamp(PAUSES.0, PAUSES.1));
    }

    pub fn held_by(&self, weight: usize) -> Option<(Slowest, Duration)> {
        self.slowest.filter(|_| self.holds(weight))
    }
}
