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
    let writes = ["setex", "msetex", "mset"].map(|command| redis.calls(command)).iter().sum::<u64>();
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
fn a_command_with_thousands_of_arguments_is_applied_whole() {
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
    assert_eq!((redis.numbers("list:1"), redis.dead_letters(&pipeline.name)), (items(20_000), vec![]));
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

#[test]
fn expiring_writes_among_other_commands_keep_each_keys_order_and_their_own_ttls() {
    let (topic, redis, pipeline) = set_up(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks:
          - {name: first, setex: {key: "first:{{ n }}", value: "{{ n }}", ttl: "{{ ttl }}"}}
          - name: then
            commands: [[INCR, "first:{{ n }}"], [INCR, "{{ counter }}"], [INCR, "last:{{ n }}"], [INCR, "last:{{ n }}"]]
          - {name: last, setex: {key: "last:{{ n }}", value: "{{ n }}", ttl: 1h}}
    "#,
    );
    redis.run(&["RPUSH", "list", "x"]);
    let counter = |n| if n == 2 { "list" } else { "count" };
    topic.send_all((0..4).map(|n| json!({"n": n, "ttl": 1000 * (1 + n % 2), "counter": counter(n)})));
    let log = pipeline.run_to_end();

    for n in 0..4 {
        assert_eq!([redis.number(&format!("first:{n}")), redis.number(&format!("last:{n}"))], [n + 1, n]);
        assert_eq!(redis.ttl(&format!("first:{n}")) > 1000, n % 2 == 1);
    }
    let dead = redis.dead_letters(&pipeline.name);
    assert_eq!(dead.iter().map(|letter| (&*letter.stage, letter.offset)).collect::<Vec<_>>(), [("then", 2)]);
    log.mentions(&["WRONGTYPE", "stage then", "offset 2"]);
}

#[test]
fn thousands_of_expiring_writes_in_one_commit_all_arrive() {
    let (topic, redis, pipeline) = set_up(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        stages:
          - name: fan
            timeout: 10s
            lua: {source: "function process(event, ctx) for n = 1, 4001 do ctx:emit({n = n}) end end"}
        sinks: [{name: out, setex: {key: "key:{{ n }}", value: "{{ n }}", ttl: 1h}}]
    "#,
    );
    topic.send(json!({}));
    pipeline.run_to_end();

    let keys = (1..=4001).map(|n| format!("key:{n}")).collect::<Vec<_>>();
    let values: Vec<i64> = redis.query(&[vec!["MGET"], keys.iter().map(String::as_str).collect()].concat());
    assert_eq!(values, (1..=4001).collect::<Vec<_>>());
    assert_mentions(&redis.info("db0").unwrap(), &["expires=4001,"]);
    assert!([1, 4001].iter().all(|n| (3500..=3600).contains(&redis.ttl(&format!("key:{n}")))));
    assert_eq!(redis.calls("setex"), 0, "they go in bulk");
}
