//! What a script can use: `ctx`, `init`, `require` and the `etl` helpers.

use super::*;

#[test]
fn nil_drops_a_record_and_emit_adds_more_in_order() {
    let pipeline = scripted(
        r#"
        function process(event, ctx)
          local reused = {}
          for i = 1, event.copies do
            reused.i = i
            ctx:emit(reused)
          end
          if event.copies > 0 then return {last = true} end
        end
    "#,
    );
    assert_eq!(
        brief(&pipeline.preview("{\"copies\":0}\n{\"copies\":2}")),
        [r#"RPUSH out {"i":1}"#, r#"RPUSH out {"i":2}"#, r#"RPUSH out {"last":true}"#]
    );
}

#[test]
fn an_error_gives_the_file_and_line_and_takes_back_what_the_call_emitted() {
    let pipeline = scripted(
        r#"
        function process(event, ctx)
          ctx:emit({early = true})
          return {city = event.user.city}
        end
    "#,
    );
    let effects = pipeline.preview("{}\n{\"user\":{\"city\":\"Oslo\"}}");
    assert_eq!(
        brief(&effects),
        ["dead at clean", r#"RPUSH out {"early":true}"#, r#"RPUSH out {"city":"Oslo"}"#]
    );
    assert_mentions(error(&effects[0]), &["clean.lua:3", "user"]);
}

#[test]
fn init_runs_once_with_the_params_and_ctx_has_them_too() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        stages:
          - name: clean
            lua:
              params: {rate: 3, names: [a, b]}
              source: |
                local runs, rate = 0, nil
                function init(params) runs, rate = runs + 1, params.rate end
                function process(event, ctx) return {runs = runs, rate = rate, name = ctx.params.names[2]} end
        sinks: [{name: out, commands: [[RPUSH, out, "{{ runs }}", "{{ rate }}", "{{ name }}"]]}]
    "#,
    );
    assert_eq!(brief(&pipeline.preview("{}\n{}")), ["RPUSH out 1 3 b", "RPUSH out 1 3 b"]);
}

#[test]
fn params_are_read_only() {
    assert_mentions(error(&effect_of("ctx.params.rate = 1; return event")), &["clean.lua:1", "read-only"]);
}

#[test]
fn ctx_tells_the_origin_and_both_clocks() {
    assert_passes_its_tests(&Pipeline::new(
        r#"
        sources: [{name: events, topic: clicks}]
        stages:
          - name: clean
            lua:
              source: |
                function process(event, ctx)
                  return {key = ctx.key, topic = ctx.topic, partition = ctx.partition,
                          trace = ctx.headers.trace, time = ctx.time, now = ctx.now}
                end
        sinks: [{name: out, commands: [[RPUSH, out, "{{ . }}"]]}]
        tests:
          - name: with and without a key and headers
            start: 2025-01-01T00:00:00Z
            steps:
              - {send: {}, key: "7", partition: 2, headers: {trace: abc}, time: "2024-12-31T23:59:59Z"}
              - advance: 1m
              - send: {}
            expect:
              - [RPUSH, out, {key: "7", topic: clicks, partition: 2, trace: abc, time: 1735689599000, now: 1735689600000}]
              - [RPUSH, out, {topic: clicks, partition: 0, time: 1735689660000, now: 1735689660000}]
    "#,
    ));
}

#[test]
fn state_and_timers_in_a_stage_without_a_key_point_to_key_by() {
    for body in ["ctx.state.n = 1; return event", "ctx:set_timer('t', '1s'); return event"] {
        assert_mentions(error(&effect_of(body)), &["key_by"]);
    }
}

