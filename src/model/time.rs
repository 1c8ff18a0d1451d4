//! The two clocks, in milliseconds since 1970, and how times are read from text.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

/// A time on a stage's clock: a record's time, a timer's, or a watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventTime(pub i64);

/// What the machine's clock says, or the virtual clock of a test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WallTime(pub i64);

impl EventTime {
    /// The watermark before anything is known. Far enough from `i64::MIN` to subtract from.
    pub const DAWN: Self = Self(i64::MIN / 4);
    /// The start of the year 9000. Later times are refused, which leaves room for any window.
    const LATEST: i64 = 221_845_392_000_000;

    /// Accepts the times that a record or a timer may have.
    pub fn checked(ms: i64) -> Result<Self, String> {
        if (0..Self::LATEST).contains(&ms) {
            Ok(Self(ms))
        } else {
            Err(format!("{ms} ms is not a time between the years 1970 and 9000"))
        }
    }
}

impl WallTime {
    /// Processing time: the wall clock, used as a stage's clock.
    pub fn as_stage_time(self) -> EventTime {
        EventTime(self.0)
    }
}

/// Durations from a config are at most a century, so this never truncates.
pub fn millis(duration: Duration) -> i64 {
    duration.as_millis() as i64
}

/// For a number of unknown unit since 1970: what to multiply and divide it by to get ms, and the unit's name.
/// Each unit is read from 1973 to the year 5138.
#[inline]
pub fn guess_unit(number: i64) -> (i64, i64, &'static str) {
    match number {
        ..100_000_000_000 => (1_000, 1, "seconds"),
        100_000_000_000..100_000_000_000_000 => (1, 1, "milliseconds"),
        100_000_000_000_000..100_000_000_000_000_000 => (1, 1_000, "microseconds"),
        _ => (1, 1_000_000, "nanoseconds"),
    }
}

/// Reads a number of unknown unit since 1970, to the microsecond. One that would be before 1973, other than 0,
/// is more likely a date or a count, and gives `None`.
pub fn of_number(text: &str) -> Option<Timestamp> {
    let number = text.parse::<f64>().ok().filter(|number| *number == 0.0 || (1e8..1e19).contains(number))?;
    let micros = match text.parse::<i64>() {
        Ok(whole) => {
            let (times, per, _) = guess_unit(whole);
            (i128::from(whole) * i128::from(times) * 1_000 / i128::from(per)).try_into().ok()?
        }
        Err(_) => {
            let (times, per, _) = guess_unit(number as i64);
            (number * (times * 1_000) as f64 / per as f64).round() as i64
        }
    };
    Timestamp::from_microsecond(micros).ok()
}

/// Writes a time by a `strftime` pattern, or else in RFC 3339. With no zone it is in UTC.
pub fn format(ms: i64, pattern: Option<&str>, zone: Option<TimeZone>) -> Result<String, String> {
    let time = Timestamp::from_millisecond(ms).map_err(|error| error.to_string())?;
    match (pattern, zone) {
        (None, None) => Ok(time.to_string()),
        (None, Some(zone)) => Ok(time.display_with_offset(zone.to_offset(time)).to_string()),
        (Some(pattern), zone) => {
            strtime::format(pattern, &time.to_zoned_datetime(zone.unwrap_or(TimeZone::UTC)))
                .map_err(|error| error.to_string())
        }
    }
}

/// Reads an RFC 3339 time. One without an offset needs `zone`.
pub fn parse(text: &str, zone: Option<&TimeZone>) -> Result<i64, String> {
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(time.as_millisecond());
    }
    let Ok(civil) = text.parse::<jiff::civil::DateTime>() else {
        let shown: String = text.chars().take(60).collect();
        return Err(format!("{shown:?} is not an RFC 3339 time such as 2025-01-31T09:30:00Z"));
    };
    in_zone(text, civil, zone)
}

/// Reads a time by a `strftime` pattern. One without an offset needs `zone`.
pub fn parse_as(text: &str, pattern: &str, zone: Option<&TimeZone>) -> Result<i64, String> {
    // Of the abbreviations that `%Z` stands for, only these mean one thing.
    let pattern = pattern.replace("%Z", if text.contains("GMT") { "GMT" } else { "UTC" });
    let unreadable =
        |error: jiff::Error| format!("`{text:.60}` does not fit the format `{pattern}`: {error}");
    let parts = strtime::parse(&pattern, text).map_err(unreadable)?;
    if parts.offset().is_some() || parts.timestamp().is_some() {
        return parts.to_timestamp().map(Timestamp::as_millisecond).map_err(unreadable);
    }
    let zone = if says_utc(&pattern) { Some(&TimeZone::UTC) } else { zone };
    in_zone(text, parts.to_datetime().map_err(unreadable)?, zone)
}

fn says_utc(pattern: &str) -> bool {
    pattern.contains("UTC") || pattern.contains("GMT") || pattern.ends_with('Z')
}

/// Checks that a pattern reads back the times that it writes.
pub fn check_pattern(pattern: &str, zone: Option<&TimeZone>) -> Result<(), String> {
    let sample = Timestamp::constant(1_738_315_800, 0).to_zoned_datetime(TimeZone::UTC);
    let written = strtime::format(pattern, &sample).map_err(|error| error.to_string())?;
    parse_as(&written, pattern, zone).map(drop)
}

/// A common pattern that reads this text, for a message to suggest. Where day and month could be
/// taken for each other, none is suggested.
pub fn suggest_pattern(text: &str) -> Option<&'static str> {
    const COMMON: [&str; 12] = [
        "%Y-%m-%d %H:%M:%S%.f %Z",
        "%Y-%m-%d %H:%M:%S%.f %z",
        "%Y/%m/%d %H:%M:%S%.f",
        "%Y/%m/%d %H:%M",
        "%Y/%m/%d",
        "%a, %d %b %Y %H:%M:%S %Z",
        "%a, %d %b %Y %H:%M:%S %z",
        "%a %b %d %H:%M:%S %Z %Y",
        "%a %b %d %H:%M:%S %z %Y",
        "%d/%b/%Y:%H:%M:%S %z",
        "%d.%m.%Y %H:%M:%S",
        "%d.%m.%Y",
    ];
    COMMON.into_iter().find(|pattern| parse_as(text, pattern, Some(&TimeZone::UTC)).is_ok())
}

fn in_zone(text: &str, civil: jiff::civil::DateTime, zone: Option<&TimeZone>) -> Result<i64, String> {
    let zone = zone.ok_or_else(|| format!("{text:?} has no offset, and no timezone is given"))?;
    zone.to_timestamp(civil).map(Timestamp::as_millisecond).map_err(|error| error.to_string())
}

pub fn zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).map_err(|_| format!("{name:?} is not an IANA time zone such as Europe/Berlin"))
}

/// A time as people read it, for messages.
pub fn show(ms: i64) -> String {
    Timestamp::from_millisecond(ms).map_or_else(|_| format!("{ms} ms"), |time| time.to_string())
}
