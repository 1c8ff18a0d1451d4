//! What travels with a record's JSON: its key, origin, time and headers.

use std::fmt;

use smallvec::SmallVec;

use super::change;
use super::headers::Headers;
use super::json::{Doc, Value};
use super::path::Path;
use super::wire::{self, Put, Reader};
use super::{EventTime, Name};

pub type Key = SmallVec<[u8; 24]>;

/// One Kafka partition, and so one task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskId {
    pub topic: Name,
    pub partition: i32,
}

impl TaskId {
    /// The tasks of a topic with this many partitions.
    pub fn all(topic: Name, partitions: usize) -> impl Iterator<Item = Self> {
        (0..partitions as i32).map(move |partition| Self { topic, partition })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.text(&self.topic);
        out.int(self.partition.into());
    }

    pub fn read(reader: &mut Reader) -> wire::Result<Self> {
        Ok(Self { topic: reader.name()?, partition: reader.partition()? })
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.partition)
    }
}

impl serde::Serialize for TaskId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The first offset that a task has not yet read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct NextOffset(pub i64);

/// Where a record was first read. Timers and window results have a task but no offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub task: TaskId,
    pub offset: Option<i64>,
}

impl Origin {
    pub fn write(&self, out: &mut Vec<u8>) {
        self.task.write(out);
        out.int(self.offset.unwrap_or(-1));
    }

    pub fn read(reader: &mut Reader) -> wire::Result<Self> {
        let task = TaskId::read(reader)?;
        Ok(Self { task, offset: Some(reader.int()?).filter(|offset| *offset >= 0) })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset {
            Some(offset) => write!(f, "{}, offset {offset}", self.task),
            None => self.task.fmt(f),
        }
    }
}

/// A Kafka record as it was fetched.
#[derive(Clone)]
pub struct Fetched<'a> {
    pub offset: i64,
    /// `None` where the broker gave none.
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Meta {
    /// The `key_by` value at and after a keyed stage, else the Kafka key.
    pub key: Option<Key>,
    pub origin: Origin,
    pub time: EventTime,
    /// The watermark of the record's own partition when it was read. Lateness is judged by it.
    pub stamp: EventTime,
    pub headers: Headers,
    /// Sinks remove the key that they would have written.
    pub deletion: bool,
}

impl Meta {
    /// For a record that a stage makes by itself: a timer's or a window's.
    pub fn made(task: TaskId, key: &[u8], time: EventTime, stamp: EventTime) -> Self {
        let origin = Origin { task, offset: None };
        Self {
            key: Some(Key::from_slice(key)),
            origin,
            time,
            stamp,
            headers: Headers::default(),
            deletion: false,
        }
    }

    #[inline]
    pub fn with_key(&self, key: &[u8]) -> Self {
        Self { key: Some(Key::from_slice(key)), headers: self.headers.clone(), ..*self }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.maybe(self.key.as_deref());
        self.origin.write(out);
        out.int(self.time.0);
        out.int(self.stamp.0);
        self.headers.write(out);
        out.flag(self.deletion);
    }

    pub fn read(reader: &mut Reader) -> wire::Result<Self> {
        Ok(Self {
            key: reader.maybe()?.map(Key::from_slice),
            origin: Origin::read(reader)?,
            time: EventTime(reader.time()?),
            stamp: EventTime(reader.time()?),
            headers: Headers::read(reader)?,
            deletion: reader.flag()?,
        })
    }
}

/// A record on its way through the stages.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub doc: &'a Doc,
    pub meta: &'a Meta,
}

impl<'a> Record<'a> {
    /// A column that the database did not send, and that the value at `path` would have to hold.
    #[inline]
    pub fn lacks_column(self, path: &Path) -> Option<&'a [u8]> {
        if self.meta.headers.is_empty() {
            return None;
        }
        change::unavailable(&self.meta.headers).find(|column| {
            path.top().is_none_or(|top| top.as_bytes() == *column) && self.doc.root().get(column).is_none()
        })
    }

    #[inline]
    pub fn check_available(self, path: &Path) -> Result<(), String> {
        self.lacks_column(path).map_or(Ok(()), |column| Err(change::describe_unavailable(column)))
    }

    /// Appends one of the record's values. A key that is not UTF-8 is base64 inside JSON.
    #[inline]
    pub fn render(self, value: Value, out: &mut Vec<u8>) -> Result<(), String> {
        value.render(out).or_else(|why| match &self.meta.key {
            Some(key) if str::from_utf8(key).is_err() => value.with_base64_for(key).root().render(out),
            _ => Err(why),
        })
    }
}
