//! The cases that `etl test` runs.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::scalars::{Base64, Instant, Json, Span, Text, Topic};
use crate::model::Name;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Test {
    /// What the case shows.
    pub name: Text,
    /// The virtual wall clock, and the Kafka timestamp of what is sent. By default 2025-01-01T00:00:00Z.
    pub start: Option<Instant>,
    /// What lookups find, by key: a string; or a map, which is a hash; or a list, which is a set.
    #[serde(default)]
    pub redis: BTreeMap<String, Json>,
    /// What SQL lookups find: a list of rows for each table of the database.
    #[serde(default)]
    pub sql: BTreeMap<String, Vec<Json>>,
    /// The rows of tables, by table and key. A file's table that is not given here is read from its file.
    #[serde(default)]
    pub tables: BTreeMap<Name, BTreeMap<String, Json>>,
    /// What happens, in order.
    pub steps: Vec<Step>,
    /// Every write, in order: a Redis command as a list, a Kafka record as `{topic, key, value}`, or a row
    /// as `{insert: table, row: {...}}`, with `upsert` or `delete` for those.
    #[serde(default)]
    pub expect: Vec<Json>,
    /// How many dead letters there must be.
    #[serde(default)]
    pub dead_letters: u32,
}

/// Give exactly one of `send`, `raw`, `raw_base64`, `tombstone` and `advance`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// A record. For Avro and Protobuf, give it as it would be read.
    pub send: Option<Json>,
    /// A record's value, sent as it is.
    pub raw: Option<Text>,
    /// A binary value. For Avro and Protobuf, the source needs a `schema`.
    pub raw_base64: Option<Base64>,
    /// Sends a null value.
    #[serde(default)]
    pub tombstone: bool,
    /// Moves the virtual clock on.
    pub advance: Option<Span>,
    /// The Kafka key.
    pub key: Option<Json>,
    /// The source that reads the record; by default the first.
    pub source: Option<Name>,
    /// The record's topic; by default the source's first. A source with a pattern needs it.
    pub topic: Option<Topic>,
    /// The record's partition.
    #[serde(default)]
    pub partition: u16,
    /// The Kafka timestamp; by default the virtual clock.
    pub time: Option<Instant>,
    /// The Kafka headers.
    #[serde(default)]
    pub headers: BTreeMap<String, Text>,
}
