//! The connections to one server.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Dialer};
use super::{Reply, Request};
use crate::config::redis_url::Address;
use crate::config::spec;
use crate::model::Name;
use crate::status::{Limit, PoolOwner, PoolStats, Slot, Slots, Trouble, Wait};

pub struct Pool {
    pub address: Address,
    pub what: Arc<str>,
    pub stats: Arc<PoolStats>,
    pub retired: CancellationToken,
    /// Whether the server has replicas, and when that was last asked.
    pub replicas: Mutex<Option<(bool, Instant)>>,
    dialer: Arc<Dialer>,
    slots: Slots,
    /// The most recently used is last.
    idle: Mutex<Vec<Connection>>,
}

/// A slot of the pool. However it is dropped, the slot is freed; the connection goes back only if no
/// request is left on it.
pub struct Lease<'a> {
    pool: &'a Pool,
    connection: Option<Connection>,
    _slot: Slot<'a>,
}

impl Pool {
    pub fn new(redis: Name, address: Address, spec: &spec::Pool, dialer: Arc<Dialer>) -> Self {
        let slots =
            Slots::new(PoolOwner::Redis(redis), address.to_string(), spec.size.0, spec.acquire_timeout.0);
        Self {
            what: slots.server.clone(),
            stats: slots.stats.clone(),
            address,
            retired: CancellationToken::new(),
            replicas: Mutex::default(),
            dialer,
            slots,
            idle: Mutex::default(),
        }
    }

    pub async fn lease(&self, wait: &Wait) -> Result<Lease<'_>, Trouble> {
        let slot = self.slots.take(wait).await?;
        let connection =
            std::iter::from_fn(|| self.idle.lock().pop()).find(|connection| !connection.is_closed());
        let mut lease = Lease { pool: self, connection, _slot: slot };
        if lease.connection.is_none() {
            lease.connection = Some(self.dialer.dial(&self.address, &self.what, wait, false).await?);
            self.stats.connects.fetch_add(1, Relaxed);
        }
        Ok(lease)
    }

    pub fn drop_idle(&self) {
        self.idle.lock().clear();
    }

    /// Pings each connection that has been idle for `after`, and closes those that do not answer.
    pub async fn test_idle(&self, after: Duration, limit: Duration) {
        while let Some(_slot) = self.slots.take_for_upkeep() {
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
    }
}
