use serde_json::json;

use super::{START, Scenario, Step, at};

const RESULT: &[&str] = &["key", "start", "end", "n"];

pub(super) fn window(spec: &str) -> Scenario {
    Scenario::new(
        "0s",
        &format!("- {{name: w, key_by: '{{{{ k }}}}', repartition: false, window: {{{spec}}}}}"),
        &["w.late"],
    )
}

fn with(time: i64, value: serde_json::Value) -> Step {
    Step::Send(0, json!({ "k": "a", "t": time, "v": value }))
}

#[test]
fn a_window_closes_when_the_watermark_reaches_its_end_and_keys_break_ties() {
    let steps = [at("b", 0), at("a", 500), at("a", 999), at("c", 1_000)];
    assert_eq!(
        window("tumbling: 1s, aggregate: {n: count}").lines(&steps, RESULT),
        ["out a 0 1000 2", "out b 0 1000 1"]
    );
}

#[test]
fn within_the_lateness_a_record_updates_its_window_and_after_it_is_late() {
    let steps = [at("a", 0), at("b", 1_200), at("a", 10), at("b", 1_500), at("a", 20)];
    let lines = window("tumbling: 1s, allowed_lateness: 500ms, aggregate: {n: count}")
        .lines(&steps, &["key", "n", "t"]);
    assert_eq!(lines, ["out a 1", "out a 2", "w.late 20"]);
}

#[test]
fn a_record_between_two_sessions_joins_them() {
    let scenario = Scenario::new(
        "10s",
        "- {name: w, key_by: '{{ k }}', window: {session: 3s, aggregate: {n: distinct(t)}}}",
        &[],
    );
    let steps = [at("a", 0), at("a", 5_000), at("a", 2_500), at("b", 18_000)];
    assert_eq!(scenario.lines(&steps, RESULT), ["out a 0 8000 3"]);
    assert_eq!(scenario.stored_entries(&steps), 2, "only b's pane and its one member are left");
}

#[test]
fn every_aggregate_skips_missing_and_null_and_integer_sums_are_exact() {
    let scenario = window(
        "tumbling: 1s, aggregate: {all: count, n: count(v), sum: sum(v), min: min(v), max: max(v), \
         first: first(v), last: last(v), kinds: distinct(v), none: avg(absent)}",
    );
    let big = i64::MAX;
    let steps = [
        with(5, json!(big)),
        with(1, json!(3)),
        with(9, json!(null)),
        at("a", 2),
        with(7, json!(big)),
        at("z", 1_000),
    ];
    let expected = r#"{"all":5,"end":1000,"final":true,"first":3,"key":"a","kinds":2,"last":9223372036854775807,
        "max":9223372036854775807,"min":3,"n":3,"none":null,"start":0,"sum":18446744073709551617}"#;
    assert_eq!(scenario.run(&steps), [("out".into(), serde_json::from_str(expected).unwrap())]);
}

#[test]
fn a_record_that_one_aggregate_refuses_counts_for_none() {
    let steps = [with(1, json!(1.5)), with(2, json!("x")), with(3, json!(2)), at("z", 1_000)];
    let lines = window("tumbling: 1s, aggregate: {a: count, n: avg(v)}").lines(&steps, &["a", "n"]);
    assert_eq!(lines, ["dead avg(v): the field is a string, not a number", "out 2 1.75"]);
}

#[test]
fn a_script_adds_merges_and_finishes() {
    let scenario = window(
        "sliding: {size: 2s, step: 1s}, lua: {source: 'function add(acc, e) acc[e.v] = true end \
         function merge(a, b) for v in pairs(b) do a[v] = true end end \
         function finish(acc) local n = 0 for v in pairs(acc) do n = n + v end return {n = n} end'}",
    );
    let steps = [with(2_100, json!(10)), with(3_100, json!(10)), with(3_200, json!(5)), Step::Close];
    assert_eq!(
        scenario.lines(&steps, RESULT),
        ["out a 1000 3000 10", "out a 2000 4000 15", "out a 3000 5000 15"]
    );
}

