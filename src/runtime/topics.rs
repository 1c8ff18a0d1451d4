//! The topics that tasks read, as Kafka last described them.

use std::collections::BTreeMap;

use super::fatal::Fatal;
use crate::engine::Partitions;
use crate::kafka::Topic;
use crate::model::{Name, TaskId};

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
