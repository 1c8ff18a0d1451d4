//! Records that end the process under `on_error: exit`, and dead letters that stop a replay.

use super::job::Job;
use super::message::Message;
use crate::support::*;

on_both_homes!(
    a_failing_script_is_fixed_or_its_record_becomes_a_dead_letter,
    a_rejected_write_is_replayed_once_its_cause_is_fixed,
    letters_of_a_topic_that_is_no_longer_read_are_purged_and_the_rest_replayed,
    an_unreadable_letter_is_purged_alone_and_the_rest_replayed,
);

const CLEAN: &str = "stages: [{name: clean, timeout: 5s, lua: {file: clean.lua}}]";

/// Has the stage `clean` fail on the record of this number, and on no other.
fn fail_on(job: &Job, number: Option<i64>) {
    let check = number.map_or(String::new(), |number| format!("assert(event.n ~= {number}, 'unlucky')"));
    job.pipeline.write("clean.lua", format!("function process(event) {check} return event end"));
}

fn a_failing_script_is_fixed_or_its_record_becomes_a_dead_letter(kind: HomeKind) {
    let mut job = Job::new(kind, CLEAN);
    job.set("stages.clean.on_error", "exit");
    job.send();
    fail_on(&job, Some(3));
    job.exits(1, "as on_error says").mentions(&["clean.lua:1", "unlucky", "offset 2"]);
    fail_on(&job, None);
    job.goes_on();

    let unlucky = *job.send().end();
    fail_on(&job, Some(unlucky));
    job.exits(1, "as on_error says");
    job.set("stages.clean.on_error", "dead_letter");
    job.give_up(unlucky..=unlucky);
    job.goes_on();
    let offsets: Vec<i64> =
        job.home.dead_letters(&job.pipeline.name).iter().map(|dead| dead.offset).collect();
    assert_eq!(offsets, [unlucky - 1]);
}

fn a_rejected_write_is_replayed_once_its_cause_is_fixed(kind: HomeKind) {
    let yaml = r#"
        sinks:
          - {name: each, on_error: exit, commands: [[INCR, "each:{{ n }}"]]}
    "#;
    let mut job = Job::new(kind, yaml);
    job.home.run(&["RPUSH", "each:3", "no counter"]);
    job.send();
    job.exits(1, "as on_error says").mentions(&["WRONGTYPE", "dead letter"]);

    job.home.run(&["DEL", "each:3"]);
    job.goes_on();
    job.command("dead-letters replay", &[]).success();
    let counts: Vec<i64> = (1..=job.sent()).map(|n| job.home.number(&format!("each:{n}"))).collect();
    assert_eq!(counts, vec![1; job.sent() as usize]);
}

/// Makes a dead letter of the last record of a batch, and mends the script.
fn leave_a_good_letter(job: &mut Job) {
    let last = *job.send().end();
    fail_on(job, Some(last));
    job.command("run", &["--until-end"]).success();
    assert_eq!(job.home.number("total"), last - 1);
    fail_on(job, None);
}

#[track_caller]
fn refused_replay(job: &Job) -> Message {
    Message::of(job.command("dead-letters replay", &[]), 1, "nothing was replayed")
}

#[track_caller]
fn assert_replays(job: &mut Job) {
    job.command("dead-letters replay", &[]).success().mentions(&["replayed 1 dead letter"]);
    assert_eq!(job.home.dead_letters(&job.pipeline.name), []);
    job.goes_on();
}

fn letters_of_a_topic_that_is_no_longer_read_are_purged_and_the_rest_replayed(kind: HomeKind) {
    let sources = r#"sources: [{name: events, topic: "${TOPIC}"}, {name: old, topic: "${NAME}-old"}]"#;
    let mut job = Job::new(kind, &format!("{sources}\n{CLEAN}"));
    let old = job.kafka.topic_named(&format!("{}-old", job.pipeline.name));
    old.create(1, &[]);
    old.send(Record::raw("{"));
    leave_a_good_letter(&mut job);
    job.rewrite(CLEAN);

    let message = refused_replay(&job).mentions(&[&old.name, "purge", "--stage"]);
    job.command("dead-letters purge", &["--stage", message.between("of stage ", " ")]).success();
    assert_replays(&mut job);
}

/// `--stage` cannot pick an entry that is unreadable, so the message has to say what does.
fn an_unreadable_letter_is_purged_alone_and_the_rest_replayed(kind: HomeKind) {
    let mut job = Job::new(kind, CLEAN);
    leave_a_good_letter(&mut job);
    let id: String = job.home.query(&["XADD", &format!("etl:{}:dead", job.pipeline.name), "*", "stray", "1"]);

    job.follow(&refused_replay(&job).mentions(&[&id, "unreadable"]));
    assert_replays(&mut job);
}
