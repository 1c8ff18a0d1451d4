//! The servers of one deployment, the product's connections to them, and a client of the simulation's own.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use redis::FromRedisValue;

use super::cluster::{Cluster, connect, query};
use super::database::Database;
use super::input::{self, SHUT_BOX, TIERS};
use super::kafka::Kafka;
use crate::config::Plan;
use crate::engine::Setup;
use crate::runtime::child::{self, Child};
use crate::runtime::connections::Connections;
use crate::status::{CHECKPOINT, Limit, Status};

/// Copies one database over another: a replica's view is taken, or becomes the primary.
const COPY: &str = "redis.call('SELECT', ARGV[2]) redis.call('FLUSHDB') redis.call('SELECT', ARGV[1]) \
                    for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', ARGV[2]) end";

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Home,
    Other,
}

/// One server has the other Redis as database 1 and, without a Cluster, the home as 0 and its replica as 2.
pub struct Servers {
    /// The pipeline with room for every dead letter, and with a stream that fills.
    pub roomy: Rc<Setup>,
    pub cramped: Rc<Setup>,
    pub status: Arc<Status>,
    pub connections: Connections<Kafka>,
    pub kafka: Kafka,
    pub database: Rc<Database>,
    pub cluster: Option<RefCell<Cluster>>,
    client: RefCell<redis::Connection>,
    _server: (Child, tempfile::TempDir),
}

impl Servers {
    pub async fn standalone(database: &Rc<Database>) -> Self {
        Self::start(None, database.clone()).await
    }

    pub async fn cluster(database: &Rc<Database>) -> Self {
        Self::start(Some(Cluster::start()), database.clone()).await
    }

    async fn start(cluster: Option<Cluster>, database: Rc<Database>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (server, url) = child::redis_server(folder.path()).unwrap();
        let home = cluster.as_ref().map_or(format!("{url}/0"), Cluster::url);
        let [roomy, cramped] = [1_000, 2].map(|max_entries| {
            let plan =
                Plan::from_text(&input::pipeline(&home, &format!("{url}/1"), &database.url, max_entries));
            crate::offline::setup(&plan, &Arc::default(), |_| None).unwrap()
        });
        let (status, kafka) = (Status::new(roomy.plan.spec.name), Kafka::default());
        let connections = Connections::new(&roomy.plan, &status, kafka.clone()).unwrap();
        let (wait, limit) = (status.wait(CHECKPOINT, None), Limit::new(Duration::from_secs(60), "patience"));
        connections.sql[0].check_markers(&wait, limit, true).await.unwrap();
        Self {
            connections,
            database,
            cluster: cluster.map(RefCell::new),
            client: connect(&url).into(),
            _server: (server, folder),
            roomy,
            cramped,
            status,
            kafka,
        }
    }

    /// Runs a command of one key.
    pub fn ask<T: FromRedisValue>(&self, target: Target, words: &[&str]) -> T {
        let database = match (target, &self.cluster) {
            (Target::Home, Some(cluster)) => return cluster.borrow_mut().ask(words),
            (Target::Home, None) => "0",
            (Target::Other, _) => "1",
        };
        let client = &mut self.client.borrow_mut();
        query::<()>(client, &["SELECT", database]).unwrap();
        query(client, words).unwrap()
    }

    /// Leaves only what lookups find, and the keys that reject writes.
    pub fn reset(&self) {
        query::<()>(&mut self.client.borrow_mut(), &["FLUSHALL"]).unwrap();
        if let Some(cluster) = &self.cluster {
            cluster.borrow_mut().flush();
        }
        for (key, tier) in TIERS.into_iter().enumerate() {
            self.ask::<()>(Target::Home, &["SET", &format!("tier:{key}"), tier]);
        }
        for target in [Target::Home, Target::Other] {
            self.ask::<()>(target, &["SET", SHUT_BOX, "not a list"]);
        }
    }

    /// Ends the rejection of writes.
    pub fn open_boxes(&self) {
        for target in [Target::Home, Target::Other] {
            if self.ask::<String>(target, &["TYPE", SHUT_BOX]) == "string" {
                self.ask::<()>(target, &["DEL", SHUT_BOX]);
            }
        }
    }

    pub fn copy_home_to_replica(&self) {
        query(&mut self.client.borrow_mut(), &["EVAL", COPY, "0", "0", "2"]).unwrap()
    }

    pub fn promote_replica(&self) {
        query(&mut self.client.borrow_mut(), &["EVAL", COPY, "0", "2", "0"]).unwrap()
    }

    /// Whether the key's slot is half-way between two nodes.
    pub fn is_moving(&self, key: &[u8]) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.borrow().is_moving(key))
    }
}
