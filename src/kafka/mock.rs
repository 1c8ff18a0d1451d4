//! librdkafka's embedded broker, for the demo.

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};

use super::client::describe;

pub struct MockKafka {
    producer: ThreadedProducer<DefaultProducerContext>,
    cluster: MockCluster<'static, DefaultProducerContext>,
    topic: &'static str,
}

impl MockKafka {
    /// Listens on a free loopback port, with one topic.
    pub fn start(topic: &'static str, partitions: i32) -> Result<Self, String> {
        let start = || {
            let cluster = MockCluster::new(1)?;
            cluster.create_topic(topic, partitions, 1)?;
            let producer = ClientConfig::new()
                .set("bootstrap.servers", cluster.bootstrap_servers())
                .set("enable.idempotence", "true")
                .create()?;
            Ok(Self { producer, cluster, topic })
        };
        start().map_err(|error| describe(&error))
    }

    pub fn address(&self) -> String {
        self.cluster.bootstrap_servers()
    }

    pub fn produce(&self, key: &str, value: &str) -> Result<(), String> {
        self.producer
            .send(BaseRecord::to(self.topic).key(key).payload(value))
            .map_err(|(error, _)| describe(&error))
    }
}
