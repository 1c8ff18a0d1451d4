//! A steady load whose keys come and go, under which nothing may keep growing.

use std::fs;
use std::thread::sleep;
use std::time::Instant;

use super::deployment::Deployment;
use super::fleet::Fleet;
use super::job::Job;
use super::{setting, verifier};
use crate::support::*;

const SAMPLES: u32 = 80;

/// A figure to watch. It may end a tenth, and its slack, above where it stood once warm.
struct Gauge {
    name: &'static str,
    slack: u64,
    read: fn(&Etl, &Deployment) -> u64,
}

const GAUGES: [Gauge; 5] = [
    Gauge { name: "resident memory, KiB", slack: 8 << 10, read: |etl, _| etl.figure("VmRSS") },
    Gauge { name: "threads", slack: 0, read: |etl, _| etl.figure("Threads") },
    Gauge { name: "descriptors", slack: 2, read: |etl, _| descriptors(etl) },
    Gauge { name: "etl:* in Redis, bytes", slack: 16 << 10, read: |_, redis| stored_bytes(redis) },
    Gauge { name: "etl:* in Redis, keys", slack: 0, read: |_, redis| redis.keys("etl:*").len() as u64 },
];

fn descriptors(etl: &Etl) -> u64 {
    fs::read_dir(format!("/proc/{}/fd", etl.id())).unwrap().count() as u64
}

fn stored_bytes(redis: &Deployment) -> u64 {
    let size = |key: &String| redis.query::<Option<u64>>(&["MEMORY", "USAGE", key, "SAMPLES", "0"]);
    redis.keys("etl:*").iter().filter_map(size).sum()
}

/// The median and the peak of each quarter of the run.
fn quarters(samples: impl Iterator<Item = u64>) -> Vec<(u64, u64)> {
    let mut samples: Vec<u64> = samples.collect();
    let summarise = |quarter: &mut [u64]| {
        quarter.sort();
        (quarter[quarter.len() / 2], quarter[quarter.len() - 1])
    };
    samples.chunks_mut(SAMPLES as usize / 4).map(summarise).collect()
}

#[test]
fn memory_threads_descriptors_and_stored_data_level_off() {
    let (length, redis) = (secs(setting("ETL_SOAK_SECONDS", 20)), Deployment::standalone());
    let job = Job::new(Kafka::shared(), &redis);

    let (fleet, samples) = job.under_load(100, || {
        let (fleet, start) = (Fleet::start(&job, 1), Instant::now());
        let sample = |number: u32| {
            sleep((length * number / SAMPLES).saturating_sub(start.elapsed()));
            GAUGES.map(|gauge| (gauge.read)(&fleet.processes[0], &redis))
        };
        let samples: Vec<_> = (1..=SAMPLES).map(sample).collect();
        fleet.recovers();
        (fleet, samples)
    });
    let stalls = fleet.stop();

    let (mut levels, mut growing) = (String::new(), Vec::new());
    for (index, gauge) in GAUGES.iter().enumerate() {
        let quarters = quarters(samples.iter().map(|sample| sample[index]));
        let cells: String = quarters.iter().map(|(median, peak)| format!("{median:>9} /{peak:>8}")).collect();
        levels += &format!("   {:<22}{cells}\n", gauge.name);
        // The first quarter is the warm-up.
        let ((_, warm_peak), (last_median, _)) = (quarters[1], quarters[3]);
        growing.extend((last_median > warm_peak + warm_peak / 10 + gauge.slack).then_some(gauge.name));
    }
    let findings = verifier::verify(&job);
    println!(
        "\n== soak of {length:?}: the median / the peak of each quarter\n{levels}   stalls named: {stalls}\n{findings}"
    );
    assert!(growing.is_empty(), "still growing: {growing:?}");
    findings.assert_exact();
}
