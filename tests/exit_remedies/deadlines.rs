//! Exit code 3: once the cause is gone, the next start goes on from the last commit.

use super::job::Job;
use super::message::Message;
use crate::support::*;

on_both_homes!(
    a_start_that_hung_works_once_its_cause_is_mended,
    missed_deadlines_end_once_their_cause_is_mended,
    a_stop_during_a_stall_loses_nothing_whether_it_times_out_or_is_cut_short,
    a_call_that_cannot_be_interrupted_becomes_a_dead_letter_and_is_rewritten,
    a_reloaded_init_that_cannot_be_interrupted_is_rewritten,
);

const CLEAN: &str = "stages: [{name: clean, lua: {file: clean.lua}}]\nruntime: {workers: 1}";
const PASS: &str = "function process(event) return event end";

/// Backtracks for hours inside one C call.
const LONG_CALL: &str = r#"string.find(("a"):rep(3000), ".-.-.-.-b")"#;

fn a_start_that_hung_works_once_its_cause_is_mended(kind: HomeKind) {
    const ROW: &str = "STEP did not finish within runtime.startup_timeout";
    let mut job = Job::new(kind, "");
    job.send();
    job.set("runtime.startup_timeout", "2s");
    job.home.servers().iter().for_each(Redis::freeze);
    job.exits(3, ROW).mentions(&["connecting to redis main"]);
    job.home.servers().iter().for_each(Redis::thaw);

    let broker = Proxy::to(&job.kafka.brokers());
    broker.set(Fault::Refuse);
    job.set("kafka.brokers", &broker.address());
    job.set("kafka.timeout", "500ms");
    job.exits(3, ROW).mentions(&["connecting to kafka", &broker.address(), "refused"]);
    broker.set(Fault::None);

    job.unset("runtime.startup_timeout");
    job.unset("kafka.timeout");
    job.goes_on();
}

/// A running process with a batch that it cannot write, since the home is out of memory.
fn stalled(job: &mut Job) -> Etl {
    let etl = job.running();
    job.home.run_everywhere(&["CONFIG", "SET", "maxmemory", "1"]);
    job.send();
    etl
}

fn add_memory(job: &Job) {
    job.home.run_everywhere(&["CONFIG", "SET", "maxmemory", "0"]);
}

fn missed_deadlines_end_once_their_cause_is_mended(kind: HomeKind) {
    let mut job = Job::new(kind, "checkpoint: {on_failure: exit, tolerable_failures: 0}").short_session();
    job.goes_on();
    job.set("checkpoint.deadline", "3s");
    job.set("sinks.tally.timeout", "2s");
    job.set("redis.main.pool.acquire_timeout", "1s");
    let row = "has missed checkpoint.deadline …, more than checkpoint.tolerable_failures";
    Message::of(stalled(&mut job).finish(), 3, row).mentions(&["The cause: redis main", "OOM"]);

    add_memory(&job);
    job.unset("checkpoint.deadline");
    job.goes_on();
}

fn a_stop_during_a_stall_loses_nothing_whether_it_times_out_or_is_cut_short(kind: HomeKind) {
    let mut job = Job::new(kind, "").short_session();
    job.set("runtime.shutdown_timeout", "1s");
    let etl = stalled(&mut job);
    etl.wait_for_stall(&["OOM"]);
    etl.signal(Signal::Term);
    let row = "the last commit was not confirmed within runtime.shutdown_timeout";
    Message::of(etl.finish(), 3, row).mentions(&["redis main", "OOM"]);
    add_memory(&job);
    job.set("runtime.shutdown_timeout", "10m");
    job.goes_on();

    let etl = stalled(&mut job);
    etl.wait_for_stall(&["OOM"]);
    etl.signal(Signal::Term);
    etl.wait_for_state("stopping");
    etl.signal(Signal::Interrupt);
    Message::of(etl.finish(), 3, "a second signal cut the stop short");
    add_memory(&job);
    job.goes_on();
}

fn a_call_that_cannot_be_interrupted_becomes_a_dead_letter_and_is_rewritten(kind: HomeKind) {
    let mut job = Job::new(kind, CLEAN).short_session();
    let last = *job.send().end();
    let script =
        format!("function process(event) if event.n == {last} then {LONG_CALL} end return event end");
    job.pipeline.write("clean.lua", script);
    job.exits(3, "the script of stage … cannot be interrupted").mentions(&["clean", "dead letter"]);

    job.command("run", &["--until-end"]).success();
    assert_eq!(job.home.number("total"), last - 1);
    let offsets: Vec<i64> =
        job.home.dead_letters(&job.pipeline.name).iter().map(|dead| dead.offset).collect();
    assert_eq!(offsets, [last - 1]);

    job.pipeline.write("clean.lua", PASS);
    job.command("dead-letters replay", &[]).success();
    assert_eq!(job.home.dead_letters(&job.pipeline.name), []);
    job.goes_on();
}

fn a_reloaded_init_that_cannot_be_interrupted_is_rewritten(kind: HomeKind) {
    let mut job = Job::new(kind, CLEAN).short_session();
    job.set("runtime.startup_timeout", "5s");
    job.pipeline.write("clean.lua", PASS);
    job.send();
    let etl = job.running();
    job.pipeline.write("clean.lua", format!("function init() {LONG_CALL} end\n{PASS}"));
    etl.signal(Signal::Hangup);
    Message::of(etl.finish(), 3, "the init of stage … is inside one long call").mentions(&["clean"]);

    job.pipeline.write("clean.lua", format!("function init() end\n{PASS}"));
    job.unset("runtime.startup_timeout");
    job.goes_on();
}
