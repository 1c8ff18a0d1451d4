//! Gets a task ready to read: its checkpoint restored, its old outbox delivered, its offset in the log.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::commit::{Committed, Fates};
use super::publish::StateShare;
use super::restore::{Checkpoint, Restored, Restorer};
use super::{Memory, flight};
use crate::config::spec::{OnGap, OnLoss, Source, Start};
use crate::engine::{Engine, Setup};
use crate::kafka::{Position, Topic};
use crate::model::outbox::Tag;
use crate::model::{Name, NextOffset, TaskId};
use crate::redis::Header;
use crate::runtime::process::{Fatal, Process, home_limit, partitions};
use crate::runtime::worker::Local;
use crate::runtime::{monitor, notes};
use crate::status::{CHECKPOINT, Wait, wall_now};

pub struct Opened {
    pub engine: Engine,
    pub tag: Tag,
    pub has_outbox: bool,
    pub share: StateShare,
    /// The partition's end at this moment: the backlog that the task found.
    pub end: NextOffset,
}

struct Opening<'a> {
    process: &'a Arc<Process>,
    setup: &'a Rc<Setup>,
    task: TaskId,
    stage: Name,
    source: Option<&'a Source>,
    topic: Topic,
    notes: BTreeMap<String, String>,
    /// Whether this process has itself seen a checkpoint of the task.
    had_checkpoint: bool,
    share: StateShare,
}

pub async fn open(
    process: &Arc<Process>,
    local: &Local,
    setup: &Rc<Setup>,
    task: TaskId,
    memory: &mut Memory,
) -> Result<Opened, Fatal> {
    let (plan, limit) = (&setup.plan, home_limit(&setup.plan));
    let entry = plan.first_node(task.topic);
    let known = || {
        let topic = process.topics.lock().get(&task.topic).cloned();
        topic.filter(|topic| (task.partition as usize) < topic.leaders.len())
    };
    let topic = loop {
        if let Some(topic) = known() {
            break topic;
        }
        process.spawn(|process| async move { monitor::refresh_topic(&process, task.topic).await }).await?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    };
    let read_notes = |process: Arc<Process>| async move {
        let wait = process.status.wait(CHECKPOINT, Some(task));
        wait.persist(|| process.servers.home.notes(&wait, limit)).await
    };
    let notes = process.spawn(read_notes).await;
    local.pulse.avoid(notes::stuck_notes(&notes));
    let (had_checkpoint, share) = (memory.position.is_some(), StateShare::new(process, task));
    let opening = Opening {
        process,
        setup,
        task,
        stage: entry.name,
        source: entry.source(),
        topic,
        notes,
        had_checkpoint,
        share,
    };

    let checkpoint = Checkpoint {
        task,
        home: process.servers.home.clone(),
        status: process.status.clone(),
        limit,
        main: process.main.clone(),
    };
    let Restored { mut engine, tag, outbox } =
        checkpoint.restore(&opening, &opening.topic.id, memory.epoch).await?;
    (memory.epoch, memory.position) = (tag.epoch, Some(engine.position()));
    if let Some((name, _)) =
        outbox.redis.iter().find(|(name, _)| process.servers.redis.iter().all(|redis| redis.name != *name))
    {
        return Err(Fatal::person(format!(
            "the last commit of {task} still has writes for the Redis connection `{name}`, which the file no longer has; \
             put that connection back for one run"
        )));
    }
    let (has_outbox, own_plan) = (!outbox.is_empty(), plan.clone());
    let deliver = |process| async move {
        flight::deliver(&process, &own_plan, task, Committed { outbox, fates: Fates::default() }).await
    };
    process.spawn(deliver).await.tell(&mut engine, plan);
    let end = opening.check_log(&mut engine).await?;
    Ok(Opened { engine, tag, has_outbox, share: opening.share, end })
}

