//! Kafka keys that are not text.

use super::*;

/// 1234, as Java's `LongSerializer` writes it.
const LONG: [u8; 8] = 1234_i64.to_be_bytes();
const LONG_IN_BASE64: &str = "AAAAAAAABNI=";

/// The JSON under the key that is `prefix` and then the bytes of [`LONG`].
fn stored_under(redis: &Redis, prefix: &str) -> Option<Value> {
    let key = [prefix.as_bytes(), &LONG].concat();
    let text: Option<String> = redis::cmd("GET").arg(key).query(&mut redis.connect().unwrap()).unwrap();
    text.map(|text| serde_json::from_str(&text).expect("JSON"))
}

fn keyed(key: impl Into<Vec<u8>>) -> Record {
    Record::json(json!({"id": 1})).key(key).time(1_735_689_600_000)
}

#[test]
fn a_window_on_a_binary_key_writes_base64_inside_json_and_the_bytes_outside() {
    let yaml = r#"
        sources: [{name: events, topic: "${TOPIC}", event_time: {idle_after: never}}]
        stages: [{name: count, key_by: "{{ @key }}", window: {tumbling: 1h, aggregate: {n: count}}}]
        sinks:
          - {name: by_field, setex: {key: "field:{{ key }}", ttl: 1h}}
          - {name: by_key, setex: {key: "key:{{ @key }}", ttl: 1h}}
    "#;
    let (_topic, redis, pipeline) = deploy(Pipeline::new(yaml), [keyed(LONG), keyed("é"), keyed(LONG)]);

    pipeline.command("run", &["--until-end", "--close-windows"]).success();

    assert_eq!(redis.dead_letters(&pipeline.name), []);
    for prefix in ["field:", "key:"] {
        let result = stored_under(&redis, prefix).expect("a result under the key's bytes");
        assert_eq!((&result["key"], &result["n"]), (&json!(LONG_IN_BASE64), &json!(2)));
    }
    assert_mentions(&redis.get("key:é").expect("the result for a key that is text"), &[r#""key":"é""#]);
}

#[test]
fn a_binary_key_that_a_script_puts_in_its_record_is_base64_there() {
    let yaml = r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        stages:
          - name: own
            lua: {source: "function process(_, ctx) return {owner = ctx.key, all = {ctx.key}, size = #ctx.key} end"}
        sinks: [{name: latest, setex: {key: "key:{{ @key }}", ttl: 1h}}]
    "#;
    let (_topic, redis, pipeline) = deploy(Pipeline::new(yaml), [keyed(LONG)]);

    pipeline.run_to_end();

    assert_eq!(redis.dead_letters(&pipeline.name), []);
    let expected = json!({"owner": LONG_IN_BASE64, "all": [LONG_IN_BASE64], "size": 8});
    assert_eq!(stored_under(&redis, "key:"), Some(expected));
}

#[test]
fn a_tombstone_with_a_binary_key_deletes_what_its_record_wrote() {
    let yaml = r#"
        sources: [{name: events, topic: "${TOPIC}", tombstones: delete}]
        sinks: [{name: latest, setex: {key: "key:{{ @key }}", ttl: 1h}}]
    "#;
    let (topic, redis, pipeline) = deploy(Pipeline::new(yaml), [keyed(LONG)]);
    pipeline.run_to_end();
    assert_eq!(stored_under(&redis, "key:"), Some(json!({"id": 1})));

    topic.send(Record::tombstone(LONG));
    pipeline.run_to_end();

    assert_eq!(stored_under(&redis, "key:"), None);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}
