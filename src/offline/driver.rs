//! Stands in for Kafka and Redis: runs every task of a pipeline, one step at a time.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use bytes::Bytes;

use crate::config::plan::{Kind, Read};
use crate::config::scalars::Json;
use crate::config::spec::{Clock, Framing, Source};
use crate::engine::{Engine, Firing, Partitions, Setup, Stop, Work};
use crate::model::checkpoint::Progress;
use crate::model::dead_letter::DeadLetter;
use crate::model::effects::Message;
use crate::model::json::{self, Value};
use crate::model::lookup::{Found, Query};
use crate::model::outbox::Tag;
use crate::model::record::{Fetched, Headers};
use crate::model::{Name, TaskId, WallTime};

#[derive(Debug, PartialEq)]
pub enum Effect {
    Command { sink: Name, words: Vec<Vec<u8>> },
    Message(Message),
    Dead(DeadLetter),
}

/// A record on its way to a task.
#[derive(Default)]
pub struct Sent {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub timestamp: Option<i64>,
    pub headers: Headers,
}

struct Task {
    engine: Engine,
    tag: Tag,
    /// What has not been read, and the offset of the first of it.
    log: VecDeque<Sent>,
    first: i64,
}

/// Sees each commit, and may give an engine to go on with in the place of the one that made it.
pub type OnCommit<'a> = Box<dyn FnMut(TaskId, &Progress, WallTime) -> Option<Engine> + 'a>;

pub struct Driver<'a> {
    setup: Rc<Setup>,
    /// What lookups find.
    redis: &'a BTreeMap<String, Json>,
    /// Each after all that feed it.
    tasks: Vec<(TaskId, Task)>,
    pub now: WallTime,
    pub effects: Vec<Effect>,
    /// By subject.
    pub warnings: BTreeMap<(&'static str, usize), String>,
    pub on_commit: Option<OnCommit<'a>>,
}

/// JSON as it would arrive in the source's topic.
pub fn framed(source: &Source, json: &[u8]) -> Vec<u8> {
    let prefix: &[u8] = if source.framing == Framing::Confluent { &[0, 0, 0, 0, 1] } else { &[] };
    [prefix, json].concat()
}

pub fn rendered(value: Value) -> Vec<u8> {
    let mut out = Vec::new();
    // What a config or a JSON text holds is UTF-8, which is all that rendering asks.
    let _ = value.render(&mut out);
    out
}

impl<'a> Driver<'a> {
    pub fn new(
        setup: Rc<Setup>,
        partitions: &Partitions,
        redis: &'a BTreeMap<String, Json>,
        now: WallTime,
    ) -> Self {
        let ids =
            setup.plan.topics().into_iter().flat_map(|topic| {
                TaskId::all(topic, partitions.get(&topic).map_or(0, |count| *count as usize))
            });
        let task = |id| {
            (
                id,
                Task {
                    engine: Engine::new(setup.clone(), id, partitions, now),
                    tag: Tag::default(),
                    log: VecDeque::new(),
                    first: 0,
                },
            )
        };
        Self {
            tasks: ids.map(task).collect(),
            setup,
            redis,
            now,
            effects: Vec::new(),
            warnings: BTreeMap::new(),
            on_commit: None,
        }
    }

    /// One partition for each source's first topic, and for each re-key topic.
    pub fn least_partitions(setup: &Setup) -> Partitions {
        setup.plan.nodes.iter().filter_map(|node| Some((*node.topics().first()?, 1))).collect()
    }

    pub fn append(&mut self, task: TaskId, sent: Sent) {
        if let Some((_, task)) = self.tasks.iter_mut().find(|(id, _)| *id == task) {
            task.log.push_back(sent);
        }
    }

    pub fn settle(&mut self) -> Result<(), String> {
        (0..self.tasks.len()).try_for_each(|index| self.run(index))
    }

    /// Moves the clock on, stopping wherever processing time makes something due.
    pub fn advance(&mut self, ms: i64) -> Result<(), String> {
        let target = WallTime(self.now.0 + ms);
        let has = |clock| {
            self.setup.plan.nodes.iter().flat_map(|node| &node.keying).any(|keying| keying.clock == clock)
        };
        let mixes_clocks = has(Clock::Event) && has(Clock::Processing);
        while self.now < target {
            let wakes = self
                .tasks
                .iter()
                .filter_map(|(_, task)| task.engine.next_wake())
                .filter(|wake| *wake > self.now);
            // An idle watermark follows the clock, so what it makes due is looked for every second.
            let waits =
                self.tasks.iter().any(|(_, task)| task.engine.held().any(|(_, held)| held.timers > 0));
            let glance =
                if waits && mixes_clocks { WallTime(self.now.0 + (ms / 5_000).max(1_000)) } else { target };
            self.now = wakes.fold(target.min(glance), WallTime::min);
            for (_, task) in &mut self.tasks {
                task.engine.caught_up(self.now);
            }
            self.settle()?;
        }
        Ok(())
    }

