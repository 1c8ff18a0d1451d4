//! What a single Redis does to its clients. None of it may cost a record.

use super::*;

/// A job that runs, and has applied ten records.
fn under_way(mut tally: Tally) -> (Tally, Etl) {
    tally.send(10);
    let etl = tally.pipeline.start();
    tally.catch_up(&etl);
    (tally, etl)
}

/// A job that connects as an ACL user with these rules.
fn as_user(rules: &str) -> Tally {
    let tally = Tally::new(1).with(|job| job.set("redis.main.username=etl").set("redis.main.password=pw"));
    tally.redis.add_user("etl", "pw", rules);
    tally
}

#[test]
fn a_full_redis_is_a_stall_that_says_oom_and_ends_when_there_is_room() {
    let (mut tally, etl) = under_way(Tally::new(1));
    tally.redis.run(&["CONFIG", "SET", "maxmemory", "1"]);
    tally.send(10);
    etl.wait_for_stall(&["OOM", &tally.redis.address()]);
    assert_eq!(tally.count(), 10);

    tally.redis.run(&["CONFIG", "SET", "maxmemory", "0"]);
    tally.catch_up(&etl);
    etl.wait_for_state("running");
}

#[test]
fn a_server_demoted_under_open_connections_is_a_stall_until_it_is_a_primary_again() {
    let (mut tally, etl) = under_way(Tally::new(1));
    let absent_primary = Port::reserve();
    tally.redis.run(&["REPLICAOF", "127.0.0.1", &absent_primary.to_string()]);
    tally.send(10);
    etl.wait_for_stall(&["READONLY"]);

    tally.redis.run(&["REPLICAOF", "NO", "ONE"]);
    tally.catch_up(&etl);
}

#[test]
fn script_flush_under_load_changes_neither_the_totals_nor_the_order() {
    let (mut tally, etl) = under_way(Tally::new(2));
    for _ in 0..5 {
        tally.redis.run(&["SCRIPT", "FLUSH"]);
        tally.send(1_000);
    }
    tally.catch_up(&etl);
}

#[test]
fn a_restart_that_loads_slowly_from_an_older_snapshot_is_waited_for_and_replayed() {
    let slow = ["--key-load-delay", "1000", "--loading-process-events-interval-bytes", "1024"];
    let (mut tally, etl) = under_way(Tally::on(Redis::start_with(&slow), 2));
    tally.redis.run(&["DEBUG", "POPULATE", "2500", "filler"]);
    tally.redis.run(&["SAVE"]);
    tally.send(10);
    tally.catch_up(&etl);

    tally.redis.kill();
    // Only the first partition gets a record: the second must notice the rollback while it is quiet.
    tally.send(1);
    tally.redis.restart();
    assert_eq!(tally.redis.info("loading").as_deref(), Some("1"));
    eventually_eq("the loading flag", PATIENCE, Some("0".to_owned()), || tally.redis.info("loading"));
    tally.catch_up(&etl);
}

#[test]
fn an_acl_user_without_dangerous_commands_works() {
    let mut tally = as_user("~* &* +@all -@dangerous");
    tally.send(10);
    let etl = tally.pipeline.start();
    tally.catch_up(&etl);
    assert_mentions(&tally.redis.query::<String>(&["CLIENT", "LIST"]), &["user=etl"]);
    etl.stop();
}

#[test]
fn an_acl_that_denies_the_second_command_stalls_with_neither_applied_until_both_can_be() {
    let mut tally = as_user("~* &* +@all -rpush");
    tally.send(10);
    let etl = tally.pipeline.start();
    etl.wait_for_stall(&["RPUSH"]);
    assert_eq!(tally.count(), 0);

    tally.redis.run(&["ACL", "SETUSER", "etl", "+rpush"]);
    tally.catch_up(&etl);
}

#[test]
fn a_key_that_setex_is_denied_holds_back_the_whole_commit() {
    let tally = as_user("~etl:* ~last:0 +@all");
    tally.pipeline.rewrite(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        stages: [{name: twice, lua: {source: "function process(e, ctx) ctx:emit({n = 0}) return {n = 1} end"}}]
        sinks: [{name: out, setex: {key: "last:{{ n }}", ttl: 1h}}]
    "#,
    );
    tally.topic.send(json!({}));
    let etl = tally.pipeline.start();
    etl.wait_for_stall(&["NOPERM", "SETEX"]);
    assert!(tally.redis.keys("last:*").is_empty());

    tally.redis.run(&["ACL", "SETUSER", "etl", "~last:1"]);
    etl.wait_eq("the keys", ["last:0", "last:1"], || tally.redis.keys("last:*"));
}

#[test]
fn an_eviction_policy_that_can_take_checkpoints_gets_a_warning_at_start() {
    let (_tally, etl) = under_way(Tally::on(Redis::start_with(&["--maxmemory-policy", "allkeys-lru"]), 1));
    etl.wait_for_log(&["warn", "allkeys-lru", "checkpoint"]);
}

#[test]
fn passwords_with_yaml_and_shell_characters_arrive_as_written_and_are_never_logged() {
    let odd = r#">a #b"c\d"#;
    for (setting, password) in
        [("password: ${PW}", odd), ("password: ab$cd", "ab$cd"), ("password_file: pw", odd)]
    {
        let mut tally = Tally::on(Redis::start_with(&["--requirepass", password]), 1)
            .with(|job| job.env("PW", odd).file("pw", odd));
        let connection = format!("redis:\n  main:\n    url: ${{REDIS_URL}}\n    {setting}\n");
        tally.pipeline.rewrite(&(dedent(Tally::YAML) + &connection));
        tally.send(1);
        tally.pipeline.run_to_end().never_mentions(password);
        tally.assert_exact();
    }
}

#[test]
fn the_database_in_the_url_holds_both_the_writes_and_the_checkpoint() {
    let tally = Tally::new(1);
    let url = tally.redis.url() + "/3";
    let mut tally = tally.with(|job| job.redis(&url));
    tally.send(3);
    tally.pipeline.run_to_end();

    assert_eq!(tally.redis.info("db0"), None);
    tally.redis.run(&["SWAPDB", "0", "3"]);
    tally.assert_exact();
    assert!(tally.redis.exists(&tally.pipeline.checkpoint_key(&tally.topic, 0)));
}
