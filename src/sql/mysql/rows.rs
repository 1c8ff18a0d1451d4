//! Values as MySQL's protocol has them, to and from those of records.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bigdecimal::BigDecimal;
use mysql_async::Value;

use crate::model::json::Doc;
use crate::sql::table::{Column, ColumnKind};
use crate::sql::values::Cell;

/// A whole number is sent as one, since the server compares text with a number as floats.
pub fn parameter((column, cell): (&Column, &Cell)) -> Value {
    let Some(text) = cell else { return Value::NULL };
    let number = || text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::UInt)).ok();
    let is_whole = matches!(column.kind, ColumnKind::Integer | ColumnKind::Boolean | ColumnKind::Bits);
    is_whole.then(number).flatten().unwrap_or_else(|| text.as_str().into())
}

/// For the text and the whole numbers of `etl`'s own queries.
pub fn text(value: &Value) -> String {
    match value {
        Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        _ => String::new(),
    }
}

/// Makes `doc` the map of a row's columns.
pub fn to_json<'a>(columns: impl Iterator<Item = (&'a str, ColumnKind)>, values: &[Value], doc: &mut Doc) {
    doc.clear();
    let map = doc.begin_map();
    for ((name, kind), value) in columns.zip(values) {
        doc.key(name.as_bytes());
        put(kind, value, doc);
    }
    doc.end(map);
}

fn put(kind: ColumnKind, value: &Value, doc: &mut Doc) {
    match *value {
        Value::NULL => doc.null(),
        Value::Int(number @ (0 | 1)) if kind == ColumnKind::Boolean => doc.boolean(number == 1),
        Value::Int(number) => doc.integer(number),
        Value::UInt(number) => doc.integer(number),
        Value::Float(number) => doc.float_or_null(number),
        Value::Double(number) => doc.float_or_null(number),
        Value::Date(year, month, day, hour, minute, second, micros) => {
            let mut text = format!("{year:04}-{month:02}-{day:02}");
            if kind != ColumnKind::Date {
                let zone = if kind == ColumnKind::Instant { "Z" } else { "" };
                text += &format!("T{}{zone}", clock(hour.into(), minute, second, micros));
            }
            doc.string(text.as_bytes());
        }
        Value::Time(is_negative, days, hours, minutes, seconds, micros) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, 24 * days + u32::from(hours));
            doc.string(format!("{sign}{}", clock(hours, minutes, seconds, micros)).as_bytes());
        }
        Value::Bytes(ref bytes) => put_bytes(kind, bytes, doc),
    }
}

fn clock(hours: u32, minutes: u8, seconds: u8, micros: u32) -> String {
    let fraction = format!(".{micros:06}");
    format!("{hours:02}:{minutes:02}:{seconds:02}{}", fraction.trim_end_matches('0').trim_end_matches('.'))
}

fn put_bytes(kind: ColumnKind, bytes: &[u8], doc: &mut Doc) {
    match kind {
        ColumnKind::Boolean => doc.boolean(bytes != [0]),
        ColumnKind::Bits => doc.integer(bytes.iter().fold(0, |bits: u64, byte| bits << 8 | u64::from(*byte))),
        ColumnKind::Binary => doc.string(STANDARD.encode(bytes).as_bytes()),
        // It is parsed, since `ZEROFILL` puts zeros in front that JSON does not allow.
        ColumnKind::Decimal => match BigDecimal::parse_bytes(bytes, 10) {
            Some(number) => doc.decimal(&number.to_plain_string()),
            None => doc.string(bytes),
        },
        ColumnKind::Json => match Doc::parsed(bytes) {
            Ok(json) => doc.value(json.root()),
            Err(_) => doc.string(bytes),
        },
        _ => doc.string(bytes),
    }
}
