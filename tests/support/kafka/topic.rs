//! Making, changing and deleting topics.

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::{Client, ClientContext, DefaultClientContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::{Kafka, client_config};
use crate::support::{PATIENCE, eventually, eventually_eq, eventually_some, secs, unique};

/// A topic on some broker. It need not exist yet.
#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub brokers: String,
}

impl Kafka {
    /// Makes a topic with a name of its own.
    pub fn topic(&self, partitions: i32) -> Topic {
        self.topic_with(partitions, &[])
    }

    /// Likewise, with settings such as `("cleanup.policy", "compact")`.
    pub fn topic_with(&self, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        let topic = self.topic_named(&unique("topic"));
        topic.create(partitions, settings);
        topic
    }

    /// A handle alone: for a topic that `etl` makes, or that is made later or never.
    pub fn topic_named(&self, name: &str) -> Topic {
        Topic { name: name.to_owned(), brokers: self.brokers() }
    }
}

impl Topic {
    /// Makes the topic, and waits until each partition has a leader.
    pub fn create(&self, partitions: i32, settings: &[(&str, &str)]) {
        let mut topic = NewTopic::new(&self.name, partitions, TopicReplication::Fixed(1));
        topic.config = settings.to_vec();
        let admin = self.admin();
        // A starved broker drops requests, or is fenced for a moment and has nowhere to place the topic.
        eventually_eq("the making of the topic", PATIENCE, Ok(()), || {
            match block_on(admin.create_topics([&topic], &options()))?.remove(0) {
                Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => Ok(()),
                Err((_, code)) => Err(KafkaError::AdminOp(code)),
            }
        });
        self.wait_for_leaders(partitions);
    }

    pub fn delete(&self) {
        block_on(self.admin().delete_topics(&[&self.name], &options())).unwrap().remove(0).unwrap();
        eventually("the topic to be gone", PATIENCE, || self.partitions() == 0);
    }

    /// Adds partitions until there are `total`.
    pub fn grow_to(&self, total: i32) {
        let request = NewPartitions::new(&self.name, total as usize);
        block_on(self.admin().create_partitions([&request], &options())).unwrap().remove(0).unwrap();
        self.wait_for_leaders(total);
    }

    /// Deletes the records before `offset`, as retention would.
    pub fn delete_records_before(&self, partition: i32, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.name, partition, Offset::Offset(offset)).unwrap();
        block_on(self.admin().delete_records(&list, &options())).unwrap();
        assert_eq!(self.offsets(partition).start, offset);
    }

    /// The number of partitions; 0 if the topic does not exist.
    pub fn partitions(&self) -> i32 {
        self.partitions_by(self.admin().inner())
    }

    pub(super) fn partitions_by(&self, client: &Client<impl ClientContext>) -> i32 {
        let fetch = || client.fetch_metadata(Some(&self.name), secs(5)).ok();
        eventually_some("the topic's metadata", PATIENCE, fetch).topics()[0].partitions().len() as i32
    }

    /// From the first offset in the partition's log to the next one to be written.
    pub fn offsets(&self, partition: i32) -> std::ops::Range<i64> {
        self.offsets_by(&self.admin(), partition)
    }

    fn offsets_by(&self, admin: &AdminClient<DefaultClientContext>, partition: i32) -> std::ops::Range<i64> {
        let fetch = || admin.inner().fetch_watermarks(&self.name, partition, secs(5)).ok();
        let (start, end) = eventually_some("the partition's leader", PATIENCE, fetch);
        start..end
    }

    fn wait_for_leaders(&self, partitions: i32) {
        eventually("the partitions to be known", PATIENCE, || self.partitions() == partitions);
        let admin = self.admin();
        for partition in 0..partitions {
            self.offsets_by(&admin, partition);
        }
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        client_config(&self.brokers).create().unwrap()
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE))
}

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
