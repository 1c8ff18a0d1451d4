//! Reading a good pipeline file: spelling, variables and layers.

use super::*;

/// The arguments of `RPUSH out ARGUMENTS`, as the pipeline sends them.
fn pushed(pipeline: &Pipeline) -> Value {
    pipeline.preview("{}")[0]["command"].as_array().expect("a command")[2..].into()
}

#[test]
fn a_file_with_a_byte_order_mark_and_crlf_reads_as_one_without() {
    let pipeline = Pipeline::new(
        r#"
        sources:
          - {name: events, topic: events}
        stages:
          - name: clean
            lua:
              source: |
                function process(event)
                  return {n = 1}
                end
        sinks:
          - name: out
            setex:
              key: k
              ttl: 1m
    "#,
    );
    pipeline.write(Pipeline::FILE, format!("\u{feff}{}", pipeline.text().replace('\n', "\r\n")));
    assert_eq!(brief(&pipeline.preview("{}")), [r#"SETEX k 60 {"n":1}"#]);
}

#[test]
fn a_scalar_used_as_text_keeps_its_spelling() {
    let pipeline = sink("commands: [[RPUSH, out, 007, 1.10, 1e3, 0x1F, true, no]]");
    assert_eq!(pushed(&pipeline), json!(["007", "1.10", "1e3", "0x1F", "true", "no"]));
}

#[test]
fn anchors_and_merge_keys_work() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        sinks:
          - {name: one, setex: &usual {key: one, ttl: 1m, value: v}}
          - name: two
            setex:
              <<: *usual
              key: two
    "#,
    );
    assert_eq!(brief(&pipeline.preview("{}")), ["SETEX one 60 v", "SETEX two 60 v"]);
}

#[test]
fn variables_are_expanded_with_defaults_and_any_other_dollar_is_literal() {
    let pipeline = sink(
        r#"commands: [[RPUSH, out, "a-${SET}-b", "${SET:-no}", "${ABSENT:-x:y}", "$${SET}", "ab$cd", "$SET"]]"#,
    );
    assert_eq!(
        pushed(&pipeline.env("SET", "yes")),
        json!(["a-yes-b", "yes", "x:y", "${SET}", "ab$cd", "$SET"])
    );
}

#[test]
fn the_value_of_a_variable_is_neither_read_as_yaml_nor_expanded_again() {
    let value = ">a #b\"c\\d: [${NAME}]";
    assert_eq!(pushed(&sink(r#"commands: [[RPUSH, out, "${ODD}"]]"#).env("ODD", value)), json!([value]));
}

#[test]
fn a_variable_can_stand_for_a_number_or_a_boolean() {
    let pipeline = Pipeline::new(
        r#"
        kafka: {brokers: "${BROKERS}", tls: "${TLS}"}
        runtime: {workers: "${WORKERS}"}
        sources: [{name: events, topic: events}]
        sinks: [{name: out, commands: [[INCR, n]]}]
    "#,
    );
    let pipeline = pipeline.env("TLS", "false").env("WORKERS", "2");
    pipeline.command("validate", &[]).success();
    let place = pipeline.place_of("workers");
    pipeline.env("WORKERS", "many").command("validate", &[]).exits(2).mentions(&[&place]);
}

#[test]
fn variables_are_never_expanded_inside_lua() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        stages: [{name: clean, lua: {source: "function process(e) return {v = '${ABSENT} ${NAME}'} end"}}]
        sinks: [{name: out, commands: [[RPUSH, out, "{{ v }}"]]}]
    "#,
    );
    assert_eq!(pushed(&pipeline), json!(["${ABSENT} ${NAME}"]));
}

#[test]
fn each_layer_wins_over_the_one_before_and_changes_only_what_it_names() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        sinks:
          - {name: other, setex: {key: other, ttl: 9s, value: v}}
          - {name: out, setex: {key: k, ttl: 1s, value: v}}
    "#,
    );
    let expect = |pipeline: &Pipeline, args: &[&str], ttl: u32| {
        let effects = pipeline.preview_with(args, b"{}\n");
        assert_eq!(brief(&effects), ["SETEX other 9 v".to_owned(), format!("SETEX k {ttl} v")]);
    };
    let overlay = ["--overlay", "prod.yaml"];

    let pipeline = pipeline.file("prod.yaml", "sinks: [{name: out, setex: {ttl: 2s}}]");
    expect(&pipeline, &[], 1);
    expect(&pipeline, &overlay, 2);
    let pipeline = pipeline.env("ETL__SINKS__OUT__SETEX__TTL", "3s");
    expect(&pipeline, &overlay, 3);
    expect(&pipeline.set("sinks.out.setex.ttl=4s"), &overlay, 4);
}

#[test]
fn print_shows_the_effective_config_without_its_passwords() {
    let pipeline = Pipeline::new(
        r#"
        redis: {main: {url: "${REDIS_URL}", password: hunter2}}
        sources: [{name: events, topic: events}]
        sinks: [{name: out, commands: [[INCR, n]]}]
    "#,
    );
    let outcome = pipeline.env("ETL__CHECKPOINT__DEADLINE", "47s").command("validate", &["--print"]);
    outcome.success().mentions(&["deadline", "47s"]).never_mentions("hunter2");
}

#[test]
fn paths_are_relative_to_the_pipeline_file_not_the_working_folder() {
    let pipeline = scripted("function process(event) return {found = true} end").file("events.jsonl", "{}");
    let elsewhere = scratch_dir();
    let mut command = Etl::command();
    command.current_dir(&elsewhere).envs([("NAME", "job"), ("BROKERS", "kafka.invalid:9092")]);
    command.env("REDIS_URL", "redis://redis.invalid");
    command
        .arg("preview")
        .arg(pipeline.path(Pipeline::FILE))
        .arg("--input")
        .arg(pipeline.path("events.jsonl"));
    let effects = Etl::spawn(command, b"").finish().success().json_lines();
    assert_eq!(brief(&effects), [r#"RPUSH out {"found":true}"#]);
}

#[test]
fn secret_params_are_not_printed() {
    let pipeline = scripted("function process() end").set("stages.clean.lua.params.api_key=hunter2");
    let printed = pipeline.command("validate", &["--print"]).success().stdout;
    assert!(printed.contains("api_key") && !printed.contains("hunter2"), "{printed}");
}
