//! Turns a record's value into the text that is bound for a column, or says why it does not fit.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bigdecimal::BigDecimal;
use jiff::Timestamp;
use jiff::tz::Offset;

use super::table::{Column, ColumnKind};
use crate::model::json::{Doc, Kind, Value};

/// A parameter of a statement; `None` is NULL. Binary data is in hex, and a time is in UTC.
pub type Cell = Option<String>;

pub fn cell(column: &Column, value: Value) -> Result<Cell, String> {
    let text = match (column.kind, value.kind()) {
        (_, Kind::Null) => return Ok(None),
        (ColumnKind::Json, _) => json(value),
        (ColumnKind::Array, _) if value.is_list_or_empty_table() => array(value),
        (kind, _) => text_of(value).and_then(|text| convert(kind, text)),
    };
    text.map(Some).map_err(|why| format!("column `{}`: {why}", column.name))
}

/// For a value that a template has already made into text.
pub fn cell_of_text(column: &Column, text: &[u8]) -> Result<Cell, String> {
    let mut doc = Doc::default();
    doc.string(text);
    cell(column, doc.root())
}

/// A string without its quotes, and any other value as it is written, so that a number keeps all its digits.
fn text_of(value: Value) -> Result<String, String> {
    let bytes = value.string().map_or_else(|| value.raw().to_vec(), Into::into);
    String::from_utf8(bytes).map_err(|_| "the value is not UTF-8; give binary data as base64".into())
}

fn convert(kind: ColumnKind, text: String) -> Result<String, String> {
    let misfit = |what: &str| format!("`{text:.60}` is not {what}");
    match kind {
        ColumnKind::Boolean => whole_number(&text).ok_or_else(|| misfit("true or false")),
        ColumnKind::Integer => whole_number(&text).ok_or_else(|| misfit("a whole number of 64 bits")),
        ColumnKind::Bits => whole_number(&text)
            .filter(|number| !number.starts_with('-'))
            .ok_or_else(|| misfit("a whole number from 0")),
        ColumnKind::Decimal | ColumnKind::Float if text.trim().parse::<f64>().is_err() => {
            Err(misfit("a number"))
        }
        ColumnKind::Instant | ColumnKind::LocalTime => in_utc(text),
        ColumnKind::Binary => {
            let bytes = STANDARD.decode(&text).map_err(|_| misfit("base64, which a binary column takes"))?;
            Ok(bytes.iter().fold(String::with_capacity(2 * bytes.len()), |mut hex, byte| {
                let _ = write!(hex, "{byte:02x}");
                hex
            }))
        }
        _ => Ok(text),
    }
}

/// MySQL would round a fraction without a word, so it is refused here.
fn whole_number(text: &str) -> Option<String> {
    let text = text.trim();
    let number = match text.parse::<i128>() {
        Ok(number) => number,
        Err(_) if text.eq_ignore_ascii_case("true") => 1,
        Err(_) if text.eq_ignore_ascii_case("false") => 0,
        Err(_) => {
            // The size is checked first, since an exponent can ask for any number of digits.
            let exact =
                text.parse::<BigDecimal>().ok().filter(|exact| exact.fractional_digit_count().abs() < 100)?;
            exact.is_integer().then(|| exact.with_scale(0).to_plain_string())?.parse().ok()?
        }
    };
    (i64::MIN.into()..=u64::MAX.into()).contains(&number).then(|| itoa::Buffer::new().format(number).into())
}

/// A whole number is in ms since 1970, as `@time` is. A time without an offset is left to the server.
fn in_utc(text: String) -> Result<String, String> {
    let instant = match text.parse::<i64>() {
        Ok(ms) => {
            Timestamp::from_millisecond(ms).map_err(|_| format!("{ms} is not a time in ms since 1970"))?
        }
        Err(_) => match text.parse::<Timestamp>() {
            Ok(instant) => instant,
            Err(_) => return Ok(text),
        },
    };
    Ok(Offset::UTC.to_datetime(instant).to_string())
}

/// A string that holds a map or a list is taken as that, since change events and templates give JSON as text.
fn json(value: Value) -> Result<String, String> {
    let holds_json =
        |text: &[u8]| Doc::parsed(text).is_ok_and(|doc| matches!(doc.root().kind(), Kind::Map | Kind::List));
    match value.string() {
        Some(text) if !holds_json(&text) => {
            text_of(value).map(|text| serde_json::Value::String(text).to_string())
        }
        _ => text_of(value),
    }
}

/// A list, as PostgreSQL writes an array.
fn array(list: Value) -> Result<String, String> {
    let item = |item: Value| match item.kind() {
        Kind::Null => Ok("NULL".into()),
        Kind::List => array(item),
        _ => Ok(format!("\"{}\"", text_of(item)?.replace('\\', "\\\\").replace('"', "\\\""))),
    };
    Ok(format!("{{{}}}", list.items().map(item).collect::<Result<Vec<String>, String>>()?.join(",")))
}
