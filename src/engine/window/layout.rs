//! A key's panes, and which windows they make.

use super::cell::Cell;
use super::fold::{Accumulator, Fold};
use super::grid::Grid;
use crate::config::plan::{self, Shape};
use crate::engine::script::Outcome;

pub struct Pane {
    /// Never used again, so that what is stored under it can be deleted at leisure.
    pub id: u64,
    /// The first and last window that it counts for; or a session's start and end.
    pub first: i64,
    pub last: i64,
    pub accumulator: Accumulator,
    pub is_dirty: bool,
    pub is_stored: bool,
    /// Changed since `emit_every` last looked.
    pub is_unreported: bool,
}

impl Pane {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.accumulator.bytes()
    }

    pub fn fresh_members(&self) -> usize {
        self.accumulator.cells().iter().map(Cell::fresh_members).sum()
    }

    fn counts_for(&self, window: i64) -> bool {
        (self.first..=self.last).contains(&window)
    }
}

pub enum Layout {
    /// `trailing` is how many windows after a pane's last are emitted even if they are empty: 1 or 0.
    Grid {
        grid: Grid,
        trailing: i64,
    },
    Session {
        gap: i64,
    },
}

impl Layout {
    pub fn of(spec: &plan::Window) -> Self {
        match (Grid::of(spec), spec.shape) {
            (Some(grid), _) => Self::Grid { grid, trailing: spec.emits_empty.into() },
            (None, Shape::Session { gap }) => Self::Session { gap },
            (None, _) => unreachable!("only sessions have no grid"),
        }
    }

    /// When the last result that a pane brings about is due.
    pub fn last_result(&self, pane: &Pane) -> i64 {
        match self {
            Self::Grid { grid, trailing } => grid.end(pane.last + trailing),
            Self::Session { .. } => pane.last,
        }
    }

    /// When a pane can neither take a record nor bring about a result any more.
    pub fn forgotten_at(&self, pane: &Pane, lateness: i64) -> i64 {
        match self {
            Self::Grid { grid, trailing: 0 } => grid.end(pane.last) + lateness,
            Self::Grid { grid, .. } => (grid.end(pane.last) + lateness).max(self.last_result(pane)),
            Self::Session { .. } => pane.last + lateness,
        }
    }

    /// The end of the first of these panes' windows that ends after `time`.
    pub fn next_end(&self, panes: &[Pane], time: i64) -> Option<i64> {
        self.next_end_within(panes, time, 0)
    }

    /// Like [`Self::next_end`], where an empty window that is to be emitted counts too.
    pub fn next_result(&self, panes: &[Pane], time: i64) -> Option<i64> {
        self.next_end_within(panes, time, if let Self::Grid { trailing, .. } = self { *trailing } else { 0 })
    }

    fn next_end_within(&self, panes: &[Pane], time: i64, trailing: i64) -> Option<i64> {
        match self {
            Self::Grid { grid, .. } => {
                let open = grid.first_ending_after(time);
                panes
                    .iter()
                    .filter(|pane| pane.last + trailing >= open)
                    .map(|pane| pane.first.max(open))
                    .min()
                    .map(|window| grid.end(window))
            }
            Self::Session { .. } => panes.iter().map(|pane| pane.last).find(|end| *end > time),
        }
    }

    /// The end of the empty window that is to be emitted after this pane, if there is one.
    pub fn empty_after(&self, panes: &[Pane], pane: &Pane) -> Option<i64> {
        let Self::Grid { grid, trailing: 1 } = self else { return None };
        (!panes.iter().any(|other| other.counts_for(pane.last + 1))).then(|| grid.end(pane.last + 1))
    }

    /// The end of the empty window that opens as the one that ends at `end` closes, if there is one.
    pub fn empty_from(&self, panes: &[Pane], end: i64) -> Option<i64> {
        let Self::Grid { grid, trailing: 1 } = self else { return None };
        self.empty_after(panes, panes.iter().find(|pane| grid.end(pane.last) == end)?)
    }

    /// The end of the window that any key closes next, once `time` has passed.
    pub fn next_boundary(&self, time: i64) -> Option<i64> {
        if let Self::Grid { grid, .. } = self { Some(grid.end(grid.first_ending_after(time))) } else { None }
    }

    /// Adds the results of the key's windows that end at `end`.
    pub fn emit(
        &self,
        fold: &Fold,
        key: &[u8],
        panes: &[Pane],
        end: i64,
        is_final: bool,
        outcome: &mut Outcome,
    ) {
        match self {
            Self::Grid { grid, trailing } => {
                let window = grid.first_ending_after(end - 1);
                let has_result =
                    panes.iter().any(|pane| (pane.first..=pane.last + trailing).contains(&window));
                if has_result && grid.end(window) == end {
                    let parts =
                        panes.iter().filter(|pane| pane.counts_for(window)).map(|pane| &pane.accumulator);
                    fold.finish(key, (grid.start(window), end), is_final, parts, outcome);
                }
            }
            Self::Session { .. } => {
                for pane in panes.iter().filter(|pane| pane.last == end) {
                    fold.finish(key, (pane.first, end), is_final, [&pane.accumulator].into_iter(), outcome);
                }
            }
        }
    }
}
