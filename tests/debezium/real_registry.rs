//! What the tests with a stand-in take a registry to do, held against a real one.

use super::*;

/// `{"home": {"city": "Oslo"}, "age": 36}`
const USER: &[u8] = b"\x08Oslo\x48";

/// The indexes of the second message, and `{"total": {"cents": 250}}`.
const ORDER: &[u8] = b"\x02\x02\x0a\x03\x08\xfa\x01";

/// Registers a record whose field has a type from another subject.
fn register_user(registry: &Apicurio, subject: &str) -> u32 {
    let address =
        json!({"type": "record", "name": "shop.Address", "fields": [{"name": "city", "type": "string"}]});
    registry.register("address", json!({"schema": address.to_string()}));
    let fields = json!([{"name": "home", "type": "shop.Address"}, {"name": "age", "type": "int"}]);
    let user = json!({"type": "record", "name": "shop.User", "fields": fields});
    let references = json!([{"name": "shop.Address", "subject": "address", "version": 1}]);
    registry.register(subject, json!({"schema": user.to_string(), "references": references}))
}

/// Registers a file that imports another subject, and one of Google's files.
fn register_order(registry: &Apicurio, subject: &str) -> u32 {
    let money = r#"syntax = "proto3"; package shop; message Money { int64 cents = 1; }"#;
    registry.register("money", json!({"schemaType": "PROTOBUF", "schema": money}));
    let order = r#"
        syntax = "proto3";
        package shop;
        import "shop/money.proto";
        import "google/protobuf/timestamp.proto";
        message Refund { string reason = 1; }
        message Order { Money total = 1; google.protobuf.Timestamp paid = 2; }
    "#;
    let references = json!([{"name": "shop/money.proto", "subject": "money", "version": 1}]);
    registry.register(subject, json!({"schemaType": "PROTOBUF", "schema": order, "references": references}))
}

/// A pipeline whose source reads `format`, and whose sink is of this kind.
fn job(registry: &Apicurio, format: &str, sink: &str) -> (Topic, Redis, Pipeline) {
    let yaml = format!(
        "schema_registry: {{url: \"{}\"}}\n\
         sources: [{{name: events, topic: \"${{TOPIC}}\", format: {format}}}]\n\
         sinks: [{{name: out, {sink}}}]",
        registry.url()
    );
    deploy(Pipeline::new(&yaml), &[])
}

const LIST: &str = r#"commands: [[RPUSH, out, "{{ . }}"]]"#;

fn user() -> Value {
    json!({"home": {"city": "Oslo"}, "age": 36})
}

fn order() -> Value {
    json!({"total": {"cents": 250}})
}

fn written(redis: &Redis) -> Vec<Value> {
    redis.list("out").iter().map(|text| serde_json::from_str(text).unwrap()).collect()
}

#[test]
#[ignore = "starts a registry: `make test-debezium`"]
fn schemas_with_references_are_read() {
    let registry = Apicurio::start();
    for (format, id, body, record) in [
        ("avro", register_user(&registry, "user"), USER, user()),
        ("protobuf", register_order(&registry, "order"), ORDER, order()),
    ] {
        let (topic, redis, pipeline) = job(&registry, format, LIST);
        topic.send(Record::raw(Registry::frame(id, body)));

        catch_up(&pipeline, &redis);

        assert_eq!(written(&redis), [record]);
        pipeline.command("doctor", &[]).success().mentions(&["registry"]);
    }
}

#[test]
#[ignore = "starts a registry: `make test-debezium`"]
fn an_unknown_id_is_a_dead_letter_that_replays_once_it_is_registered() {
    let registry = Apicurio::start();
    let (topic, redis, pipeline) = job(&registry, "avro", LIST);
    // The registry does not take the highest id for a number at all.
    topic.send_all([2, u32::MAX].map(|id| Record::raw(Registry::frame(id, USER))));
    let etl = pipeline.running();
    etl.wait_eq("the dead letters", 2, || redis.dead_letters(&pipeline.name).len());
    assert_mentions(&redis.dead_letters(&pipeline.name)[0].error, &["schema 2"]);
    assert_never_stalled(&etl);

    assert_eq!(register_user(&registry, "user"), 2);
    pipeline.command("dead-letters replay", &[]);

    etl.wait_eq("the records", [user()], || written(&redis));
}

#[test]
#[ignore = "starts a registry: `make test-debezium`"]
fn a_sink_writes_by_its_subject_once_that_exists() {
    let registry = Apicurio::start();
    let register: [fn(&Apicurio, &str) -> u32; 2] = [register_user, register_order];
    let cases = [("format: avro", user(), USER), ("format: protobuf, message: shop.Order", order(), ORDER)];
    for (register, (options, record, body)) in register.into_iter().zip(cases) {
        let out = Kafka::shared().topic(1);
        let subject = format!("{}-value", out.name);
        let (topic, redis, pipeline) =
            job(&registry, "json", &format!("kafka: {{topic: {}, {options}}}", out.name));
        topic.send(record);
        let refusal = pipeline.command("run", &["--set", "runtime.startup_timeout=3s"]).mentions(&[&subject]);
        assert_ne!(refusal.code, 0);

        let id = register(&registry, &subject);
        catch_up(&pipeline, &redis);

        let values: Vec<_> = out.records().into_iter().map(|record| record.value_bytes).collect();
        assert_eq!(values, [Some(Registry::frame(id, body))]);
    }
}
