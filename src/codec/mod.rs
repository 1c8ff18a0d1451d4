//! Turns the bytes of a Kafka record into documents. Sources and topic tables both decode here.

mod connect;
pub mod event_time;
mod json;

use crate::config::spec::{Envelope, Format, Framing, Source};
use crate::model::json::{Doc, Kind};
use crate::model::units::show_size;

#[derive(Clone, Copy)]
pub struct Decoder {
    format: Format,
    framing: Framing,
    envelope: Envelope,
    max_bytes: usize,
}

impl Decoder {
    /// For the rows of a topic table, whose size the table itself limits.
    pub const TABLE: Self =
        Self { format: Format::Json, framing: Framing::None, envelope: Envelope::None, max_bytes: usize::MAX };

    #[inline]
    pub fn of(source: &Source) -> Self {
        Self {
            format: source.format,
            framing: source.framing,
            envelope: source.envelope,
            max_bytes: source.max_record.0,
        }
    }

    /// Checks a value's size, and takes its framing off.
    #[inline]
    pub fn body(self, value: &[u8]) -> Result<&[u8], String> {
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
    pub fn decode(self, body: &[u8], doc: &mut Doc) -> Result<Decoded, String> {
        match self.format {
            Format::Json | Format::JsonLines => json::decode(body, doc)?,
            Format::Text => {
                let text = str::from_utf8(body).map_err(|error| format!("not text: {error}; set `format: bytes`"))?;
                doc.wrap("value", text.trim_start_matches('\u{feff}').as_bytes());
            }
            Format::Bytes => doc.wrap("value", body),
        }
        match self.envelope {
            Envelope::None => Ok(Decoded::Record),
            Envelope::JsonString => json::unwrap_string(doc).map(|()| Decoded::Record),
            Envelope::Connect => connect::unwrap(doc),
        }
    }

    /// Reads a tombstone's key as the record of its deletion.
    pub fn decode_key(self, key: &[u8], doc: &mut Doc) {
        let is_json = doc.parse(self.body(key).unwrap_or(key)).is_ok();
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
