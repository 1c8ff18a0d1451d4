//! The faults, and their seeded order.

use std::thread::sleep;

use fastrand::Rng;

use super::deployment::{self, Deployment};
use super::fleet::Fleet;
use super::job::{Job, PARTITIONS};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kill,
    Terminate,
    Pause,
    Reload,
    /// Redis takes requests and answers none.
    Clog,
    /// Redis closes every client's connection.
    Cut,
    LostReplies,
    ScriptFlush,
    Maxmemory,
    RedisRestart,
    PlannedFailover,
    CrashFailover,
    SlotMigration,
    BrokerClog,
    BrokerRestart,
    /// The database commits, and its replies to that are lost.
    SqlLostCommits,
    SqlLock,
    SqlClog,
    SqlCut,
    SqlCrash,
}

/// Deals `count` faults from shuffled decks, so that every kind has its turn.
pub fn schedule(random: &mut Rng, count: usize, redis: &Deployment, has_own_broker: bool) -> Vec<Kind> {
    use Kind::*;
    let (hardest, others): (Kind, &[Kind]) = match redis {
        Deployment::Standalone(..) => (LostReplies, &[RedisRestart]),
        Deployment::Sentinel(_) => (CrashFailover, &[PlannedFailover]),
        Deployment::Cluster(_) => (CrashFailover, &[PlannedFailover, SlotMigration]),
    };
    let mut deck = [&[Kill, Terminate, Pause, Reload, Clog, Cut, ScriptFlush, Maxmemory], others].concat();
    deck.extend([SqlLock, SqlClog, SqlCut, SqlCrash]);
    deck.extend(has_own_broker.then_some(BrokerClog));
    let mut schedule = Vec::new();
    while schedule.len() < count {
        random.shuffle(&mut deck);
        // Even the shortest run has these three.
        schedule.extend([Kill, hardest, SqlLostCommits].iter().chain(&deck));
    }
    schedule.truncate(count);
    if has_own_broker {
        // It costs as much as ten other faults.
        schedule.chunks_mut(100).for_each(|stretch| stretch[random.usize(..stretch.len())] = BrokerRestart);
    }
    schedule
}

pub struct Injector<'a> {
    pub fleet: Fleet<'a>,
    job: &'a Job<'a>,
    own_broker: Option<&'a Kafka>,
    random: Rng,
    /// Shards take turns, since a Cluster does not elect the same node again for a while.
    failovers: usize,
}

impl<'a> Injector<'a> {
    pub fn new(job: &'a Job<'a>, fleet: Fleet<'a>, own_broker: Option<&'a Kafka>, random: Rng) -> Self {
        Injector { fleet, job, own_broker, random, failovers: 0 }
    }

