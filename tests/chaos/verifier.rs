//! The second promise. From the input topic alone, and with none of the product's code, this works out
//! what the sinks must hold.
//!
//! The one thing allowed for is a message that the Kafka sink repeats under the same `etl-id`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Deserialize;

use super::job::{Job, PARTITIONS, WINDOW_MS, profile_weight};
use crate::support::*;

#[derive(Deserialize)]
struct Event {
    n: i64,
    ts: i64,
    user: i64,
    page: String,
    visit: i64,
}

impl Event {
    fn weight(&self) -> i64 {
        profile_weight(self.user).unwrap_or(1)
    }
}

#[derive(Default)]
pub struct Findings {
    records: usize,
    /// One line for each output.
    checked: Vec<String>,
    allowed_repeats: usize,
    violations: Vec<String>,
}

pub fn verify(job: &Job) -> Findings {
    let read = |record: Consumed| {
        (i64::from(record.partition), serde_json::from_value::<Event>(record.json()).expect("an event"))
    };
    let input: Vec<(i64, Event)> = job.input.records().into_iter().map(read).collect();
    assert_eq!(input.len() as i64, job.sent(), "the test's own input");
    let events = || input.iter().map(|(_, event)| event);
    let mut findings = Findings { records: input.len(), ..Findings::default() };

    for partition in 0..PARTITIONS {
        let key = format!("seen:{partition}");
        let expected = input.iter().filter(|(of, _)| *of == partition).map(|(_, event)| event.n.to_string());
        let (expected, found): (Vec<String>, _) = (expected.collect(), job.redis.list(&key));
        if found != expected {
            findings.violations.push(format!("{key} is not the partition's records in their order"));
        }
        findings.compare(&format!("list {key}"), expected, found);
    }

    let weights = totals(events(), |event| format!("weight:{}", event.user));
    let weights = weights.into_iter().map(|(key, (_, weight))| (key, weight));
    let counts = ["counted", "windowed", "visited"].map(|key| (key.to_owned(), input.len() as i64));
    let counters: Vec<(String, i64)> = weights.chain(counts).collect();
    findings.compare(
        "counters",
        counters.iter().map(|(key, total)| format!("{key} {total}")).collect(),
        counters.iter().map(|(key, _)| format!("{key} {}", job.redis.number(key))).collect(),
    );

    let lines = |totals: BTreeMap<String, (i64, i64)>| {
        totals.into_iter().map(|(group, (views, weight))| format!("{group} {views} {weight}")).collect()
    };
    let windows = totals(events(), |event| format!("{} {}", event.page, event.ts - event.ts % WINDOW_MS));
    findings.compare("windows", lines(windows), job.redis.list("pages"));
    let visits = totals(events(), |event| event.visit.to_string());
    findings.compare("timers", lines(visits), job.redis.list("visits"));

    let logged = events().map(|event| format!("{}|{}", event.n, event.weight())).collect();
    findings.compare("inserted rows", logged, job.database.rows("select n, weight from log"));
    let pages = totals(events(), |event| event.page.clone());
    let pages = pages.into_iter().map(|(page, (views, _))| format!("{page}|{views}")).collect();
    findings.compare("upserted totals", pages, job.database.rows("select page, views from pages"));

    let copies = job.copies.records();
    let distinct: BTreeSet<_> = copies
        .iter()
        .map(|copy| (&copy.headers["etl-id"], copy.value.as_deref().unwrap_or_default()))
        .collect();
    findings.allowed_repeats = copies.len() - distinct.len();
    if distinct.iter().map(|(id, _)| id).collect::<BTreeSet<_>>().len() < distinct.len() {
        findings.violations.push("different Kafka messages share an etl-id".into());
    }
    findings.compare(
        "Kafka sink",
        events().map(|event| format!("{} {}", event.n, event.weight())).collect(),
        distinct.into_iter().map(|(_, value)| value.to_owned()).collect(),
    );

    let dead = job.redis.dead_letters(&job.pipeline.name);
    findings
        .violations
        .extend(dead.first().map(|first| format!("{} dead letters, first {first:?}", dead.len())));
    findings
}

/// The count and the weight of the events in each group.
fn totals<'a>(
    events: impl Iterator<Item = &'a Event>,
    group: impl Fn(&Event) -> String,
) -> BTreeMap<String, (i64, i64)> {
    let mut totals = BTreeMap::new();
    for event in events {
        let (count, weight) = totals.entry(group(event)).or_insert((0, 0));
        (*count, *weight) = (*count + 1, *weight + event.weight());
    }
    totals
}

impl Findings {
    /// In any order. A wrong result counts both as lost and as extra.
    fn compare(&mut self, output: &str, expected: Vec<String>, found: Vec<String>) {
        let (count, mut surplus) = (expected.len(), BTreeMap::<String, i64>::new());
        expected.into_iter().for_each(|item| *surplus.entry(item).or_default() -= 1);
        found.into_iter().for_each(|item| *surplus.entry(item).or_default() += 1);
        surplus.retain(|_, surplus| *surplus != 0);
        let [lost, extra] = [-1, 1].map(|sign| surplus.values().map(|by| (by * sign).max(0)).sum::<i64>());
        self.checked.push(format!("{output}: {count} expected, {lost} lost, {extra} extra"));
        if !surplus.is_empty() {
            let first: Vec<_> = surplus.iter().take(10).collect();
            self.violations.push(format!("{output} has too many (+) or too few (-) of {first:?}"));
        }
    }

    #[track_caller]
    pub fn assert_exact(&self) {
        assert!(self.records > 0 && self.violations.is_empty(), "{:#?}", self.violations);
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "   records: {}", self.records)?;
        self.checked.iter().try_for_each(|line| writeln!(f, "   {line}"))?;
        writeln!(f, "   Kafka messages repeated under their etl-id, as allowed: {}", self.allowed_repeats)?;
        writeln!(f, "   violations: {}", self.violations.len())
    }
}
