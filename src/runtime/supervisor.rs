//! The life of the process: starting, taking and giving up tasks, reloading, stopping.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::process::{Alarm, Fatal, Process, Servers};
use super::reload::{self, Watcher};
use super::start::{Steps, show_stages, timed_out};
use super::task::Control;
use super::worker::Worker;
use super::{Options, Until, drain, monitor, watchdog};
use crate::config::Plan;
use crate::kafka::{Fetcher, Producer, Rebalance};
use crate::model::TaskId;
use crate::model::units::show_duration;
use crate::status::{CHECKPOINT, Phase, Status, TaskStats, Wait};

/// How long the group is kept waiting for a task's last commit. A task that is cut off loses nothing.
const HANDOVER: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(20);

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    async fn stop(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

pub async fn run(plan: Arc<Plan>, status: Arc<Status>, options: Options) -> Result<(), Fatal> {
    let listen =
        |kind| signal(kind).map_err(|error| Fatal::person(format!("cannot listen for signals: {error}")));
    let mut signals =
        Signals { terminate: listen(SignalKind::terminate())?, interrupt: listen(SignalKind::interrupt())? };
    let (hangup, alarm) = (listen(SignalKind::hangup())?, Alarm::default());
    show_stages(&status, &plan);
    let watched = watchdog::spawn(status.clone(), alarm.clone())?;
    let running = tokio::select! {
        running = start_and_serve(plan, &status, &options, &alarm, &watched, hangup) => running,
        fatal = alarm.wait() => Err(fatal),
        () = signals.stop() => {
            tracing::info!("stopping");
            Ok(())
        }
    };
    status.board().phase = Phase::Stopping;
    let Some((process, _)) = watched.get() else { return running };
    let stopped = tokio::select! {
        stopped = stop(process, running.is_ok()) => stopped,
        () = signals.stop() => Err(Fatal::deadline("a second signal cut the stop short; the next start goes on from the last commit")),
    };
    running.and(stopped).and(alarm.raised().map_or(Ok(()), Err))
}

async fn start_and_serve(
    plan: Arc<Plan>,
    status: &Arc<Status>,
    options: &Options,
    alarm: &Alarm,
    watched: &watchdog::Watched,
    mut hangup: Signal,
) -> Result<(), Fatal> {
    let mut watcher = Watcher::new(&plan);
    let (steps, servers) = (Steps { status, plan: &plan }, Servers::new(&plan, status)?);
    steps.connect_to_redis(&servers).await?;
    let topics = steps.find_topics(&servers.kafka).await?;
    let partitions = topics.values().map(|topic| topic.leaders.len()).sum();
    let process = Arc::new(Process {
        status: status.clone(),
        servers,
        fetcher: Fetcher::new(&plan.spec.kafka, plan.group(), partitions).map_err(Fatal::config)?,
        sink_producer: Producer::new(&plan.spec.kafka, false),
        rekey_producer: Producer::new(&plan.spec.kafka, true),
        alarm: alarm.clone(),
        until: options.until.clone(),
        file: options.file.clone(),
        main: tokio::runtime::Handle::current(),
        plan: plan.clone().into(),
        topics: topics.into(),
        tasks: Mutex::default(),
        ends: Mutex::default(),
        replay_until: Mutex::default(),
        state_bytes: 0.into(),
        positions_changed: Default::default(),
        dead_letter_log: Default::default(),
    });
    let count = plan.spec.runtime.workers.map_or(1, |workers| workers.0);
    let workers: Vec<_> =
        (0..count).map(|number| Worker::spawn(number, process.clone())).collect::<Result<_, _>>()?;
    let _ = watched.set((process.clone(), workers.iter().map(|worker| worker.pulse.clone()).collect()));
    let mut followed = reload::install(&process, plan.clone(), &workers, &[]).await?;
    if options.until != Until::Stopped {
        let find = async |wait: &Wait| {
            drain::set_source_ends(&process, wait).await;
            Ok(())
        };
        steps.run("asking kafka for the topics' ends", find).await?;
    }
    let _monitors = monitor::spawn(&process);
    let reloads = async {
        loop {
            watcher = watcher.with_files_of(&process.plan());
            tokio::select! {
                _ = hangup.recv() => {}
                () = watcher.changed(), if options.watch => {}
            }
            reload::reload(&process, options, &workers, &mut followed).await;
        }
    };
    let end = async {
        while options.until == Until::Stopped || status.board().phase != Phase::Running {
            tokio::time::sleep(if options.until == Until::Stopped {
                Duration::from_secs(3600)
            } else {
                TICK
            })
            .await;
        }
        drain::run(process.clone()).await;
        tracing::info!("reached the end");
    };
    tokio::select! {
        fatal = membership(&process, &workers) => Err(fatal),
        never = reloads => never,
        () = end => Ok(()),
    }
}

/// Follows the group's word on which tasks are this process's.
async fn membership(process: &Arc<Process>, workers: &[Worker]) -> Fatal {
    let (status, kafka) = (&process.status, &process.servers.kafka);
    let mut rebalances = match kafka.join(&process.plan().topics()) {
        Ok(rebalances) => rebalances,
        Err(why) => return Fatal::person(format!("cannot join the consumer group: {why}")),
    };
    const JOINING: &str = "joining the kafka consumer group";
    status.board().phase = Phase::Starting(JOINING.into());
    // Lives from losing tasks until the next assignment.
    let mut rebalancing = Some(status.wait(CHECKPOINT, None));
    let mut placed: BTreeMap<TaskId, usize> = BTreeMap::new();
    loop {
        let is_starting = matches!(status.board().phase, Phase::Starting(_));
        let patience = if is_starting || rebalancing.is_some() { TICK } else { Duration::from_secs(3600) };
        match tokio::time::timeout(patience, rebalances.recv()).await {
            Ok(Some(Rebalance::Assigned(tasks))) => {
                rebalancing = None;
                log_tasks("took", &tasks);
                for task in tasks {
                    let load = |worker: &usize| {
                        let own = || placed.iter().filter(|(_, at)| *at == worker);
                        (own().filter(|(other, _)| other.topic == task.topic).count(), own().count())
                    };
                    let worker = (0..workers.len()).min_by_key(load).unwrap_or(0);
                    placed.insert(task, worker);
                    workers[worker].run(take(process, task));
                }
            }
            Ok(Some(Rebalance::Revoked { tasks, lost, done })) => {
                log_tasks(if lost { "was put out of the group, and lost" } else { "gave up" }, &tasks);
                rebalancing.get_or_insert_with(|| status.wait(CHECKPOINT, None));
                give_up(process, &tasks, if lost { Duration::ZERO } else { HANDOVER }).await;
                placed.retain(|task, _| !tasks.contains(task));
                drop(done);
            }
            Ok(None) => return Fatal::person("the consumer group's client has ended"),
            Err(_) => {}
        }
        let plan = process.plan();
        let limit = plan.spec.runtime.startup_timeout.0;
        match (kafka.rejection(), &rebalancing) {
            (Some(trouble), _) if is_starting => return Fatal::person(trouble.to_string()),
            (Some(trouble), Some(wait)) => wait.report(trouble),
            (_, Some(wait)) if wait.elapsed() >= limit => {
                let message = format!(
                    "no assignment within {}; a member that was killed holds it up until its session.timeout.ms",
                    show_duration(limit)
                );
                let trouble = kafka.group_trouble(message).governed_by("runtime.startup_timeout");
                if is_starting {
                    return timed_out(&plan, JOINING, Some(trouble.to_string()));
                }
                wait.report(trouble.overdue());
            }
            (_, None) if is_starting => {
                if let Err(fatal) = finish_starting(status, &plan) {
                    return fatal;
                }
            }
            _ => {}
        }
    }
}

/// The process is running once every task has been restored. A restore passes while it makes progress.
fn finish_starting(status: &Status, plan: &Plan) -> Result<(), Fatal> {
    let mut board = status.board();
    let restoring =
        board.tasks.iter().filter(|(_, stats)| stats.committed.is_none()).map(|(task, _)| *task).next();
    let Some(task) = restoring else {
        board.phase = Phase::Running;
        tracing::info!("pipeline {} is running", plan.spec.name);
        return Ok(());
    };
    let step = format!("restoring {task} from redis");
    board.phase = Phase::Starting(step.clone());
    let idle = board.tasks.get(&task).map(|stats| stats.active.elapsed());
    drop(board);
    match idle {
        Some(idle) if idle >= plan.spec.runtime.startup_timeout.0 => {
            Err(timed_out(plan, &step, status.longest_wait(task).map(|(_, trouble)| trouble.to_string())))
        }
        _ => Ok(()),
    }
}

fn log_tasks(verb: &str, tasks: &[TaskId]) {
    let shown: Vec<_> = tasks.iter().take(8).map(TaskId::to_string).collect();
    match tasks.len() {
        0 => {}
        1..=8 => tracing::info!("{verb} {}", shown.join(", ")),
        all => tracing::info!("{verb} {} and {} more", shown.join(", "), all - 8),
    }
}

fn take(process: &Process, task: TaskId) -> Arc<Control> {
    let plan = process.plan();
    let mut tasks = process.tasks.lock();
    let control = Arc::new(Control::new(task));
    tasks.insert(task, control.clone());
    process.status.board().tasks.insert(task, TaskStats::new(plan.first_node(task.topic).name));
    control
}

/// Lets tasks finish their last commits for at most `patience`, and gives those that did not.
async fn finish(controls: &[Arc<Control>], patience: Duration) -> Vec<Arc<Control>> {
    controls.iter().for_each(|control| control.finish());
    let _ = tokio::time::timeout(
        patience,
        futures_util::future::join_all(controls.iter().map(|control| control.ended.cancelled())),
    )
    .await;
    controls.iter().filter(|control| !control.ended.is_cancelled()).cloned().collect()
}

async fn give_up(process: &Process, tasks: &[TaskId], patience: Duration) {
    let controls: Vec<_> =
        process.tasks.lock().values().filter(|control| tasks.contains(&control.task)).cloned().collect();
    let late = finish(&controls, patience).await;
    late.iter().for_each(|control| control.abandon.cancel());
    // Each must have let go of its partition before that can be opened here again. Only a script that
    // cannot be interrupted delays this, and the watchdog has that.
    futures_util::future::join_all(late.iter().map(|control| control.ended.cancelled())).await;
    process.tasks.lock().retain(|task, _| !tasks.contains(task));
    process.status.board().tasks.retain(|task, _| !tasks.contains(task));
}

/// Commits, and leaves the group, all within `shutdown_timeout`. After a fatal error it hurries.
async fn stop(process: &Process, is_clean: bool) -> Result<(), Fatal> {
    let (began, limit) = (Instant::now(), process.plan().spec.runtime.shutdown_timeout.0);
    let allowed = if is_clean { limit.mul_f64(0.9) } else { (limit / 2).min(Duration::from_secs(1)) };
    let controls: Vec<_> = process.tasks.lock().values().cloned().collect();
    let late = finish(&controls, allowed).await;
    let cause = late.first().map(|control| match process.status.longest_wait(control.task) {
        Some((stage, trouble)) => format!("{trouble} (stage {stage}, {})", control.task),
        None => format!("{} was still running a script", control.task),
    });
    late.iter().for_each(|control| control.abandon.cancel());
    if is_clean && late.is_empty() {
        process.status.log_stalls_ended();
    }
    let (kafka, wait) = (&process.servers.kafka, process.status.wait(CHECKPOINT, None));
    let leave = async {
        let positions = monitor::positions(process);
        if !positions.is_empty() {
            // In the middle of a rebalance this is refused, and the next owner commits instead.
            let _ = kafka.commit(&wait, positions).await;
        }
        kafka.leave(&wait).await
    };
    let left = limit.mul_f64(0.95).saturating_sub(began.elapsed()).min(if is_clean {
        limit
    } else {
        Duration::from_secs(2)
    });
    if !matches!(tokio::time::timeout(left, leave).await, Ok(Ok(()))) && is_clean {
        tracing::warn!(
            "kafka did not answer, so the group will miss this process only after session.timeout.ms"
        );
    }
    cause.map_or(Ok(()), |cause| {
        Err(Fatal::deadline(format!(
            "the last commit was not confirmed within runtime.shutdown_timeout ({}): {cause}. Nothing is lost: the next start goes on from the checkpoint",
            show_duration(limit)
        )))
    })
}
