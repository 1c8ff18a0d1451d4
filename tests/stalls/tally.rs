//! A job whose result shows any record that was lost, repeated or reordered.

use std::cell::RefCell;

use crate::support::*;

const SOURCES: &str = "sources: [{name: events, topic: \"${TOPIC}\"}]\n";
const SINK: &str =
    "  - {name: tally, commands: [[INCR, total], [RPUSH, \"seen:{{ @partition }}\", \"{{ n }}\"]]}\n";

/// Sends records numbered from 1 in the field `n`, and checks what the sink `tally` made of them.
pub struct Tally {
    pub topic: Topic,
    partitions: i32,
    /// The partition of each record sent.
    sent: RefCell<Vec<i32>>,
}

impl Tally {
    pub fn new(partitions: i32) -> Tally {
        Tally::on(Kafka::shared(), partitions)
    }

    pub fn on(kafka: &Kafka, partitions: i32) -> Tally {
        Tally { topic: kafka.topic(partitions), partitions, sent: RefCell::default() }
    }

    /// `yaml` with the sink `tally`, and the source `events` unless it has sources. Its own sinks come last.
    pub fn pipeline(&self, redis_url: &str, yaml: &str) -> Pipeline {
        let yaml = dedent(yaml);
        let unless_present = |key, text| if yaml.contains(key) { "" } else { text };
        let parts = [unless_present("sources:", SOURCES), &yaml, unless_present("sinks:", "sinks:\n"), SINK];
        Pipeline::new(&parts.concat()).topic(&self.topic).redis(redis_url)
    }

    /// Likewise, with 1 s for Redis to answer. Checks of the checkpoint are rare, so a fault meets a write.
    pub fn impatient(&self, redis_url: &str, yaml: &str) -> Pipeline {
        self.pipeline(redis_url, yaml)
            .set("sinks.tally.timeout=1s")
            .set("redis.main.connect_timeout=1s")
            .set("checkpoint.interval=10m")
    }

    pub fn task(&self, partition: i32) -> String {
        format!("{}/{partition}", self.topic.name)
    }

    /// Sends `count` more records, to each partition in turn.
    pub fn send(&self, count: usize) {
        self.send_with(count, |_| json!({}));
    }

    /// Likewise, with the fields that `fields` gives for each number. A field `partition` picks that.
    pub fn send_with(&self, count: usize, fields: impl Fn(i64) -> Value) {
        let mut sent = self.sent.borrow_mut();
        self.topic.send_all((0..count).map(|_| {
            let n = sent.len() as i64 + 1;
            let mut record = fields(n);
            record["n"] = n.into();
            let partition = record["partition"].as_i64().unwrap_or(n % i64::from(self.partitions)) as i32;
            sent.push(partition);
            Record::json(record).partition(partition)
        }));
    }

    /// Sends `count` more records, and waits until all so far are applied.
    #[track_caller]
    pub fn pass(&self, count: usize, etl: &Etl, redis: &impl Store) {
        self.send(count);
        etl.wait_eq("the total", self.sent.borrow().len() as i64, || redis.number("total"));
    }

    /// Waits for every record, stops the process, and checks that each was applied once and in order.
    #[track_caller]
    pub fn finish(&self, etl: Etl, redis: &impl Store) -> Outcome {
        self.finish_with_only(etl, redis, |_| true)
    }

    /// Likewise, where only the records that `kept` picks reach the sink.
    #[track_caller]
    pub fn finish_with_only(&self, etl: Etl, redis: &impl Store, kept: impl Fn(i64) -> bool) -> Outcome {
        let total = (1..=self.sent.borrow().len() as i64).filter(|n| kept(*n)).count() as i64;
        etl.wait_eq("the total", total, || redis.number("total"));
        let outcome = etl.stop();

        assert_eq!(redis.number("total"), total, "the total after a clean stop");
        let sent = self.sent.borrow();
        for partition in 0..self.partitions {
            let expected = (1..).zip(sent.iter()).filter(|(n, to)| **to == partition && kept(*n));
            let expected: Vec<i64> = expected.map(|(n, _)| n).collect();
            assert_eq!(redis.list_difference(&format!("seen:{partition}"), &expected), None);
        }
        outcome
    }
}
