//! Lets another thread see that a script is inside one C call, where no hook can stop it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::engine::script::{Call, Function};
use crate::model::{Name, Origin};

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
    running: Mutex<Option<Running>>,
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
        *self.running.lock() = Some(running);
    }

    #[inline]
    pub(super) fn leave(&self) {
        *self.running.lock() = None;
    }

    pub(super) fn starting(&self, stage: Option<Name>) {
        *self.starting.lock() = stage;
    }

    /// The stage whose top level or `init` is running.
    pub fn stage_starting(&self) -> Option<Name> {
        *self.starting.lock()
    }

    /// The call in progress, and a count that moves for as long as it can be interrupted.
    pub fn read(&self) -> Option<(Running, u64)> {
        self.running.lock().map(|running| (running, self.beats.load(Relaxed)))
    }

    /// Takes the [`Running::note`]s of calls that ended earlier processes. They fail without being run.
    pub fn avoid(&self, notes: Vec<String>) {
        self.has_notes.fetch_or(!notes.is_empty(), Relaxed);
        self.notes.lock().extend(notes);
    }

    #[inline]
    pub(super) fn is_known_to_stick(&self, running: &Running) -> bool {
        self.has_notes.load(Relaxed) && self.notes.lock().contains(&running.note())
    }
}
