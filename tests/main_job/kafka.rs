//! What a real broker does: compression, transactions, retention and topics made anew.

use super::*;

#[test]
fn gzip_snappy_lz4_and_zstd_are_all_read() {
    let tally = Tally::new(1);
    for (first, codec) in (0..).step_by(200).zip(["gzip", "snappy", "lz4", "zstd"]) {
        // A batch that compression would not shrink is sent plain, so the records are padded.
        let records = (first..first + 200).map(|n| json!({"n": n, "padding": "x".repeat(200)}));
        tally.topic.send_with(&[("compression.type", codec)], records);
    }
    tally.pipeline.run_to_end();
    Tally { sent: 800, ..tally }.assert_exact();
}

#[test]
fn an_aborted_transaction_at_the_end_is_neither_written_nor_lag_nor_a_stall() {
    let tally = Tally::new(1).with(|job| job.set("kafka.timeout=3s"));
    tally.topic.begin((0..3).map(numbered)).commit();
    tally.topic.begin((10..13).map(numbered)).abort();
    eventually_eq("the log with both markers", PATIENCE, 0..8, || tally.topic.offsets(0));

    tally.pipeline.run_to_end();
    assert_eq!(tally.redis.numbers("seen:0"), [0, 1, 2]);

    let etl = tally.pipeline.running();
    tally.topic.begin([numbered(3)]).commit();
    tally.topic.begin([numbered(14)]).abort();
    etl.wait_eq("the end of the log", 12, || etl.status()["tasks"][0]["end"].clone());
    etl.wait_eq("the lag", 0, || etl.status()["lag"].clone());
    throughout("no stall", secs(5), || etl.stalls().is_empty());
    assert_eq!(tally.redis.numbers("seen:0"), [0, 1, 2, 3]);
}

#[test]
fn a_topic_made_anew_between_runs_ends_the_next_with_the_reset_command() {
    let mut tally = Tally::new(1);
    tally.send(3);
    tally.pipeline.run_to_end();
    tally.topic.delete();
    tally.topic.create(1, &[]);
    // The old offset exists in the new topic too, so only the topic's identity gives it away.
    tally.send(10);

    tally.pipeline.command("run", &[]).exits(1).mentions(&[&tally.topic.name, "etl reset"]);
    assert_eq!(tally.count(), 3);
}

#[test]
fn a_topic_made_anew_under_a_running_process_ends_it_with_the_reset_command() {
    let mut tally = Tally::new(1);
    tally.send(3);
    let etl = tally.pipeline.start();
    tally.catch_up(&etl);
    tally.topic.delete();
    tally.topic.create(1, &[]);
    tally.send(1);

    etl.finish().exits(1).mentions(&[&tally.topic.name, "etl reset"]);
    assert_eq!(tally.count(), 3);
}

#[test]
fn a_gap_in_the_log_ends_the_run_and_on_gap_resume_goes_on_with_the_count_lost() {
    let mut tally = Tally::new(1);
    tally.send(10);
    tally.pipeline.run_to_end();
    tally.send(42);
    tally.topic.delete_records_before(0, 50);

    let task = format!("{}/0", tally.topic.name);
    tally.pipeline.command("run", &[]).exits(1).mentions(&[&task, "on_gap"]);
    assert_eq!(tally.count(), 10);

    let tally = tally.with(|job| job.set("sources.events.on_gap=resume"));
    let etl = tally.pipeline.start();
    etl.wait_for_log(&["warn", &task, " 40 "]);
    etl.wait_eq("the list", (0..10).chain(50..52).collect::<Vec<_>>(), || tally.redis.numbers("seen:0"));
}

#[test]
fn a_first_run_on_a_log_that_starts_late_meets_no_gap() {
    let mut tally = Tally::new(1);
    tally.send(52);
    tally.topic.delete_records_before(0, 50);
    tally.pipeline.run_to_end();
    assert_eq!(tally.redis.numbers("seen:0"), [50, 51]);
}

#[test]
fn a_record_just_past_the_end_is_still_read_when_a_later_process_moves_the_end() {
    let tally = Tally::new(2).with(|job| job.set("dead_letters.max_consecutive=1"));
    let (topic, redis, pipeline) = (&tally.topic, &tally.redis, &tally.pipeline);
    // It holds the next process up between fixing its ends and reading.
    let frozen = pipeline.running();
    frozen.signal(Signal::Stop);
    topic.begin([numbered(0).partition(0)]).commit();
    eventually_eq("the log with its marker", PATIENCE, 0..2, || topic.offsets(0));
    // This partition never reaches its end, so the run goes on.
    topic.send_all(["{", "{"].map(|text| Record::raw(text).partition(1)));

    let etl = pipeline.spawn("run", &["--until-end"], b"");
    let notes = format!("etl:{}:pipeline", pipeline.name);
    etl.wait_until("the ends to be fixed", || redis.query(&["HEXISTS", &notes, "ends"]));
    topic.send_all([1, 2].map(|n| numbered(n).partition(0)));
    etl.wait_eq("the list", [0], || redis.numbers("seen:0"));
    redis.run(&["HSET", &notes, "ends", &format!("{}/0=4", topic.name)]);

    etl.wait_eq("the list", [0, 1, 2], || redis.numbers("seen:0"));
}
