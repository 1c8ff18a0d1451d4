//! What all the tasks of a process share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::Until;
use super::task::Control;
use crate::config::Plan;
use crate::config::plan::Node;
use crate::engine::Partitions;
use crate::kafka::{Fetcher, Kafka, Producer, Topic};
use crate::model::{Name, NextOffset, TaskId};
use crate::redis::{Home, Redis};
use crate::status::{Limit, Status, wall_now};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// A person must decide.
    Person = 1,
    Config = 2,
    Deadline = 3,
}

/// Why the process ends. The message gives the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fatal {
    pub exit: Exit,
    pub message: String,
}

impl Fatal {
    pub fn person(message: impl Into<String>) -> Self {
        Self { exit: Exit::Person, message: message.into() }
    }

    pub fn config(message: impl Into<String>) -> Self {
        Self { exit: Exit::Config, message: message.into() }
    }

    pub fn deadline(message: impl Into<String>) -> Self {
        Self { exit: Exit::Deadline, message: message.into() }
    }
}

/// The first reason to end the process, from whichever thread finds one.
#[derive(Clone, Default)]
pub struct Alarm(watch::Sender<Option<Fatal>>);

impl Alarm {
    pub fn raise(&self, fatal: Fatal) {
        self.0.send_modify(|first| _ = first.get_or_insert(fatal));
    }

    pub fn raised(&self) -> Option<Fatal> {
        self.0.borrow().clone()
    }

    pub async fn wait(&self) -> Fatal {
        loop {
            if let Some(fatal) =
                self.0.subscribe().wait_for(Option::is_some).await.ok().and_then(|fatal| fatal.clone())
            {
                return fatal;
            }
        }
    }
}

/// The connections that a pipeline's config names.
pub struct Servers {
    /// In the config's order.
    pub redis: Vec<Arc<Redis>>,
    pub home: Arc<Home>,
    pub kafka: Arc<Kafka>,
}

impl Servers {
    pub fn new(plan: &Plan, status: &Arc<Status>) -> Result<Self, Fatal> {
        let redis: Result<Vec<_>, _> =
            plan.spec.redis.0.iter().map(|(name, spec)| Redis::new(*name, spec, status)).collect();
        let redis = redis.map_err(Fatal::config)?;
        let home = Arc::new(Home { redis: redis[plan.home].clone(), pipeline: plan.spec.name });
        Ok(Self {
            redis,
            home,
            kafka: Kafka::new(&plan.spec.kafka, plan.group(), plan.spec.name).map_err(Fatal::config)?,
        })
    }
}

pub type Topics = BTreeMap<Name, Topic>;

pub fn partitions(topics: &Topics) -> Partitions {
    topics.iter().map(|(name, topic)| (*name, topic.leaders.len() as i32)).collect()
}

pub fn tasks_of(topics: &Topics, topic: Name) -> Vec<TaskId> {
    TaskId::all(topic, topics.get(&topic).map_or(0, |topic| topic.leaders.len())).collect()
}

pub struct Process {
    pub status: Arc<Status>,
    pub servers: Servers,
    pub fetcher: Arc<Fetcher>,
    pub sink_producer: Producer,
    pub rekey_producer: Producer,
    pub alarm: Alarm,
    pub until: Until,
    pub file: String,
    pub main: Handle,
    /// The plan in force. A task keeps the one that it began with until it next restores.
    pub plan: Mutex<Arc<Plan>>,
    pub topics: Mutex<Topics>,
    /// The tasks that the group has given this process.
    pub tasks: Mutex<BTreeMap<TaskId, Arc<Control>>>,
    /// Where each task's input ends, in a run that ends.
    pub ends: Mutex<BTreeMap<TaskId, NextOffset>>,
    /// The last dead letter that someone has asked to have replayed.
    pub replay_until: Mutex<Option<String>>,
    pub state_bytes: AtomicUsize,
    /// Asks for the group's offsets to be committed now.
    pub positions_changed: Notify,
    pub dead_letter_log: super::task::DeadLetterLog,
}

impl Process {
    pub fn plan(&self) -> Arc<Plan> {
        self.plan.lock().clone()
    }

    pub fn wake_tasks(&self) {
        self.tasks.lock().values().for_each(|control| control.wake.notify_one());
    }

    /// Runs a future on the main thread. Dropping the handle cancels it.
    pub fn spawn<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Pending<T> {
        Pending::on(&self.main, work(self.clone()))
    }
}

pub struct Pending<T>(AbortOnDropHandle<T>);

impl<T: Send + 'static> Pending<T> {
    pub fn on(runtime: &Handle, work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(AbortOnDropHandle::new(runtime.spawn(work)))
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl<T> Future for Pending<T> {
    type Output = T;

    fn poll(mut self: std::pin::Pin<&mut Self>, context: &mut std::task::Context) -> std::task::Poll<T> {
        // It fails only where the process is ending: the main thread has stopped, or something panicked.
        match std::pin::Pin::new(&mut self.0).poll(context) {
            std::task::Poll::Ready(Ok(value)) => std::task::Poll::Ready(value),
            _ => std::task::Poll::Pending,
        }
    }
}

pub fn limit_of(node: &Node) -> Limit {
    Limit::new(
        node.timeout,
        &format!("{}.{}.timeout", if node.is_sink() { "sinks" } else { "stages" }, node.name),
    )
}

/// The limit on a request that serves no one sink: the shortest of theirs.
pub fn home_limit(plan: &Plan) -> Limit {
    plan.shortest_sink_timeout().map_or(Limit::new(Duration::from_secs(5), "timeout"), limit_of)
}

/// Intervals end on the same beat in every task, so that an idle process wakes once for all of them.
pub fn next_interval(plan: &Plan) -> Instant {
    let interval = plan.spec.checkpoint.interval.0.as_millis() as i64;
    Instant::now() + Duration::from_millis((interval - wall_now().0.rem_euclid(interval)) as u64)
}
