//! Reading and changing data, alike on a single server, Sentinel and Cluster.

use std::collections::BTreeMap;

use redis::{FromRedisValue, RedisResult};

/// An entry of the stream `etl:<name>:dead`.
#[derive(Clone, Debug, PartialEq)]
pub struct DeadLetter {
    pub stage: String,
    pub error: String,
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub payload: Vec<u8>,
}

pub trait Store {
    /// What a pipeline gives as `url`.
    fn url(&self) -> String;

    /// Runs a command on a connection of its own, on the server that is in charge of it.
    fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T>;

    #[track_caller]
    fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match self.try_query(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?} failed: {error}"),
        }
    }

    /// Runs a command for its effect.
    #[track_caller]
    fn run(&self, command: &[&str]) {
        self.query(command)
    }

    fn get(&self, key: &str) -> Option<String> {
        self.query(&["GET", key])
    }

    /// A counter; 0 if the key is missing.
    fn number(&self, key: &str) -> i64 {
        self.query::<Option<i64>>(&["GET", key]).unwrap_or(0)
    }

    fn exists(&self, key: &str) -> bool {
        self.query(&["EXISTS", key])
    }

    /// In seconds; -1 without an expiry, -2 if the key is missing.
    fn ttl(&self, key: &str) -> i64 {
        self.query(&["TTL", key])
    }

    fn list(&self, key: &str) -> Vec<String> {
        self.query(&["LRANGE", key, "0", "-1"])
    }

    /// A list of integers.
    fn numbers(&self, key: &str) -> Vec<i64> {
        self.query(&["LRANGE", key, "0", "-1"])
    }

    /// The first place at which a list of numbers is not as `expected`.
    fn list_difference(&self, key: &str, expected: &[i64]) -> Option<String> {
        let found = self.numbers(key);
        let index = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
        let (found, expected) = (found.get(index), expected.get(index));
        (found != expected).then(|| format!("{key}[{index}] is {found:?}, not {expected:?}"))
    }

    fn hash(&self, key: &str) -> BTreeMap<String, String> {
        let raw: BTreeMap<Vec<u8>, Vec<u8>> = self.query(&["HGETALL", key]);
        let text = |bytes: Vec<u8>| {
            String::from_utf8(bytes).unwrap_or_else(|binary| binary.as_bytes().escape_ascii().to_string())
        };
        raw.into_iter().map(|(field, value)| (text(field), text(value))).collect()
    }

    /// The keys that match a glob, sorted.
    fn keys(&self, pattern: &str) -> Vec<String> {
        let mut keys: Vec<String> = self.query(&["KEYS", pattern]);
        keys.sort();
        keys
    }

    /// The dead letters of the pipeline called `name`, oldest first.
    fn dead_letters(&self, name: &str) -> Vec<DeadLetter> {
        let entries: Vec<redis::Value> = self.query(&["XRANGE", &format!("etl:{name}:dead"), "-", "+"]);
        let read = |entry| {
            let (_id, fields): (String, BTreeMap<String, Vec<u8>>) = redis::from_redis_value(entry).unwrap();
            let bytes = |name| fields.get(name).unwrap_or_else(|| panic!("a dead letter lacks `{name}`"));
            let text = |name| String::from_utf8_lossy(bytes(name)).into_owned();
            DeadLetter {
                stage: text("stage"),
                error: text("error"),
                topic: text("topic"),
                partition: text("partition").parse().expect("a partition"),
                offset: text("offset").parse().expect("an offset"),
                payload: bytes("payload").clone(),
            }
        };
        entries.into_iter().map(read).collect()
    }
}
