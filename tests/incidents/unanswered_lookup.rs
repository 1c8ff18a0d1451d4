//! The lookup that never answered, and the timers that vanished.
//!
//! A lookup never completed the records that it filtered or failed on, so its capacity filled. A callback
//! also deleted every timer. Checkpoints timed out, and nothing said where.

use crate::stalls::tally::Tally;
use crate::support::*;

#[test]
fn a_capacity_of_four_finishes_10_000_records_that_hit_miss_are_dropped_or_fail() {
    let (tally, redis) = (Tally::new(2), Redis::start());
    let yaml = r#"
        stages:
          - name: filter
            lua:
              source: |
                function process(event)
                  if event.user ~= "robot" then return event end
                end
          - name: profile
            lookup: {get: "profile:{{ user }}", into: profile, on_miss: drop, capacity: 4}
    "#;
    let pipeline = tally.pipeline(&redis.url(), yaml);
    redis.run(&["SET", "profile:known", r#"{"tier":"gold"}"#]);
    redis.run(&["SET", "profile:garbled", "{not JSON"]);
    redis.run(&["RPUSH", "profile:list", "the wrong type"]);
    tally.send_with(10_000, |n| match n % 10 {
        1 => json!({"user": "robot"}),
        2 | 3 => json!({"user": "stranger"}),
        4 => json!({"user": "garbled"}),
        5 => json!({"user": "list"}),
        6 => json!({}),
        _ => json!({"user": "known"}),
    });
    let etl = pipeline.running();

    etl.wait_eq("the lookup's records in, out, missed and dead", json!([9000, 4000, 2000, 3000]), || {
        let stage = entry(&etl, "stages", "name", "profile");
        json!([stage["in"], stage["out"], stage["dropped"]["lookup_miss"], stage["dead"]])
    });

    assert_never_stalled(&etl);
    tally.finish_with_only(etl, &redis, |n| !(1..=6).contains(&(n % 10)));
    assert_eq!(redis.dead_letters(&pipeline.name).len(), 3000);
}

#[test]
fn a_missed_deadline_names_its_task_and_stage_while_the_other_partitions_go_on() {
    let (tally, redis, profiles) = (Tally::new(3), Redis::start(), Redis::start());
    let yaml = r#"
        redis:
          main: {url: "${REDIS_URL}", pool: {acquire_timeout: 500ms}}
          profiles: {url: "${PROFILES_URL}", connect_timeout: 1s, pool: {acquire_timeout: 500ms}}
        checkpoint: {deadline: 4s, tolerable_failures: 100}
        stages:
          - name: profile
            timeout: 1s
            lookup:
              redis: profiles
              get: "profile:{{ user }}"
              into: profile
              on_miss: error
              cache: {ttl: 1h}
    "#;
    let pipeline = tally.pipeline(&redis.url(), yaml).env("PROFILES_URL", &profiles.url());
    let pipeline = pipeline.set("sinks.tally.redis=main").set("sinks.tally.timeout=2s");
    profiles.run(&["MSET", "profile:cached", "{}", "profile:new", "{}"]);
    let etl = pipeline.running();
    // Partition 1 lives on the cache, partition 0 needs the frozen server, and partition 2 stays empty.
    let send_cached = || tally.send_with(10, |_| json!({"partition": 1, "user": "cached"}));
    send_cached();
    etl.wait_eq("the total", 10, || redis.number("total"));

    profiles.freeze();
    tally.send_with(10, |_| json!({"partition": 0, "user": "new"}));
    let stall = named_within(&etl, secs(1), &["redis profiles", &profiles.address()]);
    assert_eq!((&stall["task"], &stall["stage"]), (&json!(tally.task(0)), &json!("profile")));
    let missed = || listed(&etl, "checkpoints").into_iter().filter(|one| one["outcome"] == "missed");
    let first = etl.wait_some("a missed deadline", allowance(secs(5)), || missed().next());
    assert_eq!((&first["task"], &first["stage"]), (&json!(tally.task(0)), &json!("profile")));
    assert!(first["stages"]["profile"].as_f64() >= Some(2000.0), "{first}");
    etl.wait_for_log(&["deadline", &tally.task(0), "profile"]);

    send_cached();
    etl.wait_eq("the other offset", 20, || entry(&etl, "tasks", "task", &tally.task(1))["offset"].take());
    for mut blamed in [missed().collect(), etl.stalls()] {
        blamed.dedup_by_key(|entry| entry["task"].clone());
        assert!(matches!(&blamed[..], [only] if only["task"] == tally.task(0)), "{blamed:?}");
    }

    profiles.thaw();
    recovers(&etl);
    tally.finish(etl, &redis);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}

/// Reports each user's count a moment after the first record. The bug: the count never returns to nil.
const COUNT: &str = r#"
    function process(event, ctx)
      local count = ctx.state.count
      if count == nil then ctx:set_timer("report", "300ms") end
      ctx.state.count = (count or 0) + 1
    end

    function on_timer(name, ctx)
      local count = ctx.state.count
      ctx.state.count = 0
      return {count = count}
    end
"#;

#[test]
fn keys_that_never_get_a_timer_again_show_in_the_status_and_as_a_stall() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let yaml = r#"
        sources: [{name: events, topic: "${TOPIC}"}]
        stages:
          - name: count
            key_by: "{{ @key }}"
            time: processing
            expect_output_within: 3s
            lua: {file: count.lua}
        sinks: [{name: report, commands: [[INCRBY, total, "{{ count }}"]]}]
    "#;
    let pipeline = Pipeline::new(yaml).between(&topic, &redis).file("count.lua", COUNT);
    let send_for_each_user = || topic.send_all(["a", "b", "c"].map(|user| Record::json(json!({})).key(user)));
    let etl = pipeline.running();
    send_for_each_user();
    etl.wait_eq("the total", 3, || redis.number("total"));

    send_for_each_user();
    assert_eq!(named_within(&etl, secs(3), &["expect_output_within"])["stage"], "count");
    let stage = entry(&etl, "stages", "name", "count");
    assert_eq!([&stage["keys"], &stage["timers"]], [3, 0]);
    assert_eq!(metric(&etl, "etl_state_keys", &[("stage", "count")]), 3.0);
    assert_eq!(metric(&etl, "etl_state_timers", &[("stage", "count")]), 0.0);

    etl.stop();
    pipeline.write("count.lua", dedent(&COUNT.replace("if count == nil then", "if true then")));
    let etl = pipeline.running();
    send_for_each_user();
    etl.wait_eq("the total", 9, || redis.number("total"));
    recovers(&etl);
    etl.stop();
    assert_eq!(redis.number("total"), 9);
}
