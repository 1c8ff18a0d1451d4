//! Records that only a real topic can hold: binary values, tombstones, null keys and headers.

use super::*;

const CACHE: &str = r#"
    sources: [{name: users, topic: "${TOPIC}", tombstones: delete}]
    stages:
      - name: clean
        lua: {source: "function process(event, ctx) return {key = ctx.key, n = event.n} end"}
    sinks:
      - {name: text, setex: {key: "text:{{ key }}", ttl: 1h, value: "{{ n }}"}}
      - {name: hash, hset: {key: "hash:{{ key }}"}}
      - {name: count, commands: [[INCR, count]]}
"#;

#[test]
fn a_schema_registry_prefix_is_a_dead_letter_that_suggests_the_framing_which_reads_it() {
    let framed = b"\x00\x00\x00\x00\x07{\"n\":0}";
    let tally = Tally::new(1);
    tally.topic.send(Record::raw(framed));
    tally.pipeline.run_to_end();
    let letters = tally.redis.dead_letters(&tally.pipeline.name);
    assert_eq!(letters.len(), 1);
    assert_mentions(&letters[0].error, &["framing: confluent"]);
    assert_eq!(letters[0].payload, framed);

    let tally = tally.with(|job| job.set("sources.events.framing=confluent"));
    tally.topic.send_all([Record::raw(framed), Record::raw(b"\x00\x00"), numbered(12345)]);
    tally.pipeline.run_to_end();
    assert_eq!(tally.redis.numbers("seen:0"), [0]);
    let offsets: Vec<i64> =
        tally.redis.dead_letters(&tally.pipeline.name).iter().map(|letter| letter.offset).collect();
    assert_eq!(offsets, [0, 2, 3], "a short or missing prefix is a dead letter too");
}

#[test]
fn only_a_null_value_is_a_tombstone_not_an_empty_one_or_the_json_null() {
    let (topic, redis, pipeline) = set_up(CACHE);
    topic.send_all(["null-value", "empty", "json-null"].map(|key| numbered(1).key(key)));
    topic.send_all([
        Record::tombstone("null-value"),
        Record::raw("").key("empty"),
        Record::raw("null").key("json-null"),
    ]);
    pipeline.run_to_end();

    assert_eq!(redis.keys("text:*"), ["text:empty", "text:json-null"]);
    let letters = redis.dead_letters(&pipeline.name);
    assert_eq!(letters.iter().map(|letter| letter.offset).collect::<Vec<_>>(), [4, 5]);
    assert_ne!(letters[0].error, letters[1].error);
}

#[test]
fn of_a_write_and_a_tombstone_in_one_fetch_the_later_wins() {
    let (topic, redis, pipeline) = set_up(CACHE);
    topic.send_all([
        numbered(1).key("gone"),
        Record::tombstone("gone"),
        Record::tombstone("back"),
        numbered(2).key("back"),
    ]);
    pipeline.run_to_end();

    assert_eq!(redis.keys("*:gone"), [""; 0]);
    assert_eq!(redis.number("text:back"), 2);
    assert_eq!(redis.hash("hash:back")["n"], "2");
    assert_eq!(redis.number("count"), 2, "deletions pass a `commands` sink by");
}

#[test]
fn tombstones_are_skipped_unless_the_source_asks_for_them() {
    let (topic, redis, pipeline) = set_up(&CACHE.replace(", tombstones: delete", ""));
    topic.send_all([numbered(1).key("kept"), Record::tombstone("kept")]);
    pipeline.run_to_end();
    assert_eq!(redis.number("text:kept"), 1);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn templates_see_the_metadata_and_a_null_key_fails_only_the_sink_that_uses_it() {
    let (topic, redis, pipeline) = set_up(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        sinks:
          - {name: by_key, setex: {key: "user:{{ @key }}", ttl: 1h}}
          - name: origins
            commands: [[RPUSH, origins, "{{ @topic }}/{{ @partition }}@{{ @offset }} {{ @time }} {{ @headers.via }}"]]
    "#,
    );
    let records = [numbered(0).key("a"), numbered(1), numbered(2).key("b")];
    topic.send_all(records.map(|record| record.time(1_760_000_000_000).header("via", "web")));
    pipeline.run_to_end();

    assert_eq!(redis.keys("user:*"), ["user:a", "user:b"]);
    assert_eq!(redis.list("origins"), [0, 1, 2].map(|n| format!("{}/0@{n} 1760000000000 web", topic.name)));
    let letters = redis.dead_letters(&pipeline.name);
    assert_eq!(
        letters.iter().map(|letter| (&*letter.stage, letter.offset)).collect::<Vec<_>>(),
        [("by_key", 1)]
    );
    assert_mentions(&letters[0].error, &["key"]);
}

#[test]
fn bytes_reach_redis_unchanged_through_a_script_and_text_must_be_utf_8() {
    let (topic, redis, pipeline) = set_up(
        r#"
        sources: [{name: events, topic: "${TOPIC}", format: bytes}]
        stages: [{name: clean, lua: {source: "function process(event) return event end"}}]
        sinks: [{name: out, commands: [[RPUSH, values, "{{ value }}"]]}]
    "#,
    );
    let (binary, text) = ((0..=255).collect::<Vec<u8>>(), "a b\r\n{{ é }}".as_bytes().to_vec());
    let values = [binary.clone(), Vec::new(), text.clone()];
    let stored = || redis.query::<Vec<Vec<u8>>>(&["LRANGE", "values", "0", "-1"]);
    topic.send_all(values.clone().map(Record::raw));
    pipeline.run_to_end();
    assert_eq!(stored(), values);

    let pipeline = pipeline.set("sources.events.format=text");
    redis.run(&["DEL", "values"]);
    topic.send_all(values.map(Record::raw));
    pipeline.run_to_end();
    assert_eq!(stored(), [Vec::new(), text]);
    let payloads: Vec<_> =
        redis.dead_letters(&pipeline.name).into_iter().map(|letter| letter.payload).collect();
    assert_eq!(payloads, [binary]);
}
