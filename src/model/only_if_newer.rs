//! `only_if_newer`. Its writes are chained to a guard, which `apply.lua` runs in the place of a command.
//!
//! A guard's words are [`GUARD`], the key, `GET` or `HGET`, the record's version, and the names that lead to
//! the stored one.

use bigdecimal::{BigDecimal, ToPrimitive};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::time;

pub const GUARD: &str = "ETL.IFNEWER";

/// What a guard is rejected with if the stored version is higher. It makes no dead letter.
pub const HELD_BACK: &str = "OLDER";

/// As `newer.lua` decides it. Beside a time, a number's unit is told by its size.
pub fn is_higher(one: &[u8], other: &[u8]) -> bool {
    let in_ms = |number: BigDecimal| {
        let (times, per, _) = time::guess_unit(number.to_i64().unwrap_or(i64::MAX));
        number * times / per
    };
    match version(one).zip(version(other)) {
        Some(((one, false), (other, true))) => in_ms(one) > other,
        Some(((one, true), (other, false))) => one > in_ms(other),
        Some(((one, _), (other, _))) => one > other,
        None => false,
    }
}

/// A number as it is, or a time in ms, and whether it is a time. `newer.lua` must read all that this does.
pub fn version(text: &[u8]) -> Option<(BigDecimal, bool)> {
    let is_dated = text.get(4) == Some(&b'-') && text.get(7) == Some(&b'-');
    let has_plain_time = text.get(13).map_or(text.len() == 10, |byte| *byte == b':');
    let text = str::from_utf8(text).ok().filter(|text| !text.contains(['[', ',', '_']))?;
    if !is_dated {
        return Some((text.parse().ok()?, false));
    }
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    let time = text.parse::<Timestamp>().ok().or_else(in_utc).filter(|_| has_plain_time)?;
    Some((BigDecimal::new(time.as_nanosecond().into(), 6), true))
}
