//! What a change event says beside its row.
//!
//! It travels among the record's headers, under names that start with a zero byte, which no header from
//! Kafka can. So it survives re-keys and dead letters, and costs other records nothing.

use super::headers::Headers;

const OP: &[u8] = b"\0op";
const TABLE: &[u8] = b"\0table";
const UNAVAILABLE: &[u8] = b"\0unavailable";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Create,
    Update,
    Delete,
    /// A row that a snapshot has read.
    Read,
}

impl Op {
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Read => "read",
        }
    }
}

pub struct Change {
    pub op: Op,
    pub table: Vec<u8>,
    /// The columns whose values the database did not send. The row lacks them.
    pub unavailable: Vec<Vec<u8>>,
}

impl Change {
    pub fn added_to(&self, headers: &Headers) -> Headers {
        let own = [(OP, self.op.name().as_bytes()), (TABLE, &self.table[..])];
        let unavailable = self.unavailable.iter().map(|column| (UNAVAILABLE, &column[..]));
        Headers::new(headers.iter().chain(own).chain(unavailable))
    }
}

fn named<'a>(headers: &'a Headers, name: &'static [u8]) -> impl Iterator<Item = &'a [u8]> {
    headers.with_hidden().filter(move |(found, _)| *found == name).map(|(_, value)| value)
}

pub fn op(headers: &Headers) -> Option<&[u8]> {
    named(headers, OP).next()
}

pub fn table(headers: &Headers) -> Option<&[u8]> {
    named(headers, TABLE).next()
}

#[inline]
pub fn unavailable(headers: &Headers) -> impl Iterator<Item = &[u8]> {
    named(headers, UNAVAILABLE)
}

#[cold]
pub fn describe_unavailable(column: &[u8]) -> String {
    format!(
        "Debezium did not send the column `{:.100}`, which is large and did not change, so this write would lose its \
         value. Write the row with `hset`, which keeps the stored field; or run `ALTER TABLE ... REPLICA IDENTITY FULL`",
        String::from_utf8_lossy(column)
    )
}
