//! `emit_empty` and `emit: latest`.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::json;

use super::windows::window;
use super::{Step, at};

const RESULT: &[&str] = &["key", "end", "n"];

#[test]
fn one_empty_window_follows_each_run_of_a_keys_windows() {
    let scenario = window("sliding: {size: 2s, step: 1s}, emit_empty: true, aggregate: {n: count}");
    let steps = [at("a", 0), at("a", 6_000), at("a", 8_000), at("z", 60_000)];
    let ends = ["1000 1", "2000 1", "3000 0", "7000 1", "8000 1", "9000 1", "10000 1", "11000 0"];
    assert_eq!(scenario.lines(&steps, RESULT), ends.map(|line| format!("out a {line}")));
    assert_eq!(scenario.stored_entries(&steps), 1, "only z is left");
}

#[test]
fn an_empty_window_has_each_aggregates_empty_value_or_what_a_script_makes_of_nothing() {
    let steps = [at("a", 0), at("z", 2_000)];
    let builtin = window(
        "tumbling: 1s, emit_empty: true, aggregate: {s: sum(t), m: max(t), t: 'top(1, k)', p: 'percentile(50, t)', d: approx_distinct(k)}",
    );
    let empty = json!({"key": "a", "start": 1000, "end": 2000, "final": true, "s": 0, "m": null, "t": [], "p": null, "d": 0});
    assert_eq!(builtin.run(&steps)[1].1, empty);
    let scripted = window(
        "tumbling: 1s, emit_empty: true, lua: {source: 'function add(acc) acc.n = 5 end function finish(acc) return {n = acc.n or -1} end'}",
    );
    assert_eq!(scripted.lines(&steps, RESULT), ["out a 1000 5", "out a 2000 -1"]);
}

#[test]
fn with_emit_every_the_empty_window_is_shown_as_soon_as_it_opens() {
    let scenario =
        window("tumbling: 1h, emit_every: 1s, emit: latest, emit_empty: true, aggregate: {n: count}");
    let lines = scenario.lines(&[at("a", 0), at("z", 3_600_000)], &["key", "n", "final"]);
    assert_eq!(lines, ["out a 1 true", "out a 0 false"]);
}

#[test]
fn a_late_record_emits_only_the_newest_of_its_windows_and_only_if_no_newer_is_out() {
    let spec = "sliding: {size: 3s, step: 1s}, allowed_lateness: 1m, aggregate: {n: count}";
    let steps = [at("a", 0), at("a", 4_500), at("z", 5_000), at("a", 10), at("a", 3_500)];
    let after_closing =
        |emit: &str| window(&format!("{spec}, emit: {emit}")).lines(&steps, RESULT).split_off(4);
    assert_eq!(
        after_closing("all"),
        ["out a 1000 2", "out a 2000 2", "out a 3000 2", "out a 4000 1", "out a 5000 2"]
    );
    assert_eq!(after_closing("latest"), ["out a 5000 2"]);
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    /// Whatever the disorder, a sink that keeps each key's last result holds the count of the newest window.
    #[test]
    fn the_last_result_is_the_rolling_value(
        drawn in prop::collection::vec((prop::char::range('a', 'b'), 0..25i64, 0..40i64), 1..25),
        overlap in 1..4i64,
        shows_early in any::<bool>(),
    ) {
        let (size, early) = (10 * overlap, if shows_early { "emit_every: 1s," } else { "" });
        let scenario = window(&format!(
            "sliding: {{size: {size}ms, step: 10ms}}, emit: latest, emit_empty: true, allowed_lateness: 1s, {early} aggregate: {{n: count}}"
        ));
        let (mut now, mut events) = (100, Vec::new());
        for (key, drift, behind) in drawn {
            now += drift;
            events.push((key.to_string(), now - behind));
        }
        let steps: Vec<_> = events.iter().flat_map(|(key, time)| [at(key, *time), Step::Advance(1_000)]).collect();
        let mut last = BTreeMap::new();
        for (_, result) in scenario.run(&steps) {
            let (end, count) = (result["end"].as_i64().unwrap(), result["n"].as_u64().unwrap() as usize);
            let before = last.insert(result["key"].as_str().unwrap().to_owned(), (end, count));
            prop_assert!(before.is_none_or(|(earlier, _)| earlier <= end), "{result} came after {before:?}");
        }
        let closed = events.iter().map(|(_, time)| time / 10 * 10).max().unwrap();
        for key in ["a", "b"] {
            let count = |end: i64| events.iter().filter(|(own, time)| own == key && (end - size..end).contains(time)).count();
            let (end, found) = last.get(key).copied().unwrap_or((closed, 0));
            if end > closed {
                prop_assert_eq!((end, found), (closed + 10, count(end)), "key {}", key);
            // An open window that may have been shown early keeps a closed one from being emitted again.
            } else if !shows_early || count(closed) + count(closed + 10) == 0 {
                prop_assert_eq!(found, count(closed), "key {}", key);
            }
        }
    }
}
