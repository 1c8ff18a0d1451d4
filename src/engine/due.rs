//! Runs what time has made due: timers, windows and expiry, one at a time.

use super::keyed::Due;
use super::phases::Parked;
use super::script::Function;
use super::window::Fold;
use super::{Engine, Input, Setup, State};
use crate::config::plan::NodeId;
use crate::config::spec::Clock;
use crate::model::checkpoint::Rest;
use crate::model::dead_letter::{Failed, Resume};
use crate::model::{EventTime, Key, Meta, Name, WallTime, time};

/// An unbroken run of timers and windows, during which the task takes no input.
pub struct Firing {
    /// Tells this run from the one before.
    pub run: u64,
    pub count: u64,
    /// How many of them were timers that `on_timer` left with another one due.
    pub repeats: u64,
    /// The stage, key and time of the last to fire, and its name unless it was a window.
    pub stage: Name,
    key: Key,
    timer: Option<Key>,
    time: EventTime,
    /// The time up to which they are due.
    clock: EventTime,
}

impl Firing {
    /// How many ms of its clock the stage has yet to work through.
    pub fn behind(&self) -> i64 {
        self.clock.0 - self.time.0
    }

    /// What is firing, and what a person can do about it.
    pub fn describe(&self) -> String {
        let (stage, key, count) = (self.stage, self.key.escape_ascii().to_string(), self.count);
        let (at, clock) = (time::show(self.time.0), time::show(self.clock.0));
        match &self.timer {
            Some(name) => format!(
                "{count} timers have fired in a row, and the timer `{:.60}` of the key `{key:.60}` is at {at}, while all are \
                 due up to {clock}. If on_timer sets it again, set it from `ctx.watermark` and reload; or drop the \
                 timers and state with `etl reset --stage {stage}`",
                String::from_utf8_lossy(name)
            ),
            None => format!(
                "{count} windows have closed in a row, and that of the key `{key:.60}` ends at {at}, while all are due up \
                 to {clock}. Wait for it; or drop the windows with `etl reset --stage {stage}`"
            ),
        }
    }
}

impl Engine {
    #[inline]
    pub(super) fn clock_of(&self, id: NodeId) -> Clock {
        self.setup.plan.nodes[id].keying.as_ref().map_or(Clock::Event, |keying| keying.clock)
    }

    /// The time up to which a keyed stage's timers or windows are due.
    #[inline]
    pub(super) fn stage_clock(&self, id: NodeId) -> EventTime {
        let slot = &self.slots[id];
        let time = match (self.clock_of(id), &slot.state) {
            (Clock::Event, _) => self.phases.list[slot.phase].watermark,
            (Clock::Processing, State::Keyed(_)) if self.phases.holds_timers => EventTime::DAWN,
            (Clock::Processing, _) => self.now.as_stage_time(),
        };
        time.max(slot.floor.unwrap_or(time))
    }

    fn first_due(&self, id: NodeId) -> Option<i64> {
        match &self.slots[id].state {
            State::Keyed(keyed) => keyed.nth_due(0),
            State::Window(windows) => windows.nth_due(0),
            _ => None,
        }
    }

    /// Fires one timer or closes one window; or, with none due, passes the watermark to the next phase.
    #[inline]
    pub(super) fn run_due(&mut self, setup: &Setup, index: usize) -> bool {
        for at in 0..self.phases.list[index].keyed.len() {
            let id = self.phases.list[index].keyed[at];
            let clock = self.stage_clock(id);
            let is_due = match &mut self.slots[id].state {
                State::Keyed(keyed) => keyed.is_due(clock),
                State::Window(windows) => windows.is_due(clock, self.now),
                _ => false,
            };
            if is_due && self.fire(setup, id, clock) {
                return true;
            }
        }
        let phase = &mut self.phases.list[index];
        if let (1, Some(Parked::Watermark(watermark))) = (phase.queue.len(), phase.queue.front()) {
            phase.watermark = *watermark;
            phase.queue.clear();
            return true;
        }
        let watermark = phase.watermark;
        if std::mem::replace(&mut phase.settled, watermark) == watermark || !self.needs_watermark {
            return false;
        }
        let Some(next) = self.phases.list.get_mut(index + 1) else { return false };
        match next.queue.back_mut() {
            Some(Parked::Watermark(last)) => *last = watermark,
            _ => next.queue.push_back(Parked::Watermark(watermark)),
        }
        true
    }

