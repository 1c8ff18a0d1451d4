//! Matched topics feed one keyed stage, through a re-key.

use super::*;

/// 2025-01-01T00:00:00Z, in ms.
const T0: i64 = 1_735_689_600_000;
const MINUTE: i64 = 60_000;

const VIEWS_PER_MINUTE: &str = r#"
    sources:
      - name: events
        topic_pattern: "${PATTERN}"
        event_time: {field: ts, unit: ms, out_of_order: 5s, idle_after: never}
    stages: [{name: views, key_by: "{{ page }}", window: {tumbling: 1m, aggregate: {views: count}}}]
    sinks: [{name: results, commands: [[RPUSH, results, "{{ start }} {{ views }}"]]}]
"#;

/// One view in each of these minutes, ten seconds in.
fn view(topic: &Topic, minutes: Range<i64>) {
    topic.send_all(minutes.map(|minute| json!({"page": "a", "ts": T0 + minute * MINUTE + 10_000})));
}

/// The results for these counts of views, from the first minute on.
fn results(counts: &[i64]) -> Vec<String> {
    counts.iter().zip(0..).map(|(views, minute)| format!("{} {views}", T0 + minute * MINUTE)).collect()
}

on_both_homes!(a_later_topic_counts_in_the_windows_and_holds_their_watermark_until_it_is_deleted);

fn a_later_topic_counts_in_the_windows_and_holds_their_watermark_until_it_is_deleted(kind: HomeKind) {
    let (family, home) = (Family::new(), kind.start());
    let first = family.add("first", 0..0);
    view(&first, 0..2);
    let pipeline = family.pipeline(VIEWS_PER_MINUTE, &home);
    let etl = pipeline.start();
    etl.wait_eq("the results", results(&[1]), || home.list("results"));

    let second = family.add("second", 0..0);
    view(&second, 1..3);
    etl.wait_until("the later topic to be read", || second.group_offsets(&pipeline.name) == [Some(2)]);
    view(&first, 2..5);
    etl.wait_eq("the results", results(&[1, 2]), || home.list("results"));
    etl.wait_until("the first topic to be read", || first.group_offsets(&pipeline.name) == [Some(5)]);

    view(&second, 2..3);
    etl.wait_until("the later topic to be read", || second.group_offsets(&pipeline.name) == [Some(3)]);
    second.delete();

    etl.wait_eq("the results", results(&[1, 2, 3, 1]), || home.list("results"));
    etl.stop();
    assert_eq!(home.dead_letters(&pipeline.name), []);
}

#[test]
fn a_backfill_counts_every_matched_topic_and_one_that_came_between_two_runs() {
    let (family, redis) = (Family::new(), Redis::start());
    let pipeline = family.pipeline(VIEWS_PER_MINUTE, &redis);
    ["a", "b"].iter().for_each(|name| view(&family.add(name, 0..0), 0..3));
    pipeline.run_to_end();
    assert_eq!(redis.list("results"), results(&[2, 2]));

    view(&family.add("c", 0..0), 2..4);
    pipeline.command("run", &["--until-end", "--close-windows"]).success();

    assert_eq!(redis.list("results"), results(&[2, 2, 3, 1]));
}
