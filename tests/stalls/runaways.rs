//! A script that runs away on one record costs one dead letter, and the pipeline goes on.

use super::tally::Tally;
use crate::support::*;

const TIMEOUT: &str = "500ms";

/// Backtracks for hours inside one C call.
pub(super) const PATTERN: &str = r#"string.find(("a"):rep(3000), ".-.-.-.-b")"#;

/// One partition, and the stage `clean`, which runs `runaway` on record number 10.
pub(super) struct Job {
    pub tally: Tally,
    pub redis: Redis,
    pub pipeline: Pipeline,
}

impl Job {
    pub fn new(runaway: &str, timeout: &str) -> Job {
        let (tally, redis) = (Tally::new(1), Redis::start());
        let script = format!(
            "local function spin() while true do end end\n\
             function process(event)\n  if event.n == 10 then\n{runaway}\n  end\n  return event\nend\n"
        );
        let pipeline = tally
            .pipeline(&redis.url(), "stages: [{name: clean, lua: {file: clean.lua, memory: 16MiB}}]")
            .file("clean.lua", &script)
            .set(&format!("stages.clean.timeout={timeout}"))
            .set("runtime.workers=1")
            .short_session();
        Job { tally, redis, pipeline }
    }

    /// Checks that every other record got through, and returns the error of the one that did not.
    #[track_caller]
    pub fn finish(&self, etl: Etl) -> String {
        self.tally.finish_with_only(etl, &self.redis, |n| n != 10);
        let letters = self.redis.dead_letters(&self.pipeline.name);
        let origins: Vec<_> = letters.iter().map(|letter| (&*letter.stage, letter.offset)).collect();
        assert_eq!(origins, [("clean", 9)]);
        letters[0].error.clone()
    }
}

/// The one process deals with `runaway`. Returns the dead letter's error.
fn interrupt(runaway: &str) -> String {
    let job = Job::new(runaway, TIMEOUT);
    let etl = job.pipeline.running();
    job.tally.send(20);
    eventually_eq("the total", allowance(secs(1)), 19, || job.redis.number("total"));
    recovers(&etl);
    job.finish(etl)
}

/// A guard may stop `runaway`, or it may end the process, but only once. Returns the dead letter's error.
fn outlive(runaway: &str) -> String {
    let job = Job::new(runaway, TIMEOUT);
    let mut etl = job.pipeline.running();
    job.tally.send(20);
    eventually("the record to be dealt with", allowance(secs(4)), || {
        etl.ended().is_some() || job.redis.number("total") == 19
    });
    if etl.ended().is_some() {
        etl.finish().exits(3);
        etl = job.pipeline.start();
    }
    job.finish(etl)
}

#[test]
fn an_endless_loop_costs_one_dead_letter() {
    assert_mentions(&interrupt("spin()"), &["clean.lua:1", TIMEOUT]);
}

#[test]
fn a_loop_that_catches_its_timeout_costs_one_dead_letter() {
    assert_mentions(&interrupt("while true do pcall(spin) end"), &["clean.lua", TIMEOUT]);
}

#[test]
fn a_loop_over_coroutines_costs_one_dead_letter() {
    let runaway = "while true do coroutine.resume(coroutine.create(spin)) end";
    assert_mentions(&interrupt(runaway), &["clean.lua", TIMEOUT]);
}

#[test]
fn a_loop_in_a_close_handler_costs_one_dead_letter() {
    let runaway = "local guard <close> = setmetatable({}, {__close = spin}); spin()";
    assert_mentions(&interrupt(runaway), &["clean.lua", TIMEOUT]);
}

#[test]
fn a_loop_in_an_error_handler_costs_one_dead_letter() {
    assert_mentions(&interrupt("xpcall(spin, spin)"), &[TIMEOUT]);
}

#[test]
fn a_loop_in_a_finalizer_costs_one_dead_letter() {
    assert_mentions(&interrupt("setmetatable({}, {__gc = spin}); collectgarbage()"), &["__gc"]);
}

#[test]
fn a_script_that_fills_its_memory_from_a_global_costs_one_dead_letter() {
    // Small pieces leave no room at all, so later records pass only in a fresh VM.
    let job = Job::new("while true do hoard = {hoard} end", "10s");
    let etl = job.pipeline.running();
    job.tally.send(20);
    assert_mentions(&job.finish(etl), &["memory"]);
}

#[test]
fn an_endless_repetition_of_nothing_costs_one_dead_letter() {
    assert_ne!(outlive(r#"while true do string.rep("", 1e15) end"#), "");
}

#[test]
fn a_huge_sort_costs_one_dead_letter() {
    // The elements come from C functions, so the sort needs no memory and runs no Lua.
    let runaway = "local list = {__len = function() return 1 << 30 end, __index = type, __newindex = type}\n\
                   table.sort(setmetatable({}, list))";
    assert_ne!(outlive(runaway), "");
}

#[test]
fn a_script_that_cannot_be_interrupted_ends_the_process_once_and_costs_one_dead_letter() {
    let job = Job::new(PATTERN, TIMEOUT);
    let etl = job.pipeline.running();
    job.tally.send(20);

    let stall = named_within(&etl, millis(500), &[&job.tally.task(0)]);
    assert_eq!(stall["stage"], "clean");
    etl.finish_within(allowance(secs(3))).exits(3).mentions(&["clean", &job.tally.task(0), "offset 9"]);

    let restarted = job.pipeline.running();
    assert_ne!(job.finish(restarted), "");
}
