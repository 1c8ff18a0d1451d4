//! Long runs that try to break both promises. By default each is a short version of itself.
//!
//! | Variable | Sets |
//! |---|---|
//! | `ETL_CHAOS_FAULTS` | the faults in all, shared among the three deployments |
//! | `ETL_SOAK_SECONDS` | the length of the soak |
//! | `ETL_TEST_SEED` | the order and the targets of the faults |

mod deployment;
mod faults;
mod fleet;
mod job;
mod soak;
mod verifier;

use std::collections::BTreeMap;
use std::env;
use std::time::Instant;

use self::deployment::Deployment;
use self::faults::{Injector, schedule};
use self::fleet::Fleet;
use self::job::Job;
use crate::support::*;

/// A run with this many faults is long enough to be worth a broker of its own, which it may restart.
const LONG_RUN: usize = 20;

fn setting(variable: &str, default: u64) -> u64 {
    env::var(variable)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}

fn survive_chaos(deployment: &Deployment) {
    let (name, seed, start) = (deployment.name(), setting("ETL_TEST_SEED", 1), Instant::now());
    let count = setting("ETL_CHAOS_FAULTS", 18).div_ceil(3) as usize;
    println!("{name}: {count} faults, with ETL_TEST_SEED={seed}");
    let mut random = fastrand::Rng::with_seed(seed.wrapping_mul(31).wrapping_add(name.len() as u64));
    let own_broker = (count >= LONG_RUN).then(|| Kafka::private(&[]));
    let job = Job::new(own_broker.as_ref().unwrap_or_else(|| Kafka::shared()), deployment);
    let schedule = schedule(&mut random, count, deployment, own_broker.is_some());

    let mut injected = BTreeMap::new();
    let fleet = job.under_load(30, || {
        let fleet = Fleet::start(&job, 3);
        let mut injector = Injector::new(&job, fleet, own_broker.as_ref(), random);
        for (number, kind) in (1..).zip(schedule) {
            println!("{name}: fault {number}, {kind:?}, at {:.0?}", start.elapsed());
            injector.inject(kind);
            injector.fleet.recovers();
            *injected.entry(kind).or_insert(0) += 1;
        }
        injector.fleet
    });
    let stalls = fleet.stop();

    let findings = verifier::verify(&job);
    let kinds: Vec<String> = injected.iter().map(|(kind, count)| format!("{kind:?} {count}")).collect();
    println!(
        "\n== chaos on {name}: seed {seed}, {:.0?}\n   faults: {count} ({})\n   stalls named: {stalls}\n{findings}",
        start.elapsed(),
        kinds.join(", "),
    );
    findings.assert_exact();
}

#[test]
fn faults_on_a_standalone_redis_lose_and_repeat_nothing() {
    survive_chaos(&Deployment::standalone());
}

#[test]
fn faults_behind_sentinel_lose_and_repeat_nothing() {
    survive_chaos(&Deployment::sentinel());
}

#[test]
fn faults_on_a_cluster_lose_and_repeat_nothing() {
    survive_chaos(&Deployment::cluster());
}
