//! What the process cannot get or hold: its port, descriptors, and a table that is too large.

#![allow(unsafe_code, reason = "it sets a limit between fork and exec")]

use std::io;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;

use super::job::Job;
use super::message::Message;
use crate::support::*;

on_both_homes!(
    a_port_that_is_taken_is_changed,
    a_limit_on_descriptors_is_raised,
    a_table_that_is_too_large_is_shrunk_or_becomes_a_lookup,
);

fn a_port_that_is_taken_is_changed(kind: HomeKind) {
    let (mut job, taken, free) = (Job::new(kind, ""), Port::reserve(), Port::reserve());
    let _holder = TcpListener::bind(taken.address()).unwrap();
    job.set("http.listen", &taken.address());
    job.exits(1, "cannot listen on …").mentions(&[&taken.address(), "http.listen"]);

    job.set("http.listen", &free.address());
    job.send();
    let etl = job.running();
    assert_eq!(etl.address(), free.address());
    job.finish(etl, &job.home);
}

fn start_with_descriptors(job: &Job, count: libc::rlim_t) -> Etl {
    let (mut command, topic) = (Etl::command(), &job.tally.topic);
    command.arg("run").arg(job.pipeline.path(Pipeline::FILE));
    command.env("NAME", &job.pipeline.name).env("REDIS_URL", job.home.url());
    command.env("TOPIC", &topic.name).env("BROKERS", &topic.brokers);
    let limit = libc::rlimit { rlim_cur: count, rlim_max: count };
    // SAFETY: `setrlimit` is a bare system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_NOFILE, &limit) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        });
    }
    Etl::spawn(command, b"")
}

fn a_limit_on_descriptors_is_raised(kind: HomeKind) {
    let mut job = Job::new(kind, "");
    // The fewest descriptors with which it gets past its HTTP port are too few for the rest.
    let mut outcomes = (4..).map(|count| start_with_descriptors(&job, count).finish());
    let outcome = outcomes.find(|outcome| !outcome.stderr.contains("cannot listen on")).unwrap();
    Message::of(outcome, 1, "cannot start …").mentions(&["too many open files"]);

    job.send();
    job.finish(start_with_descriptors(&job, 1024), &job.home);
}

/// Both pass a record on only if they find the row `last`.
const TABLE: &str = r#"
    tables: {rules: {topic: "${NAME}-rules"}}
    stages:
      - name: find
        timeout: 5s
        lua: {source: "function process(event, ctx) return ctx.tables.rules.last and event end"}
"#;
const LOOKUP: &str = r#"stages: [{name: find, lookup: {get: "rules:last", into: rule, on_miss: drop}}]"#;

fn a_table_that_is_too_large_is_shrunk_or_becomes_a_lookup(kind: HomeKind) {
    const ROWS: i64 = 300;
    let mut job = Job::new(kind, TABLE);
    let rules = job.kafka.topic_named(&format!("{}-rules", job.pipeline.name));
    rules.create(1, &[]);
    let row = Record::raw(format!(r#"{{"text": "{}"}}"#, "x".repeat(950_000)));
    rules.send_with(&[("compression.type", "lz4")], (0..ROWS).map(|key| row.clone().key(key.to_string())));
    rules.send(Record::json(json!({})).key("last"));
    job.exits(1, "table …:").mentions(&["table rules:", "256MiB", "lookup"]);

    job.rewrite(LOOKUP);
    job.home.run(&["SET", "rules:last", "{}"]);
    job.goes_on();

    job.rewrite(TABLE);
    rules.delete_records_before(0, ROWS - 1);
    job.goes_on();
}
