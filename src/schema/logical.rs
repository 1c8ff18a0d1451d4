//! Decimals, dates and times: the numbers that schemas store them as, and the JSON that they arrive as.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;

use crate::model::json::{Doc, Kind, Value};
use crate::model::mistake::Mistake;

/// Bounds on a decimal, far beyond those of any database, so that a small record stays small.
const MAX_SCALE: u64 = 1_000;
const MAX_DECIMAL_BYTES: usize = 1_000;

/// Debezium's versions write PostgreSQL's infinities as several numbers, all near the ends of their types.
const INFINITE_DAYS: i128 = 2_146_000_000;
const INFINITE_COUNT: i128 = 9_223_372_036_800_000_000;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
pub const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Milli = 1_000_000,
    Micro = 1_000,
    Nano = 1,
}

/// What a whole number stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Time {
    /// Days since 1970.
    Date,
    OfDay(Unit),
    Timestamp(Unit),
    /// A timestamp that is in no zone.
    Local(Unit),
}

/// A type of Kafka Connect or Debezium whose JSON is not readable as it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Logical {
    /// The base64 of a whole number, whose point is this many digits from its end.
    Decimal(i64),
    /// `{scale, value}`
    VariableDecimal,
    Time(Time),
}

/// How the config spells each, but for `decimal(SCALE)`.
const SPELLINGS: [(&str, Logical); 8] = [
    ("decimal", Logical::VariableDecimal),
    ("date", Logical::Time(Time::Date)),
    ("time_ms", Logical::Time(Time::OfDay(Unit::Milli))),
    ("time_us", Logical::Time(Time::OfDay(Unit::Micro))),
    ("time_ns", Logical::Time(Time::OfDay(Unit::Nano))),
    ("timestamp_ms", Logical::Time(Time::Timestamp(Unit::Milli))),
    ("timestamp_us", Logical::Time(Time::Timestamp(Unit::Micro))),
    ("timestamp_ns", Logical::Time(Time::Timestamp(Unit::Nano))),
];

pub const CONNECT_DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
pub const VARIABLE_DECIMAL: &str = "io.debezium.data.VariableScaleDecimal";

impl Time {
    /// By the name that a Connect schema gives it.
    pub fn of_connect(name: &str) -> Option<Self> {
        let name =
            name.strip_prefix("io.debezium.time.").or(name.strip_prefix("org.apache.kafka.connect.data."))?;
        Some(match name {
            "Date" => Self::Date,
            "Time" => Self::OfDay(Unit::Milli),
            "MicroTime" => Self::OfDay(Unit::Micro),
            "NanoTime" => Self::OfDay(Unit::Nano),
            "Timestamp" => Self::Timestamp(Unit::Milli),
            "MicroTimestamp" => Self::Timestamp(Unit::Micro),
            "NanoTimestamp" => Self::Timestamp(Unit::Nano),
            _ => return None,
        })
    }

    /// Whether Avro stores it as an `int`, and not as a `long`.
    pub fn has_32_bits(self) -> bool {
        matches!(self, Self::Date | Self::OfDay(Unit::Milli))
    }

    fn nanos_each(self) -> i128 {
        match self {
            Self::Date => DAY,
            Self::OfDay(unit) | Self::Timestamp(unit) | Self::Local(unit) => unit as i128,
        }
    }

    pub fn put(self, count: i128, doc: &mut Doc) -> Result<(), String> {
        let nanos = count * self.nanos_each();
        let moment = || {
            let since = SignedDuration::try_from_nanos_i128(nanos);
            let moment = since.and_then(|since| EPOCH.checked_add(since).ok());
            moment.ok_or_else(|| format!("{count} is not a time before the year 10000"))
        };
        let infinity = || if count < 0 { "-infinity" } else { "infinity" }.into();
        let text = match self {
            Self::Date if count.abs() >= INFINITE_DAYS => infinity(),
            Self::Timestamp(Unit::Milli | Unit::Micro) if count.abs() >= INFINITE_COUNT => infinity(),
            Self::Date => moment()?.date().to_string(),
            Self::OfDay(_) => show_time_of_day(nanos),
            Self::Timestamp(_) => format!("{}Z", moment()?),
            Self::Local(_) => moment()?.to_string(),
        };
        doc.string(text.as_bytes());
        Ok(())
    }

    /// The reverse of [`Self::put`]. A number is taken to be the count already.
    pub fn count(self, value: Value) -> Result<i128, String> {
        if let Some(count) = value.integer() {
            return Ok(count.into());
        }
        let text = value.string().unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let (nanos, example) = match self {
            Self::Date => (since_1970(&text, false), "a date such as 2025-01-31"),
            Self::OfDay(_) => (since_1970(&format!("1970-01-01T{text}"), false), "a time such as 10:00:00"),
            Self::Timestamp(_) => (since_1970(&text, true), "a time such as 2025-01-31T10:00:00Z"),
            Self::Local(_) => (since_1970(&text, false), "a time such as 2025-01-31T10:00:00"),
        };
        let nanos = nanos.ok_or_else(|| format!("the schema wants {example}"))?;
        if nanos % self.nanos_each() != 0 {
            return Err("the time is more exact than its type can hold".into());
        }
        Ok(nanos / self.nanos_each())
    }
}

