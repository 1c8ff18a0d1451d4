//! Works through a task's own dead letters, once a replay has been asked for.

use std::collections::VecDeque;

use super::protocol::Action;
use crate::model::TaskId;
use crate::model::dead_letter::{DeadLetter, Entry};

#[derive(Default)]
pub struct Replay {
    /// The entry up to which a replay is wanted, and the last such that has been read to its end.
    asked: Option<String>,
    finished: Option<String>,
    /// The last entry looked at.
    cursor: Option<String>,
    is_reading: bool,
    queue: VecDeque<(String, DeadLetter)>,
    /// Whether entries have been found that no confirmed commit has replayed.
    has_unconfirmed: bool,
}

impl Replay {
    pub fn ask(&mut self, until: Option<String>) {
        self.asked = until;
    }

    /// A replay goes before new records, which might need the room that it makes.
    #[inline]
    pub fn is_unfinished(&self) -> bool {
        self.is_reading || !self.queue.is_empty() || self.asked.is_some() && self.asked != self.finished
    }

    /// Asks for the next page, if it is time to.
    pub fn read_on(&mut self) -> Option<Action> {
        if self.is_reading || !self.queue.is_empty() || !self.is_unfinished() {
            return None;
        }
        let until = self.asked.clone()?;
        self.is_reading = true;
        Some(Action::ReadLetters { after: self.cursor.clone(), until })
    }

    pub fn take_page(&mut self, task: TaskId, until: String, page: Vec<Entry>) {
        self.is_reading = false;
        match page.last() {
            Some((id, _)) => self.cursor = Some(id.clone()),
            None => self.finished = Some(until),
        }
        let own = page
            .into_iter()
            .filter_map(|(id, letter)| Some((id, letter.ok().filter(|letter| letter.task == task)?)));
        self.queue.extend(own);
        self.has_unconfirmed |= !self.queue.is_empty();
    }

    #[inline]
    pub fn next(&self) -> Option<&(String, DeadLetter)> {
        self.queue.front()
    }

    pub fn advance(&mut self) {
        self.queue.pop_front();
    }

    pub fn has_unconfirmed(&self) -> bool {
        self.has_unconfirmed
    }

    pub fn confirmed(&mut self) {
        self.has_unconfirmed = !self.queue.is_empty();
    }
}
