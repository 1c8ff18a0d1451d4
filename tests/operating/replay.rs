//! `etl dead-letters replay` applies each dead letter once, and repeats nothing that had succeeded.

use super::*;

/// Each sink lists the numbers that reach it, so a step that runs twice shows.
const JOB: &str = r#"
    sources: [{name: events, topic: "${TOPIC}", max_record: 1KiB}]
    stages:
      - name: clean
        timeout: 5s
        lua:
          source: |
            function process(event)
              assert(event.n ~= 2, "not wanted")
              return event
            end
      - name: remind
        timeout: 5s
        key_by: "{{ n }}"
        time: processing
        lua:
          source: |
            function process(_, ctx) ctx:set_timer("soon", "1ms") end
            function on_timer(_, ctx)
              assert(ctx.key ~= "3", "not now")
              return {n = ctx.key}
            end
    sinks:
      - {name: read, from: events, commands: [[RPUSH, read, "{{ n }}"]]}
      - {name: cleaned, from: clean, commands: [[RPUSH, cleaned, "{{ n }}"], [RPUSH, "own:{{ n }}", "{{ n }}"]]}
      - {name: reminded, from: remind, commands: [[RPUSH, reminded, "{{ n }}"]]}
"#;

/// The sorted numbers in `read`, `cleaned`, `reminded`, and all of `own:*` but a key of the wrong type.
fn applied(redis: &impl Store) -> [Vec<i64>; 4] {
    let own = (0..5).flat_map(|n| redis.try_query::<Vec<i64>>(&["LRANGE", &format!("own:{n}"), "0", "-1"]));
    let mut lists =
        [redis.numbers("read"), redis.numbers("cleaned"), redis.numbers("reminded"), own.flatten().collect()];
    lists.iter_mut().for_each(|list| list.sort());
    lists
}

fn kinds(pipeline: &Pipeline) -> Vec<String> {
    let letters = pipeline.command("dead-letters list", &["--json"]).success().json_lines();
    let mut kinds: Vec<_> =
        letters.iter().map(|letter| letter["kind"].as_str().unwrap().to_owned()).collect();
    kinds.sort();
    kinds
}

/// Record 0 passes. Records 1 to 4 fail: in the source, in a script, in a timer and in Redis.
fn fail_in_every_way(redis: &impl Store) -> (Pipeline, Etl) {
    let topic = Kafka::shared().topic(2);
    let pipeline = Pipeline::new(JOB).between(&topic, redis);
    redis.run(&["SET", "own:4", "not a list"]);
    let padding = |n| "x".repeat(if n == 1 { 2000 } else { 0 });
    topic.send_all((0..5).map(|n| Record::json(json!({"n": n, "padding": padding(n)})).partition(n % 2)));

    let etl = pipeline.running();
    let partly = [vec![0, 2, 3, 4], vec![0, 3, 4], vec![0, 4], vec![0, 3]];
    etl.wait_eq("what was applied", partly, || applied(redis));
    etl.wait_eq("the dead letters", 4, || redis.dead_letters(&pipeline.name).len());
    assert_eq!(kinds(&pipeline), ["command", "record", "source", "timer"]);
    (pipeline, etl)
}

