//! The operator's commands know patterns.

use super::*;

#[test]
fn reset_moves_every_matched_topic_and_a_topic_that_comes_after_it_is_read_whole() {
    let (family, redis) = (Family::new(), Redis::start());
    let (a, b) = (family.add("a", 0..2), family.add("b", 0..1));
    let pipeline = family.pipeline(LISTING, &redis);
    pipeline.run_to_end();

    pipeline.command("reset", &["--to", "earliest", "--yes"]).success();
    pipeline.run_to_end();
    assert_eq!([&a, &b].map(|topic| redis.numbers(&topic.name)), [vec![0, 1, 0, 1], vec![0, 0]]);

    send(&b, 1..2);
    let unread = family.add("unread", 0..2);
    pipeline.command("reset", &["--to", "latest", "--yes"]).success();
    send(&b, 2..3);
    let later = family.add("later", 0..2);
    pipeline.run_to_end();

    let lists = [b, unread, later].map(|topic| redis.numbers(&topic.name));
    assert_eq!(lists, [vec![0, 0, 2], vec![], vec![0, 1]]);
}

#[test]
fn the_doctor_lists_the_matches_and_warns_of_none() {
    let (family, redis) = (Family::new(), Redis::start());
    let pipeline = family.pipeline(LISTING, &redis);
    pipeline.command("doctor", &[]).success().mentions(&["warn", "matches no topic"]);

    let (a, b, other) = (family.add("a", 7..8), family.add("b", 7..8), family.add("0", 0..0));

    let outcome = pipeline.command("doctor", &[]).success();
    outcome.mentions(&[&a.name, &b.name, r#"{"n":7}"#]).never_mentions(&other.name);
}

#[test]
fn a_matched_topic_s_dead_letter_is_listed_and_replayed() {
    let (family, redis) = (Family::new(), Redis::start());
    let (_other, topic) = (family.add("a", 0..1), family.add("b", 0..1));
    topic.send(json!({"n": 1, "padding": "x".repeat(2_000)}));
    let pipeline = family.pipeline(LISTING, &redis);
    pipeline.command("run", &["--until-end", "--set", "sources.events.max_record=1KiB"]).success();
    pipeline
        .command("dead-letters list", &[])
        .success()
        .mentions(&[&format!("{}/0", topic.name), "max_record"]);

    pipeline.command("dead-letters replay", &[]).success().mentions(&["replayed 1"]);

    assert_eq!(redis.numbers(&topic.name), [0, 1]);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
}
