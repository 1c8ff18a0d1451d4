//! Durations and sizes as users write them: `1h30m`, `64MiB`.

use super::mistake::Mistake;
use std::fmt::Write;
use std::time::Duration;

const TIME_UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];
const SIZE_UNITS: [(&str, u64); 7] = [
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("B", 1),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("KB", 1_000),
];
const CENTURY_MS: u64 = 36_525 * 86_400_000;

pub fn parse_duration(text: &str) -> Result<Duration, Mistake> {
    // Weeks are read, and shown as days.
    let units = [&TIME_UNITS[..], &[("w", 7 * 86_400_000)]].concat();
    let ms = parse(text, &units, "a duration", "250ms, 30s, 1h30m or 7d", "s")?;
    if ms > CENTURY_MS {
        return Err(format!("`{text}` is longer than 100 years").into());
    }
    Ok(Duration::from_millis(ms))
}

pub fn parse_size(text: &str) -> Result<usize, Mistake> {
    let bytes = parse(text, &SIZE_UNITS, "a size", "512KiB, 64MiB or 1GiB", "MiB")?;
    usize::try_from(bytes).map_err(|_| format!("`{text}` is too large").into())
}

/// Adds up terms of a number and a unit.
fn parse(text: &str, units: &[(&str, u64)], what: &str, examples: &str, usual: &str) -> Result<u64, Mistake> {
    let invalid =
        || Mistake::new(format!("`{text}` is not {what}")).hint(format!("write one like {examples}"));
    let mut rest = text.trim();
    if rest.parse::<f64>().is_ok_and(|number| number.is_finite() && number >= 0.0) {
        return Err(Mistake::new(format!("`{rest}` is missing its unit"))
            .hint(format!("write {what} like {rest}{usual}")));
    }
    let mut total = 0.0;
    loop {
        let (number, tail) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, tail) = split_while(tail.trim_start(), |c| c.is_ascii_alphabetic());
        let number: f64 = number.parse().map_err(|_| invalid())?;
        let (_, scale) = units.iter().find(|(name, _)| *name == unit).ok_or_else(invalid)?;
        total += number * *scale as f64;
        rest = tail.trim_start();
        if rest.is_empty() {
            return Ok(total.round() as u64);
        }
    }
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}

/// Writes a duration exactly, in the form that `parse_duration` reads.
pub fn show_duration(duration: Duration) -> String {
    let mut left = duration.as_millis() as u64;
    let mut text = String::new();
    for (unit, scale) in TIME_UNITS {
        if left >= scale {
            let _ = write!(text, "{}{unit}", left / scale);
            left %= scale;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

/// Writes a measured duration, rounded for people.
pub fn show_elapsed(duration: Duration) -> String {
    match duration.as_secs() {
        0 => show_duration(duration),
        1..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds => show_duration(Duration::from_secs(seconds)),
    }
}

/// Writes a size in the largest binary unit that it fills, to one decimal.
pub fn show_size(bytes: usize) -> String {
    let bytes = bytes as u64;
    let (unit, scale) = SIZE_UNITS.into_iter().find(|(_, scale)| bytes >= *scale).unwrap_or(("B", 1));
    if bytes.is_multiple_of(scale) {
        format!("{}{unit}", bytes / scale)
    } else {
        format!("{:.1}{unit}", bytes as f64 / scale as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded;
    use proptest::prelude::*;

    #[test]
    fn terms_add_up() {
        assert_eq!(parse_duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse_duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_size("64 MiB"), Ok(64 << 20));
    }

    #[test]
    fn a_bare_number_is_told_that_its_unit_is_missing() {
        assert!(parse_duration("30").unwrap_err().message.contains("missing its unit"));
    }

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn a_shown_duration_reads_back(ms in 0..CENTURY_MS) {
            let duration = Duration::from_millis(ms);
            prop_assert_eq!(parse_duration(&show_duration(duration)), Ok(duration));
        }

        #[test]
        fn fuzzed_durations_are_bounded_or_refused(text in "[0-9.dhms eé+-]{0,24}") {
            if let Ok(duration) = parse_duration(&text) {
                prop_assert!(duration.as_millis() <= u128::from(CENTURY_MS));
                prop_assert!(text.trim_end().ends_with(['d', 'h', 'm', 's']));
            }
        }
    }
}
