//! A bad pipeline file exits 2, with the file, the line and the cause.

use super::*;

const GOOD: &str = r#"
    kafka:
      brokers: "${BROKERS}"
      properties:
        client.id: mine
    sources:
      - name: events
        topic: clicks
        format: json
    stages:
      - name: clean
        timeout: 1s
        lua:
          file: clean.lua
    sinks:
      - name: latest
        from: clean
        setex:
          key: "user:{{ id }}"
          ttl: 1h
      - name: counters
        commands:
          - [INCRBY, views, 1]
"#;

fn pipeline(yaml: &str) -> Pipeline {
    Pipeline::new(yaml).file("clean.lua", "function process(event) return event end")
}

/// Checks that `good`, replaced by `bad`, is refused at the line of `bad` with a mention of `facts`.
///
/// The report quotes the faulty line, so a fact is worth naming only if that line lacks it.
#[track_caller]
fn assert_refused(good: &str, bad: &str, facts: &[&str]) {
    assert_eq!(GOOD.matches(good).count(), 1, "`{good}` must pick one place");
    let pipeline = pipeline(&GOOD.replace(good, bad));
    let place = pipeline.place_of(bad.lines().last().unwrap().trim());
    pipeline.command("validate", &[]).exits(2).mentions(&[&format!("{place}:")]).mentions(facts);
}

#[test]
fn the_file_that_these_tests_spoil_is_valid() {
    pipeline(GOOD).command("validate", &[]).success();
}

#[test]
fn a_duration_without_a_unit_is_refused() {
    assert_refused("timeout: 1s", "timeout: 30", &["unit"]);
}

#[test]
fn a_misspelt_key_gets_a_suggestion() {
    assert_refused("timeout: 1s", "timout: 30s", &["did you mean", "timeout"]);
}

#[test]
fn a_timeout_of_zero_or_forever_is_refused() {
    for bad in ["timeout: 0s", "timeout: forever", "timeout: never"] {
        assert_refused("timeout: 1s", bad, &[]);
    }
}

#[test]
fn a_duplicate_key_is_refused_at_its_second_use() {
    assert_refused("ttl: 1h", "ttl: 1h\n          ttl: 2h", &[]);
}

#[test]
fn a_name_used_twice_is_refused() {
    assert_refused("name: counters", "name:  latest", &[]);
}

#[test]
fn a_value_outside_a_closed_set_is_told_the_choices() {
    assert_refused("format: json", "format: xml", &["json", "text", "bytes"]);
}

#[test]
fn an_input_that_does_not_exist_gets_a_suggestion() {
    assert_refused("from: clean", "from: claen", &["did you mean", "clean"]);
}

#[test]
fn a_stage_that_reads_itself_is_refused() {
    assert_refused("timeout: 1s", "from: [events, clean]", &[]);
}

#[test]
fn a_redis_connection_that_does_not_exist_is_refused() {
    assert_refused("from: clean", "redis: cache", &["main"]);
}

#[test]
fn an_unquoted_template_gets_a_hint() {
    assert_refused(r#"key: "user:{{ id }}""#, "key: {{ id }}", &["quot"]);
}

#[test]
fn a_tab_in_the_indentation_gets_a_hint() {
    assert_refused("    format: json", "\tformat: text", &["tab"]);
}

#[test]
fn lua_in_a_folded_block_gets_a_hint() {
    let folded = "source: >\n            -- passes all\n            function process(event) return event end";
    pipeline(&GOOD.replace("file: clean.lua", folded)).command("validate", &[]).exits(2).mentions(&["fold"]);
}

#[test]
fn a_broken_template_is_refused() {
    for bad in ["{{ id", "{{ }}", "{{ @colour }}", "{{ items[x] }}"] {
        assert_refused("{{ id }}", bad, &[]);
    }
}

#[test]
fn commands_that_read_take_several_keys_or_lack_arguments_are_refused() {
    for bad in ["[GET, views]", "[MSET, a, 1, b, 2]", "[FLUSHALL]", "[INCRBY, views]", "[INCRBYY, views, 1]"]
    {
        assert_refused("[INCRBY, views, 1]", bad, &[]);
    }
}

#[test]
fn a_kafka_property_that_would_break_a_promise_is_refused() {
    assert_refused("client.id: mine", "auto.offset.reset: latest", &[]);
}

#[test]
fn an_unset_variable_without_a_default_is_refused() {
    assert_refused("topic: clicks", "topic: ${ABSENT}", &["set"]);
    assert_refused("topic: clicks", "topic: ${ABSENT:?name the topic}", &["name the topic"]);
}

#[test]
fn a_script_that_is_missing_is_refused() {
    assert_refused("file: clean.lua", "file: absent.lua", &[]);
}

#[test]
fn a_syntax_error_in_a_script_is_reported_in_that_script() {
    let pipeline = pipeline(GOOD).file("clean.lua", "function process(event)\n  return event +* 1\nend");
    pipeline.command("validate", &[]).exits(2).mentions(&["clean.lua:2"]);
}

#[test]
fn a_script_without_process_is_refused() {
    let pipeline = pipeline(GOOD).file("clean.lua", "function handle(event) return event end");
    pipeline.command("validate", &[]).exits(2).mentions(&["process"]);
}

#[test]
fn a_bad_value_is_reported_in_the_layer_that_it_came_from() {
    let overlaid = pipeline(GOOD).file("prod.yaml", "checkpoint:\n  deadline: 30");
    overlaid.command("validate", &["--overlay", "prod.yaml"]).exits(2).mentions(&["prod.yaml:2", "unit"]);
    let from_variable = pipeline(GOOD).env("ETL__CHECKPOINT__DEADLINE", "30");
    from_variable.command("validate", &[]).exits(2).mentions(&["ETL__CHECKPOINT__DEADLINE", "unit"]);
    let from_flag = pipeline(GOOD).set("stages.absent.timeout=1s");
    from_flag.command("validate", &[]).exits(2).mentions(&["--set", "absent"]);
}

#[test]
fn a_file_that_is_no_pipeline_at_all_is_refused_by_name() {
    let pipeline = pipeline(GOOD);
    for contents in [&b""[..], b"- a\n- b\n", b"name: [", b"\xFF\xFE\x00name", b"name: *absent"] {
        pipeline.write(Pipeline::FILE, contents);
        pipeline.command("validate", &[]).exits(2).mentions(&[Pipeline::FILE]);
    }
    std::fs::remove_file(pipeline.path(Pipeline::FILE)).unwrap();
    pipeline.command("validate", &[]).exits(2).mentions(&[Pipeline::FILE]);
}

#[test]
fn every_command_that_reads_the_file_refuses_it_alike() {
    let pipeline = pipeline(&GOOD.replace("ttl: 1h", "ttl: 60"));
    for (command, args) in [("run", &[][..]), ("test", &[]), ("preview", &["--input", "-"])] {
        pipeline.command(command, args).exits(2).mentions(&[&pipeline.place_of("ttl: 60"), "unit"]);
    }
}

#[test]
fn bad_usage_exits_2() {
    Etl::run(&["run"]).exits(2).mentions(&["usage"]);
    Etl::run(&["launch"]).exits(2).mentions(&["usage"]);
}

#[test]
fn a_key_that_runs_into_its_password_is_refused_without_showing_it() {
    let pipeline = sink("setex: {key: k, ttl: 1h}").set("redis.main={url: 'redis://host', password:hunter2}");
    let output = pipeline.command("validate", &[]).exits(2).output();
    assert_mentions(&output, &["runs into its value"]);
    assert!(!output.contains("hunter2"), "{output}");
}
