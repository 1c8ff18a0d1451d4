//! The pipeline's notes in Redis, `etl:<name>:pipeline`, and the checks made on them.

use std::collections::BTreeMap;

use super::fatal::Fatal;
use super::limits::home_limit;
use super::topics::{Topics, partition_count, partitions};
use crate::config::Plan;
use crate::config::plan::{Fingerprint, NodeId};
use crate::model::Name;
use crate::model::wire::{self, FORMAT, Unreadable};
use crate::redis::Home;
use crate::status::Wait;

pub type Notes = BTreeMap<String, String>;

pub const VERSION: &str = "v";
/// The id of the last dead letter to replay.
pub const REPLAY: &str = "replay";
/// Followed by the note of a call that could not be interrupted.
pub const STUCK: &str = "stuck:";
/// Where the last process to start a run with an end found the sources to end.
pub const ENDS: &str = "ends";

pub fn fingerprint_field(stage: &str) -> String {
    format!("stage:{stage}")
}

/// How many partitions the topic had when the pipeline first ran. Later ones start at their beginning.
pub fn partitions_field(topic: Name) -> String {
    format!("partitions:{topic}")
}

/// Set once a source's pattern has had its first topics. Later ones start at their beginning.
pub fn pattern_field(source: Name) -> String {
    format!("pattern:{source}")
}

/// The time that the last reset went back to for a window stage. Windows that start earlier are not whole.
pub fn windows_from_field(stage: Name) -> String {
    format!("windows_from:{stage}")
}

pub fn stuck_notes(notes: &Notes) -> Vec<String> {
    notes.keys().filter_map(|field| field.strip_prefix(STUCK)).map(String::from).collect()
}

/// The format of notes that have one.
pub fn version(notes: &Notes) -> wire::Result<Option<u64>> {
    notes.get(VERSION).map(|version| wire::check_format(version.parse().unwrap_or(0))).transpose()
}

pub fn refuse(plan: &Plan, why: &Unreadable, file: &str) -> Fatal {
    let remedy = match why {
        Unreadable::Damaged(_) => {
            format!("; restore Redis from a backup, or start afresh with `etl reset {file} --to earliest`")
        }
        Unreadable::Newer(_) | Unreadable::UnknownWrites(_) => String::new(),
    };
    Fatal::person(format!("cannot use etl:{}:pipeline in Redis: {why}{remedy}", plan.spec.name))
}

pub fn fingerprint(plan: &Plan, topics: &Topics, node: NodeId) -> Option<Fingerprint> {
    Fingerprint::of(plan, node, &partitions(topics))
}

/// Refuses state that was stored under another fingerprint.
pub fn check_fingerprint(stage: Name, stored: &str, print: &Fingerprint, file: &str) -> Result<(), Fatal> {
    print.check(stored).map_err(|was| {
        Fatal::person(format!(
            "the stored state of stage {stage} no longer fits it, since its keys or windows have changed or moved. It was \
             `{was}`, and is now `{print}`. Undo the change, or drop that state with `etl reset {file} --stage {stage}`"
        ))
    })
}

/// Refuses a newer format or a changed fingerprint before anything is written, then notes what is new.
pub async fn check(home: &Home, plan: &Plan, topics: &Topics, file: &str, wait: &Wait) -> Result<(), Fatal> {
    let limit = home_limit(plan);
    let known = wait.persist(|| home.notes(wait, limit)).await;
    let version = version(&known).map_err(|why| refuse(plan, &why, file))?;
    let stages: Vec<_> = (0..plan.nodes.len())
        .filter_map(|id| Some((plan.nodes[id].name, fingerprint(plan, topics, id)?)))
        .collect();
    for (stage, print) in &stages {
        known
            .get(&fingerprint_field(stage))
            .map_or(Ok(()), |stored| check_fingerprint(*stage, stored, print, file))?;
    }
    if version != Some(FORMAT) {
        home.note(wait, limit, VERSION, Some(&FORMAT.to_string())).await;
    }
    for (stage, print) in &stages {
        // Another process may have come first, with another config.
        let (field, encoded) = (fingerprint_field(stage), print.encode());
        let stored = home.note_once(wait, limit, &field, &encoded).await;
        check_fingerprint(*stage, &stored, print, file)?;
        if stored != encoded {
            home.note(wait, limit, &field, Some(&encoded)).await;
        }
    }
    for (id, node) in plan.nodes.iter().enumerate() {
        let pattern = node.pattern().map(|pattern| (pattern_field(node.name), pattern.to_string()));
        if pattern.as_ref().is_some_and(|(field, _)| known.contains_key(field)) {
            continue;
        }
        for topic in plan.topics_at(id, topics) {
            home.note_once(
                wait,
                limit,
                &partitions_field(topic),
                &partition_count(topics, topic).to_string(),
            )
            .await;
        }
        if let Some((field, pattern)) = pattern {
            home.note(wait, limit, &field, Some(&pattern)).await;
        }
    }
    Ok(())
}
