//! Where tumbling and sliding windows begin and end. Window `n` starts `n` steps after 1970, local time.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

const HOUR: i64 = 3_600_000;

/// Windows of an hour or less keep their length when the clocks change, so they take the zone's
/// offset from one fixed moment: the start of 2024.
const REFERENCE: Timestamp = Timestamp::constant(1_704_067_200, 0);

pub struct Grid {
    size: i64,
    step: i64,
    offset: i64,
    /// Set where boundaries follow the local clock through daylight saving.
    zone: Option<TimeZone>,
    /// The last answer of [`Self::run`], and the times that it holds for.
    last_run: (Range<i64>, (i64, i64)),
}

impl Grid {
    pub fn new(size: i64, step: i64, zone: Option<&TimeZone>) -> Self {
        let offset = zone.map_or(0, |zone| i64::from(zone.to_offset(REFERENCE).seconds()) * 1_000);
        let (mut spacing, mut rest) = (size, step);
        while rest != 0 {
            (spacing, rest) = (rest, spacing % rest);
        }
        Self { size, step, offset, zone: zone.filter(|_| spacing > HOUR).cloned(), last_run: (0..0, (0, 0)) }
    }

    fn instant(&self, local: i64) -> i64 {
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
        let mut window = (time + self.offset - length).div_euclid(self.step) + 1;
        if self.zone.is_some() {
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
