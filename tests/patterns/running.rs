//! Topics that match, appear and go.

use super::*;

#[test]
fn until_end_reads_the_topics_whose_whole_name_matches() {
    let (family, redis) = (Family::new(), Redis::start());
    let matching = [family.add("a", 0..2), family.add("b", 2..4)];
    family.add("a.longer", 0..1);
    Family { prefix: format!("not-{}", family.prefix) }.add("a", 0..1);

    family.pipeline(LISTING, &redis).run_to_end();

    assert_eq!(redis.keys("*family-*[ab]"), matching.each_ref().map(|topic| &*topic.name));
    assert!(!redis.exists(&family.member("a.longer").name));
    assert_eq!(matching.map(|topic| redis.numbers(&topic.name)), [[0, 1], [2, 3]]);
}

on_both_homes!(with_start_latest_a_later_topic_is_read_from_its_beginning_even_if_it_came_while_etl_was_down);

fn with_start_latest_a_later_topic_is_read_from_its_beginning_even_if_it_came_while_etl_was_down(
    kind: HomeKind,
) {
    let (family, home) = (Family::new(), kind.start());
    let pipeline = family.pipeline(LISTING, &home).set("sources.events.start=latest").short_session();
    let first = family.add("first", 0..3);
    let etl = pipeline.running();
    etl.wait_until("its checkpoint", || first.group_offsets(&pipeline.name) == [Some(3)]);
    send(&first, 3..5);
    wait_for(&etl, &home, &first, 3..5);

    let second = family.add("second", 0..3);
    wait_for(&etl, &home, &second, 0..3);
    etl.kill();

    let third = family.add("third", 0..3);
    send(&second, 3..5);
    pipeline.run_to_end();

    let lists = [first, second, third].map(|topic| home.numbers(&topic.name));
    assert_eq!(lists, [vec![3, 4], vec![0, 1, 2, 3, 4], vec![0, 1, 2]]);
}

#[test]
fn no_match_is_a_warning_until_a_topic_comes() {
    let (family, redis) = (Family::new(), Redis::start());
    let pipeline = family.pipeline(LISTING, &redis).set("sources.events.start=latest");
    pipeline.run_to_end().mentions(&["matches no topic"]);
    let etl = pipeline.running();
    let is_warning = || etl.status()["warnings"].to_string().contains("matches no topic");
    etl.wait_until("the warning", is_warning);

    let topic = family.add("a", 0..3);

    wait_for(&etl, &redis, &topic, 0..3);
    etl.wait_until("the warning to end", || !is_warning());
    etl.stop();
}

#[test]
fn a_deleted_topic_is_let_go_and_the_others_go_on() {
    let (family, redis) = (Family::new(), Redis::start());
    let (kept, doomed) = (family.add("kept", 0..2), family.add("doomed", 0..2));
    let pipeline = family.pipeline(LISTING, &redis);
    let etl = pipeline.start();
    wait_for(&etl, &redis, &doomed, 0..2);

    doomed.delete();

    etl.wait_eq("the tasks", [format!("{}/0", kept.name)], || etl.tasks());
    send(&kept, 2..4);
    wait_for(&etl, &redis, &kept, 0..4);
    recovers(&etl);
    etl.stop();
    send(&kept, 4..5);
    pipeline.run_to_end();
    assert_eq!(redis.numbers(&kept.name), [0, 1, 2, 3, 4]);
}

#[test]
fn a_later_wide_topic_is_shared_among_the_processes_and_read_once() {
    const PARTITIONS: i32 = 40;
    let (family, redis) = (Family::new(), Redis::start());
    let first = family.add("first", 0..1);
    let pipeline = family.pipeline(LISTING, &redis);
    let both = [pipeline.start(), pipeline.start()];
    wait_for(&both[0], &redis, &first, 0..1);

    let wide = family.member("wide");
    wide.create(PARTITIONS, &[]);
    wide.send_all((0..10 * PARTITIONS).map(|n| Record::json(json!({"n": n})).partition(n % PARTITIONS)));

    let shares = || both.each_ref().map(|etl| etl.tasks().len());
    both[0].wait_until("even shares", || matches!(shares(), [20, 21] | [21, 20]));
    both[0].wait_until("the records", || redis.numbers(&wide.name).len() >= 10 * PARTITIONS as usize);
    drop(both.map(Etl::stop));
    let mut numbers = redis.numbers(&wide.name);
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(0..10 * i64::from(PARTITIONS)));
}

#[test]
fn internal_topics_the_pipeline_s_own_and_another_source_s_are_never_matched() {
    let yaml = r#"
        sources:
          - {name: events, topic_pattern: "${PATTERN}|__consumer_offsets|${NAME}-.*"}
          - {name: named, topic: "${NAMED}"}
        stages:
          - name: keyed
            from: events
            timeout: 5s
            key_by: "{{ n }}"
            time: processing
            lua: {source: "function process(event) return event end"}
        sinks:
          - {name: matched, from: events, commands: [[RPUSH, matched, "{{ n }}"]]}
          - {name: own, from: named, commands: [[RPUSH, named, "{{ n }}"]]}
          - {name: onward, from: keyed, kafka: {topic: "${OUT}"}}
    "#;
    let (family, redis) = (Family::new(), Redis::start());
    let (_input, named, out) = (family.add("in", 0..2), family.add("named", 2..4), family.add("out", 4..6));
    let pipeline = family.pipeline(yaml, &redis).env("NAMED", &named.name).env("OUT", &out.name);

    // The second run finds the re-key topic, and what the first has written.
    pipeline.run_to_end();
    pipeline.run_to_end();

    assert_eq!([redis.numbers("matched"), redis.numbers("named")], [[0, 1], [2, 3]]);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
    assert!(out.records().len() >= 4);
}
