//! Other processes, and the consumer group, are in the way.

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::job::*;
use super::kafka::guarded;
use crate::support::*;

on_both_homes!(
    the_session_of_a_killed_member_is_waited_out,
    the_read_acl_of_the_group_is_granted,
    another_tool_is_taken_out_of_the_group,
    a_checkpoint_that_was_claimed_once_needs_nothing,
    one_of_two_groups_with_one_name_is_renamed,
    every_member_is_given_the_same_flags,
);

/// A start needs more time than a test should wait for a rebalance, so the limit is lowered afterwards.
const PATIENT: &str = "runtime: {startup_timeout: 30s}";

fn lose_patience(job: &Job, etl: &Etl) {
    job.edit("startup_timeout: 30s", "startup_timeout: 1s");
    reload(etl);
    job.edit("startup_timeout: 1s", "startup_timeout: 30s");
}

/// Freezes the process until it is out of its group, which must have no other member.
fn freeze_out(kafka: &Kafka, job: &Job, etl: &Etl) {
    etl.signal(Signal::Stop);
    eventually_eq("the members", PATIENCE, 0, || kafka.members(&job.pipeline.name).len());
}

fn the_session_of_a_killed_member_is_waited_out(kind: HomeKind) {
    let job = Job::new(kind, PATIENT);
    let etl = job.flowing();
    lose_patience(&job, &etl);

    freeze_out(Kafka::shared(), &job, &etl);
    let job = job.env("SESSION_TIMEOUT_MS", "6000");
    job.flowing().kill();
    etl.signal(Signal::Continue);
    job.tally.send(10);
    etl.wait_for_log(&["stalled: consumer group", "no assignment within 1s"]);

    job.finish(etl);
}

fn the_read_acl_of_the_group_is_granted(kind: HomeKind) {
    let job = guarded(kind, PATIENT);
    let (etl, acl) = (job.flowing(), Kafka::guarded().group_acl(&job.pipeline.name));
    lose_patience(&job, &etl);

    acl.deny("Read");
    job.stalls(&etl, "consumer group", "Read on the group");

    acl.grant("Read");
    job.finish(etl);
}

fn another_tool_is_taken_out_of_the_group(kind: HomeKind) {
    let job = Job::new(kind, PATIENT);
    let etl = job.flowing();
    lose_patience(&job, &etl);

    freeze_out(Kafka::shared(), &job, &etl);
    let tool: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", &job.tally.topic.brokers)
        .set("group.id", &job.pipeline.name)
        .set("enable.auto.commit", "false")
        .create()
        .unwrap();
    tool.subscribe(&[&job.tally.topic.name]).unwrap();
    eventually("the tool to join", PATIENCE, || {
        tool.poll(millis(50));
        tool.assignment().unwrap().count() > 0
    });
    etl.signal(Signal::Continue);
    job.stalls(&etl, "consumer group", "another tool");

    drop(tool);
    job.finish(etl);
}

/// The claim comes from another group, since a member would race with the news that it was put out.
fn a_checkpoint_that_was_claimed_once_needs_nothing(kind: HomeKind) {
    let job = Job::new(kind, "").env("SESSION_TIMEOUT_MS", "45000");
    let etl = job.flowing();

    etl.signal(Signal::Stop);
    job.tally.send(10);
    let group = format!("kafka.group={}", unique("other"));
    job.pipeline.command("run", &["--until-end", "--set", &group]).success();
    etl.signal(Signal::Continue);
    etl.wait_for_log(&["stalled: the checkpoint of", "another process has claimed it"]);

    job.finish(etl);
}

fn one_of_two_groups_with_one_name_is_renamed(kind: HomeKind) {
    let job = Job::new(kind, "");
    let etl = job.flowing();
    let other = job.pipeline.spawn("run", &["--set", &format!("kafka.group={}", unique("other"))], b"");
    job.stalls(&etl, "the checkpoint of", "another process has claimed it");
    stall(&other, "the checkpoint of", "another process has claimed it");

    stop_stalled(other);
    let (name, sink) = (format!("name={}", unique("renamed")), "sinks.tally.commands=[[INCR, copies]]");
    let other = job.pipeline.spawn("run", &["--set", &name, "--set", sink], b"");
    job.finish(etl);
    other.wait_eq("the copies", 30, || job.store().number("copies"));
    assert_never_stalled(&other);
}

fn every_member_is_given_the_same_flags(kind: HomeKind) {
    const FLAGS: [&str; 2] = ["--until-end", "--close-windows"];
    let yaml = r#"
        runtime: {startup_timeout: 8s}
        checkpoint: {deadline: 3s}
        redis:
          main: {url: "${REDIS_URL}", pool: {acquire_timeout: 500ms}}
        stages:
          - name: daily
            timeout: 500ms
            key_by: "{{ @partition }}"
            repartition: false
            window: {session: 1d, aggregate: {records: count}}
        sinks:
          - {name: closed, timeout: 2s, commands: [[INCRBY, closed, "{{ records }}"]]}
    "#;
    let job = Job::new(kind, yaml).set("sinks.tally.from=events").set("sinks.tally.timeout=2s");
    let endless = job.flowing();
    let ending = job.pipeline.spawn("run", &FLAGS, b"");
    stall(&ending, "the process that has", "it has not committed up to the end");

    endless.stop();
    job.pipeline.command("run", &FLAGS).success();
    ending.finish().success();
    assert_eq!((job.store().number("total"), job.store().number("closed")), (10, 10));
}