    /// As `--close-windows` does: stage by stage.
    pub fn close(&mut self) -> Result<(), String> {
        for index in 0..self.tasks.len() {
            self.run(index)?;
            self.tasks[index].1.engine.close();
            // A closing is not stored, so no new engine may take this one's place until it is over.
            let on_commit = self.on_commit.take();
            self.run(index)?;
            self.on_commit = on_commit;
        }
        Ok(())
    }

    fn run(&mut self, index: usize) -> Result<(), String> {
        loop {
            let task = &mut self.tasks[index].1;
            task.engine.tick(self.now);
            let mut is_done = false;
            match task.engine.work() {
                Work::Stepped => {}
                Work::Lookup(node, queries) => {
                    let Kind::Lookup(lookup) = &self.setup.plan.nodes[node].kind else { continue };
                    task.engine.answer(
                        node,
                        queries.iter().map(|query| find(self.redis, lookup.read, query)).collect(),
                    );
                }
                Work::Idle => {
                    // A record stays until the position has passed it, in case a restore needs it again.
                    let position = task.engine.position().0;
                    task.log.drain(..(position - task.first) as usize);
                    task.first = position;
                    match task.log.front() {
                        Some(Sent { key, value, timestamp, headers }) => {
                            let (key, value, timestamp) =
                                (key.as_deref(), value.as_deref(), timestamp.or(Some(self.now.0)));
                            task.engine.accept(&Fetched {
                                offset: position,
                                timestamp,
                                key,
                                value,
                                headers: headers.clone(),
                            });
                        }
                        None if task.engine.is_mid_batch() => task.engine.flush(),
                        None => is_done = true,
                    }
                }
            }
            if let Some(Stop::Error { stage, origin, error }) = task.engine.stop() {
                return Err(format!("{error} (stage {stage}, {origin}). Exiting, as on_error says"));
            }
            if let Some(firing) = task.engine.firing().filter(|firing| is_endless(firing)) {
                return Err(format!("stage {} would take no input for a long time: {}", firing.stage, firing.describe()));
            }
            task.engine.hurry_watermark();
            if !task.engine.is_mid_batch() && task.engine.has_changes() {
                self.commit(index);
            }
            if is_done {
                return Ok(());
            }
        }
    }

    fn commit(&mut self, index: usize) {
        let (id, task) = &mut self.tasks[index];
        task.tag = task.tag.next();
        let batch = task.engine.cut(task.tag);
        self.warnings.extend(task.engine.take_warnings());
        if let Some(engine) =
            self.on_commit.as_mut().and_then(|on_commit| on_commit(*id, &batch.progress, self.now))
        {
            task.engine = engine;
        }
        let mut effects: Vec<_> =
            batch.effects.dead.into_iter().map(|(order, letter)| (order, Effect::Dead(letter))).collect();
        for command in batch.effects.redis.iter().flat_map(|commands| commands.before_coalescing()) {
            let author = command.author();
            effects.push((
                author.order,
                Effect::Command { sink: author.sink, words: command.words().map(Vec::from).collect() },
            ));
        }
        for message in batch.effects.messages {
            match message.partition {
                Some(partition) => self.append(
                    TaskId { topic: message.topic, partition },
                    Sent { value: message.value, ..Sent::default() },
                ),
                None => effects.push((message.author.order, Effect::Message(message))),
            }
        }
        effects.sort_by_key(|(order, _)| *order);
        self.effects.extend(effects.into_iter().map(|(_, effect)| effect));
    }
}

/// With no real clock to pass a deadline, a run of timers is judged by its length and by how far it has to go.
fn is_endless(firing: &Firing) -> bool {
    const YEAR: i64 = 365 * 86_400_000;
    firing.repeats > 50_000 && firing.behind() > YEAR
}

/// In a test's `redis:`, a map is a hash, a list a set, and anything else a string.
fn find(redis: &BTreeMap<String, Json>, read: Read, query: &Query) -> Found {
    let Some(value) = redis.get(&*String::from_utf8_lossy(&query.key)).map(|json| json.0.root()) else {
        return Found::Nothing;
    };
    let (text, argument) = (|value| Bytes::from(rendered(value)), query.argument.clone().unwrap_or_default());
    match (read, value.kind()) {
        (Read::Hgetall, json::Kind::Map) => {
            Found::Hash(value.pairs().map(|(name, value)| (text(name), text(value))).collect())
        }
        (Read::Hget, json::Kind::Map) => {
            value.get(&argument).map_or(Found::Nothing, |value| Found::Text(text(value)))
        }
        (Read::Sismember, json::Kind::List) if value.items().any(|member| *text(member) == *argument) => {
            Found::Member
        }
        (Read::Sismember, json::Kind::List) | (_, json::Kind::Null) => Found::Nothing,
        (Read::Get, kind) if !matches!(kind, json::Kind::Map | json::Kind::List) => Found::Text(text(value)),
        _ => Found::Refused("WRONGTYPE Operation against a key holding the wrong kind of value".into()),
    }
}