#[test]
fn require_finds_files_under_the_folder_of_the_script() {
    let pipeline = scripted("")
        .set("stages.clean.lua.file=scripts/main.lua")
        .file("scripts/lib/money.lua", "return {cents = function(n)\n  return n * 100\nend}")
        .file("scripts/main.lua", r#"
            local money = require("lib.money")
            function process(event) return {cents = money.cents(event.n), same = money == require("lib.money")} end
        "#);
    let effects = pipeline.preview("{\"n\":2}\n{}");
    assert_eq!(written(&effects[0]), json!({"cents": 200, "same": true}));
    assert_mentions(error(&effects[1]), &["money.lua:2"]);
}

#[test]
fn null_and_array_write_what_plain_lua_cannot() {
    assert_eq!(evaluate("{a = etl.null, b = etl.array(), c = {}}"), json!({"a": null, "b": [], "c": {}}));
    let pipeline = scripted("function process(e) return {null = e.a == etl.null, absent = e.b == nil} end");
    assert_eq!(written(&pipeline.preview(r#"{"a":null}"#)[0]), json!({"null": true, "absent": true}));
}

#[test]
fn json_is_encoded_and_decoded_without_loss() {
    assert_eq!(evaluate("etl.json.encode({b = {1, 2}, a = 'x'})"), r#"{"a":"x","b":[1,2]}"#);
    assert_eq!(
        evaluate(r#"etl.json.decode('{"id":9007199254740993,"a":[],"b":null}')"#),
        json!({"id": 9007199254740993_i64, "a": [], "b": null})
    );
}

#[test]
fn base64_goes_both_ways() {
    assert_eq!(
        evaluate(r#"{etl.base64.encode("hi\255"), etl.base64.decode("aGk=")}"#),
        json!(["aGn/", "hi"])
    );
}

#[test]
fn hashes_match_their_published_test_vectors() {
    assert_eq!(
        evaluate(
            "{etl.hash.md5('abc'), etl.hash.sha1('abc'), etl.hash.sha256('abc'), etl.hash.crc32('123456789')}"
        ),
        json!([
            "900150983cd24fb0d6963f7d28e17f72",
            "a9993e364706816aba3e25717850c26c9cd0d89d",
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
            0xCBF4_3926_u32,
        ])
    );
}

#[test]
fn times_are_parsed_and_formatted_in_a_zone() {
    for (expression, expected) in [
        ("etl.time.parse('2025-10-09T08:53:20Z')", json!(1_760_000_000_000_i64)),
        ("etl.time.parse('2025-10-09T16:53:20', 'Asia/Shanghai')", json!(1_760_000_000_000_i64)),
        ("etl.time.parse(etl.time.format(1760000000123))", json!(1_760_000_000_123_i64)),
        ("etl.time.format(1760000000000, '%Y-%m-%d %H:%M')", json!("2025-10-09 08:53")),
        ("etl.time.format(1760000000000, '%H:%M', 'Asia/Shanghai')", json!("16:53")),
        ("etl.time.duration('1m30s')", json!(90_000)),
    ] {
        assert_eq!(evaluate(expression), expected, "{expression}");
    }
}

#[test]
fn a_helper_given_bad_input_raises_an_error_at_the_line_of_the_call() {
    for call in [
        "etl.json.decode('{')",
        "etl.base64.decode('!')",
        "etl.time.parse('yesterday')",
        "etl.time.format(0, '%H', 'Mars/Olympus')",
        "etl.time.format(math.maxinteger)",
        "etl.time.duration('30')",
        "etl.hash.md5(nil)",
    ] {
        assert_mentions(error(&effect_of(&format!("\nlocal v = {call}\nreturn event"))), &["clean.lua:2"]);
    }
}

#[test]
fn print_and_log_go_to_standard_error_and_leave_the_output_clean() {
    let pipeline =
        scripted("function process(e) print('from print'); etl.log.warn('from warn'); return e end");
    let outcome = pipeline.spawn("preview", &["--input", "-"], b"{}\n").finish().success();
    assert_eq!(brief(&outcome.json_lines()), ["RPUSH out {}"]);
    assert_mentions(&outcome.stderr, &["from print", "from warn"]);
}

#[test]
fn large_numbers_can_be_ordered() {
    let script = "function process(e) return {e.a < e.b, e.b <= e.a, e.c < e.a, e.a <= e.a, 5 < e.a} end";
    let record = r#"{"a":18446744073709551614,"b":18446744073709551615,"c":-18446744073709551615}"#;
    assert_eq!(written(&scripted(script).preview(record)[0]), json!([true, false, true, true, true]));
}

#[test]
fn a_script_that_names_its_fields_sees_them_however_they_are_written() {
    let script =
        "function process(e)\n  e.own = 1\n  return {a = e.a, b = e.b.c, gone = e.gone, own = e.own}\nend";
    let record = r#"{"a":1,"unread":[2],"\u0062":{"c":3},"a":4}"#;
    assert_eq!(written(&scripted(script).preview(record)[0]), json!({"a": 4, "b": 3, "own": 1}));
}

#[test]
fn a_process_function_that_replaces_itself_gets_whole_records() {
    let script = "local function whole(record) return record end\nfunction process(e)\n  process = whole\n  return {a = e.a}\nend";
    let effects = scripted(script).preview("{\"a\":1,\"b\":2}\n{\"a\":1,\"b\":2}");
    assert_eq!(effects.iter().map(written).collect::<Vec<_>>(), [json!({"a": 1}), json!({"a": 1, "b": 2})]);
}

#[test]
fn a_record_never_shows_the_fields_of_another() {
    let plain = "function process(e)\n local old = e.b\n e.b = 7\n return {a = e.a, b = old}\nend";
    let closure = "function process(e)\n local old = last and last()\n last = function() return e.a end\n return {old = old}\nend";
    let input = "{\"a\":1}\n{\"c\":2}";
    assert_eq!(brief(&scripted(plain).preview(input)), [r#"RPUSH out {"a":1}"#, "RPUSH out {}"]);
    assert_eq!(brief(&scripted(closure).preview(input)), ["RPUSH out {}", r#"RPUSH out {"old":1}"#]);
}
