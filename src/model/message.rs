//! A record on its way to Kafka, and its stored form.

use super::commands::Author;
use super::record::Headers;
use super::wire::{self, Put, Reader};
use super::{Name, Origin};

/// A record for a Kafka topic.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub author: Author,
    pub topic: Name,
    /// Set on re-key records, which choose their partition and carry their own tag.
    pub partition: Option<i32>,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Headers,
}

impl Message {
    pub fn size(&self) -> usize {
        size_of::<Self>() + [&self.key, &self.value].into_iter().flatten().map(Vec::len).sum::<usize>()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.text(&self.author.sink);
        self.author.origin.write(out);
        out.text(&self.topic);
        out.int(self.partition.unwrap_or(-1).into());
        out.maybe(self.key.as_deref());
        out.maybe(self.value.as_deref());
        self.headers.write(out);
    }

    pub fn read(reader: &mut Reader) -> wire::Result<Self> {
        Ok(Self {
            author: Author { sink: reader.name()?, origin: Origin::read(reader)?, order: 0 },
            topic: reader.name()?,
            partition: Some(reader.partition()?).filter(|partition| *partition >= 0),
            key: reader.maybe()?.map(Vec::from),
            value: reader.maybe()?.map(Vec::from),
            headers: Headers::read(reader)?,
        })
    }
}
