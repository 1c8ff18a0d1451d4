//! What one record of a topic does to a table.

use std::sync::Arc;

use crate::codec::{Buffers, Decoded, Decoder, Undecoded};
use crate::config::plan::Encoding;
use crate::model::Key;
use crate::model::change::Op;
use crate::model::json::{Doc, Kind};
use crate::model::record::Fetched;
use crate::model::table::Rows;

pub enum Update {
    /// The row lacks the `unavailable` columns, which keep their values.
    Set {
        key: Key,
        row: Doc,
        unavailable: Vec<Vec<u8>>,
    },
    Remove(Key),
    Truncate,
    Nothing,
}

/// `key_field` is the field of the Kafka key that rows are found by.
pub fn update_of(decoder: Decoder, fetched: &Fetched, key_field: Option<&str>) -> Result<Update, Undecoded> {
    let mut buffers = Buffers::default();
    let key = decoder.key(fetched.key, &mut buffers)?;
    let decoded = match fetched.value {
        Some(value) => decoder.decode(decoder.body(value)?, key.as_deref(), &mut buffers)?,
        None => Decoded::Tombstone,
    };
    let key = || match (key, &decoder.decoding.key) {
        (None, _) => Err("it has no key".into()),
        (Some(key), Encoding::Text) => Ok(key),
        (Some(key), _) => row_key(key, key_field),
    };
    Ok(match decoded {
        Decoded::Record => Update::Set { key: key()?, row: buffers.doc, unavailable: Vec::new() },
        Decoded::Change(change) if change.op != Op::Delete => {
            Update::Set { key: key()?, row: buffers.doc, unavailable: change.unavailable }
        }
        Decoded::Change(_) | Decoded::Tombstone => Update::Remove(key()?),
        Decoded::Truncate { .. } => Update::Truncate,
        Decoded::Heartbeat => Update::Nothing,
    })
}

/// A decoded key of one field stands for that field's value.
fn row_key(key: Key, field: Option<&str>) -> Result<Key, String> {
    let doc = Doc::parsed(&key).unwrap_or_default();
    let value = match (field, doc.root()) {
        (Some(field), root) => root
            .get(field.as_bytes())
            .ok_or_else(|| format!("its key lacks the field `{field}`: it {}", root.describe_fields()))?,
        (None, root) => match root.pairs().next() {
            Some((_, only)) if root.pairs().count() == 1 && only.kind() != Kind::Null => only,
            _ => return Ok(key),
        },
    };
    let mut text = Vec::new();
    value.render(&mut text)?;
    Ok(text.into())
}

impl Update {
    /// A column that Debezium did not send, and whose old value the table does not have.
    pub fn lost_column(&self, rows: &Rows) -> Option<String> {
        let Self::Set { key, unavailable, .. } = self else { return None };
        let column = unavailable.first().filter(|_| rows.get_as_written(key).is_none())?;
        Some(String::from_utf8_lossy(column).into())
    }

    pub fn apply(self, rows: &mut Rows) -> Result<(), String> {
        match self {
            Self::Set { key, row, unavailable } => {
                let row = match rows.get_as_written(&key).filter(|_| !unavailable.is_empty()) {
                    Some(old) => with_old_columns(&row, old, &unavailable),
                    None => row,
                };
                rows.set(&key, Some(Arc::new(row)))
            }
            Self::Remove(key) => rows.set(&key, None),
            Self::Truncate => {
                *rows = Rows::default();
                Ok(())
            }
            Self::Nothing => Ok(()),
        }
    }
}

fn with_old_columns(row: &Doc, old: &Doc, columns: &[Vec<u8>]) -> Doc {
    let mut merged = Doc::default();
    let map = merged.begin_map();
    let kept = old.root().pairs().filter(|(name, _)| columns.iter().any(|column| name.is(column)));
    row.root().pairs().chain(kept).for_each(|(name, value)| merged.pair(name, value));
    merged.end(map);
    merged
}
