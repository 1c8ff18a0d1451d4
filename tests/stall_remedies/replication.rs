//! Failovers, replicas and Sentinels. A Cluster node cannot be made a replica while it has slots, so
//! those faults befall a target beside either home.

use super::access::{as_user, change_user};
use super::job::*;
use crate::stalls::tally::Tally;
use crate::support::*;

on_both_homes!(
    a_primary_that_is_demoted_for_a_while_is_waited_for,
    a_url_that_names_a_replica_is_changed_to_the_primary,
    a_url_that_names_a_replica_is_changed_to_the_sentinels,
    a_failover_during_a_write_is_waited_for,
    replicas_are_mended_or_no_longer_asked_for,
    sentinels_that_are_down_or_give_no_address_are_mended,
);

/// Makes `server` the replica of a primary that is away, in both ways in which it may then refuse.
fn demote_for_a_while(job: &Job, etl: &Etl, server: &Redis, waiting_on: &str) {
    let nowhere = Port::reserve();
    for (serves_stale_data, message) in [("yes", "READONLY"), ("no", "MASTERDOWN")] {
        job.goes_on_in(etl, server);
        server.run(&["CONFIG", "SET", "replica-serve-stale-data", serves_stale_data]);
        server.run(&["REPLICAOF", "127.0.0.1", &nowhere.to_string()]);
        job.stalls(etl, waiting_on, message);
        server.run(&["REPLICAOF", "NO", "ONE"]);
    }
}

#[test]
fn a_home_that_is_demoted_for_a_while_is_waited_for() {
    let job = Job::new(HomeKind::Standalone, "");
    let etl = job.pipeline.start();
    demote_for_a_while(&job, &etl, &job.home.servers()[0], "redis main");
    job.finish(etl);
}

fn a_primary_that_is_demoted_for_a_while_is_waited_for(kind: HomeKind) {
    let (target, nowhere) = (Redis::start(), Port::reserve());
    let replica = target.start_replica();
    let job = Job::new(kind, WITH_TARGET).writing_to(&target.url()).set("redis.target.min_replicas=1");
    let etl = job.pipeline.start();
    job.goes_on_in(&etl, &target);

    // A demotion cuts short a write that waits for its replica.
    replica.freeze();
    job.tally.send(10);
    etl.wait_until("a stall with UNBLOCKED", || {
        if target.info("blocked_clients").as_deref() != Some("0") {
            let mut demotion = redis::pipe();
            demotion.cmd("REPLICAOF").arg("127.0.0.1").arg(nowhere.number());
            demotion.cmd("REPLICAOF").arg(&["NO", "ONE"]).exec(&mut target.connect().unwrap()).unwrap();
        }
        shown(&etl, "redis target", "UNBLOCKED").is_some()
    });
    replica.thaw();

    demote_for_a_while(&job, &etl, &target, "redis target");
    job.finish_in(etl, &target);
}

fn leave_the_replica(kind: HomeKind, replica: &Redis, better: &impl Store) {
    let job = Job::new(kind, WITH_TARGET).writing_to(&replica.url());
    let etl = job.start_doomed();
    job.stalls(&etl, "redis target", "READONLY");

    stop_stalled(etl);
    let job = job.writing_to(&better.url());
    job.finish_in(job.pipeline.start(), better);
}

fn a_url_that_names_a_replica_is_changed_to_the_primary(kind: HomeKind) {
    let primary = Redis::start();
    leave_the_replica(kind, &primary.start_replica(), &primary);
}

fn a_url_that_names_a_replica_is_changed_to_the_sentinels(kind: HomeKind) {
    let sentinel = Sentinel::start(1);
    leave_the_replica(kind, &sentinel.servers[1], &sentinel);
}

fn a_failover_during_a_write_is_waited_for(kind: HomeKind) {
    let sentinel = Sentinel::start(1);
    // The new primary has no replica at first, so the message stays while the write waits for one.
    let job = Job::new(kind, WITH_TARGET)
        .writing_to(&sentinel.url())
        .set("redis.target.min_replicas=1")
        .set("sinks.tally.timeout=25s");
    let etl = job.pipeline.start();
    job.goes_on_in(&etl, &sentinel);

    let old = sentinel.primary();
    old.freeze();
    job.stalls(&etl, "redis target", "it is no longer a primary");

    old.kill();
    let _replica = sentinel.wait_for_successor_of(old).start_replica();
    job.finish_in(etl, &sentinel);
}

fn replicas_are_mended_or_no_longer_asked_for(kind: HomeKind) {
    let (home, replicas) = match kind {
        HomeKind::Standalone => {
            let primary = Redis::start();
            let replica = primary.start_replica();
            (Home::Standalone(primary), vec![replica])
        }
        HomeKind::Cluster => {
            let mut cluster = Cluster::start_with(1, &FORGIVING);
            let replicas = cluster.nodes.split_off(3);
            (Home::Cluster(cluster), replicas)
        }
    };
    let job = as_user(Job::of(Tally::new(2), home, ""));
    let job = job.set("redis.main.min_replicas=1").set("sinks.tally.timeout=1s");
    let etl = job.start_doomed();
    job.goes_on(&etl);

    replicas.iter().for_each(Redis::freeze);
    job.stalls(&etl, "redis main", "only 0 of 1 replicas had the write");
    replicas.iter().for_each(Redis::thaw);
    job.goes_on(&etl);

    change_user(&job, "-wait");
    job.stalls(&etl, "redis main", "WAIT for replicas failed");
    change_user(&job, "+wait");
    job.goes_on(&etl);

    job.home.run_everywhere(&["CONFIG", "SET", "min-replicas-to-write", "1"]);
    replicas.iter().for_each(Redis::kill);
    job.stalls(&etl, "redis main", "NOREPLICAS");
    job.home.run_everywhere(&["CONFIG", "SET", "min-replicas-to-write", "0"]);
    stall(&etl, "redis main", "only 0 of 1 replicas had the write");
    stop_stalled(etl);
    let job = job.set("redis.main.min_replicas=0");
    job.finish(job.pipeline.start());
}

fn sentinels_that_are_down_or_give_no_address_are_mended(kind: HomeKind) {
    let sentinel = Sentinel::start(0);
    let job = Job::new(kind, WITH_TARGET).writing_to(&sentinel.url());
    let change_users = |rule| {
        sentinel.sentinels.iter().for_each(|one| one.run(&["ACL", "SETUSER", "default", rule]));
    };

    sentinel.sentinels.iter().for_each(Redis::kill);
    let etl = job.pipeline.start();
    job.stalls(&etl, "redis target's Sentinel", "cannot connect");
    sentinel.sentinels.iter().for_each(Redis::restart);
    job.goes_on_in(&etl, &sentinel);
    etl.stop();

    // A primary that is known outlasts its Sentinels, so this too takes a start.
    change_users("-sentinel|get-master-addr-by-name");
    let etl = job.pipeline.start();
    job.stalls(&etl, "redis target's Sentinel", "it gave no address");
    change_users("+@all");
    job.finish_in(etl, &sentinel);
}
