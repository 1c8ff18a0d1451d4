//! The commands that each kind of sink makes of a record.

use super::*;

#[test]
fn a_ttl_of_never_writes_a_plain_set() {
    assert_eq!(brief(&sink("setex: {key: k, ttl: never}").preview(r#"{"n":1}"#)), [r#"SET k {"n":1}"#]);
}

#[test]
fn a_computed_ttl_is_seconds_or_a_duration_and_deletes_the_key_at_zero_or_less() {
    let effects = sink(r#"setex: {key: k, ttl: "{{ ttl }}", value: v}"#).preview(
        r#"
        {"ttl": 90}
        {"ttl": "1h30m"}
        {"ttl": 0}
        {"ttl": -5}
        {"ttl": "soon"}
    "#,
    );
    assert_eq!(brief(&effects), ["SETEX k 90 v", "SETEX k 5400 v", "DEL k", "DEL k", "dead at out"]);
}

#[test]
fn jitter_spreads_ttls_within_its_bound() {
    let events: String = (0..100).map(|id| format!("{{\"id\":{id}}}\n")).collect();
    let effects = sink(r#"setex: {key: "k:{{ id }}", ttl: 1h, jitter: 1m}"#).preview(&events);
    let ttls: Vec<i64> =
        effects.iter().map(|effect| effect["command"][2].as_str().unwrap().parse().unwrap()).collect();
    assert!(ttls.iter().all(|ttl| (ttl - 3600).abs() <= 60), "{ttls:?}");
    assert!(ttls.iter().any(|ttl| *ttl != ttls[0]), "{ttls:?}");
}

#[test]
fn hset_sends_sorted_fields_then_removes_nulls_then_sets_the_expiry() {
    let effects = sink(r#"hset: {key: "user:{{ id }}", ttl: 1h}"#)
        .preview(r#"{"tags":["a"],"id":7,"phone":null,"city":"Oslo"}"#);
    assert_eq!(
        brief(&effects),
        [r#"HSET user:7 city Oslo id 7 tags ["a"]"#, "HDEL user:7 phone", "EXPIRE user:7 3600"]
    );
}

#[test]
fn hset_with_fields_writes_only_those_and_no_expiry_by_default() {
    let effects = sink(r#"hset: {key: k, fields: {where: "in {{ city }}", age: "{{ age }}"}}"#)
        .preview(r#"{"city":"Oslo","age":30,"other":1}"#);
    assert_eq!(effects.len(), 1);
    assert_eq!(effects[0]["command"], json!(["HSET", "k", "age", "30", "where", "in Oslo"]));
}

#[test]
fn spread_gives_one_argument_an_item_and_an_empty_list_skips_the_command() {
    let effects = sink("commands: [[SADD, tags, {spread: tags}], [INCR, n]]").preview(
        r#"
        {"tags": ["a b", 2]}
        {"tags": []}
    "#,
    );
    assert_eq!(effects[0]["command"], json!(["SADD", "tags", "a b", "2"]));
    assert_eq!(brief(&effects[1..]), ["INCR n", "INCR n"]);
}

#[test]
fn a_record_that_fails_in_its_second_command_writes_neither() {
    let effects = sink(r#"commands: [[INCR, n], [RPUSH, pages, "{{ page }}"]]"#).preview(
        r#"
        {}
        {"page": "home"}
    "#,
    );
    assert_eq!(brief(&effects), ["dead at out", "INCR n", "RPUSH pages home"]);
}

#[test]
fn a_preview_shows_every_write_before_coalescing() {
    let effects = sink(r#"setex: {key: k, ttl: 1m, value: "{{ n }}"}"#).preview("{\"n\":1}\n{\"n\":2}");
    assert_eq!(brief(&effects), ["SETEX k 60 1", "SETEX k 60 2"]);
}

#[test]
fn a_deletion_removes_the_key_of_setex_and_hset_and_passes_commands_by() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        stages: [{name: clean, lua: {source: "function process(event, ctx) ctx:delete({id = event.id}) end"}}]
        sinks:
          - {name: text, setex: {key: "text:{{ id }}", ttl: 1m, value: "{{ absent }}"}}
          - {name: hash, hset: {key: "hash:{{ id }}"}}
          - {name: count, commands: [[INCR, n]]}
    "#,
    );
    assert_eq!(brief(&pipeline.preview(r#"{"id":7}"#)), ["DEL text:7", "DEL hash:7"]);
}
