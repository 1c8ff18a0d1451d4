//! The three values of `on_truncate`, and the remedies that their messages name.

use super::capture::customers::*;
use super::*;

/// The rows at the truncate of `customers`, and the one that follows it.
const ALL_ROWS: [&str; 4] = ["row:1", "row:20", "row:4", "row:5"];

fn insert(table: &str, id: u32) -> Record {
    let event = json!({"op": "c", "after": {"id": id}, "source": {"table": table}});
    Record::json(event).key(json!({"id": id}).to_string())
}

fn truncate(table: &str) -> Record {
    Record::json(json!({"op": "t", "before": null, "after": null, "source": {"table": table}}))
}

#[test]
fn by_default_it_is_counted_and_leaves_a_lasting_warning() {
    let changes = Encoding::Avro.changes("customers");
    let (topic, redis, pipeline) = deploy(following(Encoding::Avro, "", HASHES), &changes);

    let etl = pipeline.running();

    etl.wait_eq("the rows", ALL_ROWS, || redis.keys("row:*"));
    let warnings = || etl.status()["warnings"].to_string();
    etl.wait_until("a warning", || warnings().contains("truncate"));
    etl.wait_eq("the drops", json!(1), || {
        entry(&etl, "stages", "name", "changes")["dropped"]["truncate"].clone()
    });
    assert_eq!(metric(&etl, "etl_records_dropped_total", &[("reason", "truncate")]), 1.0);
    topic.send(&changes[INSERT]);
    etl.wait_until("a later row", || redis.exists("row:2"));
    assert_mentions(&warnings(), &["customers", "on_truncate"]);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn exit_stops_before_it_until_another_value_is_chosen() {
    for (remedy, rows) in [("warn", &ALL_ROWS[..]), ("delete", &["row:5"])] {
        let pipeline = following(Encoding::Wrapped, "on_truncate: exit", HASHES);
        let (_topic, redis, pipeline) = deploy(pipeline, &Encoding::Wrapped.changes("customers"));
        pipeline.start().finish().exits(1).mentions(&["truncate", "customers", "on_truncate", remedy]);
        pipeline.start().finish().exits(1).mentions(&["on_truncate"]);
        assert!(!redis.exists("row:5"));

        catch_up(&pipeline.set(&format!("sources.changes.on_truncate={remedy}")), &redis);

        assert_eq!(redis.keys("row:*"), rows);
    }
}

on_both_homes!(delete_removes_the_keys_of_each_sink_and_no_others, delete_takes_effect_once_across_a_kill);

fn delete_removes_the_keys_of_each_sink_and_no_others(kind: HomeKind) {
    let sinks = format!(
        r#"{HASHES},
           {{name: names, setex: {{key: "name[*]:{{{{ id }}}}:text", value: "{{{{ name }}}}", ttl: 1h}}}},
           {{name: count, commands: [[INCR, "count:{{{{ id }}}}"]]}}"#
    );
    let (topic, home) = (Kafka::shared().topic(1), kind.start());
    let pipeline = following(Encoding::Avro, "on_truncate: delete", &sinks).between(&topic, &home);
    let others = ["name*:1:text", "name[*]:1:other", "rows", "x:row:1"];
    for key in others.iter().chain(&["row:old", "name[*]:old:text"]) {
        home.run(&["SET", key, "from before"]);
    }
    topic.send_all(&Encoding::Avro.changes("customers"));

    catch_up(&pipeline, &home);

    let mut kept = home.keys("*");
    kept.retain(|key| !key.starts_with("etl:") && !key.starts_with("count:"));
    assert_eq!(kept, ["name*:1:text", "name[*]:1:other", "name[*]:5:text", "row:5", "rows", "x:row:1"]);
    assert_eq!(home.number("count:1"), 1);
}

fn delete_takes_effect_once_across_a_kill(kind: HomeKind) {
    const ROWS: u32 = 5000;
    let (topic, home) = (Kafka::shared().topic(1), kind.start());
    let sinks = format!("{HASHES}, {{name: count, commands: [[INCR, inserts]]}}");
    let pipeline =
        following(Encoding::Bare, "on_truncate: delete", &sinks).between(&topic, &home).short_session();
    topic.send_all((0..ROWS).map(|id| insert("customers", id)));
    let etl = pipeline.start();
    etl.wait_eq("the rows", ROWS as usize, || home.keys("row:*").len());

    topic.send_all([truncate("customers"), insert("customers", 7), insert("customers", ROWS)]);
    etl.wait_until("a row to go", || home.keys("row:*").len() < ROWS as usize);
    etl.kill();
    catch_up(&pipeline, &home);

    assert_eq!(home.keys("row:*"), ["row:5000", "row:7"]);
    assert_eq!(home.number("inserts"), i64::from(ROWS) + 2);
}

#[test]
fn delete_spares_the_other_tables_and_reaches_a_second_redis() {
    let yaml = r#"
        redis: {main: {url: "${REDIS_URL}"}, cache: {url: "${CACHE_URL}"}}
        sources: [{name: changes, topic: ["${TOPIC}", "${OTHER}"], envelope: debezium, on_truncate: delete}]
        sinks:
          - {name: by_table, redis: main, hset: {key: "row:{{ @table }}:{{ id }}"}}
          - {name: by_topic, redis: cache, hset: {key: "row:{{ @topic }}:{{ id }}"}}
    "#;
    let (other, cache) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = Pipeline::new(yaml).env("OTHER", &other.name).env("CACHE_URL", &cache.url());
    let (topic, redis, pipeline) = deploy(pipeline, &[]);
    topic.send(insert("order", 1));
    other.send(insert("orders", 1));
    let etl = pipeline.start();
    etl.wait_eq("the rows", (2, 2), || (redis.keys("row:*").len(), cache.keys("row:*").len()));

    topic.send(truncate("order"));

    etl.wait_until("a row to go", || !redis.exists("row:order:1") && cache.keys("row:*").len() < 2);
    etl.stop();
    assert_eq!(redis.keys("row:*"), ["row:orders:1"]);
    assert_eq!(cache.keys("row:*"), [format!("row:{}:1", other.name)]);
}

#[test]
fn delete_refuses_a_topic_of_several_partitions() {
    let (topic, redis) = (Kafka::shared().topic(2), Redis::start());
    let pipeline = following(Encoding::Bare, "on_truncate: delete", HASHES).between(&topic, &redis);
    topic.send(insert("customers", 1));

    let outcome = pipeline.start().finish().mentions(&["on_truncate", &topic.name, "partition"]);

    assert_ne!(outcome.code, 0);
    catch_up(&pipeline.set("sources.changes.on_truncate=warn"), &redis);
    assert_eq!(redis.keys("row:*"), ["row:1"]);
}

/// `etl validate` refuses the pipeline with `flaw` in it, and takes it with `remedy` in its place.
#[track_caller]
fn assert_refused(yaml: &str, flaw: &str, remedy: &str) {
    assert!(yaml.contains(flaw));
    Pipeline::new(yaml).command("validate", &[]).exits(2).mentions(&["on_truncate"]);
    Pipeline::new(&yaml.replace(flaw, remedy)).command("validate", &[]).success();
}

#[test]
fn delete_is_refused_behind_a_keyed_stage() {
    let yaml = r#"
        sources: [{name: changes, topic: changes, envelope: debezium, on_truncate: delete}]
        stages: [{name: pass, key_by: "{{ tier }}", lua: {source: "function process(row) return row end"}}]
        sinks: [{name: cache, hset: {key: "row:{{ id }}"}}]
    "#;
    assert_refused(yaml, r#"key_by: "{{ tier }}", "#, "");
}

#[test]
fn delete_is_refused_where_a_key_starts_with_a_field() {
    let yaml = r#"
        sources: [{name: changes, topic: changes, envelope: debezium, on_truncate: delete}]
        sinks: [{name: cache, hset: {key: "{{ id }}:row"}}]
    "#;
    assert_refused(yaml, "{{ id }}:row", "row:{{ id }}");
}

#[test]
fn delete_is_refused_where_several_topics_share_their_keys() {
    for topics in ["topic: [a, b]", "topic_pattern: 'shop.*'"] {
        let yaml = r#"
            sources: [{name: changes, TOPICS, envelope: debezium, on_truncate: delete}]
            sinks: [{name: cache, hset: {key: "row:{{ id }}"}}]
        "#;
        let yaml = yaml.replace("TOPICS", topics);
        assert_refused(&yaml, "row:", "{{ @table }}:");
        assert_refused(&yaml.replace("row:", "{{ @table }}_"), "{{ @table }}_", "{{ @table }}:");
    }
}

#[test]
fn delete_is_refused_where_no_sink_has_keys_to_remove() {
    let yaml = r#"
        sources: [{name: changes, topic: changes, envelope: debezium, on_truncate: delete}]
        sinks: [{name: cache, commands: [[INCR, rows]]}]
    "#;
    assert_refused(yaml, "commands: [[INCR, rows]]", r#"setex: {key: "row:{{ id }}", ttl: 1h}"#);
}
