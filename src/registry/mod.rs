//! The adapter for a schema registry that speaks Confluent's API. It only reads.

mod http;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::config::plan::Subject;
use crate::config::spec::SchemaRegistry;
use crate::schema::{RecordType, Registered, Schema, SchemaId};
use crate::status::{Trouble, Wait};
use http::Client;

const REQUESTS_AT_ONCE: usize = 4;
const MAX_REFERENCES: usize = 500;
/// What a subject's name must not carry into a path as it is.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Registry {
    client: Arc<Client>,
    slots: Semaphore,
    /// An id never changes its meaning.
    known: Mutex<BTreeMap<SchemaId, Arc<Schema>>>,
}

/// A schema as the registry gives it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    id: Option<SchemaId>,
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

fn version_path(subject: &str, version: impl std::fmt::Display) -> String {
    format!("/subjects/{}/versions/{version}", utf8_percent_encode(subject, ESCAPED))
}

impl Registry {
    /// Connects to nothing yet.
    pub fn new(spec: &SchemaRegistry) -> Result<Self, String> {
        let client = Client::new(spec).map_err(|why| format!("schema_registry: {why}"))?;
        Ok(Self { client: client.into(), slots: Semaphore::new(REQUESTS_AT_ONCE), known: Mutex::default() })
    }

    /// How stalls name it.
    pub fn label(&self) -> Arc<str> {
        self.client.what.clone()
    }

    pub async fn subject_count(&self, wait: &Wait) -> Result<usize, Trouble> {
        Ok(self.client.get::<Vec<String>>(wait, "/subjects".into()).await?.unwrap_or_default().len())
    }

    pub async fn schema(&self, wait: &Wait, id: SchemaId) -> Result<Registered, Trouble> {
        if i32::try_from(id).is_err() {
            return Ok(Err(
                "no registry gives so high an id, so the record is damaged or in another format".into()
            ));
        }
        let known = || self.known.lock().get(&id).cloned();
        if let Some(schema) = known() {
            return Ok(Ok(schema));
        }
        let _slot = wait.within(&self.client.what, self.client.limit, self.slots.acquire()).await?;
        if let Some(schema) = known() {
            return Ok(Ok(schema));
        }
        let Some(entry) = self.client.get(wait, format!("/schemas/ids/{id}")).await? else {
            return Ok(Err(format!(
                "it is not in the {}; check that this is the registry which the producer uses",
                self.client.what
            )));
        };
        let schema = self.compile(wait, entry).await?;
        if let Ok(schema) = &schema {
            self.known.lock().insert(id, schema.clone());
        }
        Ok(schema)
    }

    /// The subject's latest version, or why no record can be written with it.
    pub async fn subject(
        &self,
        wait: &Wait,
        subject: &Subject,
    ) -> Result<Result<RecordType, String>, Trouble> {
        let Some(entry) = self.client.get::<Entry>(wait, version_path(&subject.name, "latest")).await? else {
            return Ok(Err(format!(
                "it is not in the {}; register a schema under it, or correct its name",
                self.client.what
            )));
        };
        let id =
            entry.id.ok_or_else(|| self.client.trouble(format!("it gives no id for {}", subject.name)))?;
        Ok(self.compile(wait, entry).await?.and_then(|schema| match schema.language() {
            Some(other) if other != subject.language => {
                Err(format!("its schema is {other}; set the format to `{}`", other.format()))
            }
            _ => RecordType::new(schema, subject.message.as_deref())?.framed(id),
        }))
    }

    /// Fetches all that the entry refers to, and parses it.
    async fn compile(&self, wait: &Wait, entry: Entry) -> Result<Registered, Trouble> {
        // Of two versions of one name, that which is fewer references away counts.
        let mut wanted = VecDeque::from(entry.references.clone().unwrap_or_default());
        let mut texts = BTreeMap::new();
        while let Some(Reference { name, subject, version }) = wanted.pop_front() {
            if texts.contains_key(&name) {
                continue;
            }
            if texts.len() == MAX_REFERENCES {
                return Ok(Err(format!("it refers to more than {MAX_REFERENCES} other schemas")));
            }
            let version = if version < 0 { "latest".into() } else { version.to_string() };
            let Some(found) = self.client.get::<Entry>(wait, version_path(&subject, &version)).await? else {
                return Ok(Err(format!(
                    "it refers to version {version} of {subject:.200}, which the registry lacks"
                )));
            };
            wanted.extend(found.references.unwrap_or_default());
            texts.insert(name, found.schema);
        }
        let parsed = tokio::task::spawn_blocking(move || parse(entry, texts)).await;
        Ok(parsed.unwrap_or_else(|ended| Err(ended.to_string())))
    }
}

fn parse(entry: Entry, mut references: BTreeMap<String, String>) -> Registered {
    const OWN_FILE: &str = "registered schema.proto";
    let schema = match entry.schema_type.as_deref().unwrap_or("AVRO") {
        "AVRO" => Schema::avro(&entry.schema, &references.values().map(String::as_str).collect::<Vec<_>>()),
        "PROTOBUF" => {
            references.insert(OWN_FILE.into(), entry.schema);
            Schema::protobuf(OWN_FILE, Box::new(move |name| Ok(references.get(name).cloned())))
        }
        "JSON" => {
            return Err(
                "it is a JSON Schema; read such records with `format: json` and `framing: confluent`".into(),
            );
        }
        other => return Err(format!("its type, {other:.40}, is neither Avro nor Protobuf")),
    };
    schema.map(Arc::new).map_err(|why| format!("it cannot be parsed: {why}"))
}
