//! Every commit that was cut, what became of it, and what the limits therefore excuse.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::input::{self, SOURCE};
use super::model::Excused;
use crate::model::TaskId;
use crate::model::dead_letter::{Entry, Resume};
use crate::model::outbox::{EPOCHS_KEPT, Epoch, Tag};
use crate::task::Commit;

struct Cut {
    commit: Commit,
    offsets: Range<i64>,
    /// Whether the home has it now, and whether its replica does.
    is_stored: bool,
    is_on_replica: bool,
    was_lost: bool,
    was_delivered: bool,
}

#[derive(Default)]
pub struct History {
    cuts: BTreeMap<(TaskId, Tag), Cut>,
    highest: BTreeMap<TaskId, Epoch>,
    /// The record behind each stream entry that a task has read.
    entries: BTreeMap<String, i64>,
}

impl History {
    pub fn claimed(&mut self, task: TaskId, epoch: Epoch) {
        assert!(self.highest.insert(task, epoch).is_none_or(|old| old < epoch), "an epoch was used before");
    }

    pub fn cut(&mut self, task: TaskId, commit: Commit, offsets: Range<i64>) {
        let cut = Cut {
            commit,
            offsets,
            is_stored: false,
            is_on_replica: false,
            was_lost: false,
            was_delivered: false,
        };
        self.cuts.insert((task, cut.commit.tag), cut);
    }

    pub fn commit(&self, task: TaskId, tag: Tag) -> &Commit {
        &self.cuts[&(task, tag)].commit
    }

    pub fn stored(&mut self, task: TaskId, tag: Tag) {
        self.cuts.get_mut(&(task, tag)).unwrap().is_stored = true;
    }

    pub fn count_stored(&self) -> usize {
        self.cuts.values().filter(|cut| cut.is_stored).count()
    }

    pub fn delivered(&mut self, task: TaskId, tag: Tag) {
        self.cuts.get_mut(&(task, tag)).unwrap().was_delivered = true;
    }

    pub fn read(&mut self, page: &[Entry]) {
        for (entry, letter) in page {
            self.entries.insert(entry.clone(), input::id_of(letter.as_ref().unwrap().origin));
        }
    }

    pub fn copied_to_replica(&mut self) {
        self.cuts.values_mut().for_each(|cut| cut.is_on_replica = cut.is_stored);
    }

    pub fn rolled_back(&mut self) {
        for cut in self.cuts.values_mut() {
            cut.was_lost |= cut.is_stored && !cut.is_on_replica;
            cut.is_stored = cut.is_on_replica;
        }
    }

    fn count_epochs(&self, task: TaskId, counts: impl Fn(&Cut) -> bool) -> usize {
        let cuts = self.cuts.iter().filter(|((own, _), cut)| *own == task && counts(cut));
        cuts.map(|((_, tag), _)| tag.epoch).collect::<BTreeSet<_>>().len()
    }

    /// Whether a rollback now could lose so many takeovers of one task that the limits promise nothing.
    pub fn is_rollback_beyond_limits(&self) -> bool {
        let is_lost = |cut: &Cut| cut.was_lost || cut.is_stored && !cut.is_on_replica;
        input::tasks().into_iter().any(|task| self.count_epochs(task, is_lost) >= EPOCHS_KEPT)
    }

    /// Whether so many later owners have delivered dead letters that the marker may have forgotten this one.
    pub fn are_letters_outdated(&self, task: TaskId, tag: Tag) -> bool {
        let is_later = |cut: &Cut| {
            let effects = &cut.commit.batch.effects;
            let has_letters = !effects.dead.is_empty() || !effects.replayed.is_empty();
            cut.commit.tag.epoch > tag.epoch && cut.was_delivered && has_letters
        };
        self.count_epochs(task, is_later) >= EPOCHS_KEPT
    }

    /// Checks that no two commits that the home holds replayed one entry, and gives how many were replayed.
    pub fn check_replays(&self) -> usize {
        let mut replayed = BTreeSet::new();
        for cut in self.cuts.values().filter(|cut| cut.is_stored) {
            for entry in &cut.commit.batch.effects.replayed {
                assert!(
                    replayed.insert(entry),
                    "the letter of record {} was replayed twice",
                    self.entries[entry]
                );
            }
        }
        replayed.len()
    }

    pub fn excused(&self) -> Excused {
        let mut excused = Excused::default();
        for ((task, _), cut) in
            self.cuts.iter().filter(|((task, _), cut)| task.topic == SOURCE && cut.was_lost)
        {
            let effects = &cut.commit.batch.effects;
            if cut.was_delivered {
                excused.read_again.extend(cut.offsets.clone().map(|at| input::id(task.partition.into(), at)));
                excused.replayed_again.extend(effects.replayed.iter().map(|entry| self.entries[entry]));
            }
            let rejected = effects
                .dead
                .iter()
                .filter(|(_, letter)| matches!(letter.resume, Resume::Command | Resume::Row { .. }));
            excused.lost_letters.extend(rejected.map(|(_, letter)| input::id_of(letter.origin)));
        }
        excused
    }
}
