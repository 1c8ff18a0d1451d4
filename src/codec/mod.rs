//! Turns the bytes of a Kafka record into documents. Sources and topic tables both decode here.

mod binary;
mod connect;
mod debezium;
pub mod event_time;
mod json;
mod schemas;

pub use schemas::Schemas;

use crate::config::plan::{Decoding, Encoding};
use crate::config::spec::{Envelope, Framing};
use crate::model::change::Change;
use crate::model::json::{Doc, Kind};
use crate::model::units::show_size;
use crate::model::{Key, WallTime};
use crate::schema::{SchemaId, unframe};

const NOT_FRAMED: &str = "the value does not start with the five bytes that `framing: confluent` expects";

/// What a value turned out to be.
pub enum Decoded {
    Record,
    /// An envelope around nothing, which stands for a null value.
    Tombstone,
    /// The record is a row, to which this happened.
    Change(Change),
    Truncate {
        table: Vec<u8>,
    },
    /// A connector's own message, which is about no row.
    Heartbeat,
}

pub enum Undecoded {
    /// Not yet: fetch this schema, and offer the record again.
    Lacks(SchemaId),
    Bad(String),
}

impl From<String> for Undecoded {
    fn from(why: String) -> Self {
        Self::Bad(why)
    }
}

impl From<&str> for Undecoded {
    fn from(why: &str) -> Self {
        Self::Bad(why.into())
    }
}

/// Reusing these reuses their memory.
#[derive(Default)]
pub struct Buffers {
    /// What was last decoded.
    pub doc: Doc,
    spare: Doc,
}

#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    pub decoding: &'a Decoding,
    pub schemas: &'a Schemas,
    pub now: WallTime,
}

