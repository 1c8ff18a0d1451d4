//! `etl doctor`: one line a check, with the remedy.

use super::*;

const JOB: &str = r#"
    sources: [{name: events, topic: "${TOPIC}"}]
    stages:
      - {name: views, key_by: "{{ page }}", window: {tumbling: 1m, aggregate: {views: count}}}
    sinks:
      - {name: store, commands: [[INCRBY, "views:{{ key }}", "{{ views }}"], [RPUSH, pages, "{{ key }}"]]}
"#;

fn job(url: &str) -> (Topic, Pipeline) {
    let topic = Kafka::shared().topic(2);
    let pipeline = Pipeline::new(JOB).topic(&topic).redis(url);
    (topic, pipeline)
}

/// Runs the doctor, and expects exactly one failure, with a mention of `facts`.
#[track_caller]
fn assert_one_failure(pipeline: &Pipeline, facts: &[&str]) -> Outcome {
    let outcome = pipeline.command("doctor", &[]).exits(1);
    let failures: Vec<&str> = outcome.stdout.lines().filter(|line| line.starts_with("FAIL")).collect();
    assert_eq!(failures.len(), 1, "{}", outcome.stdout);
    assert_mentions(failures[0], facts);
    outcome
}

#[test]
fn healthy_servers_pass_every_check_and_nothing_is_changed() {
    let redis = Redis::start();
    let (topic, pipeline) = job(&redis.url());
    let rekey = Kafka::shared().topic_named(&format!("{}-views-rekey", pipeline.name));

    let outcome = pipeline.command("doctor", &[]).success();

    assert!(outcome.stdout.lines().all(|line| line.starts_with("ok ")), "{}", outcome.stdout);
    outcome.mentions(&[&redis.address(), &topic.brokers, &topic.name, &rekey.name, "noeviction", "group"]);
    assert_eq!(redis.info("rdb_changes_since_last_save").as_deref(), Some("0"));
    assert_eq!(rekey.partitions(), 0);
    assert_eq!(topic.group_offsets(&pipeline.name), [None, None]);
}

#[test]
fn every_shard_of_a_cluster_is_checked() {
    let cluster = Cluster::start();
    cluster.nodes[2].run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);

    let outcome = job(&cluster.url()).1.command("doctor", &[]).success();

    let warning = line_with(&outcome.stdout, "allkeys-lru");
    assert_mentions(warning, &["warn", &cluster.nodes[2].address(), "noeviction"]);
    outcome.mentions(&[&cluster.nodes[0].address(), &cluster.nodes[1].address()]);
    assert_eq!(cluster.keys("*"), [""; 0]);
}

#[test]
fn a_redis_that_is_down_fails_by_name_and_kafka_is_still_checked() {
    let nowhere = Port::reserve();
    let (topic, pipeline) = job(&format!("redis://{}", nowhere.address()));

    let outcome = assert_one_failure(&pipeline, &["redis main", &nowhere.address(), "refused", "running"]);

    assert!(line_with(&outcome.stdout, &topic.name).starts_with("ok "), "{}", outcome.stdout);
}

#[test]
fn a_kafka_that_is_down_fails_by_name() {
    let (redis, nowhere) = (Redis::start(), Port::reserve());
    let pipeline = Pipeline::new(JOB).redis(&redis.url()).env("BROKERS", &nowhere.address());

    assert_one_failure(&pipeline.set("kafka.timeout=1s"), &["kafka", &nowhere.address()]);
}

#[test]
fn a_missing_topic_fails_by_name_and_is_not_created() {
    let (topic, redis) = (Kafka::shared().topic_named(&unique("absent")), Redis::start());

    assert_one_failure(&Pipeline::new(JOB).between(&topic, &redis), &[&topic.name, "create"]);

    assert_eq!(topic.partitions(), 0);
}

#[test]
fn a_denied_command_fails_by_name_and_a_wrong_password_says_so() {
    let redis = Redis::start();
    redis.add_user("etl", "s3cret", "~* &* +@all -rpush");
    let (_topic, pipeline) = job(&format!("redis://etl:s3cret@{}", redis.address()));

    assert_one_failure(&pipeline, &["RPUSH", "ACL SETUSER"])
        .never_mentions("INCRBY")
        .never_mentions("s3cret");

    let pipeline = pipeline.redis(&format!("redis://etl:mistyped@{}", redis.address()));
    assert_one_failure(&pipeline, &["redis main", "password"]).never_mentions("mistyped");
}

#[test]
fn a_change_that_the_stored_state_would_refuse_is_found_before_the_deploy() {
    let redis = Redis::start();
    let (_topic, pipeline) = job(&redis.url());
    pipeline.run_to_end();
    pipeline.command("doctor", &[]).success();

    edit(&pipeline, "tumbling: 1m", "tumbling: 5m");

    assert_one_failure(&pipeline, &["etl reset", "--stage views"]);
}
