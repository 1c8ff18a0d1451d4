//! The run of timers and windows that a task is working through.

use crate::model::{EventTime, Key, Name, time};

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
                 timers and state with `etl reset FILE --stage {stage}`",
                String::from_utf8_lossy(name)
            ),
            None => format!(
                "{count} windows have closed in a row, and that of the key `{key:.60}` ends at {at}, while all are due up \
                 to {clock}. Wait for it; or drop the windows with `etl reset FILE --stage {stage}`"
            ),
        }
    }
}

/// One timer that has fired, or one window that has closed.
pub struct Fired {
    pub stage: Name,
    pub key: Key,
    /// `None` for a window.
    pub timer: Option<Key>,
    pub time: EventTime,
    /// The time up to which the stage's timers or windows are due.
    pub clock: EventTime,
    /// Whether `on_timer` set a timer that is already due.
    pub sets_another: bool,
}

#[derive(Default)]
pub struct Firings {
    current: Option<Firing>,
    runs: u64,
}

impl Firings {
    pub fn current(&self) -> Option<&Firing> {
        self.current.as_ref()
    }

    /// Adds to the current run, or begins one.
    pub fn add(&mut self, fired: Fired) {
        let Fired { stage, key, timer, time, clock, sets_another } = fired;
        let (count, repeats) = self.current.as_ref().map_or((0, 0), |firing| (firing.count, firing.repeats));
        let (count, repeats) = (count + 1, repeats + u64::from(sets_another));
        self.runs += u64::from(count == 1);
        self.current = Some(Firing { run: self.runs, count, repeats, stage, key, timer, time, clock });
    }

    #[inline]
    pub fn end_run(&mut self) {
        self.current = None;
    }
}
