//! Commands that delete a key and make it again while its slot is migrating.

use super::*;

const JOB: &str = r#"
    sources: [{name: events, topic: "${TOPIC}"}]
    redis: {home: {url: "${HOME_URL}"}, target: {url: "${REDIS_URL}"}}
    checkpoint: {redis: home}
    sinks:
      - name: cart
        redis: "${SINK_REDIS}"
        commands:
          - [INCR, "{cart}:begun"]
          - [RPUSH, "{cart}:history", "{{ n }}"]
          - [DEL, "{cart}:items"]
          - [RPUSH, "{cart}:items", {spread: items}]
          - [INCR, "{cart}:ended"]
"#;

/// Writes a first record, calls `prepare`, and writes a second during a migration. Gives the dead letters.
///
/// With no `home` of its own, the Cluster is the home.
fn replace_the_items(cluster: &Cluster, home: Option<&Redis>, prepare: impl FnOnce()) -> Vec<DeadLetter> {
    let topic = Kafka::shared().topic(1);
    let (home_url, sink_redis) = home.map_or((cluster.url(), "home"), |home| (home.url(), "target"));
    let pipeline =
        Pipeline::new(JOB).between(&topic, cluster).env("HOME_URL", &home_url).env("SINK_REDIS", sink_redis);
    let etl = pipeline.running();
    topic.send(json!({"n": 1, "items": ["mug"]}));
    etl.wait_eq("the records written", 1, || cluster.number("{cart}:ended"));
    prepare();

    // Every key is still on the old node, so the script starts there, and `DEL` takes one away under it.
    let migration = cluster.begin_migration(cluster.slot_of("{cart}"));
    topic.send(json!({"n": 2, "items": ["pen", "ink"]}));
    etl.wait_until("the second record to begin, or a stall", || {
        cluster.number("{cart}:begun") == 2 || !etl.stalls().is_empty()
    });
    migration.finish();

    etl.wait_eq("the records written", 2, || cluster.number("{cart}:ended"));
    recovers(&etl);
    etl.stop();
    assert_eq!(cluster.list("{cart}:items"), ["pen", "ink"]);
    assert_eq!(["{cart}:begun", "{cart}:ended"].map(|key| cluster.number(key)), [2, 2]);
    match home {
        Some(home) => home.dead_letters(&pipeline.name),
        None => cluster.dead_letters(&pipeline.name),
    }
}

fn a_list_that_is_deleted_and_pushed_to_during_a_migration_is_exact(kind: HomeKind) {
    let (cluster, home) = (Cluster::start(), (kind == HomeKind::Standalone).then(Redis::start));

    let dead = replace_the_items(&cluster, home.as_ref(), || {});

    assert_eq!(dead, []);
    assert_eq!(cluster.numbers("{cart}:history"), [1, 2]);
}

fn a_command_on_the_wrong_type_during_a_migration_is_still_one_dead_letter(kind: HomeKind) {
    let (cluster, home) = (Cluster::start(), (kind == HomeKind::Standalone).then(Redis::start));

    let dead =
        replace_the_items(&cluster, home.as_ref(), || cluster.run(&["SET", "{cart}:history", "a string"]));

    let [letter] = &dead[..] else { panic!("not one dead letter: {dead:?}") };
    assert_eq!((&*letter.stage, letter.offset), ("cart", 1));
    assert_mentions(&letter.error, &["WRONGTYPE"]);
    assert_eq!(cluster.get("{cart}:history").unwrap(), "a string");
}

on_both_homes!(
    a_list_that_is_deleted_and_pushed_to_during_a_migration_is_exact,
    a_command_on_the_wrong_type_during_a_migration_is_still_one_dead_letter,
);
