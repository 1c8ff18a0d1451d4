//! `pipelines/allowed-traffic.yaml`, as it is shipped.

use std::fs;

use super::*;

on_both_servers!(the_sample_counts_allowed_requests_by_rule);

fn the_sample_counts_allowed_requests_by_rule(kind: SqlKind) {
    let read = |file: &str| fs::read_to_string(format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let sample = read("pipelines/allowed-traffic.yaml");
    let statements = sample
        .lines()
        .skip_while(|line| !line.contains("create table"))
        .map_while(|line| line.strip_prefix('#'));
    let rig = Rig::new(kind, &statements.collect::<Vec<_>>().join("\n"));
    rig.database.run("insert into allowed values (7, 'Ann')");
    let rules = Kafka::shared().topic_with(1, &[("cleanup.policy", "compact")]);
    rules.send(Record::json(json!({"min_bytes": 1000})).key("large"));

    let pipeline = rig
        .pipeline(&sample.replace("../scripts/", ""))
        .file("match_rules.lua", &read("scripts/match_rules.lua"))
        .env("KAFKA_BROKERS", &rig.topic.brokers)
        .set(&format!("sources.requests.topic={}", rig.topic.name))
        .set(&format!("tables.rules.topic={}", rules.name));
    let name = format!("name={}", pipeline.name);
    let pipeline = pipeline.set(&name);
    rig.topic.send_all(
        [(7, 1_500), (7, 10), (8, 9_000), (7, 2_500)]
            .map(|(client, bytes)| json!({"client_id": client, "bytes": bytes})),
    );
    let etl = pipeline.running();
    let totals = "select rule_name, sum(requests), sum(bytes) from rule_hits group by rule_name";
    etl.wait_eq("the totals", ["large|2|4000"], || rig.database.rows(totals));
    assert_eq!(
        rig.database
            .number("select count(*) from rule_hits where extract(second from window_start) % 5 <> 0"),
        0
    );
    assert_never_stalled(&etl);
}
