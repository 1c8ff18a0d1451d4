//! The one door for waiting. A wait has a deadline and says what it is for, and one that keeps
//! failing is a stall, with no further work by whoever waits.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Stall, Status};
use crate::model::trouble::{Trouble, TroubleKind, Waiting};
use crate::model::units::show_duration;
use crate::model::{Name, TaskId};

/// A failure that mends sooner than this, such as a connection that the server closed, is no stall.
const GRACE: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// A timeout, and the setting that it comes from.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub time: Duration,
    pub setting: Name,
}

impl Limit {
    pub fn new(time: Duration, setting: &str) -> Self {
        Self { time, setting: Name::new(setting) }
    }
}

pub(super) struct Entry {
    pub stage: Name,
    pub task: Option<TaskId>,
    pub since: Instant,
    pub waiting_on: Option<Arc<str>>,
    pub trouble: Option<Trouble>,
    pub retries: u32,
    /// Whether records wait for it. If none does, it is never a stall.
    holds_up_records: bool,
}

impl Entry {
    pub fn stall(&self) -> Option<&Trouble> {
        self.trouble.as_ref().filter(|trouble| trouble.is_overdue || self.since.elapsed() >= GRACE)
    }

    pub fn as_stall(&self) -> Option<Stall> {
        let trouble = self.stall().filter(|_| self.holds_up_records)?;
        let retries = if self.retries > 0 { format!("; retry {}", self.retries) } else { String::new() };
        Some(Stall {
            stage: self.stage,
            task: self.task,
            waiting_on: trouble.waiting_on.clone(),
            for_ms: self.since.elapsed().as_millis() as u64,
            message: format!("{}{retries}", trouble.message),
            setting: trouble.setting,
            pool_of: if let TroubleKind::PoolFull(server) = &trouble.kind {
                Some(server.clone())
            } else {
                None
            },
        })
    }
}

/// One thing that is being waited for, over however many attempts. Dropping it ends its stall.
pub struct Wait {
    status: Arc<Status>,
    id: usize,
    entry: Arc<Mutex<Entry>>,
    pub stage: Name,
    pub task: Option<TaskId>,
}

impl Status {
    pub fn wait(self: &Arc<Self>, stage: Name, task: Option<TaskId>) -> Wait {
        self.wait_since(stage, task, Instant::now())
    }

    /// For work that no record waits for. Whoever does it must show its failure as a warning.
    pub fn wait_in_background(self: &Arc<Self>, stage: Name) -> Wait {
        let wait = self.wait(stage, None);
        wait.update(|entry| entry.holds_up_records = false);
        wait
    }

    pub fn wait_since(self: &Arc<Self>, stage: Name, task: Option<TaskId>, since: Instant) -> Wait {
        let entry = Arc::new(Mutex::new(Entry {
            stage,
            task,
            since,
            waiting_on: None,
            trouble: None,
            retries: 0,
            holds_up_records: true,
        }));
        let id = self.waits.lock().insert(entry.clone());
        Wait { status: self.clone(), id, entry, stage, task }
    }
}

/// Begins the waits of one task's requests, and can say which has lasted longest.
pub struct Waits {
    status: Arc<Status>,
    pub task: TaskId,
    begun: Mutex<Vec<Weak<Mutex<Entry>>>>,
}

impl Waits {
    pub fn new(status: &Arc<Status>, task: TaskId) -> Arc<Self> {
        Arc::new(Self { status: status.clone(), task, begun: Mutex::default() })
    }

    pub fn begin(&self, stage: Name) -> Wait {
        let wait = self.status.wait(stage, Some(self.task));
        let mut begun = self.begun.lock();
        begun.retain(|entry| entry.strong_count() > 0);
        begun.push(Arc::downgrade(&wait.entry));
        wait
    }

    /// A wait that has had a trouble goes before one that has not.
    pub fn longest(&self) -> Option<Waiting> {
        let describe = |entry: &Weak<Mutex<Entry>>| {
            let entry = entry.upgrade()?;
            let entry = entry.lock();
            let pending = entry.waiting_on.clone().map(|what| Trouble::new(what, "no reply yet"));
            let trouble = entry.trouble.clone().or(pending)?;
            let waiting = Waiting { stage: entry.stage, trouble, is_stall: entry.stall().is_some() };
            Some(((entry.trouble.is_none(), entry.since), waiting))
        };
        self.begun
            .lock()
            .iter()
            .filter_map(describe)
            .min_by_key(|(rank, _)| *rank)
            .map(|(_, waiting)| waiting)
    }
}

impl Wait {
    fn update<R>(&self, change: impl FnOnce(&mut Entry) -> R) -> R {
        change(&mut self.entry.lock())
    }

    pub fn waiting_on(&self, what: Arc<str>) {
        self.update(|entry| entry.waiting_on = Some(what));
    }

    /// Awaits `future` for at most `limit`. After a timeout its outcome is unknown.
    pub async fn within<T>(
        &self,
        what: &Arc<str>,
        limit: Limit,
        future: impl Future<Output = T>,
    ) -> Result<T, Trouble> {
        self.waiting_on(what.clone());
        tokio::time::timeout(limit.time, future).await.map_err(|_| Trouble {
            setting: Some(limit.setting),
            ..Trouble::new(what.clone(), format!("no reply within {}", show_duration(limit.time))).overdue()
        })
    }

    /// Shows the trouble for as long as this wait lasts, or until the next one.
    pub fn report(&self, trouble: Trouble) {
        self.update(|entry| {
            let is_overdue = trouble.is_overdue || entry.stall().is_some();
            entry.trouble = Some(Trouble { is_overdue, ..trouble });
        });
    }

    /// Reports a failed attempt, and pauses before the next: not at all the first time, then ever longer.
    pub async fn retry(&self, trouble: Trouble) {
        self.report(trouble);
        let retries = self.update(|entry| {
            entry.retries += 1;
            entry.retries
        });
        if retries > 1 {
            let pause = (Duration::from_millis(5) * (1 << retries.min(10))).min(MAX_BACKOFF);
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    /// Tries until it works.
    pub async fn persist<T, F: Future<Output = Result<T, Trouble>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> T {
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(trouble) => self.retry(trouble).await,
            }
        }
    }

    /// Ends where this wait would become a stall, which it then never is. Whoever awaits it gives the work up.
    pub async fn instead_of_stalling(&self) -> Trouble {
        self.update(|entry| entry.holds_up_records = false);
        loop {
            if let Some(trouble) = self.update(|entry| entry.stall().cloned()) {
                return trouble;
            }
            tokio::time::sleep(GRACE / 20).await;
        }
    }

    /// Starts afresh: a long job has got somewhere.
    pub fn progressed(&self) {
        self.update(|entry| (entry.since, entry.trouble, entry.retries) = (Instant::now(), None, 0));
    }

    pub fn elapsed(&self) -> Duration {
        self.update(|entry| entry.since.elapsed())
    }

    /// The last trouble, or else what is being waited for.
    pub fn cause(&self) -> Option<String> {
        self.update(|entry| {
            let pending = || entry.waiting_on.as_ref().map(|what| format!("{what}: no reply"));
            entry.trouble.as_ref().map(Trouble::to_string).or_else(pending)
        })
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.status.waits.lock().remove(self.id);
        let entry = self.entry.lock();
        // A stall that began and ended between two looks of the watchdog is still logged.
        if let Some(stall) =
            entry.as_stall().filter(|_| entry.trouble.as_ref().is_some_and(|trouble| trouble.is_overdue))
        {
            self.status.ended.lock().insert((stall.waiting_on.clone(), stall.stage), stall);
        }
    }
}
