//! The outbox: the outputs of one commit that are bound anywhere but the commit's own script.

use super::Name;
use super::commands::Commands;
use super::dead_letter::DeadLetter;
use super::message::Message;
use super::wire::{self, Put, Reader};

/// Who owns a task. Every claim raises it, to a value never used before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Epoch(pub u64);

/// How many of a sender's epochs a receiver keeps its place in. An earlier epoch can still have news:
/// a failover may lose a later claim, and its owner then goes on.
pub const EPOCHS_KEPT: usize = 4;

/// The error of a write whose epoch is older than all that its receiver keeps.
pub const OUTDATED: &str = "this write may or may not have been applied: it comes from an owner of the task so old \
    that its receiver cannot tell a repeat, as after the home was put back to a backup. Replay it only if it is missing";

/// Names one commit of a task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag {
    pub epoch: Epoch,
    pub sequence: u64,
}

impl Tag {
    pub fn next(self) -> Self {
        Self { sequence: self.sequence + 1, ..self }
    }

    pub fn write(self, out: &mut Vec<u8>) {
        out.uint(self.epoch.0);
        out.uint(self.sequence);
    }

    pub fn read(reader: &mut Reader) -> wire::Result<Self> {
        Ok(Self { epoch: Epoch(reader.uint()?), sequence: reader.uint()? })
    }
}

#[derive(Debug, Default)]
pub struct Outbox {
    pub tag: Tag,
    /// Commands by the name of their connection.
    pub redis: Vec<(Name, Commands)>,
    pub messages: Vec<Message>,
    /// With Cluster as the home, the dead-letter stream is in another slot than the checkpoint.
    pub dead: Vec<DeadLetter>,
    pub replayed: Vec<String>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.redis.is_empty() && self.messages.is_empty() && self.dead.is_empty() && self.replayed.is_empty()
    }

    /// An empty outbox is no bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        if self.is_empty() {
            return out;
        }
        self.tag.write(&mut out);
        out.count(self.redis.len());
        for (connection, commands) in &self.redis {
            out.text(connection);
            commands.write(&mut out);
        }
        out.count(self.messages.len());
        self.messages.iter().for_each(|message| message.write(&mut out));
        out.count(self.dead.len());
        self.dead.iter().for_each(|letter| letter.write(&mut out));
        out.count(self.replayed.len());
        self.replayed.iter().for_each(|id| out.text(id));
        wire::seal(&mut out);
        out
    }

    pub fn decode(bytes: &[u8]) -> wire::Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let reader = &mut Reader::sealed(bytes)?;
        Ok(Self {
            tag: Tag::read(reader)?,
            redis: reader.list(|reader| Ok((reader.name()?, Commands::read(reader)?)))?,
            messages: reader.list(Message::read)?,
            dead: reader.list(DeadLetter::read)?,
            replayed: reader.list(|reader| reader.text().map(String::from))?,
        })
    }
}
