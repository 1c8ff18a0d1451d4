//! Event times that are neither RFC 3339 nor a count since 1970.

use super::*;

/// 2021-01-01T00:00:00Z, in ms.
const NEW_YEAR: i64 = 1_609_459_200_000;
const HOUR: i64 = 3_600_000;

/// 01:02:03 on that day, as BigQuery, Go's log and HTTP write it.
const ODD_TIMES: [&str; 3] =
    ["2021-01-01 01:02:03 UTC", "2021/01/01 01:02:03", "Fri, 01 Jan 2021 01:02:03 GMT"];
const THAT_TIME: i64 = NEW_YEAR + HOUR + 123_000;

/// Pushes each record's time, which is in the field `at` and read with these `options`.
fn timed(options: &str) -> Pipeline {
    reading(&format!("event_time: {{field: at, {options}}}"), "{{ @time }}")
}

fn event(at: impl Into<Value>) -> String {
    json!({"at": at.into()}).to_string()
}

#[track_caller]
fn time_of(options: &str, at: impl Into<Value>) -> i64 {
    written(&timed(options), &event(at)).concat().parse().expect("one time")
}

/// The pattern that a message offers, in backticks after `format: `.
#[track_caller]
fn suggested_pattern(message: &str) -> &str {
    let Some((_, rest)) = message.rsplit_once("format: ") else {
        panic!("no pattern is offered in: {message}")
    };
    rest.trim_start_matches('`').split('`').next().unwrap().trim_matches(['"', '\''])
}

#[test]
fn a_time_in_another_layout_is_refused_with_a_pattern_that_reads_it() {
    for at in ODD_TIMES {
        let error = refusal(&timed(""), &event(at));
        assert_mentions(&error, &["event_time.format"]);

        let options = format!("format: {:?}, timezone: UTC", suggested_pattern(&error));
        assert_eq!(time_of(&options, at), THAT_TIME, "{at} with {options}");
    }
}

#[test]
fn a_pattern_without_an_offset_is_read_in_the_timezone() {
    let options = r#"format: "%Y/%m/%d %H:%M:%S", timezone: Europe/Oslo"#;

    assert_eq!(time_of(options, "2021/01/01 01:02:03"), THAT_TIME - HOUR);
}

#[test]
fn an_offset_in_the_text_wins_over_the_timezone() {
    let options = r#"format: "%d/%b/%Y:%H:%M:%S %z", timezone: Europe/Oslo"#;

    assert_eq!(time_of(options, "01/Jan/2021:01:02:03 -0200"), THAT_TIME + 2 * HOUR);
}

#[test]
fn a_date_in_digits_alone_is_read_by_its_pattern_whether_a_number_or_text() {
    for at in [json!(20210101), json!("20210101")] {
        assert_eq!(time_of(r#"format: "%Y%m%d", timezone: UTC"#, at), NEW_YEAR);
    }
}

#[test]
fn a_time_that_does_not_fit_the_pattern_is_a_dead_letter_that_quotes_it() {
    let pipeline = timed(r#"format: "%Y/%m/%d", timezone: UTC"#);

    assert_mentions(&refusal(&pipeline, &event("last week")), &["last week", "format"]);
}

/// What 20210101 comes to as seconds.
const MISREAD_AS: &str = "1970-08-22";

#[test]
fn a_running_pipeline_warns_of_a_time_that_it_took_for_one_before_1990() {
    let (_topic, redis, pipeline) = deploy(timed(""), (0..50).map(|_| Record::raw(event(20210101))));
    let etl = pipeline.running();

    etl.wait_eq("the records written", 50, || redis.list("out").len());

    etl.wait_until("a warning in the status", || {
        etl.status()["warnings"].to_string().contains("event_time.unit")
    });
    etl.wait_for_log(&["warn", "event_time.unit", MISREAD_AS]);
    assert_eq!(etl.stop().stderr.matches("event_time.unit").count(), 1);
}

fn preview_log(options: &str, at: impl Into<Value>) -> String {
    timed(options).spawn("preview", &["--input", "-"], event(at).as_bytes()).finish().success().stderr
}

#[test]
fn a_preview_warns_of_a_time_that_it_took_for_one_before_1990() {
    assert_mentions(&preview_log("", 20210101), &["event_time.unit", MISREAD_AS]);
}

#[test]
fn there_is_no_warning_where_the_time_is_recent_or_nothing_was_guessed() {
    for (options, at) in
        [("", json!(NEW_YEAR)), ("unit: s", json!(20210101)), ("", json!("1975-01-01T00:00:00Z"))]
    {
        let log = preview_log(options, at);

        assert!(!log.contains("event_time"), "{log}");
    }
}