#[test]
fn a_window_that_cannot_be_finished_is_one_dead_letter() {
    let scenario = window(
        "tumbling: 1s, lua: {source: 'function add(acc, e) acc.k = e.k end function finish(acc) assert(acc.k == \"b\", \"no\") end'}",
    );
    let lines = scenario.lines(&[at("a", 0), at("b", 1), at("b", 1_000)], &["key"]);
    assert!(lines.len() == 2 && lines[0].ends_with(": no") && lines[1] == "out b", "{lines:?}");
}

#[test]
fn emit_every_shows_open_windows_that_changed() {
    let scenario = window("tumbling: 1h, emit_every: 1s, aggregate: {n: count}");
    let steps =
        [at("b", 0), at("a", 1), Step::Advance(1_000), at("b", 2), Step::Advance(5_000), at("c", 3_600_000)];
    let lines = scenario.lines(&steps, &["key", "n", "final"]);
    assert_eq!(lines, ["out a 1 false", "out b 1 false", "out b 2 false", "out a 1 true", "out b 2 true"]);
}

#[test]
fn emit_every_shows_only_the_next_sliding_window_to_close() {
    let scenario = window("sliding: {size: 3s, step: 1s}, emit_every: 1s, aggregate: {n: count}");
    assert_eq!(scenario.lines(&[at("a", 5_500), Step::Advance(1_000)], RESULT), ["out a 3000 6000 1"]);
}

#[test]
fn processing_time_windows_follow_the_wall_clock() {
    let scenario = Scenario::new(
        "0s",
        "- {name: w, key_by: '{{ k }}', time: processing, window: {tumbling: 5s, aggregate: {n: count}}}",
        &[],
    );
    let steps =
        [at("a", 9), Step::Advance(4_999), at("a", 0), Step::Advance(1), at("a", 0), Step::Advance(60_000)];
    assert_eq!(
        scenario.lines(&steps, &["end", "n"]),
        [format!("out {} 2", START + 5_000), format!("out {} 1", START + 10_000)]
    );
}

#[test]
fn day_windows_follow_daylight_saving() {
    let ms = |text: &str| crate::model::time::parse(text, None).unwrap();
    let scenario = window("tumbling: 1d, timezone: Europe/Berlin, aggregate: {n: count}");
    let times = [
        "2025-03-30T00:00:00+01:00",
        "2025-03-30T23:59:59+02:00",
        "2025-10-26T00:00:00+02:00",
        "2025-10-26T23:30:00+01:00",
    ];
    let steps: Vec<_> = times.iter().map(|time| at("a", ms(time))).chain([Step::Close]).collect();
    let hours = |(_, result): &(String, serde_json::Value)| {
        (result["end"].as_i64().unwrap() - result["start"].as_i64().unwrap()) / 3_600_000
    };
    assert_eq!(scenario.run(&steps).iter().map(hours).collect::<Vec<_>>(), [23, 25]);
}

#[test]
fn a_window_after_a_lookup_and_another_window_gets_every_result_in_time() {
    let scenario = Scenario::new(
        "0s",
        "- {name: tier, lookup: {get: 'tier:{{ k }}', into: tier, format: text}}\n\
         - {name: second, key_by: '{{ k }}', repartition: false, window: {tumbling: 1s, aggregate: {n: count(tier)}}}\n\
         - {name: again, lookup: {get: 'tier:{{ key }}', into: tier, format: text}}\n\
         - {name: all, key_by: all, window: {tumbling: 2s, aggregate: {n: sum(n)}}}",
        &[],
    );
    let steps = [at("a", 0), at("b", 1), at("a", 1_999), at("a", 2_000), at("a", 9_000)];
    assert_eq!(scenario.lines(&steps, RESULT), ["out all 0 2000 2", "out all 2000 4000 1"]);
}

/// The start and the end of each window that has one of these times.
fn spans(spec: &str, times: &[&str]) -> Vec<String> {
    let steps = times.iter().map(|time| at("a", crate::model::time::parse(time, None).unwrap()));
    let results = window(&format!("{spec}, aggregate: {{n: count}}"))
        .run(&steps.chain([Step::Close]).collect::<Vec<_>>());
    let show = |time: &serde_json::Value| crate::model::time::show(time.as_i64().unwrap())[..13].to_owned();
    results.iter().map(|(_, result)| format!("{} {}", show(&result["start"]), show(&result["end"]))).collect()
}

