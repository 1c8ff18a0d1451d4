//! A window stage.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::aggregate::Aggregate;
use super::lua::Lua;
use super::scalars::{Period, Span, Zone, scalar};
use crate::model::mistake::Mistake;
use crate::model::{time, units};

/// Give exactly one of `tumbling`, `sliding` and `session`, and one of `aggregate` and `lua`.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// Windows of this size, back to back. `1w` starts on Monday, and `1mo` on the first of the month.
    pub tumbling: Option<Length>,
    /// Windows that overlap.
    pub sliding: Option<Sliding>,
    /// A window for each burst of records, closed by a gap of this length.
    pub session: Option<Period>,
    /// The IANA zone that windows are aligned to. Day windows follow daylight saving. By default UTC.
    pub timezone: Option<Zone>,
    /// Moves every boundary: `-1d` starts a week on Sunday, and `6h` a day at six.
    pub offset: Option<Offset>,
    /// How long after it closed a window still takes records, and is emitted again.
    #[serde(default)]
    pub allowed_lateness: Span,
    /// Which of a key's windows are emitted.
    #[serde(default)]
    pub emit: Emit,
    /// Also emit the empty window that follows a key's last record, so that a rolling value falls to zero.
    #[serde(default)]
    pub emit_empty: bool,
    /// Also emit open windows that changed, this often by the wall clock.
    pub emit_every: Option<Period>,
    /// Result fields: `count`; `count`, `sum`, `min`, `max`, `avg`, `first`, `last`, `distinct` or `approx_distinct`
    /// of a field, like `sum(amount)`; `top(3, item)` or `percentile(99, ms)`.
    pub aggregate: Option<BTreeMap<String, Aggregate>>,
    /// A script with `add(acc, event)`, `merge(a, b)` and optionally `finish(acc)`.
    pub lua: Option<Lua>,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sliding {
    /// The length of each window.
    pub size: Length,
    /// The time from one window's start to the next's.
    pub step: Length,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Emit {
    /// Every window, and again each closed one that a late record changes.
    #[default]
    All,
    /// Never a window that is older than one already emitted.
    Latest,
}

#[derive(Clone, Copy)]
pub enum Length {
    Fixed(Period),
    Weeks(u16),
    Months(u16),
}

impl FromStr for Length {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let count = |count: &str| {
            count.trim().parse().ok().filter(|count| (1..=1_200).contains(count)).ok_or_else(|| {
                Mistake::new(format!("`{text}` is not a whole number of weeks or months from 1 to 1200"))
                    .hint("write it like 1w or 3mo, or in days")
            })
        };
        match (text.trim().strip_suffix('w'), text.trim().strip_suffix("mo")) {
            (Some(weeks), _) => count(weeks).map(Self::Weeks),
            (_, Some(months)) => count(months).map(Self::Months),
            _ => text.parse().map(Self::Fixed),
        }
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(period) => period.fmt(f),
            Self::Weeks(weeks) => write!(f, "{weeks}w"),
            Self::Months(months) => write!(f, "{months}mo"),
        }
    }
}

scalar!(Length, "a length such as 30s, 1w or 1mo", {
    "type": "string", "pattern": "^(([0-9.]+ ?(ms|s|m|h|d|w) ?)+|[0-9]+ ?mo|.*\\$\\{.*)$"
});

/// A duration in ms, which may be negative.
#[derive(Clone, Copy)]
pub struct Offset(pub i64);

impl FromStr for Offset {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let text = text.trim().trim_start_matches('+');
        let (sign, length) = text.strip_prefix('-').map_or((1, text), |length| (-1, length));
        Ok(Self(sign * time::millis(units::parse_duration(length)?)))
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = units::show_duration(Duration::from_millis(self.0.unsigned_abs()));
        write!(f, "{}{length}", if self.0 < 0 { "-" } else { "" })
    }
}

scalar!(Offset, "a duration such as 6h or -1d", {
    "type": "string", "pattern": "^([-+]?([0-9.]+ ?(ms|s|m|h|d|w) ?)+|.*\\$\\{.*)$"
});
