//! Rows that are bound for the tables of one SQL connection.

use std::ops::Range;
use std::sync::Arc;

use super::commands::Author;
use super::wire::{self, Put, Reader, Unreadable};
use super::{Name, NextOffset, Origin};

/// Where a sink's rows go, and how. It is stored with them, since the config may change before they arrive.
#[derive(Debug, PartialEq)]
pub struct Destination {
    pub sink: Name,
    pub table: String,
    /// The columns that the sink names. It is empty where each record brings its own.
    pub columns: Vec<String>,
    /// The columns that find a row. It is empty for `insert`.
    pub key: Vec<String>,
    /// The columns whose values are added to what the row has.
    pub add: Vec<String>,
}

impl Destination {
    pub fn is_upsert(&self) -> bool {
        !self.key.is_empty()
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.text(&self.sink);
        out.text(&self.table);
        for names in [&self.columns, &self.key, &self.add] {
            out.count(names.len());
            names.iter().for_each(|name| out.text(name));
        }
    }

    fn read(reader: &mut Reader) -> wire::Result<Self> {
        let (sink, table) = (reader.name()?, reader.text()?.into());
        let mut names = || reader.list(|reader| reader.text().map(String::from));
        Ok(Self { sink, table, columns: names()?, key: names()?, add: names()? })
    }
}

#[derive(Clone, Debug)]
struct Entry {
    author: Author,
    destination: usize,
    is_deletion: bool,
    json: Range<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct RowWrites {
    destinations: Vec<Arc<Destination>>,
    entries: Vec<Entry>,
    json: Vec<u8>,
    /// The part of the task's partition that the commit covers.
    pub offsets: Range<NextOffset>,
}

#[derive(Clone, Copy)]
pub struct RowWrite<'a> {
    pub author: Author,
    /// A place in [`RowWrites::destinations`].
    pub destination: usize,
    pub is_deletion: bool,
    /// A map from column to value. A deletion's has only the key.
    pub json: &'a [u8],
}

impl RowWrites {
    pub fn push(&mut self, destination: &Arc<Destination>, author: Author, is_deletion: bool, json: &[u8]) {
        let known = self.destinations.iter().position(|known| known.sink == destination.sink);
        let destination = known.unwrap_or_else(|| {
            self.destinations.push(destination.clone());
            self.destinations.len() - 1
        });
        let start = self.json.len();
        self.json.extend_from_slice(json);
        self.entries.push(Entry { author, destination, is_deletion, json: start..self.json.len() });
    }

    pub fn destinations(&self) -> &[Arc<Destination>] {
        &self.destinations
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn size(&self) -> usize {
        self.json.len() + self.entries.len() * size_of::<Entry>()
    }

    pub fn get(&self, place: usize) -> Option<RowWrite<'_>> {
        let Entry { author, destination, is_deletion, json } = self.entries.get(place)?.clone();
        Some(RowWrite { author, destination, is_deletion, json: &self.json[json] })
    }

    pub fn iter(&self) -> impl Iterator<Item = RowWrite<'_>> {
        (0..self.len()).filter_map(|place| self.get(place))
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.int(self.offsets.start.0);
        out.int(self.offsets.end.0);
        out.count(self.destinations.len());
        self.destinations.iter().for_each(|destination| destination.write(out));
        out.count(self.len());
        for row in self.iter() {
            out.count(row.destination);
            row.author.origin.write(out);
            out.flag(row.is_deletion);
            out.bytes(row.json);
        }
    }

    pub fn read(reader: &mut Reader) -> wire::Result<Self> {
        let offsets = NextOffset(reader.int()?)..NextOffset(reader.int()?);
        let destinations = reader.list(|reader| Destination::read(reader).map(Arc::new))?;
        let mut rows = Self { offsets, ..Self::default() };
        reader.list(|reader| {
            let destination = destinations.get(reader.uint()? as usize);
            let destination = destination.ok_or(Unreadable::Damaged("a row has no table"))?;
            let author = Author { sink: destination.sink, origin: Origin::read(reader)?, order: 0 };
            rows.push(destination, author, reader.flag()?, reader.bytes()?);
            Ok(())
        })?;
        Ok(rows)
    }
}
