//! Sources that take their schemas from a registry, and schema files that change.

use super::*;

fn assert_all_read(registry: &Registry, format: &str, values: &[(&[u8], &Value)]) {
    let pipeline = with_registry(&registry.url(), &reading(&format!("format: {format}")));
    let (bytes, expected): (Vec<&[u8]>, Vec<&Value>) = values.iter().copied().unzip();
    let (_topic, redis, pipeline) = deploy(pipeline, &bytes);

    pipeline.run_to_end();

    assert_eq!(redis.dead_letters(&pipeline.name), []);
    assert_eq!(stored(&redis).iter().collect::<Vec<_>>(), expected);
}

fn framed(sample: &Sample) -> (&[u8], &Value) {
    (&sample.framed, &sample.json)
}

#[test]
fn all_that_confluent_s_avro_serializer_wrote_is_read_from_one_topic() {
    assert_all_read(&full_registry(), "avro", &samples("avro").into_iter().map(framed).collect::<Vec<_>>());
}

#[test]
fn all_that_confluent_s_protobuf_serializer_wrote_is_read_from_one_topic() {
    let values: Vec<_> = samples("protobuf").into_iter().map(framed).collect();

    assert_all_read(&full_registry(), "protobuf", &values);
}

#[test]
fn protobuf_schemas_are_read_as_text_too_where_a_map_s_entry_has_no_index() {
    let bin = sample("protobuf bin");
    let by_text = Registry::frame(bin.id(), &[[2, 3, 0].map(zigzag).concat(), bin.plain.clone()].concat());
    let others = samples("protobuf").into_iter().filter(|sample| sample.name != bin.name);
    let values: Vec<_> = others.map(framed).chain([(&by_text[..], &bin.json)]).collect();

    assert_all_read(&text_registry(), "protobuf", &values);
}

