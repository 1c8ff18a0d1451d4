//! The phases that lookups divide a task's stages into, with their queues and watermarks.
//!
//! Each lookup starts a phase. Whatever is bound for a later phase waits in that phase's queue, in
//! order and with the watermark among it, and the sinks are in the last. So the results, and their
//! order, do not depend on how many records are looked up at once.

use std::collections::VecDeque;

use super::setup::Setup;
use crate::config::Plan;
use crate::config::plan::{Kind, NodeId};
use crate::config::spec::Cache;
use crate::model::json::Doc;
use crate::model::lookup::{Found, Query};
use crate::model::{EventTime, Meta, WallTime};

const BYTES_PER_BATCH: usize = 1 << 20;

/// A record in a queue, bound for one input of `node`.
pub struct Waiting {
    pub node: NodeId,
    pub input: usize,
    pub doc: Doc,
    pub meta: Meta,
    pub query: Option<Query>,
    pub found: Option<Found>,
}

enum Queued {
    Record(Box<Waiting>),
    Watermark(EventTime),
}

/// What was at the front of a queue.
pub enum Front {
    /// A record that can go on, now out of the queue.
    Ready(Box<Waiting>),
    /// A record that stays until its lookup is answered.
    Unanswered,
    /// A watermark, which the phase has now taken; or nothing.
    NoRecord,
}

struct Phase {
    /// The node that starts it. The first phase has none, and no queue.
    lookup: NodeId,
    queue: VecDeque<Queued>,
    keyed: Vec<NodeId>,
    watermark: EventTime,
    /// Nothing in this phase is due at or before this.
    fired_until: EventTime,
}

impl Phase {
    fn new(lookup: NodeId) -> Self {
        let start = EventTime::DAWN;
        Self { lookup, queue: VecDeque::new(), keyed: Vec::new(), watermark: start, fired_until: start }
    }

    fn has_records(&self) -> bool {
        self.queue.iter().any(|queued| matches!(queued, Queued::Record(_)))
    }

    fn unanswered(&mut self) -> impl Iterator<Item = (&Query, &mut Option<Found>)> {
        self.queue.iter_mut().filter_map(|queued| match queued {
            Queued::Record(waiting) if waiting.found.is_none() => {
                Some((waiting.query.as_ref()?, &mut waiting.found))
            }
            _ => None,
        })
    }
}

pub struct Phases {
    list: Vec<Phase>,
    /// The phase of each node.
    by_node: Vec<usize>,
    needs_watermark: bool,
    queued_records: usize,
    queued_bytes: usize,
    /// Whether the queues are being emptied, during which the task takes no input.
    is_flushing: bool,
    /// The most queries that may go out at once.
    capacity: usize,
    /// A flush begins at this many records, or when the first phase has fired up to this time.
    flush_at_records: usize,
    flush_at_time: EventTime,
}