    /// Puts a fault in place, and lifts it again.
    pub fn inject(&mut self, kind: Kind) {
        let (job, process) = (self.job, self.random.usize(..self.fleet.processes.len()));
        // Otherwise each fault would meet the same point in the cycle of the load.
        sleep(millis(self.random.u64(..200)));
        match (kind, job.redis, self.own_broker) {
            (Kind::Kill, ..) => self.fleet.replace(process, |etl| {
                etl.kill();
                etl.log()
            }),
            (Kind::Terminate, ..) => self.fleet.replace(process, |etl| etl.stop().stderr),
            (Kind::Pause, ..) => {
                self.fleet.processes[process].signal(Signal::Stop);
                self.hold(|fleet| fleet.wait_for_takeover_from(process));
                self.fleet.processes[process].signal(Signal::Continue);
            }
            (Kind::Reload, ..) => {
                job.edit_script();
                self.fleet.reload();
            }
            (Kind::Clog, redis, _) => {
                let server = redis.busiest();
                server.freeze();
                self.hold(|fleet| fleet.names("redis main"));
                server.thaw();
            }
            (Kind::Cut, ..) => self.repeat_on_primaries(&["CLIENT", "KILL", "TYPE", "normal"]),
            (Kind::ScriptFlush, ..) => self.repeat_on_primaries(&["SCRIPT", "FLUSH"]),
            (Kind::Maxmemory, redis, _) => {
                let server = redis.busiest();
                server.run(&["CONFIG", "SET", "maxmemory", "1"]);
                self.hold(|fleet| fleet.names("redis main"));
                server.run(&["CONFIG", "SET", "maxmemory", "0"]);
            }
            (Kind::LostReplies, Deployment::Standalone(_, proxy), _) => {
                proxy.set(Fault::Lose(if self.random.bool() { Loss::Swallow } else { Loss::Cut }));
                self.hold(|fleet| fleet.names("redis main"));
                proxy.set(Fault::None);
            }
            (Kind::RedisRestart, Deployment::Standalone(redis, _), _) => deployment::restart(redis),
            (Kind::PlannedFailover | Kind::CrashFailover, Deployment::Sentinel(sentinel), _) => {
                deployment::fail_over_sentinel(sentinel, kind == Kind::CrashFailover);
            }
            (Kind::PlannedFailover | Kind::CrashFailover, Deployment::Cluster(cluster), _) => {
                self.failovers += 1;
                deployment::fail_over_shard(cluster, self.failovers % 3, kind == Kind::CrashFailover);
            }
            (Kind::SlotMigration, Deployment::Cluster(cluster), _) => {
                let keys = [cluster.keys("etl:*:task:*"), cluster.keys("seen:*")].concat();
                let migration =
                    cluster.begin_migration(cluster.slot_of(&keys[self.random.usize(..keys.len())]));
                migration.move_keys(1);
                sleep(millis(self.random.u64(100..600)));
                migration.finish();
            }
            (Kind::SqlLostCommits, ..) => {
                let (proxy, lost) = (&job.sql_proxy, job.sql_proxy.lost_replies());
                for loss in [Loss::Cut, Loss::Swallow] {
                    proxy.lose_reply_to(job.database.kind.pick("COMMIT\0", "COMMIT;"), loss);
                }
                eventually_eq("the lost replies", PATIENCE, lost + 2, || proxy.lost_replies());
            }
            (Kind::SqlLock, ..) => {
                let _lock = job.database.lock(["people", "log", "pages"][self.random.usize(..3)]);
                self.hold(|fleet| fleet.names("sql shop"));
            }
            (Kind::SqlClog, ..) => {
                job.database.freeze();
                self.hold(|fleet| fleet.names("sql shop"));
                job.database.thaw();
            }
            (Kind::SqlCut, ..) => (0..5).for_each(|_| job.database.close_connections()),
            (Kind::SqlCrash, ..) => job.database.restart(),
            (Kind::BrokerClog, _, Some(broker)) => job.with_load_held(|| {
                broker.freeze();
                self.hold(|fleet| fleet.names("kafka"));
                broker.thaw();
            }),
            (Kind::BrokerRestart, _, Some(broker)) => job.with_load_held(|| {
                broker.kill();
                self.fleet.names("kafka");
                broker.restart();
                // Its log says that it has started before it leads its partitions again.
                for partition in 0..PARTITIONS {
                    job.input.offsets(partition as i32);
                }
            }),
            _ => panic!("{kind:?} was scheduled for a run that cannot have it"),
        }
    }

    /// Leaves a fault in place: for a moment, or until `consequence` has been seen.
    fn hold(&mut self, consequence: impl FnOnce(&Fleet)) {
        if self.random.u8(..3) == 0 {
            sleep(millis(self.random.u64(100..800)));
        } else {
            consequence(&self.fleet);
        }
    }

    /// A fault that takes no time is repeated, so that it meets requests in flight.
    fn repeat_on_primaries(&mut self, command: &[&str]) {
        let primaries = self.job.redis.primaries();
        for _ in 0..5 {
            primaries.iter().for_each(|primary| primary.run(command));
            sleep(millis(self.random.u64(..100)));
        }
    }
}
