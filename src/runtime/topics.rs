//! The topics that tasks read, as Kafka last described them.

use std::collections::BTreeMap;

use super::fatal::Fatal;
use crate::config::Plan;
use crate::config::spec::OnTruncate;
use crate::engine::Partitions;
use crate::kafka::Topic;
use crate::model::{Name, TaskId};
use crate::status::Status;

pub type Topics = BTreeMap<Name, Topic>;

pub fn partitions(topics: &Topics) -> Partitions {
    topics.iter().map(|(name, topic)| (*name, topic.leaders.len() as i32)).collect()
}

pub fn partition_count(topics: &Topics, topic: Name) -> usize {
    topics.get(&topic).map_or(0, |topic| topic.leaders.len())
}

pub fn tasks_of(topics: &Topics, topic: Name) -> Vec<TaskId> {
    TaskId::all(topic, partition_count(topics, topic)).collect()
}

pub fn made_anew(topic: Name, file: &str) -> Fatal {
    Fatal::person(format!(
        "the topic {topic} was deleted and made again, so the stored offsets mean nothing in it. To read it from \
         its start, run `etl reset {file} --to earliest`"
    ))
}

/// A truncate is written to one partition, so nothing says which rows of the others came before it.
pub fn check_truncates(plan: &Plan, topics: &Topics) -> Result<(), Fatal> {
    for (topic, entry) in plan.entries(topics) {
        let (node, count) = (&plan.nodes[entry], partition_count(topics, topic));
        if count > 1 && node.source().is_some_and(|source| source.on_truncate == Some(OnTruncate::Delete)) {
            return Err(Fatal::person(format!(
                "source {} has `on_truncate: delete`, which needs a topic of one partition, and {topic} has {count}: a \
                 truncate has no order against the rows in other partitions. Set `on_truncate` to warn or exit",
                node.name
            )));
        }
    }
    Ok(())
}

/// Shows a warning for each pattern, for as long as it matches nothing.
pub fn show_unmatched(status: &Status, plan: &Plan, topics: &Topics) {
    for (id, node) in plan.nodes.iter().enumerate() {
        let Some(pattern) = node.pattern() else { continue };
        let about = format!("pattern of {}", node.name);
        if plan.topics_at(id, topics).is_empty() {
            let text = format!(
                "the pattern `{pattern}` of source {} matches no topic yet; it must match a whole name, and this user \
                 must be allowed to describe the topic",
                node.name
            );
            status.warn(&about, text);
        } else {
            status.withdraw(&about);
        }
    }
}
