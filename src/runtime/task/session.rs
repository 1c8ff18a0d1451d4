//! One stretch of owning a task, from a restore to whatever ends it. The next batch is computed while
//! the last one's commit is in flight.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::compute::Pause;
use super::deadline::Deadline;
use super::flight::Flight;
use super::opening::{self, Opened};
use super::publish::StateShare;
use super::replay::Replay;
use super::{Control, Ending, Memory};
use crate::config::Plan;
use crate::config::plan::{Kind, NodeId};
use crate::engine::{Engine, Setup, Stop};
use crate::kafka::Reader;
use crate::model::lookup::{Found, Query};
use crate::model::outbox::Tag;
use crate::model::{Name, NextOffset, WallTime};
use crate::runtime::Until;
use crate::runtime::process::{Fatal, Pending, Process, limit_of, next_interval};
use crate::runtime::worker::Local;
use crate::status::{Wait, wall_now};

/// A check that has taken this long gives way to a commit, which is named for its sink if it stalls.
const CHECK_YIELDS_AFTER: Duration = Duration::from_millis(200);

const BEHIND_AFTER_MS: i64 = 50;
/// On a backlog, a batch that gains by it is given this long to fill.
const LINGER: Duration = Duration::from_millis(500);

/// The stalls that a session finds by itself.
#[derive(Default)]
pub struct Stalls {
    pub streak: Option<Wait>,
    pub state: Option<Wait>,
    pub fetch: Option<Wait>,
    pub sender: Option<Wait>,
    pub missed: Option<Wait>,
}

pub struct Session<'a> {
    pub process: &'a Arc<Process>,
    pub control: &'a Control,
    local: &'a Local,
    setup: Rc<Setup>,
    pub plan: Arc<Plan>,
    pub stage: Name,
    /// Whether the task reads a source, and not a re-key topic.
    is_source: bool,
    pub engine: Engine,
    pub reader: Reader,
    pub tag: Tag,
    pub flight: Option<Flight>,
    pub lookup: Option<(NodeId, Pending<Vec<Found>>)>,
    pub replay: Replay,
    pub deadline: Deadline,
    pub stalls: Stalls,
    pub share: StateShare,
    /// Nanoseconds in each node since the last cut.
    pub spent: Vec<u64>,
    /// The records in the batch, by sink. They count as written once Redis confirms them.
    pub unconfirmed: Vec<u64>,
    /// Processing-time timers wait until the task has read this far.
    pub backlog: NextOffset,
    /// The task reads no record from here on.
    pub stop_at: Option<NextOffset>,
    pub lookup_batch: (usize, Option<Instant>),
    /// Since when the broker has had records that have not arrived, and the last error in fetching.
    pub starved: (Option<Instant>, Option<String>),
    /// Whether Redis holds an outbox that has been delivered, and only needs dropping.
    pub holds_outbox: bool,
    pub next_interval: Instant,
    /// Whether Redis has been asked since the session began to finish.
    has_last_word: bool,
}

