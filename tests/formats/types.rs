//! Each type arrives as the manual's table says, with a schema from a file.

use super::*;

fn local(sample: &Sample) -> Pipeline {
    with_schemas(&reading(&sample.local_options()))
}

#[track_caller]
fn assert_read(names: &[&str]) {
    for sample in names.iter().map(|name| sample(name)) {
        assert_eq!(decoded(&local(sample), &sample.plain), sample.json, "{}", sample.name);
    }
}

/// Reads the Avro record `{v}`, whose field has this type.
fn avro_field(of: Value) -> Pipeline {
    let schema = json!({"type": "record", "name": "One", "fields": [{"name": "v", "type": of}]});
    Pipeline::new(&reading("format: avro, schema: one.avsc")).file("one.avsc", &schema.to_string())
}

#[test]
fn every_avro_type_is_read_at_a_usual_value_and_at_both_extremes() {
    assert_read(&["avro usual", "avro lowest", "avro highest"]);
}

#[test]
fn every_protobuf_type_is_read_at_a_usual_value_and_at_both_extremes() {
    assert_read(&["protobuf usual", "protobuf lowest", "protobuf highest"]);
}

#[test]
fn nan_and_infinity_are_null() {
    assert_read(&["avro not finite"]);

    let (narrow, wide) =
        ([&[12 << 3 | 5][..], &f32::NAN.to_le_bytes()], [&[13 << 3 | 1][..], &f64::INFINITY.to_le_bytes()]);
    let record = decoded(&local(sample("protobuf usual")), &[narrow, wide].concat().concat());
    assert_eq!((record.get("narrow"), record.get("wide")), (Some(&Value::Null), Some(&Value::Null)));
}

#[test]
fn imports_nested_messages_and_proto2_are_read() {
    assert_read(&["protobuf delivery", "protobuf label", "protobuf bin", "protobuf proto2"]);
}

#[test]
fn a_descriptor_set_serves_in_place_of_the_proto_files() {
    for sample in ["protobuf delivery", "protobuf label"].map(sample) {
        let message = sample.message.as_deref().unwrap();
        let schema = format!("{{file: \"{FOLDER}/samples/shop.desc\", message: {message}}}");
        let pipeline = Pipeline::new(&reading(&format!("format: protobuf, schema: {schema}")));

        assert_eq!(decoded(&pipeline, &sample.plain), sample.json);
    }
}

#[test]
fn a_file_with_one_message_needs_no_name_for_it() {
    let (order, pipeline) =
        (sample("protobuf order v2"), reading("format: protobuf, schema: schemas/order_v2.proto"));

    assert_eq!(decoded(&with_schemas(&pipeline), &order.plain), order.json);
}

#[test]
fn with_confluent_framing_a_local_schema_reads_framed_values_whatever_their_id() {
    for sample in ["avro order", "protobuf order", "protobuf label"].map(sample) {
        let pipeline = with_schemas(&reading(&format!("{}, framing: confluent", sample.local_options())));

        assert_eq!(decoded(&pipeline, &Registry::frame(999, &sample.framed[5..])), sample.json);
    }
}

#[test]
fn an_avro_array_may_come_in_several_blocks_with_or_without_their_sizes() {
    let blocks = [2, 10, 20, -2, 2, 30, 40, 1, 50, 0].map(zigzag).concat();

    let record = decoded(&avro_field(json!({"type": "array", "items": "int"})), &blocks);

    assert_eq!(record, json!({"v": [10, 20, 30, 40, 50]}));
}

#[test]
fn protobuf_fields_may_be_unknown_out_of_order_or_given_twice() {
    let (unknown, item, first_id, second_id) = (b"\x4a\x02hi", b"\x12\x03tea", b"\x08\x01", b"\x08\x07");
    let order = sample("protobuf order");

    let record = decoded(&local(order), &[&item[..], first_id, unknown, second_id].concat());

    assert_eq!(record, order.json);
}

