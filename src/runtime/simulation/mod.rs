//! Drives the real commit, restore, outbox and re-key logic through seeded schedules of faults, with
//! the real scripts on a real Redis. Only Kafka is simulated: as logs that keep whatever is sent.
//!
//! `ETL_SIMULATE=FIRST..END` chooses the seeds.

mod model;
mod world;

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use world::{Servers, World};

#[test]
fn no_schedule_of_faults_loses_or_repeats_a_write() {
    let chosen = std::env::var("ETL_SIMULATE").unwrap_or("0..300".into());
    let (first, end) = chosen.split_once("..").expect("ETL_SIMULATE is FIRST..END");
    let simulate = async {
        let servers = Servers::start().await;
        let mut faults = std::collections::BTreeMap::new();
        for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
            let ran = AssertUnwindSafe(World::new(&servers, seed).run(&mut faults)).catch_unwind().await;
            assert!(ran.is_ok(), "repeat this with: make simulate SEEDS={seed}..{}", seed + 1);
        }
        println!("seeds {chosen} passed, through {faults:?}");
    };
    super::block_on(simulate).unwrap();
}
