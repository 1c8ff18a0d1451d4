//! How many records are looked up at once. No commit can fall inside such a batch, so it must be neither
//! slow nor large.

use std::time::Duration;

use crate::engine::Engine;
use crate::model::NextOffset;

const FIRST_SIZE: usize = 16;
const LARGEST_SIZE: usize = 1 << 16;
/// A batch that takes longer to work through is halved.
const TOO_SLOW: Duration = Duration::from_millis(500);
/// A batch whose answers have made this much is given up, and its records are read again in smaller ones.
const TOO_LARGE: usize = 32 << 20;

pub struct LookupBatch {
    size: usize,
    /// Up to this offset, the size may not grow past this.
    cap: Option<(NextOffset, usize)>,
    /// When the batch that is being worked through began.
    began: Option<Duration>,
}

impl LookupBatch {
    pub fn new(cap: Option<(NextOffset, usize)>) -> Self {
        Self { size: FIRST_SIZE, cap, began: None }
    }

    pub fn limit(&mut self, engine: &mut Engine) {
        let cap = self.cap.filter(|(until, _)| engine.position() <= *until);
        self.size = engine.limit_lookups(cap.map_or(self.size, |(_, cap)| cap.min(self.size)));
    }

    pub fn begin(&mut self, now: Duration) {
        self.began.get_or_insert(now);
    }

    /// Tells whether there was a batch to end. `commits` is how many commits' worth it has left.
    #[inline]
    pub fn end(&mut self, commits: usize, now: Duration) -> bool {
        let Some(began) = self.began.take() else { return false };
        let size = if commits > 1 || now - began > TOO_SLOW { self.size / 2 } else { self.size * 2 };
        self.size = size.clamp(1, LARGEST_SIZE);
        true
    }

    /// The cap under which to read the batch's records again, if it has grown too large.
    #[inline]
    pub fn overgrown(&self, engine: &Engine, output_bytes: usize) -> Option<(NextOffset, usize)> {
        let is_overgrown =
            self.size > 1 && output_bytes + engine.parked_bytes() > TOO_LARGE && self.began.is_some();
        is_overgrown.then(|| (engine.position(), (self.size / 8).max(1)))
    }
}
