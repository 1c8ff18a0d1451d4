//! What the engine has to tell an operator, once for each subject.

use std::collections::BTreeSet;

use crate::config::plan::NodeId;

/// What a warning is about: a kind of trouble, and the node that has it.
pub type Subject = (&'static str, NodeId);

#[derive(Default)]
pub struct Warnings {
    raised: BTreeSet<Subject>,
    pending: Vec<(Subject, String)>,
}

impl Warnings {
    pub fn add(&mut self, subject: Subject, text: impl FnOnce() -> String) {
        if self.raised.insert(subject) {
            self.pending.push((subject, text()));
        }
    }

    /// For what must be told each time that it happens.
    pub fn replace(&mut self, subject: Subject, text: String) {
        self.pending.push((subject, text));
    }

    pub fn take(&mut self) -> Vec<(Subject, String)> {
        std::mem::take(&mut self.pending)
    }
}
