//! Reading records, and JSON's way through a script.

use super::*;

const UNCHANGED: &str = "function process(event) return event end";

#[test]
fn an_integer_above_2_to_the_53_keeps_its_digits_in_a_key_and_a_value() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        stages: [{name: clean, lua: {source: "function process(event) return {id = event.id} end"}}]
        sinks: [{name: latest, setex: {key: "user:{{ id }}", ttl: 1h}}]
    "#,
    );
    assert_eq!(
        pipeline.preview(r#"{"id":9007199254740993}"#),
        [json!({
            "sink": "latest",
            "command": ["SETEX", "user:9007199254740993", "3600", r#"{"id":9007199254740993}"#],
        })]
    );
}

#[test]
fn integers_at_and_beyond_64_bits_keep_their_digits() {
    let record = r#"{"a":-9223372036854775808,"b":18446744073709551615,"c":123456789012345678901234567890}"#;
    assert_eq!(brief(&scripted(UNCHANGED).preview(record)), [format!("RPUSH out {record}")]);
}

#[test]
fn empty_lists_nulls_and_empty_maps_pass_a_script_unchanged() {
    let record = r#"{"a":[],"b":null,"c":{},"d":[null,[],{},null]}"#;
    assert_eq!(brief(&scripted(UNCHANGED).preview(record)), [format!("RPUSH out {record}")]);
}

#[test]
fn keys_are_written_sorted() {
    let effects = scripted(UNCHANGED).preview(r#"{"b":1,"c":{"z":1,"y":2},"a":2}"#);
    assert_eq!(brief(&effects), [r#"RPUSH out {"a":2,"b":1,"c":{"y":2,"z":1}}"#]);
}

fn random_text(random: &mut fastrand::Rng) -> String {
    let alphabet = ['a', '1', ' ', '"', '\\', '/', '\n', '\0', '\u{7f}', 'é', '\u{2028}', '𝄞', '{', '.'];
    (0..random.usize(..6)).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
}

fn random_json(random: &mut fastrand::Rng, depth: u32) -> Value {
    match random.u32(..if depth == 0 { 5 } else { 7 }) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => (random.i64(..) >> random.u32(..64)).into(),
        3 => (f64::from(random.i16(..)) + 0.25).into(),
        4 => random_text(random).into(),
        5 => (0..random.u32(..4)).map(|_| random_json(random, depth - 1)).collect(),
        _ => (0..random.u32(..4)).map(|_| (random_text(random), random_json(random, depth - 1))).collect(),
    }
}

#[test]
fn random_documents_pass_a_script_unchanged() {
    let mut random = fastrand::Rng::with_seed(1);
    let records: Vec<Value> = (0..1000).map(|_| json!({"v": random_json(&mut random, 4)})).collect();
    let input: String = records.iter().map(|record| record.to_string() + "\n").collect();
    let effects = scripted(UNCHANGED).preview_with(&[], input.as_bytes());
    assert_eq!(effects.len(), records.len());
    for (effect, record) in effects.iter().zip(&records) {
        assert_eq!(written(effect), *record);
    }
}

#[test]
fn a_byte_order_mark_before_json_is_ignored() {
    let effects = scripted(UNCHANGED).preview_with(&[], b"\xEF\xBB\xBF{\"n\":1}\n\xEF\xBB\xBF{\"n\":2}\n");
    assert_eq!(brief(&effects), [r#"RPUSH out {"n":1}"#, r#"RPUSH out {"n":2}"#]);
}

#[test]
fn each_kind_of_broken_json_is_one_dead_letter_between_untouched_neighbours() {
    let too_deep = format!("{{\"v\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let broken: [&[u8]; 7] = [
        br#"{"v":NaN}"#,
        br#"{"v":Infinity}"#,
        br#"{"v":1"#,
        br#"{"v":1} and more"#,
        b"hello",
        b"{\"v\":\"\xFF\"}",
        too_deep.as_bytes(),
    ];
    let pipeline = scripted(UNCHANGED);
    for record in broken {
        let effects = pipeline.preview_with(&[], &[b"{\"n\":1}\n", record, b"\n{\"n\":2}\n"].concat());
        assert_eq!(brief(&effects), [r#"RPUSH out {"n":1}"#, "dead at events", r#"RPUSH out {"n":2}"#]);
    }
}

#[test]
fn nesting_within_the_limit_is_read() {
    let record = format!("{{\"v\":{}{}}}", "[".repeat(120), "]".repeat(120));
    assert_eq!(brief(&scripted(UNCHANGED).preview(&record)), [format!("RPUSH out {record}")]);
}

#[test]
fn a_record_above_max_record_is_a_dead_letter_that_names_the_setting() {
    let pipeline = scripted(UNCHANGED).set("sources.events.max_record=1KiB");
    let effects = pipeline.preview(&format!("{}\n{{}}", json!({"v": "x".repeat(2000)})));
    assert_eq!(brief(&effects), ["dead at events", "RPUSH out {}"]);
    assert_mentions(error(&effects[0]), &["max_record"]);
}

#[test]
fn a_result_that_json_cannot_carry_is_a_record_error() {
    for (body, cause) in [
        ("return {v = 0/0}", "NaN"),
        ("return {v = math.huge}", "infinit"),
        ("return {v = {1, 2, x = 3}}", "list"),
        ("return {v = print}", "function"),
    ] {
        assert_mentions(error(&effect_of(body)), &[cause]);
    }
    for body in ["local t = {}; t.t = t; return t", "return 0/0", "return 'text'"] {
        assert_eq!(brief(&[effect_of(body)]), ["dead at clean"], "{body}");
    }
}

#[test]
fn text_records_arrive_in_the_field_value() {
    let pipeline = scripted(UNCHANGED).set("sources.events.format=text");
    assert_eq!(written(&pipeline.preview(r#"GET /a "b""#)[0]), json!({"value": "GET /a \"b\""}));
}

#[test]
fn seconds_milliseconds_and_rfc_3339_give_the_same_instant() {
    assert_passes_its_tests(&Pipeline::new(
        r#"
        sources: [{name: events, topic: events, event_time: {field: ts}}]
        sinks: [{name: out, commands: [[RPUSH, times, "{{ @time }}"]]}]
        tests:
          - name: five spellings of one time
            start: 2025-10-09T09:00:00Z
            steps:
              - send: {ts: 1760000000}
              - send: {ts: 1760000000000}
              - send: {ts: "1760000000"}
              - send: {ts: "2025-10-09T08:53:20Z"}
              - send: {ts: "2025-10-09T10:53:20+02:00"}
            expect:
              - [RPUSH, times, 1760000000000]
              - [RPUSH, times, 1760000000000]
              - [RPUSH, times, 1760000000000]
              - [RPUSH, times, 1760000000000]
              - [RPUSH, times, 1760000000000]
    "#,
    ));
}
