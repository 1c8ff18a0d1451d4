//! Decoded Kafka keys, in sources and in topic tables.

use super::*;

#[test]
fn each_key_format_gives_its_json_and_its_fields() {
    let (avro, protobuf) = (sample("avro key"), sample("protobuf key"));
    let local = |key: &Sample| format!("{}, key_schema: {}", key.format(), key.local_schema());
    let record = r#"{"region":"eu","id":7} 7"#;
    let (whole, with_id) = ("{{ @key }}", "{{ @key }} {{ @key.id }}");
    let cases: [(String, &[u8], &str, &str); 8] = [
        ("avro".into(), &avro.framed, with_id, record),
        ("protobuf".into(), &protobuf.framed, with_id, record),
        (local(avro), &avro.plain, with_id, record),
        (local(protobuf), &protobuf.plain, with_id, record),
        ("json".into(), br#"{"region":"eu","id":7}"#, with_id, record),
        ("avro".into(), &sample("avro text").framed, whole, "seven"),
        ("int".into(), &(-7_i32).to_be_bytes(), whole, "-7"),
        ("long".into(), &i64::MIN.to_be_bytes(), whole, "-9223372036854775808"),
    ];
    let (registry, redis) = (full_registry(), Redis::start());
    let (mut sources, mut sinks) = (String::from("sources:\n"), String::from("sinks:\n"));
    for (n, (format, key, template, _)) in cases.iter().enumerate() {
        let topic = Kafka::shared().topic(1);
        topic.send_all([*key, b"\x01"].map(|key| Record::json(json!({})).key(key)));
        sources += &format!("  - {{name: in{n}, topic: {}, key_format: {format}}}\n", topic.name);
        sinks += &format!("  - {{name: out{n}, from: in{n}, commands: [[RPUSH, out{n}, {template:?}]]}}\n");
    }
    let pipeline = with_registry(&registry.url(), &(sources + &sinks));
    let pipeline = pipeline.env("BROKERS", &Kafka::shared().brokers()).redis(&redis.url());

    pipeline.run_to_end();

    let letters = redis.dead_letters(&pipeline.name);
    for (n, (format, _, _, expected)) in cases.iter().enumerate() {
        assert_eq!(redis.list(&format!("out{n}")), [*expected], "key_format: {format}");
        let letter = letters.iter().find(|letter| letter.stage == format!("in{n}"));
        assert_mentions(&letter.expect("a dead letter for the damaged key").error, &["key"]);
    }
}

#[test]
fn a_tombstone_deletes_by_the_fields_of_its_decoded_key() {
    let yaml = r#"
        sources: [{name: orders, topic: "${TOPIC}", format: avro, key_format: avro, tombstones: delete}]
        sinks: [{name: latest, setex: {key: "order:{{ id }}", ttl: 1h}}]
    "#;
    let registry = full_registry();
    let (topic, redis, pipeline) = deploy(with_registry(&registry.url(), yaml), &[]);
    topic.send_all([7, 8].map(|id| Record::raw(framed_id(id)).key(framed_id(id))));
    topic.send(Record::tombstone(&*sample("avro key").framed));

    pipeline.run_to_end();

    assert_eq!(redis.keys("order:*"), ["order:8"]);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

/// Stores the `item` of the row that a record's `find` names in the table `orders`, or `none`.
fn with_table(registry: &Registry, table: &Topic, options: &str) -> Pipeline {
    let yaml = r#"
        tables: {orders: {topic: TABLE, OPTIONS}}
        sources: [{name: events, topic: "${TOPIC}"}]
        stages:
          - name: find
            timeout: 5s
            lua:
              source: |
                function process(event, ctx)
                  local row = ctx.tables.orders[event.find]
                  return {item = row and (row.item or row.channel) or "none"}
                end
        sinks: [{name: out, commands: [[RPUSH, out, "{{ item }}"]]}]
    "#;
    with_registry(&registry.url(), &yaml.replace("TABLE", &table.name).replace("OPTIONS", options))
}

fn table_of(key: &[u8], value: &[u8]) -> Topic {
    let table = Kafka::shared().topic_with(2, &[("cleanup.policy", "compact")]);
    table.send(Record::raw(value).key(key));
    table
}

/// Checks that the table's one row is found by `find`.
#[track_caller]
fn assert_found(table: &Topic, options: &str, find: Value) {
    let registry = full_registry();
    let (topic, redis, pipeline) = deploy(with_table(&registry, table, options), &[]);
    topic.send_all([json!({"find": find}), json!({"find": "other"})]);

    pipeline.run_to_end();

    assert_eq!(redis.list("out"), ["tea", "none"]);
}

#[test]
fn a_table_s_rows_are_found_by_the_field_of_the_key_that_it_names() {
    let table = table_of(&sample("protobuf key").framed, &sample("protobuf order").framed);

    assert_found(&table, "format: protobuf, key_format: protobuf, key: region", json!("eu"));
}

#[test]
fn a_table_s_rows_are_found_by_the_json_of_a_key_with_several_fields() {
    let (key, order) = (sample("avro key"), sample("avro order"));
    let options = format!("{}, key_format: avro, key_schema: {}", order.local_options(), key.local_schema());

    assert_found(&table_of(&key.plain, &order.plain), &options, json!(r#"{"region":"eu","id":7}"#));
}

#[test]
fn a_table_follows_a_new_schema_and_a_tombstone_by_its_key_s_one_field() {
    let (registry, table) = (full_registry(), table_of(&framed_id(7), &sample("avro order").framed));
    let (topic, redis, pipeline) =
        deploy(with_table(&registry, &table, "format: avro, key_format: avro"), &[]);
    let etl = pipeline.start();
    let wait_for_item = |item: &str| {
        etl.wait_until(&format!("the row to give {item}"), || {
            topic.send(json!({"find": 7}));
            redis.list("out").last().is_some_and(|last| last == item)
        });
    };
    wait_for_item("tea");
    assert_eq!(redis.list("out")[0], "tea", "the table is read before the first record");

    table.send(Record::raw(&*sample("avro order v2").framed).key(framed_id(7)));
    wait_for_item("web");
    table.send(Record::tombstone(framed_id(7)));
    wait_for_item("none");
    etl.stop();
}

#[test]
fn a_table_whose_registry_is_down_ends_the_start_by_name() {
    let (registry, table) = (full_registry(), table_of(b"7", &sample("avro order").framed));
    registry.fail_with(503, "");
    let pipeline = with_table(&registry, &table, "format: avro").set("runtime.startup_timeout=8s");
    let (_topic, redis, pipeline) = deploy(pipeline, &[br#"{"find":7}"#]);

    pipeline.command("run", &[]).exits(3).mentions(&["schema registry", &registry.url()]);

    assert_eq!(redis.list("out"), [""; 0]);
}
