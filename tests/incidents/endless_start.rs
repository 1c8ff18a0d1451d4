//! The start that never finished.
//!
//! A job deadlocked while it loaded, and showed as running. Ten minutes later it failed with "too many
//! failed checkpoints", and then it ignored cancellation.

use std::process::Command;
use std::time::Instant;

use crate::stalls::tally::Tally;
use crate::support::*;

const DEADLINES: &str = "runtime: {startup_timeout: 4s, shutdown_timeout: 2s}";
const SCRIPTED: &str = "stages: [{name: clean, lua: {file: clean.lua}}]";
const PASSING: &str = "function process(event) return event end";
const LOOPING_INIT: &str = "function init() while true do end end function process(event) return event end";

/// Starts a pipeline that hangs in the step that mentions `step`, and checks how it shows and ends.
#[track_caller]
fn hangs_in(pipeline: &Pipeline, step: &str, facts: &[&str]) {
    let start = Instant::now();
    let etl = pipeline.start();
    etl.wait_until(&format!("a step that mentions {step:?}"), || {
        let status = etl.status();
        assert_eq!(status["state"], "starting");
        status["step"].to_string().to_lowercase().contains(step)
    });
    assert_eq!((etl.get("/health").0, etl.get("/ready").0), (200, 503));

    let outcome = etl.finish_within(allowance(secs(4))).exits(3);
    assert!(start.elapsed() >= secs(4), "it gave up after {:?}", start.elapsed());
    assert_mentions(last_words(&outcome, "startup_timeout"), &[&[step], facts].concat());
}

/// Starts the pipeline again, now mended, and checks that it applies all that was sent.
#[track_caller]
fn starts_once_mended(tally: &Tally, pipeline: Pipeline, redis: &Redis) {
    let pipeline = pipeline.set("runtime.startup_timeout=1m").set("runtime.shutdown_timeout=20s");
    tally.send(100);
    tally.finish(pipeline.running(), redis);
}

/// Sends SIGTERM to a process whose `shutdown_timeout` is 2 s.
#[track_caller]
fn terminate(etl: Etl) -> Outcome {
    etl.signal(Signal::Term);
    let outcome = etl.finish_within(allowance(secs(2)));
    assert!(matches!(outcome.code, 0 | 3), "{outcome:?}");
    outcome
}

#[test]
fn a_redis_that_accepts_and_never_answers_ends_the_start() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = tally.pipeline(&redis.url(), DEADLINES).short_session();

    redis.freeze();
    hangs_in(&pipeline, "redis", &[&redis.address()]);

    redis.thaw();
    starts_once_mended(&tally, pipeline, &redis);
}

#[test]
fn a_broker_that_accepts_and_never_answers_ends_the_start() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let proxy = Proxy::to(&tally.topic.brokers);
    let pipeline = tally.pipeline(&redis.url(), DEADLINES).env("BROKERS", &proxy.address());

    proxy.set(Fault::Silent);
    hangs_in(&pipeline, "kafka", &[&proxy.address()]);

    proxy.set(Fault::None);
    starts_once_mended(&tally, pipeline, &redis);
}

#[test]
fn an_init_that_loops_ends_the_start() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = tally.pipeline(&redis.url(), &format!("{DEADLINES}\n{SCRIPTED}")).short_session();

    pipeline.write("clean.lua", LOOPING_INIT);
    hangs_in(&pipeline, "init", &["clean"]);

    pipeline.write("clean.lua", PASSING);
    starts_once_mended(&tally, pipeline, &redis);
}

#[test]
fn a_table_that_never_loads_ends_the_start() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let tables = "tables: {allowed: {file: addresses.csv, key: ip}}";
    let pipeline = tally.pipeline(&redis.url(), &format!("{DEADLINES}\n{tables}\n{SCRIPTED}"));
    let pipeline = pipeline.file("clean.lua", PASSING).short_session();

    // Opening a pipe that nobody writes to blocks, as a file on a hung network mount does.
    assert!(Command::new("mkfifo").arg(pipeline.path("addresses.csv")).status().unwrap().success());
    hangs_in(&pipeline, "table", &["allowed"]);

    pipeline.write("addresses.csv", "ip,owner\n192.0.2.1,office\n");
    starts_once_mended(&tally, pipeline, &redis);
}

#[test]
fn sigterm_ends_a_start_that_hangs() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = tally.pipeline(&redis.url(), SCRIPTED).set("runtime.shutdown_timeout=2s").short_session();
    pipeline.write("clean.lua", LOOPING_INIT);
    let etl = pipeline.start();
    etl.wait_until("the step `init`", || etl.status()["step"].to_string().contains("init"));

    terminate(etl);

    pipeline.write("clean.lua", PASSING);
    starts_once_mended(&tally, pipeline, &redis);
}

#[test]
fn sigterm_ends_a_process_that_waits_for_redis_and_says_what_was_left() {
    let (tally, redis) = (Tally::new(2), Redis::start());
    let pipeline = tally.impatient(&redis.url(), "runtime: {shutdown_timeout: 2s}").short_session();
    let etl = pipeline.running();
    tally.pass(100, &etl, &redis);
    redis.freeze();
    tally.send(100);
    named_within(&etl, secs(1), &["redis main"]);

    let outcome = terminate(etl).exits(3);
    assert_mentions(last_words(&outcome, "shutdown_timeout"), &["redis main"]);

    redis.thaw();
    starts_once_mended(&tally, pipeline, &redis);
}

#[test]
fn sigterm_ends_a_process_that_is_stuck_in_a_script() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = tally.pipeline(&redis.url(), SCRIPTED).short_session();
    let pipeline = pipeline.set("stages.clean.timeout=20s").set("runtime.shutdown_timeout=2s");
    pipeline.write("clean.lua", "function process() print('now stuck') while true do end end");
    let etl = pipeline.running();
    tally.send(100);
    etl.wait_for_log(&["now stuck"]);

    terminate(etl);

    // The record was not at fault, so it is not a dead letter.
    pipeline.write("clean.lua", PASSING);
    starts_once_mended(&tally, pipeline, &redis);
}

#[test]
fn sigterm_ends_a_process_whose_kafka_is_dead() {
    let (kafka, redis) = (Kafka::private(&[]), Redis::start());
    let tally = Tally::on(&kafka, 2);
    let pipeline = tally.pipeline(&redis.url(), "runtime: {shutdown_timeout: 2s}").short_session();
    let etl = pipeline.running();
    tally.pass(100, &etl, &redis);

    kafka.kill();
    terminate(etl);

    kafka.restart();
    starts_once_mended(&tally, pipeline, &redis);
}

#[test]
fn passing_tolerable_failures_gives_the_root_cause_and_not_only_the_count() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let proxy = Proxy::to(&redis.address());
    let yaml = "checkpoint: {deadline: 2s, tolerable_failures: 1, on_failure: exit}";
    let pipeline =
        tally.impatient(&proxy.url(), yaml).set("redis.main.pool.acquire_timeout=1s").short_session();
    let etl = pipeline.running();
    tally.pass(100, &etl, &redis);

    proxy.set(Fault::Refuse);
    tally.send(100);
    let outcome = etl.finish_within(allowance(secs(4))).exits(3);
    let facts = ["refused", "redis main", &proxy.address(), "tally", &tally.task(0)];
    assert_mentions(last_words(&outcome, "tolerable_failures"), &facts);

    proxy.set(Fault::None);
    starts_once_mended(&tally, pipeline, &redis);
}
