//! Passes one record down the graph, depth first, and deals with its errors.

use super::script::{Call, Function, Outcome, RecordError};
use super::window::{Added, Fold};
use super::{Engine, Setup, Slot, State, Stop, sink};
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
        let Slot { counts, part, .. } = &mut self.slots[id];
        counts.input += 1;
        let done = match &node.kind {
            Kind::Sink(plan) => {
                let author = self.effects.author(node.name, record.meta.origin);
                sink::render(plan, record, author, &mut self.effects.parts[*part].writes, counts)
            }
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
        let call = self.call(id, Function::Process(record.doc), record.meta, from, time);
        let is_keyed = matches!(self.slots[id].state, State::Keyed(_));
        let failed = if is_keyed { Failed::keyed_record } else { Failed::record };
        self.run_script(setup, id, call, || failed(from, record));
    }

    pub(super) fn call<'a>(
        &self,
        id: NodeId,
        function: Function<'a>,
        meta: &'a Meta,
        from: Name,
        time: EventTime,
    ) -> Call<'a> {
        let watermark = match (&self.slots[id].state, self.clock_of(id)) {
            (State::Keyed(_), Clock::Event) => self.stage_clock(id),
            (State::Keyed(_), Clock::Processing) => self.now.as_stage_time(),
            _ => EventTime::DAWN,
        };
        Call { function, meta, from, time, now: self.now, watermark, state: None, allowance: self.allowance }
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
        let (meta, function) = (call.meta, call.function);
        let slot = &mut self.slots[id];
        slot.outcome.clear();
        let mut done = match &mut slot.state {
            State::Keyed(keyed) => keyed.call(&**script, call, &mut slot.outcome, &mut self.changes),
            _ => script.call(&call, &mut slot.outcome),
        };
        match (function, &mut done) {
            (Function::Process(doc), Err(error)) => {
                error.message.extend(doc.root().describe_wrapping().map(|wrapping| format!(" ({wrapping})")));
            }
            (Function::Process(_), Ok(())) if slot.outcome.records().is_empty() => {
                slot.counts.drop(Dropped::Filtered)
            }
            // Lua has read these as floats.
            (Function::Process(doc), Ok(())) if doc.has_long_decimals() => {
                slot.outcome.records_mut().iter_mut().for_each(|record| record.doc.restore_digits(doc));
            }
            _ => {}
        }
        let emitted = slot.outcome.records();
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
        if let Ok(Added::BeforeReset) = added {
            return self.slots[id].counts.drop(Dropped::BeforeReset);
        }
        let is_late = matches!(added, Ok(Added::Late));
        if !self.settle(setup, id, added.map(drop), || Failed::keyed_record(from, record)) {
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
        } else {
            let name = node.name;
            self.slots[id].counts.drop(Dropped::Late);
            self.warnings.add(("late", id), || format!(
                "stage {name} is dropping late records; raise event_time.out_of_order or allowed_lateness, \
                 or read them with `from: {name}.late`"
            ));
        }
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
                self.slots[id].counts.drop(Dropped::Unread);
                self.warnings.add(("unread output", id), || {
                    let (name, output) = (node.name, String::from_utf8_lossy(&emitted.output));
                    format!("stage {name} emits to `{output:.60}`, which nothing reads; add `from: {name}.{output:.60}`")
                });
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
        done: Result<(), impl Into<RecordError>>,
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
    pub(super) fn fail(
        &mut self,
        setup: &Setup,
        id: NodeId,
        error: impl Into<RecordError>,
        failed: impl FnOnce() -> Failed,
    ) {
        let RecordError { message: error, is_key_full } = error.into();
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
                slot.streak += usize::from(!is_key_full);
                let streak = slot.streak;
                self.check_streak(node.name, streak);
                self.effects.add_dead_letter(failed().into_letter(node.name, self.task, error));
            }
        }
    }

    pub(super) fn check_streak(&mut self, stage: Name, count: usize) {
        if count >= self.setup.plan.spec.dead_letters.max_consecutive.0
            && self.stop.is_none()
            && self.stops_at_streaks
        {
            self.stop = Some(Stop::Streak { stage, count });
        }
    }
}
