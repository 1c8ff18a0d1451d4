//! What a script cannot do, and its limits of time and memory.

use super::*;

#[test]
fn the_language_is_lua_5_4_with_its_harmless_libraries() {
    assert_eq!(
        evaluate("{_VERSION, 7 // 2, ('a'):upper(), table.concat({1, 2}, '-'), utf8.len('é'), math.type(1)}"),
        json!(["Lua 5.4", 3, "A", "1-2", 1, "integer"])
    );
}

#[test]
fn files_processes_the_environment_and_the_debugger_are_out_of_reach() {
    for name in [
        "io.open",
        "debug.sethook",
        "os.execute",
        "os.exit",
        "os.getenv",
        "os.remove",
        "os.rename",
        "os.tmpname",
        "package.loadlib",
        "dofile",
        "loadfile",
    ] {
        let reachable = format!(
            "(function() local ok, f = pcall(function() return {name} end); return ok and f ~= nil end)()"
        );
        assert_eq!(evaluate(&reachable), false, "{name}");
    }
}

#[test]
fn require_does_not_bring_back_a_removed_library() {
    for name in ["io", "debug"] {
        assert_mentions(error(&effect_of(&format!("require('{name}'); return event"))), &[name]);
    }
}

#[test]
fn bytecode_cannot_be_made_and_run() {
    assert_eq!(evaluate("(pcall(function() load(string.dump(function() end), 'chunk', 'b')() end))"), false);
}

#[test]
fn require_stays_inside_the_folder_of_the_script() {
    let pipeline = scripted("")
        .set("stages.clean.lua.file=scripts/main.lua")
        .file("outside.lua", "return {}")
        .file("scripts/main.lua", "function process(event) require(event.name); return event end");
    for name in ["outside", "../outside", pipeline.path("outside").to_str().unwrap()] {
        assert_eq!(brief(&pipeline.preview(&json!({"name": name}).to_string())), ["dead at clean"], "{name}");
    }
}

#[test]
fn two_stages_share_no_globals() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        stages:
          - {name: first, lua: {source: "function process(e) secret = 1; return e end"}}
          - {name: second, lua: {source: "function process(e) return {seen = secret ~= nil} end"}}
        sinks: [{name: out, commands: [[RPUSH, out, "{{ seen }}"]]}]
    "#,
    );
    assert_eq!(brief(&pipeline.preview("{}")), ["RPUSH out false"]);
}

#[test]
fn an_endless_loop_costs_one_dead_letter_that_names_the_line_and_the_limit() {
    let pipeline = scripted(
        r#"
        function process(event)
          while event.spin do end
          return event
        end
    "#,
    );
    let effects = pipeline.set("stages.clean.timeout=400ms").preview("{\"spin\":true}\n{}");
    assert_eq!(brief(&effects), ["dead at clean", "RPUSH out {}"]);
    assert_mentions(error(&effects[0]), &["clean.lua:2", "400ms"]);
}

#[test]
fn a_script_that_fills_its_memory_costs_one_dead_letter_even_if_a_global_holds_it() {
    let pipeline = scripted(
        r#"
        hoard = {}
        function process(event)
          while event.greedy do hoard[#hoard + 1] = ("x"):rep(100000) .. #hoard end
          return {length = #("y"):rep(1000000)}
        end
    "#,
    );
    let effects = pipeline.set("stages.clean.lua.memory=8MiB").preview("{\"greedy\":true}\n{}");
    assert_eq!(brief(&effects), ["dead at clean", r#"RPUSH out {"length":1000000}"#]);
    assert_mentions(error(&effects[0]), &["memory", "8MiB"]);
}

#[test]
fn endless_recursion_and_errors_that_are_not_text_are_dead_letters() {
    for body in ["local function f() return 1 + f() end; return f()", "error({code = 1})", "error()"] {
        assert_eq!(brief(&[effect_of(body)]), ["dead at clean"], "{body}");
    }
}

#[test]
fn short_coroutines_and_their_closing_variables_meet_the_time_limit() {
    for runaway in [
        "local function f(n) if n > 0 then coroutine.wrap(f)(n - 1) coroutine.wrap(f)(n - 1) end end f(40)",
        "coroutine.wrap(function() \
         local x <close> = setmetatable({}, {__close = function() while true do end end}) \
         while true do end end)()",
    ] {
        let pipeline =
            scripted(&format!("function process() {runaway} end")).set("stages.clean.timeout=50ms");
        assert_mentions(error(&pipeline.preview("{}")[0]), &["50ms"]);
    }
}

#[test]
fn the_metatable_of_lists_is_out_of_reach() {
    assert_eq!(evaluate("type(getmetatable(etl.array()))"), "string");
}

#[test]
fn a_cache_that_keeps_changing_may_fill_a_third_of_the_memory() {
    let pipeline = scripted(
        r#"
        local ring, at = {}, 0
        function process(event)
          for _ = 1, 10 do
            at = at % 4000 + 1
            ring[at] = string.rep("x", 2000 + (at * 7919 + event.n) % 20000)
          end
        end
    "#,
    );
    let input: String = (0..4000).map(|n| format!("{{\"n\":{n}}}\n")).collect();
    assert_eq!(brief(&pipeline.preview(&input)), Vec::<String>::new());
}
