//! A keyed stage's entries, with when each is next due and which have changed.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use slab::Slab;

use crate::model::Key;

pub type Id = u32;

const NEVER: i64 = i64::MAX;

pub struct Entry<T> {
    pub key: Key,
    pub value: T,
    due: i64,
    dirty: bool,
}

pub struct KeyTable<T> {
    entries: Slab<Entry<T>>,
    /// With the low half of each key's hash, so that growing never visits the entries.
    index: HashTable<(u32, Id)>,
    hasher: DefaultHashBuilder,
    by_due: BTreeSet<(i64, Id)>,
    /// The first time in `by_due`, which is asked for after every record.
    earliest: i64,
    /// The entries due at one time, last key first. Keys break ties, so a replay keeps the order.
    firing: (i64, Vec<Id>),
    dirty: Vec<Id>,
    key_bytes: usize,
}

impl<T> Default for KeyTable<T> {
    fn default() -> Self {
        Self {
            entries: Slab::new(),
            index: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
            by_due: BTreeSet::new(),
            earliest: NEVER,
            firing: (NEVER, Vec::new()),
            dirty: Vec::new(),
            key_bytes: 0,
        }
    }
}

fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<T: Default> KeyTable<T> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// About what the table itself takes, apart from what the values point to.
    pub fn bytes(&self) -> usize {
        self.entries.len() * (size_of::<Entry<T>>() + 48) + self.key_bytes
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<Id> {
        let hash = self.hasher.hash_one(key) as u32;
        self.index
            .find(widen(hash), |(known, id)| *known == hash && *self[*id].key == *key)
            .map(|(_, id)| *id)
    }

    pub fn insert(&mut self, key: &[u8]) -> Id {
        let hash = self.hasher.hash_one(key) as u32;
        let id = self.entries.insert(Entry {
            key: Key::from_slice(key),
            value: T::default(),
            due: NEVER,
            dirty: false,
        }) as Id;
        self.index.insert_unique(widen(hash), (hash, id), |(hash, _)| widen(*hash));
        self.key_bytes += key.len();
        id
    }

    pub fn find_or_insert(&mut self, key: &[u8]) -> Id {
        self.find(key).unwrap_or_else(|| self.insert(key))
    }

    pub fn remove(&mut self, id: Id) -> Entry<T> {
        self.schedule(id, None);
        let entry = self.entries.remove(id as usize);
        let hash = self.hasher.hash_one(&*entry.key) as u32;
        if let Ok(found) = self.index.find_entry(widen(hash), |(_, known)| *known == id) {
            found.remove();
        }
        self.key_bytes -= entry.key.len();
        entry
    }

    pub fn get(&self, id: Id) -> Option<&Entry<T>> {
        self.entries.get(id as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &Entry<T>)> {
        self.entries.iter().map(|(id, entry)| (id as Id, entry))
    }

    pub fn schedule(&mut self, id: Id, due: Option<i64>) {
        let new = due.unwrap_or(NEVER);
        let old = std::mem::replace(&mut self[id].due, new);
        if old == new {
            return;
        }
        if old != NEVER {
            self.by_due.remove(&(old, id));
        }
        if new != NEVER {
            self.by_due.insert((new, id));
            if new == self.firing.0 {
                self.firing.1.clear();
            }
        }
        self.earliest = self.by_due.first().map_or(NEVER, |(due, _)| *due);
    }

    /// Like [`Self::schedule`], but an entry keeps an earlier place, and so may be due for nothing.
    /// A timer that every record pushes back then costs one move, not one for each.
    #[inline]
    pub fn schedule_by(&mut self, id: Id, due: Option<i64>) {
        if due.is_none_or(|due| due < self[id].due) {
            self.schedule(id, due);
        }
    }

    #[inline]
    pub fn is_due(&self, clock: i64) -> bool {
        self.earliest <= clock
    }

    pub fn nth_due(&self, nth: usize) -> Option<i64> {
        self.by_due.iter().nth(nth).map(|(due, _)| *due)
    }

    /// The first entry by time and then key that is due by `clock`. It stays first until it is
    /// scheduled anew or removed.
    pub fn first_due(&mut self, clock: i64) -> Option<(i64, Id)> {
        let (time, first) = self.by_due.first().copied().filter(|(time, _)| *time <= clock)?;
        if self.by_due.iter().nth(1).is_none_or(|(second, _)| *second != time) {
            return Some((time, first));
        }
        let (sorted_for, ids) = &mut self.firing;
        while ids
            .last()
            .is_some_and(|id| self.entries.get(*id as usize).is_none_or(|entry| entry.due != *sorted_for))
        {
            ids.pop();
        }
        if *sorted_for != time || ids.is_empty() {
            *sorted_for = time;
            *ids = self.by_due.range((time, 0)..=(time, Id::MAX)).map(|(_, id)| *id).collect();
            ids.sort_unstable_by(|a, b| self.entries[*b as usize].key.cmp(&self.entries[*a as usize].key));
        }
        ids.last().map(|id| (time, *id))
    }

    /// Notes that an entry must be written, and tells whether this is its first change since the last write.
    #[inline]
    pub fn touch(&mut self, id: Id) -> bool {
        let is_first_change = !std::mem::replace(&mut self[id].dirty, true);
        if is_first_change {
            self.dirty.push(id);
        }
        is_first_change
    }

    pub fn touched(&self) -> usize {
        self.dirty.len()
    }

    pub fn drain_touched(&mut self, mut write: impl FnMut(&mut Entry<T>)) {
        for id in self.dirty.drain(..) {
            if let Some(entry) = self.entries.get_mut(id as usize).filter(|entry| entry.dirty) {
                entry.dirty = false;
                write(entry);
            }
        }
    }
}

impl<T> std::ops::Index<Id> for KeyTable<T> {
    type Output = Entry<T>;

    fn index(&self, id: Id) -> &Entry<T> {
        &self.entries[id as usize]
    }
}

impl<T> std::ops::IndexMut<Id> for KeyTable<T> {
    fn index_mut(&mut self, id: Id) -> &mut Entry<T> {
        &mut self.entries[id as usize]
    }
}
