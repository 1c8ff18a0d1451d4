//! The batch that is being built, which a cut turns into one commit.

use std::ops::Range;

use crate::model::NextOffset;
use crate::model::checkpoint::{Changes, Progress, Rest};
use crate::model::effects::Effects;
use crate::model::writes::{Part, Writes};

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

/// What the stages have written since the last cut.
#[derive(Default)]
pub struct OpenBatch {
    pub effects: Effects,
    /// Deletes gather here as they happen; puts are added at the cut.
    pub changes: Changes,
}

impl OpenBatch {
    /// `unwritten` is what the stages will add at the cut.
    #[inline]
    pub fn load(&self, unwritten: Load) -> Load {
        Load {
            outputs: self.effects.count(),
            dead: self.effects.dead.len(),
            rekeyed: unwritten.rekeyed,
            entries: self.changes.count() + unwritten.entries,
            bytes: self.effects.size() + unwritten.bytes,
        }
    }

    /// Whether later writes may replace some that it has.
    pub fn coalesces(&self) -> bool {
        let coalesces = |part: &Part| matches!(&part.writes, Writes::Redis(commands) if commands.coalesces());
        self.effects.parts.iter().any(coalesces)
    }

    pub fn compact(&mut self) {
        for part in &mut self.effects.parts {
            if let Writes::Redis(commands) = &mut part.writes {
                commands.compact();
            }
        }
    }

    /// `offsets` is what has been read since the last cut.
    pub fn take(&mut self, offsets: Range<NextOffset>, rest: Rest) -> Batch {
        for part in &mut self.effects.parts {
            if let Writes::Sql(rows) = &mut part.writes {
                rows.offsets = offsets.clone();
            }
        }
        let progress = Progress { position: offsets.end, rest, changes: std::mem::take(&mut self.changes) };
        Batch { effects: self.effects.take(), progress }
    }
}
