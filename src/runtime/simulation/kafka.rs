//! Kafka, as logs that keep whatever is sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::input::{self, Record, SOURCE, START};
use crate::model::fetch::{Event, Records};
use crate::model::message::Message;
use crate::model::outbox::Tag;
use crate::model::record::Fetched;
use crate::model::writes::Rejections;
use crate::model::{NextOffset, TaskId};
use crate::runtime::connections::Produce;
use crate::status::{Limit, Wait};

#[derive(Clone, Default)]
pub struct Kafka(Arc<Mutex<BTreeMap<TaskId, Vec<Vec<u8>>>>>);

impl Kafka {
    /// Leaves these in the source's topic, and nothing anywhere else.
    pub fn reset(&self, records: &[Record]) {
        let mut logs = self.0.lock();
        *logs = input::tasks().into_iter().map(|task| (task, Vec::new())).collect();
        for record in records {
            let task = TaskId { topic: SOURCE, partition: record.partition as i32 };
            logs.get_mut(&task).unwrap().push(record.value());
        }
    }

    pub fn end(&self, task: TaskId) -> NextOffset {
        NextOffset(self.0.lock()[&task].len() as i64)
    }
}

impl Produce for Kafka {
    async fn send(&self, _: &Wait, _: Limit, _: (TaskId, Tag), messages: &[Message]) -> Rejections {
        let mut logs = self.0.lock();
        for message in messages {
            let to = TaskId { topic: message.topic, partition: message.partition.unwrap() };
            logs.get_mut(&to).unwrap().push(message.value.clone().unwrap());
        }
        Rejections::new()
    }
}

/// What one owner has fetched of its partition.
pub struct Reader {
    first: usize,
    fetched: Vec<Vec<u8>>,
    given: usize,
}

impl Reader {
    pub fn at(position: NextOffset) -> Self {
        Self { first: position.0 as usize, fetched: Vec::new(), given: 0 }
    }

    pub fn fetch(&mut self, kafka: &Kafka, task: TaskId, most: usize) {
        let next = self.first + self.fetched.len();
        self.fetched.extend(kafka.0.lock()[&task][next..].iter().take(most).cloned());
    }
}

impl Records for Reader {
    fn next(&mut self) -> Option<Event<'_>> {
        let (value, offset) = (self.fetched.get(self.given)?, (self.first + self.given) as i64);
        self.given += 1;
        let headers = Default::default();
        Some(Event::Record(Fetched {
            offset,
            timestamp: Some(START),
            key: None,
            value: Some(value),
            headers,
        }))
    }

    fn put_back(&mut self, offset: i64) {
        self.given = offset as usize - self.first;
    }
}
