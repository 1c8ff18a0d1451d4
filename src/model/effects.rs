//! What the engine asks of the world: the outputs of a batch, as values.

use super::commands::{Author, Commands};
use super::dead_letter::DeadLetter;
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

#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// One batch for each named connection, in the config's order.
    pub redis: Vec<Commands>,
    pub messages: Vec<Message>,
    /// Each with its place among the batch's effects.
    pub dead: Vec<(u32, DeadLetter)>,
    /// The stream entries of the dead letters that this batch replayed.
    pub replayed: Vec<String>,
    /// The bytes of `messages` and `dead`.
    other_bytes: usize,
    order: u32,
}

impl Effects {
    pub fn new(connections: usize) -> Self {
        Self { redis: vec![Commands::default(); connections], ..Self::default() }
    }

    /// Takes the batch, leaving an empty one.
    pub fn take(&mut self) -> Self {
        let redis = self.redis.iter().map(Commands::successor).collect();
        std::mem::replace(self, Self { redis, ..Self::default() })
    }

    pub fn author(&mut self, sink: Name, origin: Origin) -> Author {
        self.order += 1;
        Author { sink, origin, order: self.order }
    }

    pub fn send(&mut self, message: Message) {
        self.other_bytes += message.size();
        self.messages.push(message);
    }

    pub fn bury(&mut self, letter: DeadLetter) {
        self.order += 1;
        self.other_bytes += letter.payload.len();
        self.dead.push((self.order, letter));
    }

    pub fn count(&self) -> usize {
        let commands: usize = self.redis.iter().map(Commands::len).sum();
        commands + self.messages.len() + self.dead.len() + self.replayed.len()
    }

    pub fn size(&self) -> usize {
        self.redis.iter().map(Commands::size).sum::<usize>() + self.other_bytes
    }
}
