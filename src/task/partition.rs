//! What a task knows of its partition: where it ends, and whether its records arrive.

use std::time::Duration;

use super::protocol::Now;
use crate::engine::Engine;
use crate::model::{NextOffset, TaskId, WallTime};

/// Records that the broker has had for longer than this are a backlog.
const BEHIND_AFTER_MS: i64 = 50;

#[derive(Default)]
pub struct Partition {
    /// The end when the task opened. Processing-time timers wait until it has read this far.
    pub first_end: NextOffset,
    /// The end as the broker last gave it, and when it was asked.
    end: Option<(NextOffset, WallTime)>,
    /// Since when the broker has had records that have not arrived.
    starved_since: Option<Duration>,
    /// Kept until a fetch succeeds. The client reports an error once, maybe while nothing is there to read.
    last_error: Option<String>,
    /// The sender that holds a re-keyed stage's watermark back, and how long it has been silent.
    silent_sender: Option<(TaskId, Duration)>,
}

/// Records that the broker has, and that do not arrive.
pub struct Starving<'a> {
    pub since: Duration,
    pub end: NextOffset,
    pub last_error: Option<&'a str>,
}

impl Partition {
    pub fn set_end(&mut self, end: NextOffset, asked: WallTime) {
        self.end = Some((end, asked));
    }

    #[inline]
    pub fn record_arrived(&mut self) {
        (self.starved_since, self.last_error) = (None, None);
    }

    pub fn fetch_failed(&mut self, why: String) {
        self.last_error = Some(why);
    }

    /// Whether there are unread records that the broker already had a while ago.
    pub fn is_behind(&self, position: NextOffset, now: WallTime) -> bool {
        self.first_end > position
            || self.end.is_some_and(|(end, asked)| end > position && now.0 - asked.0 > BEHIND_AFTER_MS)
    }

    /// Compares what has been read with what the broker last said there is. `is_idle` is whether the engine
    /// has nothing to do, and `wants_records` whether it would take one. Tells whether a watermark moved.
    pub fn observe(&mut self, engine: &mut Engine, is_idle: bool, wants_records: bool, now: Now) -> bool {
        let Some((end, asked)) = self.end else { return false };
        let has_read_all = engine.position() >= end;

        self.starved_since =
            (wants_records && !has_read_all).then(|| self.starved_since.unwrap_or(now.uptime));

        let is_caught_up = has_read_all && is_idle;
        let deadline = engine.plan().spec.checkpoint.deadline.0;
        let silence = |heard: WallTime| Duration::from_millis((asked.0 - heard.0).max(0) as u64);
        // Behind a backlog, a sender's last word may not have been read yet.
        let can_tell = is_caught_up || self.silent_sender.is_some();
        self.silent_sender = engine
            .slowest_sender()
            .map(|(sender, heard)| (sender, silence(heard)))
            .filter(|(_, silence)| can_tell && *silence >= deadline);
        is_caught_up && engine.caught_up(asked)
    }

    pub fn starving(&self) -> Option<Starving<'_>> {
        Some(Starving {
            since: self.starved_since?,
            end: self.end?.0,
            last_error: self.last_error.as_deref(),
        })
    }

    pub fn silent_sender(&self) -> Option<(TaskId, Duration)> {
        self.silent_sender
    }
}
