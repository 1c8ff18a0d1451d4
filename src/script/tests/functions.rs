//! Every function that the bridge gives to Lua, when it succeeds and when it raises.

use std::sync::Arc;

use super::{LIMIT, call_of, config, doc, meta, process, process_config, records, start, text};
use super::{try_call, try_process};
use crate::engine::script::{Allowance, Call, Function};
use crate::model::headers::Headers;
use crate::model::table::Table;
use crate::model::{EventTime, Key, Meta, Name, Origin, TaskId, WallTime};
use crate::script::vm::Vm;
use crate::script::vm_config::VmConfig;

/// Runs each case as the body of `process`, all in one VM. Gives the records or the message of each.
fn run_cases(cases: &[(&str, &str)], adjust: impl FnOnce(&mut VmConfig)) -> Vec<Result<String, String>> {
    let bodies: Vec<_> = cases.iter().map(|(body, _)| format!("function(ctx) {body} end")).collect();
    let code =
        format!("local cases = {{{}}} function process(n, ctx) return cases[n](ctx) end", bodies.join(","));
    let mut config = config(&code);
    adjust(&mut config);
    let mut vm = start(&config);
    let run = |number: usize| match try_process(&mut vm, &doc(&number.to_string()), b"") {
        Ok(outcome) => Ok(records(&outcome).join(" ")),
        Err(failure) => Err(failure.message),
    };
    (1..=cases.len()).map(run).collect()
}

fn assert_gives(cases: &[(&str, &str)], adjust: impl FnOnce(&mut VmConfig)) {
    for ((body, expected), result) in cases.iter().zip(run_cases(cases, adjust)) {
        assert_eq!(result.as_deref(), Ok(*expected), "{body}");
    }
}

fn assert_raises(cases: &[(&str, &str)]) {
    for ((body, expected), result) in cases.iter().zip(run_cases(cases, |_| {})) {
        let message = result.expect_err(body);
        assert!(message.starts_with("test.lua:") && message.contains(expected), "{body}: {message}");
    }
}

