//! Checks that the cases under `tests:` name what the pipeline has.

use super::Check;
use crate::config::plan::{Encoding, Plan};
use crate::config::spec::{Pipeline, Step};
use crate::config::text::suggest;
use crate::config::text::tree::Node;
use crate::model::json::Kind;
use crate::model::mistake::Mistake;

impl Check<'_> {
    pub(super) fn tests(&mut self, spec: &Pipeline, at: &Node) {
        for (index, test) in spec.tests.iter().enumerate() {
            let at = at.nth(index);
            for name in test.tables.keys().filter(|name| !spec.tables.contains_key(name)) {
                let hint = suggest(name, spec.tables.keys().map(|name| name.as_str()));
                let mistake = Mistake::new(format!("no table is named `{name}`")).hint(hint);
                self.report.blame(at.at("tables").at(name), mistake);
            }
            for (index, step) in test.steps.iter().enumerate() {
                self.step(spec, step, at.at("steps").nth(index));
            }
        }
    }

    fn step(&mut self, spec: &Pipeline, step: &Step, at: &Node) {
        if step.tombstone || at.get("tombstone").is_none() {
            self.exactly_one(at, &["send", "raw", "raw_base64", "tombstone", "advance"]);
        } else {
            let mistake = Mistake::new("`tombstone` can only be true").hint("otherwise leave it out");
            self.report.blame(at.at("tombstone"), mistake);
        }
        let sources = || spec.sources.iter().map(|source| source.name.as_str());
        if let Some(name) = step.source.filter(|name| !sources().any(|known| known == &**name)) {
            let mistake =
                Mistake::new(format!("no source is named `{name}`")).hint(suggest(&name, sources()));
            self.report.blame(at.at("source"), mistake);
        }
    }

    /// What can be checked only once the plan is whole.
    pub(super) fn test_inputs(&mut self, plan: &Plan, at: &Node) {
        let looked_up = || plan.nodes.iter().filter_map(|node| Some(node.sql_lookup()?.table.as_str()));
        for (index, test) in plan.spec.tests.iter().enumerate() {
            for (name, rows) in &test.sql {
                let at = at.nth(index).at("sql").at(name);
                if !looked_up().any(|table| table == name) {
                    let hint = if looked_up().next().is_some() {
                        suggest(name, looked_up())
                    } else {
                        "the rows of a table from a query go under the test's `tables`".into()
                    };
                    self.report
                        .blame(at, Mistake::new(format!("no lookup reads the table `{name}`")).hint(hint));
                }
                if let Some(place) = rows.iter().position(|row| row.0.root().kind() != Kind::Map) {
                    self.report.blame(at.nth(place), "a row is a map from column to value");
                }
            }
            for (number, step) in test.steps.iter().enumerate().filter(|(_, step)| step.advance.is_none()) {
                let at = at.nth(index).at("steps").nth(number);
                let source = match plan.sample_entry(step.source.as_deref(), step.topic.map(|topic| topic.0))
                {
                    Ok((_, source)) => &plan.nodes[source],
                    Err(why) => {
                        self.report.blame(at.at("topic"), why);
                        continue;
                    }
                };
                let needs_registry =
                    source.decoding().is_some_and(|decoding| matches!(decoding.value, Encoding::Registry(_)));
                if step.raw_base64.is_some() && needs_registry {
                    let mistake = Mistake::new("a test has no registry to read these bytes by")
                        .hint("give the record with `send`, or give the source a `schema`");
                    self.report.blame(at.at("raw_base64"), mistake);
                }
            }
        }
    }
}
