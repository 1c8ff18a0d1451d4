//! The records in `captures/`, byte for byte as Debezium wrote them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use base64::prelude::*;

use crate::support::*;

/// How a connector was set up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    /// JSON in the `schema`/`payload` wrapper.
    Wrapped,
    /// JSON with no schema.
    Bare,
    Avro,
    /// Avro, with Connect's own types for times, maps for hstore, hex for bytes, and another placeholder.
    Tuned,
}

/// One Kafka record of a capture.
#[derive(Clone)]
pub struct Change {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

/// The places of the changes to `customers`.
pub mod customers {
    /// Row 1, from the snapshot, with a value in each column.
    pub const READ: usize = 0;
    /// Row 2. Row 3 comes next.
    pub const INSERT: usize = 1;
    /// Row 2 gets another name, and loses its date.
    pub const UPDATE: usize = 3;
    /// Row 3.
    pub const DELETE: usize = 4;
    pub const TOMBSTONE: usize = 5;
    /// Row 2 becomes row 20, in three records. Then comes row 4, with a new column.
    pub const KEY_CHANGE: usize = 6;
    /// Row 5 comes after it.
    pub const TRUNCATE: usize = 10;
}

pub fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/debezium/captures")
}

impl Encoding {
    pub const ALL: [Encoding; 4] = [Encoding::Wrapped, Encoding::Bare, Encoding::Avro, Encoding::Tuned];

    pub fn name(self) -> &'static str {
        match self {
            Encoding::Wrapped => "wrapped",
            Encoding::Bare => "bare",
            Encoding::Avro => "avro",
            Encoding::Tuned => "tuned",
        }
    }

    /// The keys of a source or a table that read it.
    pub fn options(self) -> &'static str {
        match self {
            Encoding::Wrapped => "envelope: debezium",
            Encoding::Bare => {
                "envelope: debezium, types: {balance: decimal(2), ratio: decimal, amount: decimal, \
                 born: date, day: date, wakes: time_us, seen: timestamp_us}"
            }
            Encoding::Avro => "envelope: debezium, format: avro",
            Encoding::Tuned => "envelope: debezium, format: avro, unavailable_value: (not sent)",
        }
    }

    /// For Avro, the line of a pipeline that names a registry with the capture's schemas.
    pub fn registry_section(self) -> String {
        static AVRO: LazyLock<Registry> = LazyLock::new(|| Encoding::Avro.start_registry());
        static TUNED: LazyLock<Registry> = LazyLock::new(|| Encoding::Tuned.start_registry());
        let registry = match self {
            Encoding::Wrapped | Encoding::Bare => return String::new(),
            Encoding::Avro => &AVRO,
            Encoding::Tuned => &TUNED,
        };
        format!("schema_registry: {{url: \"{}\"}}\n", registry.url())
    }

    fn start_registry(self) -> Registry {
        let registry = Registry::start();
        for line in self.read("schemas").lines() {
            let (id, reply) = line.split_once('\t').expect("an id and a reply");
            let mut entry: Value = serde_json::from_str(reply).unwrap();
            (entry["id"], entry["subject"]) = (json!(id.parse::<u32>().unwrap()), json!(id));
            registry.register(entry);
        }
        registry
    }

    /// The records of a table, or of `heartbeat`, `transaction` or `message`.
    pub fn changes(self, label: &str) -> Vec<Change> {
        let records = self.read("records");
        let lines = records.lines().filter_map(|line| line.strip_prefix(label)?.strip_prefix('\t'));
        let pairs = lines.map(|line| line.split_once('\t').expect("a key and a value"));
        let changes: Vec<Change> =
            pairs.map(|(key, value)| Change { key: self.bytes(key), value: self.bytes(value) }).collect();
        assert!(!changes.is_empty(), "the capture has no {label}");
        changes
    }

    fn bytes(self, text: &str) -> Option<Vec<u8>> {
        (text != "-").then(|| match self {
            Encoding::Bare => text.into(),
            Encoding::Wrapped => {
                let (line, payload) = text.split_once(' ').expect("a schema's line and a payload");
                let schemas = self.read("schemas");
                let schema = schemas.lines().nth(line.parse::<usize>().unwrap() - 1).expect("a schema");
                format!(r#"{{"schema":{schema},"payload":{payload}}}"#).into()
            }
            Encoding::Avro | Encoding::Tuned => BASE64_STANDARD.decode(text).unwrap(),
        })
    }

    fn read(self, extension: &str) -> String {
        fs::read_to_string(folder().join(self.name()).with_extension(extension)).unwrap()
    }
}

impl From<&Change> for Record {
    fn from(change: &Change) -> Record {
        let record = change.value.clone().map_or_else(Record::default, Record::raw);
        match &change.key {
            Some(key) => record.key(key.clone()),
            None => record,
        }
    }
}
