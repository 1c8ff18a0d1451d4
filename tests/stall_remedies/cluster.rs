//! A Cluster's own faults: as the home, and as the target of a standalone home.

use std::process::Command;

use super::job::*;
use crate::support::*;

on_both_homes!(
    a_slot_without_a_primary_is_found_and_given_one,
    a_stuck_migration_is_finished_or_fixed,
    the_layout_is_granted,
    a_new_cluster_is_given_its_slots,
);

/// A job that writes to a Cluster under the connection `name`.
struct Scene {
    job: Job,
    target: Option<Cluster>,
    name: &'static str,
}

impl Scene {
    fn new(kind: HomeKind) -> Scene {
        if kind == HomeKind::Cluster {
            return Scene { job: Job::new(kind, ""), target: None, name: "redis main" };
        }
        let target = Cluster::start_with(0, &FORGIVING);
        let job = Job::new(kind, WITH_TARGET).writing_to(&target.url());
        Scene { job, target: Some(target), name: "redis target" }
    }

    fn cluster(&self) -> &Cluster {
        match (&self.target, &self.job.home) {
            (Some(cluster), _) | (None, Home::Cluster(cluster)) => cluster,
            (None, Home::Standalone(_)) => unreachable!("a standalone home has a target"),
        }
    }

    #[track_caller]
    fn goes_on(&self, etl: &Etl) {
        self.job.goes_on_in(etl, &Servers(&self.cluster().nodes));
    }

    #[track_caller]
    fn finish(&self, etl: Etl) {
        self.job.finish_in(etl, &Servers(&self.cluster().nodes));
    }

    /// Runs `redis-cli --cluster ACTION`, agrees to what it proposes, and gives what it printed.
    fn redis_cli(&self, action: &str) -> String {
        let mut command = Command::new("redis-cli");
        command.args(["--cluster", action, &self.cluster().nodes[0].address()]);
        let tool = Process::spawn("redis-cli", command, b"yes\n");
        tool.wait(PATIENCE);
        tool.stdout()
    }
}

fn a_slot_without_a_primary_is_found_and_given_one(kind: HomeKind) {
    let scene = Scene::new(kind);
    let etl = scene.job.pipeline.start();
    scene.goes_on(&etl);

    let nodes = &scene.cluster().nodes;
    let is_empty = |slot: &String| nodes[0].query::<u32>(&["CLUSTER", "COUNTKEYSINSLOT", slot]) == 0;
    let slot = (0..100).map(|slot| slot.to_string()).find(is_empty).expect("an empty slot");
    // A node that is told of the slot by a late message has to forget it again.
    eventually("every node to forget the slot", PATIENCE, || {
        nodes.iter().filter(|node| node.try_query::<()>(&["CLUSTER", "DELSLOTS", &slot]).is_ok()).count() == 0
    });
    scene.job.stalls(&etl, scene.name, "CLUSTERDOWN");

    assert_mentions(&scene.redis_cli("check"), &["Not all 16384 slots are covered"]);
    scene.redis_cli("fix");
    scene.finish(etl);
}

fn a_stuck_migration_is_finished_or_fixed(kind: HomeKind) {
    let Scene { job, target, name } = Scene::new(kind);
    let scene = Scene { job: job.set("sinks.tally.timeout=1s"), target, name };
    let etl = scene.job.start_doomed();
    let get_stuck = || {
        scene.goes_on(&etl);
        let migration = scene.cluster().begin_migration(scene.cluster().slot_of("total"));
        migration.from.run(&[
            "MIGRATE",
            "127.0.0.1",
            &migration.to.port().to_string(),
            "total",
            "0",
            "30000",
        ]);
        scene.job.stalls(&etl, scene.name, "TRYAGAIN");
        migration
    };

    get_stuck().finish();

    // `fix` opens the slot before it has gathered the keys, and a write in between makes a second `total`.
    let _abandoned = get_stuck();
    stop_stalled(etl);
    scene.redis_cli("fix");
    scene.finish(scene.job.pipeline.start());
}

fn the_layout_is_granted(kind: HomeKind) {
    let scene = Scene::new(kind);
    let change_users = |rule| {
        scene.cluster().nodes.iter().for_each(|node| node.run(&["ACL", "SETUSER", "default", rule]));
    };

    change_users("-cluster|slots");
    let etl = scene.job.pipeline.start();
    scene.job.stalls(&etl, scene.name, "CLUSTER SLOTS: ");

    change_users("+cluster|slots");
    scene.finish(etl);
}

fn a_new_cluster_is_given_its_slots(kind: HomeKind) {
    let node = [Redis::start_cluster_node(&[])];
    let job = Job::new(kind, WITH_TARGET).writing_to(&format!("redis-cluster://{}", node[0].address()));
    let etl = job.pipeline.start();
    job.stalls(&etl, "redis target", "the Cluster has no slots assigned");

    node[0].run(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    job.finish_in(etl, &Servers(&node));
}
