//! The messages that stand for a single value, such as a timestamp.

use super::wire::{Raw, Wire, first_fields, put_raw, put_tag};
use crate::model::json::{Doc, Value};
use crate::schema::bytes::text_of;
use crate::schema::fault::Result;
use crate::schema::logical::{SECOND, Time, Unit, decimal_of, put_decimal, show_fraction, unscaled};

#[derive(Clone, Copy, PartialEq)]
pub enum WellKnown {
    /// It stands for its one field.
    Wrapper,
    /// `google.protobuf.Value`, which stands for whichever field is set.
    AnyJson,
    Scalar(Scalar),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scalar {
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    Decimal,
}

impl WellKnown {
    pub fn named(name: &str) -> Option<Self> {
        const WRAPPERS: [&str; 11] = [
            "DoubleValue",
            "FloatValue",
            "Int64Value",
            "UInt64Value",
            "Int32Value",
            "UInt32Value",
            "BoolValue",
            "StringValue",
            "BytesValue",
            "Struct",
            "ListValue",
        ];
        Some(match name {
            "google.protobuf.Value" => Self::AnyJson,
            "google.protobuf.Timestamp" => Self::Scalar(Scalar::Timestamp),
            "google.protobuf.Duration" => Self::Scalar(Scalar::Duration),
            "google.type.Date" => Self::Scalar(Scalar::Date),
            "google.type.TimeOfDay" => Self::Scalar(Scalar::TimeOfDay),
            "confluent.type.Decimal" => Self::Scalar(Scalar::Decimal),
            _ if WRAPPERS.contains(&name.strip_prefix("google.protobuf.")?) => Self::Wrapper,
            _ => return None,
        })
    }
}

impl Scalar {
    pub fn read(self, bytes: &[u8], doc: &mut Doc) -> Result<()> {
        let fields = first_fields::<4>(bytes)?;
        let [first, second, third, fourth] = fields.map(|raw| i128::from(raw.number as i64));
        match self {
            Self::Timestamp => Time::Timestamp(Unit::Nano).put(first * SECOND + second, doc)?,
            Self::Duration => {
                let nanos = first * SECOND + second;
                let sign = if nanos < 0 { "-" } else { "" };
                doc.string(format!("{sign}{}{}s", nanos.abs() / SECOND, show_fraction(nanos)).as_bytes());
            }
            Self::Date => doc.string(format!("{first:04}-{second:02}-{third:02}").as_bytes()),
            Self::TimeOfDay => {
                Time::OfDay(Unit::Nano).put((first * 3_600 + second * 60 + third) * SECOND + fourth, doc)?
            }
            Self::Decimal => put_decimal(fields[0].bytes, third as i64, doc)?,
        }
        Ok(())
    }

    /// Writes the message's fields.
    pub fn write(self, value: Value, out: &mut Vec<u8>) -> Result<()> {
        let numbers = match self {
            Self::Timestamp | Self::TimeOfDay if value.integer().is_some() => {
                return Err("the schema wants a time as text, since a number does not say its unit".into());
            }
            Self::Timestamp => {
                let nanos = Time::Timestamp(Unit::Nano).count(value)?;
                vec![nanos.div_euclid(SECOND), nanos.rem_euclid(SECOND)]
            }
            Self::Duration => {
                let nanos =
                    duration_of(&text_of(value)?).ok_or("the schema wants a duration such as 1.5s")?;
                vec![nanos / SECOND, nanos % SECOND]
            }
            Self::Date => {
                let date = String::from_utf8_lossy(&text_of(value)?).parse::<jiff::civil::Date>();
                let date = date.map_err(|_| "the schema wants a date such as 2025-01-31")?;
                vec![date.year().into(), date.month().into(), date.day().into()]
            }
            Self::TimeOfDay => {
                let nanos = Time::OfDay(Unit::Nano).count(value)?;
                let seconds = nanos / SECOND;
                vec![seconds / 3_600, seconds / 60 % 60, seconds % 60, nanos % SECOND]
            }
            Self::Decimal => {
                let decimal = decimal_of(value)?;
                let (precision, (digits, scale)) = (decimal.digits(), decimal.into_bigint_and_scale());
                put_tag(1, Wire::Length, out);
                put_raw(Raw { number: 0, bytes: &digits.to_signed_bytes_be() }, Wire::Length, out);
                vec![0, precision.into(), scale.into()]
            }
        };
        for (value, number) in numbers.into_iter().zip(1..).filter(|(value, _)| *value != 0) {
            put_tag(number, Wire::Varint, out);
            put_raw(Raw { number: value as u64, bytes: &[] }, Wire::Varint, out);
        }
        Ok(())
    }
}

/// In nanoseconds.
fn duration_of(text: &[u8]) -> Option<i128> {
    let seconds = Doc::parsed(text.strip_suffix(b"s")?).ok()?;
    let nanos = i128::try_from(unscaled(seconds.root(), 9).ok()?).ok()?;
    i64::try_from(nanos / SECOND).is_ok().then_some(nanos)
}
