//! Kafka Connect's JSON wrapper, `{schema, payload}`, and the logical types that its schema names.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use jiff::Timestamp;
use jiff::tz::Offset;

use super::Decoded;
use crate::model::json::{Doc, Kind, Value};

/// Bounds on a decimal, far beyond those of any database, so that a small record stays small.
const MAX_SCALE: u64 = 1_000;
const MAX_DECIMAL_BYTES: usize = 1_000;

const SECOND: i128 = 1_000_000_000;
const MILLISECOND: i128 = 1_000_000;
const MICROSECOND: i128 = 1_000;

/// A whole number of units since 1970 or since midnight, each of this many nanoseconds.
enum Logical {
    Decimal,
    Date,
    TimeOfDay(i128),
    Timestamp(i128),
}

fn logical(schema: Value) -> Option<Logical> {
    Some(match schema.get(b"name")?.raw() {
        b"org.apache.kafka.connect.data.Decimal" => Logical::Decimal,
        b"org.apache.kafka.connect.data.Date" | b"io.debezium.time.Date" => Logical::Date,
        b"org.apache.kafka.connect.data.Time" | b"io.debezium.time.Time" => Logical::TimeOfDay(MILLISECOND),
        b"io.debezium.time.MicroTime" => Logical::TimeOfDay(MICROSECOND),
        b"io.debezium.time.NanoTime" => Logical::TimeOfDay(1),
        b"org.apache.kafka.connect.data.Timestamp" | b"io.debezium.time.Timestamp" => {
            Logical::Timestamp(MILLISECOND)
        }
        b"io.debezium.time.MicroTimestamp" => Logical::Timestamp(MICROSECOND),
        b"io.debezium.time.NanoTimestamp" => Logical::Timestamp(1),
        _ => return None,
    })
}

/// Replaces the wrapper with its payload. A record that has no wrapper stays as it is.
pub fn unwrap(doc: &mut Doc) -> Result<Decoded, String> {
    let (Some(schema), Some(payload)) = (doc.root().get(b"schema"), doc.root().get(b"payload")) else {
        return Ok(Decoded::Record);
    };
    if payload.is_null() {
        return Ok(Decoded::Tombstone);
    }
    let mut unwrapped = Doc::default();
    copy(payload, Some(schema), &mut unwrapped)?;
    *doc = unwrapped;
    Ok(Decoded::Record)
}

fn copy(value: Value, schema: Option<Value>, out: &mut Doc) -> Result<(), String> {
    let Some(schema) = schema else {
        out.value(value);
        return Ok(());
    };
    match (value.kind(), logical(schema), value.integer()) {
        (Kind::List, ..) => {
            let list = out.begin_list();
            value.items().try_for_each(|item| copy(item, schema.get(b"items"), out))?;
            out.end(list);
        }
        (Kind::Map, ..) => copy_map(value, schema, out)?,
        (Kind::Plain | Kind::Escaped, Some(Logical::Decimal), _) => decimal(value, schema, out)?,
        (_, Some(Logical::Date), Some(days)) => {
            let date = Offset::UTC.to_datetime(instant(days, 86_400 * SECOND)?).date();
            out.string(date.to_string().as_bytes());
        }
        (_, Some(Logical::TimeOfDay(unit)), Some(count)) => {
            let time = Offset::UTC.to_datetime(instant(count, unit)?).time();
            out.string(time.to_string().as_bytes());
        }
        (_, Some(Logical::Timestamp(unit)), Some(count)) => {
            out.string(instant(count, unit)?.to_string().as_bytes())
        }
        _ => out.value(value),
    }
    Ok(())
}

/// A struct has a schema for each field, and a map one for all of its values.
fn copy_map(value: Value, schema: Value, out: &mut Doc) -> Result<(), String> {
    let fields = schema.get(b"fields").into_iter().flat_map(Value::items);
    let fields: hashbrown::HashMap<_, _> =
        fields.filter_map(|field| Some((field.get(b"field")?.raw(), field))).collect();
    let map = out.begin_map();
    for (key, item) in value.pairs() {
        out.copy_key(key);
        copy(item, fields.get(key.raw()).copied().or(schema.get(b"values")), out)
            .map_err(|why| format!("the field `{:.60}`: {why}", String::from_utf8_lossy(key.raw())))?;
    }
    out.end(map);
    Ok(())
}

fn instant(count: i64, unit: i128) -> Result<Timestamp, String> {
    let nanos = i128::from(count) * unit;
    let range = Timestamp::MIN.as_nanosecond()..=Timestamp::MAX.as_nanosecond();
    let instant = range.contains(&nanos).then(|| Timestamp::from_nanosecond(nanos).ok()).flatten();
    instant.ok_or_else(|| format!("{count} is not a time before the year 10000"))
}

/// The value is the base64 of a signed whole number, and the schema says where its point goes.
fn decimal(value: Value, schema: Value, out: &mut Doc) -> Result<(), String> {
    let scale = schema.get(b"parameters").and_then(|parameters| parameters.get(b"scale"));
    let scale = scale.and_then(|scale| str::from_utf8(scale.raw()).ok()?.parse::<i64>().ok());
    let scale =
        scale.filter(|scale| scale.unsigned_abs() <= MAX_SCALE).ok_or("its decimal has no usable scale")?;
    let bytes = STANDARD.decode(value.string().unwrap_or_default()).ok();
    let bytes =
        bytes.filter(|bytes| bytes.len() <= MAX_DECIMAL_BYTES).ok_or("it is not a decimal in base64")?;
    let digits = BigDecimal::new(BigInt::from_signed_bytes_be(&bytes), scale).with_scale(scale.max(0));
    out.value(Doc::parsed(digits.to_plain_string().as_bytes()).map_err(|error| error.to_string())?.root());
    Ok(())
}
