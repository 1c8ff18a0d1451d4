//! Drives the real task machine, commit, restore, outbox, replay and re-key logic through seeded schedules
//! of faults, on a virtual clock, with the real scripts on a real Redis and a real Cluster, and with a real
//! MariaDB. Only Kafka is simulated: as logs that keep whatever is sent.
//!
//! `ETL_SIMULATE=FIRST..END` chooses the seeds. A seed gives one schedule; epochs, the ids of stream entries
//! and the moment at which a waiting request is tried again come from real clocks.

mod cluster;
mod database;
mod driver;
mod history;
mod input;
mod kafka;
mod model;
mod network;
mod owner;
mod servers;
mod tally;
mod world;

use std::panic::AssertUnwindSafe;
use std::rc::Rc;

use futures_util::FutureExt;

use database::Database;
use servers::Servers;
use tally::Tally;
use world::World;

const DEFAULT_SEEDS: &str = "0..75";

#[test]
fn no_schedule_of_faults_loses_or_repeats_a_write() {
    let chosen = std::env::var("ETL_SIMULATE").unwrap_or(DEFAULT_SEEDS.into());
    let (first, end) = chosen.split_once("..").expect("ETL_SIMULATE is FIRST..END");
    let tally = Tally::default();
    let simulate = async {
        let database = Rc::new(Database::start().await);
        let (standalone, cluster) = (Servers::standalone(&database).await, Servers::cluster(&database).await);
        for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
            let servers = if seed % 3 == 2 { &cluster } else { &standalone };
            let ran = AssertUnwindSafe(World::new(servers, &tally, seed).run()).catch_unwind().await;
            assert!(ran.is_ok(), "repeat this with: make simulate SEEDS={seed}..{}", seed + 1);
        }
    };
    super::block_on(simulate).unwrap();
    println!("seeds {chosen} passed, through:\n{tally}");
    if chosen == DEFAULT_SEEDS {
        assert_eq!(tally.missing(), [""; 0], "these never occurred");
    }
}
