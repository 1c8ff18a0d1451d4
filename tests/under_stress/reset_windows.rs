//! `etl reset --to TIME` writes no event-time window again from a part of its records.

use super::*;

const RE_KEYED: &str = "{{ page }}";
const KAFKA_KEY: &str = "{{ @key }}";

/// A stopped pipeline that has closed its windows over one view in each of 30 minutes.
struct History {
    topic: Topic,
    redis: Redis,
    pipeline: Pipeline,
}

impl History {
    /// Each of `shapes` is a window stage, whose results go to the list `results:<its place>`.
    fn of(key_by: &str, shapes: &[&str]) -> History {
        let (mut stages, mut sinks) = (String::new(), String::new());
        for (at, shape) in shapes.iter().enumerate() {
            let window = format!("{{{shape}, aggregate: {{views: count}}}}");
            stages +=
                &format!("  - {{name: views{at}, from: events, key_by: '{key_by}', window: {window}}}\n");
            let command = format!("[RPUSH, 'results:{at}', '{{{{ start }}}} {{{{ views }}}}']");
            sinks += &format!("  - {{name: results{at}, from: views{at}, commands: [{command}]}}\n");
        }
        let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
        // No window closes before it is told to, so no record is ever late.
        let pipeline = job(&format!("stages:\n{stages}sinks:\n{sinks}"))
            .set("sources.events.event_time.out_of_order=2h")
            .between(&topic, &redis);
        topic.send_all((0..30).map(|minute| view(minute, minute)));
        run_and_close_windows(&pipeline);
        History { topic, redis, pipeline }
    }

    /// Also deletes the results so far.
    fn reset_to(&self, position: &str) -> Outcome {
        for key in self.redis.keys("results:*") {
            self.redis.run(&["DEL", &key]);
        }
        self.pipeline.spawn("reset", &["--to", position], b"y\n").finish().success()
    }

    /// The minute at which each window of a stage starts, and its count.
    fn results(&self, stage: usize) -> Vec<(i64, i64)> {
        let parse = |result: &String| {
            let (start, views) = result.split_once(' ').unwrap();
            ((start.parse::<i64>().unwrap() - T0) / MINUTE, views.parse().unwrap())
        };
        sorted(&self.redis, &format!("results:{stage}")).iter().map(parse).collect()
    }
}

/// A view that happened in one minute, and got to Kafka in another.
fn view(happened: i64, arrived: i64) -> Record {
    Record::json(json!({"page": "a", "ts": T0 + happened * MINUTE})).key("a").time(T0 + arrived * MINUTE)
}

#[track_caller]
fn assert_asked_about(outcome: &Outcome, start: &str) {
    let output = outcome.output();
    let (question, _) = output.split_once("[y/N]").expect("a question");
    assert_mentions(question, &["window", start]);
}

#[test]
fn a_time_inside_a_tumbling_window_goes_back_to_its_start() {
    let history = History::of(RE_KEYED, &["tumbling: 10m"]);

    let outcome = history.reset_to("2025-01-01T00:12:00Z");

    run_and_close_windows(&history.pipeline);
    assert_eq!(history.results(0), [(10, 10), (20, 10)]);
    assert_asked_about(&outcome, "2025-01-01T00:10:00");
}

#[test]
fn a_time_on_a_boundary_stays_where_it_is() {
    let history = History::of(KAFKA_KEY, &["tumbling: 10m"]);

    history.reset_to("2025-01-01T00:20:00Z");

    run_and_close_windows(&history.pipeline);
    assert_eq!(history.results(0), [(20, 10)]);
}

#[test]
fn sliding_windows_go_back_to_the_earliest_that_holds_the_time_and_those_before_it_are_not_written() {
    let history = History::of(RE_KEYED, &["sliding: {size: 10m, step: 5m}"]);

    let outcome = history.reset_to("2025-01-01T00:12:00Z");

    run_and_close_windows(&history.pipeline);
    assert_eq!(history.results(0), [(5, 10), (10, 10), (15, 10), (20, 10), (25, 5)]);
    assert_asked_about(&outcome, "2025-01-01T00:05:00");
}

#[test]
fn of_two_stages_the_earlier_start_counts_and_the_other_skips_the_window_that_this_cuts() {
    let history = History::of(KAFKA_KEY, &["tumbling: 4m", "tumbling: 10m"]);

    let outcome = history.reset_to("2025-01-01T00:13:00Z");

    run_and_close_windows(&history.pipeline);
    assert_eq!(history.results(0), [(12, 4), (16, 4), (20, 4), (24, 4), (28, 2)]);
    assert_eq!(history.results(1), [(10, 10), (20, 10)]);
    assert_asked_about(&outcome, "2025-01-01T00:10:00");
}

#[test]
fn a_window_of_a_day_goes_back_to_midnight_in_its_zone() {
    let history = History::of(KAFKA_KEY, &["tumbling: 1d, timezone: Europe/Oslo"]);

    let outcome = history.reset_to("2025-01-01T00:12:00Z");

    run_and_close_windows(&history.pipeline);
    assert_eq!(history.results(0), [(-60, 30)]);
    assert_asked_about(&outcome, "2024-12-31T23:00:00");
}

fn drop_stragglers(key_by: &str) {
    let history = History::of(key_by, &["tumbling: 10m"]);
    history.topic.send(view(9, 30));
    history.reset_to("2025-01-01T00:12:00Z");

    // The first process goes back by `out_of_order`, and so meets the first window's ten records too. The
    // second straggler meets one that knows of the reset only from what is stored.
    for (straggler, dropped) in [(None, 11), (Some(view(8, 31)), 1)] {
        history.topic.send_all(straggler);
        let etl = history.pipeline.running();
        etl.wait_eq("the records dropped", json!({"before_reset": dropped}), || {
            entry(&etl, "stages", "name", "views0")["dropped"].clone()
        });
        assert_eq!(
            metric(&etl, "etl_records_dropped_total", &[("reason", "before_reset")]),
            f64::from(dropped)
        );
        etl.stop();
    }

    run_and_close_windows(&history.pipeline);
    assert_eq!(history.results(0), [(10, 10), (20, 10)]);
}

#[test]
fn an_out_of_order_record_of_an_earlier_window_is_dropped_and_counted() {
    drop_stragglers(KAFKA_KEY);
}

#[test]
fn an_out_of_order_record_of_an_earlier_window_is_dropped_and_counted_behind_a_re_key() {
    drop_stragglers(RE_KEYED);
}

#[test]
fn a_later_reset_to_earliest_writes_the_earlier_windows_again() {
    let history = History::of(RE_KEYED, &["tumbling: 10m"]);
    history.reset_to("2025-01-01T00:22:00Z");
    history.pipeline.run_to_end();

    history.reset_to("earliest");

    run_and_close_windows(&history.pipeline);
    assert_eq!(history.results(0), [(0, 10), (10, 10), (20, 10)]);
}
