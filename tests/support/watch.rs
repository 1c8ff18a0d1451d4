//! What an operator sees of a process, and how soon.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{Etl, Outcome, Value, eventually_eq, millis, secs, throughout};

/// How long after its timeout a stall may still be unnamed.
const PROMISE: Duration = secs(1);

/// Added where the test's own clock measures, which also counts a loaded machine's delays.
const SLACK: Duration = secs(5);

/// The most that a test allows for something that is due after `timeout`.
pub fn allowance(timeout: Duration) -> Duration {
    timeout + PROMISE + SLACK
}

/// Waits for a stall that mentions `facts`, whose cause is already in place, and checks that it came in time.
///
/// The tight bound is on the stall's own age, so a slow test cannot fail it: at the last look that showed none or,
/// if the first look already showed it, at its line in the log.
#[track_caller]
pub fn named_within(etl: &Etl, timeout: Duration, facts: &[&str]) -> Value {
    let start = Instant::now();
    let mut last_clear = None;
    let first = etl.wait_some("a stall", allowance(timeout), || {
        let asked = Timestamp::now();
        let stall = etl.stalls().into_iter().next();
        if stall.is_none() {
            last_clear = Some(asked);
        }
        stall
    });
    let began = Timestamp::now() - millis(first["for_ms"].as_u64().expect("`for_ms`"));
    let unnamed_at = last_clear.unwrap_or_else(|| logged_at(etl, &first));
    assert!(unnamed_at <= began + timeout + PROMISE, "still unnamed after {:#}: {first}", unnamed_at - began);
    let stall = etl.wait_for_stall(facts);
    assert!(start.elapsed() <= allowance(timeout), "named only after {:?}: {stall}", start.elapsed());
    stall
}

/// When the log last announced this stall or, where it has no line of its own, the one that it follows from.
#[track_caller]
fn logged_at(etl: &Etl, stall: &Value) -> Timestamp {
    let field = |name: &str| stall[name].as_str().expect("a text");
    let (cause, stage) =
        (field("waiting_on").trim_start_matches("pool of "), format!("stage {}", field("stage")));
    let line = etl.wait_some("the stall's line in the log", SLACK, || {
        let lines = log_lines(etl, "stalled:").into_iter().filter(|line| line.contains(cause));
        lines.max_by_key(|line| line.contains(&stage))
    });
    let time = line.split([' ', '"']).find_map(|word| word.parse().ok());
    time.unwrap_or_else(|| panic!("expected a time in: {line}"))
}

/// The cause is gone. There is time for a doomed attempt of 1 s, the longest backoff, and connecting anew.
#[track_caller]
pub fn recovers(etl: &Etl) {
    recovers_within(etl, secs(3));
}

#[track_caller]
pub fn recovers_within(etl: &Etl, limit: Duration) {
    eventually_eq("the stalls", limit + SLACK, Vec::<Value>::new(), || etl.stalls());
    eventually_eq("the status of /ready", SLACK, 200, || etl.get("/ready").0);
}

/// Neither the counter nor the log knows of any stall since the start.
#[track_caller]
pub fn assert_never_stalled(etl: &Etl) {
    assert_eq!(log_lines(etl, "stalled:"), Vec::<String>::new());
    assert_eq!(metric(etl, "etl_stalls_begun_total", &[]), 0.0);
}

/// Checks that the process stays ready for all of `period`.
#[track_caller]
pub fn stays_ready(etl: &Etl, period: Duration) {
    throughout("/ready to answer 200", period, || etl.get("/ready").0 == 200);
}

pub fn log_lines(etl: &Etl, needle: &str) -> Vec<String> {
    etl.log().lines().filter(|line| line.contains(needle)).map(str::to_owned).collect()
}

/// The log from the last line that holds `needle`: the parting message, without the stalls before it.
#[track_caller]
pub fn last_words<'a>(outcome: &'a Outcome, needle: &str) -> &'a str {
    let log = &outcome.stderr;
    let Some(found) = log.rfind(needle) else { panic!("expected a mention of {needle:?} in:\n{log}") };
    &log[log[..found].rfind('\n').map_or(0, |end| end + 1)..]
}

/// One of the lists in `/status`.
#[track_caller]
pub fn listed(etl: &Etl, list: &str) -> Vec<Value> {
    etl.status()[list].as_array().unwrap_or_else(|| panic!("/status lacks `{list}`")).clone()
}

/// The entry of a list in `/status` whose `field` is `name`.
#[track_caller]
pub fn entry(etl: &Etl, list: &str, field: &str, name: &str) -> Value {
    let found = listed(etl, list).into_iter().find(|entry| entry[field] == name);
    found.unwrap_or_else(|| panic!("`{list}` in /status lacks {name}"))
}

/// A figure of the pool of the Redis connection `main`.
#[track_caller]
pub fn pool_figure(etl: &Etl, figure: &str) -> u64 {
    entry(etl, "pools", "redis", "main")[figure].as_u64().expect("a count")
}

#[track_caller]
pub fn epoch(etl: &Etl, task: &str) -> u64 {
    entry(etl, "tasks", "task", task)["epoch"].as_u64().expect("an epoch")
}

/// The sum of a metric's samples that carry all of `labels`, of which there must be one.
#[track_caller]
pub fn metric(etl: &Etl, name: &str, labels: &[(&str, &str)]) -> f64 {
    let (_, text) = etl.get("/metrics");
    let samples: Vec<f64> = text
        .lines()
        .filter(|line| line.split(['{', ' ']).next() == Some(name))
        .filter(|line| labels.iter().all(|(label, value)| line.contains(&format!("{label}=\"{value}\""))))
        .map(|line| line.rsplit_once(' ').and_then(|(_, value)| value.parse().ok()).expect("a number"))
        .collect();
    assert!(!samples.is_empty(), "no sample of {name} with {labels:?} in:\n{text}");
    samples.iter().sum()
}
