//! Renders a record as a row. Its values keep their JSON types until the table's are known.

use std::collections::BTreeMap;

use crate::config::plan::SqlSink;
use crate::model::commands::Author;
use crate::model::counts::{Counts, Dropped};
use crate::model::dead_letter::{DeadLetter, Resume};
use crate::model::json::{Doc, Kind};
use crate::model::path::Path;
use crate::model::record::Record;
use crate::model::row_writes::{Destination, RowWrites};

pub fn render(
    sink: &SqlSink,
    record: Record,
    author: Author,
    out: &mut RowWrites,
    counts: &mut Counts,
) -> Result<(), String> {
    let (destination, is_deletion) = (&sink.destination, record.meta.deletion);
    if is_deletion && !destination.is_upsert() {
        counts.drop(Dropped::Deletion);
        return Ok(());
    }
    let mut row = Doc::with_capacity(512, 32);
    let map = row.begin_map();
    if destination.columns.is_empty() {
        put_fields(destination, record, &mut row)?;
    } else {
        put_columns(sink, record, &mut row)?;
    }
    row.end(map);
    out.push(destination, author, is_deletion, row.text());
    counts.output += 1;
    Ok(())
}

fn put_columns(
    SqlSink { destination, values, .. }: &SqlSink,
    record: Record,
    row: &mut Doc,
) -> Result<(), String> {
    for (column, template) in destination.columns.iter().zip(values) {
        // A column that the source database did not send keeps what the row has.
        let is_left_out =
            record.meta.deletion || destination.is_upsert() && template.reads_unavailable(record);
        let is_key = destination.key.contains(column);
        if is_left_out && !is_key {
            continue;
        }
        let in_column = |why| format!("column `{column}`: {why}");
        row.key(column.as_bytes());
        if is_key && template.is_null(record) {
            return Err(in_column("a key cannot be null".into()));
        }
        template.put(record, row).map_err(in_column)?;
    }
    Ok(())
}

fn put_fields(destination: &Destination, record: Record, row: &mut Doc) -> Result<(), String> {
    let root = record.doc.root();
    if root.kind() != Kind::Map {
        return Err(format!("the record is {}, so it has no fields for a row", root.type_name()));
    }
    if !destination.is_upsert() {
        record.check_available(&Path::whole())?;
    }
    // Sorted, so that records with the same fields share a statement. Of repeated fields the last counts.
    let fields: BTreeMap<_, _> =
        root.pairs().map(|(name, value)| (name.string().unwrap_or_default(), value)).collect();
    if fields.is_empty() {
        return Err("the record has no fields for a row".into());
    }
    let is_same = |column: &String, field: &[u8]| column.as_bytes().eq_ignore_ascii_case(field);
    for column in &destination.key {
        if !fields.iter().any(|(field, value)| is_same(column, field) && !value.is_null()) {
            return Err(format!("the key field `{column}` is missing or null"));
        }
    }
    for (field, value) in fields {
        if !record.meta.deletion || destination.key.iter().any(|column| is_same(column, &field)) {
            row.key(&field);
            row.value(value);
        }
    }
    Ok(())
}

pub fn repeat(sink: &SqlSink, letter: &DeadLetter, author: Author, out: &mut RowWrites) -> Option<()> {
    let Resume::Row { is_deletion } = letter.resume else { return None };
    if is_deletion && !sink.destination.is_upsert() {
        return None;
    }
    out.push(&sink.destination, author, is_deletion, &letter.payload);
    Some(())
}
