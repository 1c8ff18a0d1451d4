//! Inserts and updates become rows, with readable values.

use jiff::Timestamp;

use super::capture::customers::*;
use super::*;

in_encodings!(a_table_is_mirrored_with_no_script: wrapped = Wrapped, bare = Bare, avro = Avro, tuned = Tuned);

fn a_table_is_mirrored_with_no_script(encoding: Encoding) {
    let (_topic, redis, pipeline) =
        deploy(following(encoding, "", HASHES), &encoding.changes("customers")[..TRUNCATE]);

    catch_up(&pipeline, &redis);

    assert_eq!(redis.keys("row:*"), ["row:1", "row:20", "row:4"]);
    let mut full = redis.hash("row:1");
    let paid: Timestamp = full.remove("paid").expect("`paid`").parse().unwrap();
    assert_eq!(paid.to_string(), "2025-01-31T10:00:00.25Z");
    let is_tuned = encoding == Encoding::Tuned;
    let expected = json!({
        "id": "1",
        "name": "Ada",
        "tier": "gold",
        "visits": "9007199254740993",
        "active": "true",
        "balance": "1300.00",
        "ratio": "12345678901234567890.123456789",
        "born": "2026-03-05",
        "wakes": "06:30:00.25",
        "seen": if is_tuned { "2025-01-31T10:00:00.123Z" } else { "2025-01-31T10:00:00.123456Z" },
        "token": "0b0e7a52-6c1d-4f0a-9d53-3f6a1c2e8b47",
        "prefs": r#"{"theme": "dark"}"#,
        "photo": if is_tuned { "00ff10" } else { "AP8Q" },
        "tags": r#"["new","two words"]"#,
        "scores": "[3,-4]",
        "attrs": r#"{"eyes":"green"}"#,
    });
    assert_eq!(json!(full), expected);
    assert_eq!(
        json!(redis.hash("row:20")),
        json!({"id": "20", "name": "Bob", "tier": "basic", "balance": "-0.05", "ratio": "7"})
    );
    assert_eq!(json!(redis.hash("row:4")), json!({"id": "4", "name": "Di", "tier": "basic", "city": "Oslo"}));
}

#[test]
fn a_column_that_becomes_null_leaves_the_hash() {
    let changes = Encoding::Avro.changes("customers");
    let (topic, redis, pipeline) = deploy(following(Encoding::Avro, "", HASHES), &changes[..UPDATE]);
    let etl = pipeline.start();
    let born = || redis.hash("row:2").remove("born");
    etl.wait_eq("the date", Some("1969-12-31".to_owned()), born);

    topic.send(&changes[UPDATE]);

    etl.wait_eq("the date", None, born);
    assert_eq!(redis.hash("row:2")["name"], "Bob");
}

in_encodings!(the_ends_of_each_range_are_not_errors: wrapped = Wrapped, bare = Bare, avro = Avro);

fn the_ends_of_each_range_are_not_errors(encoding: Encoding) {
    let (_topic, redis, pipeline) = deploy(following(encoding, "", HASHES), &encoding.changes("extremes"));

    catch_up(&pipeline, &redis);

    let columns = |key: &str| -> Vec<String> {
        let row = redis.hash(key);
        ["day", "wakes", "seen", "amount"].iter().filter_map(|column| row.get(*column).cloned()).collect()
    };
    assert_eq!(redis.keys("row:*"), ["row:1", "row:2", "row:3", "row:4"]);
    assert_eq!(redis.hash("row:2")["amount"], "-0.000000000000000000001");
    assert_eq!(
        columns("row:3"),
        ["9999-12-31", "23:59:59.999999", "9999-12-31T23:59:59.999999Z", "1000000000000000000000000000000"]
    );
    assert_eq!(columns("row:4"), ["0001-01-01", "0001-01-01T00:00:00Z", "0"]);
}

in_encodings!(the_key_is_read_in_the_format_of_the_value: wrapped = Wrapped, bare = Bare, avro = Avro);

fn the_key_is_read_in_the_format_of_the_value(encoding: Encoding) {
    let sink = r#"{name: cache, setex: {key: "stock:{{ @key.shop }}:{{ @key.item }}", ttl: 1h}}"#;
    let (_topic, redis, pipeline) = deploy(following(encoding, "", sink), &encoding.changes("stock"));

    catch_up(&pipeline, &redis);

    assert_eq!(redis.keys("stock:*"), ["stock:oslo:1"]);
    let row: Value = serde_json::from_str(&redis.get("stock:oslo:1").unwrap()).unwrap();
    assert_eq!(row, json!({"shop": "oslo", "item": 1, "count": 9}));
}

#[test]
fn the_operation_and_the_table_outlast_a_re_key() {
    let yaml = r#"
        sources: [{name: changes, topic: "${TOPIC}", envelope: debezium}]
        stages:
          - name: by_tier
            key_by: "{{ tier }}"
            lua: {source: "function process(row, ctx) row.op = ctx.op; return row end"}
        sinks: [{name: log, commands: [[RPUSH, log, "{{ op }} {{ @op }} {{ @table }} {{ id }}"]]}]
    "#;
    let (_topic, redis, pipeline) =
        deploy(Pipeline::new(yaml), &Encoding::Wrapped.changes("customers")[INSERT..=UPDATE]);

    catch_up(&pipeline, &redis);

    assert_eq!(
        redis.list("log"),
        ["create create customers 2", "create create customers 3", "update update customers 2"]
    );
}
