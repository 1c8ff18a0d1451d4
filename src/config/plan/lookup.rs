//! A checked lookup, and what the rest of the program must know of each kind.

use std::time::Duration;

use super::sql::SqlLookup;
use crate::config::spec::{self, Pipeline};
use crate::model::Name;
use crate::model::template::Template;

pub struct Lookup {
    pub kind: LookupPlan,
    /// What makes a record's query.
    pub query: Vec<Template>,
    pub spec: Box<spec::Lookup>,
}

pub enum LookupPlan {
    Redis { connection: Name, read: Read },
    Sql(SqlLookup),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Read {
    Get,
    Hgetall,
    Hget,
    Sismember,
    Smembers,
    Zscore,
}

impl Read {
    pub fn command(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Hgetall => "HGETALL",
            Self::Hget => "HGET",
            Self::Sismember => "SISMEMBER",
            Self::Smembers => "SMEMBERS",
            Self::Zscore => "ZSCORE",
        }
    }
}

impl LookupPlan {
    /// Whether it answers yes or no, so that a miss is `false`.
    pub fn is_a_test(&self) -> bool {
        match self {
            Self::Redis { read, .. } => *read == Read::Sismember,
            Self::Sql(_) => false,
        }
    }

    /// How long a query may wait for a connection, where there is a pool.
    pub fn pool_timeout(&self, spec: &Pipeline) -> Option<Duration> {
        match self {
            Self::Redis { connection, .. } => {
                spec.redis.named(*connection).map(|redis| redis.pool.acquire_timeout.0)
            }
            Self::Sql(lookup) => spec.sql.get(&lookup.connection).map(|sql| sql.pool.acquire_timeout.0),
        }
    }
}
