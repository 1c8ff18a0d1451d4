//! What `etl validate` refuses, with the file and the line.

use super::*;

/// Checks that the pipeline is refused at the line that holds `place`, with a mention of `facts`.
///
/// The report quotes that line, so a fact is worth naming only if the line lacks it.
#[track_caller]
fn assert_refused(pipeline: &Pipeline, place: &str, facts: &[&str]) {
    pipeline
        .command("validate", &[])
        .exits(2)
        .mentions(&[&format!("{}:", pipeline.place_of(place))])
        .mentions(facts);
}

fn source(options: &str) -> Pipeline {
    with_schemas(&reading(options))
}

fn sink(options: &str) -> Pipeline {
    with_schemas(&format!(
        "sources: [{{name: in, topic: in}}]\nsinks: [{{name: out, kafka: {{topic: out, {options}}}}}]"
    ))
}

fn registry(keys: &str) -> Pipeline {
    Pipeline::new(&format!("schema_registry: {{{keys}}}\n{}", reading("format: avro")))
        .file("secret", "s3cret")
}

#[test]
fn validating_asks_the_registry_nothing() {
    let registry = full_registry();
    let yaml = r#"
        tables: {users: {topic: users, format: protobuf}}
        sources: [{name: in, topic: in, format: avro, key_format: avro}]
        sinks: [{name: out, kafka: {topic: out, format: avro}}]
    "#;

    with_registry(&registry.url(), yaml).command("validate", &[]).success();

    assert_eq!(registry.requests(), [""; 0]);
}

#[test]
fn a_format_with_neither_a_registry_nor_a_file_is_refused() {
    for options in ["format: avro", "format: protobuf", "key_format: avro"] {
        assert_refused(&source(options), "sources:", &["schema_registry"]);
    }
    assert_refused(&sink("format: avro"), "sinks:", &["schema_registry"]);
    let table = format!("tables: {{users: {{topic: users, format: avro}}}}\n{}", reading(""));
    assert_refused(&Pipeline::new(&table), "tables:", &["schema_registry"]);
}

#[test]
fn a_schema_file_that_the_format_cannot_use_is_refused() {
    assert_refused(&source("schema: schemas/order.avsc"), "sources:", &["avro"]);
    assert_refused(&source("format: protobuf, schema: schemas/order.avsc"), "sources:", &["avro"]);
    assert_refused(&source("format: avro, schema: schemas/order_v2.proto"), "sources:", &["protobuf"]);
    assert_refused(&source("key_schema: schemas/id.avsc"), "sources:", &["key_format"]);
    assert_refused(&source("format: avro, schema: absent.avsc"), "sources:", &["no such file"]);
}

#[test]
fn a_schema_file_that_does_not_parse_is_refused_with_its_fault() {
    let unknown_name = r#"{"type": "record", "name": "A", "fields": [{"name": "b", "type": "Missing"}]}"#;
    let cases = [
        ("avro", "bad.avsc", "{", "JSON"),
        ("avro", "bad.avsc", unknown_name, "Missing"),
        ("protobuf", "bad.proto", "syntax = 'proto3';\nmessage A { int32 b }", "bad.proto:2"),
        ("protobuf", "bad.proto", "syntax = 'proto3'; import 'lost.proto'; message A {}", "lost.proto"),
        ("protobuf", "new.proto", "edition = '2023'; message A {}", "editions are not supported"),
        ("protobuf", "bad.desc", "not compiled", "descriptor set"),
    ];
    for (format, file, text, fact) in cases {
        assert_refused(
            &source(&format!("format: {format}, schema: {file}")).file(file, text),
            "sources:",
            &[fact],
        );
    }
}

#[test]
fn a_message_that_is_missing_or_left_open_is_refused_with_the_choices() {
    for schema in ["schemas/shop.proto", "{file: schemas/shop.proto, message: shop.Odrer}"] {
        let options = format!("format: protobuf, schema: {schema}");

        assert_refused(&source(&options), "sources:", &["shop.Order", "shop.Delivery"]);
        assert_refused(&sink(&options), "sinks:", &["shop.Order", "shop.Delivery"]);
    }
}

#[test]
fn a_sink_s_keys_that_contradict_each_other_are_refused() {
    assert_refused(&sink("format: avro, schema: schemas/order.avsc, subject: orders"), "sinks:", &[]);
    assert_refused(
        &sink("format: avro, schema: schemas/order.avsc, message: Order"),
        "sinks:",
        &["protobuf"],
    );
    assert_refused(&sink("subject: orders"), "sinks:", &["format"]);
}

#[test]
fn a_registry_s_url_must_be_one_http_address() {
    registry("url: 'http://127.0.0.1:1/path'").command("validate", &[]).success();

    for url in ["127.0.0.1:1", "ftp://127.0.0.1:1", "http://127.0.0.1:1,http://127.0.0.1:2"] {
        assert_refused(&registry(&format!("url: '{url}'")), "schema_registry:", &[]);
    }
}

#[test]
fn a_password_in_a_registry_s_url_is_refused_and_not_shown() {
    let pipeline = registry("url: '${URL}'").env("URL", "http://etl:s3cret@127.0.0.1:1");

    pipeline.command("validate", &[]).exits(2).mentions(&["username"]).never_mentions("s3cret");
}

#[test]
fn a_registry_takes_one_login() {
    for keys in [
        "username: etl, password: a, token: b",
        "username: etl, password: a, password_file: secret",
        "token: a, token_file: secret",
        "password: a",
    ] {
        assert_refused(&registry(&format!("url: 'http://127.0.0.1:1', {keys}")), "schema_registry:", &[]);
    }
}
