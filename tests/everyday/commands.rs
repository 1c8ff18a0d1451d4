//! `SPUBLISH`, `smembers`, `zscore`, `field_ttl`, and commands that are too long for one call.

use super::*;

on_both_homes!(
    sets_and_scores_are_looked_up_by_an_optional_id,
    a_long_command_is_split_where_it_can_be,
    a_sharded_channel_gets_each_record,
    fields_expire_or_the_start_says_that_they_cannot,
);

fn sets_and_scores_are_looked_up_by_an_optional_id(kind: HomeKind) {
    let (topic, home) = (Kafka::shared().topic(1), kind.start());
    // These two look like pub/sub messages.
    home.run(&["SADD", "tags:1", "message", "b", "a"]);
    home.run(&["HSET", "hash:2", "pmessage", "a", "b", "c"]);
    home.run(&["ZADD", "scores", "1.5", "1", "3", "2", "inf", "3"]);
    topic.send_all([json!({"id": 1}), json!({"id": 2}), json!({"id": 3}), json!({"id": null}), json!({})]);
    let yaml = r#"
        redis:
          main: {url: "${REDIS_URL}"}
          read: {url: "${REDIS_URL}", delivery: "${DELIVERY}"}
        stages:
          - {name: tags, lookup: {redis: read, smembers: "tags:{{ id }}", into: tags, optional: true, cache: {}}}
          - {name: hash, lookup: {redis: read, hgetall: "hash:{{ id }}", into: hash, optional: true}}
          - {name: score, lookup: {redis: read, zscore: {key: scores, member: "{{ id }}"}, into: score, optional: true}}
        sinks: [{name: out, redis: main, commands: [[RPUSH, "${DELIVERY}", "{{ . }}"]]}]
    "#;
    let expected = [
        r#"{"id":1,"tags":["a","b","message"],"score":1.5}"#,
        r#"{"id":2,"hash":{"b":"c","pmessage":"a"},"score":3}"#,
        r#"{"id":3,"score":"inf"}"#,
        r#"{"id":null}"#,
        "{}",
    ];
    for delivery in ["exactly_once", "at_least_once"] {
        job(yaml, &topic, &home).env("DELIVERY", delivery).run_to_end();
        assert_eq!(home.list(delivery), expected);
    }
}

fn a_long_command_is_split_where_it_can_be(kind: HomeKind) {
    let (topic, home) = (Kafka::shared().topic(1), kind.start());
    let (numbers, scored): (Vec<_>, Vec<_>) =
        ((0..70_000).collect(), (0..4_000).flat_map(|n| [n, n]).collect());
    topic.send(json!({"numbers": numbers, "scored": scored}));
    home.run(&["ZADD", "scores", "-1", "3999"]);
    home.run(&["SET", "taken", "by a string"]);
    let pipeline = job(
        r#"
        sinks:
          - name: split
            commands: [[ZADD, scores, nx, {spread: scored}], [RPUSH, list, first, {spread: numbers}], [SADD, taken, {spread: numbers}]]
          - {name: whole, commands: [[XADD, stream, "*", {spread: scored}]]}
        "#,
        &topic,
        &home,
    );
    pipeline.run_to_end();
    assert_eq!((home.query(&["ZCARD", "scores"]), home.query(&["ZSCORE", "scores", "3999"])), (4_000, -1));
    assert_eq!(home.list("list")[1..], numbers.iter().map(i64::to_string).collect::<Vec<_>>());
    let mut errors: Vec<_> =
        home.dead_letters(&pipeline.name).into_iter().map(|letter| letter.error).collect();
    errors.sort();
    assert!(
        errors.len() == 2
            && errors[0].starts_with("WRONGTYPE")
            && errors[1].ends_with("XADD cannot be split"),
        "{errors:?}"
    );
}

fn a_sharded_channel_gets_each_record(kind: HomeKind) {
    let (topic, home) = (Kafka::shared().topic(1), kind.start());
    let server = match &home {
        Home::Standalone(redis) => redis,
        Home::Cluster(cluster) => cluster.owner_of(cluster.slot_of("news")).unwrap(),
    };
    let mut subscriber = server.connect().unwrap();
    redis::cmd("SSUBSCRIBE").arg("news").exec(&mut subscriber).unwrap();
    topic.send_all([1, 2].map(|n| json!({"n": n})));
    job(
        r#"sinks: [{name: out, commands: [[SPUBLISH, news, "{{ n }}"], [SET, news, "{{ n }}"]]}]"#,
        &topic,
        &home,
    )
    .run_to_end();
    for n in ["1", "2"] {
        let message: Vec<String> = redis::from_redis_value(subscriber.recv_response().unwrap()).unwrap();
        assert_eq!(message, ["smessage", "news", n]);
    }
}

/// Which of the two is checked depends on the server: `make test-servers` has ones that expire fields.
fn fields_expire_or_the_start_says_that_they_cannot(kind: HomeKind) {
    let (topic, home) = (Kafka::shared().topic(1), kind.start());
    home.run(&["HSET", "user", "kept", "1"]);
    topic.send(json!({"seen": 1, "gone": null}));
    let pipeline = job("sinks: [{name: out, hset: {key: user, field_ttl: 1h}}]", &topic, &home);
    let ttls = || home.try_query::<Vec<i64>>(&["HTTL", "user", "FIELDS", "2", "seen", "kept"]);
    if ttls().is_err() {
        pipeline.command("doctor", &[]).exits(1).mentions(&["HEXPIRE (unknown to the server)"]);
        pipeline.command("run", &[]).exits(1).mentions(&["sink out has `field_ttl`", "Redis 7.4"]);
        return;
    }
    pipeline.run_to_end();
    assert!(matches!(ttls().unwrap()[..], [3_000..=3_600, -1]) && home.ttl("user") == -1, "{:?}", ttls());
}
