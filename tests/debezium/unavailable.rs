//! PostgreSQL does not log a large column that an update leaves alone, and Debezium writes a placeholder for it.

use super::*;

/// In `documents` and `rarities`, the first change inserts row 1, and the second changes only its title.
const INSERT: usize = 0;
const UPDATE: usize = 1;

/// The columns of `rarities` that Debezium has a placeholder for. It sends the others as null.
const MARKED: [&str; 4] = ["body", "raw", "page", "notes"];

/// Unless it is set to Connect's types for times and to hex for bytes, it has one for these too.
const MARKED_BY_DEFAULT: [&str; 2] = ["days", "blobs"];

in_encodings!(a_hash_keeps_each_unavailable_column: wrapped = Wrapped, bare = Bare, avro = Avro, tuned = Tuned);

fn a_hash_keeps_each_unavailable_column(encoding: Encoding) {
    let (documents, rarities) = (encoding.changes("documents"), encoding.changes("rarities"));
    let pipeline = following(encoding, "", r#"{name: cache, hset: {key: "row:{{ @table }}:{{ id }}"}}"#);
    let (topic, redis, pipeline) = deploy(pipeline, &[documents[INSERT].clone(), rarities[INSERT].clone()]);
    let etl = pipeline.start();
    let wait_for_title = |title: &str| {
        etl.wait_eq("the title", Some(title.to_owned()), || redis.hash("row:rarities:1").remove("title"));
        (redis.hash("row:documents:1"), redis.hash("row:rarities:1"))
    };
    let (mut document, rarity) = wait_for_title("draft");
    assert_eq!(document.len(), 10, "{document:?}");

    topic.send_all([&documents[UPDATE], &rarities[UPDATE]]);

    let (new_document, new_rarity) = wait_for_title("final");
    document.insert("title".to_owned(), "final".to_owned());
    assert_eq!(new_document, document);
    for column in MARKED.iter().chain(MARKED_BY_DEFAULT.iter().filter(|_| encoding != Encoding::Tuned)) {
        assert_eq!(new_rarity.get(*column), Some(&rarity[*column]), "the column {column}");
    }
}

#[test]
fn an_insert_and_an_update_in_one_commit_keep_the_column() {
    let changes = &Encoding::Avro.changes("documents")[..=UPDATE];
    let (_topic, redis, pipeline) = deploy(following(Encoding::Avro, "", HASHES), changes);

    catch_up(&pipeline, &redis);

    let row = redis.hash("row:1");
    assert_eq!((&*row["title"], &*row["body"]), ("final", &*"long ".repeat(420)));
}

/// What the update gives through `sink`.
fn update_through(sink: &str) -> Vec<Value> {
    preview(&following(Encoding::Wrapped, "", sink), &Encoding::Wrapped.changes("documents")[UPDATE..=UPDATE])
}

#[test]
fn a_field_that_names_the_column_is_left_out() {
    let effects = update_through(
        r#"{name: cache, hset: {key: "row:{{ id }}", fields: {heading: "{{ title }}", text: "{{ body }}"}}}"#,
    );

    let commands: Vec<&Value> = effects.iter().map(|effect| &effect["command"]).collect();
    assert_eq!(json!(commands), json!([["HSET", "row:1", "heading", "final"]]));
}

#[test]
fn writing_the_whole_row_or_the_column_is_an_error_that_names_the_remedy() {
    for sink in [
        r#"{name: cache, setex: {key: "row:{{ id }}", ttl: 1h}}"#,
        r#"{name: cache, setex: {key: "row:{{ id }}", value: "{{ title }}: {{ body }}", ttl: 1h}}"#,
        r#"{name: cache, hset: {key: "row:{{ id }}", fields: {all: "{{ . }}"}}}"#,
        r#"{name: log, commands: [[RPUSH, log, "{{ body }}"]]}"#,
        r#"{name: tags, commands: [[SADD, tags, {spread: tags}]]}"#,
        "{name: onward, kafka: {topic: onward}}",
    ] {
        let effects = update_through(sink);

        assert_eq!(effects.len(), 1, "{sink} gives {effects:?}");
        assert_mentions(error(&effects[0]), &["REPLICA IDENTITY FULL"]);
    }
}

#[test]
fn a_template_that_reads_other_columns_is_written() {
    let effects =
        update_through(r#"{name: cache, setex: {key: "row:{{ id }}", value: "{{ title }}", ttl: never}}"#);

    assert_eq!(effects[0]["command"], json!(["SET", "row:1", "final"]));
}

#[test]
fn a_row_that_a_script_passes_on_still_cannot_be_written_whole() {
    let yaml = r#"
        sources: [{name: changes, topic: changes, envelope: debezium}]
        stages: [{name: mark, lua: {source: "function process(row) row.seen = true; return row end"}}]
        sinks: [{name: cache, setex: {key: "row:{{ id }}", ttl: 1h}}]
    "#;

    let effects = preview(&Pipeline::new(yaml), &Encoding::Wrapped.changes("documents")[UPDATE..=UPDATE]);

    assert_mentions(error(&effects[0]), &["REPLICA IDENTITY FULL"]);
}

#[test]
fn a_value_that_only_resembles_the_placeholder_is_written() {
    let row = json!({
        "id": 1,
        "a": "__debezium_unavailable_value is what it writes",
        "b": ["__debezium_unavailable_value", "and more"],
        "c": [95, 95, 100],
        "d": [],
    });

    let effects = following(Encoding::Bare, "", r#"{name: cache, setex: {key: row, ttl: never}}"#)
        .preview(&json!({"op": "u", "after": row}).to_string());

    let written = effects[0]["command"][2].as_str().expect("a command");
    assert_eq!(serde_json::from_str::<Value>(written).unwrap(), row);
}
