//! `expect_output_within`: a stage that takes records in and lets nothing out.

use super::tally::Tally;
use crate::support::*;

const FILTER: &str = r#"
    stages:
      - name: filter
        expect_output_within: 2s
        lua:
          source: |
            function process(event)
              if not event.unwanted then return event end
            end
"#;

#[test]
fn input_without_output_is_a_stall_until_something_comes_out() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = tally.pipeline(&redis.url(), FILTER);
    let etl = pipeline.running();
    tally.pass(10, &etl, &redis);

    tally.send_with(10, |_| json!({"unwanted": true}));
    let stall = named_within(&etl, secs(2), &["expect_output_within"]);
    assert_eq!(stall["stage"], "filter");
    assert_mentions(&stall["message"].to_string(), &["2s"]);

    tally.send(10);
    recovers(&etl);
    tally.finish_with_only(etl, &redis, |n| !(11..=20).contains(&n));
}

#[test]
fn no_output_is_expected_while_no_input_arrives() {
    let (tally, redis) = (Tally::new(2), Redis::start());
    let pipeline = tally.pipeline(&redis.url(), FILTER);
    let etl = pipeline.running();
    tally.pass(1, &etl, &redis);

    stays_ready(&etl, secs(4));
    tally.pass(10, &etl, &redis);

    assert_never_stalled(&etl);
    tally.finish(etl, &redis);
}