#[test]
fn a_week_starts_on_monday_and_seven_days_on_thursday() {
    let wednesday = ["2025-01-08T12:00:00Z"];
    assert_eq!(spans("tumbling: 1w", &wednesday), ["2025-01-06T00 2025-01-13T00"]);
    assert_eq!(spans("tumbling: 7d", &wednesday), ["2025-01-02T00 2025-01-09T00"]);
    assert_eq!(spans("tumbling: 1w, offset: -1d", &wednesday), ["2025-01-05T00 2025-01-12T00"]);
    assert_eq!(
        spans("sliding: {size: 2w, step: 1w}", &wednesday),
        ["2024-12-30T00 2025-01-13T00", "2025-01-06T00 2025-01-20T00"]
    );
    assert_eq!(
        spans("tumbling: 1w, timezone: Europe/Oslo", &["2025-03-30T21:59:59Z"]),
        ["2025-03-23T23 2025-03-30T22"]
    );
}

#[test]
fn months_follow_the_calendar_the_zone_and_the_offset() {
    assert_eq!(
        spans("tumbling: 1mo", &["2024-02-29T23:59:59Z", "2024-03-01T00:00:00Z", "2024-12-31T00:00:00Z"]),
        ["2024-02-01T00 2024-03-01T00", "2024-03-01T00 2024-04-01T00", "2024-12-01T00 2025-01-01T00"]
    );
    assert_eq!(
        spans("tumbling: 3mo, timezone: America/New_York", &["2025-04-01T03:59:00Z"]),
        ["2025-01-01T05 2025-04-01T04"]
    );
    assert_eq!(
        spans("tumbling: 1mo, offset: 14d", &["2025-03-10T00:00:00Z"]),
        ["2025-02-15T00 2025-03-15T00"]
    );
    assert_eq!(
        spans("sliding: {size: 2mo, step: 1mo}", &["2025-01-31T00:00:00Z"]),
        ["2024-12-01T00 2025-02-01T00", "2025-01-01T00 2025-03-01T00"]
    );
    assert_eq!(
        spans("tumbling: 1d, offset: 6h, timezone: Europe/Oslo", &["2025-03-30T03:00:00Z"]),
        ["2025-03-29T05 2025-03-30T04"]
    );
}

#[test]
fn summaries_merge_across_panes_and_survive_a_restore() {
    let scenario = window(
        "sliding: {size: 2s, step: 1s}, aggregate: {best: 'top(2, v)', half: 'percentile(50, v)', \
         most: 'percentile(99.9, t)', kinds: approx_distinct(t)}",
    );
    let values = [json!(7), json!(3), json!(7.0), json!(null), json!("3"), json!(7), json!(40)];
    let steps = (1_000..1_700)
        .chain(2_000..2_007)
        .zip(values.into_iter().cycle())
        .map(|(time, value)| with(time, value));
    let results = scenario.run(&steps.chain([Step::Close]).collect::<Vec<_>>());
    let (both, last) = (&results[1].1, &results[2].1);
    assert_eq!(both["best"], json!([{"value": 7, "count": 303}, {"value": "3", "count": 202}]));
    assert_eq!((&both["half"], &both["most"], &last["kinds"]), (&json!(7), &json!(2_000), &json!(7)));
    assert!(both["kinds"].as_i64().unwrap().abs_diff(707) < 35, "{both}");
}

#[test]
fn the_tallies_of_a_top_that_is_pruned_are_restored_and_then_removed() {
    let scenario = window("tumbling: 1h, aggregate: {best: 'top(1, v)'}");
    let value = |time: i64| if time % 20 == 0 { json!("often") } else { json!(time) };
    let mut steps: Vec<_> = (0..1_080).map(|time| with(time, value(time))).collect();
    assert!((500..600).contains(&scenario.stored_entries(&steps)));
    steps.push(at("z", 3_600_000));
    assert_eq!(scenario.run(&steps)[0].1["best"], json!([{"value": "often", "count": 54}]));
    assert_eq!(scenario.stored_entries(&steps), 1, "only z is left");
}
