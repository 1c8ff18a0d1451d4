//! What lets an everyday job do without a script, on real servers. `tests/offline` has what needs none.

mod best_effort;
mod commands;
mod newer;

use crate::support::*;

/// A pipeline of these sections that reads `topic`, and takes tombstones as deletions.
fn job(yaml: &str, topic: &Topic, store: &impl Store) -> Pipeline {
    let source = "sources: [{name: events, topic: \"${TOPIC}\", tombstones: delete}]\n";
    Pipeline::new(&(dedent(yaml) + source)).between(topic, store)
}

fn dropped(etl: &Etl, sink: &str, reason: &str) -> i64 {
    entry(etl, "stages", "name", sink)["dropped"][reason].as_i64().unwrap_or(0)
}
