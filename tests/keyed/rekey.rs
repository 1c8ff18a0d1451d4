//! Records on their way through a re-key topic, and runs that end by themselves across one.

use super::{MINUTE, T0, job, run_and_close_windows, sorted};
use crate::support::*;

const VIEWS_PER_MINUTE: &str = r#"
    stages:
      - {name: views, key_by: "{{ page }}", window: {tumbling: 1m, aggregate: {views: count}}}
    sinks:
      - {name: results, commands: [[RPUSH, results, "{{ key }} {{ start }} {{ views }}"]]}
"#;

/// In each of three partitions and each minute, one view of the pages `a` and `b`, ten seconds in.
fn views(minutes: std::ops::Range<i64>) -> Vec<Record> {
    let view = |minute: i64, page, partition| {
        Record::json(json!({"site": "shop", "page": page, "ts": T0 + minute * MINUTE + 10_000}))
            .partition(partition)
    };
    minutes
        .flat_map(|minute| (0..3).flat_map(move |at| ["a", "b"].map(|page| view(minute, page, at))))
        .collect()
}

fn counts(minutes: std::ops::Range<i64>) -> Vec<String> {
    let of_page = |page| minutes.clone().map(move |minute| format!("{page} {} 3", T0 + minute * MINUTE));
    ["a", "b"].into_iter().flat_map(of_page).collect()
}

#[test]
fn until_end_closes_the_windows_that_are_due_and_keeps_the_others_for_the_next_run() {
    let (topic, redis) = (Kafka::shared().topic(3), Redis::start());
    let pipeline = job(VIEWS_PER_MINUTE).between(&topic, &redis);

    topic.send_all(views(0..3));
    pipeline.run_to_end();
    assert_eq!(sorted(&redis, "results"), counts(0..2));

    topic.send_all(views(3..5));
    pipeline.run_to_end();
    assert_eq!(sorted(&redis, "results"), counts(0..4));
}

#[test]
fn close_windows_closes_the_rest_and_a_second_run_adds_nothing() {
    let (topic, redis) = (Kafka::shared().topic(3), Redis::start());
    let pipeline = job(VIEWS_PER_MINUTE).between(&topic, &redis);
    topic.send_all(views(0..3));

    for _ in 0..2 {
        run_and_close_windows(&pipeline);
        assert_eq!(sorted(&redis, "results"), counts(0..3));
    }
}

#[test]
fn close_windows_is_not_held_up_by_an_empty_partition() {
    let (topic, redis) = (Kafka::shared().topic(4), Redis::start());
    let pipeline = job(VIEWS_PER_MINUTE).between(&topic, &redis);
    topic.send_all(views(0..2));

    run_and_close_windows(&pipeline);

    assert_eq!(sorted(&redis, "results"), counts(0..2));
    assert_eq!(Kafka::shared().topic_named(&format!("{}-views-rekey", pipeline.name)).partitions(), 4);
}

#[test]
fn a_re_key_topic_that_exists_is_used_as_it_is() {
    let (topic, redis) = (Kafka::shared().topic(3), Redis::start());
    let pipeline = job(VIEWS_PER_MINUTE).between(&topic, &redis);
    let rekey = Kafka::shared().topic_named(&format!("{}-views-rekey", pipeline.name));
    rekey.create(5, &[]);
    topic.send_all(views(0..2));

    run_and_close_windows(&pipeline);

    assert_eq!(sorted(&redis, "results"), counts(0..2));
    assert_eq!(rekey.partitions(), 5);
}

