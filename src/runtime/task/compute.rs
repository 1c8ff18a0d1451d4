//! Feeds the engine for one slice of time, within the bounds of a commit.

use std::time::{Duration, Instant};

use super::Ending;
use super::session::Session;
use crate::engine::{Load, Stop, Work};
use crate::kafka::Event;
use crate::model::NextOffset;
use crate::model::record::Fetched;
use crate::model::units::show_elapsed;
use crate::runtime::process::{Fatal, partitions};
use crate::status::{Trouble, wall_now};

/// How long a task keeps its worker while others may want it.
const SLICE_NANOS: u64 = 4_000_000;
const SLICE_STEPS: usize = 20_000;
/// What one commit may cost Redis, in commands. A state entry or a re-keyed record costs less.
const COMMIT_COMMANDS: usize = 2_600;
/// The bytes that all tasks together may have in the batches that they are building.
const BATCH_BYTES: usize = 6 << 20;
/// A batch of lookups that takes longer to work through is halved, since no commit can fall inside it.
const LOOKUP_BATCH_TIME: Duration = Duration::from_millis(500);

/// Why the engine stopped being fed.
#[derive(Clone, Copy, PartialEq)]
pub enum Pause {
    /// Nothing has been fetched.
    Empty,
    /// The task is not to read, though its timers and windows go on.
    Held,
    /// It waits for a lookup, or does nothing more at all.
    Blocked,
    Full,
    Yielded,
}

#[derive(Clone, Copy)]
struct Bounds {
    bytes: usize,
    dead: usize,
}

impl Bounds {
    /// How many commits' worth a load is, rounded down.
    #[inline]
    fn commits(self, load: Load) -> usize {
        let cost = load.outputs + load.entries / 3 + load.rekeyed / 4;
        if cost < COMMIT_COMMANDS && load.bytes < self.bytes && load.dead < self.dead {
            return 0;
        }
        (cost / COMMIT_COMMANDS).max(load.bytes / self.bytes).max(1)
    }
}

