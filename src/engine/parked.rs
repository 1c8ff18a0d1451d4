//! Records that wait in a phase's queue, and the lookups that let them go on.

use super::phases::{Parked, Phase, Waiting};
use super::{Engine, Setup, State, Work, lookup};
use crate::config::plan::{Kind, NodeId};
use crate::config::spec::Clock;
use crate::model::EventTime;
use crate::model::counts::Dropped;
use crate::model::dead_letter::Failed;
use crate::model::lookup::{Found, Query};
use crate::model::record::Record;

/// No commit can fall inside a batch of lookups, so a batch ends before more than this many timers
/// or windows would fall due in the middle of it.
const DUE_PER_BATCH: usize = 1_000;

impl Engine {
    pub(super) fn park(&mut self, setup: &Setup, phase: usize, node: NodeId, input: usize, record: Record) {
        let mut query = None;
        if let (Kind::Lookup(spec), true, false) =
            (&setup.plan.nodes[node].kind, self.slots[node].phase == phase, record.meta.deletion)
        {
            self.slots[node].counts.input += 1;
            match lookup::query(spec, record, &mut self.key_buffer) {
                Ok(rendered) => query = Some(rendered),
                Err(why) => {
                    return self.fail(setup, node, why, || {
                        Failed::record(setup.plan.nodes[node].inputs[input].label, record)
                    });
                }
            }
        }
        if !self.is_mid_batch() && !self.phases.flushing {
            let later = self.phases.list[1..]
                .iter()
                .flat_map(|phase| &phase.keyed)
                .filter(|id| self.clock_of(**id) == Clock::Event);
            let crowded = later.filter_map(|id| match &self.slots[*id].state {
                State::Keyed(keyed) => keyed.nth_due(DUE_PER_BATCH),
                State::Window(windows) => windows.nth_due(DUE_PER_BATCH),
                _ => None,
            });
            self.phases.horizon = EventTime(crowded.min().unwrap_or(i64::MAX));
        }
        self.phases.parked.0 += 1;
        self.phases.parked.1 += record.doc.text().len();
        let mut doc = setup.spare_docs.borrow_mut().pop().unwrap_or_default();
        doc.copy(record.doc);
        let waiting = Waiting { node, input, doc, meta: record.meta.clone(), query, found: None };
        self.phases.list[phase].queue.push_back(Parked::Record(waiting.into()));
    }

    fn unanswered(phase: &mut Phase) -> impl Iterator<Item = (&Query, &mut Option<Found>)> {
        phase.queue.iter_mut().filter_map(|parked| match parked {
            Parked::Record(waiting) if waiting.found.is_none() => {
                Some((waiting.query.as_ref()?, &mut waiting.found))
            }
            _ => None,
        })
    }

    pub(super) fn ask(&mut self, setup: &Setup, index: usize) -> Work {
        let phase = &mut self.phases.list[index];
        let node = phase.lookup;
        let mut cache = setup.caches[node].borrow_mut();
        let misses = Self::unanswered(phase).filter_map(|(query, found)| {
            *found = cache.get(query, self.now);
            found.is_none().then(|| query.clone())
        });
        let queries: Vec<_> = misses.take(self.phases.capacity).collect();
        if queries.is_empty() { Work::Stepped } else { Work::Lookup(node, queries) }
    }

    /// Takes the answers to the last [`Work::Lookup`], in its order. If they end early, the rest is asked again.
    pub fn answer(&mut self, node: NodeId, answers: Vec<Found>) {
        let Kind::Lookup(lookup) = &self.setup.plan.nodes[node].kind else { return };
        for ((query, found), answer) in
            Self::unanswered(&mut self.phases.list[self.slots[node].phase]).zip(answers)
        {
            if let Some(cache) = lookup.spec.cache {
                self.setup.caches[node].borrow_mut().put(cache, query, &answer, self.now);
            }
            *found = Some(answer);
        }
        // The wait for Redis is the lookup's time.
        self.charge(node);
    }

    pub(super) fn resume(&mut self, setup: &Setup, phase: usize, waiting: &Waiting) {
        let (id, record) = (waiting.node, Record { doc: &waiting.doc, meta: &waiting.meta });
        let node = &setup.plan.nodes[id];
        let (Kind::Lookup(spec), Some(query), Some(found)) = (&node.kind, &waiting.query, &waiting.found)
        else {
            return if self.slots[id].phase > phase {
                self.park(setup, phase + 1, id, waiting.input, record)
            } else {
                self.enter(setup, id, waiting.input, record)
            };
        };
        let mut doc = std::mem::take(&mut self.scratch);
        let kept = lookup::apply(spec, query, found, record.doc, &mut self.phases.parsed, &mut doc);
        self.charge(id);
        let goes_on = kept == Ok(true);
        if self.settle(setup, id, kept.map(drop), || Failed::record(node.inputs[waiting.input].label, record))
        {
            if goes_on {
                self.emit(setup, id, 0, Record { doc: &doc, ..record })
            } else {
                self.slots[id].counts.drop(Dropped::Miss)
            }
        }
        self.scratch = doc;
    }
}