async fn when_some<F: Future + Unpin>(future: Option<&mut F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

impl<'a> Session<'a> {
    pub async fn open(
        process: &'a Arc<Process>,
        local: &'a Local,
        control: &'a Control,
        memory: &mut Memory,
    ) -> Result<Self, Fatal> {
        let task = control.task;
        // A reload may be what lets a restore through, as when it raises `max_state`.
        let (setup, Opened { engine, tag, has_outbox, share, end }) = loop {
            let setup = local.setup.borrow().clone().ok_or_else(|| Fatal::person("a worker has no plan"))?;
            let reloaded = async {
                while local.is_current(&setup) {
                    control.wake.notified().await;
                }
            };
            let opened = tokio::select! {
                opened = opening::open(process, local, &setup, task, memory) => opened?,
                () = reloaded => continue,
            };
            break (setup, opened);
        };
        let reader =
            process.fetcher.open(task, engine.position(), control.wake.clone(), end > engine.position());
        let reader = reader.map_err(Fatal::person)?;
        let plan = setup.plan.clone();
        process.status.board().tasks.entry(task).and_modify(|stats| {
            (stats.committed, stats.end, stats.epoch) =
                (Some(engine.position()), stats.end.max(Some(end)), tag.epoch);
            (stats.confirmed, stats.active) = (Some(Instant::now()), Instant::now());
        });
        process.positions_changed.notify_one();
        Ok(Self {
            stage: plan.first_node(task.topic).name,
            is_source: plan.first_node(task.topic).source().is_some(),
            spent: vec![0; plan.nodes.len()],
            unconfirmed: vec![0; plan.nodes.len()],
            next_interval: next_interval(&plan),
            process,
            control,
            local,
            setup,
            plan,
            engine,
            reader,
            tag,
            flight: None,
            lookup: None,
            replay: Replay::default(),
            deadline: Deadline::default(),
            stalls: Stalls::default(),
            share,
            backlog: end,
            stop_at: None,
            lookup_batch: (16, None),
            starved: (None, None),
            holds_outbox: has_outbox,
            has_last_word: false,
        })
    }

    pub async fn run(mut self, memory: &mut Memory) -> Ending {
        loop {
            if let Err(ending) = self.turn(memory).await {
                *self.control.resting_at.lock() = None;
                return ending;
            }
        }
    }

    async fn turn(&mut self, memory: &mut Memory) -> Result<(), Ending> {
        let (task, process) = (self.control.task, self.process);
        let end =
            (process.until != Until::Stopped).then(|| process.ends.lock().get(&task).copied()).flatten();
        let halt = memory.halt.as_ref().map(|(offset, _)| *offset);
        self.stop_at = halt.or(end.filter(|_| self.is_source));
        let has_reached =
            |offset: Option<NextOffset>| offset.is_some_and(|offset| self.engine.position() >= offset);
        let is_rejected = matches!(self.engine.stop(), Some(Stop::Rejected { .. }));
        let is_finishing = self.control.finishing.is_cancelled()
            || !self.local.is_current(&self.setup)
            || has_reached(halt)
            || is_rejected;
        let is_at_end = has_reached(end);
        if is_at_end && process.until == (Until::End { close_windows: true }) {
            self.engine.close();
        }
        self.fetch_dead_letters();
        if self.is_in_the_way_of_replay() {
            return Err(Ending::InTheWay);
        }

        let pause = if self.lookup.is_some() { Pause::Blocked } else { self.compute(is_finishing)? };
        self.check_stop(halt.is_some())?;
        self.publish(pause);
        self.observe_broker(pause);
        self.reader.keep_pace(self.is_behind()).map_err(|why| Ending::Fatal(Fatal::person(why)))?;

        // An input that has ended, or a limit that was reached, is no reason to wait for the interval.
        let is_urgent = is_finishing
            || pause == Pause::Full
            || pause != Pause::Yielded && (is_at_end || self.stalls.streak.is_some());
        let is_interval = Instant::now() >= self.next_interval;
        let wants_commit = self.engine.has_outputs()
            || (is_urgent || is_interval) && (self.holds_outbox || self.engine.has_changes());
        if wants_commit || self.engine.is_mid_batch() {
            self.deadline.falls_due();
            self.flight
                .take_if(|flight| flight.commit.is_none() && flight.began.elapsed() >= CHECK_YIELDS_AFTER);
        } else {
            // What fell due may have come to nothing, as when the commit in flight dropped the outbox.
            self.deadline.take_due();
        }
        let lingers = wants_commit
            && matches!(pause, Pause::Yielded | Pause::Empty)
            && !is_urgent
            && self.engine.gains_by_waiting()
            && self.is_behind()
            && self.linger_end().is_some_and(|end| Instant::now() < end);
        if self.flight.is_none() && !self.engine.is_mid_batch() && !lingers {
            if wants_commit {
                self.commit();
            } else if is_finishing && self.has_last_word {
                return Err(self.ending(memory));
            } else if is_interval && !is_finishing && self.is_vouched_for() {
                self.next_interval = next_interval(&self.plan);
            } else if is_interval || is_finishing {
                self.check();
            }
            self.has_last_word = is_finishing;
        }
        *self.control.resting_at.lock() = (self.flight.is_none() && !wants_commit).then_some(self.tag);
        self.check_deadline()?;
        self.rest(pause, lingers, memory).await
    }

    /// Waits for the next thing to happen; or, with more work at hand, lets the worker's other tasks run.
    async fn rest(&mut self, pause: Pause, lingers: bool, memory: &mut Memory) -> Result<(), Ending> {
        let has_work = pause == Pause::Yielded || pause == Pause::Full && !self.is_full();
        let wake_at = self.next_wake(pause, lingers);
        let time_to_go_on = async {
            if has_work {
                tokio::task::yield_now().await
            } else {
                tokio::time::sleep_until(wake_at.into()).await
            }
        };
        tokio::select! {
            biased;
            answered = when_some(self.flight.as_mut().map(|flight| &mut flight.pending)) => self.land(answered, memory)?,
            found = when_some(self.lookup.as_mut().map(|(_, pending)| pending)) => {
                self.lookup.take().into_iter().zip([found]).for_each(|((node, _), found)| self.engine.answer(node, found));
            }
            (until, page) = when_some(self.replay.page.as_mut()) => self.take_dead_letters(until, page),
            () = self.control.wake.notified(), if !has_work => {}
            () = time_to_go_on => return Ok(()),
        }
        if has_work {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn linger_end(&self) -> Option<Instant> {
        let spec = &self.plan.spec.checkpoint;
        Some(self.deadline.due()? + LINGER.min(spec.interval.0 / 2).min(spec.deadline.0 / 8))
    }

    /// Whether there are unread records that the broker already had a while ago.
    fn is_behind(&self) -> bool {
        let (position, end) = (self.engine.position(), *self.control.end.lock());
        self.backlog > position
            || end.is_some_and(|(end, asked)| end > position && wall_now().0 - asked.0 > BEHIND_AFTER_MS)
    }

    fn next_wake(&self, pause: Pause, lingers: bool) -> Instant {
        let now = (Instant::now(), wall_now());
        let at =
            |time: WallTime| now.0 + Duration::from_millis((time.0 - now.1.0).clamp(1, 3_600_000) as u64);
        let is_free = self.flight.is_none() && self.lookup.is_none() && !lingers;
        let times = [
            is_free.then_some(self.next_interval),
            self.engine.next_broadcast().filter(|_| is_free).map(at),
            self.engine.next_wake().filter(|_| matches!(pause, Pause::Empty | Pause::Held)).map(at),
            self.next_miss(),
            self.linger_end().filter(|_| lingers),
        ];
        let at_the_latest = now.0
            + if is_free {
                self.plan.spec.checkpoint.interval.0.min(Duration::from_secs(1))
            } else {
                CHECK_YIELDS_AFTER
            };
        times.into_iter().flatten().fold(at_the_latest, Instant::min)
    }

    pub fn look_up(&mut self, node: NodeId, queries: Vec<Query>) {
        let (task, plan) = (self.control.task, self.plan.clone());
        let look_up = |process: Arc<Process>| async move {
            let node = &plan.nodes[node];
            let Kind::Lookup(lookup) = &node.kind else { return Vec::new() };
            let wait = process.status.wait(node.name, Some(task));
            process.servers.redis[lookup.connection]
                .look_up(&wait, limit_of(node), lookup.read, &queries)
                .await
        };
        self.lookup = Some((node, self.process.spawn(look_up)));
    }

    fn ending(&self, memory: &Memory) -> Ending {
        match (self.engine.stop(), &memory.halt) {
            (Some(Stop::Rejected { stage, origin, error }), _) => Ending::Fatal(Fatal::person(format!(
                "{error} (stage {stage}, {origin}). The write is kept as a dead letter; exiting, as on_error says"
            ))),
            (_, Some((offset, fatal))) if self.engine.position() >= *offset => Ending::Fatal(fatal.clone()),
            _ => Ending::Finished,
        }
    }
}
