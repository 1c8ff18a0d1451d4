//! Records that come wrapped: by Kafka Connect, or in a JSON string.

use jiff::Timestamp;
use jiff::civil::Time;

use super::*;

/// What Connect's JSON converter writes for a struct with these fields.
fn connect(fields: Value, payload: Value) -> String {
    json!({"schema": {"type": "struct", "fields": fields, "optional": false}, "payload": payload}).to_string()
}

fn connect_with_id() -> String {
    connect(json!([{"field": "id", "type": "int32"}]), json!({"id": 8}))
}

/// The schema of a field that has one of Connect's logical types.
fn logical(field: &str, kind: &str, name: &str) -> Value {
    json!({"field": field, "type": kind, "optional": true, "name": format!("org.apache.kafka.connect.data.{name}")})
}

fn decimal(field: &str) -> Value {
    let mut schema = logical(field, "bytes", "Decimal");
    schema["parameters"] = json!({"scale": "2"});
    schema
}

#[track_caller]
fn unwrapped(fields: Value, payload: Value) -> Value {
    let records = written(&reading("envelope: connect", "{{ . }}"), &connect(fields, payload));
    serde_json::from_str(&records.concat()).expect("one record")
}

#[test]
fn a_missing_field_is_reported_with_the_fields_that_the_record_has() {
    let error = refusal(&reading("", "{{ id }}"), r#"{"user_id":8,"page":"home"}"#);

    assert_mentions(&error, &["`id`", "user_id", "page"]);
}

#[test]
fn a_record_with_thousands_of_fields_still_gets_a_short_message() {
    let record: Value = (0..5000).map(|n| (format!("field_{n}"), n)).collect();

    let error = refusal(&reading("", "{{ id }}"), &record.to_string());

    assert_mentions(&error, &["`id`", "field_"]);
    assert!(error.len() < 1000, "a message of {} bytes", error.len());
}

#[test]
fn a_connect_record_is_refused_with_the_setting_that_reads_it() {
    assert_mentions(&refusal(&reading("", "{{ id }}"), &connect_with_id()), &["`id`", "envelope: connect"]);

    assert_eq!(written(&reading("envelope: connect", "{{ id }}"), &connect_with_id()), ["8"]);
}

#[test]
fn a_missing_event_time_or_key_names_that_setting_too() {
    let keyed = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        stages: [{name: count, key_by: "{{ id }}", window: {tumbling: 1h, aggregate: {n: count}}}]
        sinks: [{name: out, commands: [[INCR, windows]]}]
    "#,
    );
    for pipeline in [reading("event_time: {field: id}", "{{ . }}"), keyed] {
        assert_mentions(&refusal(&pipeline, &connect_with_id()), &["envelope: connect"]);
    }
}

#[test]
fn connects_decimals_become_numbers() {
    let fields = json!(["price", "refund", "absent"].map(decimal));

    let record = unwrapped(fields, json!({"price": "B88=", "refund": "+DE=", "absent": null}));

    assert_eq!(record, json!({"price": 19.99, "refund": -19.99, "absent": null}));
}

#[test]
fn connects_dates_and_times_become_text() {
    let fields = [
        logical("day", "int32", "Date"),
        logical("time", "int32", "Time"),
        logical("at", "int64", "Timestamp"),
    ];

    let record =
        unwrapped(json!(fields), json!({"day": 20_119, "time": 34_200_250, "at": 1_738_315_800_250_i64}));

    let text =
        |field: &str| record[field].as_str().unwrap_or_else(|| panic!("`{field}` is no text in {record}"));
    assert_eq!(text("day"), "2025-01-31");
    assert_eq!(text("time").parse::<Time>().unwrap().to_string(), "09:30:00.25");
    assert_eq!(text("at").parse::<Timestamp>().unwrap().to_string(), "2025-01-31T09:30:00.25Z");
}

#[test]
fn connects_types_are_decoded_inside_structs_and_lists() {
    let line = json!({"type": "struct", "fields": [decimal("price")]});
    let fields = json!([{"field": "lines", "type": "array", "items": line}]);

    assert_eq!(
        unwrapped(fields, json!({"lines": [{"price": "B88="}]})),
        json!({"lines": [{"price": 19.99}]})
    );
}

#[test]
fn a_connect_timestamp_can_be_the_event_time() {
    let event = connect(json!([logical("at", "int64", "Timestamp")]), json!({"at": 1_609_459_200_250_i64}));

    let pipeline = reading("envelope: connect, event_time: {field: at}", "{{ @time }}");

    assert_eq!(written(&pipeline, &event), ["1609459200250"]);
}

#[test]
fn json_in_a_json_string_is_refused_with_the_setting_that_reads_it() {
    let event = json!(r#"{"id":8,"name":"a \"b\""}"#).to_string();
    assert_mentions(&refusal(&reading("", "{{ id }}"), &event), &["`id`", "envelope: json_string"]);

    assert_eq!(written(&reading("envelope: json_string", "{{ id }} {{ name }}"), &event), [r#"8 a "b""#]);
}

#[test]
fn a_string_that_holds_no_json_is_a_dead_letter() {
    assert_mentions(&refusal(&reading("envelope: json_string", "{{ . }}"), r#""{oops""#), &["JSON"]);
}
