//! Records, scripts and pipeline files that go far past a limit.

use super::budget::within;
use crate::support::*;

/// The timeout is long, so that it is never what stops a script.
const JOB: &str = r#"
    sources: [{name: events, topic: events}]
    stages: [{name: greedy, timeout: 20s, key_by: "{{ id }}", lua: {file: greedy.lua}}]
    sinks: [{name: out, commands: [[RPUSH, out, "{{ id }}"]]}]
"#;

/// Leaves in `t` a value of 2^60 strings, which takes Lua only 60 tables.
const DOUBLED: &str = "local t = {('x'):rep(100)} for _ = 1, 60 do t = {t, t} end";
const DEEP: &str = "local t = {} for _ = 1, 100000 do t = {t} end";
const MEBIBYTE: &str = "local t = ('x'):rep(1 << 20)";

/// The script runs `excess` for the record with the id 2.
fn job(excess: &str) -> Pipeline {
    let lua = format!(
        "function process(event, ctx)\n if event.id == 2 then {excess} end\n return event\nend\n\
         function on_timer() end"
    );
    Pipeline::new(JOB).file("greedy.lua", &lua)
}

/// Between two plain records, `record` must be one dead letter of `stage` that mentions `facts`.
#[track_caller]
fn assert_refused(pipeline: &Pipeline, record: &str, stage: &str, facts: &[&str]) {
    let effects = pipeline.preview_with(&[], format!("{{\"id\":1}}\n{record}\n{{\"id\":3}}\n").as_bytes());
    let written: Vec<&str> = effects.iter().filter_map(|effect| effect["command"][2].as_str()).collect();
    assert_eq!(written, ["1", "3"]);
    let letters: Vec<&Value> = effects.iter().filter_map(|effect| effect.get("dead_letter")).collect();
    assert!(letters.len() == 1 && letters[0]["stage"] == stage, "{letters:?}");
    let error = letters[0]["error"].as_str().expect("an error");
    assert!(error.len() < 500, "an error of {} bytes", error.len());
    assert_mentions(error, facts);
}

#[track_caller]
fn assert_script_refused(excess: &[&str], facts: &[&str]) {
    assert_refused(&job(&excess.join(" ")), r#"{"id":2}"#, "greedy", facts);
}

#[track_caller]
fn assert_file_refused(addition: &str, facts: &[&str]) {
    let pipeline = job("");
    pipeline.write(Pipeline::FILE, pipeline.text() + addition);
    let outcome = pipeline.command("validate", &[]).exits(2).mentions(&[Pipeline::FILE]).mentions(facts);
    assert!(outcome.stderr.len() < 4000, "a report of {} bytes", outcome.stderr.len());
}

#[test]
fn a_record_past_the_default_size_is_refused() {
    within(128, secs(3), || {
        let record = format!(r#"{{"id":2,"text":"{}"}}"#, "x".repeat(17 << 20));
        assert_refused(&job(""), &record, "events", &["max_record", "16MiB"]);
    });
}

#[test]
fn a_record_nested_a_million_levels_deep_is_refused() {
    within(96, secs(3), || {
        for (open, close) in [("[", "]"), (r#"{"a":"#, "}")] {
            let record = format!(r#"{{"id":2,"a":{}1{}}}"#, open.repeat(1 << 20), close.repeat(1 << 20));
            assert_refused(&job(""), &record, "events", &["128 levels"]);
        }
    });
}

#[test]
fn nesting_that_a_script_builds_is_refused_in_a_record_in_state_and_in_the_json_helpers() {
    within(96, secs(5), || {
        for usage in ["event.t = t", "ctx.state.t = t", "etl.json.encode(t)"] {
            assert_script_refused(&[DEEP, usage], &["128 levels"]);
        }
        assert_script_refused(&["etl.json.decode(('['):rep(1 << 20))"], &["128 levels"]);
    });
}

#[test]
fn a_script_that_emits_without_end_is_stopped_by_the_count_or_by_the_size() {
    within(192, secs(5), || {
        assert_script_refused(&["while true do ctx:emit(event) end"], &["10000 records"]);
        assert_script_refused(&[MEBIBYTE, "while true do ctx:emit({id = 2, t = t}) end"], &["32MiB"]);
    });
}

#[test]
fn a_result_that_is_small_in_lua_and_vast_as_json_is_refused() {
    within(192, secs(10), || {
        assert_script_refused(&[DOUBLED, "event.t = t"], &["32MiB"]);
        assert_script_refused(
            &[MEBIBYTE, "event.l = {} for n = 1, 100000 do event.l[n] = t end"],
            &["32MiB"],
        );
    });
}

#[test]
fn a_script_that_asks_for_too_much_memory_is_refused_at_once_or_bit_by_bit() {
    within(256, secs(5), || {
        assert_script_refused(&["event.t = ('x'):rep(1 << 30)"], &["memory", "128MiB"]);
        let hoard = "local all = {} while true do all[#all + 1] = t .. #all end";
        assert_script_refused(&[MEBIBYTE, hoard], &["memory", "128MiB"]);
    });
}

#[test]
fn a_key_with_too_much_state_or_too_many_timers_is_refused() {
    within(96, secs(5), || {
        assert_script_refused(&[MEBIBYTE, "ctx.state.t = t .. t"], &["ctx.state", "1MiB"]);
        assert_script_refused(&[DOUBLED, "ctx.state.t = t"], &["ctx.state", "1MiB"]);
        assert_script_refused(
            &["for n = 1, math.huge do ctx:set_timer('t' .. n, '1h') end"],
            &["1000 timers"],
        );
        assert_script_refused(&[MEBIBYTE, "ctx:set_timer(t, '1h')"], &["1KiB"]);
    });
}

#[test]
fn a_command_with_too_many_arguments_that_cannot_be_split_is_refused() {
    within(96, secs(5), || {
        let pipeline = job("");
        pipeline.write(
            "greedy.lua",
            "function process(event) event.list = event.list or {event.id} return event end",
        );
        pipeline.rewrite(&JOB.replace(r#""{{ id }}"]"#, "{spread: list}]").replace("RPUSH", "BITFIELD"));
        let record = json!({"id": 2, "list": vec![0; 100_000]}).to_string();
        assert_refused(&pipeline, &record, "out", &["7000 arguments"]);
    });
}

#[test]
fn yaml_aliases_that_multiply_a_file_are_refused() {
    within(128, secs(8), || {
        let level = |n: u32| format!("l{n}: &l{n} [{}]\n", format!("*l{}, ", n - 1).repeat(9));
        assert_file_refused(&format!("l0: &l0 x\n{}", (1..30).map(level).collect::<String>()), &["YAML"]);
        let wide = format!("a: &a {}\nb: [{}]\n", "x".repeat(100_000), "*a, ".repeat(20_000));
        assert_file_refused(&wide, &["aliases", "16MiB"]);
    });
}

#[test]
fn yaml_that_contains_itself_or_is_nested_too_deeply_is_refused() {
    within(96, secs(5), || {
        assert_file_refused("a: &a [*a]\n", &["limit"]);
        assert_file_refused(&format!("a: {}{}\n", "[".repeat(2000), "]".repeat(2000)), &["limit"]);
    });
}
