//! Checkpoint deadlines: what must fit inside one, and what follows when too many are missed.

use super::tally::Tally;
use crate::support::*;

const TIGHT: &str = r#"
    checkpoint: {deadline: 2s, tolerable_failures: 1}
    redis:
      main: {url: "${REDIS_URL}", pool: {acquire_timeout: 1s}}
"#;

/// The longest path takes 3 + 4 + 5 s, and 2 s twice for the pool: 16 s. The other branch takes 15 s.
const BRANCHES: &str = r#"
    checkpoint:
      deadline: "${DEADLINE}"
    sources: [{name: events, topic: "${TOPIC}"}]
    stages:
      - {name: clean, timeout: 3s, lua: {source: "function process(event) return event end"}}
      - {name: profile, timeout: 4s, lookup: {get: "profile:{{ id }}", into: profile}}
    sinks:
      - {name: latest, timeout: 5s, setex: {key: "user:{{ id }}", ttl: 1h}}
      - {name: plain, from: clean, timeout: 10s, setex: {key: "plain:{{ id }}", ttl: 1h}}
"#;

#[test]
fn by_default_too_many_missed_deadlines_restart_the_task_inside_the_process() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let proxy = Proxy::to(&redis.address());
    let pipeline = tally.impatient(&proxy.url(), TIGHT);
    let etl = pipeline.running();
    tally.pass(100, &etl, &redis);
    let (first_epoch, members) = (epoch(&etl, &tally.task(0)), Kafka::shared().members(&pipeline.name));

    // Redis applies the commit that the task gives up on, so the restore must find the later offset.
    proxy.set(Fault::Lose(Loss::Swallow));
    tally.send(100);
    named_within(&etl, secs(1), &["tally", "redis main"]);
    etl.wait_for_log(&[&tally.task(0), "restart"]);
    etl.wait_for_stall(&[&tally.task(0), "redis main"]);
    assert!(metric(&etl, "etl_checkpoints_missed_total", &[]) >= 1.0);
    let missed = entry(&etl, "checkpoints", "outcome", "missed");
    assert_eq!((&missed["task"], &missed["stage"]), (&json!(tally.task(0)), &json!("tally")));
    assert!(missed["duration_ms"].as_f64() >= Some(1900.0), "{missed}");

    proxy.set(Fault::None);
    recovers_within(&etl, secs(7));
    tally.pass(100, &etl, &redis);
    assert!(epoch(&etl, &tally.task(0)) > first_epoch);
    assert_eq!(Kafka::shared().members(&pipeline.name), members);
    tally.finish(etl, &redis);
}

#[test]
fn on_failure_exit_ends_the_process_with_code_3() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = tally.impatient(&redis.url(), TIGHT).set("checkpoint.on_failure=exit").short_session();
    let etl = pipeline.running();
    tally.pass(100, &etl, &redis);

    redis.freeze();
    tally.send(100);
    named_within(&etl, secs(1), &["tally", "redis main"]);
    etl.finish_within(allowance(secs(4))).exits(3).mentions(&["deadline"]);

    redis.thaw();
    tally.finish(pipeline.running(), &redis);
}

#[test]
fn missed_deadlines_count_only_while_they_come_in_a_row() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = tally
        .impatient(&redis.url(), TIGHT)
        .set("checkpoint.tolerable_failures=3")
        .set("checkpoint.on_failure=exit");
    let etl = pipeline.running();
    let last_missed = || {
        let missed = listed(&etl, "checkpoints").into_iter().find(|one| one["outcome"] == "missed");
        missed.and_then(|checkpoint| checkpoint["at"].as_u64())
    };

    for _ in 0..4 {
        let before = last_missed();
        redis.freeze();
        tally.send(10);
        etl.wait_until("a missed deadline", || last_missed() > before);
        redis.thaw();
        recovers(&etl);
        tally.pass(10, &etl, &redis);
    }

    tally.finish(etl, &redis);
}

#[test]
fn a_checkpoint_records_where_its_time_went() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let proxy = Proxy::to(&redis.address());
    let yaml = r#"
        checkpoint: {interval: 10m}
        stages:
          - {name: quick, lua: {source: "function process(event) return event end"}}
          - {name: profile, lookup: {get: "profile:{{ n }}", into: profile}}
    "#;
    let pipeline = tally.pipeline(&proxy.url(), yaml);
    let etl = pipeline.running();

    proxy.set(Fault::Delay(millis(500)));
    tally.send(1);
    let checkpoint = etl.wait_some("a checkpoint that waited for the lookup", PATIENCE, || {
        listed(&etl, "checkpoints").into_iter().find(|one| one["stages"]["profile"].as_f64() >= Some(450.0))
    });

    assert_eq!(checkpoint["task"], tally.task(0));
    assert_eq!(checkpoint["outcome"], "confirmed");
    assert!(checkpoint["stages"]["quick"].as_f64().is_some_and(|ms| ms < 450.0), "{checkpoint}");
    assert!(checkpoint["commit_ms"].as_f64() >= Some(450.0), "{checkpoint}");
    proxy.set(Fault::None);
    tally.finish(etl, &redis);
}

#[test]
fn validate_accepts_a_deadline_that_just_holds_the_longest_path() {
    Pipeline::new(BRANCHES).env("DEADLINE", "16s").command("validate", &[]).success();
}

#[test]
fn validate_names_the_path_whose_timeouts_pass_the_deadline() {
    let outcome = Pipeline::new(BRANCHES).env("DEADLINE", "15s").command("validate", &[]);
    outcome.exits(2).mentions(&["pipeline.yaml:", "deadline", "15s", "16s", "clean", "profile", "latest"]);
}

#[test]
fn run_refuses_such_timeouts_before_it_writes() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = Pipeline::new(BRANCHES).between(&topic, &redis).env("DEADLINE", "15s");

    pipeline.command("run", &[]).exits(2).mentions(&["deadline", "16s"]);

    assert_eq!(redis.keys("*"), Vec::<String>::new());
}
