//! Turns a record that is given by hand into the bytes that its topic would hold.

use super::stored::rendered;
use crate::config::plan::{Decoding, Encoding};
use crate::config::spec::Framing;
use crate::model::json::{Kind, Value};
use crate::schema::RecordType;

/// Text as it would arrive in a source of JSON, text or bytes.
pub fn framed(decoding: &Decoding, text: &[u8]) -> Vec<u8> {
    let prefix: &[u8] = if decoding.framing == Framing::Confluent { &[0, 0, 0, 0, 1] } else { &[] };
    [prefix, text].concat()
}

pub fn value(decoding: &Decoding, value: Value) -> Result<Vec<u8>, String> {
    match &decoding.value {
        Encoding::Json | Encoding::JsonLines => Ok(framed(decoding, value.to_doc().text())),
        Encoding::Text | Encoding::Bytes | Encoding::Integer(_) => Ok(framed(decoding, &rendered(value))),
        binary => {
            with_schema(decoding, binary, value).map_err(|why| format!("it does not fit `schema`: {why}"))
        }
    }
}

pub fn key(decoding: &Decoding, key: Value) -> Result<Vec<u8>, String> {
    let text = rendered(key);
    // YAML's users write a JSON key both as a map and in quotes.
    let is_quoted_json = key.kind() != Kind::Map && text.starts_with(b"{");
    match &decoding.key {
        Encoding::Integer(width) => {
            let number = key.integer().filter(|number| *width == 8 || i32::try_from(*number).is_ok());
            Ok(number
                .ok_or("its key is not a whole number of the size that `key_format` says")?
                .to_be_bytes()[8 - width..]
                .into())
        }
        Encoding::Text | Encoding::Bytes => Ok(text),
        _ if decoding.is_key_assumed => Ok(text),
        Encoding::Json | Encoding::JsonLines => {
            Ok(if is_quoted_json { text } else { key.to_doc().text().into() })
        }
        binary => with_schema(decoding, binary, key)
            .map_err(|why| format!("its key does not fit `key_schema`: {why}")),
    }
}

fn with_schema(decoding: &Decoding, encoding: &Encoding, value: Value) -> Result<Vec<u8>, String> {
    match encoding {
        Encoding::File(_, record_type) if decoding.framing == Framing::Confluent => {
            record_type.clone().framed(1)?.write(value)
        }
        Encoding::File(_, record_type) => record_type.write(value),
        _ => RecordType::stand_in().write(value),
    }
}
