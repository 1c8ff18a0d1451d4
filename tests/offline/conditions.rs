//! `where`, and the checks of the other keys that spare a script.

use super::*;

#[test]
fn where_leaves_records_out_of_any_stage_or_sink() {
    assert_passes_its_tests(&Pipeline::new(
        r#"
        tables: {blocked: {topic: blocked}}
        sources: [{name: events, topic: events, tombstones: delete}]
        stages:
          - name: tier
            where: event.status == "paid" and not ctx.tables.blocked[event.id]
            lookup: {get: "tier:{{ id }}", into: tier, format: text}
          - name: per_tier
            where: >
              event.tier
            key_by: "{{ tier | upper }}"
            window: {tumbling: 1m, aggregate: {cents: sum(cents)}}
        sinks:
          - {name: large, from: tier, where: event.cents > 100, setex: {key: "large:{{ id }}", value: x, ttl: never}}
          - {name: mailed, from: events, where: event.email, commands: [[INCR, mailed]]}
          - {name: totals, commands: [[SET, "{{ key }}", "{{ cents }}"]]}
        tests:
          - name: all kinds
            redis: {"tier:1": gold, "tier:3": gold}
            tables: {blocked: {3: true}}
            steps:
              - send: {id: 1, status: paid, cents: 500, email: null}
              - send: {id: 1, status: open, cents: 900, email: a@x}
              - send: {id: 2, status: paid, cents: 5}
              - send: {id: 3, status: paid, cents: 700}
              - send: {id: 1, status: paid}
              - {key: {id: 1}, tombstone: true}
              - advance: 2m
            expect: [[SET, "large:1", x], [INCR, mailed], [DEL, "large:1"], [SET, GOLD, 500]]
            dead_letters: 1
        "#,
    ));
}

#[test]
fn a_deletion_is_left_out_only_for_what_it_is_known_to_have() {
    assert_passes_its_tests(&Pipeline::new(
        r#"
        sources: [{name: events, topic: events, envelope: debezium}]
        sinks:
          - {name: users, where: ctx.table == "users" and event.active, hset: {key: "user:{{ id }}"}}
          - {name: paid, where: event.status == "paid", hset: {key: "paid:{{ id }}"}}
        tests:
          - name: by the table, by a blank column and by a real one
            steps:
              - {key: {id: 1}, send: {op: d, before: {id: 1, status: ""}, source: {table: orders}}}
              - {key: {id: 2}, send: {op: d, before: {id: 2, status: open}, source: {table: orders}}}
              - {key: {id: 3}, send: {op: d, before: {id: 3, status: open, active: false}, source: {table: users}}}
            expect: [[DEL, "paid:1"], [DEL, "user:3"]]
        "#,
    ));
}

#[test]
fn a_null_is_nil_and_a_preview_says_what_was_left_out() {
    let pipeline = sink(
        "commands: [[INCR, n]]\n    where: not event.gone and (event.a.cents or 1) > 0 and event.b == etl.null",
    );
    let events = b"{\"gone\":null,\"a\":{\"cents\":null},\"b\":null}\n{\"gone\":true}\n";
    let outcome = pipeline.spawn("preview", &["--input", "-"], events).finish().success();
    assert_eq!(brief(&outcome.json_lines()), ["INCR n"]);
    outcome.mentions(&["the `where` of out left out 1 of its records"]);
}

#[test]
fn an_error_in_where_names_its_line() {
    let pipeline = sink("commands: [[INCR, n]]\n    where: event.cents > 0");
    let effects = pipeline.preview("{}");
    assert_mentions(error(&effects[0]), &["where: ", &pipeline.place_of("where"), "compare number with nil"]);
}

#[test]
fn expressions_that_only_look_wrong_are_taken() {
    for expression in [
        r#"({paid = true, sent=true})[event.status]"#,
        r#"event.a:lower():find("x y") ~= nil -- a remark"#,
        r#"event["odd name"] == 'it\'s' or #event.list >= 1e3 or event.b..event.c == ctx.key"#,
        r#"tonumber(event.n) == 0x1F and event.n ~= etl.null"#,
    ] {
        sink(&format!("commands: [[INCR, n]]\n    where: |\n      {expression}"))
            .command("validate", &[])
            .success();
    }
}

#[test]
fn mistakes_are_named() {
    let counting = |rest: &str| format!("commands: [[INCR, n]]\n    {rest}");
    let cases = [
        (counting("where: event.a != 1"), "~="),
        (counting("where: status == 'paid'"), "write event.status for a field"),
        (counting("where: event.status == paid"), "\"paid\" for text"),
        (counting("where: event.status ~= null"), "nil for null"),
        (counting("on_unavailable: drop"), "holds the checkpoints"),
        ("on_unavailable: drop\n    kafka: {topic: out}".into(), "cannot drop"),
        ("hset: {key: k, fields: {updated: 1}, only_if_newer: update}".into(), "did you mean `updated`"),
        ("hset: {key: k, only_if_newer: meta.at}".into(), "only top-level fields"),
        ("setex: {key: k, ttl: 1h, value: {a: 1}, only_if_newer: at}".into(), "`at` is not written"),
    ];
    for (kind, fact) in cases {
        sink(&kind).command("validate", &[]).exits(2).mentions(&[fact]);
    }
    let plain = sink("hset: {key: k, only_if_newer: at}").set("redis.main.delivery=at_least_once");
    plain.command("validate", &[]).exits(2).mentions(&["compares in a script"]);
    let shared = Pipeline::new(
        r#"
        redis: {main: {url: "redis://a"}, cache: {url: "redis://b"}}
        sources: [{name: events, topic: events}]
        sinks:
          - {name: one, redis: cache, on_unavailable: drop, commands: [[INCR, n]]}
          - {name: two, redis: cache, commands: [[INCR, n]]}
        "#,
    );
    shared.command("validate", &[]).exits(2).mentions(&["the sink `two` has the same connection"]);
}

#[test]
fn mistakes_in_windows_are_named() {
    for (window, fact) in [
        ("tumbling: 1.5w, aggregate: {n: count}", "whole number of weeks or months"),
        ("sliding: {size: 1mo, step: 1d}, aggregate: {n: count}", "both be in months"),
        ("session: 1m, emit_empty: true, aggregate: {n: count}", "`emit_empty` is for tumbling and sliding"),
        ("session: 1m, offset: 1h, aggregate: {n: count}", "take no `offset`"),
        ("tumbling: 1m, aggregate: {n: top(3, item)}", "so quote it"),
        ("tumbling: 1m, aggregate: {n: top(item)}", "a count from 1 to 100"),
        ("tumbling: 1m, aggregate: {n: 'percentile(0.99, ms)'}", "a number from 1 to 100"),
    ] {
        let pipeline = Pipeline::new(&format!(
            "sources: [{{name: events, topic: events}}]\nstages: [{{name: w, key_by: all, window: {{{window}}}}}]\n\
             sinks: [{{name: out, commands: [[INCR, n]]}}]\n"
        ));
        pipeline.command("validate", &[]).exits(2).mentions(&[fact]);
    }
}
