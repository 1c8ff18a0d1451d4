//! Finds, from a thread of its own, the stalls that no timeout catches, and logs every stall.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::fatal::{Alarm, Fatal};
use super::limits::home_limit;
use super::monitor::{CurrentPlan, current};
use super::notes;
use crate::model::units::{show_duration, show_elapsed};
use crate::model::{Name, TaskId};
use crate::redis::Home;
use crate::script::{Busy, Pulse, PulseWatcher, Running};
use crate::status::{Phase, Status, Trouble, Wait};

const TICK: Duration = Duration::from_millis(100);

/// What there is to watch once the start has got that far.
pub type Watched = Arc<OnceLock<Workers>>;

pub struct Workers {
    pub pulses: Vec<Arc<Pulse>>,
    pub plan: CurrentPlan,
    /// Where a record that a script is stuck on is noted, and the thread that can do so.
    pub home: Arc<Home>,
    pub main: tokio::runtime::Handle,
}

pub fn spawn(status: Arc<Status>, alarm: Alarm) -> Result<Watched, Fatal> {
    let (watched, now) = (Watched::default(), Instant::now());
    let mut watchdog = Watchdog {
        status,
        alarm,
        watched: watched.clone(),
        watchers: BTreeMap::new(),
        has_given_up: false,
        held: BTreeMap::new(),
        steady_since: now,
        looked_at: now,
        unpaused_at: now,
    };
    let watch = move || {
        loop {
            watchdog.status.board().heartbeat = Instant::now();
            watchdog.look();
            watchdog.status.log_stalls();
            std::thread::sleep(TICK);
        }
    };
    let spawned = std::thread::Builder::new().name("watchdog".into()).spawn(watch);
    spawned.map(|_| watched).map_err(|error| Fatal::person(format!("cannot start the watchdog: {error}")))
}

struct Suspicion {
    stage: Name,
    task: TaskId,
    since: Instant,
    trouble: Trouble,
}

struct Watchdog {
    status: Arc<Status>,
    alarm: Alarm,
    watched: Watched,
    /// By worker.
    watchers: BTreeMap<usize, PulseWatcher>,
    has_given_up: bool,
    held: BTreeMap<(Name, TaskId, Arc<str>), Wait>,
    /// Since when this thread has run without a pause, and with no stall that a wait has named.
    steady_since: Instant,
    looked_at: Instant,
    unpaused_at: Instant,
}

impl Watchdog {
    fn look(&mut self) {
        let watched = self.watched.clone();
        let Some(workers) = watched.get() else { return };
        let mut found: Vec<_> = workers
            .pulses
            .iter()
            .enumerate()
            .filter_map(|(worker, pulse)| self.stuck_script(workers, worker, pulse))
            .collect();
        let stalls = self.status.stalls();
        if std::mem::replace(&mut self.looked_at, Instant::now()).elapsed() > 20 * TICK {
            self.unpaused_at = Instant::now();
        }
        // What follows from a stall that is already named, or from a pause, is no stall of its own.
        let is_steady = stalls.len() <= self.held.len()
            && found.is_empty()
            && self.status.board().phase == Phase::Running;
        self.steady_since = if is_steady { self.steady_since.max(self.unpaused_at) } else { Instant::now() };
        found.extend(self.no_output());
        found.extend(self.no_progress(workers, |task| {
            stalls.iter().any(|stall| {
                stall.task == Some(task)
                    && !self.held.contains_key(&(stall.stage, task, stall.waiting_on.clone()))
            })
        }));
        let mut held = std::mem::take(&mut self.held);
        for Suspicion { stage, task, since, trouble } in found {
            let key = (stage, task, trouble.waiting_on.clone());
            let wait = held.remove(&key).unwrap_or_else(|| self.status.wait_since(stage, Some(task), since));
            wait.report(trouble.overdue());
            self.held.insert(key, wait);
        }
    }