impl Opening<'_> {
    async fn ask<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        ask: impl FnOnce(Arc<Process>, Wait) -> F,
    ) -> T {
        self.process
            .spawn(|process| ask(process, self.process.status.wait(self.stage, Some(self.task))))
            .await
    }

    async fn offset(&self, position: Position) -> NextOffset {
        let task = self.task;
        self.ask(|process, wait| async move {
            wait.persist(|| process.servers.kafka.offset(&wait, task, position)).await
        })
        .await
    }

    /// Applies `on_gap`, and gives the end of the partition.
    async fn check_log(&self, engine: &mut Engine) -> Result<NextOffset, Fatal> {
        let (task, file, position) = (self.task, &self.process.file, engine.position().0);
        let (first, end) = tokio::join!(self.offset(Position::Earliest), self.offset(Position::Latest));
        if (first.0..=end.0).contains(&position) {
            return Ok(end);
        }
        self.process
            .spawn(|process| async move { monitor::refresh_topic(&process, task.topic).await })
            .await?;
        if position > end.0 {
            // A new leader's committed end can trail the old one's for a moment.
            tokio::time::sleep(Duration::from_secs(2)).await;
            let end = self.offset(Position::Latest).await;
            return Some(end).filter(|end| position <= end.0).ok_or_else(|| {
                Fatal::person(format!(
                    "the checkpoint of {task} is at offset {position}, but the log ends at {}: it was truncated or made again. \
                     Choose where to go on with `etl reset {file} --to earliest`, latest or a time",
                    end.0
                ))
            });
        }
        let gap = format!(
            "{task} is at offset {position}, but the log now starts at {}, so up to {} records are lost",
            first.0,
            first.0 - position
        );
        match self.source.map(|source| source.on_gap) {
            Some(OnGap::Resume) => self
                .process
                .status
                .warn(&format!("gap in {task}"), format!("{gap}; going on, as on_gap says")),
            Some(OnGap::Exit) => {
                return Err(Fatal::person(format!(
                    "{gap}. To go on without them, set `on_gap: resume` on source {}, or run `etl reset {file} --to earliest`",
                    self.stage
                )));
            }
            None => {
                return Err(Fatal::person(format!(
                    "{gap}. Raise that re-key topic's retention, and start afresh with `etl reset {file} --to earliest`"
                )));
            }
        }
        engine.skip_to(first);
        Ok(end)
    }
}

impl Restorer for Opening<'_> {
    fn engine(&self) -> Engine {
        Engine::new(self.setup.clone(), self.task, &partitions(&self.process.topics.lock()), wall_now())
    }

    fn check(&self, header: &Header) -> Result<(), Fatal> {
        if self.topic.is_other_than(&header.topic_id) {
            return Err(monitor::made_anew(self.task.topic, &self.process.file));
        }
        Ok(())
    }

    async fn first_position(&self) -> Result<NextOffset, Fatal> {
        let (task, file) = (self.task, &self.process.file);
        let group = self
            .ask(|process, wait| async move {
                wait.persist(|| process.servers.kafka.group_offset(&wait, task)).await
            })
            .await;
        let is_lost = self.had_checkpoint || group.as_ref().is_some_and(|offset| offset.is_ours);
        let lost = format!(
            "redis has no checkpoint for {task}, though there was one: it was flushed, evicted or replaced"
        );
        let warn = |then: &str| {
            self.process
                .status
                .warn(&format!("loss of {task}"), format!("{lost}; {then}, as checkpoint.on_loss says"))
        };
        match (is_lost, self.setup.plan.on_loss, group) {
            (true, OnLoss::Exit, _) => {
                return Err(Fatal::person(format!(
                    "{lost}. Going on could repeat or miss writes, so choose: bring that Redis back; or set checkpoint.on_loss to \
                     `resume` or `rebuild`; or run `etl reset {file} --to earliest`, latest or a time"
                )));
            }
            (true, OnLoss::Resume, Some(group)) => {
                warn("going on from the group's offset");
                return Ok(group.position);
            }
            (true, ..) => warn("reading from the source's start"),
            (false, _, Some(group)) => {
                tracing::info!("{task} takes over the consumer group's offset, {}", group.position.0);
                return Ok(group.position);
            }
            (false, _, None) => {}
        }
        let first_count =
            self.notes.get(&notes::partitions_field(task.topic)).and_then(|count| count.parse().ok());
        let is_original = task.partition < first_count.unwrap_or(i32::MAX);
        Ok(self
            .offset(self.source.filter(|_| is_original).map_or(Start::Earliest, |source| source.start).into())
            .await)
    }

    async fn loaded(&self, engine: &Engine) {
        let mut stall = None;
        // State that had just passed the limit must still load, so that its timers and expiry can run.
        let margin = self.setup.plan.spec.runtime.max_state.0 / 4 + (8 << 20);
        while self.share.update(engine, &self.setup.plan, &mut stall, margin) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.process.status.board().tasks.entry(self.task).and_modify(|stats| stats.active = Instant::now());
    }
}
