//! A lookup stage's work on one record, and its cache.

use std::collections::{BTreeSet, VecDeque};

use hashbrown::HashMap;

use crate::config::plan::{Lookup, LookupPlan};
use crate::config::spec::{self, LookupFormat, OnMiss};
use crate::model::json::{Doc, Kind};
use crate::model::lookup::{Found, Query};
use crate::model::record::Record;
use crate::model::template::Template;
use crate::model::time::millis;
use crate::model::units::show_size;
use crate::model::{Key, WallTime};

/// Beside `max_entries`, so that large values cannot fill the process.
const MAX_CACHE_BYTES: usize = 256 << 20;

pub fn query(lookup: &Lookup, record: Record, buffer: &mut Vec<u8>) -> Result<Query, String> {
    if record.doc.root().kind() != Kind::Map {
        return Err(format!("the record is {}, so it cannot take a field", record.doc.root().type_name()));
    }
    // In SQL, a null matches no row.
    let is_null = |template: &Template| matches!(lookup.kind, LookupPlan::Sql(_)) && template.is_null(record);
    if lookup
        .query
        .iter()
        .any(|template| is_null(template) || lookup.spec.optional && template.lacks_value(record))
    {
        return Ok(Query(Default::default()));
    }
    let render = |template: &Template| {
        buffer.clear();
        template.render(record, buffer).map(|()| Key::from_slice(buffer))
    };
    lookup.query.iter().map(render).collect::<Result<_, _>>().map(Query)
}

/// How messages name a query: by its key, or like `customers(id = 7)`.
fn describe(lookup: &Lookup, query: &Query) -> String {
    let LookupPlan::Sql(sql) = &lookup.kind else { return String::from_utf8_lossy(query.key()).into() };
    let pair = |(column, value): (&String, &Key)| format!("{column} = {}", String::from_utf8_lossy(value));
    format!("{}({})", sql.table, sql.matching.iter().zip(&query.0).map(pair).collect::<Vec<_>>().join(", "))
}

/// Writes `record` with the answer in it to `out`, and tells whether it goes on.
pub fn apply(
    lookup: &Lookup,
    query: &Query,
    found: &Found,
    record: &Doc,
    parsed: &mut Doc,
    out: &mut Doc,
) -> Result<bool, String> {
    let key = || describe(lookup, query);
    parsed.clear();
    let too_large = |bytes| {
        let (size, limit) = (show_size(bytes), lookup.spec.max_answer);
        Err(format!("the answer at `{}` has {size}, more than max_answer ({limit})", key()))
    };
    match (found, lookup.spec.on_miss) {
        (Found::Nothing, OnMiss::Keep) if lookup.kind.is_a_test() => parsed.boolean(false),
        (Found::Nothing, OnMiss::Keep) => {}
        (Found::Nothing, OnMiss::Drop) => return Ok(false),
        (Found::Nothing, OnMiss::Error) if query.0.is_empty() => {
            return Err(
                "nothing was found, since what the record would be looked up by is missing or null".into()
            );
        }
        (Found::Nothing, OnMiss::Error) => return Err(format!("nothing was found at `{}`", key())),
        (Found::Refused(why), _) => return Err(format!("`{}`: {why}", key())),
        (Found::TooLarge(bytes), _) => return too_large(*bytes),
        _ if found.bytes() > lookup.spec.max_answer.0 => return too_large(found.bytes()),
        (Found::Text(text), _) if lookup.spec.format == LookupFormat::Text => parsed.string(text),
        (Found::Text(text), _) => parsed.parse(text).map_err(|error| {
            format!("the value at `{}` is not JSON: {error}; for plain text set `format: text`", key())
        })?,
        (Found::Member, _) => parsed.boolean(true),
        (Found::Score(score), _) if score.is_finite() => parsed.number(&score.to_string()),
        (Found::Score(score), _) => parsed.string(score.to_string().as_bytes()),
        (Found::Members(members), _) => {
            let list = parsed.begin_list();
            members.iter().collect::<BTreeSet<_>>().into_iter().for_each(|member| parsed.string(member));
            parsed.end(list);
        }
        (Found::Hash(fields), _) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort();
            let map = parsed.begin_map();
            for (name, value) in fields {
                parsed.key(name);
                parsed.string(value);
            }
            parsed.end(map);
        }
    }
    let into = lookup.spec.into.0.as_bytes();
    out.clear();
    let map = out.extend_map(record, into);
    if !parsed.text().is_empty() {
        out.key(into);
        out.value(parsed.root());
    }
    out.end(map);
    Ok(true)
}

/// Every answer lives equally long, so the oldest is both the first to expire and the one to evict.
#[derive(Default)]
pub struct Cache {
    answers: HashMap<Query, Found>,
    by_age: VecDeque<(WallTime, Query, usize)>,
    bytes: usize,
}

impl Cache {
    pub fn get(&mut self, query: &Query, now: WallTime) -> Option<Found> {
        while self.by_age.front().is_some_and(|(expires, ..)| *expires <= now) {
            self.evict();
        }
        if self.answers.is_empty() { None } else { self.answers.get(query).cloned() }
    }

    pub fn put(&mut self, spec: spec::Cache, query: &Query, found: &Found, now: WallTime) {
        if self.answers.contains_key(query) {
            return;
        }
        // A reply's bytes are slices of the connection's whole buffer, which must not be kept alive.
        let copy = |bytes: &bytes::Bytes| bytes::Bytes::copy_from_slice(bytes);
        let found = match found {
            Found::Refused(_) | Found::TooLarge(_) => return,
            Found::Text(text) => Found::Text(copy(text)),
            Found::Hash(fields) => {
                Found::Hash(fields.iter().map(|(name, value)| (copy(name), copy(value))).collect())
            }
            Found::Members(members) => Found::Members(members.iter().map(copy).collect()),
            other => other.clone(),
        };
        let size = found.bytes() + query.0.iter().map(|value| value.len()).sum::<usize>();
        self.bytes += size;
        self.answers.insert(query.clone(), found);
        self.by_age.push_back((WallTime(now.0 + millis(spec.ttl.0)), query.clone(), size));
        while self.answers.len() > spec.max_entries.0 || self.bytes > MAX_CACHE_BYTES {
            self.evict();
        }
    }

    fn evict(&mut self) {
        if let Some((_, query, size)) = self.by_age.pop_front() {
            self.answers.remove(&query);
            self.bytes -= size;
        }
    }
}