    fn stuck_script(&mut self, workers: &Workers, worker: usize, pulse: &Pulse) -> Option<Suspicion> {
        let (busy, silent) = self.watchers.entry(worker).or_default().look(pulse, TICK)?;
        if let Some(verdict) = busy.verdict(silent, current(&workers.plan).spec.runtime.startup_timeout.0)
            && !std::mem::replace(&mut self.has_given_up, true)
        {
            match busy {
                Busy::Call(running) => self.give_up(workers, running, verdict),
                Busy::Starting(_) => self.alarm.raise(Fatal::deadline(verdict)),
            }
        }
        let Busy::Call(running) = busy else { return None };
        if silent < running.timeout + 2 * TICK {
            return None;
        }
        let message = format!(
            "one call has run past its {} limit and cannot be interrupted, at {}",
            show_duration(running.timeout),
            running.origin
        );
        let trouble =
            Trouble::new("its script", message).governed_by(&format!("stages.{}.timeout", running.stage));
        Some(Suspicion {
            stage: running.stage,
            task: running.origin.task,
            since: Instant::now() - silent,
            trouble,
        })
    }

    /// Notes the record in Redis, so that the next start makes it a dead letter, and ends the process.
    fn give_up(&self, workers: &Workers, running: Running, verdict: String) {
        let (home, alarm, limit) =
            (workers.home.clone(), self.alarm.clone(), home_limit(&current(&workers.plan)));
        let wait = self.status.wait(running.stage, Some(running.origin.task));
        workers.main.spawn(async move {
            let field = format!("{}{}", notes::STUCK, running.note());
            let noted = home.note(&wait, limit, &field, Some("1"));
            let next = match tokio::time::timeout(2 * limit.time, noted).await {
                Ok(()) => "The next start makes that record a dead letter, and goes on",
                Err(_) => "Redis could not be told, so the next start will meet that record again",
            };
            alarm.raise(Fatal::deadline(format!("{verdict}. {next}")));
        });
    }

    fn no_output(&self) -> Vec<Suspicion> {
        let board = self.status.board();
        let suspect = |stage: &crate::status::StageStats| {
            let (limit, (since, task)) = (stage.expect_output_within?, stage.unanswered?);
            let message = format!("records came in, yet nothing came out within {}", show_duration(limit));
            let setting = format!(
                "{}.{}.expect_output_within",
                if stage.is_sink { "sinks" } else { "stages" },
                stage.name
            );
            let trouble = Trouble::new(format!("output from {}", stage.name), message).governed_by(&setting);
            let is_held = self.held.contains_key(&(stage.name, task, trouble.waiting_on.clone()));
            (is_held || since.max(self.steady_since).elapsed() >= limit).then_some(Suspicion {
                stage: stage.name,
                task,
                since,
                trouble,
            })
        };
        board.stages.iter().filter_map(suspect).collect()
    }

    fn no_progress(&self, workers: &Workers, is_explained: impl Fn(TaskId) -> bool) -> Vec<Suspicion> {
        let deadline = current(&workers.plan).spec.checkpoint.deadline.0;
        let board = self.status.board();
        let suspect = |(task, stats): (&TaskId, &crate::status::TaskStats)| {
            let since = stats.active.max(self.unpaused_at);
            if since.elapsed() < deadline || is_explained(*task) {
                return None;
            }
            let work = match stats.committed {
                None if board.phase == Phase::Running => "its checkpoint to restore".into(),
                _ => format!("{} records to read", stats.lag().filter(|lag| *lag > 0)?),
            };
            let message =
                format!("the task has {work}, yet has not run for {}", show_elapsed(since.elapsed()));
            Some(Suspicion {
                stage: stats.stage,
                task: *task,
                since,
                trouble: Trouble::new("its worker", message).governed_by("checkpoint.deadline"),
            })
        };
        board.tasks.iter().filter_map(suspect).collect()
    }
}
