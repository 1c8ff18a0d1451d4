//! Lets another thread see that a script is inside one C call, where no hook can stop it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::engine::script::{Call, Function};
use crate::model::{Name, Origin};

/// How long past its timeout a script that cannot be interrupted is given to come back.
const GRACE: Duration = Duration::from_secs(3);

/// A call in progress.
#[derive(Clone, Copy, PartialEq)]
pub struct Running {
    pub stage: Name,
    pub origin: Origin,
    pub timeout: Duration,
    script: u32,
    /// Tells apart the timers and windows of a task, which have no offset.
    detail: u32,
}

impl Running {
    #[inline]
    pub(super) fn new(stage: Name, script: u32, timeout: Duration, call: &Call) -> Self {
        let origin = call.meta.origin;
        let detail = origin.offset.map_or_else(
            || {
                let name = if let Function::OnTimer(name) = call.function { name } else { b"" };
                crc32fast::hash(
                    &[call.meta.key.as_deref().unwrap_or_default(), name, &call.meta.time.0.to_le_bytes()]
                        .concat(),
                )
            },
            |_| 0,
        );
        Self { stage, origin, timeout, script, detail }
    }

    /// Names this call across restarts. An edited script makes it another call, which gets its chance.
    pub fn note(&self) -> String {
        format!("{} {:08x} {} {:08x}", self.stage, self.script, self.origin, self.detail)
    }
}

/// One for each thread that runs scripts.
#[derive(Default)]
pub struct Pulse {
    beats: AtomicU64,
    /// The last call to have begun.
    latest: Mutex<Option<Running>>,
    is_running: AtomicBool,
    starting: Mutex<Option<Name>>,
    has_notes: AtomicBool,
    notes: Mutex<HashSet<String>>,
}

impl Pulse {
    #[inline]
    pub(super) fn beat(&self) {
        // Only the owning thread writes, so this needs no atomic addition.
        self.beats.store(self.beats.load(Relaxed).wrapping_add(1), Relaxed);
    }

    #[inline]
    pub(super) fn enter(&self, running: Running) {
        self.beat();
        *self.latest.lock() = Some(running);
        self.is_running.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn leave(&self) {
        self.is_running.store(false, Relaxed);
    }

    pub(super) fn starting(&self, stage: Option<Name>) {
        *self.starting.lock() = stage;
    }

    /// The stage whose top level or `init` is running.
    pub fn stage_starting(&self) -> Option<Name> {
        *self.starting.lock()
    }

    /// Takes the [`Running::note`]s of calls that ended earlier processes. They fail without being run.
    pub fn avoid(&self, notes: Vec<String>) {
        self.has_notes.fetch_or(!notes.is_empty(), Relaxed);
        self.notes.lock().extend(notes);
    }

    #[inline]
    pub(super) fn is_avoided(&self, running: &Running) -> bool {
        self.has_notes.load(Relaxed) && self.notes.lock().contains(&running.note())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Busy {
    Call(Running),
    /// A stage's top level or `init`.
    Starting(Name),
}

impl Busy {
    /// Why the process must end, once a script has been `silent` for so long that it will not come back.
    pub fn verdict(self, silent: Duration, startup_timeout: Duration) -> Option<String> {
        match self {
            Self::Call(Running { stage, origin, timeout, .. }) => (silent >= timeout + GRACE).then(|| {
                format!("the script of stage {stage} cannot be interrupted, at {origin}: it is inside one long call")
            }),
            Self::Starting(stage) => (silent >= startup_timeout + GRACE).then(|| {
                format!("the init of stage {stage} did not finish within runtime.startup_timeout: it is inside one long call")
            }),
        }
    }
}

/// Watches a pulse. It counts its own looks, not time, so that a paused process is not taken for stuck.
#[derive(Clone, Default)]
pub struct PulseWatcher {
    last: Option<(Busy, u64)>,
    silent: Duration,
}

impl PulseWatcher {
    /// Call it every `tick`. Gives what the thread is in, and for how long no hook has run there.
    pub fn look(&mut self, pulse: &Pulse, tick: Duration) -> Option<(Busy, Duration)> {
        let call = pulse.latest.lock().filter(|_| pulse.is_running.load(Relaxed));
        let busy = call.map(Busy::Call).or(pulse.stage_starting().map(Busy::Starting));
        let now = busy.map(|busy| (busy, pulse.beats.load(Relaxed)));
        let is_unchanged = std::mem::replace(&mut self.last, now) == now;
        self.silent = if is_unchanged { self.silent + tick } else { Duration::ZERO };
        busy.map(|busy| (busy, self.silent))
    }
}
