//! Keeps asking Kafka about topics and ends, which also shows that it is there, and tells the group
//! how far the tasks have got.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::process::{Fatal, Pending, Process, home_limit, next_interval};
use super::task::Control;
use super::{drain, notes};
use crate::kafka::{Position, Topic};
use crate::model::{Name, NextOffset, TaskId};
use crate::status::{CHECKPOINT, Trouble, Wait, wall_now};

const ENDS_EVERY: Duration = Duration::from_millis(500);
const TOPICS_EVERY: Duration = Duration::from_secs(2);
/// A group forgets the offsets of a topic that it no longer commits to.
const RECOMMIT_EVERY: Duration = Duration::from_secs(300);
/// Fewer resting tasks than this gain nothing by being checked together.
const VOUCH_FROM: usize = 3;

pub fn spawn(process: &Arc<Process>) -> [Pending<()>; 5] {
    [
        process.spawn(watch_topics),
        process.spawn(watch_ends),
        process.spawn(commit_positions),
        process.spawn(watch_notes),
        process.spawn(vouch_for_resting_tasks),
    ]
}

pub fn made_anew(topic: Name, file: &str) -> Fatal {
    Fatal::person(format!(
        "the topic {topic} was deleted and made again, so the stored offsets mean nothing in it. To read it from \
         its start, run `etl reset {file} --to earliest`"
    ))
}

async fn watch_topics(process: Arc<Process>) {
    loop {
        tokio::time::sleep(TOPICS_EVERY).await;
        if let Some(why) = process.servers.kafka.fatal_error() {
            return process
                .alarm
                .raise(Fatal::person(format!("kafka has put this process out of the group: {why}")));
        }
        let names: Vec<_> = process.topics.lock().keys().copied().collect();
        for name in names {
            if let Err(fatal) = refresh_topic(&process, name).await {
                return process.alarm.raise(fatal);
            }
        }
    }
}

/// Asks for a topic until it is there, and takes in what has changed.
pub async fn refresh_topic(process: &Process, name: Name) -> Result<(), Fatal> {
    let (plan, kafka) = (process.plan(), &process.servers.kafka);
    let wait = process.status.wait(plan.first_node(name).name, None);
    let find = || async {
        kafka
            .topic(&wait, name)
            .await?
            .ok_or_else(|| kafka.trouble(format!("the topic {name} no longer exists")))
    };
    let topic: Topic = wait.persist(find).await;
    let mut topics = process.topics.lock();
    let (old_topics, old) = (topics.clone(), topics.get(&name).cloned().unwrap_or(topic.clone()));
    if topic.is_other_than(&old.id) {
        return Err(made_anew(name, &process.file));
    }
    // A broker that is behind may still give the old count.
    if topic.leaders.len() >= old.leaders.len() {
        topics.insert(name, Topic { id: if old.id.is_empty() { topic.id } else { old.id }, ..topic });
    }
    for (id, node) in plan.nodes.iter().enumerate() {
        let prints = notes::fingerprint(&plan, &old_topics, id).zip(notes::fingerprint(&plan, &topics, id));
        if let Some((was, is)) = prints.filter(|(was, is)| was != is) {
            return Err(notes::changed_fingerprint(node.name, &was, &is, &process.file));
        }
    }
    Ok(())
}

/// Each leader is asked by itself, so that a dead one stalls only its own partitions.
async fn watch_ends(process: Arc<Process>) {
    let mut probes: BTreeMap<i32, Pending<()>> = BTreeMap::new();
    loop {
        let mut by_leader: BTreeMap<i32, Vec<TaskId>> = BTreeMap::new();
        let owned: Vec<_> = process.tasks.lock().keys().copied().collect();
        for task in owned {
            let leader = process
                .topics
                .lock()
                .get(&task.topic)
                .and_then(|topic| topic.leaders.get(task.partition as usize).copied());
            by_leader.entry(leader.unwrap_or(-1)).or_default().push(task);
        }
        probes.retain(|leader, probe| !probe.is_finished() && by_leader.contains_key(leader));
        for (leader, tasks) in by_leader {
            probes.entry(leader).or_insert_with(|| process.spawn(|process| probe(process, tasks)));
        }
        tokio::time::sleep(ENDS_EVERY).await;
    }
}

