//! Deletes the keys of a truncated table, a page at a time, before the task reads on.
//!
//! The truncate's offset is committed only after the last page, so a task that is cut off starts over.

use std::collections::VecDeque;

use super::protocol::{Action, Need};
use crate::engine::Engine;
use crate::model::key_scan::{KeyPage, KeyScan};

#[derive(Default)]
pub struct Truncation {
    scans: VecDeque<KeyScan>,
    is_asking: bool,
}

impl Truncation {
    pub fn begin(&mut self, scans: Vec<KeyScan>) {
        self.scans = scans.into();
    }

    #[inline]
    pub fn is_unfinished(&self) -> bool {
        !self.scans.is_empty()
    }

    /// Call it only while all earlier writes are in Redis: the search must find those, and not its own deletions.
    pub fn ask(&mut self) -> Option<Action> {
        let scan = self.scans.front().filter(|_| !self.is_asking)?.clone();
        self.is_asking = true;
        Some(Action::Ask(Need::Keys(scan)))
    }

    pub fn take_page(&mut self, engine: &mut Engine, page: KeyPage) {
        self.is_asking = false;
        let Some(scan) = self.scans.pop_front() else { return };
        engine.delete_keys(scan.sink, &page.keys);
        match page.next {
            Some(cursor) => self.scans.push_front(KeyScan { cursor, ..scan }),
            None if self.scans.is_empty() => engine.all_keys_deleted(),
            None => {}
        }
    }
}
