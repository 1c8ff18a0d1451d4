//! Writes what a test expects and what happened in one form, a line for each write, to be compared.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;

use super::driver::Effect;
use super::stored::rendered;
use crate::model::json::{Doc, Kind, Value};

/// The same value gives the same text: keys are sorted, and numbers have one spelling.
fn canonical(value: Value) -> String {
    match value.kind() {
        Kind::List => format!("[{}]", value.items().map(canonical).collect::<Vec<_>>().join(", ")),
        Kind::Map => {
            let pairs: BTreeMap<_, _> =
                value.pairs().map(|(key, value)| (canonical(key), canonical(value))).collect();
            format!(
                "{{{}}}",
                pairs.iter().map(|(key, value)| format!("{key}: {value}")).collect::<Vec<_>>().join(", ")
            )
        }
        Kind::Plain | Kind::Escaped => format!("{:?}", String::from_utf8_lossy(&rendered(value))),
        Kind::Float => value.number::<f64>().map(|number| number.to_string()).unwrap_or_default(),
        _ => String::from_utf8_lossy(value.raw()).into(),
    }
}

/// A list or a map compares by value; anything else as the text that it is.
fn word(bytes: &[u8]) -> String {
    match Doc::parsed(bytes) {
        Ok(doc) if matches!(doc.root().kind(), Kind::List | Kind::Map) => canonical(doc.root()),
        _ => format!("{:?}", String::from_utf8_lossy(bytes)),
    }
}

fn command(words: impl Iterator<Item = Vec<u8>>) -> String {
    let words = words.enumerate().map(|(at, bytes)| {
        if at == 0 { String::from_utf8_lossy(&bytes).to_uppercase() } else { word(&bytes) }
    });
    format!("[{}]", words.collect::<Vec<_>>().join(", "))
}

fn message(
    topic: &[u8],
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: Option<BTreeMap<String, String>>,
) -> String {
    let [key, value] = [key, value].map(|bytes| bytes.map_or("null".into(), word));
    let headers = headers.map(|headers| {
        headers.iter().map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>().join(", ")
    });
    format!(
        "{{topic: {}, key: {key}, value: {value}{}}}",
        word(topic),
        headers.map_or(String::new(), |headers| format!(", headers: {{{headers}}}"))
    )
}

/// A column's number is compared in all its digits, which a float could not hold.
fn row_write(action: &str, table: &[u8], row: Value) -> String {
    let exact = |value: Value| match value.number::<BigDecimal>() {
        Some(number) if number.fractional_digit_count().abs() < 1_000 => {
            number.normalized().to_plain_string()
        }
        _ => canonical(value),
    };
    let columns: BTreeMap<_, _> = row.pairs().map(|(name, value)| (canonical(name), exact(value))).collect();
    let columns: Vec<_> = columns.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    format!("{{{action}: {}, row: {{{}}}}}", word(table), columns.join(", "))
}

pub fn expected(write: Value) -> String {
    for action in ["insert", "upsert", "delete"] {
        if let Some((table, row)) = write.get(action.as_bytes()).zip(write.get(b"row"))
            && write.pairs().count() == 2
        {
            return row_write(action, &rendered(table), row);
        }
    }
    if write.kind() == Kind::List {
        return command(write.items().map(rendered));
    }
    let is_known =
        |key: Value| ["topic", "key", "value", "headers"].iter().any(|known| key.is(known.as_bytes()));
    if write.kind() != Kind::Map || !write.pairs().all(|(key, _)| is_known(key)) {
        return format!(
            "{} (neither a command nor {{topic, key, value, headers}} nor {{insert, row}})",
            canonical(write)
        );
    }
    let field = |name: &str| write.get(name.as_bytes()).filter(|value| !value.is_null()).map(rendered);
    let headers = write.get(b"headers").map(|headers| {
        headers.pairs().map(|(name, value)| (word(&rendered(name)), word(&rendered(value)))).collect()
    });
    message(&field("topic").unwrap_or_default(), field("key").as_deref(), field("value").as_deref(), headers)
}

/// Headers count only where the test lists them. A dead letter is no write.
pub fn actual(effect: &Effect, with_headers: bool) -> Option<String> {
    match effect {
        Effect::Command { words, .. } => Some(command(words.iter().cloned())),
        Effect::Message(sent) => {
            let headers = with_headers
                .then(|| sent.headers.iter().map(|(name, value)| (word(name), word(value))).collect());
            Some(message(sent.topic.as_bytes(), sent.key.as_deref(), sent.value.as_deref(), headers))
        }
        Effect::Row { action, table, row, .. } => Some(row_write(action, table.as_bytes(), row.root())),
        Effect::Dead(_) => None,
    }
}
