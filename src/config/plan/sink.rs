//! A checked sink, and what the rest of the program must know of each kind.

use std::time::Duration;

use super::format::{Output, Subject};
use super::sql::SqlSink;
use crate::config::spec::{self, Argument, Pipeline};
use crate::model::Name;
use crate::model::path::Path;
use crate::model::row_writes::Destination;
use crate::model::template::Template;
use crate::model::writes::{KAFKA, Part, Writes};

pub enum SinkPlan {
    Redis { connection: Name, write: Write },
    Kafka(Box<KafkaSink>),
    Sql(SqlSink),
}

pub struct KafkaSink {
    pub spec: spec::KafkaSink,
    pub key: Output,
    pub value: Output,
}

pub enum Write {
    Setex(spec::Setex),
    Hset(spec::Hset),
    Commands(Vec<CommandTemplate>),
}

pub struct CommandTemplate {
    pub name: &'static str,
    pub key: Template,
    pub rest: Vec<Argument>,
}

/// What reading a record for a second time does to what a sink has written.
#[derive(Clone, Copy, PartialEq)]
pub enum OnRepeat {
    /// The same value is written again.
    Harmless,
    /// Readers see the record twice, as they may with this sink at any time.
    Duplicates,
    /// Stored values may become wrong.
    AddsUp,
}

impl SinkPlan {
    pub fn kind_name(&self) -> &'static str {
        match self {
            Self::Redis { write: Write::Setex(_), .. } => "setex",
            Self::Redis { write: Write::Hset(_), .. } => "hset",
            Self::Redis { write: Write::Commands(_), .. } => "commands",
            Self::Kafka(_) => "kafka",
            Self::Sql(sink) if sink.destination.is_upsert() => "upsert",
            Self::Sql(_) => "insert",
        }
    }

    /// The part of a commit that its writes go in.
    pub fn empty_part(&self) -> Part {
        match self {
            Self::Redis { connection, .. } => {
                Part { target: *connection, writes: Writes::Redis(Default::default()) }
            }
            Self::Kafka(_) => Part { target: KAFKA, writes: Writes::Kafka(Default::default()) },
            Self::Sql(sink) => Part { target: sink.connection, writes: Writes::Sql(Default::default()) },
        }
    }

    pub fn on_repeat(&self) -> OnRepeat {
        match self {
            Self::Redis { write: Write::Setex(_) | Write::Hset(_), .. } => OnRepeat::Harmless,
            Self::Redis { write: Write::Commands(_), .. } => OnRepeat::AddsUp,
            Self::Kafka(_) => OnRepeat::Duplicates,
            Self::Sql(sink) if sink.destination.is_upsert() && sink.destination.add.is_empty() => {
                OnRepeat::Harmless
            }
            Self::Sql(_) => OnRepeat::AddsUp,
        }
    }

    /// Whether an old record that comes late can replace a newer one's value.
    pub fn overwrites(&self) -> bool {
        let replaces = |name: &str| name.contains("SET") && !name.ends_with("NX") || name == "ZADD";
        match self {
            Self::Redis { write: Write::Setex(_) | Write::Hset(_), .. } => self.version_field().is_none(),
            Self::Redis { write: Write::Commands(commands), .. } => {
                commands.iter().any(|command| replaces(command.name))
            }
            Self::Kafka(_) => false,
            Self::Sql(sink) => {
                let Destination { columns, key, add, .. } = &*sink.destination;
                sink.destination.is_upsert() && columns.len() != key.len() + add.len()
            }
        }
    }

    /// Its `only_if_newer`.
    pub fn version_field(&self) -> Option<&Path> {
        match self {
            Self::Redis { write: Write::Setex(setex), .. } => setex.only_if_newer.as_ref(),
            Self::Redis { write: Write::Hset(hset), .. } => hset.only_if_newer.as_ref(),
            Self::Redis { write: Write::Commands(_), .. } | Self::Kafka(_) | Self::Sql(_) => None,
        }
    }

    /// How long a write may wait for a connection, where there is a pool.
    pub fn pool_timeout(&self, spec: &Pipeline) -> Option<Duration> {
        match self {
            Self::Redis { connection, .. } => {
                spec.redis.named(*connection).map(|redis| redis.pool.acquire_timeout.0)
            }
            Self::Kafka(_) => None,
            Self::Sql(sink) => spec.sql.get(&sink.connection).map(|sql| sql.pool.acquire_timeout.0),
        }
    }

    /// The topic that must exist for it.
    pub fn topic(&self) -> Option<Name> {
        match self {
            Self::Redis { .. } | Self::Sql(_) => None,
            Self::Kafka(sink) => Some(sink.spec.topic.0),
        }
    }

    /// The subjects that the registry must have for it.
    pub fn subjects(&self) -> Vec<&Subject> {
        let Self::Kafka(sink) = self else { return Vec::new() };
        let outputs = [&sink.key, &sink.value].into_iter();
        outputs
            .filter_map(|output| if let Output::Subject(subject) = output { Some(subject) } else { None })
            .collect()
    }

    /// The key that holds a whole record, which a deletion removes.
    pub fn record_key(&self) -> Option<&Template> {
        match self {
            Self::Redis { write: Write::Setex(setex), .. } => Some(&setex.key),
            Self::Redis { write: Write::Hset(hset), .. } => Some(&hset.key),
            Self::Redis { write: Write::Commands(_), .. } | Self::Kafka(_) | Self::Sql(_) => None,
        }
    }
}
