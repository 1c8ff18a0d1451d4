//! Consumer groups as the broker sees them.

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::{Kafka, Topic, client_config};
use crate::support::{PATIENCE, eventually, eventually_some, secs};

impl Kafka {
    /// The ids of the members of a group that uses the classic protocol, sorted.
    pub fn members(&self, group: &str) -> Vec<String> {
        let client = outsider(&self.brokers(), group);
        let list = eventually_some("the group list", PATIENCE, || {
            client.fetch_group_list(Some(group), secs(5)).ok()
        });
        let members = list.groups().iter().flat_map(|group| group.members());
        let mut members: Vec<String> = members.map(|member| member.id().to_owned()).collect();
        members.sort();
        members
    }
}

impl Topic {
    /// The group's committed offset in each partition.
    pub fn group_offsets(&self, group: &str) -> Vec<Option<i64>> {
        let mut list = TopicPartitionList::new();
        for partition in 0..self.partitions() {
            list.add_partition(&self.name, partition);
        }
        let client = outsider(&self.brokers, group);
        let fetch = || client.committed_offsets(list.clone(), secs(5)).ok();
        let committed = eventually_some("the group's offsets", PATIENCE, fetch);
        committed
            .elements()
            .iter()
            .map(|entry| entry.offset().to_raw().filter(|offset| *offset >= 0))
            .collect()
    }

    /// Commits one offset for each partition, as another tool that used the group would have.
    pub fn commit_group_offsets(&self, group: &str, offsets: &[i64]) {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in (0..).zip(offsets) {
            list.add_partition_offset(&self.name, partition, Offset::Offset(*offset)).unwrap();
        }
        let client = outsider(&self.brokers, group);
        eventually("the offsets to be committed", PATIENCE, || {
            client.commit(&list, CommitMode::Sync).is_ok()
        });
    }
}

/// A client that knows the group and never joins it.
fn outsider(brokers: &str, group: &str) -> BaseConsumer {
    client_config(brokers).set("group.id", group).set("enable.auto.commit", "false").create().unwrap()
}
