//! A topic table neither floods the log with what it cannot read, nor leaves clients behind on a reload.

use std::fs;

use crate::support::*;

/// Writes the `verdict` of the row that a record names, or `none`.
const JOB: &str = r#"
    tables: {rules: {topic: RULES}}
    sources: [{name: events, topic: "${TOPIC}"}]
    stages:
      - name: judge
        lua:
          source: |
            function process(event, ctx)
              local row = ctx.tables.rules[event.ip]
              return {verdict = row and row.verdict or "none"}
            end
    sinks: [{name: verdicts, commands: [[SET, verdict, "{{ verdict }}"]]}]
"#;

struct Job {
    events: Topic,
    rules: Topic,
    redis: Redis,
    pipeline: Pipeline,
}

impl Job {
    /// With these records in the table's topic, and one event about `a`.
    fn new(rows: impl IntoIterator<Item = Record>) -> Job {
        let (events, rules, redis) = (Kafka::shared().topic(1), Kafka::shared().topic(1), Redis::start());
        let pipeline = Pipeline::new(&JOB.replace("RULES", &rules.name)).between(&events, &redis);
        rules.send_all(rows);
        events.send(json!({"ip": "a"}));
        Job { events, rules, redis, pipeline }
    }

    /// Asks about `a` until the answer is `verdict`.
    #[track_caller]
    fn wait_for_verdict(&self, etl: &Etl, verdict: &str) {
        etl.wait_until(&format!("the verdict {verdict}"), || {
            self.events.send(json!({"ip": "a"}));
            self.redis.get("verdict").as_deref() == Some(verdict)
        });
    }

    #[track_caller]
    fn assert_start_fails(&self, cause: &str) {
        let outcome = self.pipeline.command("run", &["--until-end"]);

        assert!(outcome.stderr.lines().count() < 20, "{} lines of log", outcome.stderr.lines().count());
        let outcome = outcome.exits(1);
        assert_mentions(last_words(&outcome, "none of its"), &["rules", cause]);
        assert_eq!(self.redis.get("verdict"), None);
    }
}

fn rule(verdict: &str) -> Record {
    Record::json(json!({"verdict": verdict})).key("a")
}

fn keyless(count: usize) -> impl Iterator<Item = Record> {
    (0..count).map(|_| Record::json(json!({"verdict": "deny"})))
}

fn not_json(count: usize) -> impl Iterator<Item = Record> {
    (0..count).map(|n| Record::raw("{oops").key(n.to_string()))
}

#[test]
fn many_unreadable_records_are_one_line_with_their_count_and_the_first_cause() {
    let job = Job::new(keyless(400).chain([rule("allow")]).chain(not_json(377)));

    let log = job.pipeline.run_to_end().stderr;

    let lines: Vec<&str> = log.lines().filter(|line| line.contains("skipped")).collect();
    assert_eq!(lines.len(), 1, "the lines about skipped records");
    assert_mentions(lines[0], &["rules", "777", "has no key"]);
    assert_eq!(job.redis.get("verdict").as_deref(), Some("allow"));
}

#[test]
fn a_table_whose_records_all_lack_a_key_fails_the_start() {
    Job::new(keyless(500)).assert_start_fails("has no key");
}

#[test]
fn a_table_whose_records_are_all_framed_fails_the_start_and_names_the_schema_registry() {
    let framed = |n: i32| Record::raw(*b"\0\0\0\0\x07{\"verdict\":\"deny\"}").key(n.to_string());

    Job::new((0..500).map(framed)).assert_start_fails("schema-registry");
}

on_both_homes!(a_table_of_which_nothing_can_be_read_starts_once_it_names_the_right_topic);

fn a_table_of_which_nothing_can_be_read_starts_once_it_names_the_right_topic(kind: HomeKind) {
    let (job, home, right) = (Job::new(keyless(5)), kind.start(), Kafka::shared().topic(1));
    right.send(rule("allow"));
    let pipeline = job.pipeline.env("REDIS_URL", &home.url());
    pipeline.command("run", &["--until-end"]).exits(1).mentions(&["none of its", "the right topic"]);

    pipeline.set(&format!("tables.rules.topic={}", right.name)).run_to_end();

    assert_eq!(home.get("verdict").as_deref(), Some("allow"));
}

#[test]
fn a_table_with_no_records_or_whose_rows_were_all_removed_still_starts() {
    for rows in [vec![], vec![rule("deny"), Record::tombstone("a")]] {
        let job = Job::new(rows);

        job.pipeline.run_to_end().never_mentions("skipped");

        assert_eq!(job.redis.get("verdict").as_deref(), Some("none"));
    }
}

#[test]
fn unreadable_records_that_come_later_are_a_few_lines_and_end_nothing() {
    let job = Job::new([]);
    let etl = job.pipeline.running();

    for _ in 0..20 {
        job.rules.send_all(not_json(50));
    }
    job.rules.send(rule("allow"));

    job.wait_for_verdict(&etl, "allow");
    etl.wait_for_log(&["rules", "skipped", "JSON"]);
    let lines = etl.stop().stderr.matches("skipped").count();
    assert!(lines < 10, "{lines} lines about skipped records");
}

#[test]
fn reloads_that_change_a_tables_topic_leave_no_threads_or_descriptors_behind() {
    const RELOADS: u64 = 12;
    let (job, other) = (Job::new([rule("first")]), Kafka::shared().topic(1));
    other.send(rule("second"));
    let etl = job.pipeline.running();
    let switch_there_and_back = || {
        for (topic, verdict) in [(&other, "second"), (&job.rules, "first")] {
            job.pipeline.rewrite(&JOB.replace("RULES", &topic.name));
            etl.signal(Signal::Hangup);
            job.wait_for_verdict(&etl, verdict);
        }
    };
    let threads = || etl.figure("Threads");
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", etl.id())).unwrap().count() as u64;
    switch_there_and_back();
    let (threads_before, descriptors_before) = (threads(), descriptors());

    (0..RELOADS / 2).for_each(|_| switch_there_and_back());

    // A client has several of each, and the pools may have grown by a few.
    etl.wait_until("the threads of the old clients to end", || threads() < threads_before + RELOADS);
    etl.wait_until("their descriptors to be closed", || descriptors() < descriptors_before + RELOADS);
    etl.stop();
}
