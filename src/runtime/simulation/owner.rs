//! One owner of a task: the real machine, and the requests that it has out.

use std::collections::VecDeque;

use super::history::History;
use super::kafka::{Kafka, Reader};
use crate::model::outbox::Tag;
use crate::model::{NextOffset, TaskId};
use crate::runtime::commit::Stored;
use crate::runtime::restore::Restored;
use crate::task::{Action, Caution, Ending, Input, Need, Now, Pace, Task};

/// The one request to the checkpoint.
pub enum Writing {
    Commit(Tag),
    /// Confirmed, and not yet delivered.
    Outbox(Stored),
    Check(Tag),
}

pub enum Question {
    Need(Need),
    Letters { after: Option<String>, until: String },
}

pub enum Turn {
    Yielded,
    Asleep,
    Ended(Ending),
}

pub struct Owner {
    pub id: TaskId,
    pub task: Task,
    pub writing: Option<Writing>,
    pub questions: VecDeque<Question>,
    /// Whether its commit last found the dead-letter stream full.
    pub waits_for_room: bool,
    /// Whether it has read letters of its own, and has not yet had the commit that replays them confirmed.
    pub is_replaying: bool,
    reader: Option<Reader>,
    last_cut: NextOffset,
}

impl Owner {
    pub fn new(Restored { engine, tag, outbox }: Restored, pace: Pace, now: Now) -> Self {
        Self {
            id: engine.task(),
            last_cut: engine.position(),
            task: Task::new(engine, tag, outbox, pace, Caution::default(), now),
            writing: None,
            questions: VecDeque::new(),
            waits_for_room: false,
            is_replaying: false,
            reader: None,
        }
    }

    pub fn fetch(&mut self, kafka: &Kafka, most: usize, now: Now) {
        if let Some(reader) = &mut self.reader {
            reader.fetch(kafka, self.id, most);
            self.task.handle(Input::End { end: kafka.end(self.id), asked: now.wall }, now);
        }
    }

    /// Steps the machine until it gives way, and keeps its requests for later.
    pub fn turn(&mut self, kafka: &Kafka, history: &mut History, now: Now) -> Turn {
        self.task.take_reports().for_each(drop);
        loop {
            match self.task.step(&mut self.reader, now) {
                Action::Yield => return Turn::Yielded,
                Action::Sleep(_) => return Turn::Asleep,
                Action::End(ending) => return Turn::Ended(ending),
                Action::Open(first) => {
                    self.reader = Some(Reader::at(first));
                    self.task.handle(Input::Opened { first, end: kafka.end(self.id) }, now);
                    return Turn::Yielded;
                }
                Action::Commit(commit) => {
                    assert!(matches!(self.writing, None | Some(Writing::Check(_))), "two commits are out");
                    let position = commit.batch.progress.position;
                    self.writing = Some(Writing::Commit(commit.tag));
                    history.cut(self.id, *commit, self.last_cut.0..position.0);
                    self.last_cut = position;
                }
                Action::Deliver(outbox) => self.writing = Some(Writing::Outbox(outbox.into())),
                Action::Check(tag) => self.writing = Some(Writing::Check(tag)),
                Action::Ask(need) => self.questions.push_back(Question::Need(need)),
                Action::ReadLetters { after, until } => {
                    self.questions.push_back(Question::Letters { after, until })
                }
                Action::FindSlowest => self.task.handle(Input::Slowest(None), now),
            }
        }
    }
}