fn mend(pipeline: &Pipeline, redis: &impl Store) {
    edit(pipeline, "1KiB", "1MiB");
    edit(pipeline, "event.n ~= 2", "true");
    edit(pipeline, r#"ctx.key ~= "3""#, "true");
    redis.run(&["DEL", "own:4"]);
}

#[track_caller]
fn assert_all_applied_once(pipeline: &Pipeline, etl: Etl, redis: &impl Store) {
    let all = [(); 4].map(|()| vec![0, 1, 2, 3, 4]);
    etl.wait_eq("what was applied", all.clone(), || applied(redis));
    etl.stop();
    pipeline.command("dead-letters replay", &[]).success().mentions(&["replayed 0"]);
    assert_eq!(applied(redis), all);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

fn replay_while_stopped(redis: &impl Store) {
    let (pipeline, etl) = fail_in_every_way(redis);
    etl.stop();
    mend(&pipeline, redis);

    pipeline.command("dead-letters replay", &[]).success().mentions(&["replayed 4"]);

    assert_eq!(applied(redis)[1], [0, 1, 2, 3, 4], "with no process but the replay's own");
    // The replayed records have set timers, which may be left for the next run.
    assert_all_applied_once(&pipeline, pipeline.running(), redis);
}

fn replay_while_running(redis: &impl Store) {
    let (pipeline, etl) = fail_in_every_way(redis);
    mend(&pipeline, redis);
    etl.signal(Signal::Hangup);
    etl.wait_for_log(&["reloaded"]);
    let members = Kafka::shared().members(&pipeline.name);

    pipeline.command("dead-letters replay", &[]).success().mentions(&["replayed 4"]);

    assert_eq!(Kafka::shared().members(&pipeline.name), members);
    assert_all_applied_once(&pipeline, etl, redis);
}

fn replay_killed_halfway(redis: &impl Store) {
    const FAILED: i64 = 1200;
    let tally = Tally::new(1);
    let pipeline = versioned(&tally, redis).short_session();
    pipeline.write("clean.lua", script(1, "assert(event.n % 2 == 0)"));
    tally.send(2 * FAILED as usize);
    pipeline.run_to_end();

    // Slow, so that the kill comes well before the end.
    pipeline
        .write("clean.lua", script(2, "local start = os.clock() repeat until os.clock() > start + 0.005"));
    let replay = pipeline.spawn("dead-letters replay", &[], b"");
    replay.wait_until("the first replayed record", || redis.exists("by:2"));
    replay.kill();
    assert!(redis.number("by:2") < FAILED, "the replay ended before the kill");

    pipeline.write("clean.lua", script(2, ""));
    pipeline.command("dead-letters replay", &[]).success();

    let mut seen = redis.numbers("seen:0");
    seen.sort();
    assert!(seen.iter().copied().eq(1..=2 * FAILED), "{} records, not each of {}", seen.len(), 2 * FAILED);
    assert_eq!(["by:1", "by:2", "total"].map(|key| redis.number(key)), [FAILED, FAILED, 2 * FAILED]);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

#[test]
fn a_stopped_pipeline_resumes_each_kind_of_dead_letter_where_it_failed() {
    replay_while_stopped(&Redis::start());
}

#[test]
fn a_stopped_pipeline_on_a_cluster_resumes_each_kind_of_dead_letter_where_it_failed() {
    replay_while_stopped(&Cluster::start());
}

#[test]
fn a_running_pipeline_resumes_each_kind_of_dead_letter_with_no_rebalance() {
    replay_while_running(&Redis::start());
}

#[test]
fn a_running_pipeline_on_a_cluster_resumes_each_kind_of_dead_letter_with_no_rebalance() {
    replay_while_running(&Cluster::start());
}

#[test]
fn a_replay_that_is_killed_halfway_and_run_again_applies_each_dead_letter_once() {
    replay_killed_halfway(&Redis::start());
}

#[test]
fn a_replay_on_a_cluster_that_is_killed_halfway_and_run_again_applies_each_dead_letter_once() {
    replay_killed_halfway(&Cluster::start());
}

#[test]
fn dead_letters_that_fail_again_stay_for_a_later_replay() {
    let redis = Redis::start();
    let (pipeline, etl) = fail_in_every_way(&redis);
    let before = applied(&redis);

    pipeline.command("dead-letters replay", &[]).success().mentions(&["failed again"]);

    assert_eq!(kinds(&pipeline), ["command", "record", "source", "timer"]);
    assert_eq!(applied(&redis), before);
    mend(&pipeline, &redis);
    etl.stop();
    pipeline.command("dead-letters replay", &[]).success();
    assert_all_applied_once(&pipeline, pipeline.running(), &redis);
}

#[test]
fn a_replay_warns_of_the_sinks_that_overwrite_and_reads_no_new_record() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let yaml = dedent(VERSIONED) + "  - {name: latest, setex: {key: latest, ttl: 1h}}\n";
    let pipeline = tally.pipeline(&redis.url(), &yaml).file("clean.lua", &script(1, "error('not yet')"));
    tally.send(1);
    pipeline.run_to_end();
    tally.send(1);
    pipeline.write("clean.lua", script(2, ""));

    let outcome = pipeline.command("dead-letters replay", &[]).success();

    assert_mentions(line_with(&outcome.stderr, "overwrite"), &["sink latest"]);
    outcome.never_mentions("sink tally");
    assert_eq!(redis.numbers("seen:0"), [1]);
}
