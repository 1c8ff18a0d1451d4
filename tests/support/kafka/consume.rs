//! Reading a topic back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{Topic, client_config};
use crate::support::{PATIENCE, Value, millis};

/// A record read from a topic. In its texts, bytes that are not UTF-8 are replaced.
#[derive(Clone, Debug, PartialEq)]
pub struct Consumed {
    pub partition: i32,
    pub offset: i64,
    pub time: Option<i64>,
    pub key: Option<String>,
    /// `None` is a tombstone.
    pub value: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// The key and the value exactly as they are.
    pub key_bytes: Option<Vec<u8>>,
    pub value_bytes: Option<Vec<u8>>,
}

impl Consumed {
    pub fn json(&self) -> Value {
        serde_json::from_str(self.value.as_deref().expect("a value, not a tombstone")).expect("JSON")
    }

    fn of(message: &BorrowedMessage<'_>) -> Consumed {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Consumed {
            partition: message.partition(),
            offset: message.offset(),
            time: message.timestamp().to_millis(),
            key: message.key().map(text),
            value: message.payload().map(text),
            key_bytes: message.key().map(Vec::from),
            value_bytes: message.payload().map(Vec::from),
            headers: headers
                .map(|header| (header.key.to_owned(), text(header.value.unwrap_or_default())))
                .collect(),
        }
    }
}

impl Topic {
    /// All the committed records that the topic holds now, by partition and offset.
    pub fn records(&self) -> Vec<Consumed> {
        let consumer: BaseConsumer = client_config(&self.brokers)
            .set("group.id", "reader")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "10")
            .create()
            .unwrap();
        let mut unfinished: BTreeSet<i32> = (0..self.partitions()).collect();
        let mut assignment = TopicPartitionList::new();
        for partition in &unfinished {
            assignment.add_partition_offset(&self.name, *partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&assignment).unwrap();

        let (start, mut records) = (Instant::now(), Vec::new());
        while !unfinished.is_empty() {
            assert!(start.elapsed() < PATIENCE, "cannot read {} to its end", self.name);
            match consumer.poll(millis(50)) {
                Some(Ok(message)) => records.push(Consumed::of(&message)),
                Some(Err(KafkaError::PartitionEOF(partition))) => drop(unfinished.remove(&partition)),
                // The client retries by itself.
                Some(Err(_)) | None => {}
            }
        }
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }
}
