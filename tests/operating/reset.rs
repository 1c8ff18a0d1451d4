//! `etl reset`

#![allow(unsafe_code, reason = "the question is asked only on a terminal, which the child must be given")]

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;

use super::*;

/// 2025-01-01T00:00:00Z, in ms.
const T0: i64 = 1_735_689_600_000;

/// Pushes `ID:COUNT`, so that the list shows both where reading began and what the state held.
const JOB: &str = r#"
    sources: [{name: events, topic: "${TOPIC}"}]
    stages:
      - name: number
        timeout: 5s
        key_by: "{{ user }}"
        lua:
          source: |
            function process(event, ctx)
              ctx.state.count = (ctx.state.count or 0) + 1
              return {id = event.id, count = ctx.state.count}
            end
    sinks: [{name: list, commands: [[RPUSH, seen, "{{ id }}:{{ count }}"]]}]
"#;

/// Sends the record `id`, dated that many minutes after [`T0`].
fn send(topic: &Topic, id: i64) {
    topic.send(Record::json(json!({"user": 7, "id": id})).time(T0 + id * 60_000));
}

/// A stopped pipeline that has read records 1 and 2, and has record 3 still before it.
fn stopped(redis: &impl Store) -> (Topic, Pipeline) {
    let topic = Kafka::shared().topic(1);
    let pipeline = Pipeline::new(JOB).between(&topic, redis);
    send(&topic, 1);
    send(&topic, 2);
    assert_eq!(next_run(&pipeline, redis), ["1:1", "2:2"]);
    send(&topic, 3);
    (topic, pipeline)
}

/// What one more run writes.
fn next_run(pipeline: &Pipeline, redis: &impl Store) -> Vec<String> {
    redis.run(&["DEL", "seen"]);
    pipeline.run_to_end();
    redis.list("seen")
}

#[test]
fn to_earliest_reads_everything_again_with_empty_state_and_warns_of_doubling() {
    let redis = Redis::start();
    let (topic, pipeline) = stopped(&redis);

    pipeline.command("reset", &["--to", "earliest", "--yes"]).success().mentions(&["sink list", "double"]);

    assert_eq!(redis.list("seen"), ["1:1", "2:2"], "what the sinks wrote stays");
    assert_eq!(topic.group_offsets(&pipeline.name), [Some(0)]);
    assert_eq!(next_run(&pipeline, &redis), ["1:1", "2:2", "3:3"]);
}

#[test]
fn to_latest_skips_the_backlog_and_misses_nothing_that_comes_after_the_reset() {
    let redis = Redis::start();
    let (topic, pipeline) = stopped(&redis);

    pipeline.command("reset", &["--to", "latest", "--yes"]).success().never_mentions("double");

    send(&topic, 4);
    assert_eq!(next_run(&pipeline, &redis), ["4:1"]);
}

#[test]
fn to_a_time_begins_with_the_first_record_at_or_after_it_on_a_cluster_too() {
    let cluster = Cluster::start();
    let (_topic, pipeline) = stopped(&cluster);

    pipeline.command("reset", &["--to", "2025-01-01T00:01:30Z", "--yes"]).success();

    assert_eq!(next_run(&pipeline, &cluster), ["2:1", "3:2"]);
}

#[test]
fn stage_clears_that_state_and_leaves_the_sources_where_they_are() {
    let redis = Redis::start();
    let (_topic, pipeline) = stopped(&redis);

    pipeline.spawn("reset", &["--stage", "number"], b"y\n").finish().success().mentions(&["[y/N]"]);

    assert_eq!(next_run(&pipeline, &redis), ["3:1"]);
}

#[test]
fn without_a_yes_or_with_bad_usage_nothing_is_changed() {
    let redis = Redis::start();
    let (_topic, pipeline) = stopped(&redis);

    for answer in [&b""[..], b"\n", b"no\n"] {
        let outcome = pipeline.spawn("reset", &["--to", "earliest"], answer).finish();
        outcome.exits(1).mentions(&[&pipeline.name, "[y/N]", "--yes"]);
    }
    for args in [&["-y"][..], &["-y", "--to", "yesterday"], &["-y", "--to", "latest", "--stage", "number"]] {
        pipeline.command("reset", args).exits(2);
    }

    assert_eq!(next_run(&pipeline, &redis), ["3:3"]);
}

#[test]
fn a_reset_is_refused_while_the_group_has_members() {
    let (tally, redis) = (Tally::new(1), Redis::start());
    let pipeline = versioned(&tally, &redis);
    let etl = pipeline.running();
    tally.pass(10, &etl, &redis);

    for args in [["--to", "earliest", "--yes"], ["--stage", "clean", "--yes"]] {
        pipeline.command("reset", &args).exits(1).mentions(&[&pipeline.name, "running", "stop"]);
    }

    tally.send(10);
    tally.finish(etl, &redis);
}

/// Starts `etl reset`, and waits for its question, which stands until the test writes to the pipe.
fn ask(pipeline: &Pipeline, topic: &Topic, redis: &Redis, args: &[&str]) -> (Etl, io::PipeWriter) {
    let (input, keyboard) = io::pipe().unwrap();
    let mut command = Etl::command();
    command.arg("reset").arg(pipeline.path(Pipeline::FILE)).args(args);
    command.env("NAME", &pipeline.name).env("TOPIC", &topic.name);
    command.env("BROKERS", &topic.brokers).env("REDIS_URL", redis.url());
    // SAFETY: `dup2` is a bare system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(move || match libc::dup2(input.as_raw_fd(), libc::STDIN_FILENO) {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        });
    }
    let reset = Etl::spawn(command, b"");
    reset.wait_for_log(&["[y/N]"]);
    (reset, keyboard)
}

#[test]
fn a_reset_is_refused_if_a_process_started_while_its_question_stood() {
    let redis = Redis::start();
    let (topic, pipeline) = stopped(&redis);
    let forms = [["--to", "earliest"], ["--stage", "number"]];
    let questions = forms.map(|args| ask(&pipeline, &topic, &redis, &args));
    let etl = pipeline.running();

    for (reset, mut keyboard) in questions {
        keyboard.write_all(b"y\n").unwrap();
        reset.finish().exits(1).mentions(&[&pipeline.name, "still has 1 running"]);
    }

    send(&topic, 4);
    etl.wait_eq("the records", ["1:1", "2:2", "3:3", "4:4"], || redis.list("seen"));
    etl.stop();
}

#[test]
fn a_reset_is_refused_while_an_outbox_is_undelivered_unless_it_is_forced() {
    let (tally, home, target) = (Tally::new(1), Redis::start(), Redis::start());
    let connections = r#"redis: {home: {url: "${REDIS_URL}"}, target: {url: "${TARGET}"}}"#;
    let pipeline = tally.pipeline(&home.url(), connections).env("TARGET", &target.url());
    let pipeline = pipeline.set("checkpoint.redis=home").set("sinks.tally.redis=target").short_session();
    let etl = pipeline.running();
    target.run(&["CONFIG", "SET", "maxmemory", "1"]);
    tally.send(10);
    etl.wait_for_stall(&["redis target"]);
    etl.kill();
    target.run(&["CONFIG", "SET", "maxmemory", "0"]);
    eventually("the group to be empty", PATIENCE, || Kafka::shared().members(&pipeline.name).is_empty());

    let refusal = pipeline.command("reset", &["--to", "latest", "--yes"]).exits(1);
    refusal.mentions(&[&tally.task(0), "outbox", "--force"]);

    pipeline.command("reset", &["--to", "latest", "--yes", "--force"]).success();
    pipeline.run_to_end();
    assert_eq!(target.number("total"), 0);
}
