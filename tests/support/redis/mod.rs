//! Real Redis servers, one set for each test.
//!
//! `ETL_TEST_REDIS_SERVER` names the program to run instead of `redis-server`.

mod cluster;
mod sentinel;
mod server;
mod store;

pub use self::cluster::{Cluster, Migration};
pub use self::sentinel::Sentinel;
pub use self::server::Redis;
pub use self::store::{DeadLetter, Store};
