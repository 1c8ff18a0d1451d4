//! Where tumbling and sliding windows begin and end. Window `n` starts `n` steps and the stage's `offset` after
//! 1970, local time.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use crate::config::plan::{self, Shape};

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;

/// The calendar repeats after 400 years, which have this many months and ms.
const CYCLE: (i64, i64) = (4_800, 146_097 * DAY);

/// Windows of an hour or less keep their length when the clocks change, so they take the zone's
/// offset from one fixed moment: the start of 2024.
const REFERENCE: Timestamp = Timestamp::constant(1_704_067_200, 0);

pub struct Grid {
    size: i64,
    step: i64,
    /// Whether those two are in months, not in ms.
    in_months: bool,
    /// The stage's `offset`.
    shift: i64,
    /// The zone's.
    offset: i64,
    /// Set where boundaries follow the local clock through daylight saving.
    zone: Option<TimeZone>,
    /// The last answer of [`Self::run`], and the times that it holds for.
    last_run: (Range<i64>, (i64, i64)),
}

impl Grid {
    /// Gives `None` for sessions.
    pub fn of(window: &plan::Window) -> Option<Self> {
        let (size, step, in_months) = match window.shape {
            Shape::Sliding { size, step } => (size, step, false),
            Shape::Months { size, step } => (size, step, true),
            Shape::Session { .. } => return None,
        };
        let zone = window.zone.as_ref();
        let offset = zone.map_or(0, |zone| i64::from(zone.to_offset(REFERENCE).seconds()) * 1_000);
        let (mut spacing, mut rest) = (size, step);
        while rest != 0 {
            (spacing, rest) = (rest, spacing % rest);
        }
        let zone = zone.filter(|_| in_months || spacing > HOUR).cloned();
        Some(Self { size, step, in_months, shift: window.offset, offset, zone, last_run: (0..0, (0, 0)) })
    }

    /// The time of the boundary that is this many ms or months from the start of window 0.
    fn instant(&self, distance: i64) -> i64 {
        let local = if self.in_months { month_start(distance) } else { distance }.saturating_add(self.shift);
        let civil = |zone: &TimeZone| {
            zone.to_timestamp(Offset::UTC.to_datetime(Timestamp::from_millisecond(local).ok()?)).ok()
        };
        self.zone.as_ref().and_then(civil).map_or(local - self.offset, Timestamp::as_millisecond)
    }

    pub fn overlaps(&self) -> bool {
        self.size > self.step
    }

    pub fn start(&self, window: i64) -> i64 {
        self.instant(window.saturating_mul(self.step))
    }

    pub fn end(&self, window: i64) -> i64 {
        self.instant(window.saturating_mul(self.step).saturating_add(self.size))
    }

    /// The first window whose boundary, `length` after its start, comes after `time`.
    fn first_after(&self, time: i64, length: i64) -> i64 {
        let local = time + self.offset - self.shift;
        let distance = if self.in_months { local.div_euclid(CYCLE.1 / CYCLE.0) } else { local };
        let mut window = (distance - length).div_euclid(self.step) + 1;
        if self.zone.is_some() || self.in_months {
            let boundary = |window: i64| self.instant(window * self.step + length);
            while boundary(window) <= time {
                window += 1;
            }
            while boundary(window - 1) > time {
                window -= 1;
            }
        }
        window
    }

    pub fn first_ending_after(&self, time: i64) -> i64 {
        self.first_after(time, self.size)
    }

    pub fn first_starting_from(&self, time: i64) -> i64 {
        self.first_after(time - 1, 0)
    }

    /// The first and the last window that `time` is in.
    #[inline]
    pub fn run(&mut self, time: i64) -> (i64, i64) {
        if !self.last_run.0.contains(&time) {
            let (first, last) = (self.first_ending_after(time), self.first_after(time, 0) - 1);
            let times = self.end(first - 1).max(self.start(last))..self.end(first).min(self.start(last + 1));
            self.last_run = (times, (first, last));
        }
        self.last_run.1
    }
}

/// In ms since 1970, for the month that is this many after January 1970.
fn month_start(month: i64) -> i64 {
    let (cycles, month) = (month.div_euclid(CYCLE.0), month.rem_euclid(CYCLE.0));
    let first = jiff::civil::date(1970 + (month / 12) as i16, (month % 12 + 1) as i8, 1);
    let within = first.duration_since(jiff::civil::date(1970, 1, 1)).as_millis() as i64;
    cycles.saturating_mul(CYCLE.1).saturating_add(within)
}
