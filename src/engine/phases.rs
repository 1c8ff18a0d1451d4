//! Decides what the engine does next: run what is due, take a re-keyed record, or finish lookups.
//!
//! Each lookup starts a phase. Whatever is bound for a later phase waits in that phase's queue, in
//! order and with the watermark among it, and the sinks are in the last. So the results, and their
//! order, do not depend on how many records are looked up at once.

use std::collections::VecDeque;

use super::rekey::Next;
use super::script::Allowance;
use super::{Engine, Input, Setup, Slot, State, Stop};
use crate::config::Plan;
use crate::config::plan::{Kind, NodeId};
use crate::model::dead_letter::Failed;
use crate::model::json::Doc;
use crate::model::lookup::{Found, Query};
use crate::model::outbox::OUTDATED;
use crate::model::record::Record;
use crate::model::{EventTime, Meta};

const BYTES_PER_BATCH: usize = 1 << 20;
const SPARE_DOCS: usize = 2_000;

pub enum Work {
    /// One step was done.
    Stepped,
    /// Give [`Engine::answer`] what these find.
    Lookup(NodeId, Vec<Query>),
    /// The engine can take a record. While it is mid-batch, it can also be told to [`Engine::flush`].
    Idle,
}

pub enum Parked {
    Record(Box<Waiting>),
    Watermark(EventTime),
}

pub struct Waiting {
    pub node: NodeId,
    pub input: usize,
    pub doc: Doc,
    pub meta: Meta,
    pub query: Option<Query>,
    pub found: Option<Found>,
}

pub struct Phase {
    pub lookup: NodeId,
    pub queue: VecDeque<Parked>,
    pub keyed: Vec<NodeId>,
    pub watermark: EventTime,
    /// Nothing in this phase is due at or before this.
    pub settled: EventTime,
}

pub struct Phases {
    pub list: Vec<Phase>,
    /// The records in the queues, and their bytes.
    pub parked: (usize, usize),
    pub flushing: bool,
    pub capacity: usize,
    pub limit: usize,
    pub horizon: EventTime,
    pub holds_timers: bool,
    /// How many keyed stages `--close-windows` has begun to close.
    pub closing: Option<usize>,
    pub parsed: Doc,
}

impl Phases {
    pub fn new(plan: &Plan, local: &[NodeId], slots: &mut [Slot]) -> Self {
        let phase = |lookup| Phase {
            lookup,
            queue: VecDeque::new(),
            keyed: Vec::new(),
            watermark: EventTime::DAWN,
            settled: EventTime::DAWN,
        };
        let (mut list, mut capacity) = (vec![phase(0)], usize::MAX);
        for id in local {
            if let Kind::Lookup(lookup) = &plan.nodes[*id].kind {
                list.push(phase(*id));
                capacity = capacity.min(lookup.spec.capacity.0);
            }
            let last = list.len() - 1;
            slots[*id].phase = last;
            list[last].keyed.extend(plan.nodes[*id].keying.as_ref().map(|_| *id));
        }
        slots
            .iter_mut()
            .filter(|slot| matches!(slot.state, State::Remote(_)))
            .for_each(|slot| slot.phase = list.len() - 1);
        let horizon = EventTime::DAWN;
        Self {
            list,
            parked: (0, 0),
            flushing: false,
            capacity,
            limit: capacity,
            horizon,
            holds_timers: false,
            closing: None,
            parsed: Doc::default(),
        }
    }

    /// The watermark that all of this task's outputs so far are complete for.
    pub fn settled(&self) -> EventTime {
        self.list.last().map_or(EventTime::DAWN, |phase| phase.settled)
    }
}

impl Engine {
    /// Whether records are waiting for lookups. No batch can be cut until they are through.
    pub fn is_mid_batch(&self) -> bool {
        self.phases.parked.0 > 0
    }

    /// Sends out the lookups gathered so far, without waiting for more.
    pub fn flush(&mut self) {
        self.phases.flushing = self.is_mid_batch();
    }

