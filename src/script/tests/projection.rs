//! A script must not be able to tell whether it was given its whole record, or only the fields it names.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::{config, doc, start, text, try_process};
use crate::script::vm::Vm;
use crate::seeded;

// In these pieces of Lua, `@` is the record's parameter, and `$` and `?` are names of fields.

const PARAMETERS: &[&str] = &["e", "event", "e1", "_", "a", "self", "_ENV"];
const FIELDS: &[&str] = &["a", "b", "ab", "e", "e1", "event", "user_name"];

/// Uses that name every field which they read.
const NAMED_USES: &[&str] = &[
    "out.$ = @.?",
    "out.$ = @.$.?",
    "out.$ = @.$ and @.?[1]",
    "out.$ = @.$:upper()",
    "out.$ = 1 ..@.$..@.?",
    "out.$ = #@.$ + 1e1 + 0xe",
    "out.$ = {@.$, ? = @.?}",
    "out.same = @.$ == @.?",
    "local inner = @.$ out.inner = inner",
    "@.$ = @.? out.$ = @.$",
    "if @.$ then @.? = 1 end",
    "@.$.? = true",
    "out.before = last last = @.$",
    "ctx.state.$ = @.?",
    "ctx:emit({@.$}, 'side')",
    "ctx:set_timer(@.$, 5)",
    "if not @.$ then return end",
    "if @.$ == 1 then error(@.?, 0) end",
    "do return @.$ end",
    "out.count = count(@.$)",
    "out.before = later and later() later = function() return @.$ end",
    "if later then out.before = later() end later = wrap(function() while true do yield(@.$) end end)",
    "out.text = '@.$'",
    "out.text = [[\n@.$ function ]]",
    "-- @.$\n",
    "--[[ @.$ ]]",
    "local x@, @x = 1, 2 out.sum = x@ + @x",
    "out.bare = $",
];

/// Uses that reach, or seem to reach, more than they name.
const OTHER_USES: &[&str] = &[
    "do return @ end",
    "out.all = @",
    "ctx:emit(@)",
    "ctx.state.all = @",
    "local alias = @ out.$ = alias.?",
    "out.before = held held = @",
    "local @ = {$ = 1} out.$ = @.$",
    "do local @ = @.$ out.$ = @ end",
    "for _, @ in pairs({{$ = 2}}) do out.$ = @.$ end",
    "out.$ = (function(@) return @.? end)(@.$)",
    "@ = @.$ out.$ = @.?",
    "for key, value in pairs(@) do out[key] = value end",
    "out.count = count(@)",
    "out.count = count{@}",
    "out.count = #@",
    "out.$ = @['?']",
    "out.$ = @[@.?]",
    "out.$ = @['a' .. 'b']",
    "out.$ = (@).?",
    "out.$ = @ .?",
    "out.$ = @. ?",
    "out.$ = @\n.?",
    "out.$ = @--[[ @.a ]].?",
    "out.$ = @.--\n?",
    "out.$ = @..'x'",
    "out.$ = @:?()",
    "@.f = count out.count = @:f()",
    "out.text = '--' out.all = @",
    "out.text = \"@\"",
    "-- return @\n",
    "if not busy then busy = true out.again = process({$ = 3}, ctx) busy = false end",
    "process = function(other) return other end",
];

/// `BODY` is the uses.
const DEFINITIONS: &[&str] = &[
    "function process(@, ctx)\nBODY\nend",
    "function process(@, ctx) BODY end",
    "  function process( @ , ctx, ...)\nBODY\nend -- @.a",
    "function process(\n@,\nctx)\nBODY\nend",
    "function process(x) return {x.a} end\nfunction process(@, ctx)\nBODY\nend",
    "function process(x) return {x.a} end function process(@, ctx)\nBODY\nend",
    "--[[\nfunction process(x) return {x.a} end\n]]\nfunction process(@, ctx)\nBODY\nend",
    "function process(@, ctx)\nBODY\nend\nlocal inner = process\nfunction process(x, ctx) return inner(x, ctx) end",
    "function process(@, ctx)\r\nBODY\r\nend",
];

