//! Debezium's change events: which row, and what happened to it.

use hashbrown::HashSet;

use super::Decoded;
use crate::config::plan::Placeholder;
use crate::model::change::{Change, Op};
use crate::model::json::{Doc, Kind, Value};

/// Replaces the event with its row. `key` is the record's decoded key.
pub fn unwrap(
    doc: &mut Doc,
    spare: &mut Doc,
    key: Option<&[u8]>,
    placeholder: &Placeholder,
) -> Result<Decoded, String> {
    let event = doc.root();
    let Some(code) = event.get(b"op").and_then(Value::string) else { return without_op(event) };
    let table = event
        .get(b"source")
        .and_then(|source| source.get(b"table")?.string())
        .unwrap_or_default()
        .into_owned();
    let op = match &*code {
        b"c" => Op::Create,
        b"u" => Op::Update,
        b"r" => Op::Read,
        b"d" => Op::Delete,
        b"t" => return Ok(Decoded::Truncate { table }),
        b"m" => return Ok(Decoded::Heartbeat),
        other => {
            return Err(format!(
                "its `op`, `{:.20}`, is not one of Debezium's",
                String::from_utf8_lossy(other)
            ));
        }
    };
    let is_map = |value: &Value| value.kind() == Kind::Map;
    let row = event.get(if op == Op::Delete { b"before" } else { b"after" }).filter(is_map);
    // Of a deleted row the database may send less than its key has.
    let key = key.filter(|_| op == Op::Delete).and_then(|key| Doc::parsed(key).ok());
    let key = key.as_ref().map(Doc::root).filter(is_map);
    if row.is_none() && key.is_none() {
        return Err(match op {
            Op::Delete => "a delete has neither a row in `before` nor a key with fields".into(),
            _ => format!("`after` must hold the row of this {}, and it does not", op.name()),
        });
    }
    let in_key: HashSet<_> =
        key.into_iter().flat_map(Value::pairs).filter_map(|(name, _)| name.string()).collect();
    let mut unavailable = Vec::new();
    spare.clear();
    let map = spare.begin_map();
    for (name, value) in row.into_iter().flat_map(Value::pairs) {
        let column = || name.string().unwrap_or_default();
        if key.is_some() && in_key.contains(&column()) {
            continue;
        }
        if !placeholder.stands_for(value) {
            spare.pair(name, value);
        } else if op != Op::Delete {
            unavailable.push(column().into_owned());
        }
    }
    key.into_iter().flat_map(Value::pairs).for_each(|(name, value)| spare.pair(name, value));
    spare.end(map);
    std::mem::swap(doc, spare);
    Ok(Decoded::Change(Change { op, table, unavailable }))
}

/// A connector also writes heartbeats, the bounds of transactions, and changes of schema.
#[cold]
fn without_op(event: Value) -> Result<Decoded, String> {
    let has = |key: &[u8]| event.get(key).is_some();
    let is_heartbeat = has(b"ts_ms") && event.pairs().all(|(key, _)| key.raw().starts_with(b"ts_"));
    let is_transaction =
        event.get(b"status").is_some_and(|status| status.is(b"BEGIN") || status.is(b"END")) && has(b"id");
    if is_heartbeat || is_transaction || has(b"source") && (has(b"ddl") || has(b"tableChanges")) {
        return Ok(Decoded::Heartbeat);
    }
    Err(format!(
        "it is not a change event, since it has no `op`: it {}. If the connector unwraps its events \
         (ExtractNewRecordState), set `envelope: connect` or none in the place of `envelope: debezium`",
        event.describe_fields()
    ))
}
