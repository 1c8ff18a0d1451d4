//! Passes one record down the graph, depth first, and deals with its errors.

use super::script::{Call, Function, Outcome};
use super::window::{Added, Fold};
use super::{Engine, Setup, State, Stop, sink};
use crate::config::plan::{Kind, NodeId};
use crate::config::spec::{Clock, OnError};
use crate::model::counts::Dropped;
use crate::model::dead_letter::Failed;
use crate::model::record::Record;
use crate::model::{EventTime, Meta, Name};

const MAX_KEY_BYTES: usize = 64 << 10;

impl Engine {
    /// Sends a record out of one of a node's outputs.
    pub(super) fn emit(&mut self, setup: &Setup, node: NodeId, output: usize, record: Record) {
        self.slots[node].counts.output += 1;
        let readers = &setup.plan.nodes[node].outputs[output].readers;
        if readers.is_empty() {
            self.slots[node].counts.drop(Dropped::Unread);
        }
        for (reader, input) in readers {
            if self.slots[*reader].phase > self.slots[node].phase {
                self.park(setup, self.slots[node].phase + 1, *reader, *input, record);
            } else {
                self.enter(setup, *reader, *input, record);
            }
        }
    }

    /// Gives a record to a node of the current phase, by one of that node's inputs.
    pub(super) fn enter(&mut self, setup: &Setup, id: NodeId, input: usize, record: Record) {
        let input = &setup.plan.nodes[id].inputs[input];
        let is_remote = matches!(self.slots[id].state, State::Remote(_));
        // A deletion needs the stage's key only to reach the task that wrote what it deletes. One that
        // lacks the fields for that goes by its own key.
        let key_by = input.key_by.as_ref().filter(|_| !record.meta.deletion || is_remote);
        let Some(key_by) = key_by else { return self.run(setup, id, input.label, record) };
        if record.meta.deletion && matches!(setup.plan.nodes[id].kind, Kind::Window(_)) {
            return self.slots[id].counts.drop(Dropped::Deletion);
        }
        let mut key = std::mem::take(&mut self.key_buffer);
        key.clear();
        let mut rendered = key_by.render(record, &mut key);
        if rendered.is_err() && record.meta.deletion {
            (key, rendered) = (record.meta.key.as_deref().unwrap_or_default().to_vec(), Ok(()));
        }
        let rendered = rendered.and_then(|()| match key.len() {
            ..=MAX_KEY_BYTES => Ok(()),
            _ => Err("the key is longer than 64KiB".into()),
        });
        let meta = record.meta.with_key(&key);
        self.key_buffer = key;
        match (rendered, &mut self.slots[id].state) {
            (Err(why), _) => {
                self.slots[id].counts.input += 1;
                self.fail(setup, id, format!("key_by: {why}"), || Failed::record(input.label, record));
            }
            (Ok(()), State::Remote(sender)) => {
                // A record that may come out as late must come out whole.
                let is_consumed = setup.plan.nodes[id].outputs.len() == 1 && meta.time >= meta.stamp;
                let fold = Fold::of(setup, id, self.task, self.now).filter(|_| is_consumed);
                let is_trimmed = fold.is_some_and(|fold| fold.trim(record.doc, &mut self.trimmed));
                sender.push(input.label, &meta, if is_trimmed { &self.trimmed } else { record.doc });
                self.slots[id].streak = 0;
            }
            (Ok(()), _) => self.run(setup, id, input.label, Record { meta: &meta, ..record }),
        }
    }

