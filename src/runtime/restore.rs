//! Takes a task over: reads its checkpoint whole, and only then claims it.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::fatal::Fatal;
use super::pending::Pending;
use crate::engine::Engine;
use crate::model::outbox::{Epoch, Outbox, Tag};
use crate::model::wire::{self, Unreadable};
use crate::model::{NextOffset, TaskId};
use crate::redis::{Claim, Claimed, Header, Home, Reply};
use crate::status::{CHECKPOINT, Limit, Wait, Waits};

const SECOND_LOOK_AFTER: Duration = Duration::from_millis(500);

/// A task's checkpoint, reached through the main thread.
#[derive(Clone)]
pub struct Checkpoint {
    pub task: TaskId,
    pub home: Arc<Home>,
    pub waits: Arc<Waits>,
    /// How messages name the pipeline's file.
    pub file: Arc<str>,
    pub limit: Limit,
    pub main: tokio::runtime::Handle,
}

/// What a restore leaves to its caller.
pub trait Restorer {
    fn engine(&self) -> Result<Engine, Fatal>;
    /// Refuses a checkpoint that must not be used, before anything is changed.
    fn check(&self, header: &Header) -> Result<(), Fatal>;
    /// Where a task with no checkpoint starts.
    async fn first_position(&self) -> Result<NextOffset, Fatal>;
    /// Called as the state grows. It may hold the restore up.
    async fn loaded(&self, engine: &Engine);
}

pub struct Restored {
    pub engine: Engine,
    pub tag: Tag,
    /// The last commit's, which may not have been delivered.
    pub outbox: Outbox,
}

impl Checkpoint {
    fn ask<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        ask: impl FnOnce(Self, Wait) -> F,
    ) -> Pending<T> {
        Pending::on(&self.main, ask(self.clone(), self.waits.begin(CHECKPOINT)))
    }

    fn header(&self) -> Pending<wire::Result<Option<Header>>> {
        self.ask(|own, wait| async move { own.home.header(&wait, own.limit, own.task).await })
    }

    fn page(&self, cursor: Bytes) -> Pending<(Reply, Option<Bytes>)> {
        self.ask(|own, wait| async move { own.home.scan(&wait, own.limit, own.task, cursor).await })
    }

    fn claim(&self, claim: Claim, topic_id: &str, above: Epoch) -> Pending<wire::Result<Option<Claimed>>> {
        let topic_id = topic_id.to_owned();
        self.ask(|own, wait| async move {
            own.home.claim(&wait, own.limit, own.task, claim, &topic_id, above).await
        })
    }

    fn refuse(&self, why: Unreadable) -> Fatal {
        let key = String::from_utf8_lossy(&self.home.task_key(self.task)).into_owned();
        let remedy = if matches!(why, Unreadable::Damaged(_)) {
            format!(
                "; restore Redis from a backup, or start afresh with `etl reset {} --to earliest`, latest or a time",
                self.file
            )
        } else {
            String::new()
        };
        Fatal::person(format!(
            "the checkpoint of {} ({key}) is refused and left as it is: {why}{remedy}",
            self.task
        ))
    }

    /// `above` is the highest epoch that this process has had for the task.
    pub async fn restore(
        &self,
        restorer: &impl Restorer,
        topic_id: &str,
        above: Epoch,
    ) -> Result<Restored, Fatal> {
        loop {
            let mut engine = restorer.engine()?;
            let Some(header) = self.header().await.map_err(|why| self.refuse(why))? else {
                let start = match restorer.first_position().await {
                    Ok(start) => start,
                    // What looks like a loss may be another owner's first claim, or a failover not yet heard of.
                    Err(lost) => {
                        tokio::time::sleep(SECOND_LOOK_AFTER).await;
                        match self.header().await {
                            Ok(None) => return Err(lost),
                            _ => continue,
                        }
                    }
                };
                let Some(claimed) =
                    self.claim(Claim::New(start), topic_id, above).await.map_err(|why| self.refuse(why))?
                else {
                    continue;
                };
                engine.resume_at(start, Default::default());
                return Ok(Restored { engine, tag: claimed.tag, outbox: Outbox::default() });
            };
            restorer.check(&header)?;
            let outbox = Outbox::decode(&header.outbox, header.version, self.home.redis.name)
                .map_err(|why| self.refuse(why))?;
            // A cursor means nothing to a server that was restarted or replaced between two pages, so the
            // fields that were seen are counted.
            let (hasher, mut seen) = (hashbrown::DefaultHashBuilder::default(), hashbrown::HashSet::new());
            let mut page = Some(self.page("0".into()));
            while let Some(pending) = page {
                let (fields, cursor) = pending.await;
                page = cursor.map(|cursor| self.page(cursor));
                fields
                    .pairs()
                    .try_for_each(|(field, value)| engine.restore(field.bytes(), value.bytes()))
                    .map_err(|why| self.refuse(why))?;
                seen.extend(fields.pairs().map(|(field, _)| hasher.hash_one(field.bytes())));
                restorer.loaded(&engine).await;
            }
            // An earlier owner that committed during the reading is now fenced, so a second reading holds.
            let claimed = self
                .claim(Claim::Existing { has_outbox: !outbox.is_empty() }, topic_id, above)
                .await
                .map_err(|why| self.refuse(why))?;
            if let Some(Claimed { tag, .. }) =
                claimed.filter(|claimed| claimed.before == header.tag && seen.len() == header.fields)
            {
                engine.resume_at(header.position, header.rest);
                return Ok(Restored { engine, tag, outbox });
            }
        }
    }
}
