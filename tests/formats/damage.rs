//! Damaged and hostile values are record errors, and values of another format name the one to set.

use super::*;

/// Reads the Avro record `Root`, whose one field `v` has this type.
fn avro(of: Value, options: &str) -> Pipeline {
    let schema = json!({"type": "record", "name": "Root", "fields": [{"name": "v", "type": of}]});
    let yaml = reading(&format!("format: avro, schema: root.avsc, {options}"));
    Pipeline::new(&yaml).file("root.avsc", &schema.to_string())
}

fn local(name: &str, options: &str) -> Pipeline {
    with_schemas(&reading(&format!("{}, {options}", sample(name).local_options())))
}

/// A Protobuf field with a length.
fn delimited(number: u64, body: &[u8]) -> Vec<u8> {
    [&varint(number << 3 | 2)[..], &varint(body.len() as u64), body].concat()
}

#[test]
fn an_avro_value_that_is_cut_short_anywhere_or_has_bytes_left_over_is_a_record_error() {
    let whole = &sample("avro usual").plain;
    let longer = [&whole[..], b"\0"].concat();
    let mut cases: Vec<(&[u8], &[&str])> = vec![(&longer, &["left over"])];
    cases.extend((1..whole.len()).map(|length| (&whole[..length], &["the field", "end too soon"][..])));

    assert_all_dead(&local("avro usual", ""), &cases);
}

#[test]
fn a_value_with_any_one_byte_changed_gives_valid_json_or_a_record_error() {
    for name in ["avro usual", "protobuf usual"] {
        let whole = &sample(name).plain;
        let changed = |at: usize, mask: u8| [&whole[..at], &[whole[at] ^ mask], &whole[at + 1..]].concat();
        let values: Vec<Vec<u8>> =
            (0..whole.len()).flat_map(|at| [0x01, 0x04, 0x80, 0xff].map(|mask| changed(at, mask))).collect();

        let outcomes = previewed(&local(name, ""), &values.iter().map(Vec::as_slice).collect::<Vec<_>>());

        let records: Vec<Value> = outcomes.iter().flatten().map(|text| parse(text)).collect();
        assert!(records.iter().all(Value::is_object));
        assert!((1..values.len()).contains(&records.len()), "{} of {name} were read", records.len());
    }
}

#[test]
fn an_avro_value_that_its_type_cannot_have_names_its_field() {
    let cases: [(Value, Vec<u8>, &str); 8] = [
        (json!("int"), zigzag(1 << 31), "32 bits"),
        (json!("boolean"), vec![2], "boolean"),
        (json!("string"), vec![2, 0xff], "UTF-8"),
        (json!("long"), vec![0xff; 11], "64 bits"),
        (json!(["null", "int"]), zigzag(2), "union"),
        (json!({"type": "enum", "name": "E", "symbols": ["A"]}), zigzag(-1), "enum"),
        (json!({"type": "long", "logicalType": "timestamp-millis"}), zigzag(1 << 62), "time"),
        (json!({"type": "int", "logicalType": "date"}), zigzag(1 << 30), "time"),
    ];
    for (of, value, fact) in cases {
        assert_all_dead(&avro(of, ""), &[(&value, &["the field `v`", fact])]);
    }
}

#[test]
fn hostile_avro_lengths_are_refused() {
    let [huge, negative, lowest] = [i64::MAX, -1, i64::MIN].map(zigzag);

    for of in ["string", "bytes"] {
        assert_all_dead(
            &avro(json!(of), ""),
            &[(&huge, &["end too soon"]), (&negative, &["negative"]), (&lowest, &["negative"])],
        );
    }
}

#[test]
fn hostile_avro_counts_are_refused_even_where_an_item_takes_no_bytes() {
    let (huge, lowest) = ([i64::MAX, 0].map(zigzag).concat(), [i64::MIN, 0, 0].map(zigzag).concat());
    let many_blocks = [zigzag(60_000).repeat(10_000), zigzag(0)].concat();
    let empty = json!({"type": "record", "name": "Empty", "fields": []});

    for items in [json!("null"), empty] {
        let pipeline = avro(json!({"type": "array", "items": items}), "max_record: 64KiB");

        assert_all_dead(
            &pipeline,
            &[&huge, &lowest, &many_blocks].map(|value| (&value[..], &["max_record"][..])),
        );
    }
}

#[test]
fn a_small_avro_schema_that_doubles_at_each_level_is_held_to_max_record() {
    let mut of = json!({"type": "record", "name": "Level0", "fields": []});
    for level in 1..=32 {
        let fields = json!([{"name": "a", "type": of}, {"name": "b", "type": format!("Level{}", level - 1)}]);
        of = json!({"type": "record", "name": format!("Level{level}"), "fields": fields});
    }

    assert_all_dead(&avro(json!(["null", of]), "max_record: 64KiB"), &[(&zigzag(1), &["max_record"])]);
}

#[test]
fn avro_may_nest_as_deep_as_json_and_no_deeper() {
    let nested = |levels: usize| [zigzag(1).repeat(levels - 1), zigzag(0)].concat();
    let pipeline = avro(json!(["null", "Root"]), "");

    assert!(previewed(&pipeline, &[&nested(128)])[0].is_ok());
    assert_all_dead(&pipeline, &[(&nested(129), &["128"]), (&nested(200_000), &["128"])]);
    assert_all_dead(&avro(json!("Root"), ""), &[(b"\0", &["128"])]);
}

