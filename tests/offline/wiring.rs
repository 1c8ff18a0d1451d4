//! `from`, outputs and `on_error`.

use super::*;

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

#[test]
fn stages_follow_each_other_and_every_sink_reads_the_last() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        stages:
          - {name: add, lua: {source: "function process(e) return {n = e.n + 1} end"}}
          - {name: double, lua: {source: "function process(e) return {n = e.n * 2} end"}}
        sinks:
          - {name: one, commands: [[RPUSH, one, "{{ n }}"]]}
          - {name: two, commands: [[RPUSH, two, "{{ n }}"]]}
    "#,
    );
    assert_eq!(brief(&pipeline.preview(r#"{"n":3}"#)), ["RPUSH one 8", "RPUSH two 8"]);
}

#[test]
fn a_sink_reads_a_source_a_named_output_or_a_list_of_inputs() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        stages:
          - name: split
            lua:
              source: |
                function process(event, ctx)
                  ctx:emit({n = event.n * 100}, "large")
                  return {n = event.n * 10}
                end
        sinks:
          - {name: raw, from: events, commands: [[RPUSH, raw, "{{ n }}"]]}
          - {name: side, from: split.large, commands: [[RPUSH, side, "{{ n }}"]]}
          - {name: both, from: [split, split.large], commands: [[RPUSH, both, "{{ n }}"]]}
    "#,
    );
    assert_eq!(
        sorted(brief(&pipeline.preview(r#"{"n":1}"#))),
        ["RPUSH both 10", "RPUSH both 100", "RPUSH raw 1", "RPUSH side 100"]
    );
}

#[test]
fn a_stage_that_changes_a_record_does_not_change_it_for_its_sibling() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        stages:
          - {name: left, from: events, lua: {source: "function process(e) e.n = e.n + 1; return e end"}}
          - {name: right, from: events, lua: {source: "function process(e) e.n = e.n + 2; return e end"}}
        sinks: [{name: out, from: [left, right], commands: [[RPUSH, out, "{{ n }}"]]}]
    "#,
    );
    assert_eq!(sorted(brief(&pipeline.preview(r#"{"n":0}"#))), ["RPUSH out 1", "RPUSH out 2"]);
}

#[test]
fn the_first_stage_reads_every_source_and_knows_which() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: orders, topic: a}, {name: refunds, topic: b}]
        stages: [{name: tag, lua: {source: "function process(e, ctx) return {from = ctx.from} end"}}]
        sinks: [{name: out, commands: [[RPUSH, "{{ @topic }}", "{{ from }}"]]}]
    "#,
    );
    assert_eq!(brief(&pipeline.preview_with(&["--source", "orders"], b"{}\n")), ["RPUSH a orders"]);
    assert_eq!(brief(&pipeline.preview_with(&["--source", "refunds"], b"{}\n")), ["RPUSH b refunds"]);
}

#[test]
fn a_record_that_fails_in_one_sink_still_reaches_the_other() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        sinks:
          - {name: picky, commands: [[INCR, "{{ absent }}"]]}
          - {name: easy, commands: [[INCR, n]]}
    "#,
    );
    assert_eq!(sorted(brief(&pipeline.preview("{}"))), ["INCR n", "dead at picky"]);
}

#[test]
fn on_error_skip_leaves_no_dead_letter_in_a_source_a_stage_or_a_sink() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events, on_error: skip}]
        stages: [{name: clean, on_error: skip, lua: {source: "function process(e) assert(e.ok); return e end"}}]
        sinks: [{name: out, on_error: skip, commands: [[RPUSH, out, "{{ n }}"]]}]
    "#,
    );
    let effects = pipeline.preview(
        r#"
        not json
        {"n": 1}
        {"ok": true}
        {"ok": true, "n": 2}
    "#,
    );
    assert_eq!(brief(&effects), ["RPUSH out 2"]);
}
