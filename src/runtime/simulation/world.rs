//! One seeded run: owners of tasks that commit, deliver, crash and linger, in an order that the seed picks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::model::{self, PARTITIONS, RECORDS};
use crate::config::Plan;
use crate::engine::{Batch, Engine, Partitions, Setup, Work};
use crate::model::outbox::{Epoch, Outbox, Tag};
use crate::model::record::Fetched;
use crate::model::{Name, NextOffset, TaskId, WallTime};
use crate::redis::{Header, Home, Redis, Verdict};
use crate::runtime::child;
use crate::runtime::process::{Fatal, home_limit};
use crate::runtime::task::commit::{Committed, Produce, Targets};
use crate::runtime::task::restore::{Checkpoint, Restorer};
use crate::status::{CHECKPOINT, Status};

const SOURCE: Name = Name::fixed("events");
const REKEY: Name = Name::fixed("sim-count-rekey");
const STEPS: usize = 60;
/// Copies one database over another: a replica's view is taken, or becomes the primary.
const COPY: &str = "redis.call('SELECT', ARGV[2]) redis.call('FLUSHDB') redis.call('SELECT', ARGV[1]) \
                    for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', ARGV[2]) end";

pub struct Servers {
    plan: Arc<Plan>,
    setup: Rc<Setup>,
    partitions: Partitions,
    status: Arc<Status>,
    redis: Vec<Arc<Redis>>,
    home: Arc<Home>,
    judge: Mutex<redis::Connection>,
    _server: (child::Child, tempfile::TempDir),
}

impl Servers {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (server, url) = child::redis_server(folder.path()).unwrap();
        let (plan, status) =
            (Plan::from_text(&model::PIPELINE.replace("URL", &url)), Status::new(Name::fixed("sim")));
        let redis: Vec<_> =
            plan.spec.redis.0.iter().map(|(name, spec)| Redis::new(*name, spec, &status).unwrap()).collect();
        let wait = status.wait(CHECKPOINT, None);
        tokio::time::timeout(std::time::Duration::from_secs(60), wait.persist(|| redis[0].inspect(&wait)))
            .await
            .expect("Redis starts");
        Self {
            setup: crate::offline::setup(&plan, &Arc::default(), |_| None).unwrap(),
            partitions: [(SOURCE, PARTITIONS as i32), (REKEY, 2)].into(),
            home: Home { redis: redis[0].clone(), pipeline: plan.spec.name }.into(),
            judge: redis::Client::open(url).unwrap().get_connection().unwrap().into(),
            _server: (server, folder),
            plan,
            status,
            redis,
        }
    }

    fn targets(&self, task: TaskId) -> Targets<'_> {
        Targets { task, plan: &self.plan, status: &self.status, home: &self.home, redis: &self.redis }
    }

    fn ask<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.judge.lock()).unwrap()
    }
}

impl Restorer for (&Servers, TaskId) {
    fn engine(&self) -> Engine {
        Engine::new(self.0.setup.clone(), self.1, &self.0.partitions, WallTime(0))
    }

    fn check(&self, _: &Header) -> Result<(), Fatal> {
        Ok(())
    }

    async fn first_position(&self) -> Result<NextOffset, Fatal> {
        Ok(NextOffset(0))
    }

    async fn loaded(&self, _: &Engine) {}
}

struct Owner {
    task: TaskId,
    engine: Engine,
    tag: Tag,
    /// Confirmed, and not yet delivered.
    outbox: Option<Vec<u8>>,
}

/// A commit that has been cut, and what has become of it.
struct History {
    batch: Batch,
    offsets: Range<i64>,
    /// The step at which Redis first confirmed it, unless it has since been lost.
    applied_at: Option<usize>,
    was_lost: bool,
    was_delivered: bool,
}

pub struct World<'a> {
    servers: &'a Servers,
    random: fastrand::Rng,
    step: usize,
    logs: Arc<Mutex<BTreeMap<TaskId, Vec<Vec<u8>>>>>,
    owners: Vec<Owner>,
    history: BTreeMap<(TaskId, Tag), History>,
    /// Requests and deliveries that are still somewhere in the network.
    late_commits: Vec<(TaskId, Tag)>,
    late_outboxes: Vec<(TaskId, Vec<u8>)>,
    highest: BTreeMap<TaskId, Epoch>,
    snapshot_at: Option<usize>,
}

