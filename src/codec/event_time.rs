//! Reads a record's time from one of its fields.

use crate::config::spec::{EventTimeSpec, Unit};
use crate::model::json::{Kind, Value};
use crate::model::time;

/// The start of 1990. A number that is guessed to be earlier is more likely a date or a counter.
const PLAUSIBLE_FROM: i64 = 631_152_000_000;

pub struct Read {
    pub ms: i64,
    /// The unit that the number was taken to be in, where that gave an unlikely time.
    pub doubtful_unit: Option<&'static str>,
}

#[inline]
pub fn read(value: Value, spec: &EventTimeSpec) -> Result<Read, String> {
    if let (Some(whole), None) = (value.integer(), &spec.format) {
        return Ok(from_whole(whole, spec.unit));
    }
    let text = match (value.string(), value.kind()) {
        (Some(text), _) => text,
        (None, Kind::Integer | Kind::Float) => value.raw().into(),
        _ => return Err(format!("{} is not a time", value.type_name())),
    };
    let text = String::from_utf8_lossy(&text);
    let (text, zone) = (text.trim(), spec.timezone.as_ref().map(|zone| &zone.0));
    let certain = |ms| Read { ms, doubtful_unit: None };
    if let Some(pattern) = &spec.format {
        return time::parse_as(text, &pattern.0, zone).map(certain);
    }
    if let Ok(whole) = text.parse() {
        return Ok(from_whole(whole, spec.unit));
    }
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() => {
            let (times, per, _) = scale(number as i64, spec.unit);
            let ms = (number * times as f64 / per as f64).round() as i64;
            Ok(Read { ms, ..from_whole(number as i64, spec.unit) })
        }
        _ => time::parse(text, zone).map(certain).map_err(|why| match time::suggest_pattern(text) {
            Some(pattern) => format!("{why}; event_time.format reads it, with format: `{pattern}`"),
            None => format!("{why}; see event_time.format and event_time.timezone"),
        }),
    }
}

#[inline]
fn from_whole(number: i64, unit: Unit) -> Read {
    let (times, per, name) = scale(number, unit);
    let ms = number.saturating_mul(times).div_euclid(per);
    Read { ms, doubtful_unit: (unit == Unit::Auto && ms < PLAUSIBLE_FROM).then_some(name) }
}

/// What to multiply and divide by to get ms, and the unit's name.
#[inline]
fn scale(number: i64, unit: Unit) -> (i64, i64, &'static str) {
    match unit {
        Unit::Auto => time::guess_unit(number),
        Unit::S => (1_000, 1, "seconds"),
        Unit::Ms => (1, 1, "milliseconds"),
        Unit::Us => (1, 1_000, "microseconds"),
        Unit::Ns => (1, 1_000_000, "nanoseconds"),
    }
}
