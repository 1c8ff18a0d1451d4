//! The time limit on one call of a script.
//!
//! It is measured in the thread's CPU time, so that a paused or starved process blames no record. That
//! clock costs a system call, so it is read only each time a free, coarse clock has moved.

#![allow(unsafe_code, reason = "std has neither a coarse clock nor a thread's CPU clock")]

use std::time::Duration;

fn read(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live timespec.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn coarse() -> Duration {
    #[cfg(target_os = "linux")]
    return read(libc::CLOCK_MONOTONIC_COARSE);
    #[cfg(not(target_os = "linux"))]
    return Duration::from_millis(read(libc::CLOCK_MONOTONIC).as_millis() as u64);
}

#[derive(Default)]
pub struct Limit {
    pub allowed: Duration,
    tick: Duration,
    /// The time before the CPU clock was first read.
    unmeasured: Duration,
    cpu_at_start: Option<Duration>,
    pub expired: bool,
}

impl Limit {
    #[inline]
    pub fn new(allowed: Duration) -> Self {
        Self { allowed, tick: coarse(), ..Self::default() }
    }

    /// A quick look that changes nothing.
    #[inline]
    pub fn may_have_expired(&self) -> bool {
        self.expired || coarse() != self.tick
    }

    /// Called every so many instructions. Tells whether the time is up.
    #[inline]
    pub fn check(&mut self) -> bool {
        let now = coarse();
        let gap = now - std::mem::replace(&mut self.tick, now);
        if !gap.is_zero() {
            let cpu = read(libc::CLOCK_THREAD_CPUTIME_ID);
            // A first gap may have been a pause of the whole process, so it never uses the time up alone.
            let start = *self.cpu_at_start.get_or_insert_with(|| {
                self.unmeasured = gap.min(self.allowed / 2);
                cpu
            });
            self.expired |= cpu - start + self.unmeasured >= self.allowed;
        }
        self.expired
    }
}
