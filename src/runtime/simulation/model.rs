//! What Redis must hold in the end. It knows the input and the history of commits, and no more.

use std::ops::Range;

pub const PARTITIONS: i64 = 2;
pub const RECORDS: i64 = 12;
pub const KEYS: i64 = 3;

pub const PIPELINE: &str = r#"
name: sim
kafka: {brokers: unused}
redis: {home: {url: "URL/0"}, other: {url: "URL/1"}}
sources: [{name: events, topic: events}]
stages:
  - name: count
    key_by: "{{ key }}"
    lua: {source: "function process(e, ctx) ctx.state.n = (ctx.state.n or 0) + 1 e.n = ctx.state.n return e end"}
sinks:
  - {name: home, from: events, redis: home, commands: [[RPUSH, "direct:{{ @partition }}", "{{ id }}"], [INCRBY, total, "{{ id }}"]]}
  - {name: other, from: events, redis: other, commands: [[RPUSH, "other:{{ @partition }}", "{{ id }}"]]}
  - {name: counted, from: count, redis: home, commands: [[RPUSH, "counts:{{ key }}", "{{ n }}"], [RPUSH, rekeyed, "{{ id }}"]]}
"#;

fn id(partition: i64, offset: i64) -> i64 {
    100 * partition + offset
}

pub fn record(partition: i64, offset: i64) -> Vec<u8> {
    format!(r#"{{"id":{},"key":{}}}"#, id(partition, offset), offset % KEYS).into()
}

/// `excused` are the source commits that the home lost although their outboxes were delivered. The
/// limits allow each to show its records once more, anywhere but on the home's own sinks.
pub fn check(excused: &[(i64, Range<i64>)], mut read: impl FnMut(u8, &str) -> Vec<i64>) {
    let rekeyed = read(0, "rekeyed");
    let mut total = 0;
    for partition in 0..PARTITIONS {
        let ids: Vec<_> = (0..RECORDS).map(|offset| id(partition, offset)).collect();
        total += ids.iter().sum::<i64>();
        assert_eq!(read(0, &format!("direct:{partition}")), ids, "the home's own sink");
        let other = read(1, &format!("other:{partition}"));
        if excused.iter().all(|(lost, _)| *lost != partition) {
            assert_eq!(other, ids, "the other Redis");
        }
        for (offset, id) in (0..).zip(ids) {
            let allowed = 1..=1 + excused
                .iter()
                .filter(|(lost, offsets)| *lost == partition && offsets.contains(&offset))
                .count();
            for (target, list) in [("the other Redis", &other), ("the re-keyed stage", &rekeyed)] {
                let seen = list.iter().filter(|seen| **seen == id).count();
                assert!(allowed.contains(&seen), "{target} saw record {id} {seen} times, not {allowed:?}");
            }
        }
    }
    assert_eq!(read(0, "total"), [total]);
    for key in 0..KEYS {
        let records = rekeyed.iter().filter(|id| *id % 100 % KEYS == key).count() as i64;
        assert_eq!(
            read(0, &format!("counts:{key}")),
            (1..=records).collect::<Vec<_>>(),
            "the state of key {key}"
        );
    }
}
