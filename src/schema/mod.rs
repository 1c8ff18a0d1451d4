//! Avro and Protobuf: schemas, and values that are read into documents or written from them.
//!
//! Libraries parse the schemas. Values are read here, straight into a [`Doc`], because the libraries' value
//! trees cost an allocation for each field and set no limit on what a small value may grow into.

mod avro;
mod bytes;
mod fault;
pub mod logical;
mod protobuf;

use std::fmt;
use std::sync::Arc;

pub use protobuf::{Imports, is_like_a_framed_message};

use crate::model::json::{Doc, Value};
use fault::Fault;

/// The number by which a registry knows a schema.
pub type SchemaId = u32;

/// The most that the text of one schema may have.
pub const MAX_SCHEMA_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Language {
    Avro,
    Protobuf,
}

impl Language {
    /// The `format` that reads it.
    pub fn format(self) -> &'static str {
        match self {
            Self::Avro => "avro",
            Self::Protobuf => "protobuf",
        }
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

pub enum Schema {
    Avro(avro::Schema),
    Protobuf(protobuf::Schema),
    /// Takes the place of a registry's schema in `etl test` and `etl preview`. Its values are JSON.
    StandIn,
}

/// A schema, or why no record can be read with its id.
pub type Registered = Result<Arc<Schema>, String>;

#[derive(Clone, Copy)]
pub struct ReadOptions {
    /// The most JSON that one value may become.
    pub max_bytes: usize,
    /// Whether a Protobuf field that is not set is null, and not absent.
    pub unset_is_null: bool,
}

/// Splits the schema registry's prefix off a value.
#[inline]
pub fn unframe(value: &[u8]) -> Option<(SchemaId, &[u8])> {
    let ([0, id @ ..], rest) = value.split_first_chunk::<5>()? else { return None };
    Some((SchemaId::from_be_bytes(*id), rest))
}

impl Schema {
    /// The id under which values name [`Self::StandIn`].
    pub const STAND_IN_ID: SchemaId = SchemaId::MAX;

    /// `references` are the schemas that define the names which `text` uses.
    pub fn avro(text: &str, references: &[&str]) -> Result<Self, String> {
        avro::Schema::parse(text, references).map(Self::Avro)
    }

    /// `name` is that of the file to start from, which `imports` must have too.
    pub fn protobuf(name: &str, imports: Imports) -> Result<Self, String> {
        protobuf::Schema::parse(name, imports).map(Self::Protobuf)
    }

    pub fn descriptor_set(bytes: &[u8]) -> Result<Self, String> {
        protobuf::Schema::from_descriptor_set(bytes).map(Self::Protobuf)
    }

    /// Gives `None` for a schema that stands in for either language.
    pub fn language(&self) -> Option<Language> {
        match self {
            Self::Avro(_) => Some(Language::Avro),
            Self::Protobuf(_) => Some(Language::Protobuf),
            Self::StandIn => None,
        }
    }

    /// Reads what follows the schema's id in a framed value.
    #[inline]
    pub fn read_framed(&self, bytes: &[u8], options: ReadOptions, doc: &mut Doc) -> Result<(), String> {
        let (root, body) = match self {
            Self::Protobuf(schema) => schema.find_by_indexes(bytes)?,
            Self::Avro(_) | Self::StandIn => (0, bytes),
        };
        self.read(root, body, options, doc)
    }

    #[inline]
    fn read(&self, root: usize, body: &[u8], options: ReadOptions, doc: &mut Doc) -> Result<(), String> {
        doc.clear();
        match self {
            Self::Avro(schema) => avro::read(schema, body, options, doc).map_err(Fault::describe),
            Self::Protobuf(schema) => {
                protobuf::read(schema, root, body, options, doc).map_err(Fault::describe)
            }
            Self::StandIn => doc.parse(body).map_err(|error| format!("not JSON: {error}")),
        }
    }
}

/// One type of a schema: the one that a sink writes, or that a source with a schema file reads.
#[derive(Clone)]
pub struct RecordType {
    schema: Arc<Schema>,
    /// Which of a Protobuf schema's messages it is.
    root: usize,
    /// What is written before each value.
    prefix: Vec<u8>,
}

impl RecordType {
    /// `message` names a Protobuf message, and may be left out where the file has only one.
    pub fn new(schema: Arc<Schema>, message: Option<&str>) -> Result<Self, String> {
        let root = match (&*schema, message) {
            (Schema::Protobuf(schema), _) => schema.find_by_name(message)?,
            (Schema::Avro(_), Some(_)) => return Err("`message` is for Protobuf, and this is Avro".into()),
            (Schema::Avro(_) | Schema::StandIn, _) => 0,
        };
        Ok(Self { schema, root, prefix: Vec::new() })
    }

    /// Writes JSON behind the id of [`Schema::StandIn`].
    pub fn stand_in() -> Self {
        let prefix = [&[0][..], &Schema::STAND_IN_ID.to_be_bytes()].concat();
        Self { schema: Schema::StandIn.into(), root: 0, prefix }
    }

    /// The same type, written behind the schema registry's prefix.
    pub fn framed(self, id: SchemaId) -> Result<Self, String> {
        let mut prefix = [&[0][..], &id.to_be_bytes()].concat();
        if let Schema::Protobuf(schema) = &*self.schema {
            schema.write_indexes(self.root, &mut prefix)?;
        }
        Ok(Self { prefix, ..self })
    }

    /// Takes off what a framed value has between its schema's id and its body.
    pub fn skip_indexes<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8], String> {
        match &*self.schema {
            Schema::Protobuf(_) => protobuf::read_indexes(bytes).map(|(_, body)| body),
            Schema::Avro(_) | Schema::StandIn => Ok(bytes),
        }
    }

    /// Reads a value that has no prefix.
    #[inline]
    pub fn read(&self, body: &[u8], options: ReadOptions, doc: &mut Doc) -> Result<(), String> {
        self.schema.read(self.root, body, options, doc)
    }

    /// Reads what [`Self::write`] gave.
    pub fn read_back(&self, written: &[u8]) -> Result<Doc, String> {
        let body = written.strip_prefix(&*self.prefix).ok_or("it was written with another schema")?;
        let mut doc = Doc::default();
        self.read(body, ReadOptions { max_bytes: 256 << 20, unset_is_null: false }, &mut doc)?;
        Ok(doc)
    }

    /// Takes each type in the form in which it would be read.
    pub fn write(&self, value: Value) -> Result<Vec<u8>, String> {
        let mut out = self.prefix.clone();
        match &*self.schema {
            Schema::Avro(schema) => avro::write(schema, value, &mut out).map_err(Fault::describe)?,
            Schema::Protobuf(schema) => {
                protobuf::write(schema, self.root, value, &mut out).map_err(Fault::describe)?
            }
            Schema::StandIn => out.extend_from_slice(value.to_doc().text()),
        }
        Ok(out)
    }
}
