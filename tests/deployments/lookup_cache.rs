//! What a lookup's cache remembers, and for how long.

use std::ops::Range;

use super::lookups::{job, results};
use crate::support::*;

/// A running job that looks up `k:<id>`.
struct Lookup {
    etl: Etl,
    topic: Topic,
    redis: Redis,
    _pipeline: Pipeline,
}

impl Lookup {
    fn start(options: &str) -> Lookup {
        let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
        let stages = r#"stages: [{name: find, lookup: {get: "k:{{ id }}", into: v, OPTIONS}}]"#;
        let pipeline = job(&stages.replace("OPTIONS", options)).between(&topic, &redis);
        Lookup { etl: pipeline.running(), topic, redis, _pipeline: pipeline }
    }

    /// Stores `value` under each of `ids`, sends a record for each, and returns what the records found.
    fn found_after_storing(&self, value: i64, ids: Range<usize>) -> Vec<i64> {
        self.redis.run(&["DEL", "out"]);
        for id in ids.clone() {
            self.redis.run(&["SET", &format!("k:{id}"), &value.to_string()]);
        }
        self.topic.send_all(ids.clone().map(|id| json!({"id": id})));
        self.etl.wait_eq("the number of results", ids.len(), || self.redis.list("out").len());
        results(&self.redis).iter().map(|record| record["v"].as_i64().expect("a hit")).collect()
    }
}

#[test]
fn without_a_cache_each_record_sees_the_current_value() {
    let lookup = Lookup::start("");

    assert_eq!(lookup.found_after_storing(1, 0..1), [1]);
    assert_eq!(lookup.found_after_storing(2, 0..1), [2]);
}

#[test]
fn a_cached_value_is_used_in_place_of_redis() {
    let lookup = Lookup::start("cache: {ttl: 1h, max_entries: 100}");

    assert_eq!(lookup.found_after_storing(1, 0..1), [1]);
    assert_eq!(lookup.found_after_storing(2, 0..2), [1, 2]);
}

#[test]
fn a_cached_value_expires_even_while_it_is_in_use() {
    let lookup = Lookup::start("cache: {ttl: 1s, max_entries: 100}");

    assert_eq!(lookup.found_after_storing(1, 0..1), [1]);
    lookup.etl.wait_until("the new value", || lookup.found_after_storing(2, 0..1) == [2]);
}

#[test]
fn the_cache_holds_no_more_than_max_entries() {
    let lookup = Lookup::start("cache: {ttl: 1h, max_entries: 10}");
    lookup.found_after_storing(1, 0..100);

    let stale = lookup.found_after_storing(2, 0..100).into_iter().filter(|value| *value == 1).count();

    assert!(stale <= 10, "{stale} values were cached");
}
