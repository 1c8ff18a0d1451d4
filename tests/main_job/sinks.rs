//! What the sinks leave in a real Redis.

use super::*;

#[test]
fn writes_to_a_hot_key_are_coalesced_and_the_last_wins() {
    let (topic, redis, pipeline) = set_up(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks: [{name: latest, setex: {key: hot, ttl: 1h, value: "{{ n }}"}}]
    "#,
    );
    topic.send_all((0..5_000).map(numbered));
    pipeline.run_to_end();

    assert_eq!(redis.number("hot"), 4_999);
    assert!((3500..=3600).contains(&redis.ttl("hot")));
    let writes = redis.calls("setex") + redis.calls("set");
    assert!(writes < 500, "Redis saw {writes} writes");
}

#[test]
fn a_write_that_the_next_one_builds_on_is_never_coalesced_away() {
    let (topic, redis, pipeline) = set_up(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks:
          - name: out
            commands:
              - [SET, first, "{{ n }}", NX]
              - [SETEX, expiring, 3600, old]
              - [SET, expiring, "{{ n }}", KEEPTTL]
              - [SET, present, old]
              - [SET, present, "{{ n }}", XX]
              - [SET, sum, 1000]
              - [INCRBY, sum, "{{ n }}"]
              - [DEL, list]
              - [RPUSH, list, "{{ n }}"]
    "#,
    );
    topic.send_all((1..=100).map(numbered));
    pipeline.run_to_end();

    assert_eq!(["first", "expiring", "present", "sum"].map(|key| redis.number(key)), [1, 100, 100, 1100]);
    assert!(redis.ttl("expiring") > 0);
    assert_eq!(redis.numbers("list"), [100]);
}

#[test]
fn hset_merges_fields_removes_nulls_and_sets_the_expiry() {
    let (topic, redis, pipeline) = set_up(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks: [{name: profile, hset: {key: "user:{{ id }}", ttl: 1h}}]
    "#,
    );
    topic.send_all([
        json!({"id": 7, "city": "Oslo", "phone": "555", "tags": ["a"]}),
        json!({"id": 7, "city": "Bergen", "phone": null}),
    ]);
    pipeline.run_to_end();

    assert_eq!(json!(redis.hash("user:7")), json!({"id": "7", "city": "Bergen", "tags": "[\"a\"]"}));
    assert!((3500..=3600).contains(&redis.ttl("user:7")));
}

#[test]
fn hset_on_a_string_is_one_dead_letter_and_harms_neither_the_key_nor_the_batch() {
    let (topic, redis, pipeline) = set_up(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks: [{name: profile, hset: {key: "user:{{ id }}", ttl: 1h}}]
    "#,
    );
    redis.run(&["SET", "user:2", "text"]);
    topic.send_all((1..=3).map(|id| json!({"id": id, "phone": null})));
    pipeline.run_to_end();

    assert_eq!((redis.get("user:2").as_deref(), redis.ttl("user:2")), (Some("text"), -1));
    assert_eq!([&redis.hash("user:1")["id"], &redis.hash("user:3")["id"]], ["1", "3"]);
    let letters = redis.dead_letters(&pipeline.name);
    assert_eq!(
        letters.iter().map(|letter| (&*letter.stage, letter.offset)).collect::<Vec<_>>(),
        [("profile", 1)]
    );
    assert_mentions(&letters[0].error, &["WRONGTYPE"]);
}

#[test]
fn a_negative_computed_ttl_deletes_the_key_and_is_counted() {
    let (topic, redis, pipeline) = set_up(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks: [{name: latest, setex: {key: session, ttl: "{{ left }}"}}]
    "#,
    );
    redis.run(&["SET", "session", "old"]);
    topic.send(json!({"left": -5}));
    let etl = pipeline.start();

    etl.wait_until("the key to be deleted", || !redis.exists("session"));
    etl.wait_until("a count of 1 under `ttl` or `expired`", || {
        let (_, metrics) = etl.get("/metrics");
        metrics.lines().any(|line| (line.contains("ttl") || line.contains("expired")) && line.ends_with(" 1"))
    });
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn a_command_with_thousands_of_arguments_is_applied_whole_or_is_a_dead_letter() {
    let (topic, redis, pipeline) = set_up(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks: [{name: out, commands: [[RPUSH, "list:{{ @offset }}", {spread: items}]]}]
    "#,
    );
    let items = |count: i64| (0..count).collect::<Vec<_>>();
    topic.send_all([1_000, 20_000, 1].map(|count| json!({"items": items(count)})));
    pipeline.run_to_end();

    assert_eq!((redis.numbers("list:0"), redis.numbers("list:2")), (items(1_000), items(1)));
    let outcome = (redis.numbers("list:1").len(), redis.dead_letters(&pipeline.name).len());
    assert!(matches!(outcome, (20_000, 0) | (0, 1)), "(items, dead letters) = {outcome:?}");
}

#[test]
fn publish_reaches_a_subscriber() {
    let (topic, redis, pipeline) = set_up(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks: [{name: out, commands: [[PUBLISH, news, "{{ n }}"]]}]
    "#,
    );
    let mut connection = redis.connect().unwrap();
    let mut subscriber = connection.as_pubsub();
    subscriber.subscribe("news").unwrap();
    topic.send_all((0..3).map(numbered));
    pipeline.run_to_end();

    for n in 0..3 {
        assert_eq!(subscriber.get_message().unwrap().get_payload::<i64>().unwrap(), n);
    }
}
