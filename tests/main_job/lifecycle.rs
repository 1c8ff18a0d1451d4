//! Starting and stopping `etl run`.

use super::*;

#[test]
fn the_first_example_caches_a_click_on_real_servers() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    topic.send(json!({"user_id": 7, "page": "/pricing"}));

    let mut command = Etl::command();
    command.env("KAFKA_BROKERS", &topic.brokers).env("REDIS_URL", redis.url());
    command.args(["run", concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines/last-page.yaml"), "--until-end"]);
    command.args(["--set", &format!("sources.clicks.topic={}", topic.name)]);
    command.args(["--set", &format!("kafka.group={}", unique("group")), "--set", "http.listen=127.0.0.1:0"]);
    Etl::spawn(command, b"").finish().success();

    assert_mentions(&redis.get("user:7").expect("the user's key"), &["/pricing"]);
    assert!((3500..=3600).contains(&redis.ttl("user:7")));
}

#[test]
fn until_end_commits_what_was_there_and_the_next_run_goes_on_from_it() {
    // Two records leave one of the three partitions empty.
    let mut tally = Tally::new(3);
    for count in [0, 2, 1_000] {
        tally.send(count);
        tally.pipeline.run_to_end();
        tally.assert_exact();
    }
    assert_eq!(tally.topic.group_offsets(&tally.pipeline.name), [Some(334); 3]);
    let checkpoint = tally.redis.hash(&tally.pipeline.checkpoint_key(&tally.topic, 0));
    assert_eq!(checkpoint["offset"], "334");
}

#[test]
fn until_end_ends_while_records_keep_coming() {
    let mut tally = Tally::new(1);
    tally.send(100);
    let etl = tally.pipeline.spawn("run", &["--until-end"], b"");
    eventually("the run to end", PATIENCE, || {
        tally.send(10);
        etl.ended().is_some()
    });
    etl.finish().success();
    assert!(tally.count() >= 100);
    tally.pipeline.run_to_end();
    tally.assert_exact();
}

#[test]
fn sigterm_and_ctrl_c_under_load_commit_and_leave_the_group() {
    let mut tally = Tally::new(2).with(|job| job.env("SESSION_TIMEOUT_MS", "45000"));
    for signal in [Signal::Term, Signal::Interrupt] {
        let before = tally.sent;
        tally.send(10_000);
        let etl = tally.pipeline.start();
        etl.wait_until("both partitions to be under way", || {
            tally.count() > before && tally.redis.keys("seen:*").len() == 2
        });
        etl.signal(signal);
        etl.finish().success();

        eventually("the group to be empty", secs(15), || {
            Kafka::shared().members(&tally.pipeline.name).is_empty()
        });
        let committed: i64 = tally.topic.group_offsets(&tally.pipeline.name).into_iter().flatten().sum();
        assert_eq!(committed, tally.count(), "the group's offsets after {signal:?}");
    }
    tally.pipeline.run_to_end();
    tally.assert_exact();
}

#[test]
fn a_running_process_reports_its_counts_and_tells_the_group_its_offsets() {
    let (topic, redis, pipeline) = set_up(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        stages: [{name: clean, lua: {source: "function process(e) if e.n > 1 then return e end end"}}]
        sinks: [{name: out, commands: [[RPUSH, seen, "{{ n }}"]]}]
    "#,
    );
    let etl = pipeline.running();
    topic.send_all((0..5).map(numbered).chain([Record::raw("oops")]));

    etl.wait_eq("the group's offsets", [Some(6)], || topic.group_offsets(&pipeline.name));
    assert_eq!(redis.numbers("seen"), [2, 3, 4]);
    etl.wait_eq("read, dropped, dead and lag", json!([6, 2, 1, 0]), || {
        let status = etl.status();
        json!([
            status["records"]["read"],
            status["records"]["dropped"],
            status["records"]["dead"],
            status["lag"]
        ])
    });
    assert_eq!(etl.status()["pipeline"], pipeline.name);
    assert_eq!(etl.tasks(), [format!("{}/0", topic.name)]);
}

#[test]
fn a_bad_config_ends_the_run_before_anything_is_written() {
    let mut tally = Tally::new(1);
    tally.send(1);
    tally.pipeline.rewrite(&Tally::YAML.replace("return {n", "return return {n"));
    tally.pipeline.command("run", &[]).exits(2).mentions(&[Pipeline::FILE]);
    assert!(tally.redis.keys("*").is_empty());
    assert_eq!(tally.topic.group_offsets(&tally.pipeline.name), [None]);
}

#[test]
fn json_logs_are_one_object_a_line_on_standard_error() {
    let tally = Tally::new(1);
    let outcome = tally.pipeline.command("run", &["--until-end", "--log-format", "json"]).success();
    assert_eq!(outcome.stdout, "");
    assert_ne!(outcome.stderr, "");
    for line in outcome.stderr.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|entry| entry.is_object()), "{line}");
    }
}
