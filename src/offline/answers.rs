//! Answers a task's needs from what a test gives.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::config::Plan;
use crate::config::plan::{Kind, LookupPlan, Read};
use crate::config::spec::scalars::Json;
use crate::model::json::{self, Value};
use crate::model::lookup::{Found, Query};
use crate::task::{Answer, Need};

pub fn answer(plan: &Plan, redis: &BTreeMap<String, Json>, need: Need) -> Result<Answer, String> {
    match need {
        Need::Schema(id) => Err(format!("a record needs the schema {id}, and there is no registry to ask")),
        Need::Lookup(node, queries) => {
            let Kind::Lookup(lookup) = &plan.nodes[node].kind else {
                unreachable!("only a lookup stage has queries")
            };
            let find = |query| match lookup.kind {
                LookupPlan::Redis { read, .. } => find_in_redis(redis, read, query),
            };
            Ok(Answer::Lookup(node, queries.iter().map(find).collect()))
        }
    }
}

pub fn rendered(value: Value) -> Vec<u8> {
    let mut out = Vec::new();
    // What a config or a JSON text holds is UTF-8, which is all that rendering asks.
    let _ = value.render(&mut out);
    out
}

/// In a test's `redis:`, a map is a hash, a list a set, and anything else a string.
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
        (Read::Sismember, json::Kind::List) | (_, json::Kind::Null) => Found::Nothing,
        (Read::Get, kind) if !matches!(kind, json::Kind::Map | json::Kind::List) => Found::Text(text(value)),
        _ => Found::Refused("WRONGTYPE Operation against a key holding the wrong kind of value".into()),
    }
}
