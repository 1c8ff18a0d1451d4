//! How the bytes of a Kafka record are read or written. Sources, topic tables and `kafka` sinks share these.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scalars::{Either, File, Text};
use crate::schema::logical::Logical;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Json,
    /// One JSON record on each line.
    JsonLines,
    /// UTF-8; the record is `{value: ...}`.
    Text,
    /// Anything; the record is `{value: ...}`.
    Bytes,
    /// By the registry's schemas, or by `schema`.
    Avro,
    /// By the registry's schemas, or by `schema`.
    Protobuf,
}

impl Format {
    pub fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::JsonLines)
    }

    /// Whether a value has fields of its own.
    pub fn has_fields(self) -> bool {
        !matches!(self, Self::Text | Self::Bytes)
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyFormat {
    /// The key as it is.
    Text,
    Json,
    Avro,
    Protobuf,
    /// Four bytes, as Java's IntegerSerializer writes them.
    Int,
    /// Eight bytes, as Java's LongSerializer writes them.
    Long,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputFormat {
    /// What the template gives, as it is.
    #[default]
    #[serde(alias = "json")]
    Text,
    Avro,
    Protobuf,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Framing {
    #[default]
    None,
    /// Strip the schema registry's prefix, and pay no heed to its id.
    Confluent,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Envelope {
    #[default]
    None,
    /// Kafka Connect's `{schema, payload}`. Its decimals, dates and times become readable.
    Connect,
    /// A change event. The record is its row, and a delete is a deletion.
    Debezium,
    /// A JSON string that holds the record's JSON.
    JsonString,
}

/// An `.avsc` file, a `.proto` file or a descriptor set.
pub type SchemaFile = Either<File, MessageInFile>;

#[derive(Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MessageInFile {
    /// An `.avsc` file, a `.proto` file or a descriptor set.
    pub file: File,
    /// The Protobuf message, where the file has several.
    pub message: Option<Text>,
}

/// Fields by name, with what their numbers stand for.
pub type Types = BTreeMap<String, Logical>;
