//! Turns a record's value into the text that is bound for a column, or says why it does not fit.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bigdecimal::{BigDecimal, RoundingMode};
use compact_str::{CompactString, ToCompactString};
use jiff::civil::{DateTime, DateTimeRound};
use jiff::tz::Offset;
use jiff::{Timestamp, Unit};

use super::table::{Column, ColumnKind};
use crate::model::json::{Doc, Kind, Value};
use crate::model::{digest, time};

/// A parameter of a statement; `None` is NULL. Binary data is in hex, and a time is in UTC.
pub type Cell = Option<CompactString>;

pub fn cell(column: &Column, value: Value) -> Result<Cell, String> {
    let text = match (column.kind, value.kind()) {
        (_, Kind::Null) => return Ok(None),
        (kind, _) if column.is_array && value.is_list_or_empty_table() => array(kind, value).map(Into::into),
        _ if column.is_array => text_of(value).map(Into::into),
        (ColumnKind::Json, _) => json(value).map(Into::into),
        (kind, _) => text_of(value).and_then(|text| {
            check_choice(column, &text)?;
            convert(kind, &text)
        }),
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
fn text_of(value: Value<'_>) -> Result<Cow<'_, str>, String> {
    let text = match value.string().unwrap_or_else(|| value.raw().into()) {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
    };
    text.ok_or_else(|| "the value is not UTF-8; give binary data as base64".into())
}

/// MySQL would take a number for the place of a choice.
fn check_choice(column: &Column, text: &str) -> Result<(), String> {
    match &column.choices {
        Some(choices) if text.trim().parse::<f64>().is_ok() && !choices.contains(&format!("'{text}'")) => {
            Err(format!("`{text:.60}` is not in {choices:.200}"))
        }
        _ => Ok(()),
    }
}

fn convert(kind: ColumnKind, text: &str) -> Result<CompactString, String> {
    let misfit = |what: &str| format!("`{text:.60}` is not {what}");
    match kind {
        ColumnKind::Boolean => whole_number(text).ok_or_else(|| misfit("true or false")),
        ColumnKind::Integer => whole_number(text).ok_or_else(|| misfit("a whole number of 64 bits")),
        ColumnKind::Bits => whole_number(text)
            .filter(|number| !number.starts_with('-'))
            .ok_or_else(|| misfit("a whole number from 0")),
        ColumnKind::Decimal | ColumnKind::Float if text.trim().parse::<f64>().is_err() => {
            Err(misfit("a number"))
        }
        ColumnKind::Instant | ColumnKind::LocalTime | ColumnKind::Date
            if text.trim_start_matches('-') == "infinity" =>
        {
            Ok(text.into())
        }
        ColumnKind::Instant | ColumnKind::LocalTime => in_utc(text)
            .map(|time| time.to_compact_string())
            .ok_or_else(|| misfit("a time such as 2025-01-31T09:30:00Z")),
        // The day that a time falls on depends on the zone, so only a date at midnight is taken for one.
        ColumnKind::Date => in_utc(text)
            .filter(|time| time.time() == jiff::civil::Time::midnight())
            .map(|time| time.date().to_compact_string())
            .ok_or_else(|| {
                misfit("a date such as 2025-01-31; the filter date('%Y-%m-%d', 'Europe/Oslo') gives a time's")
            }),
        ColumnKind::Time if !text.contains(':') => Err(misfit("a time of day such as 09:30:00")),
        ColumnKind::Binary => {
            let bytes = STANDARD.decode(text).map_err(|_| misfit("base64, which a binary column takes"))?;
            Ok(digest::hex(&bytes).into())
        }
        _ => Ok(text.into()),
    }
}

/// MySQL would round a fraction without a word, so it is refused here.
fn whole_number(text: &str) -> Option<CompactString> {
    // Most numbers are spelled as they will be sent, and too short to be out of range.
    if (1..19).contains(&text.len())
        && !text.starts_with('0')
        && text.bytes().all(|byte| byte.is_ascii_digit())
    {
        return Some(text.into());
    }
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
    (i64::MIN.into()..=u64::MAX.into()).contains(&number).then(|| number.to_compact_string())
}

/// A number counts from 1970, in the unit that its size suggests. The servers would guess at other spellings,
/// and drop an offset or take a date for a number.
fn in_utc(text: &str) -> Option<DateTime> {
    let text = text.trim().replace(" +", "+").replace(" -", "-").replace(" UTC", "Z");
    let instant = match text.parse::<f64>() {
        Ok(_) => time::of_number(&text)?,
        Err(_) => match text.parse::<Timestamp>() {
            Ok(instant) => instant,
            Err(_) => return text.parse().ok(),
        },
    };
    Some(Offset::UTC.to_datetime(instant))
}

/// Rounds a key as its column would, so that a later write or a deletion finds the same row.
pub fn round_key(column: &Column, text: &str) -> Option<CompactString> {
    let scale = column.scale?;
    if column.kind == ColumnKind::Decimal {
        let number = text
            .trim()
            .parse::<BigDecimal>()
            .ok()
            .filter(|number| number.fractional_digit_count().abs() < 2_000)?;
        return Some(number.with_scale_round(scale.into(), RoundingMode::HalfUp).to_plain_string().into());
    }
    let unit = 10_i64.pow(9 - scale.clamp(0, 6) as u32);
    let rounding = match unit {
        1_000_000_000 => DateTimeRound::new().smallest(Unit::Second),
        1_000_000.. => DateTimeRound::new().smallest(Unit::Millisecond).increment(unit / 1_000_000),
        _ => DateTimeRound::new().smallest(Unit::Microsecond).increment(unit / 1_000),
    };
    Some(text.parse::<DateTime>().ok()?.round(rounding).ok()?.to_compact_string())
}

/// A string that holds a map or a list is taken as that, since change events and templates give JSON as text.
fn json(value: Value) -> Result<String, String> {
    let holds_json =
        |text: &[u8]| Doc::parsed(text).is_ok_and(|doc| matches!(doc.root().kind(), Kind::Map | Kind::List));
    match value.string() {
        Some(text) if !holds_json(&text) => {
            text_of(value).map(|text| serde_json::Value::from(text).to_string())
        }
        _ => text_of(value).map(Into::into),
    }
}

/// A list, as PostgreSQL writes an array.
fn array(kind: ColumnKind, list: Value) -> Result<String, String> {
    let item = |item: Value| {
        let text = match (kind, item.kind()) {
            (_, Kind::Null) => return Ok("NULL".into()),
            (ColumnKind::Json, _) => json(item)?,
            (_, Kind::List) => return array(kind, item),
            (ColumnKind::Binary, _) => format!("\\x{}", convert(kind, &text_of(item)?)?),
            _ => convert(kind, &text_of(item)?)?.into(),
        };
        Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
    };
    Ok(format!("{{{}}}", list.items().map(item).collect::<Result<Vec<String>, String>>()?.join(",")))
}
