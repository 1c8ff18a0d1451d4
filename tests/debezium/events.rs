//! What each kind of event gives, in templates and in scripts.

use super::capture::customers::*;
use super::*;

/// A sink that pushes `value` to the list `log`.
fn logging(value: &str) -> String {
    format!("{{name: log, commands: [[RPUSH, log, {value:?}]]}}")
}

#[track_caller]
fn logged(effects: &[Value]) -> Vec<&str> {
    let words = effects.iter().map(|effect| effect["command"][2].as_str().ok_or(effect));
    words.collect::<Result<_, _>>().expect("only commands")
}

#[test]
fn a_template_reads_the_operation_and_the_table() {
    for encoding in [Encoding::Wrapped, Encoding::Bare] {
        let pipeline = following(encoding, "", &logging("{{ @op }} {{ @table }} {{ name }}"));

        let effects = preview(&pipeline, &encoding.changes("customers")[READ..=UPDATE]);

        assert_eq!(
            logged(&effects),
            ["read customers Ada", "create customers Bo", "create customers Cy", "update customers Bob"]
        );
    }
}

#[test]
fn a_script_reads_them_too_and_a_deletion_passes_it() {
    let yaml = r#"
        sources: [{name: changes, topic: changes, envelope: debezium}]
        stages:
          - name: describe
            lua:
              source: |
                function process(row, ctx)
                  return {id = row.id, text = ctx.op .. " " .. ctx.table .. " " .. row.name}
                end
        sinks: [{name: cache, setex: {key: "row:{{ id }}", value: "{{ text }}", ttl: never}}]
    "#;

    let effects = preview(&Pipeline::new(yaml), &Encoding::Wrapped.changes("customers")[UPDATE..=DELETE]);

    let commands: Vec<&Value> = effects.iter().map(|effect| &effect["command"]).collect();
    assert_eq!(json!(commands), json!([["SET", "row:2", "update customers Bob"], ["DEL", "row:3"]]));
}

#[test]
fn a_whole_row_keeps_every_digit_and_its_nulls() {
    let pipeline = following(Encoding::Wrapped, "", &logging("{{ . }}"));

    let effects = preview(&pipeline, &Encoding::Wrapped.changes("customers")[READ..=INSERT]);

    let rows = logged(&effects);
    let numbers = [r#""visits":9007199254740993"#, r#""balance":1300.00"#, ":12345678901234567890.123456789"];
    assert_mentions(rows[0], &numbers);
    assert_mentions(rows[1], &[r#""balance":-0.05"#, r#""wakes":null"#]);
}

#[test]
fn json_with_no_schema_and_no_types_is_left_as_it_is() {
    let pipeline = following(Encoding::Wrapped, "", &logging("{{ balance }} {{ born }}"));

    assert_eq!(logged(&preview(&pipeline, &Encoding::Bare.changes("customers")[..=READ])), ["AfvQ 20517"]);
}

#[test]
fn types_names_each_unit_of_time() {
    let types =
        "types: {a: time_ms, b: time_us, c: time_ns, d: timestamp_ms, e: timestamp_us, f: timestamp_ns}";
    let sink = logging("{{ a }} {{ b }} {{ c }} {{ d }} {{ e }} {{ f }}");
    let event = json!({"op": "c", "after": {"a": 1, "b": 1, "c": 1, "d": -1, "e": 1, "f": 1}});

    let effects = following(Encoding::Wrapped, types, &sink).preview(&event.to_string());

    let times = "00:00:00.001 00:00:00.000001 00:00:00.000000001";
    let timestamps = "1969-12-31T23:59:59.999Z 1970-01-01T00:00:00.000001Z 1970-01-01T00:00:00.000000001Z";
    assert_eq!(logged(&effects), [format!("{times} {timestamps}")]);
}

#[test]
fn a_timestamp_column_can_be_the_event_time() {
    let pipeline = following(Encoding::Wrapped, "event_time: {field: seen}", &logging("{{ @time }}"));

    let effects = preview(&pipeline, &Encoding::Wrapped.changes("customers")[..=READ]);

    assert_eq!(logged(&effects), ["1738317600123"]);
}

#[test]
fn what_is_no_change_event_is_a_record_error() {
    let pipeline = following(Encoding::Bare, "", HASHES);

    let effects = pipeline.preview(
        r#"
        {"id": 7, "name": "a row that a transformation has unwrapped"}
        {"id": 7, "status": "paid", "ts_ms": 1738317600123}
        {"op": "x", "after": {"id": 7}}
        {"op": "c", "after": null}
        "#,
    );

    assert_eq!(effects.len(), 4, "{effects:?}");
    for (effect, field) in effects.iter().zip(["op", "op", "op", "after"]) {
        assert_mentions(error(effect), &[field]);
    }
}

#[test]
fn a_schema_change_gives_nothing() {
    let event = json!({
        "source": {"connector": "mysql", "db": "shop", "table": "customers"},
        "ts_ms": 1_738_317_600_123_i64,
        "databaseName": "shop",
        "schemaName": null,
        "ddl": "alter table customers add column city text",
        "tableChanges": [],
    });

    assert_eq!(following(Encoding::Bare, "", HASHES).preview(&event.to_string()), Vec::<Value>::new());
}

in_encodings!(heartbeats_markers_and_messages_are_dropped_and_counted: wrapped = Wrapped, bare = Bare, avro = Avro);

fn heartbeats_markers_and_messages_are_dropped_and_counted(encoding: Encoding) {
    let others = ["heartbeat", "transaction", "message"].map(|label| encoding.changes(label)).concat();
    let (topic, redis, pipeline) = deploy(following(encoding, "", HASHES), &others);
    topic.send(&encoding.changes("customers")[READ]);

    let etl = pipeline.start();

    etl.wait_until("the row after them", || redis.exists("row:1"));
    etl.wait_eq("the drops", json!({"heartbeat": 4}), || {
        entry(&etl, "stages", "name", "changes")["dropped"].clone()
    });
    assert_eq!(metric(&etl, "etl_records_dropped_total", &[("reason", "heartbeat")]), 4.0);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
    assert_eq!(redis.keys("row:*"), ["row:1"]);
}
