//! How a topic's records are decoded and encoded, with every schema file read.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openssl::hash::{MessageDigest, hash};

use crate::config::spec::{Envelope, Framing, Types};
use crate::model::json::{Doc, Kind, Value};
use crate::schema::logical::Time;
use crate::schema::{Language, RecordType};

#[derive(Clone)]
pub struct Decoding {
    pub value: Encoding,
    pub key: Encoding,
    /// Whether the key's encoding was only assumed, so that a key in any other stays as it is.
    pub is_key_assumed: bool,
    pub framing: Framing,
    pub envelope: Envelope,
    pub types: Types,
    pub placeholder: Placeholder,
    pub max_bytes: usize,
}

#[derive(Clone)]
pub enum Encoding {
    Json,
    JsonLines,
    Text,
    Bytes,
    /// A whole number of this many bytes, highest first.
    Integer(usize),
    /// Behind the id of a schema that the registry has.
    Registry(Language),
    File(Language, RecordType),
}

impl Encoding {
    pub fn language(&self) -> Option<Language> {
        match self {
            Self::Registry(language) | Self::File(language, _) => Some(*language),
            Self::Json | Self::JsonLines | Self::Text | Self::Bytes | Self::Integer(_) => None,
        }
    }
}

/// What Debezium writes for a value that the database did not send, in the form that each type of column has.
#[derive(Clone)]
pub struct Placeholder {
    /// For text, binary, an `hstore` as JSON, and a UUID.
    strings: Vec<Vec<u8>>,
    /// For a list of whole numbers.
    bytes: Vec<u8>,
    /// For a list of dates, which those numbers have been read as.
    dates: Doc,
}

impl Placeholder {
    pub const DEFAULT: &str = "__debezium_unavailable_value";

    pub fn new(text: &str) -> Self {
        let mut strings =
            vec![text.into(), STANDARD.encode(text), serde_json::json!({ text: text }).to_string()];
        if let Some(digest) =
            hash(MessageDigest::md5(), text.as_bytes()).ok().and_then(|md5| md5.first_chunk().copied())
        {
            strings.push(uuid::Builder::from_md5_bytes(digest).into_uuid().to_string());
        }
        let mut dates = Doc::default();
        let list = dates.begin_list();
        for byte in text.bytes() {
            Time::Date.put(byte.into(), &mut dates).expect("a day of 1970 is a date");
        }
        dates.end(list);
        Self { strings: strings.into_iter().map(String::into_bytes).collect(), bytes: text.into(), dates }
    }

    #[inline]
    pub fn stands_for(&self, value: Value) -> bool {
        let is_string = |value: Value| self.strings.iter().any(|string| value.is(string));
        match value.kind() {
            Kind::Plain => is_string(value),
            // A long text is not worth unescaping, since an escape takes at most six bytes.
            Kind::Escaped => value.raw().len() <= 6 * (2 * self.bytes.len() + 40) && is_string(value),
            Kind::List if value.raw() == self.dates.text() => true,
            Kind::List if value.items().count() == 1 => value.items().all(|item| self.stands_for(item)),
            Kind::List => {
                value.items().map(Value::integer).eq(self.bytes.iter().map(|byte| Some((*byte).into())))
            }
            Kind::Map => value.pairs().count() == 1 && value.pairs().all(|(key, _)| key.is(&self.bytes)),
            Kind::Null | Kind::True | Kind::False | Kind::Integer | Kind::Float => false,
        }
    }
}

/// How a `kafka` sink writes a key or a value.
#[derive(Clone)]
pub enum Output {
    Text,
    File(RecordType),
    Subject(Subject),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub name: String,
    pub language: Language,
    pub message: Option<String>,
}
