//! A `from` that misspells a script's output.

use super::*;

/// A script that sends bad records to `output`, which is Lua, and a sink that reads `from`.
fn wired(output: &str, from: &str) -> Pipeline {
    let yaml = r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        stages: [{name: clean, lua: {file: clean.lua}}]
        sinks:
          - {name: good, from: clean, commands: [[INCR, good]]}
          - {name: bad, from: FROM, commands: [[INCR, bad]]}
    "#;
    let script =
        format!("function process(e, ctx)\n  if e.bad then ctx:emit(e, {output}) else return e end\nend");
    Pipeline::new(&yaml.replace("FROM", from)).file("clean.lua", &script)
}

#[test]
fn validate_warns_of_an_output_that_the_script_never_names_and_still_passes() {
    for output in [r#""rejected""#, "'rejected'"] {
        let outcome = wired(output, "clean.rejcted").command("validate", &[]).success();

        outcome.mentions(&["warning", "rejcted", "rejected"]);
    }
}

#[test]
fn validate_is_silent_where_the_names_agree() {
    wired(r#""rejected""#, "clean.rejected").command("validate", &[]).success().never_mentions("warning");
}

#[test]
fn validate_is_silent_where_the_script_computes_the_name() {
    for output in ["e.reason", r#""rej" .. e.reason"#, r#"e.reason or "other""#] {
        wired(output, "clean.rejected").command("validate", &[]).success().never_mentions("warning");
    }
}

#[test]
fn validate_is_silent_where_a_module_emits() {
    let pipeline = wired("nil", "clean.rejected")
        .file("clean.lua", "local rules = require 'rules'\nfunction process(e, ctx) return rules(e, ctx) end")
        .file("rules.lua", "return function(e, ctx) ctx:emit(e, 'rejected') end");

    pipeline.command("validate", &[]).success().never_mentions("warning");
}

#[test]
fn a_running_pipeline_warns_of_an_output_that_nothing_reads() {
    let records = [json!({"bad": true, "reason": "rejected"}), json!({})];
    let (_topic, redis, pipeline) = deploy(wired("e.reason", "clean.rejcted"), records);

    pipeline.run_to_end().mentions(&["clean", "rejected", "nothing reads"]);

    assert_eq!((redis.number("good"), redis.number("bad")), (1, 0));
}
