//! Reference data that scripts read as `ctx.tables`, shared by every task of a process.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::RwLock;

use super::Name;
use super::json::Doc;

pub const MAX_TABLE_BYTES: usize = 256 << 20;

#[derive(Default, PartialEq)]
pub struct Rows {
    rows: BTreeMap<Arc<[u8]>, Arc<Doc>>,
    /// Keys such as `7.0`, as data frames write whole numbers, by the `7` that also finds them.
    whole_numbers: BTreeMap<Box<[u8]>, Box<[u8]>>,
    bytes: usize,
}

/// The `7` of `7.0`.
fn whole_number(key: &[u8]) -> Option<&[u8]> {
    let (whole, zeros) = str::from_utf8(key).ok()?.split_once('.')?;
    let is_whole = !zeros.is_empty() && zeros.bytes().all(|digit| digit == b'0');
    (is_whole && whole.parse::<i128>().is_ok()).then_some(whole.as_bytes())
}

impl Rows {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn get(&self, key: &[u8]) -> Option<&Arc<Doc>> {
        self.rows.get(key).or_else(|| self.rows.get(&**self.whole_numbers.get(key)?))
    }

    pub fn get_as_written(&self, key: &[u8]) -> Option<&Arc<Doc>> {
        self.rows.get(key)
    }

    /// The row that follows `key` in key order, or the first.
    pub fn after(&self, key: Option<&[u8]>) -> Option<(&Arc<[u8]>, &Arc<Doc>)> {
        self.rows.range::<[u8], _>((key.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).next()
    }

    /// Replaces or removes a row. A table never grows past its limit.
    pub fn set(&mut self, key: &[u8], row: Option<Arc<Doc>>) -> Result<(), String> {
        let size = |row: Option<&Arc<Doc>>| row.map_or(0, |row| 128 + key.len() + row.text().len());
        let bytes = self.bytes - size(self.rows.get(key)) + size(row.as_ref());
        if bytes > MAX_TABLE_BYTES {
            return Err(format!(
                "the table is over {}MiB; keep such data in Redis, for a lookup",
                MAX_TABLE_BYTES >> 20
            ));
        }
        self.bytes = bytes;
        match (whole_number(key), &row) {
            (Some(whole), Some(_)) => drop(self.whole_numbers.insert(whole.into(), key.into())),
            (Some(whole), None) => drop(self.whole_numbers.remove(whole)),
            (None, _) => {}
        }
        match row {
            Some(row) => self.rows.insert(key.into(), row),
            None => self.rows.remove(key),
        };
        Ok(())
    }
}

pub type Table = Arc<RwLock<Rows>>;
pub type Tables = BTreeMap<Name, Table>;
