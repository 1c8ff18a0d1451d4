//! `percentile`: each number is rounded by at most 1%, to one of 175 for each power of ten, and those are counted.

use bigdecimal::BigDecimal;

use crate::model::wire::{self, Put, Reader, Unreadable};

/// Numbers below ten to this power count as 0.
const LOWEST_POWER: i32 = -9;

/// Each bucket that has numbers, in order, with how many. A bucket is its number's sign, times a thousand for
/// each power of ten above the lowest, plus its three first digits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram(Vec<(i32, u64)>);

fn bucket_of(number: f64) -> i32 {
    let power = number.abs().log10().floor();
    if power < LOWEST_POWER.into() {
        return 0;
    }
    let digits = number.abs() / 10_f64.powi(power as i32 - 2);
    let step = match digits {
        ..250.0 => 2.0,
        ..500.0 => 5.0,
        _ => 10.0,
    };
    let (digits, powers) = (((digits / step).round() * step) as i32, power as i32 - LOWEST_POWER);
    let bucket = if digits >= 1_000 { 1_000 * (powers + 1) + 100 } else { 1_000 * powers + digits };
    if number < 0.0 { -bucket } else { bucket }
}

fn digits_of(bucket: i32) -> String {
    let scale = 2 - (bucket.abs() / 1_000 + LOWEST_POWER);
    BigDecimal::new((bucket % 1_000).into(), scale.into()).normalized().to_plain_string()
}

impl Histogram {
    /// No number may be as large, which bounds the buckets.
    pub const LIMIT: f64 = 1e24;

    pub fn add(&mut self, number: f64) {
        self.count(bucket_of(number), 1);
    }

    fn count(&mut self, bucket: i32, times: u64) {
        match self.0.binary_search_by_key(&bucket, |(known, _)| *known) {
            Ok(at) => self.0[at].1 = self.0[at].1.saturating_add(times),
            Err(at) => self.0.insert(at, (bucket, times)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(bucket, times)| self.count(*bucket, *times));
    }

    /// The lowest number that this percentage of all are at or below.
    pub fn percentile(&self, percent: f64) -> Option<String> {
        let total: u128 = self.0.iter().map(|(_, times)| u128::from(*times)).sum();
        // In whole numbers, since 99.9% of 1,000 is a little over 999 in floats.
        let rank = (total * (percent * 1e6).round() as u128).div_ceil(100_000_000);
        let mut seen = 0;
        let reaches_rank = |(_, times): &&(i32, u64)| {
            seen += u128::from(*times);
            seen >= rank
        };
        self.0.iter().find(reaches_rank).map(|(bucket, _)| digits_of(*bucket))
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.0[..])
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.count(self.0.len());
        for (bucket, times) in &self.0 {
            out.int((*bucket).into());
            out.uint(*times);
        }
    }

    pub fn read(reader: &mut Reader) -> wire::Result<Self> {
        let bucket = |reader: &mut Reader| match reader.int()? {
            bucket @ -40_000..40_000 => Ok((bucket as i32, reader.uint()?)),
            _ => Err(Unreadable::Damaged("a percentile's number is out of range")),
        };
        reader.list(bucket).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    #[test]
    fn small_whole_numbers_and_round_ones_are_exact() {
        for number in (-100..=100).map(f64::from).chain([0.25, 0.001, 250.0, 1e3, 1.5e6, 1e23]) {
            assert_eq!(digits_of(bucket_of(number)).parse(), Ok(number));
        }
    }

    #[test]
    fn its_size_depends_on_the_range_and_not_on_the_count() {
        let mut histogram = Histogram::default();
        (1_000..1_000_000).for_each(|number| histogram.add(number.into()));
        assert_eq!(histogram.0.len(), 3 * 175 + 1);
    }

    proptest! {
        #![proptest_config(seeded(500))]
        #[test]
        fn a_percentile_is_within_one_percent(
            numbers in prop::collection::vec((-8.9..23.9_f64, any::<bool>()), 1..200), percent in 1..=100_usize,
        ) {
            let signed = |(power, is_negative): (f64, bool)| 10_f64.powf(power) * if is_negative { -1.0 } else { 1.0 };
            let mut numbers: Vec<f64> = numbers.into_iter().map(signed).collect();
            let mut halves = [Histogram::default(), Histogram::default()];
            numbers.iter().enumerate().for_each(|(at, number)| halves[at % 2].add(*number));
            let [mut merged, other] = halves;
            merged.merge(&other);
            numbers.sort_by(f64::total_cmp);
            let exact = numbers[(numbers.len() * percent).div_ceil(100) - 1];
            let found: f64 = merged.percentile(percent as f64).unwrap().parse().unwrap();
            prop_assert!((found / exact - 1.0).abs() <= 0.01, "{found} for {exact}");
        }
    }
}
