//! One task's stages, state, timers and windows.
//!
//! The engine does no I/O and reads no clock. Its driver gives it the time and its input, calls
//! [`Engine::work`] until that is idle, answers its lookups, and takes a [`Batch`] to commit.

mod batch;
mod due;
mod flow;
mod key_table;
mod keyed;
mod lookup;
mod parked;
mod phases;
mod rekey;
mod replay;
mod restore;
pub mod script;
mod sink;
mod source;
mod warnings;
mod watermark;
mod window;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

pub use batch::{Batch, Load};
pub use due::Firing;
pub use phases::Work;
pub use window::window_start;

pub use crate::codec::{Schema, SchemaId};

use crate::codec::Schemas;
use crate::config::Plan;
use crate::config::plan::{Kind, NodeId, UnknownTopic};
use crate::model::checkpoint::Changes;
use crate::model::counts::{Counts, Held};
use crate::model::dead_letter::{Extent, Failed};
use crate::model::effects::Effects;
use crate::model::json::Doc;
use crate::model::record::Fetched;
use crate::model::wire::Unreadable;
use crate::model::writes::{KAFKA, Part, Writes};
use crate::model::{EventTime, Name, NextOffset, Origin, TaskId, WallTime};
use script::{Outcome, Script};

/// What the engines on one thread share.
pub struct Setup {
    pub plan: Arc<Plan>,
    /// By node.
    scripts: Vec<Option<Box<dyn Script>>>,
    caches: Vec<RefCell<lookup::Cache>>,
    schemas: RefCell<Schemas>,
    /// The buffers of records that have waited for lookups, for the next to use.
    spare_docs: RefCell<Vec<Doc>>,
    /// Nanoseconds from any fixed moment, used only to say where time went.
    stopwatch: fn() -> u64,
}

impl Setup {
    pub fn new(plan: Arc<Plan>, scripts: Vec<Option<Box<dyn Script>>>, stopwatch: fn() -> u64) -> Rc<Self> {
        let caches = plan.nodes.iter().map(|_| RefCell::default()).collect();
        Rc::new(Self {
            plan,
            scripts,
            caches,
            schemas: RefCell::default(),
            spare_docs: RefCell::default(),
            stopwatch,
        })
    }
}

/// How many partitions each topic has.
pub type Partitions = BTreeMap<Name, i32>;

/// Why a task must not go on by itself.
#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    /// `on_error: exit`. The batch holds part of this record's effects, and must be dropped.
    Error { stage: Name, origin: Origin, error: String },
    /// `on_error: exit`, for an output that its target rejected. The batch is whole.
    Rejected { stage: Name, origin: Origin, error: String },
    /// `dead_letters.max_consecutive`. The batch is whole.
    Streak { stage: Name, count: usize },
    /// A re-key record from a newer `etl`.
    Unreadable(Unreadable),
}

/// What this task keeps for one node of the plan.
#[derive(Default)]
struct Slot {
    phase: usize,
    /// For a sink, or a stage that runs elsewhere: the part of the effects that its writes go in.
    part: usize,
    state: State,
    outcome: Outcome,
    counts: Counts,
    /// Dead letters in a row: of records here, and of this sink's commands in Redis.
    streak: usize,
    rejected_streak: usize,
    /// `--close-windows` runs this stage's clock up to here.
    floor: Option<EventTime>,
}

#[derive(Default)]
enum State {
    #[default]
    None,
    Keyed(Box<keyed::Keyed>),
    Window(Box<window::Windows>),
    /// The stage runs in other tasks.
    Remote(Box<rekey::Sender>),
}

enum Input {
    Source(watermark::PartitionClock),
    Rekeyed(rekey::Receiver),
}

pub struct Engine {
    setup: Rc<Setup>,
    task: TaskId,
    entry: NodeId,
    input: Input,
    slots: Vec<Slot>,
    /// The keyed stages that run here, and the re-keyed ones that are sent to, in order.
    keyed: Vec<NodeId>,
    remote: Vec<NodeId>,
    phases: phases::Phases,
    needs_watermark: bool,
    now: WallTime,
    position: NextOffset,
    effects: Effects,
    /// Deletes gather here as they happen; puts are added at the cut.
    changes: Changes,
    last_cut: batch::LastCut,
    /// What is left of the current step's limits on emitted records and bytes.
    allowance: script::Allowance,
    lap: u64,
    scratch: Doc,
    trimmed: Doc,
    key_buffer: Vec<u8>,
    stop: Option<Stop>,
    stops_at_streaks: bool,
    warnings: warnings::Warnings,
    firing: Option<Firing>,
    firing_runs: u64,
}

