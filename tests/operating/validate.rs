//! `etl validate` reports as a compiler does: every problem in one run, each with its line, a caret and a hint.

use super::*;

const SPOILT: &str = r#"
    checkpoint:
      interval: ${INTERVAL}
    sources:
      - {name: events, topic: clicks, formt: json}
    stages:
      - name: clean
        timeout: 30
        lua:
          source: |
            function process(event)
              return event +* 1
            end
    sinks:
      - name: latest
        from: claen
        setex: {key: "user:{{ id }}", ttl: 1h}
"#;

fn spoilt() -> Pipeline {
    Pipeline::new(SPOILT).env("INTERVAL", "15")
}

/// The report of the problem at `place`, and the text that its carets underline.
#[track_caller]
fn problem_at<'a>(outcome: &'a Outcome, place: &str) -> (&'a str, &'a str) {
    let arrow = format!("--> {place}:");
    let Some(report) = outcome.stderr.split("\n\n").find(|report| report.contains(&arrow)) else {
        panic!("no problem is reported at {place}:\n{}", outcome.stderr)
    };
    let lines: Vec<&str> = report.lines().collect();
    let carets = lines.iter().position(|line| line.contains('^')).expect("a caret");
    let span = lines[carets].find('^').unwrap()..=lines[carets].rfind('^').unwrap();
    (report, &lines[carets - 1][span])
}

#[test]
fn problems_of_keys_values_and_wiring_are_all_reported_in_one_run_with_a_caret_and_a_hint() {
    let pipeline = spoilt();
    let outcome = pipeline.command("validate", &[]).exits(2);

    for (line, fault, hint) in
        [("formt", "formt", "`format`"), ("timeout: 30", "30", "30s"), ("claen", "claen", "`clean`")]
    {
        let (report, underlined) = problem_at(&outcome, &pipeline.place_of(line));
        assert_eq!(underlined, fault);
        assert_mentions(line_with(report, "help:"), &[hint]);
    }
    assert_eq!(outcome.stderr.matches("error:").count(), 5, "each problem once:\n{}", outcome.stderr);
}

#[test]
fn an_error_in_inline_lua_is_shown_at_its_line_of_the_pipeline_file() {
    let pipeline = spoilt();
    let outcome = pipeline.command("validate", &[]).exits(2);

    let (report, _) = problem_at(&outcome, &pipeline.place_of("+*"));
    assert_mentions(report, &["Lua", "unexpected symbol", "return event +* 1"]);
}

#[test]
fn problems_from_overlays_and_variables_come_in_the_same_run_each_where_it_was_written() {
    let pipeline =
        spoilt().file("prod.yaml", "dead_letters:\n  max_entrys: 5").env("ETL__CHECKPOINT__DEADLINE", "45");
    let outcome = pipeline.command("validate", &["--overlay", "prod.yaml"]).exits(2);

    for (place, fault, hint) in [
        ("prod.yaml:2", "max_entrys", "`max_entries`"),
        ("ETL__CHECKPOINT__DEADLINE:1", "45", "45s"),
        (&pipeline.place_of("${INTERVAL}"), "${INTERVAL}", "15s"),
        (&pipeline.place_of("formt"), "formt", "`format`"),
    ] {
        let (report, underlined) = problem_at(&outcome, place);
        assert_mentions(underlined, &[fault]);
        assert_mentions(line_with(report, "help:"), &[hint]);
    }
}

#[test]
fn a_bad_file_does_not_keep_the_files_after_it_from_being_checked() {
    let pipeline = spoilt().file("other.yaml", "name: [");
    let good = concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines/counters.yaml");

    let outcome = pipeline.command("validate", &["other.yaml", good]).exits(2);

    outcome.mentions(&[&pipeline.place_of("formt"), "other.yaml:", "counters.yaml: ok"]);
}

#[test]
fn with_json_logs_a_bad_config_is_json_too() {
    let pipeline = spoilt();
    let by_flag = pipeline.command("run", &["--log-format", "json"]);
    let by_variable = spoilt().env("ETL_LOG_FORMAT", "json").command("run", &[]);

    for outcome in [by_flag, by_variable] {
        let outcome = outcome.exits(2).mentions(&[&pipeline.place_of("formt"), &pipeline.place_of("claen")]);
        for line in outcome.stderr.lines() {
            let entry: Value = serde_json::from_str(line).expect("a line of JSON");
            assert!(entry["level"] == "ERROR" && entry["message"].is_string(), "{entry}");
        }
    }
}
