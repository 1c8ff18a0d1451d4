//! A `value` that is a map or a list.

use super::*;

const VALUE: &str = r#"{id: "{{ id }}", text: "id {{ id }}", quoted: "7", n: 1.50, ok: true, none: null, tags: "{{ tags }}", gone: "{{ gone }}", deep: [{price: "{{ price | round(1) }}"}, "{{ @offset }}", "{{ absent | default(null) }}"]}"#;

#[test]
fn a_map_becomes_json_with_its_types_kept() {
    let record = r#"{"id":18446744073709551615,"tags":["a \"b\""],"gone":null,"price":"1.25"}"#;
    let expected = r#"{"id":18446744073709551615,"text":"id 18446744073709551615","quoted":"7","n":1.50,"ok":true,"none":null,"tags":["a \"b\""],"gone":null,"deep":[{"price":1.3},0,null]}"#;
    let setex = sink(&format!("setex: {{key: k, ttl: 1h, value: {VALUE}}}"));
    assert_eq!(setex.preview(record)[0]["command"][3], expected);
    assert_eq!(sink(&format!("kafka: {{topic: out, value: {VALUE}}}")).preview(record)[0]["value"], expected);
    assert_mentions(error(&setex.preview("{}")[0]), &["the field `id` is missing"]);
    setex.command("validate", &["--print"]).success().mentions(&["quoted: '7'", "ok: true"]);
}

#[test]
fn a_map_is_written_by_a_schema() {
    let schema = r#"{"type":"record","name":"R","fields":[{"name":"id","type":"long"},{"name":"name","type":"string"}]}"#;
    let pipeline = sink(
        r#"kafka: {topic: out, format: avro, schema: r.avsc, value: {id: "{{ n }}", name: "{{ n | sha1 | upper }}"}}"#,
    );
    let effects = pipeline.file("r.avsc", schema).preview(r#"{"n":1}"#);
    assert_eq!(effects[0]["value"], r#"{"id":1,"name":"356A192B7913B04C54574D18C28D46E6395428AB"}"#);
}

#[test]
fn a_mistake_in_a_map_is_shown_at_its_field() {
    let pipeline =
        sink("setex:\n      key: k\n      ttl: 1h\n      value:\n        a: 1\n        b: '{{ b | nope }}'");
    pipeline
        .command("validate", &[])
        .exits(2)
        .mentions(&[&pipeline.place_of("nope"), "`nope` is not a filter"]);
    for (value, fact) in
        [("{'{{ id }}': 1}", "a field's name is fixed"), ("{{ id }}", "quote"), ("{a: {{ id }}}", "quote")]
    {
        sink(&format!("setex: {{key: k, ttl: 1h, value: {value}}}"))
            .command("validate", &[])
            .exits(2)
            .mentions(&[fact]);
    }
}
