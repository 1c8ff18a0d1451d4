//! The pipeline's notes in Redis, `etl:<name>:pipeline`, and the checks made on them.

use std::collections::BTreeMap;

use super::process::{Fatal, Servers, Topics, home_limit};
use crate::config::Plan;
use crate::config::plan::NodeId;
use crate::model::Name;
use crate::model::wire::{self, FORMAT};
use crate::status::Wait;

/// The id of the last dead letter to replay.
pub const REPLAY: &str = "replay";
/// Followed by the note of a call that could not be interrupted.
pub const STUCK: &str = "stuck:";
/// Where the last process to start a run with an end found the sources to end.
pub const ENDS: &str = "ends";
pub const STAGE: &str = "stage:";

/// How many partitions the topic had when the pipeline first ran. Later ones start at their beginning.
pub fn partitions_field(topic: Name) -> String {
    format!("partitions:{topic}")
}

pub fn stuck_notes(notes: &BTreeMap<String, String>) -> Vec<String> {
    notes.keys().filter_map(|field| field.strip_prefix(STUCK)).map(String::from).collect()
}

/// A stage's fingerprint, with the partitions that its keys are spread over.
pub fn fingerprint(plan: &Plan, topics: &Topics, node: NodeId) -> Option<String> {
    let count = |topic: &Name| topics.get(topic).map_or(0, |topic| topic.leaders.len());
    let hosts: Vec<_> = plan
        .host_topics(node)
        .iter()
        .map(|topic| format!("{} partitions of {topic}", count(topic)))
        .collect();
    Some(format!("{}, over {}", plan.fingerprint(node)?, hosts.join(" and ")))
}

pub fn changed_fingerprint(stage: Name, was: &str, is: &str, file: &str) -> Fatal {
    Fatal::person(format!(
        "the stored state of stage {stage} no longer fits it, since its keys or windows have changed or moved. It was \
         `{was}`, and is now `{is}`. Undo the change, or drop that state with `etl reset {file} --stage {stage}`"
    ))
}

/// Refuses a newer format or a changed fingerprint before anything is written, then notes what is new.
pub async fn check(
    servers: &Servers,
    plan: &Plan,
    topics: &Topics,
    file: &str,
    wait: &Wait,
) -> Result<(), Fatal> {
    let (home, limit) = (&servers.home, home_limit(plan));
    let known = wait.persist(|| home.notes(wait, limit)).await;
    let stages =
        (0..plan.nodes.len()).filter_map(|id| Some((plan.nodes[id].name, fingerprint(plan, topics, id)?)));
    let stages: Vec<_> = stages.map(|(stage, print)| (stage, format!("{STAGE}{stage}"), print)).collect();
    if let Some(version) = known.get("v") {
        let checked = wire::check_format(version.parse().unwrap_or(0));
        checked.map_err(|why| {
            Fatal::person(format!("cannot use etl:{}:pipeline in Redis: {why}", plan.spec.name))
        })?;
    }
    for (stage, field, print) in &stages {
        if let Some(was) = known.get(field).filter(|was| *was != print) {
            return Err(changed_fingerprint(*stage, was, print, file));
        }
    }
    home.note_once(wait, limit, "v", &FORMAT.to_string()).await;
    for (stage, field, print) in &stages {
        // Another process may have come first, with another config.
        let was = home.note_once(wait, limit, field, print).await;
        if was != *print {
            return Err(changed_fingerprint(*stage, &was, print, file));
        }
    }
    for (name, topic) in topics {
        home.note_once(wait, limit, &partitions_field(*name), &topic.leaders.len().to_string()).await;
    }
    Ok(())
}