#[test]
fn a_decimal_of_hostile_length_or_scale_is_refused() {
    let with_length = |bytes: Vec<u8>| [zigzag(bytes.len() as i64), bytes].concat();
    let scaled = |scale| with_length([with_length(vec![1]), zigzag(scale)].concat());
    let long = with_length([with_length(vec![0x7f; 200_000]), zigzag(0)].concat());
    let values = [scaled(i32::MAX.into()), scaled(i64::MIN), long];

    let pipeline = avro(json!({"type": "bytes", "logicalType": "big-decimal"}), "");
    assert_all_dead(&pipeline, &values.each_ref().map(|value| (&value[..], &["decimal"][..])));

    let price = delimited(33, &[delimited(1, &[1]), vec![3 << 3], varint(i32::MAX as u64)].concat());
    assert_all_dead(&local("protobuf usual", ""), &[(&price, &["the field `price`", "decimal"])]);
}

#[test]
fn a_damaged_protobuf_value_is_a_record_error() {
    let huge = [vec![14 << 3 | 2], varint(u64::MAX)].concat();
    let far_future = delimited(28, &[vec![1 << 3], varint(i64::MAX as u64)].concat());

    assert_all_dead(
        &local("protobuf usual", ""),
        &[
            (&huge, &["end too soon"]),
            (&delimited(14, b"tea")[..4], &["end too soon"]),
            (&delimited(14, b"\xff"), &["the field `text`", "UTF-8"]),
            (&delimited(2, b"7"), &["the field `small`", "type"]),
            (&delimited(25, &delimited(1, b"\x80")), &["the field `chain.next`"]),
            (&far_future, &["the field `at`"]),
            (&[1 << 3 | 7, 0], &["tag"]),
            (&[1 << 3 | 4], &["group"]),
        ],
    );
}

#[test]
fn hostile_protobuf_nesting_is_refused() {
    let links = |levels| delimited(25, &(0..levels).fold(Vec::new(), |inner, _| delimited(1, &inner)));
    let unknown_groups = varint(99 << 3 | 3).repeat(100_000);
    let pipeline = local("protobuf usual", "");

    assert!(previewed(&pipeline, &[&links(126)])[0].is_ok());
    assert_all_dead(&pipeline, &[(&links(127), &["128"]), (&links(5_000), &["128"]), (&unknown_groups, &[])]);
}

#[test]
fn a_protobuf_value_whose_defaults_outgrow_max_record_is_refused() {
    let schema = "syntax = 'proto3'; message Tree { repeated Tree children = 1; string a_field_with_a_long_name = 2; }";
    let yaml = reading("format: protobuf, schema: tree.proto, max_record: 64KiB");
    let pipeline = Pipeline::new(&yaml).file("tree.proto", schema);

    assert_all_dead(&pipeline, &[(&delimited(1, b"").repeat(10_000), &["max_record"])]);
}

#[test]
fn hostile_message_indexes_are_refused() {
    let [huge, negative, missing] = [i64::MAX, -1, 3].map(|count| Registry::frame(1, &zigzag(count)));

    assert_all_dead(
        &local("protobuf order", "framing: confluent"),
        &[(&huge, &["index"]), (&negative, &["index"]), (&missing, &["end too soon"])],
    );
}

#[test]
fn a_json_source_that_meets_a_framed_value_names_the_setting_that_reads_it() {
    assert_all_dead(
        &Pipeline::new(&reading("format: json")),
        &[
            (&sample("avro order").framed, &["format: avro"]),
            (&sample("protobuf order").framed, &["format: protobuf"]),
            (&sample("protobuf label").framed, &["format: protobuf"]),
            (&Registry::frame(1, br#"{"id":7}"#), &["framing: confluent"]),
        ],
    );
}

#[test]
fn a_source_with_a_schema_file_that_meets_json_or_a_framed_value_names_the_setting_that_reads_it() {
    for name in ["avro order", "protobuf order"] {
        assert_all_dead(
            &local(name, ""),
            &[
                (br#"{"id":7,"item":"tea"}"#, &["format: json"]),
                (&sample(name).framed, &["framing: confluent"]),
            ],
        );
    }
}

#[test]
fn decimals_in_a_connect_wrapper_cannot_outgrow_max_record() {
    let decimal = json!({"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "1000"}});
    let wrapped = json!({"schema": {"type": "array", "items": decimal}, "payload": vec!["AQ=="; 20_000]});

    let pipeline = Pipeline::new(&reading("envelope: connect"));

    assert_all_dead(&pipeline, &[(wrapped.to_string().as_bytes(), &["max_record"])]);
}

#[test]
fn a_row_with_the_columns_schema_and_payload_is_no_wrapper() {
    let pipeline = Pipeline::new(&reading("envelope: connect"));

    for row in [json!({"schema": "v1", "payload": 7}), json!({"id": 1, "schema": {}, "payload": 7})] {
        assert_eq!(decoded(&pipeline, row.to_string().as_bytes()), row);
    }
}
