//! JSON values, and the errors that say what a value is where it is not JSON.

use crate::model::json::{Doc, JsonError};
use crate::schema::{is_like_a_framed_message, unframe};

/// `prefix` is what the names of the settings start with: nothing, or `key_`.
#[inline]
pub fn decode(body: &[u8], prefix: &str, doc: &mut Doc) -> Result<(), String> {
    doc.parse(body).map_err(|error| explain(body, prefix, &error))
}

#[cold]
fn explain(body: &[u8], prefix: &str, error: &JsonError) -> String {
    if let Some((id, rest)) = unframe(body) {
        let (likely, other) =
            if is_like_a_framed_message(rest) { ("protobuf", "avro") } else { ("avro", "protobuf") };
        return if matches!(rest, [b'{' | b'[', ..]) && Doc::parsed(rest).is_ok() {
            "not JSON: it starts like a schema-registry record, which a source reads with `framing: confluent`".into()
        } else {
            format!(
                "not JSON: it is a schema-registry record of schema {id}; set `{prefix}format: {likely}` (or \
                 `{prefix}format: {other}`, if that is the schema's type), and `schema_registry`"
            )
        };
    }
    let starts_a_line = |at: usize| body[..at].trim_ascii_end().len() < at && body[..at].contains(&b'\n');
    match body {
        [] => "the value is empty, which is neither JSON nor a tombstone".into(),
        _ if error.rest_at().is_some_and(starts_a_line) => {
            format!("not JSON: {error}; for one event on each line, set `format: json_lines`")
        }
        _ => format!("not JSON: {error}"),
    }
}

/// Replaces a JSON string with the JSON inside it. Any other value is the record already.
pub fn unwrap_string(doc: &mut Doc) -> Result<(), String> {
    let Some(inner) = doc.root().string().map(Vec::from) else { return Ok(()) };
    doc.parse(&inner).map_err(|error| format!("the string does not hold JSON: {error}"))
}
