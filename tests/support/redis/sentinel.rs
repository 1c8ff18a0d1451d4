//! A primary and its replicas, watched by three Sentinels.

use std::collections::BTreeMap;

use redis::{FromRedisValue, RedisResult};

use super::{Redis, Store};
use crate::support::{PATIENCE, eventually};

/// Queries go to the server that the first Sentinel calls the primary.
pub struct Sentinel {
    pub sentinels: Vec<Redis>,
    /// The first is the primary at the start.
    pub servers: Vec<Redis>,
}

impl Sentinel {
    pub const SERVICE: &str = "main";

    pub fn start(replicas: usize) -> Sentinel {
        Sentinel::start_with(replicas, None, None)
    }

    /// With a password on the servers, on the Sentinels, or on both.
    pub fn start_with(replicas: usize, password: Option<&str>, sentinel_password: Option<&str>) -> Sentinel {
        let protect = |password| Option::map_or(password, vec![], |password| vec!["--requirepass", password]);
        let replicate = password.map_or(vec![], |password| vec!["--masterauth", password]);
        let mut servers = vec![Redis::start_with(&[protect(password), replicate].concat())];
        for _ in 0..replicas {
            servers.push(servers[0].start_replica());
        }

        let (service, port) = (Sentinel::SERVICE, servers[0].port());
        let mut settings = format!(
            "sentinel monitor {service} 127.0.0.1 {port} 2\n\
             sentinel down-after-milliseconds {service} 2000\n\
             sentinel failover-timeout {service} 4000\n"
        );
        if let Some(password) = password {
            settings += &format!("sentinel auth-pass {service} {password:?}\n");
        }
        let args = [vec!["--sentinel"], protect(sentinel_password)].concat();
        let sentinels: Vec<Redis> = (0..3).map(|_| Redis::launch(&settings, &args, None)).collect();
        for sentinel in &sentinels {
            eventually("the Sentinels to know each other and the replicas", PATIENCE, || {
                let known: BTreeMap<String, String> = sentinel.query(&["SENTINEL", "MASTER", service]);
                known["num-other-sentinels"] == "2" && known["num-slaves"] == replicas.to_string()
            });
        }
        Sentinel { sentinels, servers }
    }

    pub fn primary(&self) -> &Redis {
        let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinel::SERVICE];
        let (_host, port): (String, u16) = self.sentinels[0].query(&ask);
        self.servers.iter().find(|server| server.port() == port).expect("one of our servers")
    }

    /// Orders a failover while the primary lives, and returns the new primary.
    pub fn fail_over(&self) -> &Redis {
        let old = self.primary();
        eventually("Sentinel to accept a failover", PATIENCE, || {
            self.sentinels[0].try_query::<()>(&["SENTINEL", "FAILOVER", Sentinel::SERVICE]).is_ok()
        });
        self.wait_for_successor_of(old)
    }

    /// Waits until the Sentinels have replaced `old`, and returns the new primary.
    pub fn wait_for_successor_of(&self, old: &Redis) -> &Redis {
        eventually("a new primary", PATIENCE, || self.primary().port() != old.port());
        self.primary()
    }
}

impl Store for Sentinel {
    fn url(&self) -> String {
        let addresses: Vec<String> = self.sentinels.iter().map(Redis::address).collect();
        format!("redis-sentinel://{}/{}", addresses.join(","), Sentinel::SERVICE)
    }

    fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        self.primary().try_query(command)
    }
}