impl<'a> World<'a> {
    pub fn new(servers: &'a Servers, seed: u64) -> Self {
        servers.ask::<()>(&["FLUSHALL"]);
        let source = |partition: i64| {
            (
                TaskId { topic: SOURCE, partition: partition as i32 },
                (0..RECORDS).map(|offset| model::record(partition, offset)).collect(),
            )
        };
        let rekey = |partition| (TaskId { topic: REKEY, partition }, Vec::new());
        Self {
            servers,
            random: fastrand::Rng::with_seed(seed),
            step: 0,
            logs: Arc::new(Mutex::new((0..PARTITIONS).map(source).chain((0..2).map(rekey)).collect())),
            owners: Vec::new(),
            history: BTreeMap::new(),
            late_commits: Vec::new(),
            late_outboxes: Vec::new(),
            highest: BTreeMap::new(),
            snapshot_at: None,
        }
    }

    pub async fn run(mut self, faults: &mut BTreeMap<&'static str, usize>) {
        let tasks: Vec<_> = self.logs.lock().keys().copied().collect();
        let has_failovers = self.random.bool();
        while self.step < STEPS {
            self.step += 1;
            let task = tasks[self.random.usize(..tasks.len())];
            if let Some(fault) = self.act(task, has_failovers).await {
                *faults.entry(fault).or_default() += 1;
            }
        }
        // The faults end, and one last owner of each task runs it to its end.
        self.owners.clear();
        for task in tasks {
            let mut owner = self.claim(task).await;
            while owner.outbox.is_some() || owner.engine.position().0 < self.logs.lock()[&task].len() as i64 {
                self.go_on(&mut owner, 30).await;
            }
        }
        while self.arrive_late().await.is_some() {}
        let excused = self
            .history
            .iter()
            .filter(|((task, _), commit)| task.topic == SOURCE && commit.was_lost && commit.was_delivered);
        let excused: Vec<_> =
            excused.map(|((task, _), commit)| (task.partition.into(), commit.offsets.clone())).collect();
        model::check(&excused, |database, key| {
            let read = "redis.call('SELECT', ARGV[1]) return ARGV[2] == 'total' and {redis.call('GET', ARGV[2])} or redis.call('LRANGE', ARGV[2], 0, -1)";
            self.servers.ask(&["EVAL", read, "0", &database.to_string(), key])
        });
    }

