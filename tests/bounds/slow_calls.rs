//! A loop that spends its time in library calls, and runs few instructions, is still held to its timeout.

use crate::stalls::tally::Tally;
use crate::support::*;

/// `init` lengthens the text until one search takes about a third of the timeout, on any machine.
const SCRIPT: &str = r#"
    local text = ("a"):rep(50)

    function init()
      repeat
        text = ("a"):rep(#text + #text // 8)
        local start = os.clock()
        text:find(".-.-b")
      until os.clock() - start >= 0.15
    end

    local function search_for_ever()
      while true do text:find(".-.-b") end
    end

    function process(event)
      if event.n == 10 then RUNAWAY end
      return event
    end
"#;

fn costs_one_dead_letter_and_no_exit(runaway: &str) {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = tally
        .pipeline(&redis.url(), "stages: [{name: clean, timeout: 500ms, lua: {file: clean.lua}}]")
        .file("clean.lua", &SCRIPT.replace("RUNAWAY", runaway))
        .set("runtime.workers=1");
    let etl = pipeline.running();

    tally.send(20);

    tally.finish_with_only(etl, &redis, |n| n != 10);
    let letters = redis.dead_letters(&pipeline.name);
    assert_eq!(letters.iter().map(|letter| letter.offset).collect::<Vec<_>>(), [9]);
    assert_mentions(&letters[0].error, &["clean.lua", "ran past its 500ms"]);
}

#[test]
fn a_loop_of_slow_calls_costs_one_dead_letter() {
    costs_one_dead_letter_and_no_exit("search_for_ever()");
}

#[test]
fn a_loop_of_slow_calls_in_a_wrapped_coroutine_costs_one_dead_letter() {
    costs_one_dead_letter_and_no_exit("coroutine.wrap(search_for_ever)()");
}

#[test]
fn a_loop_of_slow_calls_in_a_resumed_coroutine_costs_one_dead_letter() {
    costs_one_dead_letter_and_no_exit("coroutine.resume(coroutine.create(search_for_ever))");
}
