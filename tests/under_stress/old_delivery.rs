//! A delivery from an epoch so old that its target cannot tell whether it is a repeat.

use std::collections::BTreeSet;

use super::*;

/// Makes each marker in a hash hold four finished deliveries, of epochs that are later than any real one.
const PLANT: &str = r#"
    local marker = {}
    for epoch = 4, 1, -1 do
      for _, item in ipairs({ARGV[1] + 1000 + epoch, 1, -1, {}}) do marker[#marker + 1] = item end
    end
    for _, sender in ipairs(redis.call("HKEYS", KEYS[1])) do
      redis.call("HSET", KEYS[1], sender, cmsgpack.pack(marker))
    end
"#;

fn deliver_behind_later_epochs(pipeline: Pipeline, tally: &Tally, home: &impl Store, target: &impl Store) {
    let etl = pipeline.running();
    tally.pass(2, &etl, target);
    etl.wait_eq("the records seen", [1, 2], || target.numbers("seen:0"));
    let markers = target.keys(&format!("etl:{}:marks*", pipeline.name));
    assert!(!markers.is_empty(), "the target has no markers");
    for key in &markers {
        target.run(&["EVAL", PLANT, "1", key, &epoch(&etl, &tally.task(0)).to_string()]);
    }

    tally.send(3);

    etl.wait_eq("the offset", 5, || entry(&etl, "tasks", "task", &tally.task(0))["offset"].clone());
    etl.stop();
    assert_eq!(BTreeSet::from_iter(dead_offsets(home, &pipeline)), [2, 3, 4].into());
    for letter in home.dead_letters(&pipeline.name) {
        assert_eq!(letter.stage, "tally");
        assert_mentions(&letter.error, &["may or may not have been applied"]);
    }
    assert_eq!((target.number("total"), target.numbers("seen:0")), (2, vec![1, 2]));

    // A real later epoch would be below the one that the replay claims.
    for key in &markers {
        target.run(&["DEL", key]);
    }
    pipeline.command("dead-letters replay", &[]).success();
    assert_eq!((target.number("total"), target.numbers("seen:0")), (5, vec![1, 2, 3, 4, 5]));
    assert_eq!(home.dead_letters(&pipeline.name), []);
}

#[test]
fn a_delivery_older_than_a_second_redis_remembers_becomes_dead_letters_that_can_be_replayed() {
    let (tally, home, target) = (Tally::new(1), Redis::start(), Redis::start());
    let connections = r#"redis: {home: {url: "${REDIS_URL}"}, target: {url: "${TARGET}"}}"#;
    let pipeline = tally.pipeline(&home.url(), connections).env("TARGET", &target.url());
    let pipeline = pipeline.set("checkpoint.redis=home").set("sinks.tally.redis=target");

    deliver_behind_later_epochs(pipeline, &tally, &home, &target);
}

#[test]
fn a_delivery_older_than_a_slot_of_the_home_remembers_becomes_dead_letters_that_can_be_replayed() {
    let (tally, cluster) = (Tally::new(1), Cluster::start());

    deliver_behind_later_epochs(tally.pipeline(&cluster.url(), ""), &tally, &cluster, &cluster);
}
