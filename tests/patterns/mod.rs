//! Sources that name their topics with `topic_pattern`.

mod keyed;
mod offline;
mod running;
mod tools;

use std::ops::Range;

use crate::support::*;

/// Lists the numbers of each topic's records under the topic's name.
const LISTING: &str = r#"
    sources: [{name: events, topic_pattern: "${PATTERN}"}]
    sinks: [{name: out, commands: [[RPUSH, "{{ @topic }}", "{{ n }}"]]}]
"#;

/// Topics on the shared broker whose names start alike, and like no other test's.
struct Family {
    prefix: String,
}

impl Family {
    fn new() -> Family {
        Family { prefix: unique("family") }
    }

    /// A handle on a member, which need not exist.
    fn member(&self, name: &str) -> Topic {
        Kafka::shared().topic_named(&format!("{}.{name}", self.prefix))
    }

    /// Makes a member with one partition, and sends it these numbers.
    fn add(&self, name: &str, numbers: Range<i64>) -> Topic {
        let topic = self.member(name);
        topic.create(1, &[]);
        send(&topic, numbers);
        topic
    }

    /// A pipeline whose `${PATTERN}` matches each member that is named in small letters alone.
    fn pipeline(&self, yaml: &str, redis: &impl Store) -> Pipeline {
        let pipeline = Pipeline::new(yaml).env("BROKERS", &Kafka::shared().brokers()).redis(&redis.url());
        pipeline.env("PATTERN", &format!(r"{}\.[a-z]+", self.prefix))
    }
}

fn send(topic: &Topic, numbers: Range<i64>) {
    topic.send_all(numbers.map(|n| json!({"n": n})));
}

/// Waits until [`LISTING`] has listed exactly these numbers for the topic.
#[track_caller]
fn wait_for(etl: &Etl, redis: &impl Store, topic: &Topic, numbers: Range<i64>) {
    etl.wait_eq(&format!("the list of {}", topic.name), Vec::from_iter(numbers), || {
        redis.numbers(&topic.name)
    });
}