    /// Gathers at most this many records, within `capacity`, before their lookups go out. Gives the limit.
    pub fn limit_lookups(&mut self, records: usize) -> usize {
        self.phases.limit = records.clamp(1, self.phases.capacity);
        self.phases.limit
    }

    /// The bytes of the records that wait for lookups.
    pub fn parked_bytes(&self) -> usize {
        self.phases.parked.1
    }

    /// While set, processing-time timers wait: the backlog may yet cancel them.
    pub fn hold_timers(&mut self, hold: bool) {
        self.phases.holds_timers = hold;
    }

    /// Closes every open window and fires every event-time timer, stage by stage.
    pub fn close(&mut self) {
        self.phases.closing.get_or_insert(0);
    }

    #[inline]
    pub fn work(&mut self) -> Work {
        if self.keyed.is_empty() && self.remote.is_empty() && self.phases.list.len() == 1 {
            return Work::Idle;
        }
        self.work_in_phases(&self.setup.clone())
    }

    fn work_in_phases(&mut self, setup: &Setup) -> Work {
        self.allowance = Allowance::default();
        let phases = &mut self.phases;
        let is_full = phases.parked.0 >= phases.limit || phases.parked.1 >= BYTES_PER_BATCH;
        phases.flushing =
            phases.parked.0 > 0 && (phases.flushing || is_full || phases.list[0].settled >= phases.horizon);
        if phases.flushing {
            return self.drain(setup);
        }
        self.phases.list[0].watermark = self.watermark();
        // Later phases go first: their due work needs no lookup, so a commit can fall anywhere in it.
        for phase in (0..self.phases.list.len()).rev() {
            if self.run_due(setup, phase) {
                return Work::Stepped;
            }
        }
        self.firing = None;
        if self.take_rekeyed(setup) || self.close_next() { Work::Stepped } else { Work::Idle }
    }

    /// Moves the first phase that has a queue on by one step.
    #[inline(never)]
    fn drain(&mut self, setup: &Setup) -> Work {
        let has_records =
            |phase: &Phase| phase.queue.iter().any(|parked| matches!(parked, Parked::Record(_)));
        let Some(index) = self.phases.list.iter().position(has_records) else { return Work::Idle };
        if self.run_due(setup, index) {
            return Work::Stepped;
        }
        let phase = &mut self.phases.list[index];
        match phase.queue.pop_front() {
            Some(Parked::Record(waiting)) if waiting.query.is_some() && waiting.found.is_none() => {
                phase.queue.push_front(Parked::Record(waiting));
                return self.ask(setup, index);
            }
            Some(Parked::Record(waiting)) => {
                self.phases.parked.0 -= 1;
                self.phases.parked.1 -= waiting.doc.text().len();
                self.resume(setup, index, &waiting);
                let mut spare = setup.spare_docs.borrow_mut();
                if spare.len() < SPARE_DOCS && waiting.doc.text().len() <= BYTES_PER_BATCH / SPARE_DOCS {
                    spare.push(waiting.doc);
                }
            }
            Some(Parked::Watermark(watermark)) => phase.watermark = watermark,
            None => {}
        }
        Work::Stepped
    }

    fn take_rekeyed(&mut self, setup: &Setup) -> bool {
        let Input::Rekeyed(receiver) = &mut self.input else { return false };
        let mut doc = std::mem::take(&mut self.scratch);
        let next = receiver.next(&mut doc);
        let found = !matches!(next, Ok(None));
        match next {
            Ok(Some(Next::Item(from, meta))) => {
                self.run(setup, self.entry, from, Record { doc: &doc, meta: &meta })
            }
            Ok(Some(Next::Outdated(from, meta))) => {
                let failed = || Failed::keyed_record(from, Record { doc: &doc, meta: &meta });
                self.slots[self.entry].counts.input += 1;
                self.fail(setup, self.entry, OUTDATED.to_owned(), failed);
            }
            Ok(Some(Next::Done(position))) => self.position = position,
            Ok(None) => {}
            Err(why) => self.stop = Some(Stop::Unreadable(why)),
        }
        self.scratch = doc;
        found
    }
}
