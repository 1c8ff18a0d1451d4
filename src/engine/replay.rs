//! Resumes a dead letter at the point where it failed.

use super::script::{Allowance, Function};
use super::window::Fold;
use super::{Engine, Setup, State, sink};
use crate::codec::SchemaId;
use crate::config::plan::{Kind, NodeId};
use crate::model::dead_letter::{DeadLetter, Failed, Resume};

use crate::model::json::{Doc, Value};
use crate::model::record::{Fetched, Record};
use crate::model::{EventTime, Meta, Name};

impl Engine {
    /// Runs the dead letter, and removes its stream entry `id` in the same commit. If it fails again,
    /// it becomes a new one. Call it only when [`Self::work`] is idle.
    /// An error names the schema that is needed first, and nothing has been done.
    pub fn replay(&mut self, id: &str, letter: &DeadLetter) -> Result<(), SchemaId> {
        let setup = self.setup.clone();
        self.allowance = Allowance::default();
        let is_here =
            |node: &NodeId| setup.plan.local_nodes(self.entry).contains(node) || self.remote.contains(node);
        let resumed = setup.plan.find(&letter.stage).filter(is_here).and_then(|node| {
            // Old failures, failing again, say nothing about the records now arriving.
            self.slots[node].streak = 0;
            self.resume_letter(&setup, node, letter)
        });
        if resumed.transpose()?.is_none() {
            const NOTE: &str = "not replayed, since the pipeline no longer has this stage as it was: ";
            let error = format!("{NOTE}{}", letter.error.trim_start_matches(NOTE));
            self.effects.add_dead_letter(DeadLetter { error, ..letter.clone() });
        }
        self.effects.replayed.push(id.into());
        Ok(())
    }

    /// Gives `None` if the letter does not fit the node.
    fn resume_letter(
        &mut self,
        setup: &Setup,
        id: NodeId,
        letter: &DeadLetter,
    ) -> Option<Result<(), SchemaId>> {
        let node = &setup.plan.nodes[id];
        let failed = || Failed {
            origin: letter.origin,
            payload: letter.payload.clone(),
            resume: letter.resume.clone(),
        };
        let mut doc = Doc::default();
        let is_json = doc.parse_stored(&letter.payload).is_ok();
        match (&letter.resume, &node.kind) {
            (Resume::Source { key, tombstone, timestamp, headers, extent }, Kind::Source(_)) => {
                let value = (!tombstone).then_some(&letter.payload[..]);
                let offset = letter.origin.offset?;
                let fetched = Fetched {
                    offset,
                    timestamp: *timestamp,
                    key: key.as_deref(),
                    value,
                    headers: headers.clone(),
                };
                return Some(self.read_source(setup, &fetched, *extent));
            }
            (Resume::Record { from, meta, has_stage_key }, _) if is_json => {
                let record = Record { doc: &doc, meta };
                let input = node.inputs.iter().position(|input| input.label == *from).or((node
                    .inputs
                    .len()
                    == 1)
                    .then_some(0))?;
                match (&node.kind, &self.slots[id].state) {
                    (_, State::Keyed(_) | State::Window(_)) if *has_stage_key => {
                        self.run(setup, id, *from, record)
                    }
                    _ if self.slots[id].phase > 0 => self.park(setup, 1, id, input, record),
                    _ => self.enter(setup, id, input, record),
                }
            }
            (Resume::Timer { key, time }, Kind::Lua { .. }) if node.keying.is_some() => {
                let meta = Meta::made(self.task, key, *time, self.phases.settled());
                self.run_script(
                    setup,
                    id,
                    self.call(id, Function::OnTimer(&letter.payload), &meta, Name::default(), *time),
                    failed,
                );
            }
            (Resume::Window { key, start, end }, Kind::Window(_)) => {
                let accumulators: Vec<_> = doc.root().items().map(Value::raw).collect();
                let outcome = &mut self.slots[id].outcome;
                outcome.clear();
                Fold::of(setup, id, self.task, self.now)?.finish_script(
                    key,
                    (*start, *end),
                    true,
                    &accumulators,
                    outcome,
                )?;
                self.emit_results(setup, id, key, EventTime(end - 1));
            }
            (_, Kind::Sink(plan)) => {
                let author = self.effects.author(node.name, letter.origin);
                sink::repeat(plan, letter, author, &mut self.effects.parts[self.slots[id].part].writes)?;
            }
            _ => return None,
        }
        Some(Ok(()))
    }
}
