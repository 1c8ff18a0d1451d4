//! `{{ ... }}` in a sink's arguments.

use super::*;

/// The effect of a command whose last argument is `template`.
fn render(template: &str, record: Value) -> Value {
    let effects = sink(&format!("commands: [[SET, k, {}]]", json!(template))).preview(&record.to_string());
    assert_eq!(effects.len(), 1, "{effects:?}");
    effects[0].clone()
}

#[test]
fn fields_are_reached_by_name_index_and_quoted_name() {
    let record = json!({"user": {"id": 7}, "items": ["a", "b"], "odd.name": true});
    let effect = render("{{ user.id }}/{{items[0]}}/{{ items[1] }}/{{ ['odd.name'] }}", record);
    assert_eq!(effect["command"], json!(["SET", "k", "7/a/b/true"]));
}

#[test]
fn strings_go_in_as_they_are_tables_as_json_and_whole_numbers_without_a_fraction() {
    let record = json!({"s": "a\"b", "t": {"x": [1, "y"]}, "whole": 3.0, "part": 2.5});
    let effect = render("{{ s }} {{ t }} {{ whole }} {{ part }}", record);
    assert_eq!(effect["command"][2], r#"a"b {"x":[1,"y"]} 3 2.5"#);
}

#[test]
fn other_braces_are_literal() {
    assert_eq!(render("cart:{{{ id }}} {x}", json!({"id": 7}))["command"][2], "cart:{7} {x}");
}

#[test]
fn a_value_with_line_ends_spaces_or_braces_is_one_unchanged_argument() {
    let value = "a b\r\nDEL k\r\n{{ x }} ${HOME}";
    assert_eq!(render("{{ v }}", json!({"v": value, "x": 1}))["command"], json!(["SET", "k", value]));
}

#[test]
fn a_missing_or_null_field_is_a_dead_letter_that_names_it() {
    for record in [json!({}), json!({"user": {"city": null}}), json!({"user": 7})] {
        let effect = render("{{ user.city }}", record);
        assert_eq!(effect["dead_letter"]["stage"], "out");
        assert_mentions(error(&effect), &["user.city"]);
    }
}

#[test]
fn a_key_rendered_under_the_reserved_prefix_is_a_dead_letter() {
    let effects = sink(r#"setex: {key: "{{ k }}", ttl: 1m, value: v}"#).preview(
        r#"
        {"k": "etl:job:dead"}
        {"k": "etlx"}
    "#,
    );
    assert_eq!(brief(&effects), ["dead at out", "SETEX etlx 60 v"]);
    assert_mentions(error(&effects[0]), &["etl:"]);
}

#[test]
fn a_null_key_is_an_error_only_where_the_key_is_used() {
    assert_passes_its_tests(&Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        sinks: [{name: out, commands: [[RPUSH, all, "{{ n }}"]]}]
        tests:
          - name: no sink reads the key
            steps: [{send: {n: 1}, key: a}, {send: {n: 2}}]
            expect: [[RPUSH, all, 1], [RPUSH, all, 2]]
            dead_letters: 0
    "#,
    ));
    assert_passes_its_tests(&Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        sinks: [{name: out, setex: {key: "user:{{ @key }}", ttl: 1m, value: "{{ n }}"}}]
        tests:
          - name: the sink reads the key
            steps: [{send: {n: 1}, key: a}, {send: {n: 2}}, {send: {n: 3}, key: b}]
            expect: [[SETEX, "user:a", 60, 1], [SETEX, "user:b", 60, 3]]
            dead_letters: 1
    "#,
    ));
}

#[test]
fn preview_takes_the_kafka_key_from_the_named_field() {
    let pipeline = sink(r#"commands: [[INCR, "user:{{ @key }}"]]"#);
    assert_eq!(brief(&pipeline.preview_with(&["--key", "id"], b"{\"id\":7}\n")), ["INCR user:7"]);
}