    #[inline(never)]
    fn fire(&mut self, setup: &Setup, id: NodeId, clock: EventTime) -> bool {
        let is_event = self.clock_of(id) == Clock::Event;
        let slot = &mut self.slots[id];
        // What a stage makes at `time` is not late for windows that end after it.
        let settled = self.phases.list[slot.phase].settled;
        let stamp = |time: i64| if is_event { EventTime(time - 1) } else { settled };
        match &mut slot.state {
            State::Keyed(keyed) => {
                let Some(due) = keyed.take_due(clock, &mut self.changes) else { return false };
                let Due::Timer { key, name, time, is_runaway } = due else {
                    slot.counts.expired += u64::from(matches!(due, Due::Expiry));
                    return true;
                };
                let meta = Meta::made(self.task, &key, time, stamp(time.0));
                let failed = || Failed {
                    origin: meta.origin,
                    payload: name.to_vec(),
                    resume: Resume::Timer { key: key.clone(), time },
                };
                if is_runaway {
                    self.fail(
                        setup,
                        id,
                        "this key's timers keep setting one another without time moving on".to_owned(),
                        failed,
                    );
                } else {
                    self.run_script(
                        setup,
                        id,
                        self.call(id, Function::OnTimer(&name), &meta, Name::default(), time),
                        failed,
                    );
                }
                if let State::Keyed(keyed) = &mut self.slots[id].state {
                    keyed.tidy(&key, &mut self.changes);
                }
                self.note_firing(id, key, Some(name), time, clock);
            }
            State::Window(windows) => {
                let Some(fold) = Fold::of(setup, id, self.task, self.now) else { return false };
                slot.outcome.clear();
                if let Some((key, time)) = windows.fire(&fold, clock, &mut slot.outcome, &mut self.changes) {
                    self.charge(id);
                    self.emit_results(setup, id, &key, stamp(time));
                    self.note_firing(id, key, None, EventTime(time), clock);
                }
            }
            _ => return false,
        }
        true
    }

    fn note_firing(&mut self, id: NodeId, key: Key, timer: Option<Key>, time: EventTime, clock: EventTime) {
        let (count, repeats) = self.firing.as_ref().map_or((0, 0), |firing| (firing.count, firing.repeats));
        let sets_another =
            self.slots[id].outcome.timers.iter().any(|(_, when)| when.is_some_and(|when| when <= clock));
        let (count, repeats) = (count + 1, repeats + u64::from(sets_another));
        self.firing_runs += u64::from(count == 1);
        let (run, stage) = (self.firing_runs, self.setup.plan.nodes[id].name);
        self.firing = Some(Firing { run, count, repeats, stage, key, timer, time, clock });
    }

    pub fn firing(&self) -> Option<&Firing> {
        self.firing.as_ref()
    }

    /// Time moves only as far as what the stage holds once everything before it has been closed.
    #[inline]
    pub(super) fn close_next(&mut self) -> bool {
        let Some(id) = self
            .phases
            .closing
            .and_then(|begun| self.keyed.get(begun))
            .copied()
            .filter(|_| !self.is_mid_batch())
        else {
            return false;
        };
        self.slots[id].floor = match &self.slots[id].state {
            State::Keyed(keyed) if self.clock_of(id) == Clock::Event => keyed.latest_timer(),
            State::Window(windows) => windows.latest_end(),
            _ => None,
        };
        self.phases.closing = self.phases.closing.map(|begun| begun + 1);
        true
    }

    pub fn rest(&self) -> Rest {
        let watermark = self.watermark();
        let is_unsent = |id: &NodeId| matches!(&self.slots[*id].state, State::Remote(sender) if sender.is_behind(watermark));
        let is_due = |id: &NodeId| {
            let counts = self.clock_of(*id) == Clock::Event || self.slots[*id].floor.is_some();
            counts && self.first_due(*id).is_some_and(|due| due <= self.stage_clock(*id).0)
        };
        let is_open = matches!(&self.input, Input::Rekeyed(receiver) if receiver.is_open());
        let is_behind = self.needs_watermark && self.phases.settled() < watermark;
        if is_open
            || is_behind
            || self.is_mid_batch()
            || self.keyed.iter().any(is_due)
            || self.remote.iter().any(is_unsent)
        {
            Rest::Busy
        } else if self.phases.closing == Some(self.keyed.len()) {
            Rest::Closed
        } else {
            Rest::Settled
        }
    }

    /// When the wall clock alone next gives the engine something to do.
    pub fn next_wake(&self) -> Option<WallTime> {
        let wake = |id: &NodeId| {
            let state = &self.slots[*id].state;
            let waits = self.clock_of(*id) == Clock::Event
                || self.phases.holds_timers && matches!(state, State::Keyed(_));
            let early = if let State::Window(windows) = state { windows.next_early() } else { None };
            self.first_due(*id).filter(|_| !waits).map(WallTime).into_iter().chain(early)
        };
        self.keyed.iter().flat_map(wake).min()
    }
}
