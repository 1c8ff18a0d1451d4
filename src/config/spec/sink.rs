//! A sink, and the kinds that write to Redis and Kafka.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::format::{OutputFormat, SchemaFile};
use super::on_error::OnError;
use super::scalars::{Either, OneOrMany, Period, Span, Text, Topic, scalar};
use super::sql::{Insert, Upsert};
use crate::model::mistake::Mistake;
use crate::model::path::Path;
use crate::model::template::Template;
use crate::model::value_template::ValueTemplate;
use crate::model::{Name, units};

/// Give exactly one of `setex`, `hset`, `commands`, `kafka`, `insert` and `upsert`.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sink {
    /// Unique in the file.
    pub name: Name,
    /// A name, `stage.output`, or a list of them. By default the last stage.
    pub from: Option<OneOrMany<Text>>,
    /// The limit on one request; 5s by default. A commit that serves several sinks takes the shortest.
    pub timeout: Option<Period>,
    /// What happens to a record that fails here.
    #[serde(default)]
    pub on_error: OnError,
    /// Report a stall when input arrived, yet nothing was written for this long.
    pub expect_output_within: Option<Period>,
    /// A Lua expression on `event`. A record that does not meet it is left out, and counted.
    #[serde(rename = "where")]
    pub condition: Option<Text>,
    /// What happens while its server takes no writes.
    #[serde(default)]
    pub on_unavailable: OnUnavailable,
    /// The Redis connection to write to.
    pub redis: Option<Name>,
    /// Writes a string with a time to live.
    pub setex: Option<Setex>,
    /// Writes the fields of a hash.
    pub hset: Option<Hset>,
    /// Single-key write commands, each a list like `[INCRBY, "views:{{ page }}", 1]`.
    pub commands: Option<Vec<Vec<Argument>>>,
    /// Writes to a topic, at least once.
    pub kafka: Option<KafkaSink>,
    /// Adds a row to a SQL table.
    pub insert: Option<Insert>,
    /// Adds a row to a SQL table, or changes the one that has its key.
    pub upsert: Option<Upsert>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnUnavailable {
    /// The task stalls by name, and loses nothing.
    #[default]
    Wait,
    /// The writes are dropped and counted, and the other sinks go on.
    Drop,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Setex {
    /// The key to write.
    pub key: Template,
    /// A duration, `never`, or a template that gives seconds or a duration. Zero or less deletes the key.
    pub ttl: Ttl,
    /// What to write: a template, or a map of them, which becomes JSON. By default the whole record.
    #[serde(default = "ValueTemplate::whole_record")]
    pub value: ValueTemplate,
    /// A field of the value that holds a number or a time. The write is left out if the stored JSON has a higher one.
    pub only_if_newer: Option<Path>,
    /// Up to this much is added to each TTL, so that keys do not all expire together.
    #[serde(default)]
    pub jitter: Span,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hset {
    /// The key to write.
    pub key: Template,
    /// A duration, `never`, or a template that gives seconds or a duration. Zero or less deletes the key.
    #[serde(default)]
    pub ttl: Ttl,
    /// The fields to write; by default every top-level field. A null removes one.
    pub fields: Option<BTreeMap<String, Template>>,
    /// Like `ttl`, for each field that is written. It takes Redis 7.4 or Valkey 9.
    #[serde(default)]
    pub field_ttl: Ttl,
    /// A written field that holds a number or a time. The write is left out if the stored hash has a higher one.
    pub only_if_newer: Option<Path>,
}

pub type Argument = Either<Template, Spread>;

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spread {
    /// A list field, which gives one argument for each item. An empty one skips the command.
    pub spread: Path,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaSink {
    /// The topic, which must exist.
    pub topic: Topic,
    /// The record's key, which chooses its partition as Java clients do. By default none.
    pub key: Option<Template>,
    /// What to write: a template, or a map of them, which becomes JSON. By default the whole record.
    #[serde(default = "ValueTemplate::whole_record")]
    pub value: ValueTemplate,
    /// Headers to add, beside `etl-id`.
    #[serde(default)]
    pub headers: BTreeMap<String, Template>,
    /// How the value is written. For `avro` and `protobuf`, `value` must give JSON.
    #[serde(default)]
    pub format: OutputFormat,
    /// The registry's subject, whose latest schema is used. By default `<topic>-value`.
    pub subject: Option<Text>,
    /// The Protobuf message, where the schema has several.
    pub message: Option<Text>,
    /// A schema's file, in the place of the registry. Values then have no prefix.
    pub schema: Option<SchemaFile>,
    /// How the key is written.
    #[serde(default)]
    pub key_format: OutputFormat,
    /// Like `subject`, for the key. By default `<topic>-key`.
    pub key_subject: Option<Text>,
    /// Like `message`, for the key.
    pub key_message: Option<Text>,
    /// Like `schema`, for the key.
    pub key_schema: Option<SchemaFile>,
}

#[derive(Clone, Default)]
pub enum Ttl {
    #[default]
    Never,
    Seconds(i64),
    Computed(Template),
}

impl FromStr for Ttl {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        if text == "never" {
            return Ok(Self::Never);
        }
        if text.contains("{{") {
            return text.parse().map(Self::Computed);
        }
        match units::parse_duration(text)? {
            ttl if ttl.is_zero() || ttl.subsec_millis() != 0 => {
                Err(Mistake::new("a TTL is a whole number of seconds, from 1s")
                    .hint("for a key that stays, write never"))
            }
            ttl => Ok(Self::Seconds(ttl.as_secs() as i64)),
        }
    }
}

impl fmt::Display for Ttl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => f.write_str("never"),
            Self::Seconds(seconds) => {
                f.write_str(&units::show_duration(Duration::from_secs(*seconds as u64)))
            }
            Self::Computed(template) => template.fmt(f),
        }
    }
}

scalar!(Ttl, "a duration, never or a template", {"type": "string", "examples": ["1h", "never", "{{ ttl }}"]});
