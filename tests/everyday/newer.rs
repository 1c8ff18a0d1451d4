//! `only_if_newer`.

use super::*;

on_both_homes!(an_older_record_is_held_back_and_counted, a_replayed_dead_letter_is_held_back_too);

const JOB: &str = r#"
    sinks:
      - name: text
        setex: {key: "text:{{ id }}", ttl: 1h, value: {n: "{{ n }}", meta: {at: "{{ at }}"}}, only_if_newer: meta.at}
      - {name: hash, hset: {key: "hash:{{ id }}", ttl: 1h, only_if_newer: at}}
"#;

/// Each is a lower version and a higher one, as JSON.
const PAIRS: [(&str, &str); 16] = [
    ("9", "10"),
    ("-10", "-9"),
    ("1.25", "1.5"),
    ("999", "1e3"),
    (r#""9""#, "10"),
    ("1735689600000000001", "1735689600000000002"),
    ("-1735689600000000002", "-1735689600000000001"),
    (r#""2025-01-31T12:00:00+02:00""#, r#""2025-01-31T10:00:01Z""#),
    (r#""2025-01-31T10:29:00Z""#, r#""2025-01-31T05:00:00-05:30""#),
    (r#""2025-01-31T10:00:00Z""#, r#""2025-01-31T10:00:00.5Z""#),
    (r#""2025-01-31T10:00:00.123456788Z""#, r#""2025-01-31 10:00:00.123456789""#),
    (r#""2024-02-29T23:59:59Z""#, r#""2024-03-01""#),
    ("1735689599999", r#""2025-01-01T00:00:00Z""#),
    (r#""2025-01-01T00:00:00Z""#, "1735689600001"),
    (r#""2025-01-01T00:00:00Z""#, "1735689601"),
    ("1735689600000000", r#""2025-01-01T00:00:01Z""#),
];

/// Redis and `etl preview` each have their own comparison, and both must keep the higher of each pair.
fn an_older_record_is_held_back_and_counted(kind: HomeKind) {
    let (topic, home) = (Kafka::shared().topic(1), kind.start());
    let mut records = Vec::new();
    for (pair, (lower, higher)) in PAIRS.iter().enumerate() {
        let record = |id: String, n: i64, at: &str| format!(r#"{{"id":"{id}","n":{n},"at":{at}}}"#);
        records.extend([record(format!("up{pair}"), 1, lower), record(format!("up{pair}"), 2, higher)]);
        records.extend(
            [(1, higher), (2, higher), (3, lower)].map(|(n, at)| record(format!("down{pair}"), n, at)),
        );
    }
    topic.send_all(records.iter().map(|record| Record::raw(record.clone())));
    topic.send_all([
        json!({"id": "bad", "n": 1, "at": "yesterday"}),
        json!({"id": "foreign", "n": 2, "at": 1}),
    ]);
    home.run(&["SET", "text:foreign", "not JSON"]);
    let pipeline = job(JOB, &topic, &home);
    let etl = pipeline.running();
    for sink in ["text", "hash"] {
        etl.wait_eq("the records held back", PAIRS.len() as i64, || dropped(&etl, sink, "older"));
    }
    etl.wait_until("the last record", || home.exists("hash:foreign"));
    etl.stop();

    for id in (0..PAIRS.len())
        .flat_map(|pair| [format!("up{pair}"), format!("down{pair}")])
        .chain(["foreign".into()])
    {
        assert!(home.get(&format!("text:{id}")).unwrap().starts_with(r#"{"n":2,"#), "text:{id}");
        assert_eq!(home.hash(&format!("hash:{id}"))["n"], "2", "hash:{id}");
    }
    let letters = home.dead_letters(&pipeline.name);
    assert_eq!(letters.len(), 2);
    assert_mentions(&letters[0].error, &["only_if_newer", "`yesterday`", "neither a number nor a time"]);
    let previewed = pipeline.preview(&records.join("\n"));
    assert_eq!(previewed.len(), 3 * 4 * PAIRS.len());
    assert!(!previewed.iter().any(|effect| effect.to_string().contains(r#"\"n\":3"#)));
}

fn a_replayed_dead_letter_is_held_back_too(kind: HomeKind) {
    let (topic, home) = (Kafka::shared().topic(1), kind.start());
    let pipeline = job(JOB, &topic, &home);
    home.run(&["RPUSH", "text:1", "in the way"]);
    home.run(&["RPUSH", "hash:1", "in the way"]);
    topic.send(json!({"id": 1, "n": 1, "at": 5}));
    pipeline.run_to_end();
    assert_eq!(home.dead_letters(&pipeline.name).len(), 2);

    home.run(&["DEL", "text:1"]);
    home.run(&["DEL", "hash:1"]);
    topic.send(json!({"id": 1, "n": 2, "at": 6}));
    pipeline.run_to_end();
    pipeline.command("dead-letters replay", &[]).success();
    assert_eq!(home.get("text:1").unwrap(), r#"{"n":2,"meta":{"at":6}}"#);
    assert_eq!((home.hash("hash:1")["n"].as_str(), home.dead_letters(&pipeline.name).len()), ("2", 0));
}

#[test]
fn a_deletion_is_held_back_only_if_it_has_an_older_version() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    topic.send_all([1, 2, 3].map(|id| json!({"id": id, "n": 1, "at": 5})));
    topic.send_all([r#"{"id":1}"#, r#"{"id":3,"at":0}"#, r#"{"id":2,"at":4}"#].map(Record::tombstone));
    job(JOB, &topic, &redis).run_to_end();
    assert_eq!((redis.keys("text:*"), redis.keys("hash:*")), (vec!["text:2".into()], vec!["hash:2".into()]));
}

#[test]
fn half_an_emoji_does_not_hide_the_stored_version() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    topic.send_all([r#"{"id":1,"n":"\ud83d","at":9}"#, r#"{"id":1,"n":1,"at":1}"#].map(Record::raw));
    job(JOB, &topic, &redis).run_to_end().mentions(&["2 written"]);
    assert!(redis.get("text:1").unwrap().ends_with(r#"{"at":9}}"#));
}

#[test]
fn a_user_who_may_not_read_the_key_is_told_so_and_loses_nothing() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    redis.add_user("app", "pw", "~* +@all -get");
    let pipeline = job(JOB, &topic, &redis).redis(&format!("redis://app:pw@{}", redis.address()));
    pipeline.command("doctor", &[]).exits(1).mentions(&["may not run: GET text:1"]);
    topic.send(json!({"id": 1, "n": 1, "at": 5}));
    let etl = pipeline.start();
    etl.wait_for_log(&["stalled", "may not run GET"]);
    redis.run(&["ACL", "SETUSER", "app", "+get"]);
    etl.wait_until("the write", || redis.exists("text:1"));
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}
