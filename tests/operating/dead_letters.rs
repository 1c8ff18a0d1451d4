//! `etl dead-letters list` and `purge`.

use super::*;

/// A finished run that has left offset 0 dead in the source, and offsets 2 and 3 in the script.
fn with_dead_letters(redis: &impl Store) -> (Tally, Pipeline) {
    let tally = Tally::new(1);
    let pipeline =
        versioned(&tally, redis).file("clean.lua", &script(1, "assert(event.n == 1, 'not wanted')"));
    tally.topic.send(Record::raw("{oops\u{1b}[2J"));
    tally.send(3);
    pipeline.run_to_end();
    (tally, pipeline)
}

fn listed(pipeline: &Pipeline, args: &[&str]) -> Vec<Value> {
    pipeline.command("dead-letters list", &[&["--json"], args].concat()).success().json_lines()
}

fn offsets(letters: &[Value]) -> Vec<i64> {
    letters.iter().map(|letter| letter["offset"].as_i64().expect("an offset")).collect()
}

#[test]
fn list_gives_each_origin_and_cause_oldest_first_and_removes_nothing() {
    let redis = Redis::start();
    let (tally, pipeline) = with_dead_letters(&redis);

    let letters = listed(&pipeline, &[]);
    assert_eq!(offsets(&letters), [0, 2, 3]);
    for (letter, (stage, cause)) in letters.iter().zip([("events", "JSON"), ("clean", "not wanted")]) {
        assert!(letter["stage"] == stage && letter["topic"] == *tally.topic.name, "{letter}");
        assert_eq!(letter["partition"], 0);
        assert_mentions(letter["error"].as_str().expect("an error"), &[cause]);
    }
    assert_eq!(offsets(&listed(&pipeline, &["--stage", "clean", "--limit", "1"])), [2]);

    let text = pipeline.command("dead-letters list", &[]).success().never_mentions("\u{1b}");
    text.mentions(&["stage clean", &tally.task(0), "offset 3", "clean.lua:2", "{oops", "3 dead letters"]);
    assert_eq!(redis.dead_letters(&pipeline.name).len(), 3);
}

fn purge_asks_first_and_removes_only_what_was_chosen(redis: &impl Store) {
    let (_tally, pipeline) = with_dead_letters(redis);
    let purge = |args: &[&str], answer: &[u8]| pipeline.spawn("dead-letters purge", args, answer).finish();

    purge(&[], b"").exits(1).mentions(&["3 dead letters", "--yes"]);
    purge(&[], b"n\n").exits(1);
    assert_eq!(offsets(&listed(&pipeline, &[])), [0, 2, 3]);

    purge(&["--stage", "clean"], b"y\n").success().mentions(&["purged 2"]);
    assert_eq!(offsets(&listed(&pipeline, &[])), [0]);

    purge(&["--yes"], b"").success().mentions(&["purged 1"]);
    assert_eq!(redis.dead_letters(&pipeline.name), []);
    assert_eq!(redis.number("total"), 1);
}

#[test]
fn purge_asks_first_and_removes_only_what_was_chosen_on_one_server() {
    purge_asks_first_and_removes_only_what_was_chosen(&Redis::start());
}

#[test]
fn purge_asks_first_and_removes_only_what_was_chosen_on_a_cluster() {
    purge_asks_first_and_removes_only_what_was_chosen(&Cluster::start());
}

#[test]
fn a_redis_that_is_down_is_named_and_not_taken_for_an_empty_stream() {
    let pipeline = Pipeline::new(
        r#"
        sources: [{name: events, topic: events}]
        sinks: [{name: count, commands: [[INCR, total]]}]
        "#,
    );
    for action in ["list", "replay", "purge"] {
        pipeline
            .command(&format!("dead-letters {action}"), &[])
            .exits(1)
            .mentions(&["redis main", "refused"]);
    }
}