#[test]
fn of_two_entries_with_one_key_a_protobuf_map_keeps_the_last() {
    let pipeline = Pipeline::new(&reading("format: protobuf, schema: stock.proto"))
        .file("stock.proto", "syntax = 'proto3'; message Stock { map<string, int32> left = 1; }");
    let entry = |key: u8, count: u8| [0x0a, 5, 0x0a, 1, key, 0x10, count];

    let records = previewed(&pipeline, &[&[entry(b'a', 1), entry(b'b', 2), entry(b'a', 3)].concat()]);

    assert_eq!(records, [Ok(r#"{"left":{"b":2,"a":3}}"#.to_owned())]);
}

#[test]
fn two_protobuf_messages_in_a_row_are_merged() {
    let (usual, highest) = (sample("protobuf usual"), sample("protobuf highest"));

    let record = decoded(&local(usual), &[&usual.plain[..], &highest.plain].concat());

    assert_eq!(record["numbers"], json!([1, -2, 3, i64::MAX]), "a list gets both parts");
    assert_eq!((record.get("count"), &record["name"]), (None, &json!("five")), "a oneof keeps the last");
    assert_eq!((&record["small"], &record["maybe"]), (&highest.json["small"], &usual.json["maybe"]));
}

#[test]
fn a_protobuf_list_is_read_whether_or_not_it_is_packed_as_declared() {
    let (id, loose_but_packed, tight_but_loose) =
        (&b"\x08\x01"[..], b"\x1a\x02\x01\x02", b"\x20\x03\x20\x04");

    let record =
        decoded(&local(sample("protobuf proto2")), &[id, loose_but_packed, tight_but_loose].concat());

    assert_eq!(record, json!({"id": 1, "loose": [1, 2], "tight": [3, 4]}));
}

#[test]
fn extreme_integers_and_decimals_keep_every_digit_through_a_script_and_a_template() {
    let yaml = r#"
        sources: [{name: events, topic: events, OPTIONS}]
        stages: [{name: touch, timeout: 10s, lua: {source: "function process(e) e.flag = nil return e end"}}]
        sinks: [{name: out, commands: [[RPUSH, out, "{{ FIELD }} {{ price }}"]]}]
    "#;
    for (name, field) in
        [("avro lowest", "large"), ("avro highest", "large"), ("protobuf highest", "large_unsigned")]
    {
        let sample = sample(name);
        let pipeline =
            with_schemas(&yaml.replace("OPTIONS", &sample.local_options()).replace("FIELD", field));

        let expected = format!("{} {}", sample.json[field], sample.json["price"]);
        assert_eq!(previewed(&pipeline, &[&sample.plain]), [Ok(expected)], "{name}");
    }
}

#[test]
fn a_decoded_timestamp_gives_the_event_time() {
    let yaml = r#"
        sources: [{name: events, topic: events, OPTIONS, event_time: {field: FIELD, max_future: 100000h}}]
        sinks: [{name: out, commands: [[RPUSH, out, "{{ @time }}"]]}]
    "#;
    for (sample, field) in [(sample("avro usual"), "at_ms"), (sample("protobuf usual"), "at")] {
        let pipeline =
            with_schemas(&yaml.replace("OPTIONS", &sample.local_options()).replace("FIELD", field));

        assert_eq!(previewed(&pipeline, &[&sample.plain]), [Ok("1738317600250".to_owned())]);
    }
}

#[test]
fn split_gives_a_record_for_each_item_of_a_decoded_list() {
    let usual = sample("protobuf usual");
    let pipeline = with_schemas(&reading(&format!("{}, split: links", usual.local_options())));

    let effects = pipeline.preview_with(&["--base64"], STANDARD.encode(&usual.plain).as_bytes());

    let records: Vec<&Value> = effects.iter().map(|effect| &effect["command"][2]).collect();
    assert_eq!(records, ["{}", r#"{"next":{}}"#]);
}
