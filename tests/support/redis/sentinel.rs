//! A primary and its replicas, watched by three Sentinels.

use std::collections::BTreeMap;

use redis::{FromRedisValue, RedisResult};

use super::server::{Extras, Tls};
use super::{Redis, Store};
use crate::support::{Certificates, PATIENCE, eventually};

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
        Sentinel::watch(servers, password, &protect(sentinel_password), || None)
    }

    /// A primary and one replica, which like their Sentinels also serve TLS, at [`Sentinel::tls_url`].
    pub fn start_tls() -> Sentinel {
        let servers = [(); 2].map(|()| Redis::start_tls(&Certificates::shared().server, false));
        servers[1].follow(&servers[0]);
        Sentinel::watch(servers.into(), None, &[], || Some(Tls::trusted()))
    }

    pub fn tls_url(&self) -> String {
        let addresses: Vec<String> = self.sentinels.iter().map(Redis::tls_address).collect();
        format!("rediss-sentinel://{}/{}", addresses.join(","), Sentinel::SERVICE)
    }

    /// Starts the Sentinels, with these arguments. `password` is that of the servers.
    fn watch(
        servers: Vec<Redis>,
        password: Option<&str>,
        args: &[&str],
        tls: fn() -> Option<Tls>,
    ) -> Sentinel {
        let (service, port, replicas) = (Sentinel::SERVICE, servers[0].peer_port(), servers.len() - 1);
        let mut settings = format!(
            "sentinel monitor {service} 127.0.0.1 {port} 2\n\
             sentinel down-after-milliseconds {service} 2000\n\
             sentinel failover-timeout {service} 4000\n"
        );
        if let Some(password) = password {
            settings += &format!("sentinel auth-pass {service} {password:?}\n");
        }
        let args = [&["--sentinel"], args].concat();
        let sentinels: Vec<Redis> =
            (0..3).map(|_| Redis::launch(&settings, &args, Extras { tls: tls(), bus: None })).collect();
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
        self.servers.iter().find(|server| server.peer_port() == port).expect("one of our servers")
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