impl Engine {
    /// Stored state goes in through [`Self::restore`].
    pub fn new(
        setup: Rc<Setup>,
        task: TaskId,
        partitions: &Partitions,
        now: WallTime,
    ) -> Result<Self, UnknownTopic> {
        let plan = &setup.plan;
        let entry = plan.entry(task.topic)?;
        let local = plan.local_nodes(entry);
        let mut slots: Vec<_> = plan.nodes.iter().map(|_| Slot::default()).collect();
        let keyed: Vec<_> = local.iter().copied().filter(|id| plan.nodes[*id].keying.is_some()).collect();
        for id in &keyed {
            let node = &plan.nodes[*id];
            slots[*id].state = match &node.kind {
                Kind::Window(window) => State::Window(window::Windows::new(node.name, window).into()),
                Kind::Lua { state_ttl, .. } => State::Keyed(keyed::Keyed::new(node.name, *state_ttl).into()),
                _ => State::None,
            };
        }
        let mut effects = Effects::default();
        for id in &local {
            if let Some(sink) = plan.nodes[*id].sink() {
                slots[*id].part = effects.place_of(sink.empty_part());
            }
        }
        let remote: BTreeSet<_> =
            local.iter().flat_map(|id| plan.nodes[*id].readers()).filter(|id| !local.contains(id)).collect();
        for id in &remote {
            let topic = plan.nodes[*id].rekey_topic().unwrap_or_default();
            let sender = rekey::Sender::new(
                topic,
                partitions.get(&topic).copied().unwrap_or(1),
                plan.needs_watermark(*id),
            );
            slots[*id].state = State::Remote(sender.into());
            slots[*id].part =
                effects.place_of(Part { target: KAFKA, writes: Writes::Rekey(Default::default()) });
        }
        let input = match plan.nodes[entry].source() {
            Some(source) => Input::Source(watermark::PartitionClock::new(source, now)),
            None => Input::Rekeyed(rekey::Receiver::default()),
        };
        let mut engine = Self {
            phases: phases::Phases::new(plan, &local, &mut slots),
            needs_watermark: plan.needs_watermark(entry),
            effects,
            lap: (setup.stopwatch)(),
            setup,
            task,
            entry,
            input,
            slots,
            keyed,
            remote: remote.into_iter().collect(),
            now,
            position: NextOffset::default(),
            changes: Changes::default(),
            last_cut: batch::LastCut::default(),
            allowance: script::Allowance::default(),
            scratch: Doc::default(),
            trimmed: Doc::default(),
            key_buffer: Vec::new(),
            stop: None,
            stops_at_streaks: true,
            warnings: warnings::Warnings::default(),
            firing: None,
            firing_runs: 0,
        };
        engine.expect_senders(partitions);
        Ok(engine)
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.setup.plan
    }

    pub fn task(&self) -> TaskId {
        self.task
    }

    /// The node at which the task's records start.
    pub fn entry(&self) -> NodeId {
        self.entry
    }

    /// Lets any number of dead letters follow one another, where a person is there to read them.
    pub fn go_on_through_streaks(&mut self) {
        self.stops_at_streaks = false;
    }

    pub fn learn_schema(&mut self, id: SchemaId, schema: Schema) {
        self.setup.schemas.borrow_mut().insert(id, schema);
    }

    /// Sets the wall clock, which never goes back, and stands still while records wait for lookups.
    pub fn tick(&mut self, now: WallTime) {
        if !self.is_mid_batch() {
            self.now = self.now.max(now);
        }
        self.lap = (self.setup.stopwatch)();
    }

    /// The stopwatch's reading when the last stage finished.
    pub fn last_lap(&self) -> u64 {
        self.lap
    }

    pub fn position(&self) -> NextOffset {
        self.position
    }

    /// Moves past offsets that hold no record: transaction markers, compacted records, a gap.
    pub fn skip_to(&mut self, position: NextOffset) {
        self.position = self.position.max(position);
    }

