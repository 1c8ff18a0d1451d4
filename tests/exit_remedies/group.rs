//! A consumer group that refuses the process, or puts it out.

use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::job::Job;
use super::message::Message;
use crate::support::*;

on_both_homes!(
    processes_that_share_an_instance_id_are_each_given_their_own,
    another_tool_in_the_group_is_avoided_or_stopped,
    a_session_that_the_broker_refuses_is_made_longer,
);

fn with_property(job: &Job, name: &str, value: &str) -> Etl {
    let overlay = unique("overlay") + ".yaml";
    job.pipeline.write(&overlay, format!("kafka: {{properties: {{{name}: {value:?}}}}}"));
    job.spawn("run", &["--overlay", &overlay])
}

fn processes_that_share_an_instance_id_are_each_given_their_own(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    let first = with_property(&job, "group.instance.id", "one");
    job.send();
    first.wait_eq("the total", job.sent(), || job.home.number("total"));
    let second = with_property(&job, "group.instance.id", "one");
    Message::of(first.finish(), 1, "kafka has put this process out of the group");

    let first = with_property(&job, "group.instance.id", "two");
    first.wait_for_state("running");
    job.send();
    first.wait_eq("the total", job.sent(), || job.home.number("total"));
    assert_eq!(job.kafka.members(&job.pipeline.name).len(), 2);
    second.stop();
    job.finish(first, &job.home);
}

/// A member of the pipeline's group that assigns partitions in another way.
fn other_tool(job: &Job) -> BaseConsumer {
    let tool: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", job.kafka.brokers())
        .set("group.id", &job.pipeline.name)
        .set("enable.auto.commit", "false")
        .set("partition.assignment.strategy", "range")
        .create()
        .unwrap();
    tool.subscribe(&[&job.tally.topic.name]).unwrap();
    eventually("the other tool to join", PATIENCE, || {
        tool.poll(millis(50));
        tool.assignment().unwrap().count() > 0
    });
    tool
}

fn another_tool_in_the_group_is_avoided_or_stopped(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    let tool = other_tool(&job);
    job.exits(1, "it refuses this process").mentions(&["another tool", "kafka.group"]);
    job.set("kafka.group", &unique("group"));
    job.goes_on();
    drop(tool);

    let mut job = Job::on(job.kafka, job.home, "");
    job.delete_totals();
    let tool = other_tool(&job);
    job.exits(1, "it refuses this process").mentions(&["stop it"]);
    drop(tool);
    job.wait_for_an_empty_group();
    job.goes_on();
}

fn a_session_that_the_broker_refuses_is_made_longer(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    let refused = with_property(&job, "session.timeout.ms", "400").finish();
    Message::of(refused, 1, "it refuses this process").mentions(&["session", "kafka.properties"]);

    job.send();
    job.finish(with_property(&job, "session.timeout.ms", "6000"), &job.home);
}