impl Session<'_> {
    fn bounds(&self) -> Bounds {
        Bounds {
            bytes: (BATCH_BYTES / self.process.tasks.lock().len().max(1)).clamp(64 << 10, 2 << 20),
            // Small against the stream's limit, so that the stream fills to the brim before a task stalls.
            dead: (self.plan.spec.dead_letters.max_entries.0 / 100).clamp(1, 256),
        }
    }

    pub fn is_full(&self) -> bool {
        self.bounds().commits(self.engine.load()) > 0
    }

    pub fn compute(&mut self, is_finishing: bool) -> Result<Pause, Ending> {
        let bounds = self.bounds();
        self.engine.tick(wall_now());
        self.engine.hold_timers(self.engine.position() < self.backlog);
        self.engine.limit_lookups(self.lookup_batch.0);
        let slice_end = self.engine.last_lap() + SLICE_NANOS;
        for _ in 0..SLICE_STEPS {
            let mut commits = bounds.commits(self.engine.load());
            if commits > 0 {
                self.engine.compact();
                commits = bounds.commits(self.engine.load());
            }
            let is_stopped = is_finishing || self.engine.stop().is_some();
            if !self.engine.is_mid_batch() {
                let looked_up = self.lookup_batch.1.take();
                if let Some(began) = looked_up {
                    let size = if commits > 1 || began.elapsed() > LOOKUP_BATCH_TIME {
                        self.lookup_batch.0 / 2
                    } else {
                        self.lookup_batch.0 * 2
                    };
                    self.lookup_batch.0 = size.clamp(1, 1 << 16);
                }
                if is_stopped || commits > 0 {
                    return Ok(if is_stopped { Pause::Blocked } else { Pause::Full });
                }
                // Between two batches of lookups is the only place for a commit.
                if looked_up.is_some() {
                    return Ok(Pause::Yielded);
                }
            } else if is_stopped || commits > 0 {
                self.engine.flush();
            }
            if self.engine.last_lap() >= slice_end {
                break;
            }
            match self.engine.work() {
                Work::Stepped => {}
                Work::Lookup(node, queries) => {
                    self.lookup_batch.1.get_or_insert_with(Instant::now);
                    self.look_up(node, queries);
                    return Ok(Pause::Blocked);
                }
                Work::Idle => match self.feed()? {
                    Some(pause) if !self.engine.is_mid_batch() => return Ok(pause),
                    Some(_) => self.engine.flush(),
                    None => {}
                },
            }
        }
        self.engine.flush();
        if self.engine.is_mid_batch() {
            self.lookup_batch.1.get_or_insert_with(Instant::now);
        }
        Ok(Pause::Yielded)
    }

    /// Gives the engine one input, or says why not.
    #[inline]
    fn feed(&mut self) -> Result<Option<Pause>, Ending> {
        if let Some((id, letter)) = self.replay.queue.pop_front() {
            self.engine.replay(id, letter);
            return Ok(None);
        }
        let stop_at = self.stop_at.unwrap_or(NextOffset(i64::MAX));
        if self.stalls.state.is_some() || self.replay.is_unfinished || self.engine.position() >= stop_at {
            return Ok(Some(Pause::Held));
        }
        match self.reader.next() {
            // The end may yet be moved on, by a process that starts later.
            Some(Event::Record(Fetched { offset, .. })) if offset >= stop_at.0 => {
                self.reader.put_back(offset);
                self.engine.skip_to(stop_at);
            }
            Some(Event::Record(fetched)) if fetched.offset < self.engine.position().0 => {}
            Some(Event::Record(fetched)) => self.engine.accept(&fetched),
            Some(Event::End(end)) => self.engine.skip_to(end.min(stop_at)),
            Some(Event::OutOfRange) => return Err(Ending::OutOfRange),
            Some(Event::Trouble(why)) => {
                self.starved.1 = Some(why);
                return Ok(None);
            }
            None => return Ok(Some(Pause::Empty)),
        }
        self.starved.0 = None;
        Ok(None)
    }

    /// Acts on what the engine cannot get past by itself.
    pub fn check_stop(&mut self, has_halted_before: bool) -> Result<(), Ending> {
        let task = self.control.task;
        match self.engine.stop() {
            None | Some(Stop::Rejected { .. }) => Ok(()),
            Some(Stop::Streak { stage, count }) => {
                let wait =
                    self.stalls.streak.get_or_insert_with(|| self.process.status.wait(*stage, Some(task)));
                // The errors may quote records, so they go to the log and the stream, not to the status.
                let message = format!(
                    "{count} records in a row became dead letters; see why with `etl dead-letters list`, then reload or restart"
                );
                wait.report(
                    Trouble::new(format!("a fix to stage {stage}"), message)
                        .governed_by("dead_letters.max_consecutive")
                        .overdue(),
                );
                Ok(())
            }
            Some(Stop::Error { stage, origin, error }) => {
                let fatal = Fatal::person(format!(
                    "{error} (stage {stage}, {origin}). Exiting, as on_error says; that record is the next to be read"
                ));
                match origin.offset.filter(|_| origin.task == task && !has_halted_before) {
                    Some(offset) => Err(Ending::Halted(NextOffset(offset), fatal)),
                    None => Err(Ending::Fatal(fatal)),
                }
            }
            Some(Stop::Unreadable(why)) => Err(Ending::Fatal(Fatal::person(format!(
                "the re-key record at {task}, offset {} is refused: {why}",
                self.engine.position().0
            )))),
        }
    }

    /// Compares what has been read with what the broker last said there is.
    pub fn observe_broker(&mut self, pause: Pause) {
        let (task, status) = (self.control.task, &self.process.status);
        let Some((end, asked)) = *self.control.end.lock() else { return };
        let has_read_all = self.engine.position() >= end;
        let is_caught_up = has_read_all && matches!(pause, Pause::Empty | Pause::Held);
        if is_caught_up {
            self.engine.expect_senders(&partitions(&self.process.topics.lock()));
            if self.engine.caught_up(asked) {
                self.control.wake.notify_one();
            }
        }

        let timeout = self.plan.spec.kafka.timeout;
        if has_read_all || pause != Pause::Empty {
            self.starved = (None, self.starved.1.take().filter(|_| !has_read_all));
        } else {
            self.starved.0.get_or_insert_with(Instant::now);
        }
        match self.starved.0.filter(|since| since.elapsed() >= timeout.0) {
            Some(since) => {
                let cause = self.starved.1.as_ref().map_or(String::new(), |why| format!(": {why}"));
                let message = format!(
                    "the partition has records up to offset {}, but none arrived within {timeout}{cause}",
                    end.0
                );
                let wait =
                    self.stalls.fetch.get_or_insert_with(|| status.wait_since(self.stage, Some(task), since));
                wait.report(
                    self.process.servers.kafka.trouble(message).governed_by("kafka.timeout").overdue(),
                );
            }
            None => self.stalls.fetch = None,
        }

        let deadline = self.plan.spec.checkpoint.deadline.0;
        let silence =
            |heard: crate::model::WallTime| Duration::from_millis((asked.0 - heard.0).max(0) as u64);
        match self.engine.slowest_sender().filter(|(_, heard)| {
            silence(*heard) >= deadline && (is_caught_up || self.stalls.sender.is_some())
        }) {
            Some((sender, heard)) => {
                let message = format!(
                    "it has sent no watermark for {}, which holds back timers and windows; see the process that has it",
                    show_elapsed(silence(heard))
                );
                let since = Instant::now().checked_sub(silence(heard)).unwrap_or_else(Instant::now);
                let wait = self
                    .stalls
                    .sender
                    .get_or_insert_with(|| status.wait_since(self.stage, Some(task), since));
                wait.report(
                    Trouble::new(format!("the task {sender}"), message)
                        .governed_by("checkpoint.deadline")
                        .overdue(),
                );
            }
            None => self.stalls.sender = None,
        }
    }
}
