//! A registry that fails is a named stall, which ends by itself and makes no dead letter.

use super::*;

const JOB: &str = r#"
    sources: [{name: events, topic: "${TOPIC}", format: avro}]
    sinks: [{name: out, commands: [[RPUSH, "ids:{{ @partition }}", "{{ id }}"]]}]
"#;

fn job(url: &str) -> Pipeline {
    with_registry(url, JOB).set("schema_registry.timeout=1s")
}

/// Registers the schema of `{id}` once more.
fn register_as(registry: &Registry, schema_id: u32) {
    let schema = &sample("avro id").entry()["schema"];
    registry.register(json!({"subject": unique("subject"), "id": schema_id, "schema": schema}));
}

/// A record whose schema a process has to ask for.
fn under_new_schema(registry: &Registry, schema_id: u32, id: i64) -> Record {
    register_as(registry, schema_id);
    Record::raw(Registry::frame(schema_id, &zigzag(id)))
}

on_both_homes!(an_outage_stalls_only_the_partition_with_a_new_schema);

fn an_outage_stalls_only_the_partition_with_a_new_schema(kind: HomeKind) {
    let (registry, topic, home) = (full_registry(), Kafka::shared().topic(2), kind.start());
    let proxy = Proxy::to(&registry.address());
    let url = format!("http://{}", proxy.address());
    let pipeline = job(&url).between(&topic, &home);
    let known = |id, partition| Record::raw(framed_id(id)).partition(partition);
    let ids = || [home.numbers("ids:0"), home.numbers("ids:1")];
    topic.send_all([known(1, 0), known(1, 1)]);
    let etl = pipeline.start();
    etl.wait_eq("the ids", [vec![1], vec![1]], ids);
    recovers(&etl);

    proxy.set(if kind == HomeKind::Cluster { Fault::Refuse } else { Fault::Silent });
    topic.send_all([known(2, 0), under_new_schema(&registry, 100, 3).partition(0), known(4, 0)]);
    let stall = named_within(&etl, secs(1), &["schema registry", &url]);
    assert_eq!(stall["task"], format!("{}/0", topic.name));
    assert_eq!(etl.get("/ready").0, 503);
    topic.send(known(2, 1));
    etl.wait_eq("the ids during the outage", [vec![1, 2], vec![1, 2]], ids);

    proxy.set(Fault::None);
    etl.wait_eq("the ids", [vec![1, 2, 3, 4], vec![1, 2]], ids);
    recovers(&etl);
    etl.stop();
    assert_eq!(home.dead_letters(&pipeline.name), []);
}

#[test]
fn no_reply_but_the_registry_s_own_not_found_makes_a_dead_letter() {
    let replies = [
        (500, r#"{"error_code":50001,"message":"the store is away"}"#, "500"),
        (429, "", "429"),
        (403, r#"{"error_code":40301,"message":"not for you"}"#, "403"),
        (404, "<html>No such page</html>", "404"),
        (404, r#"{"error_code":404,"message":"no such route"}"#, "404"),
        (307, "", "307"),
        (200, "<html>Please sign in</html>", "schema registry"),
    ];
    let registry = Registry::start();
    let (topic, redis, pipeline) = deploy(job(&registry.url()), &[]);
    let etl = pipeline.running();
    registry.fail_with(503, "");
    topic.send(under_new_schema(&registry, 100, 1));

    for (status, body, fact) in replies {
        registry.fail_with(status, body);
        // A further request shows that the reply was not taken as the last word.
        let asked = registry.requests().len();
        etl.wait_until(&format!("a retry after {status}"), || registry.requests().len() >= asked + 2);
        etl.wait_for_stall(&["schema registry", &registry.url(), fact]);
    }
    registry.recover();

    etl.wait_eq("the ids", [1], || redis.numbers("ids:0"));
    recovers(&etl);
    etl.stop();
    assert_eq!(redis.dead_letters(&pipeline.name), []);
    assert!(registry.requests().iter().all(|path| path == "/schemas/ids/100"), "a redirect was followed");
}

#[test]
fn a_process_starts_and_stops_cleanly_without_its_registry_and_the_next_loses_nothing() {
    let registry = full_registry();
    registry.fail_with(503, "");
    let (_topic, redis, pipeline) = deploy(job(&registry.url()), &[&framed_id(1), &framed_id(2)]);
    let etl = pipeline.start();
    etl.wait_for_stall(&["schema registry", "503"]);
    etl.stop();

    registry.recover();
    pipeline.run_to_end();

    assert_eq!(redis.numbers("ids:0"), [1, 2]);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn an_outage_that_outlasts_the_checkpoint_s_deadlines_does_not_end_the_process() {
    let registry = full_registry();
    registry.fail_with(503, "");
    let pipeline = job(&registry.url())
        .set("sinks.out.timeout=1s")
        .set("redis.main.pool.acquire_timeout=500ms")
        .set("checkpoint.deadline=5s")
        .set("checkpoint.tolerable_failures=0")
        .set("checkpoint.on_failure=exit");
    let (_topic, redis, pipeline) = deploy(pipeline, &[&framed_id(1)]);
    let etl = pipeline.start();
    etl.wait_until("a stall of 7 s", || {
        etl.stalls().iter().any(|stall| stall["for_ms"].as_u64() > Some(7_000))
    });

    registry.recover();

    etl.wait_eq("the ids", [1], || redis.numbers("ids:0"));
    etl.stop();
}

on_both_homes!(a_record_of_an_unknown_id_is_replayed_once_its_schema_is_registered);

fn a_record_of_an_unknown_id_is_replayed_once_its_schema_is_registered(kind: HomeKind) {
    let (registry, topic, home) = (full_registry(), Kafka::shared().topic(1), kind.start());
    let pipeline = with_registry(&registry.url(), JOB).between(&topic, &home);
    topic.send_all([Registry::frame(42, &zigzag(1)), framed_id(2)].map(Record::raw));
    let etl = pipeline.start();
    etl.wait_eq("the ids", [2], || home.numbers("ids:0"));
    etl.wait_eq("the dead letters", 1, || home.dead_letters(&pipeline.name).len());
    assert_mentions(&home.dead_letters(&pipeline.name)[0].error, &["schema 42"]);

    register_as(&registry, 42);
    pipeline.command("dead-letters replay", &[]).success().mentions(&["replayed 1"]);

    etl.wait_eq("the ids", [2, 1], || home.numbers("ids:0"));
    etl.stop();
    assert_eq!(home.dead_letters(&pipeline.name), []);
}