    /// Runs a node on a record that has the node's key, if it needs one.
    pub(super) fn run(&mut self, setup: &Setup, id: NodeId, from: Name, record: Record) {
        let node = &setup.plan.nodes[id];
        let counts = &mut self.slots[id].counts;
        counts.input += 1;
        let done = match &node.kind {
            Kind::Redis { connection, write } => {
                let author = self.effects.author(node.name, record.meta.origin);
                sink::write_redis(write, record, author, &mut self.effects.redis[*connection], counts)
            }
            Kind::Kafka(spec) => sink::write_kafka(spec, node.name, record, &mut self.effects, counts),
            Kind::Window(_) if record.meta.deletion => return counts.drop(Dropped::Deletion),
            Kind::Window(_) => return self.run_window(setup, id, from, record),
            Kind::Lua { clock, .. } if !record.meta.deletion => {
                return self.run_lua(setup, id, *clock, from, record);
            }
            // A deletion passes untouched. Any other record comes to a lookup through its phase's queue.
            Kind::Lua { .. } | Kind::Lookup(_) | Kind::Source(_) => return self.emit(setup, id, 0, record),
        };
        self.charge(id);
        self.settle(setup, id, done, || Failed::record(from, record));
    }

    fn run_lua(&mut self, setup: &Setup, id: NodeId, clock: Clock, from: Name, record: Record) {
        let time = if clock == Clock::Event { record.meta.time } else { self.now.as_stage_time() };
        let call = self.call(Function::Process(record.doc), record.meta, from, time);
        self.run_script(setup, id, call, || Failed::record(from, record));
    }

