//! `approx_distinct`: the hashes themselves while they are few, and then a HyperLogLog.

use xxhash_rust::xxh3::xxh3_64;

use crate::model::wire::{self, Put, Reader, Unreadable};

/// The standard error is 1.04 over the root of the number of registers, so 1.6%.
const INDEX_BITS: u32 = 12;
const REGISTERS: usize = 1 << INDEX_BITS;
/// This many hashes take the room of the registers.
const MAX_EXACT: usize = REGISTERS / 8;

#[derive(Clone, Debug, PartialEq)]
pub enum UniqueCount {
    /// In order.
    Exact(Vec<u64>),
    /// A hash's first bits choose a register, which keeps the most leading zeros seen in the rest, plus one.
    Registers(Vec<u8>),
}

impl Default for UniqueCount {
    fn default() -> Self {
        Self::Exact(Vec::new())
    }
}

impl UniqueCount {
    pub fn add(&mut self, member: &[u8]) {
        self.add_hash(xxh3_64(member));
    }

    fn add_hash(&mut self, hash: u64) {
        match self {
            Self::Exact(hashes) => {
                let Err(at) = hashes.binary_search(&hash) else { return };
                hashes.insert(at, hash);
                if hashes.len() > MAX_EXACT {
                    self.merge(&Self::Registers(vec![0; REGISTERS]));
                }
            }
            Self::Registers(registers) => {
                let register = &mut registers[(hash >> (u64::BITS - INDEX_BITS)) as usize];
                *register = (*register).max((hash << INDEX_BITS).leading_zeros() as u8 + 1);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match (&mut *self, other) {
            (_, Self::Exact(hashes)) => hashes.iter().for_each(|hash| self.add_hash(*hash)),
            (Self::Registers(own), Self::Registers(others)) => {
                own.iter_mut().zip(others).for_each(|(own, other)| *own = (*own).max(*other));
            }
            (Self::Exact(_), Self::Registers(_)) => {
                let exact = std::mem::replace(self, other.clone());
                self.merge(&exact);
            }
        }
    }

    /// By Otmar Ertl's estimator, which needs no table of corrections.
    pub fn estimate(&self) -> u64 {
        let registers = match self {
            Self::Exact(hashes) => return hashes.len() as u64,
            Self::Registers(registers) => registers,
        };
        let (size, used) = (REGISTERS as f64, || registers.iter().filter(|register| **register > 0));
        let unused_share = 1.0 - used().count() as f64 / size;
        let series = (1..24).map(|term| unused_share.powi(1 << term) * f64::from(1 << (term - 1)));
        let of_unused = size * (unused_share + series.sum::<f64>());
        let of_used: f64 = used().map(|register| 0.5_f64.powi((*register).into())).sum();
        (size * size / (2.0 * std::f64::consts::LN_2 * (of_unused + of_used))).round() as u64
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Exact(hashes) = self { 8 * hashes.len() } else { REGISTERS }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.flag(matches!(self, Self::Exact(_)));
        match self {
            Self::Exact(hashes) => {
                out.bytes(&hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect::<Vec<_>>())
            }
            Self::Registers(registers) => out.bytes(registers),
        }
    }

    pub fn read(reader: &mut Reader) -> wire::Result<Self> {
        match (reader.flag()?, reader.bytes()?) {
            (true, hashes) => {
                Ok(Self::Exact(hashes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()))
            }
            (false, registers) if registers.len() == REGISTERS => Ok(Self::Registers(registers.into())),
            _ => Err(Unreadable::Damaged("a distinct count has the wrong size")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(members: impl Iterator<Item = u64>) -> UniqueCount {
        let mut count = UniqueCount::default();
        members.for_each(|member| count.add(member.to_string().as_bytes()));
        count
    }

    #[test]
    fn it_is_exact_up_to_512_and_then_has_a_standard_error_of_under_two_percent() {
        assert_eq!(of((0..512).chain(0..512)).estimate(), 512);
        for size in [513, 3_000, 12_000, 50_000] {
            let error = |run: u64| of(run << 32..(run << 32) + size).estimate() as f64 / size as f64 - 1.0;
            let errors: Vec<f64> = (0..20).map(error).collect();
            let standard = (errors.iter().map(|error| error * error).sum::<f64>() / 20.0).sqrt();
            assert!(standard < 0.02 && errors.iter().all(|error| error.abs() < 0.05), "{size}: {errors:?}");
        }
        assert!(of(0..100_000).bytes() < 4_200);
    }

    #[test]
    fn parts_merge_into_the_count_of_the_whole() {
        for (first, second) in
            [(0..300, 200..400), (0..300, 200..600), (0..300, 200..5_000), (0..5_000, 4_990..5_010)]
        {
            let mut merged = of(first.clone());
            merged.merge(&of(second.clone()));
            assert_eq!(merged, of(first.start..second.end));
        }
    }
}
