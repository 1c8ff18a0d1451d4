//! Where the wall clock matters: idle partitions and processing time.

use jiff::Timestamp;

use super::{MINUTE, T0};
use crate::support::*;

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Counts each page's views in windows of `size`, on a source that is idle after a second.
fn counter(size: &str, topic: &Topic, redis: &Redis) -> Pipeline {
    Pipeline::new(
        r#"
        sources:
          - name: events
            topic: "${TOPIC}"
            event_time: {out_of_order: 500ms, idle_after: 1s}
        stages:
          - {name: views, key_by: "{{ page }}", window: {tumbling: "${SIZE}", aggregate: {views: count}}}
        sinks:
          - {name: results, commands: [[RPUSH, results, "{{ views }}"]]}
          - {name: late, from: views.late, commands: [[INCR, late]]}
        "#,
    )
    .between(topic, redis)
    .env("SIZE", size)
}

fn view(time: i64, partition: i32) -> Record {
    Record::json(json!({"page": "a"})).time(time).partition(partition)
}

#[test]
fn a_window_closes_after_three_events_and_silence() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = counter("2s", &topic, &redis);
    topic.send_all(vec![view(now(), 0); 3]);

    let etl = pipeline.running();

    etl.wait_eq("the results", [3], || redis.numbers("results"));
    etl.stop().never_mentions("stalled:");
}

#[test]
fn a_partition_that_never_gets_an_event_does_not_hold_a_window_open() {
    let (topic, redis) = (Kafka::shared().topic(3), Redis::start());
    let (pipeline, time) = (counter("2s", &topic, &redis), now());
    topic.send_all([view(time, 0), view(time, 0), view(time, 1)]);

    let etl = pipeline.running();

    etl.wait_eq("the results", [3], || redis.numbers("results"));
    etl.stop().never_mentions("stalled:");
}

#[test]
fn an_old_backlog_beside_an_empty_partition_is_not_late() {
    let (topic, redis) = (Kafka::shared().topic(3), Redis::start());
    let pipeline = counter("1m", &topic, &redis);
    // Partition 1 is soon idle at the wall clock, with 2, while 0 is still years behind.
    topic.send_all((0..30_000).map(|n| view(T0 + n * 10, 0)).chain([view(T0 + 4 * MINUTE, 1)]));

    let etl = pipeline.running();

    etl.wait_eq("the results", [6000, 6000, 6000, 6000, 6001], || redis.numbers("results"));
    assert_eq!(redis.number("late"), 0);
}

#[test]
fn a_processing_time_window_closes_by_the_wall_clock_whatever_the_events_say() {
    let (topic, redis) = (Kafka::shared().topic(2), Redis::start());
    let pipeline = counter("1s", &topic, &redis).set("stages.views.time=processing");
    let etl = pipeline.running();

    topic.send_all([view(now(), 0), view(T0, 0), view(T0, 1)]);

    etl.wait_eq("the views counted", 3, || redis.numbers("results").iter().sum::<i64>());
    assert_eq!(redis.number("late"), 0);
}

#[test]
fn an_overdue_processing_time_timer_waits_for_the_backlog_that_may_cancel_it() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        stages:
          - name: alarm
            key_by: "{{ @key }}"
            time: processing
            lua:
              source: |
                function process(event, ctx)
                  if event.due then
                    ctx:set_timer("alarm", event.due)
                    ctx:emit({}, "set")
                  else
                    ctx:cancel_timer("alarm")
                  end
                end
                function on_timer(_, ctx) return {id = ctx.key} end
        sinks:
          - {name: fired, commands: [[RPUSH, fired, "{{ id }}"]]}
          - {name: set, from: alarm.set, commands: [[INCR, set]]}
        "#,
    )
    .between(&topic, &redis)
    .short_session();
    let etl = pipeline.running();
    let due = now() + 6000;
    topic.send_all(["cancelled", "kept"].map(|key| Record::json(json!({"due": due})).key(key)));
    etl.wait_eq("the timers set", 2, || redis.number("set"));
    etl.kill();
    let cancel = |key: &str| Record::json(json!({})).key(key);
    topic.send_all(vec![cancel("other"); 10_000].into_iter().chain([cancel("cancelled")]));
    eventually("the timers to be overdue", PATIENCE, || now() > due);

    let etl = pipeline.running();

    etl.wait_until("a timer to fire", || redis.exists("fired"));
    etl.stop();
    assert_eq!(redis.list("fired"), ["kept"]);
}
