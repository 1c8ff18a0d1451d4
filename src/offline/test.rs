//! Runs one of a pipeline's `tests:`.

use std::fmt::Write;
use std::sync::Arc;

use super::answers::Given;
use super::driver::{Driver, Effect, Sent};
use super::{expect, sample};
use crate::config::Plan;
use crate::config::plan::Decoding;
use crate::config::spec::{Step, Test};
use crate::model::headers::Headers;
use crate::model::table::Rows;
use crate::model::time::millis;
use crate::model::{TaskId, WallTime};
use crate::script::Pulse;

/// 2025-01-01T00:00:00Z
const DEFAULT_START: i64 = 1_735_689_600_000;

/// A failure says what differed.
pub fn run_test(plan: &Arc<Plan>, pulse: &Arc<Pulse>, test: &Test) -> Result<(), String> {
    let rows = |name| {
        let mut rows = Rows::default();
        test.tables
            .get(&name)?
            .iter()
            .try_for_each(|(key, row)| rows.set(key.as_bytes(), Some(row.0.clone().into())))
            .ok()?;
        Some(rows)
    };
    let setup = super::setup(plan, pulse, rows)?;
    let entry_of = |step: &Step| {
        let (topic, source) = plan.sample_entry(step.source.as_deref(), step.topic.map(|topic| topic.0))?;
        let decoding = plan.nodes[source].decoding().expect("a sample enters at a source");
        Ok::<_, String>((decoding, TaskId { topic, partition: step.partition.into() }))
    };
    let mut partitions = Driver::least_partitions(&setup);
    for step in test.steps.iter().filter(|step| step.advance.is_none()) {
        let (_, task) = entry_of(step)?;
        let count = partitions.entry(task.topic).or_default();
        *count = (task.partition + 1).max(*count);
    }
    let given = Given { redis: test.redis.clone(), sql: test.sql.clone() };
    let mut driver =
        Driver::new(setup, &partitions, &given, WallTime(test.start.map_or(DEFAULT_START, |start| start.0)))?;
    for (step, number) in test.steps.iter().zip(1..) {
        if let Some(span) = step.advance {
            driver.advance(millis(span.0))?;
        } else {
            let (decoding, task) = entry_of(step)?;
            driver.append(task, sent(decoding, step).map_err(|why| format!("step {number}: {why}"))?);
            driver.settle()?;
        }
    }
    compare(test, &driver.effects)
}

fn sent(decoding: &Decoding, step: &Step) -> Result<Sent, String> {
    let send = step.send.as_ref().map(|json| sample::value(decoding, json.0.root())).transpose()?;
    let raw = step.raw.as_ref().map(|raw| raw.0.clone().into());
    Ok(Sent {
        key: step.key.as_ref().map(|key| sample::key(decoding, key.0.root())).transpose()?,
        value: send.or(raw).or(step.raw_base64.as_ref().map(|raw| raw.0.clone())),
        timestamp: step.time.map(|time| time.0),
        headers: Headers::new(step.headers.iter().map(|(name, value)| (name.as_bytes(), value.0.as_bytes()))),
    })
}

fn compare(test: &Test, effects: &[Effect]) -> Result<(), String> {
    let expected: Vec<_> = test.expect.iter().map(|write| expect::expected(write.0.root())).collect();
    let writes = effects.iter().filter(|effect| !matches!(effect, Effect::Dead(_))).enumerate();
    let lists_headers =
        |at: usize| test.expect.get(at).is_some_and(|write| write.0.root().get(b"headers").is_some());
    let actual: Vec<_> =
        writes.filter_map(|(at, effect)| expect::actual(effect, lists_headers(at))).collect();
    let dead: Vec<_> = effects
        .iter()
        .filter_map(|effect| if let Effect::Dead(letter) = effect { Some(letter) } else { None })
        .collect();
    let mut report = String::new();
    if expected != actual {
        report += "the writes differ (- expected, + actual):\n";
        let [expected, actual] = [&expected, &actual]
            .map(|lines| lines.iter().map(|line| format!("{line}\n")).collect::<String>());
        for change in similar::TextDiff::from_lines(&expected, &actual).iter_all_changes() {
            let _ = write!(report, "{} {change}", change.tag());
        }
    }
    if dead.len() != test.dead_letters as usize {
        let _ = writeln!(report, "expected {} dead letters, found {}", test.dead_letters, dead.len());
    }
    if report.is_empty() {
        return Ok(());
    }
    for letter in dead {
        let _ = writeln!(report, "dead letter: {} (stage {}, {})", letter.error, letter.stage, letter.origin);
    }
    Err(report)
}
