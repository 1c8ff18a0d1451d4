//! Turns the bytes of a Kafka record into documents. Sources and topic tables both decode here.

mod connect;
pub mod event_time;
mod json;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::spec::{Envelope, Format, Framing, Source};
use crate::model::json::{Doc, Kind};
use crate::model::units::show_size;

/// The number by which a value names the schema that it was written with.
pub type SchemaId = u32;
pub type Schema = Arc<[u8]>;
/// The schemas that have been fetched.
pub type Schemas = BTreeMap<SchemaId, Schema>;

/// A value without its framing, and the schema that it needs.
pub struct Body<'a> {
    pub bytes: &'a [u8],
    pub schema: Option<Schema>,
}

/// Why a value has no body to decode.
pub enum Unopened {
    /// Not yet: fetch this schema, and offer the value again.
    Lacks(SchemaId),
    Bad(String),
}

impl From<String> for Unopened {
    fn from(why: String) -> Self {
        Self::Bad(why)
    }
}

#[derive(Clone, Copy)]
pub struct Decoder {
    format: Format,
    framing: Framing,
    envelope: Envelope,
    max_bytes: usize,
}

impl Decoder {
    /// For the rows of a topic table, whose size the table itself limits.
    pub const TABLE: Self = Self {
        format: Format::Json,
        framing: Framing::None,
        envelope: Envelope::None,
        max_bytes: usize::MAX,
    };

    #[inline]
    pub fn of(source: &Source) -> Self {
        Self {
            format: source.format,
            framing: source.framing,
            envelope: source.envelope,
            max_bytes: source.max_record.0,
        }
    }

    /// Checks a value's size, takes its framing off, and finds its schema.
    #[inline]
    pub fn open<'a>(self, value: &'a [u8], schemas: &Schemas) -> Result<Body<'a>, Unopened> {
        let bytes = self.unframed(value)?;
        let schema = self.schema_id(value).map(|id| schemas.get(&id).cloned().ok_or(Unopened::Lacks(id)));
        Ok(Body { bytes, schema: schema.transpose()? })
    }

    /// The schema that a value names, in a format that cannot be read without it.
    #[inline]
    fn schema_id(self, value: &[u8]) -> Option<SchemaId> {
        let needs_schema = match self.format {
            Format::Json | Format::JsonLines | Format::Text | Format::Bytes => false,
            #[cfg(test)]
            Format::Labelled => true,
        };
        match (needs_schema, value) {
            (true, [0, id @ ..]) => id.first_chunk().copied().map(SchemaId::from_be_bytes),
            _ => None,
        }
    }

    #[inline]
    fn unframed(self, value: &[u8]) -> Result<&[u8], String> {
        if value.len() > self.max_bytes {
            return Err(format!("the value is larger than max_record ({})", show_size(self.max_bytes)));
        }
        match (self.framing, value) {
            (Framing::None, _) => Ok(value),
            (Framing::Confluent, [0, _, _, _, _, rest @ ..]) => Ok(rest),
            (Framing::Confluent, _) => {
                Err("the value does not start with the five bytes that `framing: confluent` expects".into())
            }
        }
    }

    /// The lines of a body that holds one document on each.
    pub fn lines(self, body: &[u8]) -> Option<impl Iterator<Item = &[u8]> + Clone> {
        let lines = body.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        (self.format == Format::JsonLines).then_some(lines)
    }

    /// Reads a body, or one of its lines, into `doc`.
    #[inline]
    pub fn decode(self, body: &Body, doc: &mut Doc) -> Result<Decoded, String> {
        match self.format {
            Format::Json | Format::JsonLines => json::decode(body.bytes, doc)?,
            #[cfg(test)]
            Format::Labelled => {
                doc.wrap(&String::from_utf8_lossy(body.schema.as_deref().unwrap_or_default()), body.bytes)
            }
            Format::Text => {
                let text = str::from_utf8(body.bytes)
                    .map_err(|error| format!("not text: {error}; set `format: bytes`"))?;
                doc.wrap("value", text.trim_start_matches('\u{feff}').as_bytes());
            }
            Format::Bytes => doc.wrap("value", body.bytes),
        }
        match self.envelope {
            Envelope::None => Ok(Decoded::Record),
            Envelope::JsonString => json::unwrap_string(doc).map(|()| Decoded::Record),
            Envelope::Connect => connect::unwrap(doc),
        }
    }

    /// Reads a tombstone's key as the record of its deletion.
    pub fn decode_key(self, key: &[u8], doc: &mut Doc) {
        let is_json = doc.parse(self.unframed(key).unwrap_or(key)).is_ok();
        if is_json && self.envelope == Envelope::Connect {
            // A key that is not wrapped, or cannot be unwrapped, stands as it is.
            let _ = connect::unwrap(doc);
        }
        if !is_json || doc.root().kind() != Kind::Map {
            doc.wrap("key", key);
        }
    }
}

pub enum Decoded {
    Record,
    /// An envelope around nothing, which stands for a null value.
    Tombstone,
}
