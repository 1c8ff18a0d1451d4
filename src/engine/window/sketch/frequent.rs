//! `top`: counts of the most frequent values, by Misra and Gries's method.

use std::cmp::Reverse;

use hashbrown::{HashMap, HashSet};

use crate::model::Key;
use crate::model::json::Doc;
use crate::model::wire::{self, Put, Reader};

/// When there are more values than this, only half as many are kept.
const MAX_VALUES: usize = 1_000;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// How often it has come since it was last taken in. This is what is reported.
    count: u64,
    /// That count, less what each pruning has taken from all. It decides which values stay.
    weight: u64,
    /// A value that has come both as `7` and as `"7"` is given as a string.
    is_string: bool,
}

#[derive(Clone, Default)]
pub struct Frequent {
    tallies: HashMap<Key, Tally>,
    /// The values whose tallies have changed, or have gone, since the last commit. Each is stored by itself.
    changed: HashSet<Key>,
    value_bytes: usize,
}

impl Frequent {
    pub const MAX_VALUE_BYTES: usize = 1_024;

    /// `value` is a string's text, or else JSON.
    pub fn add(&mut self, is_string: bool, value: &[u8]) {
        self.count(value, Tally { count: 1, weight: 1, is_string });
        self.prune();
    }

    pub fn merge(&mut self, other: &Self) {
        other.tallies.iter().for_each(|(value, tally)| self.count(value, *tally));
        self.prune();
    }

    fn count(&mut self, value: &[u8], more: Tally) {
        self.changed.get_or_insert_with(value, Key::from_slice);
        let Some(tally) = self.tallies.get_mut(value) else {
            self.value_bytes += value.len();
            self.tallies.insert(value.into(), more);
            return;
        };
        tally.count = tally.count.saturating_add(more.count);
        tally.weight = tally.weight.saturating_add(more.weight);
        tally.is_string |= more.is_string;
    }

    /// Each pruning takes the same weight from over 500 values, so all of them together take from any one at
    /// most a 500th of the records.
    fn prune(&mut self) {
        if self.tallies.len() <= MAX_VALUES {
            return;
        }
        let mut all: Vec<_> = self.tallies.drain().collect();
        all.sort_unstable_by(|(a, one), (b, other)| {
            (other.weight, other.count, a).cmp(&(one.weight, one.count, b))
        });
        let taken = all[MAX_VALUES / 2].1.weight;
        self.value_bytes = 0;
        self.changed.extend(all.iter().map(|(value, _)| value.clone()));
        for (value, tally) in &all[..MAX_VALUES / 2] {
            self.count(value, Tally { weight: tally.weight - taken, ..*tally });
        }
    }

    /// The most frequent is first, and equals are in the order of their text.
    fn ranked(&self) -> Vec<(&Key, &Tally)> {
        let mut all: Vec<_> = self.tallies.iter().collect();
        all.sort_unstable_by_key(|(value, tally)| (Reverse(tally.count), *value));
        all
    }

    pub fn emit(&self, length: usize, doc: &mut Doc) {
        let list = doc.begin_list();
        for (value, tally) in self.ranked().into_iter().take(length) {
            let map = doc.begin_map();
            doc.key(b"value");
            match Doc::parsed(value) {
                Ok(json) if !tally.is_string => doc.value(json.root()),
                _ => doc.string(value),
            }
            doc.key(b"count");
            doc.integer(tally.count);
            doc.end(map);
        }
        doc.end(list);
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.tallies.len() * size_of::<(Key, Tally)>() + self.value_bytes
    }

    pub fn changes(&self) -> usize {
        self.changed.len()
    }

    /// A value that has no tally any more is to be deleted.
    pub fn take_changes(&mut self) -> impl Iterator<Item = (Key, Option<Tally>)> {
        std::mem::take(&mut self.changed).into_iter().map(|value| {
            let tally = self.tallies.get(&value).copied();
            (value, tally)
        })
    }

    /// All that may have a tally in Redis.
    pub fn take_stored_values(&mut self) -> HashSet<Key> {
        let Self { tallies, mut changed, .. } = std::mem::take(self);
        changed.extend(tallies.into_keys());
        changed
    }

    /// A scan of a hash may give a field twice.
    pub fn read_tally(&mut self, value: &[u8], reader: &mut Reader) -> wire::Result<()> {
        let tally = Tally { count: reader.uint()?, weight: reader.uint()?, is_string: reader.flag()? };
        if self.tallies.insert(value.into(), tally).is_none() {
            self.value_bytes += value.len();
        }
        Ok(())
    }
}

impl Tally {
    pub fn write(self, out: &mut Vec<u8>) {
        out.uint(self.count);
        out.uint(self.weight);
        out.flag(self.is_string);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn no_count_is_too_high_or_lacks_more_than_a_500th_of_the_records() {
        const RECORDS: u64 = 200_000;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut parts, mut exact) = (vec![Frequent::default(); 4], BTreeMap::<String, u64>::new());
        for record in 0..RECORDS {
            // A long tail, whose favourites change half-way.
            let value = format!("{}:{}", 2 * record / RECORDS, 100_000_f64.powf(random.f64()) as u64);
            parts[random.usize(..4)].add(true, value.as_bytes());
            *exact.entry(value).or_default() += 1;
        }
        let mut merged = Frequent::default();
        parts.iter().for_each(|part| merged.merge(part));
        assert!(exact.len() > 20 * MAX_VALUES && merged.tallies.len() <= MAX_VALUES);
        for (value, times) in exact {
            let found = merged.tallies.get(value.as_bytes()).map_or(0, |tally| tally.count);
            assert!(found <= times && times - found <= RECORDS / 500, "{value}: {found} of {times}");
        }
    }
}
