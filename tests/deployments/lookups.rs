//! `lookup` stages, on each kind of deployment.

use crate::support::*;

/// A job with these lookup `stages`, whose results go to the list `out`.
pub(super) fn job(stages: &str) -> Pipeline {
    let rest = r#"
        checkpoint: {deadline: 1m}
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks: [{name: out, redis: main, commands: [[RPUSH, out, "{{ . }}"]]}]
    "#;
    Pipeline::new(&(dedent(stages) + &dedent(rest)))
}

pub(super) fn results(store: &impl Store) -> Vec<Value> {
    store.list("out").iter().map(|item| serde_json::from_str(item).unwrap()).collect()
}

fn all_four_kinds_hit_and_miss(store: &impl Store) {
    let topic = Kafka::shared().topic(1);
    let pipeline = job(r#"
        stages:
          - {name: get, lookup: {get: "profile:{{ id }}", into: profile}}
          - {name: hgetall, lookup: {hgetall: "address:{{ id }}", into: address, format: text}}
          - {name: hget, lookup: {hget: {key: tiers, field: "{{ id }}"}, into: tier, format: text}}
          - {name: sismember, lookup: {sismember: {key: staff, member: "{{ id }}"}, into: staff}}
    "#);
    store.run(&["SET", "profile:7", r#"{"account":9007199254740993,"tags":[]}"#]);
    store.run(&["HSET", "address:7", "city", "Oslo", "zip", "0150"]);
    store.run(&["HSET", "tiers", "7", "gold"]);
    store.run(&["SADD", "staff", "7"]);
    topic.send_all([json!({"id": 7}), json!({"id": 8})]);

    pipeline.between(&topic, store).run_to_end();

    let hit = json!({
        "id": 7,
        "profile": {"account": 9007199254740993_u64, "tags": []},
        "address": {"city": "Oslo", "zip": "0150"},
        "tier": "gold",
        "staff": true,
    });
    assert_eq!(results(store), [hit, json!({"id": 8, "staff": false})]);
}

fn records_keep_their_order_among_hits_misses_and_cached_values(store: &impl Store) {
    let topic = Kafka::shared().topic(1);
    let pipeline = job(r#"
        stages:
          - name: square
            lookup: {get: "square:{{ id }}", into: square, capacity: 64, cache: {ttl: 1h, max_entries: 20}}
    "#);
    let known = |id: &u64| !id.is_multiple_of(3);
    for id in (0..60).filter(known) {
        store.run(&["SET", &format!("square:{id}"), &(id * id).to_string()]);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut records: Vec<Value> = (0..1500).map(|n| json!({"n": n, "id": random.u64(..60)})).collect();
    topic.send_all(records.clone());

    pipeline.between(&topic, store).run_to_end();

    for record in &mut records {
        if let Some(id) = record["id"].as_u64().filter(known) {
            record["square"] = json!(id * id);
        }
    }
    assert_eq!(results(store), records);
}

/// A list reply of three or four items that begins with one of these words looks like a pub/sub message.
fn values_that_look_like_pub_sub_are_only_values(store: &impl Store) {
    let topic = Kafka::shared().topic(1);
    let pipeline = job(r#"
        stages:
          - {name: get, lookup: {get: "{{{ word }}}:text:{{ n }}", into: text, format: text}}
          - {name: hgetall, lookup: {hgetall: "{{{ word }}}:hash", into: hash, format: text}}
          - name: hget
            lookup: {hget: {key: "{{{ word }}}:hash", field: "{{ word }}"}, into: field, format: text}
    "#);
    let pipeline = pipeline.between(&topic, store);
    let etl = pipeline.running();

    let mut expected = Vec::new();
    for word in ["message", "pmessage", "smessage", "subscribe", "unsubscribe"] {
        store.run(&["HSET", &format!("{{{word}}}:hash"), word, word, "other", "1"]);
        for n in 0..4 {
            store.run(&["SET", &format!("{{{word}}}:text:{n}"), word]);
        }
        for batch in [1, 3, 4] {
            topic.send_all((0..batch).map(|n| json!({"word": word, "n": n})));
            let hash = json!({word: word, "other": "1"});
            expected.extend(
                (0..batch).map(|n| json!({"word": word, "n": n, "text": word, "hash": hash, "field": word})),
            );
            etl.wait_eq("the results", expected.clone(), || results(store));
        }
    }
    // A swallowed reply would be retried after a timeout, perhaps in a batch of another size.
    etl.stop().never_mentions("stalled:");
}

macro_rules! on_each_deployment {
    ($($scenario:ident),*) => {
        on_each_deployment!(standalone: Redis::start(); $($scenario),*);
        on_each_deployment!(sentinel: Sentinel::start(0); $($scenario),*);
        on_each_deployment!(cluster: Cluster::start(); $($scenario),*);
    };
    ($deployment:ident: $start:expr; $($scenario:ident),*) => {
        mod $deployment {
            use crate::support::*;
            $(
                #[test]
                fn $scenario() {
                    super::$scenario(&$start);
                }
            )*
        }
    };
}

on_each_deployment!(
    all_four_kinds_hit_and_miss,
    records_keep_their_order_among_hits_misses_and_cached_values,
    values_that_look_like_pub_sub_are_only_values
);

#[test]
fn a_miss_is_dropped_and_counted_or_is_a_dead_letter_as_on_miss_says() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = job(r#"
        stages:
          - {name: optional, lookup: {get: "a:{{ id }}", into: a, on_miss: drop}}
          - {name: required, lookup: {get: "b:{{ id }}", into: b, on_miss: error}}
    "#)
    .between(&topic, &redis);
    redis.run(&["MSET", "a:2", "20", "a:3", "30", "b:3", "31"]);
    topic.send_all((1..=3).map(|id| json!({"id": id})));

    let etl = pipeline.running();

    etl.wait_eq("the results", [json!({"id": 3, "a": 30, "b": 31})], || results(&redis));
    let dead = redis.dead_letters(&pipeline.name);
    assert_eq!(dead.iter().map(|dead| (&*dead.stage, dead.offset)).collect::<Vec<_>>(), [("required", 1)]);
    etl.wait_eq("the drops", 1, || {
        entry(&etl, "stages", "name", "optional")["dropped"]["lookup_miss"].clone()
    });
}

#[test]
fn a_value_that_does_not_parse_or_has_the_wrong_type_is_a_record_error() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = job(r#"stages: [{name: find, lookup: {hget: {key: "k:{{ id }}", field: f}, into: v}}]"#)
        .between(&topic, &redis);
    redis.run(&["HSET", "k:1", "f", "{not json"]);
    redis.run(&["SET", "k:2", "a string"]);
    redis.run(&["HSET", "k:3", "f", "[3]"]);
    topic.send_all([json!({"id": 1}), json!({"id": 2}), json!({"no": "id"}), json!({"id": 3})]);

    pipeline.run_to_end();

    assert_eq!(results(&redis), [json!({"id": 3, "v": [3]})]);
    let mut dead = redis.dead_letters(&pipeline.name);
    dead.sort_by_key(|letter| letter.offset);
    assert_eq!(dead.len(), 3, "{dead:?}");
    for (letter, cause) in dead.iter().zip(["JSON", "WRONGTYPE", "id"]) {
        assert_eq!(letter.stage, "find");
        assert_mentions(&letter.error, &[cause]);
    }
}

/// Looks up `k:<id>` on a Redis of its own, at `url`.
fn job_with_profiles_at(url: &str) -> Pipeline {
    job(r#"
        redis:
          main: {url: "${REDIS_URL}"}
          profiles: {url: "${PROFILES_URL}"}
        stages:
          - name: find
            timeout: 2s
            lookup: {get: "k:{{ id }}", redis: profiles, into: v, on_miss: drop}
    "#)
    .env("PROFILES_URL", url)
}

#[test]
fn an_outage_is_a_named_stall_and_never_a_miss() {
    let (topic, home, profiles) = (Kafka::shared().topic(1), Redis::start(), Redis::start());
    let pipeline = job_with_profiles_at(&profiles.url()).between(&topic, &home);
    profiles.run(&["SET", "k:1", "10"]);
    let etl = pipeline.running();

    profiles.freeze();
    topic.send(json!({"id": 1}));
    let stall = etl.wait_for_stall(&["redis profiles", &profiles.address()]);
    profiles.thaw();

    assert_eq!(stall["stage"], "find");
    etl.wait_eq("the results", [json!({"id": 1, "v": 10})], || results(&home));
    assert_eq!(home.dead_letters(&pipeline.name), []);
}

#[test]
fn lookups_go_out_in_batches() {
    let (topic, home, profiles) = (Kafka::shared().topic(1), Redis::start(), Redis::start());
    let proxy = Proxy::to(&profiles.address());
    let pipeline = job_with_profiles_at(&proxy.url()).between(&topic, &home);
    profiles.run(&["SET", "k:1999", "1"]);
    topic.send_all((0..2000).map(|id| json!({"id": id})));

    // One at a time, these would take 100 s, which is more than the run is given.
    proxy.set(Fault::Delay(millis(50)));
    pipeline.run_to_end();

    assert_eq!(results(&home), [json!({"id": 1999, "v": 1})]);
}

#[test]
fn a_lookup_finds_a_key_on_either_side_of_a_slot_in_migration() {
    let (topic, home, cluster) = (Kafka::shared().topic(1), Redis::start(), Cluster::start());
    let pipeline = job_with_profiles_at(&cluster.url()).between(&topic, &home);
    let ids: Vec<String> = (0..10).map(|n| format!("{{shop}}{n}")).collect();
    for id in &ids {
        cluster.run(&["SET", &format!("k:{id}"), "1"]);
    }
    let etl = pipeline.running();

    let migration = cluster.begin_migration(cluster.slot_of("{shop}"));
    assert_eq!(migration.move_keys(5), 5);
    topic.send_all(ids.iter().map(|id| json!({"id": id})));
    etl.wait_until("results, or a stall", || home.exists("out") || !etl.stalls().is_empty());
    migration.finish();

    let expected: Vec<Value> = ids.iter().map(|id| json!({"id": id, "v": 1})).collect();
    etl.wait_eq("the results", expected, || results(&home));
}

#[test]
fn a_backlog_whose_lookups_all_miss_is_committed_as_it_goes() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    topic.send_all((0..100_000).map(|id| json!({"id": id})));
    let pipeline =
        job(r#"stages: [{name: known, lookup: {get: "id:{{ id }}", into: known, on_miss: drop}}]"#);
    let pipeline = pipeline.between(&topic, &redis).set("checkpoint.interval=20ms");

    pipeline.run_to_end();

    let commits: u64 = redis.hash(&pipeline.checkpoint_key(&topic, 0))["seq"].parse().unwrap();
    assert!(commits > 5, "only {commits} commits");
}
