//! What only looks like a stall never shows as one.

use super::tally::Tally;
use crate::support::*;

#[test]
fn an_idle_topic_is_not_a_stall() {
    let (tally, redis) = (Tally::new(3), Redis::start());
    let pipeline = tally.pipeline(&redis.url(), "checkpoint: {deadline: 7s}");
    let etl = pipeline.running();
    tally.pass(1, &etl, &redis);

    // Longer than every timeout and the deadline, with one partition gone quiet and two that never spoke.
    stays_ready(&etl, secs(9));

    assert_never_stalled(&etl);
    let mut outcomes: Vec<Value> =
        listed(&etl, "checkpoints").iter().map(|one| one["outcome"].clone()).collect();
    outcomes.dedup();
    assert_eq!(outcomes, ["confirmed"]);
    tally.send(100);
    tally.finish(etl, &redis);
}

#[test]
fn a_long_backlog_that_is_being_worked_off_is_not_a_stall() {
    let (tally, redis) = (Tally::new(4), Redis::start());
    // One worker, kept busy: each task spends most of its time waiting for its turn.
    let yaml = r#"
        runtime: {workers: 1}
        stages:
          - name: heavy
            lua:
              source: |
                function process(event)
                  for _ = 1, 5000 do end
                  return event
                end
    "#;
    let pipeline = tally.pipeline(&redis.url(), yaml);
    tally.send(30_000);
    let etl = pipeline.running();

    // In steps, so that a slow machine has to keep moving but may take its time.
    for reached in (5_000..=30_000).step_by(5_000) {
        etl.wait_until("more of the backlog", || redis.number("total") >= reached);
    }

    assert_never_stalled(&etl);
    tally.finish(etl, &redis);
}

#[test]
fn a_slow_redis_that_answers_in_time_is_not_a_stall() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let proxy = Proxy::to(&redis.address());
    let yaml = r#"stages: [{name: profile, lookup: {get: "profile:{{ n }}", into: profile, capacity: 10}}]"#;
    let pipeline = tally.pipeline(&proxy.url(), yaml);
    let etl = pipeline.running();

    // Thirty round trips take longer than the lookup's timeout, which is for one.
    proxy.set(Fault::Delay(millis(200)));
    tally.pass(300, &etl, &redis);

    assert_never_stalled(&etl);
    tally.finish(etl, &redis);
}

#[test]
fn a_rebalance_is_not_a_stall() {
    let (tally, redis) = (Tally::new(4), Redis::start());
    let pipeline = tally.pipeline(&redis.url(), "");
    let first = pipeline.running();
    let keep_sending_until_it_owns = |etl: &Etl, tasks: usize| {
        etl.wait_until("the partitions to move", || {
            tally.send(40);
            etl.tasks().len() == tasks
        });
    };

    let second = pipeline.start();
    keep_sending_until_it_owns(&second, 2);
    tally.pass(400, &second, &redis);
    assert_never_stalled(&second);

    second.signal(Signal::Term);
    keep_sending_until_it_owns(&first, 4);
    second.finish().success().never_mentions("stalled:");
    tally.pass(400, &first, &redis);

    assert_never_stalled(&first);
    tally.finish(first, &redis);
}
