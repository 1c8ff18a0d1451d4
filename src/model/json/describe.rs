//! Says in words what a record is, for the errors of those who expected something else.

use super::{Kind, Value};

const FIELDS_SHOWN: usize = 12;

impl Value<'_> {
    /// For a record that is still wrapped in something: what that is, and the setting that unwraps it.
    pub fn describe_wrapping(self) -> Option<&'static str> {
        let holds_json = |text: &[u8]| matches!(text.trim_ascii_start(), [b'{' | b'[', ..]);
        let is_change_event =
            |value: Value| [&b"op"[..], b"after", b"source"].iter().all(|key| value.get(key).is_some());
        if self.kind() == Kind::List {
            Some("the record is a list; to read each item as a record, set `split: \".\"` on the source")
        } else if self.string().is_some_and(|text| holds_json(&text)) {
            Some("the record is a string with JSON inside; set `envelope: json_string` on the source")
        } else if is_change_event(self) || self.get(b"payload").is_some_and(is_change_event) {
            Some("the record is a change event; to read its row, set `envelope: debezium` on the source")
        } else if self.get(b"schema").is_some() && self.get(b"payload").is_some() {
            Some(
                "the record has Kafka Connect's `schema` and `payload`; set `envelope: connect` on the source",
            )
        } else {
            None
        }
    }

    /// Completes a sentence about this value: `has the fields a, b`, or `is a number`.
    pub fn describe_fields(self) -> String {
        if self.kind() != Kind::Map {
            return format!("is {}", self.type_name());
        }
        let name = |(key, _): (Value, Value)| format!("`{:.40}`", String::from_utf8_lossy(key.raw()));
        let names: Vec<_> = self.pairs().take(FIELDS_SHOWN).map(name).collect();
        match self.pairs().count() - names.len() {
            _ if names.is_empty() => "has no fields".into(),
            0 => format!("has the fields {}", names.join(", ")),
            more => format!("has the fields {} and {more} more", names.join(", ")),
        }
    }

    /// Names the first string in a list or map that is not UTF-8.
    #[cold]
    pub(super) fn describe_binary(self) -> String {
        let is_binary = |value: &Value| str::from_utf8(value.raw()).is_err();
        let (mut path, mut inner) = (String::new(), self);
        loop {
            if let Some((index, item)) = inner.items().enumerate().find(|(_, item)| is_binary(item)) {
                path += &format!("[{index}]");
                inner = item;
            } else if let Some((key, value)) =
                inner.pairs().find(|(key, value)| is_binary(key) || is_binary(value))
            {
                path += &format!(".{}", String::from_utf8_lossy(key.raw()));
                inner = value;
            } else {
                break;
            }
        }
        format!(
            "has a string that is not UTF-8 in the field `{field:.200}`, which JSON cannot carry; write that field by \
             itself, as in `value: \"{{{{ {field:.200} }}}}\"`; or in Lua, cut text with utf8.offset, and encode bytes \
             with etl.base64",
            field = path.trim_start_matches('.')
        )
    }
}
