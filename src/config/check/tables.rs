//! Checks each table by itself.

use std::collections::BTreeMap;

use super::Check;
use crate::config::plan::{Decoding, Encoding, QueryTable};
use crate::config::spec::{Format, Pipeline, Table};
use crate::config::table_file;
use crate::config::text::tree::Node;
use crate::model::Name;
use crate::model::mistake::Mistake;

const TOPIC_KEYS: [&str; 8] =
    ["format", "framing", "schema", "key_format", "key_schema", "envelope", "types", "unavailable_value"];

impl Check<'_> {
    /// Gives how each table that follows a topic is decoded, and the tables that come from a query.
    pub(super) fn tables(
        &mut self,
        spec: &Pipeline,
        at: &Node,
    ) -> (BTreeMap<Name, Decoding>, BTreeMap<Name, QueryTable>) {
        let (mut decodings, mut queries) = (BTreeMap::new(), BTreeMap::new());
        for (name, table) in &spec.tables {
            let at = at.at(name);
            self.exactly_one(at, &["topic", "file", "query"]);
            if table.topic.is_some() {
                decodings.extend(self.topic_table(table, at).map(|decoding| (*name, decoding)));
            } else {
                self.refuse_keys(at, &TOPIC_KEYS, "a table that follows a topic");
            }
            match &table.query {
                Some(query) => queries.extend(self.query_table(table, query, at).map(|query| (*name, query))),
                None => self.refuse_keys(at, &["sql", "refresh", "timeout"], "a table that has a `query`"),
            }
            self.file_table(table, at);
        }
        (decodings, queries)
    }

    fn topic_table(&mut self, table: &Table, at: &Node) -> Option<Decoding> {
        if table.format == Some(Format::JsonLines) {
            self.report.blame(at.at("format"), "a table's record is one row, so it cannot be `json_lines`");
        }
        let decoding = self.decoding(table.into(), at)?;
        if table.key.is_some() && matches!(decoding.key, Encoding::Text | Encoding::Integer(_)) {
            let mistake = Mistake::new("a topic's rows are found by their Kafka key")
                .hint("remove `key`; or, for a key that has fields, set `key_format`");
            self.report.blame(at.at("key"), mistake);
        }
        Some(decoding)
    }

    fn file_table(&mut self, table: &Table, at: &Node) {
        let Some(file) = table.file.as_ref().filter(|_| !at.pruned) else { return };
        // A pipe or a device could block, so only the start reads it, under its deadline.
        let may_block = file.0.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
        if !may_block && let Err(why) = table_file::read(&file.0, table.key.as_ref().map(|key| &*key.0)) {
            self.report.blame(at.at("file"), why);
        }
    }
}