    /// Takes the next record of the task's partition. Call it only when [`Self::work`] is idle.
    /// An error names the schema that is needed first, and the record must then be offered again.
    pub fn accept(&mut self, fetched: &Fetched) -> Result<(), SchemaId> {
        let setup = self.setup.clone();
        self.allowance = script::Allowance::default();
        match &mut self.input {
            Input::Source(clock) => {
                clock.heard(self.now);
                self.read_source(&setup, fetched, Extent::Whole)?;
                self.position = NextOffset(fetched.offset + 1);
            }
            Input::Rekeyed(receiver) => match receiver.open(fetched, self.now) {
                Ok(()) => {}
                Err(newer @ Unreadable::Newer(_)) => self.stop = Some(Stop::Unreadable(newer)),
                Err(damaged) => {
                    let error = format!("this is not a re-key record that etl wrote: {damaged}");
                    let task = self.task;
                    self.fail(&setup, self.entry, error, || Failed::source(task, fetched));
                    self.position = NextOffset(fetched.offset + 1);
                }
            },
        }
        Ok(())
    }

    /// Whether the record carries only a sender's watermark, which can free state and never adds any.
    pub fn is_only_watermark(&self, fetched: &Fetched) -> bool {
        let decoded = || crate::model::rekey::Header::decode(fetched.value.unwrap_or_default());
        matches!(self.input, Input::Rekeyed(_)) && decoded().is_ok_and(|(_, run)| run.is_empty())
    }

    /// The watermark that re-keyed stages are sent next.
    pub fn sent_watermark(&self) -> EventTime {
        self.phases.settled()
    }

    /// About how much state all records sent to re-keyed stages could make before a watermark frees it.
    #[inline]
    pub fn sent_weight(&self) -> usize {
        let weight =
            |id: &NodeId| if let State::Remote(sender) = &self.slots[*id].state { sender.weight } else { 0 };
        self.remote.iter().map(weight).sum()
    }

    /// Tells the engine that at `asked`, the broker had nothing that this task has not read. Gives
    /// whether that moved a watermark which matters.
    pub fn caught_up(&mut self, asked: WallTime) -> bool {
        let before = self.watermark();
        if let Input::Source(clock) = &mut self.input {
            clock.caught_up(asked);
        }
        self.needs_watermark && self.watermark() > before
    }

    /// Makes a re-keyed stage wait for the watermark of every partition that feeds it.
    pub fn expect_senders(&mut self, partitions: &Partitions) {
        if let Input::Rekeyed(receiver) = &mut self.input {
            let topics = self.setup.plan.sender_topics(self.entry);
            let tasks = |topic| TaskId::all(topic, partitions.get(&topic).map_or(0, |count| *count as usize));
            receiver.expect(topics.into_iter().flat_map(tasks), self.now);
        }
    }

    /// The sender whose watermark is lowest, and when it was last heard.
    pub fn slowest_sender(&self) -> Option<(TaskId, WallTime)> {
        match &self.input {
            Input::Rekeyed(receiver) if self.needs_watermark => receiver.slowest(),
            _ => None,
        }
    }

    fn watermark(&self) -> EventTime {
        match &self.input {
            Input::Source(clock) => clock.watermark(),
            Input::Rekeyed(receiver) => receiver.watermark(),
        }
    }

    pub fn stop(&self) -> Option<&Stop> {
        self.stop.as_ref()
    }

    pub fn take_warnings(&mut self) -> Vec<(warnings::Subject, String)> {
        self.warnings.take()
    }

    /// Takes what each stage has counted since the last call.
    pub fn take_counts(&mut self) -> impl Iterator<Item = (NodeId, Counts)> {
        let busy = self.slots.iter_mut().enumerate().filter(|(_, slot)| !slot.counts.is_zero());
        busy.map(|(id, slot)| (id, std::mem::take(&mut slot.counts)))
    }

    /// What each keyed stage of this task holds.
    pub fn held(&self) -> impl Iterator<Item = (NodeId, Held)> {
        self.keyed.iter().map(|id| {
            let held = match &self.slots[*id].state {
                State::Keyed(keyed) => keyed.held(),
                State::Window(windows) => windows.held(),
                _ => Held::default(),
            };
            let watermark = Some(self.stage_clock(*id)).filter(|time| *time > EventTime::DAWN);
            (*id, Held { watermark, ..held })
        })
    }

    /// Books the time since the last lap to a stage.
    #[inline]
    fn charge(&mut self, node: NodeId) {
        let now = (self.setup.stopwatch)();
        self.slots[node].counts.spend(now.saturating_sub(std::mem::replace(&mut self.lap, now)));
    }
}