impl Decoder<'_> {
    /// The key as `@key` gives it: a decoded one is its JSON, or its text if it is a string.
    #[inline]
    pub fn key(&self, key: Option<&[u8]>, buffers: &mut Buffers) -> Result<Option<Key>, Undecoded> {
        match key {
            Some(key) if !matches!(self.decoding.key, Encoding::Text) => self.decoded_key(key, buffers),
            _ => Ok(key.map(Key::from_slice)),
        }
    }

    fn decoded_key(&self, key: &[u8], buffers: &mut Buffers) -> Result<Option<Key>, Undecoded> {
        let Decoding { key: encoding, is_key_assumed, framing, envelope, types, .. } = self.decoding;
        let Buffers { doc, spare } = buffers;
        let framed = unframe(key).map(|(_, rest)| rest);
        // Keys and values have a converter each, and many connectors write only their values as Avro.
        let encoding = if *is_key_assumed && framed.is_none() { &Encoding::Json } else { encoding };
        let is_json = matches!(encoding, Encoding::Json);
        let bytes = framed.filter(|_| is_json && *framing == Framing::Confluent).unwrap_or(key);
        let in_key = |why| Undecoded::Bad(format!("the key: {why}"));
        match self.read(encoding, "key_", bytes, doc) {
            Ok(()) => {}
            Err(Undecoded::Bad(_)) if *is_key_assumed && is_json => return Ok(Some(Key::from_slice(key))),
            Err(Undecoded::Bad(why)) => return Err(in_key(why)),
            Err(lacks) => return Err(lacks),
        }
        let may_be_wrapped = is_json && matches!(envelope, Envelope::Connect | Envelope::Debezium);
        if may_be_wrapped && !connect::unwrap(doc, spare, self.decoding.max_bytes).map_err(in_key)?
            || doc.root().is_null()
        {
            return Ok(None);
        }
        if !types.is_empty() {
            connect::apply_types(types, doc, spare, self.decoding.max_bytes).map_err(in_key)?;
        }
        Ok(Some(Key::from_slice(&doc.root().string().unwrap_or(doc.root().raw().into()))))
    }

    /// Checks a value's size, and takes off a prefix whose id is of no use.
    #[inline]
    pub fn body<'b>(&self, value: &'b [u8]) -> Result<&'b [u8], String> {
        let Decoding { max_bytes, framing, value: encoding, .. } = self.decoding;
        if value.len() > *max_bytes {
            return Err(format!("the value is larger than max_record ({})", show_size(*max_bytes)));
        }
        if *framing == Framing::None || encoding.language().is_some() {
            return Ok(value);
        }
        unframe(value).map(|(_, rest)| rest).ok_or_else(|| NOT_FRAMED.into())
    }

    /// The lines of a body that holds one document on each.
    pub fn lines<'b>(&self, body: &'b [u8]) -> Option<impl Iterator<Item = &'b [u8]> + Clone + use<'b>> {
        let lines = body.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        matches!(self.decoding.value, Encoding::JsonLines).then_some(lines)
    }

    /// Reads a body, or one of its lines. `key` is what [`Self::key`] gave.
    #[inline]
    pub fn decode(
        &self,
        body: &[u8],
        key: Option<&[u8]>,
        buffers: &mut Buffers,
    ) -> Result<Decoded, Undecoded> {
        self.read(&self.decoding.value, "", body, &mut buffers.doc)?;
        if self.decoding.envelope == Envelope::None && self.decoding.types.is_empty() {
            return Ok(Decoded::Record);
        }
        Ok(self.unwrap(key, buffers)?)
    }

    #[inline]
    fn read(&self, encoding: &Encoding, prefix: &str, bytes: &[u8], doc: &mut Doc) -> Result<(), Undecoded> {
        match encoding {
            Encoding::Json | Encoding::JsonLines => json::decode(bytes, prefix, doc)?,
            Encoding::Registry(language) => self.read_by_id(*language, prefix, bytes, doc)?,
            Encoding::File(language, record_type) => {
                self.read_by_file((*language, record_type), prefix, bytes, doc)?
            }
            Encoding::Text => {
                let text = str::from_utf8(bytes)
                    .map_err(|error| format!("not text: {error}; set `format: bytes`"))?;
                doc.wrap("value", text.trim_start_matches('\u{feff}').as_bytes());
            }
            Encoding::Bytes => doc.wrap("value", bytes),
            Encoding::Integer(width) => {
                if bytes.len() != *width {
                    return Err(
                        format!("it has {} bytes, where `key_format` expects {width}", bytes.len()).into()
                    );
                }
                let sign = if bytes[0] >= 0x80 { -1 } else { 0 };
                doc.clear();
                doc.integer(bytes.iter().fold(sign, |number: i64, byte| number << 8 | i64::from(*byte)));
            }
        }
        Ok(())
    }

    fn unwrap(&self, key: Option<&[u8]>, Buffers { doc, spare }: &mut Buffers) -> Result<Decoded, String> {
        let Decoding { envelope, value, placeholder, types, .. } = self.decoding;
        let may_be_wrapped =
            matches!(envelope, Envelope::Connect | Envelope::Debezium) && value.language().is_none();
        if may_be_wrapped && !connect::unwrap(doc, spare, self.decoding.max_bytes)? {
            return Ok(Decoded::Tombstone);
        }
        let decoded = match envelope {
            Envelope::None | Envelope::Connect => Decoded::Record,
            Envelope::JsonString => json::unwrap_string(doc).map(|()| Decoded::Record)?,
            Envelope::Debezium if doc.root().is_null() => Decoded::Tombstone,
            Envelope::Debezium => debezium::unwrap(doc, spare, key, placeholder)?,
        };
        if !types.is_empty() && matches!(decoded, Decoded::Record | Decoded::Change(_)) {
            connect::apply_types(types, doc, spare, self.decoding.max_bytes)?;
        }
        Ok(decoded)
    }

    /// Makes the record of a tombstone's deletion. `key` is what [`Self::key`] gave.
    pub fn deletion(&self, key: &[u8], Buffers { doc, spare }: &mut Buffers) {
        let is_framed = self.decoding.framing == Framing::Confluent;
        let is_json = doc.parse(unframe(key).filter(|_| is_framed).map_or(key, |(_, rest)| rest)).is_ok();
        if is_json && self.decoding.envelope == Envelope::Connect {
            // A key that is not wrapped, or cannot be unwrapped, stands as it is.
            let _ = connect::unwrap(doc, spare, self.decoding.max_bytes);
        }
        if !is_json || doc.root().kind() != Kind::Map {
            doc.wrap("key", key);
        }
    }

    /// A record as a person would want to read it.
    pub fn describe(&self, key: Option<&[u8]>, value: &[u8]) -> Result<String, Undecoded> {
        let buffers = &mut Buffers::default();
        let (key, body) = (self.key(key, buffers)?, self.body(value)?);
        let body = self.lines(body).and_then(|mut lines| lines.next()).unwrap_or(body);
        let decoded = self.decode(body, key.as_deref(), buffers)?;
        let record = String::from_utf8_lossy(buffers.doc.text());
        Ok(match decoded {
            Decoded::Record => record.into(),
            Decoded::Change(change) => format!("{} {record}", change.op.name()),
            Decoded::Tombstone => "a tombstone".into(),
            Decoded::Truncate { table } => format!("a truncate of {}", String::from_utf8_lossy(&table)),
            Decoded::Heartbeat => format!("a heartbeat: {record}"),
        })
    }

    /// A binary value as JSON, with its envelope.
    pub fn as_json(&self, value: &[u8]) -> Result<String, Undecoded> {
        let mut doc = Doc::default();
        self.read(&self.decoding.value, "", value, &mut doc)?;
        Ok(String::from_utf8_lossy(doc.text()).into())
    }
}