    pub(super) fn call<'a>(
        &self,
        function: Function<'a>,
        meta: &'a Meta,
        from: Name,
        time: EventTime,
    ) -> Call<'a> {
        Call { function, meta, from, time, now: self.now, state: None, allowance: self.allowance }
    }

    /// Calls `process` or `on_timer`. Only a call that succeeds changes state or has outputs.
    pub(super) fn run_script(
        &mut self,
        setup: &Setup,
        id: NodeId,
        call: Call,
        failed: impl FnOnce() -> Failed,
    ) {
        let Some(script) = &setup.scripts[id] else { return };
        let (meta, is_record) = (call.meta, matches!(call.function, Function::Process(_)));
        let slot = &mut self.slots[id];
        slot.outcome.clear();
        let done = match &mut slot.state {
            State::Keyed(keyed) => keyed.call(&**script, call, &mut slot.outcome, &mut self.changes),
            _ => script.call(&call, &mut slot.outcome),
        };
        let emitted = slot.outcome.records();
        if done.is_ok() && emitted.is_empty() && is_record {
            slot.counts.drop(Dropped::Filtered);
        }
        // A record passed on one for one is no growth, however many stages it goes through.
        for extra in emitted.iter().skip(1) {
            self.allowance.emits = self.allowance.emits.saturating_sub(1);
            self.allowance.bytes = self.allowance.bytes.saturating_sub(extra.doc.text().len());
        }
        self.charge(id);
        if self.settle(setup, id, done, failed) && !self.slots[id].outcome.records().is_empty() {
            self.emit_outcome(setup, id, meta);
        }
    }

    #[inline(never)]
    fn run_window(&mut self, setup: &Setup, id: NodeId, from: Name, record: Record) {
        let node = &setup.plan.nodes[id];
        let (now, task) = (self.now, self.task);
        let slot = &mut self.slots[id];
        let (State::Window(windows), Some(fold)) = (&mut slot.state, Fold::of(setup, id, task, now)) else {
            return;
        };
        slot.outcome.clear();
        let at = match node.keying.as_ref().map(|keying| keying.clock) {
            Some(Clock::Processing) => windows.processing_time(now),
            _ => (record.meta.time, record.meta.stamp),
        };
        let added = windows.add(&fold, record, at, &mut slot.outcome, &mut self.changes);
        self.charge(id);
        let is_late = matches!(added, Ok(Added::Late));
        if !self.settle(setup, id, added.map(drop), || Failed::record(from, record)) {
            return;
        }
        let outcome = &self.slots[id].outcome;
        if !is_late && outcome.records().is_empty() && outcome.failures.is_empty() {
            return;
        }
        if !is_late {
            return self.emit_results(
                setup,
                id,
                record.meta.key.as_deref().unwrap_or_default(),
                record.meta.stamp,
            );
        }
        self.slots[id].counts.late += 1;
        if node.outputs.len() > 1 {
            self.emit(setup, id, 1, record);
        } else if self.drop_is_first(id, Dropped::Late) {
            let name = node.name;
            self.warnings.insert(format!(
                "stage {name} is dropping late records; raise event_time.out_of_order or allowed_lateness, \
                 or read them with `from: {name}.late`"
            ));
        }
    }

    /// Counts a drop, and tells whether it is the first of its kind since the counts were taken.
    fn drop_is_first(&mut self, id: NodeId, reason: Dropped) -> bool {
        self.slots[id].counts.drop(reason);
        self.slots[id].counts.dropped[reason as usize] == 1
    }

    /// Sends on the window results in a stage's outcome.
    pub(super) fn emit_results(&mut self, setup: &Setup, id: NodeId, key: &[u8], stamp: EventTime) {
        while let Some((failed, error)) = self.slots[id].outcome.failures.pop() {
            self.fail(setup, id, error, || failed);
        }
        if !self.slots[id].outcome.records().is_empty() {
            self.emit_outcome(setup, id, &Meta::made(self.task, key, stamp, stamp));
        }
    }

    fn emit_outcome(&mut self, setup: &Setup, id: NodeId, meta: &Meta) {
        let node = &setup.plan.nodes[id];
        // The graph has no cycle, so nothing below needs this stage's outcome while it is away.
        let outcome: Outcome = std::mem::take(&mut self.slots[id].outcome);
        for emitted in outcome.records() {
            let Some(output) =
                node.outputs.iter().position(|output| output.name.bytes().eq(emitted.output.iter().copied()))
            else {
                self.slots[id].counts.output += 1;
                if self.drop_is_first(id, Dropped::Unread) {
                    let (name, output) = (node.name, String::from_utf8_lossy(&emitted.output));
                    self.warnings.insert(format!("stage {name} emits to `{output:.60}`, which nothing reads; add `from: {name}.{output:.60}`"));
                }
                continue;
            };
            if emitted.deletion || emitted.time.is_some() {
                let own = Meta {
                    deletion: emitted.deletion,
                    time: emitted.time.unwrap_or(meta.time),
                    ..meta.clone()
                };
                self.emit(setup, id, output, Record { doc: &emitted.doc, meta: &own });
            } else {
                self.emit(setup, id, output, Record { doc: &emitted.doc, meta });
            }
        }
        self.slots[id].outcome = outcome;
    }

    /// Notes a stage's success or failure, and tells which it was.
    #[inline]
    pub(super) fn settle(
        &mut self,
        setup: &Setup,
        id: NodeId,
        done: Result<(), String>,
        failed: impl FnOnce() -> Failed,
    ) -> bool {
        let Err(error) = done else {
            self.slots[id].streak = 0;
            return true;
        };
        self.fail(setup, id, error, failed);
        false
    }

    /// Applies the stage's `on_error`.
    #[cold]
    pub(super) fn fail(&mut self, setup: &Setup, id: NodeId, error: String, failed: impl FnOnce() -> Failed) {
        let (node, slot) = (&setup.plan.nodes[id], &mut self.slots[id]);
        match node.on_error {
            OnError::Skip => slot.counts.drop(Dropped::Skipped),
            // The process ends at the first failure, though records that were being looked up go on.
            OnError::Exit if matches!(self.stop, Some(Stop::Error { .. })) => {}
            OnError::Exit => {
                self.stop = Some(Stop::Error { stage: node.name, origin: failed().origin, error })
            }
            OnError::DeadLetter => {
                slot.counts.dead += 1;
                slot.streak += 1;
                let streak = slot.streak;
                self.check_streak(node.name, streak);
                self.effects.bury(failed().into_letter(node.name, self.task, error));
            }
        }
    }

    pub(super) fn check_streak(&mut self, stage: Name, count: usize) {
        if count >= self.setup.plan.spec.dead_letters.max_consecutive.0 && self.stop.is_none() {
            self.stop = Some(Stop::Streak { stage, count });
        }
    }
}