/// Locals, so that they also serve a function whose parameter is `_ENV`.
const PRELUDE: &str = "local pairs, error, wrap, yield = pairs, error, coroutine.wrap, coroutine.yield
local last, later, held, busy
local function count(t) local n = 0 for _ in pairs(t) do n = n + 1 end return n end";

fn script() -> impl Strategy<Value = String> {
    let any_use = prop_oneof![8 => select(NAMED_USES), 1 => select(OTHER_USES)];
    let statement = (any_use, select(FIELDS), select(FIELDS))
        .prop_map(|(text, first, second)| text.replace('$', first).replace('?', second));
    let statements = prop::collection::vec(statement, 1..5);
    (select(DEFINITIONS), select(PARAMETERS), statements).prop_map(|(definition, parameter, statements)| {
        let body = format!("local out = {{}}\n{}\nreturn out", statements.join(";\n"));
        format!("{PRELUDE}\n{}", definition.replace("BODY", &body).replace('@', parameter))
    })
}

/// Written as text, so that keys can repeat and have escapes.
fn map(value: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let key = prop_oneof![6 => select(FIELDS), 1 => select(&["\\u0061", "a\\u0000", "", "other"][..])];
    let pair = (key, value).prop_map(|(key, value)| format!(r#""{key}":{value}"#));
    prop::collection::vec(pair, 0..10).prop_map(|pairs| format!("{{{}}}", pairs.join(",")))
}

fn record() -> impl Strategy<Value = String> {
    const LEAVES: &[&str] = &[
        "null",
        "true",
        "false",
        "1",
        "-2.5",
        "99999999999999999999",
        r#""a""#,
        r#""b\n""#,
        "[]",
        "[1,[2]]",
    ];
    let leaf = || select(LEAVES).prop_map(String::from);
    prop_oneof![4 => map(leaf()), 6 => map(prop_oneof![leaf(), map(leaf())]), 1 => leaf()]
}

/// All that can be seen of a run over the records, with the state passed from each to the next.
fn observe(mut vm: Vm, records: &[String]) -> Vec<String> {
    let (mut seen, mut state) = (Vec::new(), Vec::new());
    for record in records {
        match try_process(&mut vm, &doc(record), &state) {
            Ok(outcome) => {
                for emitted in outcome.records() {
                    seen.push(format!("{} to {:?}", text(&emitted.doc), emitted.output));
                }
                if outcome.state_touched {
                    state = outcome.state.text().to_vec();
                }
                seen.push(format!("state {}, timers {:?}", state.escape_ascii(), outcome.timers));
            }
            Err(failure) => seen.push(format!("{failure:?}")),
        }
    }
    seen.iter().map(|line| without_addresses(line)).collect()
}

/// A table that is joined to a large number shows its address, which differs between VMs.
fn without_addresses(text: &str) -> String {
    text.split("0x").map(|part| part.trim_start_matches(|c: char| c.is_ascii_hexdigit())).collect()
}

#[test]
fn a_script_does_the_same_with_projection_on_and_off() {
    let mut runner = TestRunner::new(seeded(2000));
    let projected = Cell::new(0);
    let result = runner.run(&(script(), prop::collection::vec(record(), 1..5)), |(script, records)| {
        let config = config(&script);
        let (on, mut off) = (start(&config), start(&config));
        projected.set(projected.get() + u32::from(off.remove_projection()));
        prop_assert_eq!(observe(on, &records), observe(off, &records), "\n{}", script);
        Ok(())
    });
    if let Err(error) = result {
        panic!("{error}");
    }
    let (projected, cases) = (projected.get(), runner.config().cases);
    assert!(cases < 100 || projected > cases / 5, "only {projected} of {cases} scripts were projected");
}
