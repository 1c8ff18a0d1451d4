//! Adds up the state of all tasks, which together count against `max_state`.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::engine::Engine;
use crate::model::counts::Held;
use crate::model::{Name, TaskId};
use crate::task::{Crowding, Limits};

#[derive(Default)]
pub struct Ledger(Mutex<Accounts>);

#[derive(Default)]
struct Accounts {
    /// What each keyed stage holds in each task.
    held: BTreeMap<TaskId, Vec<(Name, Held)>>,
    bytes: usize,
}

impl Accounts {
    fn set(&mut self, task: TaskId, held: Option<Vec<(Name, Held)>>) {
        let bytes = |held: &Option<Vec<(Name, Held)>>| {
            held.iter().flatten().map(|(_, held)| held.bytes).sum::<usize>()
        };
        self.bytes += bytes(&held);
        self.bytes -= bytes(&match held {
            Some(held) => self.held.insert(task, held),
            None => self.held.remove(&task),
        });
    }

    fn largest_stage(&self) -> Option<Crowding> {
        let mut stages: BTreeMap<Name, Crowding> = BTreeMap::new();
        for (stage, held) in self.held.values().flatten() {
            let total = stages.entry(*stage).or_insert(Crowding { stage: *stage, bytes: 0, keys: 0 });
            total.bytes += held.bytes;
            total.keys += held.keys;
        }
        stages.into_values().max_by_key(|stage| stage.bytes)
    }
}

/// A task's state counts for as long as this lives.
pub struct Account<'a> {
    ledger: &'a Ledger,
    task: TaskId,
}

impl Ledger {
    pub fn open(&self, task: TaskId) -> Account<'_> {
        self.0.lock().set(task, Some(Vec::new()));
        Account { ledger: self, task }
    }
}

pub fn held_by(engine: &Engine) -> Vec<(Name, Held)> {
    engine.held().map(|(node, held)| (engine.plan().nodes[node].name, held)).collect()
}

impl Account<'_> {
    /// A task that keeps no state is never crowded.
    pub fn update(&self, held: Vec<(Name, Held)>, max_bytes: usize) -> Limits {
        let (mut accounts, keeps_state) = (self.ledger.0.lock(), !held.is_empty());
        accounts.set(self.task, Some(held));
        let crowding =
            if keeps_state && accounts.bytes > max_bytes { accounts.largest_stage() } else { None };
        Limits { tasks: accounts.held.len(), crowding }
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        self.ledger.0.lock().set(self.task, None);
    }
}
