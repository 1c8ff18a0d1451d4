//! The three kinds of Redis, and their failovers.
//!
//! Where there are replicas, each primary has one and the pipeline has `min_replicas: 1`. No failover
//! can then lose a confirmed write, so the verifier has nothing to allow for.

use std::time::Instant;

use redis::{FromRedisValue, RedisResult};

use crate::support::*;

pub enum Deployment {
    /// The pipeline connects through the proxy.
    Standalone(Box<Redis>, Proxy),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Deployment {
    pub fn standalone() -> Deployment {
        let redis = Redis::start();
        let proxy = Proxy::to(&redis.address());
        Deployment::Standalone(redis.into(), proxy)
    }

    /// Slow to fail over by itself, as is the Cluster, so that a short freeze is only a freeze.
    pub fn sentinel() -> Deployment {
        let sentinel = Sentinel::start(1);
        for watcher in &sentinel.sentinels {
            watcher.run(&["SENTINEL", "SET", Sentinel::SERVICE, "down-after-milliseconds", "30000"]);
            watcher.run(&["SENTINEL", "SET", Sentinel::SERVICE, "failover-timeout", "15000"]);
        }
        Deployment::Sentinel(sentinel)
    }

    pub fn cluster() -> Deployment {
        let cluster = Cluster::start_with(1, &[]);
        cluster.nodes.iter().for_each(be_patient);
        Deployment::Cluster(cluster)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Deployment::Standalone(..) => "standalone",
            Deployment::Sentinel(_) => "Sentinel",
            Deployment::Cluster(_) => "Cluster",
        }
    }

    pub fn replicas(&self) -> usize {
        usize::from(!matches!(self, Deployment::Standalone(..)))
    }

    pub fn primaries(&self) -> Vec<&Redis> {
        match self {
            Deployment::Standalone(redis, _) => vec![redis],
            Deployment::Sentinel(sentinel) => vec![sentinel.primary()],
            Deployment::Cluster(cluster) => cluster.primaries(),
        }
    }

    /// The primary that every record writes to.
    pub fn busiest(&self) -> &Redis {
        match self {
            Deployment::Cluster(cluster) => cluster.owner_of(cluster.slot_of("counted")).expect("an owner"),
            _ => self.primaries()[0],
        }
    }
}

impl Store for Deployment {
    fn url(&self) -> String {
        match self {
            Deployment::Standalone(_, proxy) => proxy.url(),
            Deployment::Sentinel(sentinel) => sentinel.url(),
            Deployment::Cluster(cluster) => cluster.url(),
        }
    }

    fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        match self {
            Deployment::Standalone(redis, _) => redis.try_query(command),
            Deployment::Sentinel(sentinel) => sentinel.try_query(command),
            Deployment::Cluster(cluster) => cluster.try_query(command),
        }
    }

    fn keys(&self, pattern: &str) -> Vec<String> {
        match self {
            Deployment::Cluster(cluster) => cluster.keys(pattern),
            _ => self.busiest().keys(pattern),
        }
    }
}

/// Shuts the server down with all of its data saved, and starts it again.
pub fn restart(redis: &Redis) {
    // Its only answer is to close the connection.
    assert!(redis.try_query::<()>(&["SHUTDOWN", "SAVE"]).is_err());
    start_again(redis);
}

/// Promotes the replica, with the primary alive or killed, and returns once the old primary follows it.
pub fn fail_over_sentinel(sentinel: &Sentinel, is_crash: bool) {
    let old = sentinel.primary();
    if is_crash {
        old.kill();
    }
    let new = sentinel.fail_over();
    eventually("every Sentinel to know of the failover", PATIENCE, || {
        sentinel.sentinels.iter().all(|watcher| {
            let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinel::SERVICE];
            watcher.query::<(String, u16)>(&ask).1 == new.port()
        })
    });
    if is_crash {
        start_again(old);
    }
    // The Sentinels would do this themselves, but only after some ten seconds.
    old.follow(new);
}

/// Likewise for the shard with this number.
pub fn fail_over_shard(cluster: &Cluster, shard: usize, is_crash: bool) {
    let is_primary = |node: &Redis| node.info("role").as_deref() == Some("master");
    let (first, second) = (&cluster.nodes[shard], &cluster.nodes[shard + 3]);
    let (old, new) = if is_primary(first) { (first, second) } else { (second, first) };
    if is_crash {
        old.kill();
    }
    let order: &[&str] = if is_crash { &["CLUSTER", "FAILOVER", "FORCE"] } else { &["CLUSTER", "FAILOVER"] };
    let mut ordered: Option<Instant> = None;
    eventually("the replica to be elected", 2 * PATIENCE, || {
        // An order lapses after five seconds. It is refused if the election has just been won.
        if ordered.is_none_or(|at| at.elapsed() > secs(6)) && new.try_query::<()>(order).is_ok() {
            ordered = Some(Instant::now());
        }
        is_primary(new)
    });
    cluster.wait_for_promotion(new);
    if is_crash {
        start_again(old);
        be_patient(old);
    }
    eventually("the old primary to follow", PATIENCE, || {
        old.info("master_link_status").as_deref() == Some("up")
    });
}

fn start_again(redis: &Redis) {
    redis.restart();
    eventually("Redis to load its data", PATIENCE, || redis.info("loading").as_deref() == Some("0"));
}

fn be_patient(node: &Redis) {
    node.run(&["CONFIG", "SET", "cluster-node-timeout", "8000"]);
}