/// In nanoseconds. The text must have an offset exactly if `has_offset`.
fn since_1970(text: &str, has_offset: bool) -> Option<i128> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset();
    let moment = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let offset_nanos = offset.map_or(0, |offset| i128::from(offset.seconds()) * SECOND);
    (offset.is_some() == has_offset).then(|| moment.duration_since(EPOCH).as_nanos() - offset_nanos)
}

/// Databases allow 24:00:00, and MySQL any length of time, so this is no clock's time.
fn show_time_of_day(nanos: i128) -> String {
    let (sign, seconds) = (if nanos < 0 { "-" } else { "" }, nanos.abs() / SECOND);
    let (hours, minutes) = (seconds / 3_600, seconds / 60 % 60);
    format!("{sign}{hours:02}:{minutes:02}:{:02}{}", seconds % 60, show_fraction(nanos))
}

/// The part of a time below a second, with its point, in the digits that it needs.
pub fn show_fraction(nanos: i128) -> String {
    format!(".{:09}", nanos.abs() % SECOND).trim_end_matches('0').trim_end_matches('.').into()
}

/// `unscaled` is a signed whole number, highest byte first.
pub fn put_decimal(unscaled: &[u8], scale: i64, doc: &mut Doc) -> Result<(), String> {
    if unscaled.len() > MAX_DECIMAL_BYTES || scale.unsigned_abs() > MAX_SCALE {
        return Err(format!("a decimal may have {MAX_DECIMAL_BYTES} bytes, and a scale of {MAX_SCALE}"));
    }
    let digits = BigDecimal::new(BigInt::from_signed_bytes_be(unscaled), scale).with_scale(scale.max(0));
    doc.decimal(&digits.to_plain_string());
    Ok(())
}

pub fn decimal_of(value: Value) -> Result<BigDecimal, String> {
    if !matches!(value.kind(), Kind::Integer | Kind::Float) {
        return Err(format!("the schema wants a number, and this is {}", value.type_name()));
    }
    let is_short = value.raw().len() <= 2 * MAX_DECIMAL_BYTES;
    let decimal = is_short.then(|| value.number::<BigDecimal>()).flatten();
    let decimal = decimal.filter(|decimal| decimal.fractional_digit_count().unsigned_abs() <= MAX_SCALE);
    decimal.ok_or_else(|| "the number has too many digits".into())
}

/// The number with its point moved `scale` digits to the right. Nothing is rounded.
pub fn unscaled(value: Value, scale: i64) -> Result<BigInt, String> {
    let decimal = decimal_of(value)?;
    let scaled = decimal.with_scale(scale);
    if scaled != decimal {
        return Err(format!("the schema allows {scale} digits after the point, and the number has more"));
    }
    Ok(scaled.into_bigint_and_scale().0)
}

impl Logical {
    /// Copies a value of this type in its readable form. One that is in another form stays as it is.
    pub fn put(self, value: Value, doc: &mut Doc) -> Result<(), String> {
        let scale = value.get(b"scale").and_then(Value::integer);
        match (self, value.kind(), value.integer(), scale.zip(value.get(b"value"))) {
            (Self::Time(time), _, Some(count), _) => time.put(count.into(), doc),
            (Self::Decimal(scale), Kind::Plain | Kind::Escaped, ..) => put_base64_decimal(value, scale, doc),
            (Self::Decimal(_) | Self::VariableDecimal, .., Some((scale, digits))) => {
                put_base64_decimal(digits, scale, doc)
            }
            _ => {
                doc.value(value);
                Ok(())
            }
        }
    }
}

fn put_base64_decimal(value: Value, scale: i64, doc: &mut Doc) -> Result<(), String> {
    let bytes = value.string().and_then(|text| STANDARD.decode(text).ok());
    put_decimal(&bytes.ok_or("it is not a decimal in base64")?, scale, doc)
}

impl FromStr for Logical {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let lower = text.to_lowercase().replace(' ', "");
        // `decimal(12,2)` is how SQL writes it. Only the last number matters here.
        let numbers = lower.strip_prefix("decimal(").and_then(|rest| rest.strip_suffix(')'));
        let scale = numbers.and_then(|numbers| numbers.rsplit(',').next()?.parse().ok());
        let spelled = SPELLINGS.iter().find(|(name, _)| *name == lower).map(|(_, logical)| *logical);
        scale.map(Self::Decimal).or(spelled).ok_or_else(|| {
            let names = SPELLINGS.map(|(name, _)| name).join(", ");
            Mistake::new(format!("`{text}` is not a type")).hint(format!("write decimal(SCALE), {names}"))
        })
    }
}

impl fmt::Display for Logical {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, SPELLINGS.iter().find(|(_, logical)| logical == self)) {
            (Self::Decimal(scale), _) => write!(f, "decimal({scale})"),
            (_, Some((name, _))) => f.write_str(name),
            (other, None) => write!(f, "{other:?}"),
        }
    }
}
