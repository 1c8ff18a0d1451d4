//! How a topic is read.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::format::{Envelope, Format, Framing, KeyFormat, SchemaFile, Types};
use super::on_error::OnError;
use super::scalars::{OneOrMany, Period, PeriodOrNever, Size, Span, Text, Topic, TopicPattern, Zone, scalar};
use crate::model::mistake::Mistake;
use crate::model::path::Path;
use crate::model::{Name, time};

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Source {
    /// Unique in the file.
    pub name: Name,
    /// A topic, or a list of them.
    pub topic: Option<OneOrMany<Topic>>,
    /// A regular expression for whole names. A topic that appears later is read from its beginning.
    pub topic_pattern: Option<TopicPattern>,
    /// How a value is read.
    #[serde(default)]
    pub format: Format,
    /// What comes before the value.
    #[serde(default)]
    pub framing: Framing,
    /// The file that Avro or Protobuf values are read by, in the place of the registry.
    pub schema: Option<SchemaFile>,
    /// How a key is read. By default as text, and with `envelope: debezium` like the value.
    pub key_format: Option<KeyFormat>,
    /// The file that Avro or Protobuf keys are read by, in the place of the registry.
    pub key_schema: Option<SchemaFile>,
    /// What is wrapped around the record.
    #[serde(default)]
    pub envelope: Envelope,
    /// Decimals, dates and times that the message's own schema does not mark, such as `{price: decimal(2)}`.
    #[serde(default)]
    pub types: Types,
    /// Debezium's `unavailable.value.placeholder`, if it has been changed.
    pub unavailable_value: Option<Text>,
    /// What happens when Debezium reports that a table was truncated; `warn` by default.
    pub on_truncate: Option<OnTruncate>,
    /// A list field, each item of which becomes a record; `.` where the value itself is the list.
    pub split: Option<Path>,
    /// Where a new pipeline begins: `earliest`, `latest` or an RFC 3339 time. Partitions added later
    /// start at earliest.
    #[serde(default)]
    pub start: Start,
    /// What happens when the next offset has left the log.
    #[serde(default)]
    pub on_gap: OnGap,
    /// What happens to a record with a null value.
    #[serde(default)]
    pub tombstones: Tombstones,
    /// A larger value is a record error.
    #[serde(default = "max_record")]
    pub max_record: Size,
    /// Where a record's time comes from; by default the Kafka timestamp.
    pub event_time: Option<EventTimeSpec>,
    /// What happens to a record that cannot be read.
    #[serde(default)]
    pub on_error: OnError,
}

fn max_record() -> Size {
    Size(16 << 20)
}

impl Source {
    /// The topics that it names.
    pub fn named_topics(&self) -> impl Iterator<Item = Name> {
        self.topic.iter().flat_map(OneOrMany::as_slice).map(|topic| topic.0)
    }

    pub fn makes_deletions(&self) -> bool {
        self.envelope == Envelope::Debezium || self.tombstones == Tombstones::Delete
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnTruncate {
    /// Count it, show a lasting warning, and keep the keys.
    #[default]
    Warn,
    /// End the process with exit code 1.
    Exit,
    /// Remove every key that matches the key of a `setex` or `hset` sink behind this source.
    Delete,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Start {
    #[default]
    Earliest,
    Latest,
    At(i64),
}

impl FromStr for Start {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        match text {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            _ => time::parse(text, None).map(|ms| Self::At(ms.max(0))).map_err(|_| {
                Mistake::new(format!("`{text}` is not a position"))
                    .hint("write earliest, latest or a time like 2025-01-31T09:30:00Z")
            }),
        }
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest => f.write_str("latest"),
            Self::At(ms) => f.write_str(&time::show(*ms)),
        }
    }
}

scalar!(Start, "earliest, latest or a time", {"type": "string", "examples": ["earliest", "latest", "2025-01-01T00:00:00Z"]});

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnGap {
    /// End the process with exit code 1.
    #[default]
    Exit,
    /// Warn with the number of records lost, and go on from the oldest that is left.
    Resume,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tombstones {
    /// Count it, and go on.
    #[default]
    Skip,
    /// Pass it on as a deletion, whose record is its key read as a JSON object, else `{key: ...}`.
    Delete,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct EventTimeSpec {
    /// The field that holds a number, a numeric string or an RFC 3339 time.
    pub field: Option<Path>,
    /// The `strftime` pattern of a time that is not RFC 3339, such as `%d/%m/%Y %H:%M`.
    pub format: Option<Text>,
    /// The unit of a number.
    pub unit: Unit,
    /// The IANA zone of times that are written without an offset.
    pub timezone: Option<Zone>,
    /// How far the watermark stays behind the highest time seen.
    pub out_of_order: Span,
    /// How long a partition must be caught up and silent before its watermark follows the clock.
    pub idle_after: PeriodOrNever,
    /// A time further ahead of the wall clock is a record error.
    pub max_future: Period,
}

impl Default for EventTimeSpec {
    fn default() -> Self {
        Self {
            field: None,
            format: None,
            unit: Unit::Auto,
            timezone: None,
            out_of_order: Span(Duration::from_secs(5)),
            idle_after: PeriodOrNever(Some(Duration::from_secs(10))),
            max_future: Period::secs(3600),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// By magnitude.
    Auto,
    S,
    Ms,
    Us,
    Ns,
}
