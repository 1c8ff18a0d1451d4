//! Waiting for conditions.

use std::fmt::Debug;
use std::panic::resume_unwind;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

/// The limit for a wait whose length is not what the test is about.
pub const PATIENCE: Duration = secs(60);

const POLL: Duration = millis(20);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Polls until `probe` gives a value or `limit` has passed.
pub(super) fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > limit {
            return found;
        }
        // Long waits poll less often, which leaves the cores to the servers.
        sleep((start.elapsed() / 10).clamp(POLL / 4, POLL * 5));
    }
}

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, limit: Duration, mut condition: impl FnMut() -> bool) {
    eventually_some(what, limit, || condition().then_some(()));
}

/// Waits until `probe` gives a value, and returns it.
#[track_caller]
pub fn eventually_some<T>(what: &str, limit: Duration, probe: impl FnMut() -> Option<T>) -> T {
    match poll(limit, probe) {
        Some(found) => found,
        None => panic!("waited {limit:?} in vain for {what}"),
    }
}

/// Waits until `probe` gives `expected`. A failure shows what it gives instead.
#[track_caller]
pub fn eventually_eq<T: PartialEq<E> + Debug, E: Debug>(
    what: &str,
    limit: Duration,
    expected: E,
    mut probe: impl FnMut() -> T,
) {
    if poll(limit, || (probe() == expected).then_some(())).is_none() {
        panic!("waited {limit:?} for {what} to be {expected:?}, and it is {:?}", probe());
    }
}

/// Checks that `condition` holds for all of `period`: the way to show that something does not happen.
#[track_caller]
pub fn throughout(what: &str, period: Duration, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    if poll(period, || (!condition()).then_some(())).is_some() {
        panic!("expected {what} for {period:?}, but that ended after {:?}", start.elapsed());
    }
}

/// Repeats `load` for as long as `scenario` runs.
pub fn under_load<T: Send>(mut load: impl FnMut(), scenario: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let scenario = scope.spawn(scenario);
        while !scenario.is_finished() {
            load();
        }
        scenario.join().unwrap_or_else(|failure| resume_unwind(failure))
    })
}
