//! Decimals, and numbers that are written as text.

use super::*;

/// Pushes `aggregate` over the field `v` for each window of this `shape`.
fn aggregating(shape: &str, aggregate: &str) -> Pipeline {
    let yaml = r#"
        sources: [{name: events, topic: "${TOPIC}", event_time: {field: at, idle_after: never}}]
        stages: [{name: total, key_by: all, window: {SHAPE, aggregate: {result: AGGREGATE(v)}}}]
        sinks: [{name: out, commands: [[RPUSH, out, "{{ result }}"]]}]
    "#;
    Pipeline::new(&yaml.replace("SHAPE", shape).replace("AGGREGATE", aggregate))
}

/// A record for each value, which is JSON, a second apart from the start of an hour.
fn events(values: &[&str]) -> Vec<String> {
    (1_735_689_600..).zip(values).map(|(at, value)| format!(r#"{{"at":{at},"v":{value}}}"#)).collect()
}

#[track_caller]
fn result_of(aggregate: &str, values: &[&str]) -> String {
    written(&aggregating("tumbling: 1h", aggregate), &events(values).join("\n")).join(", ")
}

#[test]
fn decimals_add_exactly() {
    assert_eq!(result_of("sum", &["0.1", "0.2"]), "0.3");
    assert_eq!(result_of("sum", &["0.01"; 101]), "1.01");
    assert_eq!(result_of("sum", &["1e-1", "2E-1", "4"]), "4.3");
    assert_eq!(result_of("sum", &["0.3", "-0.1"]), "0.2");
}

#[test]
fn a_sum_is_the_same_in_any_order() {
    let mut values = ["0.1", "10000000000000000", "0.2", "-10000000000000000"];
    for _ in 0..values.len() {
        assert_eq!(result_of("sum", &values), "0.3", "of {values:?}");
        values.rotate_left(1);
    }
}

#[test]
fn a_sum_is_exact_where_a_window_is_put_together_from_parts() {
    let events = events(&["0.1", "0.2"]).join("\n");

    assert_eq!(written(&aggregating("sliding: {size: 2s, step: 1s}", "sum"), &events), ["0.1", "0.3", "0.2"]);
    assert_eq!(written(&aggregating("session: 1m", "sum"), &events), ["0.3"]);
}

#[test]
fn a_sum_is_exact_through_a_restart() {
    let mut events =
        events(&["0.1", "10000000000000000", "0.2", "-10000000000000000"]).into_iter().map(Record::raw);
    let (topic, redis, pipeline) = deploy(aggregating("tumbling: 1h", "sum"), events.by_ref().take(2));
    pipeline.run_to_end();
    assert_eq!(redis.list("out"), [""; 0]);

    topic.send_all(events);
    pipeline.command("run", &["--until-end", "--close-windows"]).success();

    assert_eq!(redis.list("out"), ["0.3"]);
}

#[test]
fn a_number_written_as_text_counts_as_that_number() {
    // By their text, the least would be 100 and the greatest 9.
    let values = [r#""19.99""#, r#""9""#, r#""100""#, "21.51"];

    for (aggregate, expected) in [("sum", 150.5), ("min", 9.0), ("max", 100.0), ("avg", 37.625)] {
        assert_eq!(result_of(aggregate, &values).parse(), Ok(expected), "the {aggregate}");
    }
}

#[test]
fn text_that_is_no_number_is_still_a_dead_letter() {
    for value in [r#""many""#, r#""""#, r#""NaN""#, r#""inf""#, r#""19,99""#] {
        let error = refusal(&aggregating("tumbling: 1h", "sum"), &events(&[value])[0]);

        assert_mentions(&error, &["number"]);
    }
}

const LONG: &str = "0.12345678901234567890";

#[test]
fn a_long_decimal_that_a_script_leaves_in_its_place_keeps_its_digits() {
    let event = format!(r#"{{"a":{LONG},"b":{{"c":[1,-{LONG}]}},"n":1}}"#);

    for body in ["e.n = 2 return e", "return {a = e.a, b = e.b, n = 2}", "e.n = e.a > 0 and 2 ctx:emit(e)"] {
        assert_eq!(
            written(&scripted(body), &event),
            [event.replace(r#""n":1"#, r#""n":2"#)],
            "after `{body}`"
        );
    }
}

#[test]
fn a_long_decimal_is_still_a_number_in_lua() {
    let pipeline = scripted("e.kind, e.percent = math.type(e.a), math.floor(e.a * 100) return e");

    let expected = format!(r#"{{"a":{LONG},"kind":"float","percent":12}}"#);
    assert_eq!(written(&pipeline, &format!(r#"{{"a":{LONG}}}"#)), [expected]);
}

#[test]
fn a_long_decimal_that_a_script_changes_is_written_as_changed() {
    assert_eq!(written(&scripted("e.a = 0.5 return e"), &format!(r#"{{"a":{LONG}}}"#)), [r#"{"a":0.5}"#]);
}
