//! Questions about topics: their partitions, their ids, and their offsets.

use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::Kafka;
use super::client::{self, Plain, describe};
use super::group::Context;
use crate::config::spec::Start;
use crate::model::{Name, NextOffset, TaskId};
use crate::status::{Trouble, Wait};

/// Room for the largest record that a script may emit, and what travels with it.
pub const REKEY_MAX_BYTES: &str = "41943040";

#[derive(Clone, PartialEq)]
pub struct Topic {
    /// Changes when the topic is deleted and made again. Empty where the broker has none to give.
    pub id: String,
    /// The broker that leads each partition.
    pub leaders: Vec<i32>,
}

impl Topic {
    /// Whether this is another topic than the one that had the id `known`, as far as the ids tell.
    pub fn is_other_than(&self, known: &str) -> bool {
        !self.id.is_empty() && !known.is_empty() && self.id != known
    }
}

#[derive(Clone, Copy)]
pub enum Position {
    Earliest,
    /// The end of what has been committed.
    Latest,
    /// The first record at or after this time, or else the end.
    At(i64),
}

impl From<Start> for Position {
    fn from(start: Start) -> Self {
        match start {
            Start::Earliest => Self::Earliest,
            Start::Latest => Self::Latest,
            Start::At(time) => Self::At(time),
        }
    }
}

impl Kafka {
    /// Gives `None` if there is no such topic.
    pub async fn topic(&self, wait: &Wait, name: Name) -> Result<Option<Topic>, Trouble> {
        let consumer = self.consumer.clone();
        let ask = move |timeout| {
            let metadata = consumer.fetch_metadata(Some(&name), timeout)?;
            let Some(topic) = metadata.topics().first() else { return Ok(None) };
            match topic.error().map(Code::from) {
                Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => return Ok(None),
                Some(code) => return Err(KafkaError::MetadataFetch(code)),
                None => {}
            }
            let mut leaders: Vec<_> =
                topic.partitions().iter().map(|partition| (partition.id(), partition.leader())).collect();
            leaders.sort_unstable();
            let is_mock = consumer
                .client()
                .fetch_cluster_id(Duration::ZERO)
                .is_some_and(|id| id.starts_with("mockCluster"));
            let id = if is_mock {
                String::new()
            } else {
                topic_id(&consumer, name, timeout).map_err(KafkaError::AdminOp)?
            };
            Ok(Some(Topic { id, leaders: leaders.into_iter().map(|(_, leader)| leader).collect() }))
        };
        let about =
            |trouble: Trouble| Trouble { message: format!("topic {name}: {}", trouble.message), ..trouble };
        self.health.blocking(wait, ask).await.map_err(|trouble| {
            if trouble.is_overdue || trouble.setting.is_some() { trouble } else { about(trouble) }
        })
    }

    pub async fn broker_count(&self, wait: &Wait, topic: Name) -> Result<usize, Trouble> {
        let consumer = self.consumer.clone();
        self.health
            .blocking(wait, move |timeout| {
                Ok(consumer.fetch_metadata(Some(&topic), timeout)?.brokers().len())
            })
            .await
    }

    /// The offsets of these partitions, in their order.
    pub async fn offsets(
        &self,
        wait: &Wait,
        tasks: Vec<TaskId>,
        position: Position,
    ) -> Result<Vec<NextOffset>, Trouble> {
        let consumer = self.consumer.clone();
        let ask = move |timeout| {
            let list = |at: Offset| {
                let mut list = TopicPartitionList::new();
                tasks
                    .iter()
                    .try_for_each(|task| list.add_partition_offset(&task.topic, task.partition, at))?;
                let list = consumer.offsets_for_times(list, timeout)?;
                let found = |task: &TaskId| {
                    let item = list
                        .find_partition(&task.topic, task.partition)
                        .ok_or(KafkaError::OffsetFetch(Code::UnknownPartition))?;
                    item.error().map(|()| {
                        if let Offset::Offset(offset) = item.offset() {
                            Some(NextOffset(offset))
                        } else {
                            None
                        }
                    })
                };
                tasks.iter().map(found).collect::<Result<Vec<_>, _>>()
            };
            let found = match position {
                Position::Earliest => list(Offset::Beginning)?,
                Position::Latest => list(Offset::End)?,
                // The end is asked first, so that a record that arrives in between is not skipped.
                Position::At(time) => list(Offset::End)?
                    .into_iter()
                    .zip(list(Offset::Offset(time))?)
                    .map(|(end, at)| at.or(end))
                    .collect(),
            };
            found.into_iter().collect::<Option<_>>().ok_or(KafkaError::OffsetFetch(Code::OffsetNotAvailable))
        };
        self.health.blocking(wait, ask).await
    }