impl Phases {
    pub fn new(plan: &Plan, local: &[NodeId], remote: &[NodeId], needs_watermark: bool) -> Self {
        let (mut list, mut capacity) = (vec![Phase::new(0)], usize::MAX);
        let mut by_node = vec![0; plan.nodes.len()];
        for &id in local {
            if let Kind::Lookup(lookup) = &plan.nodes[id].kind {
                list.push(Phase::new(id));
                capacity = capacity.min(lookup.spec.capacity.0);
            }
            let last = list.len() - 1;
            by_node[id] = last;
            if plan.nodes[id].keying.is_some() {
                list[last].keyed.push(id);
            }
        }
        for &id in remote {
            by_node[id] = list.len() - 1;
        }
        Self {
            list,
            by_node,
            needs_watermark,
            queued_records: 0,
            queued_bytes: 0,
            is_flushing: false,
            capacity,
            flush_at_records: capacity,
            flush_at_time: EventTime::DAWN,
        }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// The phase that a node is in.
    #[inline]
    pub fn of(&self, id: NodeId) -> usize {
        self.by_node[id]
    }

    #[inline]
    pub fn keyed_in(&self, phase: usize) -> &[NodeId] {
        &self.list[phase].keyed
    }

    pub fn keyed_after_lookups(&self) -> impl Iterator<Item = NodeId> {
        self.list[1..].iter().flat_map(|phase| &phase.keyed).copied()
    }

    #[inline]
    pub fn watermark_at(&self, id: NodeId) -> EventTime {
        self.list[self.of(id)].watermark
    }

    /// Nothing in the node's phase is due at or before this.
    pub fn fired_until(&self, id: NodeId) -> EventTime {
        self.list[self.of(id)].fired_until
    }

    /// The watermark that all of this task's outputs so far are complete for.
    pub fn output_watermark(&self) -> EventTime {
        self.list.last().map_or(EventTime::DAWN, |phase| phase.fired_until)
    }

    #[inline]
    pub fn set_input_watermark(&mut self, watermark: EventTime) {
        self.list[0].watermark = watermark;
    }

    /// For a phase with nothing due: takes a watermark that is alone in its queue, or passes its own to
    /// the next phase. Gives whether it did either.
    #[inline]
    pub fn pass_watermark(&mut self, index: usize) -> bool {
        let phase = &mut self.list[index];
        if let (1, Some(Queued::Watermark(watermark))) = (phase.queue.len(), phase.queue.front()) {
            phase.watermark = *watermark;
            phase.queue.clear();
            return true;
        }
        let watermark = phase.watermark;
        if std::mem::replace(&mut phase.fired_until, watermark) == watermark || !self.needs_watermark {
            return false;
        }
        let Some(next) = self.list.get_mut(index + 1) else { return false };
        match next.queue.back_mut() {
            Some(Queued::Watermark(last)) => *last = watermark,
            _ => next.queue.push_back(Queued::Watermark(watermark)),
        }
        true
    }

    #[inline]
    pub fn has_records(&self) -> bool {
        self.queued_records > 0
    }

    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// Whether the next record to be queued is the first of a batch of lookups.
    #[inline]
    pub fn is_between_batches(&self) -> bool {
        !self.has_records() && !self.is_flushing
    }

    /// Gives the limit that applies, which is within the lookups' `capacity`.
    pub fn flush_at_records(&mut self, records: usize) -> usize {
        self.flush_at_records = records.clamp(1, self.capacity);
        self.flush_at_records
    }

    pub fn flush_at_time(&mut self, time: EventTime) {
        self.flush_at_time = time;
    }

    pub fn flush(&mut self) {
        self.is_flushing = self.has_records();
    }

    /// Begins a flush at a limit, and ends one that has emptied the queues. Gives whether one is under way.
    #[inline]
    pub fn update_flush(&mut self) -> bool {
        let is_full = self.queued_records >= self.flush_at_records || self.queued_bytes >= BYTES_PER_BATCH;
        self.is_flushing = self.has_records()
            && (self.is_flushing || is_full || self.list[0].fired_until >= self.flush_at_time);
        self.is_flushing
    }

    #[inline]
    pub fn push(&mut self, phase: usize, waiting: Waiting) {
        self.queued_records += 1;
        self.queued_bytes += waiting.doc.text().len();
        self.list[phase].queue.push_back(Queued::Record(waiting.into()));
    }

    #[inline]
    pub fn first_with_records(&self) -> Option<usize> {
        self.list.iter().position(Phase::has_records)
    }

    #[inline]
    pub fn pop(&mut self, index: usize) -> Front {
        let phase = &mut self.list[index];
        match phase.queue.pop_front() {
            Some(Queued::Record(waiting)) if waiting.query.is_some() && waiting.found.is_none() => {
                phase.queue.push_front(Queued::Record(waiting));
                Front::Unanswered
            }
            Some(Queued::Record(waiting)) => {
                self.queued_records -= 1;
                self.queued_bytes -= waiting.doc.text().len();
                Front::Ready(waiting)
            }
            Some(Queued::Watermark(watermark)) => {
                phase.watermark = watermark;
                Front::NoRecord
            }
            None => Front::NoRecord,
        }
    }

    /// The lookup stage that starts a phase.
    pub fn lookup_of(&self, phase: usize) -> NodeId {
        self.list[phase].lookup
    }

    /// Answers a lookup's records from its cache, and gives the queries that have to go out.
    pub fn answer_from_cache(&mut self, setup: &Setup, lookup: NodeId, now: WallTime) -> Vec<Query> {
        let mut cache = setup.cache(lookup);
        let misses = self.list[self.by_node[lookup]].unanswered().filter_map(|(query, found)| {
            *found = cache.get(query, now);
            found.is_none().then(|| query.clone())
        });
        misses.take(self.capacity).collect()
    }

    /// Gives the answers to a lookup's unanswered records in order, and to its cache if it has one.
    pub fn answer(
        &mut self,
        setup: &Setup,
        lookup: NodeId,
        cache: Option<Cache>,
        answers: Vec<Found>,
        now: WallTime,
    ) {
        for ((query, found), answer) in self.list[self.by_node[lookup]].unanswered().zip(answers) {
            if let Some(cache) = cache {
                setup.cache(lookup).put(cache, query, &answer, now);
            }
            *found = Some(answer);
        }
    }
}
