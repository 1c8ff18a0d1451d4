//! The stages: `lua`, `lookup` and `window`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::on_error::OnError;
use super::scalars::{Count, Either, File, Json, OneOrMany, Period, Size, Span, Text, Zone, scalar};
use crate::config::text::suggest;
use crate::model::Name;
use crate::model::mistake::Mistake;
use crate::model::path::Path;
use crate::model::template::Template;

/// Give exactly one of `lua`, `lookup` and `window`.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Stage {
    /// Unique in the file. State belongs to this name.
    pub name: Name,
    /// A name, `stage.output`, or a list of them. By default the stage before; for the first, every source.
    pub from: Option<OneOrMany<Text>>,
    /// The limit on one call of a script (1s by default) or one request of a lookup (5s).
    pub timeout: Option<Period>,
    /// What happens to a record that fails here.
    #[serde(default)]
    pub on_error: OnError,
    /// Report a stall when input arrived, yet nothing came out for this long.
    pub expect_output_within: Option<Period>,
    /// Makes the stage keyed: a template, or for a join one template for each input.
    pub key_by: Option<Either<Template, BTreeMap<String, Template>>>,
    /// `false` promises that each key already arrives in one partition, and saves the re-key.
    pub repartition: Option<bool>,
    /// The clock of `ctx.time`, timers, `state_ttl` and windows. By default `event`.
    pub time: Option<Clock>,
    /// Forget a key with no timer whose state has not changed for this long.
    pub state_ttl: Option<Period>,
    /// Runs `process(event, ctx)` on each record.
    pub lua: Option<Lua>,
    /// Reads from Redis into a field of each record.
    pub lookup: Option<Lookup>,
    /// Aggregates each key's records over time.
    pub window: Option<Window>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// The records' own times, and their watermark.
    #[default]
    Event,
    /// The wall clock.
    Processing,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lua {
    /// The script, relative to this file.
    pub file: Option<File>,
    /// The script itself, in a `|` block.
    pub source: Option<String>,
    /// Given to `init`, and readable as `ctx.params`.
    #[serde(default)]
    pub params: BTreeMap<String, Json>,
    /// The most that the script may hold, on each worker.
    #[serde(default = "lua_memory")]
    pub memory: Size,
}

fn lua_memory() -> Size {
    Size(128 << 20)
}

/// Give exactly one of `get`, `hgetall`, `hget`, `sismember` and `table`.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    /// The key of a string.
    pub get: Option<Template>,
    /// The key of a hash, which becomes a map of strings.
    pub hgetall: Option<Template>,
    /// One field of a hash.
    pub hget: Option<HashField>,
    /// Whether a set has a member. One that it lacks is a miss, which `keep` passes on as `false`.
    pub sismember: Option<SetMember>,
    /// The Redis connection to read from.
    pub redis: Option<Name>,
    /// A SQL table or view, whose matching row becomes a map.
    pub table: Option<Text>,
    /// The value that each of these columns of `table` must have.
    #[serde(rename = "match")]
    pub matching: Option<BTreeMap<String, Template>>,
    /// The columns of `table` to read; by default all.
    pub columns: Option<OneOrMany<Text>>,
    /// The SQL connection to read from.
    pub sql: Option<Name>,
    /// The top-level field that receives the value.
    pub into: Text,
    /// How the value of `get` or `hget` is read.
    #[serde(default)]
    pub format: LookupFormat,
    /// What happens when there is no value.
    #[serde(default)]
    pub on_miss: OnMiss,
    /// Remembers hits and misses, on each worker. Off by default.
    pub cache: Option<Cache>,
    /// The most records in flight for each task.
    #[serde(default = "lookup_capacity")]
    pub capacity: Count,
    /// A larger value, hash or row is a record error, and is not fetched.
    #[serde(default = "max_answer")]
    pub max_answer: Size,
}

fn max_answer() -> Size {
    Size(16 << 20)
}

fn lookup_capacity() -> Count {
    Count(1_000)
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HashField {
    /// The key of the hash.
    pub key: Template,
    /// The field to read.
    pub field: Template,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetMember {
    /// The key of the set.
    pub key: Template,
    /// The member to look for.
    pub member: Template,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LookupFormat {
    #[default]
    Json,
    Text,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnMiss {
    /// Pass the record on, without the field.
    #[default]
    Keep,
    /// Count the record, and go on.
    Drop,
    /// A record error.
    Error,
}

#[derive(Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Cache {
    /// How long an answer is used.
    pub ttl: Period,
    /// The most answers kept.
    pub max_entries: Count,
}

impl Default for Cache {
    fn default() -> Self {
        Self { ttl: Period::secs(10), max_entries: Count(100_000) }
    }
}

/// Give exactly one of `tumbling`, `sliding` and `session`, and one of `aggregate` and `lua`.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// Windows of this size, back to back.
    pub tumbling: Option<Period>,
    /// Windows that overlap.
    pub sliding: Option<Sliding>,
    /// A window for each burst of records, closed by a gap of this length.
    pub session: Option<Period>,
    /// The IANA zone that windows are aligned to. Day windows follow daylight saving. By default UTC.
    pub timezone: Option<Zone>,
    /// How long after it closed a window still takes records, and is emitted again.
    #[serde(default)]
    pub allowed_lateness: Span,
    /// Also emit open windows that changed, this often by the wall clock.
    pub emit_every: Option<Period>,
    /// Result fields: `count`, or `count`, `sum`, `min`, `max`, `avg`, `first`, `last` or `distinct`
    /// of a field, like `sum(amount)`.
    pub aggregate: Option<BTreeMap<String, Aggregate>>,
    /// A script with `add(acc, event)`, `merge(a, b)` and optionally `finish(acc)`.
    pub lua: Option<Lua>,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sliding {
    /// The length of each window.
    pub size: Period,
    /// The time from one window's start to the next's.
    pub step: Period,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
    Avg,
    First,
    Last,
    Distinct,
}

const FUNCTIONS: [(&str, Function); 8] = [
    ("count", Function::Count),
    ("sum", Function::Sum),
    ("min", Function::Min),
    ("max", Function::Max),
    ("avg", Function::Avg),
    ("first", Function::First),
    ("last", Function::Last),
    ("distinct", Function::Distinct),
];

#[derive(Clone, Debug)]
pub struct Aggregate {
    pub function: Function,
    /// A bare `count` has `.`, which every record has.
    pub field: Path,
}

impl FromStr for Aggregate {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let (name, field) =
            text.trim().strip_suffix(')').and_then(|call| call.split_once('(')).unwrap_or((text, ""));
        let name = name.trim();
        let known = FUNCTIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let (_, function) = *known.ok_or_else(|| {
            Mistake::new(format!("`{name}` is not an aggregate"))
                .hint(suggest(name, FUNCTIONS.map(|(name, _)| name)))
        })?;
        let field = match (function, field.trim()) {
            (Function::Count, "" | "*") => ".",
            (_, "") => {
                return Err(Mistake::new(format!("`{name}` needs a field"))
                    .hint(format!("write it like {name}(amount)")));
            }
            (_, field) => field,
        };
        Ok(Self { function, field: field.parse()? })
    }
}

impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = FUNCTIONS[self.function as usize].0;
        match self.field.to_string().as_str() {
            "." if self.function == Function::Count => f.write_str(name),
            field => write!(f, "{name}({field})"),
        }
    }
}

scalar!(Aggregate, "an aggregate such as sum(amount)", {"type": "string", "examples": ["count", "sum(amount)", "distinct(user_id)"]});
