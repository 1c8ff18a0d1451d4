//! Reads a task's own dead letters from the stream, once a replay has been asked for.

use std::collections::VecDeque;
use std::sync::Arc;

use super::session::Session;
use crate::model::dead_letter::DeadLetter;
use crate::redis::{Entry, MAX_ENTRIES};
use crate::runtime::process::{Pending, Process, home_limit};
use crate::status::CHECKPOINT;

#[derive(Default)]
pub struct Replay {
    pub queue: VecDeque<(String, DeadLetter)>,
    /// The last entry looked at, and the request that has been read to its end.
    cursor: Option<String>,
    finished: Option<String>,
    /// Whether entries have been found that no confirmed commit has replayed.
    pub is_wanted: bool,
    /// A replay goes before new records, which might need the room that it makes.
    pub is_unfinished: bool,
    pub page: Option<Pending<(String, Vec<Entry>)>>,
}

impl Replay {
    pub fn needs_a_page(&self) -> bool {
        self.is_unfinished && self.page.is_none()
    }
}

impl Session<'_> {
    pub fn fetch_dead_letters(&mut self) {
        let replay = &mut self.replay;
        if !replay.queue.is_empty() || replay.page.is_some() {
            return;
        }
        replay.is_unfinished = false;
        let Some(until) =
            self.process.replay_until.lock().clone().filter(|until| replay.finished.as_ref() != Some(until))
        else {
            return;
        };
        let (task, after, limit) = (self.control.task, replay.cursor.clone(), home_limit(&self.plan));
        let fetch = |process: Arc<Process>| async move {
            let page = process
                .servers
                .home
                .dead_letters(
                    &process.status.wait(CHECKPOINT, Some(task)),
                    limit,
                    after.as_deref(),
                    &until,
                    200,
                )
                .await;
            (until, page)
        };
        (replay.page, replay.is_unfinished) = (Some(self.process.spawn(fetch)), true);
    }

    pub fn take_dead_letters(&mut self, until: String, page: Vec<Entry>) {
        (self.replay.page, self.replay.is_unfinished) = (None, false);
        match page.last() {
            Some((id, _)) => (self.replay.cursor, self.replay.is_unfinished) = (Some(id.clone()), true),
            None => self.replay.finished = Some(until),
        }
        let own = page.into_iter().filter_map(|(id, letter)| {
            Some((id, letter.ok().filter(|letter| letter.task == self.control.task)?))
        });
        self.replay.queue.extend(own);
        self.replay.is_wanted |= !self.replay.queue.is_empty();
    }

    /// Whether the commit in flight waits for room in the stream, which the replay behind it would make.
    pub fn is_in_the_way_of_replay(&self) -> bool {
        let is_slow = self.flight.as_ref().is_some_and(|flight| flight.began.elapsed().as_secs() > 0);
        let trouble = || self.process.status.longest_wait(self.control.task).map(|(_, trouble)| trouble);
        self.replay.is_wanted
            && is_slow
            && trouble().is_some_and(|trouble| trouble.setting.as_deref() == Some(MAX_ENTRIES))
    }
}
