//! Checks the sinks, lookups and tables that use a SQL connection. What needs the server is checked at the start.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Check;
use crate::config::plan::{self, LookupPlan, QueryTable, SqlLookup, SqlSink};
use crate::config::spec::scalars::{OneOrMany, Text};
use crate::config::spec::{Insert, Lookup, Table, Upsert};
use crate::config::text::suggest;
use crate::config::text::tree::Node;
use crate::model::Name;
use crate::model::mistake::Mistake;
use crate::model::row_writes::Destination;
use crate::model::template::Template;

const DEFAULT_REFRESH: Duration = Duration::from_secs(60);
const DEFAULT_QUERY_TIMEOUT: Duration = Duration::from_secs(10);

fn names(list: Option<&OneOrMany<Text>>) -> Vec<String> {
    list.into_iter().flat_map(OneOrMany::as_slice).map(|name| name.0.clone()).collect()
}

impl Check<'_> {
    pub(super) fn insert(&mut self, sink: Name, insert: &Insert, at: &Node) -> Option<SqlSink> {
        let table = self.table_name(&insert.table, at);
        let (columns, values) = self.columns(insert.columns.as_ref(), at);
        let destination = Destination { sink, table, columns, key: Vec::new(), add: Vec::new() }.into();
        Some(SqlSink { connection: self.sql_connection(insert.sql, at)?, destination, values })
    }

    pub(super) fn upsert(&mut self, sink: Name, upsert: &Upsert, at: &Node) -> Option<SqlSink> {
        let table = self.table_name(&upsert.table, at);
        let (columns, values) = self.columns(upsert.columns.as_ref(), at);
        let (key, add) = (names(Some(&upsert.key)), names(upsert.add.as_ref()));
        if key.is_empty() {
            let mistake = Mistake::new("`key` is empty").hint("name the columns of the table's primary key");
            self.report.blame(at.at("key"), mistake);
        }
        for (list, listed) in [("key", &key), ("add", &add)] {
            self.column_names(listed, at.at(list));
            for name in listed.iter().filter(|name| !columns.is_empty() && !columns.contains(name)) {
                let mistake = Mistake::new(format!("`{name}` is not one of this sink's `columns`"))
                    .hint(suggest(name, columns.iter().map(String::as_str)));
                self.report.blame(at.at(list), mistake);
            }
        }
        if let Some(name) = add.iter().find(|name| key.contains(name)) {
            self.report.blame(at.at("add"), format!("`{name}` is part of the key, so it cannot add up"));
        }
        let destination = Destination { sink, table, columns, key, add }.into();
        Some(SqlSink { connection: self.sql_connection(upsert.sql, at)?, destination, values })
    }

    pub(super) fn sql_lookup(&mut self, lookup: &Lookup, table: &Text, at: &Node) -> Option<plan::Lookup> {
        self.refuse_keys(at, &["redis", "format"], "a lookup in Redis");
        let (matching, query): (Vec<_>, Vec<_>) = lookup.matching.clone().into_iter().flatten().unzip();
        if matching.is_empty() && !at.pruned {
            let mistake = Mistake::new("a lookup in a table needs `match`")
                .hint("write it like match: {id: \"{{ customer_id }}\"}");
            self.report.blame(at.at("match"), mistake);
        }
        self.column_names(&matching, at.at("match"));
        let columns = names(lookup.columns.as_ref());
        self.column_names(&columns, at.at("columns"));
        if lookup.columns.is_some() && columns.is_empty() {
            let mistake = Mistake::new("`columns` is empty").hint("leave it out to read every column");
            self.report.blame(at.at("columns"), mistake);
        }
        let (table, connection) = (self.table_name(table, at), self.sql_connection(lookup.sql, at)?);
        let kind = LookupPlan::Sql(SqlLookup { connection, table, matching, columns });
        Some(plan::Lookup { kind, query, spec: lookup.clone().into() })
    }

    pub(super) fn query_table(&mut self, table: &Table, query: &Text, at: &Node) -> Option<QueryTable> {
        let query = query.0.trim().trim_end_matches(';').to_owned();
        if query.is_empty() {
            self.report.blame(at.at("query"), "`query` is empty");
        }
        if table.key.is_none() && !at.pruned {
            self.report.blame(at, "give `key:`, the column that rows are found by");
        }
        Some(QueryTable {
            connection: self.sql_connection(table.sql, at)?,
            query,
            key: table.key.clone()?.0,
            refresh: table.refresh.map_or(DEFAULT_REFRESH, |refresh| refresh.0),
            timeout: table.timeout.map_or(DEFAULT_QUERY_TIMEOUT, |timeout| timeout.0),
        })
    }

    fn columns(
        &mut self,
        columns: Option<&BTreeMap<String, Template>>,
        at: &Node,
    ) -> (Vec<String>, Vec<Template>) {
        if columns.is_some_and(BTreeMap::is_empty) {
            let mistake = Mistake::new("`columns` is empty").hint("leave it out to write every field");
            self.report.blame(at.at("columns"), mistake);
        }
        let (names, values): (Vec<_>, _) = columns.cloned().into_iter().flatten().unzip();
        self.column_names(&names, at.at("columns"));
        (names, values)
    }

    fn column_names(&mut self, names: &[String], at: &Node) {
        for (place, name) in names.iter().enumerate() {
            if name.contains("{{") {
                self.report.blame(at, "a column's name is fixed, and cannot come from a record");
            } else if names[..place].contains(name) {
                self.report.blame(at, format!("`{name}` is named twice"));
            }
        }
    }

    fn table_name(&mut self, table: &Text, at: &Node) -> String {
        if table.0.contains("{{") {
            let mistake = Mistake::new("a table's name is fixed, and cannot come from a record")
                .hint("give each table a sink or a lookup of its own");
            self.report.blame(at.at("table"), mistake);
        } else if table.0.split('.').any(|part| part.trim().is_empty()) || table.0.split('.').count() > 2 {
            let mistake = Mistake::new("this is not a table's name").hint("write `orders` or `shop.orders`");
            self.report.blame(at.at("table"), mistake);
        }
        table.0.clone()
    }
}
