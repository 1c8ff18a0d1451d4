//! Avro and Protobuf values: their framing, and the errors that say what a value is where it is neither.

use super::{Decoder, Undecoded};
use crate::config::spec::{Envelope, Framing};
use crate::model::json::Doc;
use crate::schema::{Language, ReadOptions, RecordType, unframe};

/// `prefix` is what the names of the settings start with: nothing, or `key_`.
impl Decoder<'_> {
    fn options(&self) -> ReadOptions {
        // A column that has become NULL must be seen, for `hset` to remove its field.
        ReadOptions {
            max_bytes: self.decoding.max_bytes,
            unset_is_null: self.decoding.envelope == Envelope::Debezium,
        }
    }

    #[inline]
    pub(super) fn read_by_id(
        &self,
        language: Language,
        prefix: &str,
        bytes: &[u8],
        doc: &mut Doc,
    ) -> Result<(), Undecoded> {
        let Some((id, body)) = unframe(bytes) else {
            return Err(explain_unframed(language, prefix, bytes).into());
        };
        let schema = self.schemas.get(id, self.now)?;
        if let Some(other) = schema.language().filter(|other| *other != language) {
            return Err(format!(
                "schema {id} is {other}, not {language}; set `{prefix}format: {}`",
                other.format()
            )
            .into());
        }
        schema
            .read_framed(body, self.options(), doc)
            .map_err(|why| format!("it does not fit schema {id}: {why}").into())
    }

    pub(super) fn read_by_file(
        &self,
        (language, record_type): (Language, &RecordType),
        prefix: &str,
        bytes: &[u8],
        doc: &mut Doc,
    ) -> Result<(), String> {
        let is_framed = self.decoding.framing == Framing::Confluent;
        let read = match unframe(bytes) {
            Some((_, rest)) if is_framed => {
                record_type.skip_indexes(rest).and_then(|body| record_type.read(body, self.options(), doc))
            }
            None if is_framed => return Err(super::NOT_FRAMED.into()),
            _ => record_type.read(bytes, self.options(), doc),
        };
        read.map_err(|why| {
            if is_json(bytes) {
                return describe_json(language, prefix);
            }
            let may_be_framed = !is_framed && unframe(bytes).is_some();
            let hint = if may_be_framed {
                "; if it has a schema registry's prefix, set `framing: confluent`"
            } else {
                ""
            };
            format!("it does not fit the {language} schema in `{prefix}schema`: {why}{hint}")
        })
    }
}

fn is_json(bytes: &[u8]) -> bool {
    matches!(bytes.trim_ascii_start(), [b'{' | b'[' | b'"', ..]) && Doc::parsed(bytes).is_ok()
}

fn describe_json(language: Language, prefix: &str) -> String {
    format!("it is JSON, not {language}; set `{prefix}format: json`")
}

#[cold]
fn explain_unframed(language: Language, prefix: &str, bytes: &[u8]) -> String {
    if is_json(bytes) {
        return describe_json(language, prefix);
    }
    format!(
        "it does not start with a schema registry's prefix, a zero byte and a schema's id; for {language} without \
         one, name the schema's file with `{prefix}schema`"
    )
}
