//! Dead letters cannot quietly swallow a topic, nor fill Redis.

use super::tally::Tally;
use crate::support::*;

const STRICT: &str = "function process(event) assert(not event.bad, 'a bad record') return event end";
const LENIENT: &str = "function process(event) return event end";

fn pipeline(tally: &Tally, redis: &Redis, limit: &str) -> Pipeline {
    tally
        .pipeline(&redis.url(), "stages: [{name: clean, lua: {file: clean.lua}}]")
        .file("clean.lua", STRICT)
        .set(&format!("dead_letters.{limit}"))
}

fn dead_offsets(redis: &Redis, pipeline: &Pipeline) -> Vec<i64> {
    redis.dead_letters(&pipeline.name).iter().map(|letter| letter.offset).collect()
}

/// Empties the stream, and returns the offsets that it held.
fn take_dead_offsets(redis: &Redis, pipeline: &Pipeline) -> Vec<i64> {
    let offsets = dead_offsets(redis, pipeline);
    // A task may add more meanwhile, so only the entries that were read are deleted.
    let stream = format!("etl:{}:dead", pipeline.name);
    let entries: Vec<redis::Value> = redis.query(&["XRANGE", &stream, "-", "+"]);
    for entry in entries.into_iter().take(offsets.len()) {
        let (id, _): (String, redis::Value) = redis::from_redis_value(entry).unwrap();
        redis.run(&["XDEL", &stream, &id]);
    }
    offsets
}

/// Fails every record until `max_consecutive` stops it, mends the script, and lets `resume` apply that.
fn mend_a_bad_deploy(resume: impl FnOnce(Etl, &Pipeline) -> Etl) {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = pipeline(&tally, &redis, "max_consecutive=5");
    let etl = pipeline.running();

    tally.send_with(100, |_| json!({"bad": true}));
    let stall = named_within(&etl, secs(1), &[&tally.task(0), "max_consecutive"]);
    assert_eq!(stall["stage"], "clean");
    etl.wait_eq("the dead offsets", [0, 1, 2, 3, 4], || dead_offsets(&redis, &pipeline));

    pipeline.write("clean.lua", LENIENT);
    let etl = resume(etl, &pipeline);
    recovers(&etl);
    tally.finish_with_only(etl, &redis, |n| n > 5);
    assert_eq!(dead_offsets(&redis, &pipeline), [0, 1, 2, 3, 4]);
}

#[test]
fn a_bad_deploy_stalls_before_it_drains_the_topic_and_a_reload_resumes_it() {
    mend_a_bad_deploy(|etl, _| {
        etl.signal(Signal::Hangup);
        etl
    });
}

#[test]
fn a_restart_also_resumes_a_task_that_max_consecutive_stopped() {
    mend_a_bad_deploy(|etl, pipeline| {
        etl.stop();
        pipeline.running()
    });
}

#[test]
fn a_good_record_starts_the_count_of_failures_anew() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = pipeline(&tally, &redis, "max_consecutive=5");
    let etl = pipeline.running();

    tally.send_with(100, |n| json!({"bad": n % 5 != 0}));
    etl.wait_eq("the total", 20, || redis.number("total"));

    assert_never_stalled(&etl);
    tally.finish_with_only(etl, &redis, |n| n % 5 == 0);
    assert_eq!(dead_offsets(&redis, &pipeline).len(), 80);
}

#[test]
fn a_full_stream_stalls_the_task_and_loses_no_entry() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = pipeline(&tally, &redis, "max_entries=3");
    let etl = pipeline.running();
    let every_tenth_is_bad = |n| json!({"bad": n % 10 == 0});
    tally.send_with(30, every_tenth_is_bad);
    etl.wait_eq("the dead offsets", [9, 19, 29], || dead_offsets(&redis, &pipeline));

    tally.send_with(25, every_tenth_is_bad);
    let stall = named_within(&etl, secs(1), &[&tally.task(0), "max_entries"]);
    assert_mentions(&stall["waiting_on"].to_string(), &["dead-letter stream"]);

    assert_eq!(take_dead_offsets(&redis, &pipeline), [9, 19, 29]);
    recovers(&etl);
    tally.finish_with_only(etl, &redis, |n| n % 10 != 0);
    assert_eq!(dead_offsets(&redis, &pipeline), [39, 49]);
}

#[test]
fn more_failures_at_once_than_the_stream_holds_get_through_as_it_is_emptied() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = pipeline(&tally, &redis, "max_entries=3");
    tally.send_with(75, |n| json!({"bad": n % 10 == 0}));
    let etl = pipeline.start();

    let mut taken = Vec::new();
    etl.wait_until("all seven dead letters", || {
        taken.extend(take_dead_offsets(&redis, &pipeline));
        taken.len() >= 7
    });

    recovers(&etl);
    tally.finish_with_only(etl, &redis, |n| n % 10 != 0);
    taken.extend(dead_offsets(&redis, &pipeline));
    assert_eq!(taken, [9, 19, 29, 39, 49, 59, 69]);
}
