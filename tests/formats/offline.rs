//! `etl test` and `etl preview` take decoded records, and need no registry.

use super::*;

/// A pipeline whose registry is at a port where nothing listens.
fn without_registry(yaml: &str) -> (Port, Pipeline) {
    let nowhere = Port::reserve();
    let pipeline = with_registry(&format!("http://{}", nowhere.address()), yaml);
    (nowhere, pipeline)
}

#[test]
fn send_and_key_are_the_decoded_record_and_key() {
    let yaml = r#"
        sources: [{name: orders, topic: orders, format: FORMAT, key_format: FORMAT}]
        sinks: [{name: out, commands: [[SET, "{{ @key.region }}:{{ id }}", "{{ item }}"]]}]
        tests:
          - name: an order is stored
            steps: [{key: {region: eu, id: 7}, send: {id: 9223372036854775807, item: tea}}]
            expect: [[SET, "eu:9223372036854775807", tea]]
    "#;
    for format in ["avro", "protobuf"] {
        let (_nowhere, pipeline) = without_registry(&yaml.replace("FORMAT", format));

        pipeline.command("test", &[]).success().mentions(&["an order is stored"]);
    }
}

#[test]
fn a_line_of_preview_is_a_decoded_record() {
    for options in ["format: avro".to_owned(), sample("avro order").local_options()] {
        let (_nowhere, pipeline) = without_registry(&reading(&options));

        let effects = pipeline.preview(r#"{"id":7,"item":"tea","total":12.50}"#);

        assert_eq!(parse(effects[0]["command"][2].as_str().unwrap()), sample("avro order").json);
    }
}

fn sending_bytes(options: &str, value: &[u8]) -> String {
    let steps = format!("[{{raw_base64: \"{}\"}}, {{raw_base64: /w==}}]", STANDARD.encode(value));
    let expect = "[[RPUSH, out, {id: 7, item: tea}]]";
    format!("{}tests: [{{name: bytes, steps: {steps}, expect: {expect}, dead_letters: 1}}]", reading(options))
}

#[test]
fn raw_base64_sends_exact_bytes_to_a_source_with_a_schema_file() {
    let order = sample("protobuf order");

    with_schemas(&sending_bytes(&order.local_options(), &order.plain)).command("test", &[]).success();
}

#[test]
fn raw_base64_is_refused_where_only_a_registry_has_the_schema() {
    let (_nowhere, pipeline) =
        without_registry(&sending_bytes("format: protobuf", &sample("protobuf order").framed));

    pipeline.command("test", &[]).exits(2).mentions(&[&pipeline.place_of("raw_base64"), "`schema`"]);
}

const WRITING: &str = r#"
    sources: [{name: orders, topic: orders}]
    sinks: [{name: out, kafka: {topic: out, key: "{{ id }}", OPTIONS}}]
    tests:
      - name: an order is passed on
        steps: [{send: {id: 7}}]
        expect: [{topic: out, key: "7", value: EXPECTED}]
"#;

#[test]
fn a_sink_with_a_subject_is_expected_to_write_the_record_as_it_is() {
    let yaml = WRITING.replace("OPTIONS", "format: avro");
    let test = |expected| without_registry(&yaml.replace("EXPECTED", expected)).1.command("test", &[]);

    test("{id: 7}").success();
    test("{id: 8}").exits(1).mentions(&[r#""id": 7"#]);
}

#[test]
fn a_sink_with_a_schema_file_is_expected_to_write_what_a_reader_would_get() {
    let yaml = WRITING.replace("OPTIONS", &sample("protobuf order").local_options());

    with_schemas(&yaml.replace("EXPECTED", r#"{id: 7, item: ""}"#)).command("test", &[]).success();
}
