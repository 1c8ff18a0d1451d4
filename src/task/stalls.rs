//! The stalls that a task finds by itself: when each begins, and what it says.

use std::time::Duration;

use super::intake::Intake;
use super::protocol::{Crowding, Stall, StallKind};
use crate::config::Plan;
use crate::engine::{Engine, Stop};
use crate::model::trouble::Trouble;
use crate::model::units::{show_elapsed, show_size};
use crate::model::{EventTime, time};

/// A longer pause between two firings was spent waiting for something that names its own stall.
const LONGEST_FIRING_GAP: Duration = Duration::from_secs(1);

/// Measures how long timers and windows have kept a task from its input.
#[derive(Default)]
pub struct FiringTime {
    /// The engine's run and its count, and when that count was first seen.
    seen: (u64, u64, Duration),
    busy: Duration,
}

impl FiringTime {
    pub fn observe(&mut self, engine: &Engine, now: Duration) {
        let (run, count) = engine.firing().map_or((0, 0), |firing| (firing.run, firing.count));
        let (last_run, last_count, at) = self.seen;
        if run != last_run {
            *self = Self { seen: (run, count, now), busy: Duration::ZERO };
        } else if count != last_count {
            *self = Self { seen: (run, count, now), busy: self.busy + (now - at).min(LONGEST_FIRING_GAP) };
        }
    }
}

impl Crowding {
    pub fn trouble(self, plan: &Plan) -> Trouble {
        let Self { stage, bytes, keys } = self;
        let message = format!(
            "state is over max_state ({}), and stage {stage} has the most: {} in {keys} keys; raise the limit and reload, or add processes",
            plan.spec.runtime.max_state,
            show_size(bytes),
        );
        Trouble::new("room for state", message).governed_by("runtime.max_state").overdue()
    }
}

/// All but a missed deadline, which follows from one of these if there is one.
pub fn find(engine: &Engine, intake: &Intake, firing_time: &FiringTime, now: Duration) -> Vec<Stall> {
    let plan = engine.plan();
    let (entry, deadline) = (plan.nodes[engine.entry()].name, plan.spec.checkpoint.deadline.0);
    let mut stalls = Vec::new();
    let mut add = |kind, stage, since, trouble: Trouble| {
        stalls.push(Stall { kind, stage, since, trouble: trouble.overdue() })
    };

    if let Some(Stop::Streak { stage, count }) = engine.stop() {
        // The errors may quote records, so they go to the log and the stream, not to the status.
        let message = format!(
            "{count} records in a row became dead letters; see why with `etl dead-letters list`, then reload or restart"
        );
        let trouble = Trouble::new(format!("a fix to stage {stage}"), message);
        add(StallKind::Streak, *stage, now, trouble.governed_by("dead_letters.max_consecutive"));
    }
    if let Some(crowding) = intake.limits.crowding {
        add(StallKind::NoRoom, crowding.stage, now, crowding.trouble(plan));
    }
    let timeout = plan.spec.kafka.timeout;
    if let Some(starving) = intake.partition.starving().filter(|starving| now - starving.since >= timeout.0) {
        let cause = starving.last_error.map_or(String::new(), |why| format!(": {why}"));
        let message = format!(
            "the partition has records up to offset {}, but none arrived within {timeout}{cause}",
            starving.end.0
        );
        let trouble = Trouble::new(plan.spec.kafka.label(), message);
        add(StallKind::NoRecords, entry, starving.since, trouble.governed_by("kafka.timeout"));
    }
    if let Some((sender, silence)) = intake.partition.silent_sender() {
        let message = format!(
            "it has sent no watermark for {}, which holds back timers and windows; see the process that has it",
            show_elapsed(silence)
        );
        let trouble = Trouble::new(format!("the task {sender}"), message);
        add(
            StallKind::SilentSender,
            entry,
            now.saturating_sub(silence),
            trouble.governed_by("checkpoint.deadline"),
        );
    }
    let held_by = intake.alignment.held_by(engine.sent_weight());
    if let Some((slowest, since)) = held_by.filter(|(_, since)| now - *since >= deadline) {
        let at = if slowest.watermark > EventTime::DAWN {
            format!("at {}", time::show(slowest.watermark.0))
        } else {
            "with no watermark yet".into()
        };
        let message = format!(
            "it is behind in event time, {at}, and has not moved for {}. This task waits for it, since what it sent \
             on meanwhile would pile up as state; see the process that has it",
            show_elapsed(now - since)
        );
        let trouble = Trouble::new(format!("the task {}", slowest.task), message);
        add(StallKind::HeldBack, entry, since, trouble.governed_by("checkpoint.deadline"));
    }
    if let Some(firing) = engine.firing().filter(|_| firing_time.busy >= deadline) {
        let message = format!(
            "the task has taken no input for {}: {}",
            show_elapsed(firing_time.busy),
            firing.describe()
        );
        let trouble = Trouble::new(format!("the timers of stage {}", firing.stage), message);
        add(
            StallKind::Firing,
            firing.stage,
            now.saturating_sub(firing_time.busy),
            trouble.governed_by("checkpoint.deadline"),
        );
    }
    stalls
}