async fn probe(process: Arc<Process>, tasks: Vec<TaskId>) {
    let (plan, since) = (process.plan(), Instant::now());
    let wait_of =
        |task: &TaskId| process.status.wait_since(plan.first_node(task.topic).name, Some(*task), since);
    let Some(first) = tasks.first().map(wait_of) else { return };
    let mut others: Vec<Wait> = Vec::new();
    let (asked, ends) = loop {
        let asked = wall_now();
        match process.servers.kafka.offsets(&first, tasks.clone(), Position::Latest).await {
            Ok(ends) => break (asked, ends),
            Err(trouble) => {
                if others.is_empty() {
                    others.extend(tasks[1..].iter().map(wait_of));
                }
                others.iter().for_each(|other| other.report(trouble.clone()));
                first.retry(trouble).await;
            }
        }
    };
    let timed: Vec<_> =
        plan.topics().into_iter().filter(|topic| plan.needs_watermark(plan.entry(*topic))).collect();
    for (task, end) in tasks.iter().zip(ends) {
        process.status.board().tasks.entry(*task).and_modify(|stats| stats.end = Some(end));
        if let Some(control) = process.tasks.lock().get(task) {
            control.observe_end(end, asked, timed.contains(&task.topic));
        }
    }
}

pub fn positions(process: &Process) -> Vec<(TaskId, NextOffset)> {
    process.status.board().tasks.iter().filter_map(|(task, stats)| Some((*task, stats.committed?))).collect()
}

/// These offsets serve lag dashboards, and mark the group as ours. Redis is the authority, so a
/// failure here holds nothing up.
async fn commit_positions(process: Arc<Process>) {
    let (mut last, mut at, mut failures) = (Vec::new(), Instant::now(), 0);
    loop {
        let _ = tokio::time::timeout(
            process.plan().spec.checkpoint.interval.0,
            process.positions_changed.notified(),
        )
        .await;
        let now = positions(&process);
        if now.is_empty() || now == last && at.elapsed() < RECOMMIT_EVERY {
            continue;
        }
        let committed: Result<(), Trouble> =
            process.servers.kafka.commit(&process.status.wait(CHECKPOINT, None), now.clone()).await;
        match committed {
            Ok(()) => {
                (last, at, failures) = (now, Instant::now(), 0);
                process.status.withdraw("offsets");
            }
            Err(trouble) => {
                failures += 1;
                if failures == 30 && process.status.stalls().is_empty() {
                    process.status.warn(
                        "offsets",
                        format!(
                            "the group's offsets are not being committed, so its lag looks wrong: {trouble}"
                        ),
                    );
                }
            }
        }
    }
}

/// `etl dead-letters replay`, and other processes of a run with an end, ask through the pipeline's notes.
async fn watch_notes(process: Arc<Process>) {
    loop {
        let plan = process.plan();
        let read =
            process.servers.home.notes(&process.status.wait(CHECKPOINT, None), home_limit(&plan)).await;
        if let Ok(mut read) = read {
            read.get(notes::ENDS).into_iter().for_each(|ends| drain::extend_ends(&process, ends));
            let asked = read.remove(notes::REPLAY);
            if std::mem::replace(&mut *process.replay_until.lock(), asked.clone()) != asked {
                process.wake_tasks();
            }
        }
        tokio::time::sleep(plan.spec.checkpoint.interval.0.max(Duration::from_secs(1))).await;
    }
}

/// Checks the checkpoints of all resting tasks in one exchange, just before each would check its own.
/// A task that is not vouched for does so, and it is that check which names a stall or acts on a loss.
async fn vouch_for_resting_tasks(process: Arc<Process>) {
    loop {
        let plan = process.plan();
        let (beat, lead) = (next_interval(&plan), plan.spec.checkpoint.interval.0 / 10);
        tokio::time::sleep_until((beat - lead).into()).await;
        let resting = |control: &Arc<Control>| Some((control.task, (*control.resting_at.lock())?));
        let resting: Vec<_> = process.tasks.lock().values().filter_map(resting).collect();
        if resting.len() >= VOUCH_FROM {
            let (wait, asked) = (process.status.wait(CHECKPOINT, None), Instant::now());
            for (task, tag) in process.servers.home.verify_all(&wait, home_limit(&plan), &resting).await {
                process.status.board().tasks.entry(task).and_modify(|stats| stats.confirmed = Some(asked));
                process
                    .tasks
                    .lock()
                    .get(&task)
                    .inspect(|control| *control.vouched.lock() = Some((tag, asked)));
            }
        }
        tokio::time::sleep_until((beat + lead).into()).await;
    }
}
