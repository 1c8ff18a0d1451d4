//! Answers a task's needs from what a test gives.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::stored::{Stored, rendered};
use crate::config::Plan;
use crate::config::plan::{Kind, LookupPlan, Read, SqlLookup};
use crate::config::spec::scalars::Json;
use crate::model::json::{self, Doc, Value};
use crate::model::key_scan::KeyPage;
use crate::model::lookup::{Found, Query, SEVERAL_ROWS};
use crate::schema::Schema;
use crate::task::{Answer, Need};

/// What lookups find.
#[derive(Default)]
pub struct Given {
    pub redis: BTreeMap<String, Json>,
    pub sql: BTreeMap<String, Vec<Json>>,
}

pub fn answer(plan: &Plan, Given { redis, sql }: &Given, stored: Option<&Stored>, need: Need) -> Answer {
    match need {
        Need::Schema(Schema::STAND_IN_ID) => Answer::Schema(Schema::STAND_IN_ID, Ok(Schema::StandIn.into())),
        Need::Schema(id) => {
            Answer::Schema(id, Err("there is no registry to ask; give the record as JSON".into()))
        }
        Need::Keys(scan) => {
            let keys = stored
                .into_iter()
                .flat_map(Stored::keys)
                .filter(|key| matches(&scan.pattern, key))
                .cloned()
                .collect();
            Answer::Keys(KeyPage { keys, next: None })
        }
        Need::Lookup(node, queries) => {
            let Kind::Lookup(lookup) = &plan.nodes[node].kind else {
                unreachable!("only a lookup stage has queries")
            };
            let find = |query| match &lookup.kind {
                LookupPlan::Redis { read, .. } => find_in_redis(redis, *read, query),
                LookupPlan::Sql(lookup) => find_row(sql, lookup, query),
            };
            Answer::Lookup(node, queries.iter().map(find).collect())
        }
    }
}

/// For the patterns that a template gives, which have only `*` and `\`.
fn matches(pattern: &[u8], key: &[u8]) -> bool {
    match pattern {
        [] => key.is_empty(),
        [b'*', rest @ ..] => (0..=key.len()).any(|skipped| matches(rest, &key[skipped..])),
        [b'\\', byte, rest @ ..] | [byte, rest @ ..] => key.first() == Some(byte) && matches(rest, &key[1..]),
    }
}

/// Values are compared as text. A column that a given row lacks is null.
fn find_row(sql: &BTreeMap<String, Vec<Json>>, lookup: &SqlLookup, query: &Query) -> Found {
    let is_match = |row: &Value| {
        lookup.matching.iter().enumerate().all(|(place, column)| {
            let value = row.get(column.as_bytes()).filter(|value| !value.is_null());
            value.zip(query.0.get(place)).is_some_and(|(value, wanted)| rendered(value) == **wanted)
        })
    };
    let mut rows = sql.get(&lookup.table).into_iter().flatten().map(|row| row.0.root()).filter(is_match);
    let row = match (rows.next(), rows.next()) {
        (None, _) => return Found::Nothing,
        (Some(row), None) => row,
        (Some(_), Some(_)) => return Found::Refused(SEVERAL_ROWS.into()),
    };
    if lookup.columns.is_empty() {
        return Found::Text(rendered(row).into());
    }
    let mut chosen = Doc::default();
    let map = chosen.begin_map();
    for column in &lookup.columns {
        chosen.key(column.as_bytes());
        match row.get(column.as_bytes()) {
            Some(value) => chosen.value(value),
            None => chosen.null(),
        }
    }
    chosen.end(map);
    Found::Text(Bytes::copy_from_slice(chosen.text()))
}

/// In a test's `redis:`, a map is a hash or a sorted set, a list a set, and anything else a string.
fn find_in_redis(redis: &BTreeMap<String, Json>, read: Read, query: &Query) -> Found {
    let Some(value) = redis.get(&*String::from_utf8_lossy(query.key())).map(|json| json.0.root()) else {
        return Found::Nothing;
    };
    let (text, argument) =
        (|value| Bytes::from(rendered(value)), query.0.get(1).cloned().unwrap_or_default());
    match (read, value.kind()) {
        (Read::Hgetall, json::Kind::Map) => {
            Found::Hash(value.pairs().map(|(name, value)| (text(name), text(value))).collect())
        }
        (Read::Hget, json::Kind::Map) => {
            value.get(&argument).map_or(Found::Nothing, |value| Found::Text(text(value)))
        }
        (Read::Sismember, json::Kind::List) if value.items().any(|member| *text(member) == *argument) => {
            Found::Member
        }
        (Read::Smembers, json::Kind::List) if value.items().next().is_some() => {
            Found::Members(value.items().map(text).collect())
        }
        (Read::Zscore, json::Kind::Map) => {
            value.get(&argument).and_then(Value::number).map_or(Found::Nothing, Found::Score)
        }
        (Read::Sismember | Read::Smembers, json::Kind::List) | (_, json::Kind::Null) => Found::Nothing,
        (Read::Get, kind) if !matches!(kind, json::Kind::Map | json::Kind::List) => Found::Text(text(value)),
        _ => Found::Refused("WRONGTYPE Operation against a key holding the wrong kind of value".into()),
    }
}
