//! The connections to one server: a hard size, a deadline on acquiring, and no way to leak a slot.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Dialer};
use super::{Reply, Request};
use crate::config::redis_url::Address;
use crate::config::spec;
use crate::model::trouble::TroubleKind;
use crate::model::units::{show_duration, show_elapsed};
use crate::model::{Name, TaskId};
use crate::status::{Limit, PoolStats, Trouble, Wait};

pub struct Pool {
    pub address: Address,
    pub what: Arc<str>,
    pub stats: Arc<PoolStats>,
    pub retired: CancellationToken,
    /// Whether the server has replicas, and when that was last asked.
    pub replicas: Mutex<Option<(bool, Instant)>>,
    own_name: Arc<str>,
    acquire: Limit,
    dialer: Arc<Dialer>,
    slots: Semaphore,
    /// The most recently used is last.
    idle: Mutex<Vec<Connection>>,
    holders: Mutex<Slab<(Name, Option<TaskId>, Instant)>>,
}

/// A slot of the pool. However it is dropped, the slot is freed; the connection goes back only if no
/// request is left on it.
pub struct Lease<'a> {
    pool: &'a Pool,
    connection: Option<Connection>,
    holder: usize,
    _slot: SemaphorePermit<'a>,
}

/// Counts one more waiter for as long as it lives.
struct Queued<'a>(&'a PoolStats, Instant);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
        self.0.waited_us.fetch_add(self.1.elapsed().as_micros() as u64, Relaxed);
    }
}

impl Pool {
    pub fn new(redis: Name, address: Address, spec: &spec::Pool, dialer: Arc<Dialer>) -> Self {
        Self {
            what: format!("redis {redis} ({address})").into(),
            own_name: format!("pool of redis {redis} ({address})").into(),
            stats: PoolStats {
                redis,
                server: address.to_string(),
                size: spec.size.0,
                ..PoolStats::default()
            }
            .into(),
            address,
            retired: CancellationToken::new(),
            replicas: Mutex::default(),
            acquire: Limit::new(spec.acquire_timeout.0, &format!("redis.{redis}.pool.acquire_timeout")),
            dialer,
            slots: Semaphore::new(spec.size.0),
            idle: Mutex::default(),
            holders: Mutex::default(),
        }
    }

    pub async fn lease(&self, wait: &Wait) -> Result<Lease<'_>, Trouble> {
        let slot = match self.slots.try_acquire() {
            Ok(slot) => slot,
            Err(_) => self.queue(wait).await?,
        };
        self.stats.in_use.fetch_add(1, Relaxed);
        let holder = self.holders.lock().insert((wait.stage, wait.task, Instant::now()));
        let connection =
            std::iter::from_fn(|| self.idle.lock().pop()).find(|connection| !connection.is_closed());
        let mut lease = Lease { pool: self, connection, holder, _slot: slot };
        if lease.connection.is_none() {
            lease.connection = Some(self.dialer.dial(&self.address, &self.what, wait, false).await?);
            self.stats.connects.fetch_add(1, Relaxed);
        }
        Ok(lease)
    }

    /// A waiter whose deadline passes is a stall, but keeps its place, so that none can starve.
    async fn queue(&self, wait: &Wait) -> Result<SemaphorePermit<'_>, Trouble> {
        self.stats.waits.fetch_add(1, Relaxed);
        self.stats.waiting.fetch_add(1, Relaxed);
        let queued = Queued(&self.stats, Instant::now());
        let mut slot = std::pin::pin!(self.slots.acquire());
        loop {
            match wait.within(&self.own_name, self.acquire, &mut slot).await {
                Ok(slot) => {
                    return slot.map_err(|closed| Trouble::new(self.own_name.clone(), closed.to_string()));
                }
                Err(trouble) => {
                    self.stats.timeouts.fetch_add(1, Relaxed);
                    let kind = TroubleKind::PoolFull(self.what.clone());
                    wait.report(Trouble { kind, message: self.held(queued.1.elapsed()), ..trouble });
                }
            }
        }
    }

    fn held(&self, waited: Duration) -> String {
        let (size, limit, waited) = (self.stats.size, show_duration(self.acquire.time), show_elapsed(waited));
        let mut message = format!("no free connection within {limit} (pool size {size}, waited {waited})");
        if let Some((_, (stage, task, since))) =
            self.holders.lock().iter().min_by_key(|(_, (.., since))| *since)
        {
            let task = task.map_or(String::new(), |task| format!(" of {task}"));
            message += &format!(
                ": stage {stage}{task} has held one for {}, waiting for Redis to reply",
                show_elapsed(since.elapsed())
            );
        }
        message
    }

    pub fn drop_idle(&self) {
        self.idle.lock().clear();
    }

    /// Pings each connection that has been idle for `after`, and closes those that do not answer.
    pub async fn test_idle(&self, after: Duration, limit: Duration) {
        while let Ok(_slot) = self.slots.try_acquire() {
            let stale = self.idle.lock().extract_if(.., |connection| connection.idle_for() >= after).next();
            let Some(mut connection) = stale else { return };
            let answered = tokio::time::timeout(limit, connection.send([&Request::new("PING")])).await;
            if matches!(answered, Ok(Ok(_))) {
                self.idle.lock().push(connection);
            } else {
                tracing::debug!("{}: keepalive found a dead connection", self.what);
                return self.drop_idle();
            }
        }
    }
}

impl Lease<'_> {
    pub async fn send(
        &mut self,
        wait: &Wait,
        limit: Limit,
        requests: Vec<&Request>,
    ) -> Result<Vec<Reply>, Trouble> {
        let what = &self.pool.what;
        let mut connection =
            self.connection.take().ok_or_else(|| Trouble::new(what.clone(), "the connection was closed"))?;
        let sent = wait.within(what, limit, connection.send(requests)).await;
        let replies = sent.and_then(|replies| {
            replies.map_err(|why| Trouble::new(what.clone(), format!("the connection broke: {why}")))
        });
        // Whatever ended this connection has probably ended the idle ones too.
        let replies = replies.inspect_err(|_| self.pool.drop_idle())?;
        self.connection = Some(connection);
        Ok(replies)
    }

    /// Closes this connection and the idle ones, so that the server's name is resolved anew.
    pub fn discard(&mut self) {
        self.connection = None;
        self.pool.drop_idle();
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.pool.idle.lock().extend(self.connection.take());
        self.pool.holders.lock().remove(self.holder);
        self.pool.stats.in_use.fetch_sub(1, Relaxed);
    }
}