#[test]
fn ctx_shows_the_call() {
    let mut vm = process(
        "return {ctx.key, ctx.time, ctx.now, ctx.watermark, ctx.from, ctx.topic, ctx.partition, ctx.offset, \
        ctx.headers, ctx.other == nil, ctx[1] == nil, os.time()}",
    );
    let origin = Origin { task: TaskId { topic: Name::fixed("clicks"), partition: 3 }, offset: Some(9) };
    let meta = Meta { origin, headers: Headers::new([(&b"h"[..], &b"v"[..])]), ..meta() };
    let record = doc("{}");
    let call = Call {
        from: Name::fixed("in"),
        time: EventTime(5),
        now: WallTime(7000),
        watermark: EventTime(4),
        ..call_of(Function::Process(&record), &meta)
    };
    let outcome = try_call(&mut vm, &call, LIMIT).unwrap();
    assert_eq!(records(&outcome), [r#"["k",5,7000,4,"in","clicks",3,9,{"h":"v"},true,true,7]"#]);
}

#[test]
fn ctx_emits_deletes_and_sets_timers() {
    let mut vm = process(
        "ctx:emit({1}) ctx:delete({2}, 42) ctx:set_timer(1, 9.5) ctx:set_timer('b', '1s') ctx:cancel_timer('c')",
    );
    let outcome = try_process(&mut vm, &doc("{}"), b"").unwrap();
    assert_eq!(records(&outcome), ["[1]", "[2]"]);
    assert!(outcome.records()[1].deletion && outcome.records()[1].output[..] == *b"42");
    let timer = |name: &[u8], when: Option<i64>| (Key::from_slice(name), when.map(EventTime));
    assert_eq!(outcome.timers, [timer(b"1", Some(10)), timer(b"b", Some(1000)), timer(b"c", None)]);
}

#[test]
fn state_is_read_replaced_and_forgotten() {
    for (body, expected) in [
        ("ctx.state.n = ctx.state.n + 1", r#"{"n":2}"#),
        ("ctx.state = {m = {'a' .. 1}} local _ = {}", r#"{"m":["a1"]}"#),
        ("ctx.state = nil", ""),
    ] {
        assert_eq!(
            text(&try_process(&mut process(body), &doc("{}"), br#"{"n":1}"#).unwrap().state),
            expected
        );
    }
    let failure = try_process(&mut process("return ctx.state"), &doc("{}"), b"{").err().unwrap();
    assert!(failure.message.contains("stored state is unreadable"), "{failure:?}");
}

#[test]
fn timers_and_windows_call_their_functions() {
    let mut vm = start(&config(
        "function on_timer(name) return {name} end
        function add(sum, event) sum.n = sum.n + event.n end
        function merge(a, b) return {n = a.n + b.n} end
        function finish(sum) if sum.n == 1 then return {1} elseif not sum.n then return 1 end end",
    ));
    let mut run = |function: Function| try_call(&mut vm, &call_of(function, &meta()), LIMIT);
    let (parts, record): ([&[u8]; 2], _) = ([br#"{"n":1}"#, br#"{"n":2}"#], doc(r#"{"n":4}"#));
    assert_eq!(records(&run(Function::OnTimer(b"t")).unwrap()), [r#"["t"]"#]);
    assert_eq!(text(&run(Function::Add(&parts, &record)).unwrap().state), r#"{"n":7}"#);
    assert_eq!(records(&run(Function::Finish(&parts)).unwrap()), [r#"{"n":3}"#]);
    assert!(run(Function::Finish(&parts[..1])).err().unwrap().message.contains("must have named fields"));
    assert!(run(Function::Finish(&[])).err().unwrap().message.contains("must return a table"));
}

#[test]
fn a_call_is_refused_what_its_stage_does_not_have() {
    let (record, meta) = (doc("{}"), meta());
    let plain = || call_of(Function::Process(&record), &meta);
    for (body, call, expected) in [
        ("return ctx.state", Call { state: None, ..plain() }, "needs a keyed stage"),
        ("", call_of(Function::OnTimer(b"t"), &meta), "no function on_timer"),
        (
            "ctx:emit({}) return {}",
            Call { allowance: Allowance { emits: 0, bytes: 9 }, ..plain() },
            "at most",
        ),
        ("ctx:emit({}) return {}", Call { allowance: Allowance { emits: 9, bytes: 0 }, ..plain() }, "MiB"),
    ] {
        let failure = try_call(&mut process(body), &call, LIMIT).err().unwrap();
        assert!(failure.message.contains(expected), "{body}: {failure:?}");
    }
}

#[test]
fn tables_and_params_are_read() {
    let table = Table::default();
    for (key, row) in [("1", r#"{"v":["a\n"]}"#), ("b", "2")] {
        table.write().set(key.as_bytes(), Some(Arc::new(doc(row)))).unwrap();
    }
    let cases = [
        (
            "local t = ctx.tables.t return {t[1], t.b, t.c == nil, t[{}] == nil}",
            r#"[{"v":["a\n"]},2,true,true]"#,
        ),
        ("for key, row in pairs(ctx.tables.t) do ctx:emit({key, row}) end", r#"["1",{"v":["a\n"]}] ["b",2]"#),
        ("local step = pairs(ctx.tables.t) return {step() ~= nil, step(-1) == nil}", "[true,true]"),
        ("return ctx.params", r#"{"p":[1,{"q":2}]}"#),
    ];
    assert_gives(&cases, |config| {
        config.tables.insert(Name::fixed("t"), table);
        config.script.params = doc(r#"{"p":[1,{"q":2}]}"#);
    });
}

#[test]
fn the_helpers_give_their_results() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("lib.lua"), "return {n = 1}").unwrap();
    let cases = [
        ("return etl.json.decode(etl.json.encode({a = etl.array(), b = etl.null}))", r#"{"a":[],"b":null}"#),
        ("return {etl.json.decode(12), etl.json.encode(), etl.json.decode('1e999')}", r#"[12,"null",1e999]"#),
        ("return {etl.base64.encode('hi'), etl.base64.decode('aGk=')}", r#"["aGk=","hi"]"#),
        ("local h = etl.hash return {#h.md5(''), #h.sha1(''), #h.sha256(''), h.crc32('')}", "[32,40,64,0]"),
        ("return {etl.time.parse(etl.time.format(1000)), etl.time.duration('2s')}", "[1000,2000]"),
        ("print('a', {1}) return require('lib')", r#"{"n":1}"#),
        ("return {select(2, xpcall(error, function(e) return e .. '!' end, 'e', 0))}", r#"["e!"]"#),
        ("coroutine.wrap(function() ctx:emit({ctx.key}) coroutine.yield() end)()", r#"["k"]"#),
    ];
    assert_gives(&cases, |config| config.script.folder = folder.path().into());
}

#[test]
fn wide_and_deep_values_grow_the_stack() {
    let wide: Vec<_> = (100..200).map(|key| format!(r#""{key}":{key}"#)).collect();
    let deep = format!("{}1{}", r#"{"a":["#.repeat(60), "]}".repeat(60));
    // A new coroutine has the smallest stack.
    let mut vm =
        process("return coroutine.wrap(function() return etl.json.decode(etl.json.encode(event)) end)()");
    for record in [format!("{{{}}}", wide.join(",")), deep] {
        assert_eq!(records(&try_process(&mut vm, &doc(&record), b"").unwrap()), [record]);
    }
}

#[test]
fn a_misused_function_raises() {
    assert_raises(&[
        ("return ctx[{}]", "string expected"),
        ("ctx.key = 1", "read-only"),
        ("ctx.state = 1", "must be a table"),
        ("ctx.emit({})", "with a colon"),
        ("ctx:emit()", "table expected"),
        ("ctx:delete({}, {})", "string expected"),
        ("ctx:set_timer('t')", "a timer's time"),
        ("ctx:set_timer('t', 'soon')", "not a duration"),
        ("ctx:set_timer('t', -1)", "not a time"),
        ("ctx:cancel_timer(('x'):rep(2000))", "names of up to"),
        ("etl.json.decode('{')", "not JSON"),
        ("etl.json.decode()", "string expected"),
        ("etl.base64.decode('!')", "not base64"),
        ("etl.hash.md5({})", "bad argument"),
        ("etl.time.parse('never')", "never"),
        ("etl.time.format(0, nil, 'Nowhere')", "Nowhere"),
        ("etl.time.duration('soon')", "not a duration"),
        ("require('../up')", "cannot require"),
        ("setmetatable({}, {__gc = print})", "__gc is not allowed"),
        ("error(setmetatable({}, {__tostring = function() return 'a' .. 1 end}))", "a1"),
        ("return 1", "returned a number"),
    ]);
}

#[test]
fn a_value_that_is_not_json_raises() {
    assert_raises(&[
        ("return {a = {print}}", "`a[1]` is a function"),
        ("etl.json.encode({0 / 0})", "JSON cannot hold"),
        ("local t = {} t.t = t ctx:emit(t)", "a cycle"),
        ("return {1, a = 2}", "mixes list items"),
        ("return {[2] = 1}", "with holes"),
        ("ctx.state[true] = 1", "neither a string"),
        ("local n = etl.json.decode('1e999') n[1] = 'x' return {n}", "digits were changed"),
    ]);
}

#[test]
fn a_syntax_error_gives_its_line() {
    let fault = Vm::start(&process_config("\n)"), LIMIT).err().unwrap().into_fault("test.lua");
    assert_eq!((fault.line, &*fault.message), (Some(3), "Lua: unexpected symbol near ')'"));
}
