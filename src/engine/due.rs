//! Decides what time has made due, and runs it: timers, windows and expiry, one at a time.

use super::firing::{Fired, Firing, Firings};
use super::flow::Flow;
use super::keyed::Due;
use super::setup::Setup;
use super::stage::{Stage, State};
use super::window::Fold;
use crate::config::plan::NodeId;
use crate::model::dead_letter::{Failed, Resume};
use crate::model::{EventTime, Key, Meta, WallTime};

const RUNAWAY: &str = "this key's timers keep setting one another without time moving on";

#[derive(Default)]
pub struct Scheduler {
    firings: Firings,
    /// While set, no processing-time timer is due.
    pauses_timers: bool,
    /// How many keyed stages `--close-windows` has begun to close.
    closing: Option<usize>,
}

impl Scheduler {
    pub fn firing(&self) -> Option<&Firing> {
        self.firings.current()
    }

    pub fn pause_timers(&mut self, pause: bool) {
        self.pauses_timers = pause;
    }

    #[inline]
    fn is_paused(&self, stage: &Stage) -> bool {
        self.pauses_timers && stage.is_keyed_script()
    }

    /// The time up to which a keyed stage's timers or windows are due.
    #[inline]
    pub fn stage_clock(&self, flow: &Flow, id: NodeId) -> EventTime {
        let stage = &flow.stages[id];
        let time = if stage.is_on_event_time() {
            flow.phases.watermark_at(id)
        } else if self.is_paused(stage) {
            EventTime::DAWN
        } else {
            flow.now().as_stage_time()
        };
        stage.due_up_to(time)
    }

    /// Does one step in any phase. With none to do, the run of firings is over.
    #[inline]
    pub fn step(&mut self, setup: &Setup, flow: &mut Flow) -> bool {
        // Later phases go first: their due work needs no lookup, so a commit can fall anywhere in it.
        for phase in (0..flow.phases.count()).rev() {
            if self.step_in(setup, flow, phase) {
                return true;
            }
        }
        self.firings.end_run();
        false
    }

    /// Fires one timer or closes one window; or, with none due, passes the watermark to the next phase.
    #[inline]
    pub fn step_in(&mut self, setup: &Setup, flow: &mut Flow, phase: usize) -> bool {
        for at in 0..flow.phases.keyed_in(phase).len() {
            let id = flow.phases.keyed_in(phase)[at];
            let (clock, now) = (self.stage_clock(flow, id), flow.now());
            if flow.stages[id].is_due(clock, now) && self.fire(setup, flow, id, clock) {
                return true;
            }
        }
        flow.phases.pass_watermark(phase)
    }

    #[inline(never)]
    fn fire(&mut self, setup: &Setup, flow: &mut Flow, id: NodeId, clock: EventTime) -> bool {
        let (task, now, fired_until) = (flow.task(), flow.now(), flow.phases.fired_until(id));
        let stage = &mut flow.stages[id];
        let is_event = stage.is_on_event_time();
        // What a stage makes at `time` is not late for windows that end after it.
        let stamp = |time: i64| if is_event { EventTime(time - 1) } else { fired_until };
        let (key, timer, time) = match &mut stage.state {
            State::Keyed(keyed) => {
                let Some(due) = keyed.take_due(clock, &mut flow.batch.changes) else { return false };
                let Due::Timer { key, name, time, is_runaway } = due else {
                    stage.counts.expired += u64::from(matches!(due, Due::Expiry));
                    return true;
                };
                let meta = Meta::made(task, &key, time, stamp(time.0));
                let failed = || failed_timer(&meta, &key, &name, time);
                if is_runaway {
                    flow.fail(setup, id, RUNAWAY.to_owned(), failed);
                } else {
                    flow.run_timer(setup, id, &name, &meta, time, failed);
                }
                if let State::Keyed(keyed) = &mut flow.stages[id].state {
                    keyed.reschedule(&key, &mut flow.batch.changes);
                }
                (key, Some(name), time)
            }
            State::Window(windows) => {
                let Some(fold) = Fold::of(setup, id, task, now) else { return false };
                stage.outcome.clear();
                let closed = windows.fire(&fold, clock, &mut stage.outcome, &mut flow.batch.changes);
                let Some((key, time)) = closed else { return true };
                flow.stages.count_time(id);
                flow.emit_results(setup, id, &key, stamp(time));
                (key, None, EventTime(time))
            }
            _ => return false,
        };
        let timers = &flow.stages[id].outcome.timers;
        let sets_another = timers.iter().any(|(_, when)| when.is_some_and(|when| when <= clock));
        self.firings.add(Fired { stage: setup.plan.nodes[id].name, key, timer, time, clock, sets_another });
        true
    }

    pub fn begin_closing(&mut self) {
        self.closing.get_or_insert(0);
    }

    /// Time moves only as far as what the stage holds once everything before it has been closed.
    #[inline]
    pub fn close_next(&mut self, flow: &mut Flow) -> bool {
        let Some(begun) = self.closing else { return false };
        let Some(&id) = flow.stages.keyed().get(begun) else { return false };
        if flow.phases.has_records() {
            return false;
        }
        flow.stages[id].close();
        self.closing = Some(begun + 1);
        true
    }

    pub fn has_closed_all(&self, flow: &Flow) -> bool {
        self.closing == Some(flow.stages.keyed().len())
    }

    /// Whether the watermark, or closing, has made something due that has yet to run.
    pub fn has_due(&self, flow: &Flow) -> bool {
        flow.stages.keyed().iter().any(|&id| {
            let stage = &flow.stages[id];
            (stage.is_on_event_time() || stage.is_closing())
                && stage.nth_due(0).is_some_and(|due| due <= self.stage_clock(flow, id).0)
        })
    }

    /// When the wall clock alone next makes something due.
    pub fn next_wake(&self, flow: &Flow) -> Option<WallTime> {
        let wakes = |id: &NodeId| {
            let stage = &flow.stages[*id];
            let waits = stage.is_on_event_time() || self.is_paused(stage);
            let due = if waits { None } else { stage.nth_due(0).map(WallTime) };
            [due, stage.next_early()]
        };
        flow.stages.keyed().iter().flat_map(wakes).flatten().min()
    }
}

fn failed_timer(meta: &Meta, key: &Key, name: &[u8], time: EventTime) -> Failed {
    Failed { origin: meta.origin, payload: name.to_vec(), resume: Resume::Timer { key: key.clone(), time } }
}
