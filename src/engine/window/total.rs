//! Exact sums of decimals, which come out the same in any order.

use bigdecimal::BigDecimal;

use crate::model::json::Doc;

/// A number with more characters than this, or a smaller one, is first rounded to a float. That bounds
/// the digits of a sum.
const MAX_TEXT: usize = 100;
const SMALLEST: f64 = 1e-280;

/// `units` times ten to the minus `scale`, plus `rest`. Only a sum of integers has the scale 0.
#[derive(Clone, Default)]
pub struct Total {
    units: i128,
    scale: u8,
    /// What does not fit `units`.
    rest: Option<Box<BigDecimal>>,
}

impl Total {
    #[inline]
    pub fn of_integer(units: i128) -> Self {
        Self { units, scale: 0, rest: None }
    }

    /// `text` is a number with a fraction or an exponent, and `float` is its nearest float.
    pub fn of_decimal(text: &str, float: f64) -> Self {
        if let Some(short) = Self::of_short_decimal(text) {
            return short;
        }
        let mut rounded = ryu::Buffer::new();
        let text = if text.len() > MAX_TEXT || float.abs() < SMALLEST { rounded.format(float) } else { text };
        Self { units: 0, scale: 1, rest: text.parse().ok().map(Box::new) }
    }

    fn of_short_decimal(text: &str) -> Option<Self> {
        let (whole, fraction) = text.split_once('.').filter(|_| text.len() <= 24)?;
        let (sign, whole) = whole.strip_prefix('-').map_or((1, whole), |whole| (-1, whole));
        let push = |units: i128, digit: char| Some(10 * units + i128::from(digit.to_digit(10)?));
        let units = whole.chars().chain(fraction.chars()).try_fold(0, push)?;
        Some(Self { units: sign * units, scale: fraction.len() as u8, rest: None })
    }

    /// Reads what [`Self::digits`] wrote.
    pub fn of_digits(digits: &str) -> Option<Self> {
        if digits.len() > 1_000 || digits.contains(['e', 'E']) {
            return None;
        }
        let long = || Some(Self { units: 0, scale: 1, rest: Some(Box::new(digits.parse().ok()?)) });
        Self::of_short_decimal(digits).or_else(long)
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        let scale = self.scale.max(other.scale);
        let scaled = |total: &Self| match scale - total.scale {
            0 => Some(total.units),
            places => total.units.checked_mul(10i128.checked_pow(places.into())?),
        };
        let units = scaled(self).zip(scaled(other)).and_then(|(own, more)| own.checked_add(more));
        match units {
            Some(units) if other.rest.is_none() => (self.units, self.scale) = (units, scale),
            _ => *self = Self { units: 0, scale, rest: Some(Box::new(self.exact() + other.exact())) },
        }
    }

    fn exact(&self) -> BigDecimal {
        let units = BigDecimal::new(self.units.into(), self.scale.into());
        match &self.rest {
            Some(rest) => units + &**rest,
            None => units,
        }
    }

    /// The sum, if only integers went into it.
    pub fn integer(&self) -> Option<i128> {
        (self.scale == 0 && self.rest.is_none()).then_some(self.units)
    }

    /// The shortest form that has a point.
    pub fn digits(&self) -> String {
        let exact = self.exact().normalized();
        exact.with_scale(exact.fractional_digit_count().max(1)).to_plain_string()
    }

    pub fn float(&self) -> f64 {
        match self.integer() {
            Some(integer) => integer as f64,
            None => self.digits().parse().unwrap_or(f64::NAN),
        }
    }

    pub fn emit(&self, doc: &mut Doc) {
        match self.integer() {
            Some(integer) => doc.integer(integer),
            None => doc.number(&self.digits()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sum<'a>(texts: impl Iterator<Item = &'a String>) -> Total {
        let mut total = Total::default();
        texts.for_each(|text| total.add(&Total::of_decimal(text, text.parse().unwrap())));
        total
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn a_sum_is_exact_in_any_order_and_reads_back(
            texts in prop::collection::vec(r"-?[1-9][0-9]{0,22}\.[0-9]{1,22}(e-?[0-9]{1,2})?", 1..8),
        ) {
            let digits = sum(texts.iter()).digits();
            let exact: BigDecimal = texts.iter().map(|text| text.parse::<BigDecimal>().unwrap()).sum();
            prop_assert_eq!(digits.parse::<BigDecimal>().unwrap(), exact);
            prop_assert_eq!(&sum(texts.iter().rev()).digits(), &digits);
            prop_assert_eq!(Total::of_digits(&digits).unwrap().digits(), digits);
        }
    }
}
