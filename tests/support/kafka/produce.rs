//! Writing records. Every call returns only once the broker has them all.

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};

use super::{Topic, client_config};
use crate::support::{PATIENCE, Value, eventually, millis, unique};

/// A record to send. A `json!` value converts into one.
#[derive(Clone, Debug, Default)]
pub struct Record {
    value: Option<Vec<u8>>,
    key: Option<Vec<u8>>,
    partition: Option<i32>,
    time: Option<i64>,
    headers: Vec<(String, String)>,
}

impl Record {
    pub fn json(value: Value) -> Record {
        Record::raw(value.to_string())
    }

    /// Exactly these bytes.
    pub fn raw(value: impl Into<Vec<u8>>) -> Record {
        Record { value: Some(value.into()), ..Record::default() }
    }

    /// A null value.
    pub fn tombstone(key: impl Into<Vec<u8>>) -> Record {
        Record::default().key(key)
    }

    pub fn key(self, key: impl Into<Vec<u8>>) -> Record {
        Record { key: Some(key.into()), ..self }
    }

    /// Without it, the key picks the partition as in Java clients.
    pub fn partition(self, partition: i32) -> Record {
        Record { partition: Some(partition), ..self }
    }

    /// The Kafka timestamp, in ms.
    pub fn time(self, time: i64) -> Record {
        Record { time: Some(time), ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Record {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }
}

impl From<Value> for Record {
    fn from(value: Value) -> Record {
        Record::json(value)
    }
}

impl Topic {
    pub fn send(&self, record: impl Into<Record>) {
        self.send_all([record]);
    }

    pub fn send_all(&self, records: impl IntoIterator<Item: Into<Record>>) {
        self.send_with(&[], records);
    }

    /// Sends with librdkafka properties, such as `("compression.type", "zstd")`.
    pub fn send_with(&self, properties: &[(&str, &str)], records: impl IntoIterator<Item: Into<Record>>) {
        write(&self.producer(properties), &self.name, records);
    }

    /// Writes records in a transaction, and leaves it open.
    pub fn begin(&self, records: impl IntoIterator<Item: Into<Record>>) -> Transaction {
        let producer = self.producer(&[("transactional.id", &unique("transaction"))]);
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        write(&producer, &self.name, records);
        Transaction(producer)
    }

    fn producer(&self, properties: &[(&str, &str)]) -> BaseProducer<Deliveries> {
        let mut config = client_config(&self.brokers);
        config.set("partitioner", "murmur2_random").set("message.max.bytes", "67108864");
        // One request at a time keeps the order through retries.
        config.set("max.in.flight", "1");
        for (name, value) in properties {
            config.set(*name, *value);
        }
        let producer: BaseProducer<_> = config.create_with_context(Deliveries::default()).unwrap();
        // Left to itself, the producer may look the topic up only at its next scan, a second later.
        self.partitions_by(producer.client());
        producer
    }
}

/// An open transaction. Ending it writes a marker, which takes one offset in each of its partitions.
#[must_use]
pub struct Transaction(BaseProducer<Deliveries>);

impl Transaction {
    pub fn commit(self) {
        self.0.commit_transaction(PATIENCE).unwrap();
    }

    pub fn abort(self) {
        self.0.abort_transaction(PATIENCE).unwrap();
    }
}

fn write(producer: &BaseProducer<Deliveries>, topic: &str, records: impl IntoIterator<Item: Into<Record>>) {
    for record in records {
        let record: Record = record.into();
        let mut message = BaseRecord::<[u8], [u8]>::to(topic);
        (message.payload, message.key) = (record.value.as_deref(), record.key.as_deref());
        (message.partition, message.timestamp) = (record.partition, record.time);
        for (key, value) in &record.headers {
            let headers = message.headers.take().unwrap_or_default();
            message.headers = Some(headers.insert(Header { key, value: Some(value) }));
        }
        while let Err((error, unsent)) = producer.send(message) {
            assert_eq!(
                error.rdkafka_error_code(),
                Some(RDKafkaErrorCode::QueueFull),
                "cannot produce: {error}"
            );
            producer.poll(millis(20));
            message = unsent;
        }
    }
    eventually("the broker to take the records", PATIENCE, || {
        producer.poll(millis(10));
        producer.in_flight_count() == 0
    });
    assert_eq!(*producer.context().failure.lock(), None, "the broker refused a record");
}

#[derive(Default)]
struct Deliveries {
    failure: Mutex<Option<KafkaError>>,
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            *self.failure.lock() = Some(error.clone());
        }
    }
}