#[test]
fn an_empty_protobuf_value_is_a_record_of_defaults_and_not_a_tombstone() {
    let unset = sample("protobuf unset");
    let (topic, redis, pipeline) = deploy(with_schemas(&reading(&unset.local_options())), &[&unset.plain]);
    topic.send(Record::tombstone("gone"));

    pipeline.run_to_end();

    assert_eq!(stored(&redis), std::slice::from_ref(&unset.json));
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn a_schema_that_changes_midway_is_read_with_no_restart_and_each_is_fetched_once() {
    let (old, new, registry) = (sample("avro order"), sample("avro order v2"), Registry::start());
    registry.register(old.entry());
    let pipeline = with_registry(&registry.url(), &reading("format: avro"));
    let (topic, redis, pipeline) = deploy(pipeline, &[&old.framed, &old.framed]);
    let etl = pipeline.start();
    etl.wait_eq("the records", 2, || stored(&redis).len());

    registry.register(new.entry());
    topic.send_all([new, old, new].map(|sample| Record::raw(&*sample.framed)));

    etl.wait_eq("the records", [old, old, new, old, new].map(|sample| sample.json.clone()), || {
        stored(&redis)
    });
    assert_eq!(registry.requests(), [old, new].map(|sample| format!("/schemas/ids/{}", sample.id())));
    etl.stop();
}

#[test]
fn a_wide_topic_is_read_once_and_in_order_on_a_cluster_through_a_kill() {
    const PARTITIONS: i64 = 48;
    let yaml = r#"
        sources: [{name: events, topic: "${TOPIC}", format: avro}]
        sinks: [{name: out, commands: [[RPUSH, "ids:{{ @partition }}", "{{ id }}"]]}]
    "#;
    let (registry, topic, cluster) =
        (full_registry(), Kafka::shared().topic(PARTITIONS as i32), Cluster::start());
    let pipeline = with_registry(&registry.url(), yaml).between(&topic, &cluster).short_session();
    let send = |ids: std::ops::Range<i64>| {
        let each = |id| (0..PARTITIONS).map(move |at| Record::raw(framed_id(id)).partition(at as i32));
        topic.send_all(ids.flat_map(each));
    };
    send(0..20);
    let etl = pipeline.start();
    etl.wait_until("a first record", || cluster.exists("ids:0"));
    send(20..40);
    etl.kill();
    let asked_before = registry.requests().len();

    send(40..50);
    pipeline.run_to_end();

    let ids: Vec<i64> = (0..50).collect();
    assert_eq!((0..PARTITIONS).find_map(|at| cluster.list_difference(&format!("ids:{at}"), &ids)), None);
    assert!(registry.requests().len() - asked_before < 10, "the tasks share their requests");
}

#[test]
fn a_record_that_no_schema_can_read_is_a_dead_letter_with_the_id_and_the_others_go_on() {
    let (registry, order) = (full_registry(), sample("avro order"));
    registry.register(json!({"subject": "broken", "id": 50, "schema": r#"{"type": "recrod"}"#}));
    registry.register(json!({"subject": "json", "id": 51, "schema": "{}", "schemaType": "JSON"}));
    for (id, subject, target) in [(52, "dangling", "nobody"), (53, "circular", "circular")] {
        let references = json!([{"name": "Other", "subject": target, "version": 1}]);
        registry.register(
            json!({"subject": subject, "id": id, "schema": r#""Other""#, "references": references}),
        );
    }
    let under = |id| Registry::frame(id, &order.plain);
    let other_language = sample("protobuf order");
    let cases = [
        (under(42), vec!["schema 42".to_owned()]),
        (under(u32::MAX), vec![]),
        (under(50), vec!["schema 50".to_owned(), "recrod".to_owned()]),
        (under(51), vec!["schema 51".to_owned(), "JSON".to_owned()]),
        (under(52), vec!["schema 52".to_owned(), "nobody".to_owned()]),
        (under(53), vec!["schema 53".to_owned()]),
        (
            other_language.framed.clone(),
            vec![format!("schema {}", other_language.id()), "protobuf".to_owned()],
        ),
        (order.framed[..8].to_vec(), vec![format!("schema {}", order.id()), "the field `item`".to_owned()]),
        (order.json.to_string().into_bytes(), vec!["format: json".to_owned()]),
        (order.framed[..3].to_vec(), vec![]),
        (Registry::frame(u32::MAX, br#"{"id":1}"#), vec![]),
    ];
    let values: Vec<&[u8]> = cases.iter().flat_map(|(bad, _)| [&bad[..], &order.framed]).collect();
    let (_topic, redis, pipeline) = deploy(with_registry(&registry.url(), &reading("format: avro")), &values);

    pipeline.run_to_end();

    assert_eq!(stored(&redis), vec![order.json.clone(); cases.len()]);
    let letters = redis.dead_letters(&pipeline.name);
    assert_eq!(letters.len(), cases.len());
    for (letter, (value, facts)) in letters.iter().zip(&cases) {
        assert_eq!(letter.payload, *value);
        assert_mentions(&letter.error, &facts.iter().map(String::as_str).collect::<Vec<_>>());
    }
}

#[test]
fn message_indexes_that_the_schema_lacks_are_a_dead_letter_with_the_id() {
    let (registry, order) = (full_registry(), sample("protobuf order"));
    let astray = Registry::frame(order.id(), &[[2, 0, 5].map(zigzag).concat(), order.plain.clone()].concat());
    let pipeline = with_registry(&registry.url(), &reading("format: protobuf"));
    let (_topic, redis, pipeline) = deploy(pipeline, &[&astray, b"{\"id\":7}", &order.framed]);

    pipeline.run_to_end();

    assert_eq!(stored(&redis), std::slice::from_ref(&order.json));
    let letters = redis.dead_letters(&pipeline.name);
    assert_mentions(&letters[0].error, &[&format!("schema {}", order.id()), "index"]);
    assert_mentions(&letters[1].error, &["format: json"]);
}

#[test]
fn an_edited_import_of_a_schema_file_is_reloaded_and_a_broken_one_is_refused() {
    let inner = |field: &str| format!("syntax = 'proto3'; message Inner {{ {field} = 1; }}");
    let pipeline = Pipeline::new(&reading("format: protobuf, schema: outer.proto"))
        .file("outer.proto", "syntax = 'proto3'; import 'inner.proto'; message Outer { Inner inner = 1; }")
        .file("inner.proto", &inner("int32 old"));
    let value = b"\x0a\x02\x08\x07";
    let (topic, redis, pipeline) = deploy(pipeline, &[value]);
    let etl = pipeline.spawn("run", &["--watch"], b"");
    etl.wait_eq("the records", [json!({"inner": {"old": 7}})], || stored(&redis));

    pipeline.write("inner.proto", inner("int32"));
    etl.wait_until("a warning", || etl.status()["warnings"].to_string().contains("inner.proto"));
    pipeline.write("inner.proto", inner("int32 new"));

    etl.wait_until("a record with the new name", || {
        topic.send(Record::raw(value));
        stored(&redis).contains(&json!({"inner": {"new": 7}}))
    });
    etl.stop();
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn a_bytes_source_passes_every_byte_to_redis_unchanged() {
    let yaml = r#"
        sources: [{name: events, topic: "${TOPIC}", format: bytes}]
        sinks:
          - {name: plain, setex: {key: "value:{{ @offset }}", value: "{{ value }}", ttl: 1h}}
          - {name: listed, commands: [[RPUSH, values, "{{ value }}"]]}
    "#;
    let every_byte: Vec<u8> = (0..=255).collect();
    let values = [&every_byte[..], &sample("avro order").framed, br#""quoted\n""#, b"\xed\xa0\x80"];
    let (_topic, redis, pipeline) = deploy(Pipeline::new(yaml), &values);

    pipeline.run_to_end();

    assert_eq!(redis.query::<Vec<Vec<u8>>>(&["MGET", "value:0", "value:1", "value:2", "value:3"]), values);
    assert_eq!(redis.query::<Vec<Vec<u8>>>(&["LRANGE", "values", "0", "-1"]), values);
}