    pub async fn offset(&self, wait: &Wait, task: TaskId, position: Position) -> Result<NextOffset, Trouble> {
        Ok(self.offsets(wait, vec![task], position).await?.pop().unwrap_or_default())
    }

    pub async fn create_rekey_topic(&self, wait: &Wait, name: Name, partitions: i32) -> Result<(), Trouble> {
        let health = &self.health;
        let failed = |why: String| health.trouble(format!("cannot create the re-key topic {name}: {why}"));
        let admin = client::settings(&self.spec, &[]).create_with_context(Plain { health: health.clone() });
        let admin: AdminClient<Plain> = admin.map_err(|error| failed(describe(&error)))?;
        let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(-1));
        let topic = topic.set("cleanup.policy", "delete").set("max.message.bytes", REKEY_MAX_BYTES);
        let created =
            admin.create_topics([&topic], &AdminOptions::new().request_timeout(Some(health.limit.time)));
        let created = wait.within(&health.what, health.limit, created).await;
        tokio::task::spawn_blocking(move || drop(admin));
        match created?.map_err(|error| failed(describe(&error)))?.pop() {
            Some(Err((_, code @ (Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed | Code::PolicyViolation)))) => {
                Err(failed(format!("{code}; create it yourself, with {partitions} partitions and max.message.bytes={REKEY_MAX_BYTES}")).refusal())
            }
            Some(Err((_, code))) if code != Code::TopicAlreadyExists => Err(failed(code.to_string())),
            _ => Ok(()),
        }
    }
}

/// The Rust wrapper has no call for this.
fn topic_id(consumer: &BaseConsumer<Context>, name: Name, timeout: Duration) -> Result<String, Code> {
    let name = CString::new(name.as_str()).map_err(|_| Code::InvalidTopic)?;
    let (client, timeout) = (consumer.client().native_ptr(), timeout.as_millis().min(3_600_000) as i32);
    // SAFETY: each object is made here, used while it lives, and destroyed once. The description is
    // owned by the event, and is copied before that is destroyed.
    unsafe {
        let queue = sys::rd_kafka_queue_new(client);
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        let options = sys::rd_kafka_AdminOptions_new(
            client,
            sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        );
        let mut ignored = [0; 64];
        sys::rd_kafka_AdminOptions_set_request_timeout(options, timeout, ignored.as_mut_ptr(), ignored.len());
        sys::rd_kafka_DescribeTopics(client, topics, options, queue);
        let event = sys::rd_kafka_queue_poll(queue, timeout + 100);
        let read = || {
            let code = if event.is_null() {
                Code::OperationTimedOut
            } else {
                sys::rd_kafka_event_error(event).into()
            };
            match code {
                Code::NoError => {}
                Code::UnsupportedFeature | Code::UnsupportedVersion => return Ok(String::new()),
                code => return Err(code),
            }
            let mut count = 0;
            let described = sys::rd_kafka_DescribeTopics_result_topics(
                sys::rd_kafka_event_DescribeTopics_result(event),
                &mut count,
            );
            if count == 0 || !sys::rd_kafka_TopicDescription_error(*described).is_null() {
                return Err(Code::UnknownTopicOrPartition);
            }
            let id = sys::rd_kafka_TopicDescription_topic_id(*described);
            let is_zero = sys::rd_kafka_Uuid_most_significant_bits(id)
                | sys::rd_kafka_Uuid_least_significant_bits(id)
                == 0;
            Ok(if is_zero {
                String::new()
            } else {
                CStr::from_ptr(sys::rd_kafka_Uuid_base64str(id)).to_string_lossy().into_owned()
            })
        };
        let id = read();
        if !event.is_null() {
            sys::rd_kafka_event_destroy(event);
        }
        sys::rd_kafka_AdminOptions_destroy(options);
        sys::rd_kafka_TopicCollection_destroy(topics);
        sys::rd_kafka_queue_destroy(queue);
        id
    }
}
