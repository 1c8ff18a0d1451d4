//! Puts a plan in force, at the start or on a reload, and watches its files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::process::{Fatal, Process};
use super::start::{Steps, show_stages};
use super::tables::{self, Followed};
use super::worker::Worker;
use super::{Options, notes};
use crate::config::Plan;
use crate::script;
use crate::status::Wait;

const LOOK_EVERY: Duration = Duration::from_millis(300);

/// Loads the plan's tables and scripts, and only if all of that works, switches over. Tasks finish
/// their commits and deliver their outboxes, then restore under the new plan.
pub async fn install(
    process: &Arc<Process>,
    plan: Arc<Plan>,
    workers: &[Worker],
    old: &[Arc<Followed>],
) -> Result<Vec<Arc<Followed>>, Fatal> {
    let steps = Steps { status: &process.status, plan: &plan };
    let followed = tables::load(process, steps, old).await?;
    let prepare = async |wait: &Wait| {
        let prepared: Vec<_> =
            workers.iter().map(|worker| worker.prepare(&plan, &tables::by_name(&followed))).collect();
        let mut prepared = std::pin::pin!(futures_util::future::join_all(prepared));
        loop {
            if let Ok(results) = tokio::time::timeout(LOOK_EVERY, &mut prepared).await {
                return match results.into_iter().flatten().find_map(Result::err) {
                    Some(error) if error.timed_out => {
                        Err(super::start::timed_out(&plan, INIT, Some(error.to_string())))
                    }
                    Some(error) => Err(Fatal::config(error.to_string())),
                    None => Ok(()),
                };
            }
            if let Some(stage) = workers.iter().find_map(|worker| worker.pulse.stage_starting()) {
                wait.waiting_on(format!("the init of stage {stage}").into());
            }
        }
    };
    const INIT: &str = "running each script's init";
    steps.run(INIT, prepare).await?;
    let topics = process.topics.lock().clone();
    let check = async |wait: &Wait| notes::check(&process.servers, &plan, &topics, &process.file, wait).await;
    steps.run("checking what redis has stored", check).await?;
    *process.plan.lock() = plan.clone();
    show_stages(&process.status, &plan);
    // Only a script that is stuck holds this up, and the watchdog has that.
    futures_util::future::join_all(workers.iter().map(Worker::activate)).await;
    process.wake_tasks();
    Ok(followed)
}

/// What differs between two plans that only a restart can change.
fn needs_restart(old: &Plan, new: &Plan) -> Option<&'static str> {
    let layout = |plan: &Plan| {
        let mut topics: Vec<_> =
            plan.topics().into_iter().map(|topic| (topic, plan.sender_topics(plan.entry(topic)))).collect();
        topics.sort();
        topics
    };
    let changes = [
        ("name", old.spec.name != new.spec.name),
        ("kafka", old.spec.kafka != new.spec.kafka),
        ("redis", old.spec.redis != new.spec.redis),
        ("checkpoint.redis", old.home != new.home),
        ("http", old.spec.http != new.spec.http),
        ("runtime.workers", old.spec.runtime.workers != new.spec.runtime.workers),
        ("the topics that are read, or the re-key layout", layout(old) != layout(new)),
    ];
    changes.into_iter().find(|(_, changed)| *changed).map(|(what, _)| what)
}

/// Reads the config again. If anything is wrong, the old one keeps running, and the status says why.
pub async fn reload(
    process: &Arc<Process>,
    options: &Options,
    workers: &[Worker],
    followed: &mut Vec<Arc<Followed>>,
) {
    let attempt = async {
        let (old, load) = (process.plan(), options.load.clone());
        let read = async |_: &Wait| {
            tokio::task::spawn_blocking(move || load())
                .await
                .map_err(|ended| Fatal::config(ended.to_string()))
        };
        let plan = Steps { status: &process.status, plan: &old }.run("reading the config", read).await?;
        let plan = Arc::new(plan.map_err(|problems| Fatal::config(problems.to_string()))?);
        if let Some(what) = needs_restart(&old, &plan) {
            return Err(Fatal::config(format!("a change of {what} needs a restart")));
        }
        Steps { status: &process.status, plan: &plan }.find_topics(&process.servers.kafka).await?;
        install(process, plan, workers, followed).await
    };
    let reloaded = attempt.await;
    process.status.board().reload_failed = reloaded.is_err();
    process.status.withdraw("reload");
    match reloaded {
        Ok(new) => {
            *followed = new;
            tracing::info!("reloaded {}", options.file);
        }
        Err(refused) => process
            .status
            .warn("reload", format!("the reload was refused, and the old config keeps running: {refused}")),
    }
}

/// The config's files as they were last read. Polling follows a ConfigMap's swapped links, and works
/// on any file system.
pub struct Watcher(Vec<(PathBuf, tables::Version)>);

impl Watcher {
    pub fn new(plan: &Plan) -> Self {
        Self(Vec::new()).with_files_of(plan)
    }

    /// Adds the files that a reload has brought.
    pub fn with_files_of(mut self, plan: &Plan) -> Self {
        for file in plan.files.iter().cloned().chain(script::required_files()) {
            if self.0.iter().all(|(known, _)| *known != file) {
                let version = tables::version(&file);
                self.0.push((file, version));
            }
        }
        self
    }

    /// Returns once a file has changed, and then stayed the same for a moment.
    pub async fn changed(&mut self) {
        let mut last = self.0.clone();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let now: Vec<_> = self.0.iter().map(|(file, _)| (file.clone(), tables::version(file))).collect();
            if now == last && now != self.0 {
                self.0 = now;
                return;
            }
            last = now;
        }
    }
}