    /// Does one thing to a task, and names it if it is a fault.
    async fn act(&mut self, task: TaskId, has_failovers: bool) -> Option<&'static str> {
        let own: Vec<_> = (0..self.owners.len()).filter(|at| self.owners[*at].task == task).collect();
        match (self.random.u8(..100), self.random.choice(own)) {
            (0..8, Some(_)) => {
                let second = self.claim(task).await;
                self.owners.push(second);
                Some("second owner")
            }
            (8..13, Some(at)) => Some("crash").filter(|_| self.owners.swap_remove(at).task == task),
            (13..23, _) => self.arrive_late().await,
            (23..29, _) if has_failovers => self.fail_over(),
            (29..32, Some(_)) if has_failovers => self.lose_a_takeover(task).await,
            (_, Some(at)) => {
                let owner = self.owners.swap_remove(at);
                self.advance(owner).await
            }
            (_, None) => {
                let first = self.claim(task).await;
                self.owners.push(first);
                None
            }
        }
    }

    /// An owner takes its next step, and lives on unless that step ends it.
    async fn advance(&mut self, mut owner: Owner) -> Option<&'static str> {
        let (task, luck) = (owner.task, self.random.u8(..100));
        if let Some(outbox) = owner.outbox.take() {
            let sent = if luck < 15 { self.random.usize(..3) } else { usize::MAX };
            self.deliver(task, &outbox, sent).await;
            self.late_outboxes.extend((luck < 40).then_some((task, outbox)));
            self.owners.extend((luck >= 15).then_some(owner));
            return (luck < 15).then_some("crash while delivering");
        }
        let steps = self.random.usize(1..6);
        self.cut(&mut owner, steps);
        self.late_commits.extend((luck < 30).then_some((task, owner.tag)));
        if luck < 8 {
            return Some("crash before the commit arrives");
        }
        let mut stored = self.store(task, owner.tag).await;
        if (20..45).contains(&luck) {
            stored = self.store(task, owner.tag).await;
        }
        let is_fenced = matches!(stored, Err(Verdict::Fenced));
        owner.outbox = stored.ok();
        self.owners.extend((owner.outbox.is_some() && luck >= 16).then_some(owner));
        [
            (is_fenced, "fenced zombie"),
            (luck < 16, "crash after the commit"),
            ((20..45).contains(&luck), "lost reply"),
        ]
        .into_iter()
        .find(|(is, _)| *is)
        .map(|(_, name)| name)
    }

    async fn claim(&mut self, task: TaskId) -> Owner {
        let servers = self.servers;
        let stored = Checkpoint {
            task,
            home: servers.home.clone(),
            status: servers.status.clone(),
            limit: home_limit(&servers.plan),
            main: tokio::runtime::Handle::current(),
        };
        let restored = stored.restore(&(servers, task), "", Epoch::default()).await.unwrap();
        assert!(
            self.highest.insert(task, restored.tag.epoch).is_none_or(|old| old < restored.tag.epoch),
            "an epoch was used before"
        );
        Owner { task, engine: restored.engine, tag: restored.tag, outbox: Some(restored.outbox.encode()) }
    }

    /// Works for a number of steps, which may end in the middle of a re-key record.
    fn cut(&mut self, owner: &mut Owner, steps: usize) {
        let (logs, first) = (self.logs.lock(), owner.engine.position().0);
        for _ in 0..steps {
            let offset = owner.engine.position().0;
            if let (Work::Idle, Some(value)) = (owner.engine.work(), logs[&owner.task].get(offset as usize)) {
                owner.engine.accept(&Fetched {
                    offset,
                    timestamp: Some(0),
                    key: None,
                    value: Some(value),
                    headers: Default::default(),
                });
            }
        }
        owner.tag = owner.tag.next();
        let (batch, offsets) = (owner.engine.cut(owner.tag), first..owner.engine.position().0);
        self.history.insert(
            (owner.task, owner.tag),
            History { batch, offsets, applied_at: None, was_lost: false, was_delivered: false },
        );
    }

    /// Sends a commit, for the first time or again, and gives its outbox.
    async fn store(&mut self, task: TaskId, tag: Tag) -> Result<Vec<u8>, Verdict> {
        let commit = self.history.get_mut(&(task, tag)).unwrap();
        let stored = self.servers.targets(task).store(tag, commit.batch.clone()).await?;
        commit.applied_at.get_or_insert(self.step);
        Ok(stored.outbox.encode())
    }

    /// Delivers an outbox; or, to stand for a crash, only `most` of its records, and maybe not its commands.
    async fn deliver(&mut self, task: TaskId, outbox: &[u8], most: usize) {
        let mut outbox = Outbox::decode(outbox).unwrap();
        outbox.messages.truncate(most);
        outbox.redis.retain(|_| most == usize::MAX || self.random.bool());
        self.history
            .entry((task, outbox.tag))
            .and_modify(|commit| commit.was_delivered |= !outbox.is_empty());
        let logs = self.logs.clone();
        let produce: &Produce = &move |_, _, _, messages| {
            for (_, message) in messages {
                let to = TaskId { topic: message.topic, partition: message.partition.unwrap() };
                logs.lock().get_mut(&to).unwrap().push(message.value.clone().unwrap());
            }
            async { Vec::new() }.boxed()
        };
        self.servers.targets(task).deliver(Committed { outbox, fates: Default::default() }, produce).await;
    }

    async fn arrive_late(&mut self) -> Option<&'static str> {
        let at = self.random.choice(0..self.late_commits.len() + self.late_outboxes.len())?;
        if let Some(at) = at.checked_sub(self.late_commits.len()) {
            let (task, outbox) = self.late_outboxes.swap_remove(at);
            self.deliver(task, &outbox, usize::MAX).await;
            return Some("repeated delivery");
        }
        let (task, tag) = self.late_commits.swap_remove(at);
        let _ = self.store(task, tag).await;
        Some("late commit")
    }

    /// A new owner claims, commits and delivers, and the home loses all of that. Left to chance, this is rare.
    async fn lose_a_takeover(&mut self, task: TaskId) -> Option<&'static str> {
        self.snapshot_at = None;
        self.fail_over();
        self.step += 1;
        let mut owner = self.claim(task).await;
        for _ in 0..3 {
            self.go_on(&mut owner, 2).await;
        }
        self.owners.push(owner);
        self.fail_over().map(|_| "lost takeover")
    }

    /// Delivers the owner's outbox, or else commits a number of steps, with no fault.
    async fn go_on(&mut self, owner: &mut Owner, steps: usize) {
        if let Some(outbox) = owner.outbox.take() {
            return self.deliver(owner.task, &outbox, usize::MAX).await;
        }
        self.cut(owner, steps);
        owner.outbox = Some(self.store(owner.task, owner.tag).await.expect("the newest owner's commit"));
    }

    /// Takes a replica's view of the home, or makes the last such view the home.
    fn fail_over(&mut self) -> Option<&'static str> {
        let Some(taken) = self.snapshot_at.take() else {
            self.servers.ask::<()>(&["EVAL", COPY, "0", "0", "2"]);
            self.snapshot_at = Some(self.step);
            return None;
        };
        self.servers.ask::<()>(&["EVAL", COPY, "0", "2", "0"]);
        for commit in self.history.values_mut() {
            commit.was_lost |= commit.applied_at.take_if(|at| *at > taken).is_some();
        }
        // Requests to the old primary go with it. A zombie whose successor's claim is lost owns the task again.
        self.late_commits.clear();
        Some("rollback of the home")
    }
}
