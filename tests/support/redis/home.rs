//! A home of either kind, for scenarios that must hold on both.

use redis::{FromRedisValue, RedisResult};

use super::{Cluster, Redis, Store};

#[expect(clippy::large_enum_variant, reason = "a test has one or two of these")]
pub enum Home {
    Standalone(Redis),
    Cluster(Cluster),
}

/// Which [`Home`] a scenario is to start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HomeKind {
    Standalone,
    Cluster,
}

impl HomeKind {
    pub fn start(self) -> Home {
        self.start_with(&[])
    }

    /// With extra arguments for every server.
    pub fn start_with(self, args: &[&str]) -> Home {
        match self {
            HomeKind::Standalone => Home::Standalone(Redis::start_with(args)),
            HomeKind::Cluster => Home::Cluster(Cluster::start_with(0, args)),
        }
    }
}

impl Home {
    pub fn servers(&self) -> &[Redis] {
        match self {
            Home::Standalone(redis) => std::slice::from_ref(redis),
            Home::Cluster(cluster) => &cluster.nodes,
        }
    }

    /// Runs a command on every server, as `CONFIG SET` and `ACL SETUSER` need.
    #[track_caller]
    pub fn run_everywhere(&self, command: &[&str]) {
        for server in self.servers() {
            server.run(command);
        }
    }
}

impl Store for Home {
    fn url(&self) -> String {
        match self {
            Home::Standalone(redis) => redis.url(),
            Home::Cluster(cluster) => cluster.url(),
        }
    }

    fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        match self {
            Home::Standalone(redis) => redis.try_query(command),
            Home::Cluster(cluster) => cluster.try_query(command),
        }
    }

    fn keys(&self, pattern: &str) -> Vec<String> {
        match self {
            Home::Standalone(redis) => redis.keys(pattern),
            Home::Cluster(cluster) => cluster.keys(pattern),
        }
    }
}

/// Makes two tests of each named function, which takes a [`HomeKind`].
macro_rules! on_both_homes {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            use crate::support::HomeKind;

            #[test]
            fn standalone() {
                super::$scenario(HomeKind::Standalone);
            }

            #[test]
            fn cluster() {
                super::$scenario(HomeKind::Cluster);
            }
        }
    )+};
}
pub(crate) use on_both_homes;
