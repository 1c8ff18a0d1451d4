//! What the engine asks of the world: the outputs of a batch, as values.

use super::commands::{Author, Commands};
use super::dead_letter::DeadLetter;
pub use super::message::Message;
use super::{Name, Origin};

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
