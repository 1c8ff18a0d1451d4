//! Cuts what the engine has done so far into one commit.

use super::{Engine, Input, State, Stop};
use crate::config::plan::NodeId;
use crate::config::spec::OnError;
use crate::model::checkpoint::{CLOCK_FIELD, Progress, Rest};

use crate::model::counts::Dropped;
use crate::model::dead_letter::DeadLetter;
use crate::model::effects::Effects;
use crate::model::outbox::Tag;
use crate::model::time::millis;
use crate::model::writes::{Part, Writes};
use crate::model::{NextOffset, WallTime};

/// One commit: outputs and the progress that they bring, which take effect together or not at all.
#[derive(Clone, Debug)]
pub struct Batch {
    pub effects: Effects,
    pub progress: Progress,
}

/// How much the next commit holds so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub outputs: usize,
    pub dead: usize,
    pub rekeyed: usize,
    /// State entries to write or delete.
    pub entries: usize,
    pub bytes: usize,
}

#[derive(Default)]
pub struct LastCut {
    pub position: NextOffset,
    pub rest: Rest,
    pub clock: Vec<u8>,
}

impl Engine {
    #[inline]
    pub fn load(&self) -> Load {
        let mut load = Load {
            outputs: self.effects.count(),
            dead: self.effects.dead.len(),
            rekeyed: 0,
            entries: self.changes.count(),
            bytes: self.effects.size(),
        };
        for id in self.keyed.iter().chain(&self.remote) {
            let more = match &self.slots[*id].state {
                State::Keyed(keyed) => keyed.unwritten(),
                State::Window(windows) => windows.unwritten(),
                State::Remote(sender) => {
                    Load { rekeyed: sender.count, bytes: sender.bytes, ..Load::default() }
                }
                State::None => Load::default(),
            };
            load.rekeyed += more.rekeyed;
            load.entries += more.entries;
            load.bytes += more.bytes;
        }
        load
    }

    /// Whether a longer batch would cost less for each record, and not only come later.
    pub fn gains_by_waiting(&self) -> bool {
        let load = self.load();
        let coalesces = |part: &Part| matches!(&part.writes, Writes::Redis(commands) if commands.coalesces());
        self.effects.parts.iter().any(coalesces) || load.rekeyed + load.entries > 0
    }

    /// Makes room in a batch that has replaced most of its own writes.
    pub fn compact(&mut self) {
        for part in &mut self.effects.parts {
            if let Writes::Redis(commands) = &mut part.writes {
                commands.compact();
            }
        }
    }

    fn broadcast_time(&self, id: NodeId) -> Option<WallTime> {
        let State::Remote(sender) = &self.slots[id].state else { return None };
        sender.next_broadcast(self.phases.settled(), millis(self.setup.plan.spec.checkpoint.deadline.0) / 3)
    }

    /// When a commit must next carry the watermark to a re-keyed stage.
    pub fn next_broadcast(&self) -> Option<WallTime> {
        self.remote.iter().filter_map(|id| self.broadcast_time(*id)).min()
    }

    /// Sends a watermark that has moved with the next commit, however recent the last one was.
    pub fn hurry_watermark(&mut self) {
        for id in &self.remote {
            if let State::Remote(sender) = &mut self.slots[*id].state {
                sender.hurry(self.phases.settled());
            }
        }
    }

    /// Whether something outside is waiting for the next commit.
    pub fn has_outputs(&self) -> bool {
        let load = self.load();
        load.outputs + load.rekeyed > 0 || self.next_broadcast().is_some_and(|time| time <= self.now)
    }

    /// Whether a commit would store anything new.
    pub fn has_changes(&self) -> bool {
        self.position != self.last_cut.position
            || self.has_outputs()
            || self.load().entries > 0
            || self.rest() != self.last_cut.rest
            || self.clock() != self.last_cut.clock
    }

    /// Empty where time matters to nothing.
    pub(super) fn clock(&self) -> Vec<u8> {
        let mut out = Vec::new();
        match &self.input {
            Input::Source(clock) if self.needs_watermark => clock.write(&mut out),
            Input::Source(_) => {}
            Input::Rekeyed(receiver) => receiver.write(&mut out),
        }
        out
    }

    /// Takes everything since the last cut. The engine must not be mid-batch.
    pub fn cut(&mut self, tag: Tag) -> Batch {
        let watermark = self.phases.settled();
        for at in 0..self.remote.len() {
            let id = self.remote[at];
            let broadcast = self.broadcast_time(id).filter(|time| *time <= self.now).map(|_| self.now);
            if let State::Remote(sender) = &mut self.slots[id].state {
                let messages =
                    sender.cut(self.setup.plan.nodes[id].name, self.task, tag, watermark, broadcast);
                let part = self.effects.parts[self.slots[id].part].writes.messages();
                messages.into_iter().for_each(|message| part.push(message));
            }
        }
        for id in &self.keyed {
            match &mut self.slots[*id].state {
                State::Keyed(keyed) => keyed.write(&mut self.changes),
                State::Window(windows) => windows.write(&mut self.changes),
                _ => {}
            }
        }
        let clock = self.clock();
        if clock != self.last_cut.clock {
            self.changes.put(&[CLOCK_FIELD], |out| out.extend(&clock));
        }
        let rest = self.rest();
        self.last_cut = LastCut { position: self.position, rest, clock };
        let progress = Progress { position: self.position, rest, changes: std::mem::take(&mut self.changes) };
        Batch { effects: self.effects.take(), progress }
    }

    /// Takes note of an output that its target rejected. Unless the commit script has already stored
    /// its dead letter, that goes in the next commit.
    pub fn rejected(&mut self, letter: DeadLetter, is_stored: bool) {
        let plan = &self.setup.plan;
        let found = plan.find(&letter.stage).map(|id| (&mut self.slots[id], plan.nodes[id].on_error));
        if let Some((slot, on_error)) = found {
            if on_error == OnError::Skip {
                return slot.counts.drop(Dropped::Skipped);
            }
            slot.counts.dead += 1;
            // The rest of the commit has been applied, so this is kept even where the process is to end.
            if on_error == OnError::Exit {
                self.stop = Some(Stop::Rejected {
                    stage: letter.stage,
                    origin: letter.origin,
                    error: letter.error.clone(),
                });
            }
        }
        if !is_stored {
            self.effects.add_dead_letter(letter);
        }
    }

    /// Takes note of how a sink's writes in one commit ended: how many records at their end were
    /// rejected, and whether that was all of them.
    pub fn rejected_in_a_row(&mut self, sink: NodeId, trailing: usize, all: bool) {
        let slot = &mut self.slots[sink];
        slot.rejected_streak = trailing + if all { slot.rejected_streak } else { 0 };
        let (node, streak) = (&self.setup.plan.nodes[sink], slot.rejected_streak);
        if node.on_error == OnError::DeadLetter {
            self.check_streak(node.name, streak);
        }
    }
}