#[test]
fn close_windows_finishes_two_windows_in_a_row_in_order() {
    let (topic, redis) = (Kafka::shared().topic(3), Redis::start());
    let pipeline = job(r#"
        stages:
          - name: per_page
            key_by: "{{ page }}"
            window: {tumbling: 1m, aggregate: {views: count, site: first(site)}}
          - name: per_site
            key_by: "{{ site }}"
            window: {tumbling: 2m, aggregate: {views: sum(views), windows: count}}
        sinks:
          - {name: results, commands: [[RPUSH, results, "{{ key }} {{ start }} {{ views }} {{ windows }}"]]}
    "#);
    topic.send_all(views(0..5));

    run_and_close_windows(&pipeline.between(&topic, &redis));

    let result = |minute, figures| format!("shop {} {figures}", T0 + minute * MINUTE);
    assert_eq!(redis.list("results"), [result(0, "12 4"), result(2, "12 4"), result(4, "6 2")]);
}

#[test]
fn until_end_carries_every_record_through_two_keyed_scripts_in_a_row() {
    let (topic, redis) = (Kafka::shared().topic(3), Redis::start());
    let pipeline = job(r#"
        stages:
          - {name: first_only, key_by: "{{ id }}", lua: {file: first_only.lua}}
          - name: number
            key_by: "{{ group }}"
            lua:
              source: |
                function process(_, ctx)
                  ctx.state.n = (ctx.state.n or 0) + 1
                  return {n = ctx.state.n}
                end
        sinks:
          - {name: numbers, commands: [[RPUSH, "group:{{ @key }}", "{{ n }}"]]}
    "#)
    .file("first_only.lua", include_str!("../../scripts/first_only.lua"));
    // Each of 1,000 ids comes three times, once in each partition.
    let event = |n: i32| Record::json(json!({"id": n / 3, "group": n / 3 % 4, "ts": T0})).partition(n % 3);
    topic.send_all((0..3000).map(event));

    pipeline.between(&topic, &redis).run_to_end();

    for group in 0..4 {
        assert_eq!(redis.numbers(&format!("group:{group}")), (1..=250).collect::<Vec<_>>());
    }
}

#[test]
fn close_windows_fires_the_timers_that_exist_and_not_those_that_they_set_for_later() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = job(r#"
        stages:
          - name: beat
            key_by: "{{ id }}"
            lua:
              source: |
                function process(_, ctx) ctx:set_timer("beat", "1m") end
                function on_timer(_, ctx)
                  ctx:set_timer("beat", "1m")
                  return {at = ctx.time}
                end
        sinks:
          - {name: beats, commands: [[RPUSH, beats, "{{ at }}"]]}
    "#);
    topic.send(json!({"id": 1, "ts": T0}));

    run_and_close_windows(&pipeline.between(&topic, &redis));

    assert_eq!(redis.numbers("beats"), [T0 + MINUTE]);
}

#[test]
fn a_record_keeps_its_origin_across_a_re_key_in_scripts_and_dead_letters() {
    let (topic, redis) = (Kafka::shared().topic(3), Redis::start());
    let pipeline = job(r#"
        stages:
          - name: tell
            key_by: "{{ id }}"
            lua:
              source: |
                function process(event, ctx)
                  assert(not event.bad, "a bad event")
                  local trace = ctx.headers.trace
                  return {seen = {ctx.key, ctx.from, ctx.topic, ctx.partition, ctx.offset, ctx.time, trace}}
                end
        sinks:
          - {name: origin, setex: {key: origin, value: "{{ seen }}", ttl: 1h}}
    "#)
    .between(&topic, &redis);
    let events = [json!({"ts": T0}), json!({"id": 7, "ts": T0, "bad": true}), json!({"id": 7, "ts": T0 + 1})];
    topic.send_all(events.map(|event| Record::json(event).key("other").partition(2).header("trace", "t-1")));

    pipeline.run_to_end();

    assert_eq!(
        redis.get("origin").unwrap(),
        json!(["7", "events", topic.name, 2, 2, T0 + 1, "t-1"]).to_string()
    );
    let mut dead = redis.dead_letters(&pipeline.name);
    dead.sort_by_key(|letter| letter.offset);
    let origins: Vec<_> =
        dead.iter().map(|dead| (&*dead.stage, &dead.topic, dead.partition, dead.offset)).collect();
    assert_eq!(origins, [("tell", &topic.name, 2, 0), ("tell", &topic.name, 2, 1)]);
}

#[test]
fn the_kafka_key_and_a_promise_of_partitioning_need_no_re_key_topic() {
    for keying in [r#"key_by: "{{ @key }}""#, r#"key_by: "{{ page }}", repartition: false"#] {
        let (topic, redis) = (Kafka::shared().topic(3), Redis::start());
        let pipeline =
            job(&VIEWS_PER_MINUTE.replace(r#"key_by: "{{ page }}""#, keying)).between(&topic, &redis);
        let view = |page: &str| Record::json(json!({"page": page, "ts": T0})).key(page);
        topic.send_all(["a", "b"].repeat(3).into_iter().map(view));

        run_and_close_windows(&pipeline);

        assert_eq!(sorted(&redis, "results"), counts(0..1));
        assert_eq!(Kafka::shared().topic_named(&format!("{}-views-rekey", pipeline.name)).partitions(), 0);
    }
}

#[test]
fn only_the_aggregated_fields_travel_unless_the_record_could_come_out_again() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let yaml = VIEWS_PER_MINUTE.replace("{views: count}", "{views: sum(cart.size), most: max(cart.size)}");
    let pipeline = job(&yaml).between(&topic, &redis);
    let view = |note, size: Value| json!({"page": "a", "ts": T0, "note": note, "cart": {"size": size}});
    topic.send_all([view("unread", json!(2)), view("unread", json!(3)), view("needed", json!("many"))]);

    run_and_close_windows(&pipeline);

    assert_eq!(sorted(&redis, "results"), [format!("a {T0} 5")]);
    let dead = redis.dead_letters(&pipeline.name);
    assert_eq!(serde_json::from_slice::<Value>(&dead[0].payload).unwrap(), view("needed", json!("many")));
    let sent = Kafka::shared().topic_named(&format!("{}-views-rekey", pipeline.name)).records();
    let sent: String = sent.into_iter().filter_map(|record| record.value).collect();
    assert!(sent.contains("needed") && !sent.contains("unread"), "{sent}");
}

#[test]
fn a_sender_that_has_gone_silent_is_named_by_the_task_that_waits_for_its_watermark() {
    let (topic, redis) = (Kafka::shared().topic(1), Redis::start());
    let pipeline = job(VIEWS_PER_MINUTE).between(&topic, &redis).env("SESSION_TIMEOUT_MS", "60000");
    let pipeline = pipeline.set("checkpoint.deadline=4s").set("sinks.results.timeout=1s");
    let mut processes = [pipeline.running(), pipeline.running()];
    let source = format!("{}/0", topic.name);
    eventually("each to have one task", PATIENCE, || {
        processes.iter().all(|etl| matches!(&listed(etl, "tasks")[..], [task] if task["epoch"] != 0))
    });
    processes.sort_by_key(|etl| etl.tasks().contains(&source));
    let [receiver, sender] = processes;

    sender.signal(Signal::Stop);
    receiver.wait_for_stall(&["views", &format!("the task {source}"), "no watermark", "checkpoint.deadline"]);
    sender.signal(Signal::Continue);

    recovers(&receiver);
}
