//! What the engines on one thread share.

use std::cell::{Ref, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::lookup::Cache;
use super::script::{Script, Scripts};
use crate::codec::Schemas;
use crate::config::Plan;
use crate::config::plan::{KafkaOutput, NodeId, Subject};
use crate::model::json::Doc;
use crate::schema::RecordType;

/// What each of a plan's subjects is written as.
pub type Subjects = BTreeMap<Subject, RecordType>;

const MAX_SPARE_DOCS: usize = 2_000;
const MAX_SPARE_DOC_BYTES: usize = (1 << 20) / MAX_SPARE_DOCS;

pub struct Setup {
    pub plan: Arc<Plan>,
    /// By node.
    scripts: Vec<Scripts>,
    caches: Vec<RefCell<Cache>>,
    schemas: RefCell<Schemas>,
    subjects: Subjects,
    /// The buffers of records that have waited for lookups, for the next to use.
    spare_docs: RefCell<Vec<Doc>>,
    /// Nanoseconds from any fixed moment, used only to say where time went.
    stopwatch: fn() -> u64,
}

impl Setup {
    pub fn new(
        plan: Arc<Plan>,
        scripts: Vec<Scripts>,
        subjects: Subjects,
        stopwatch: fn() -> u64,
    ) -> Rc<Self> {
        let caches = plan.nodes.iter().map(|_| RefCell::default()).collect();
        Rc::new(Self {
            plan,
            scripts,
            caches,
            schemas: RefCell::default(),
            subjects,
            spare_docs: RefCell::default(),
            stopwatch,
        })
    }

    #[inline]
    pub(super) fn script(&self, node: NodeId) -> Option<&dyn Script> {
        self.scripts[node].own.as_deref()
    }

    #[inline]
    pub(super) fn condition(&self, node: NodeId) -> Option<&dyn Script> {
        self.scripts[node].condition.as_deref()
    }

    #[inline]
    pub(super) fn cache(&self, node: NodeId) -> RefMut<'_, Cache> {
        self.caches[node].borrow_mut()
    }

    #[inline]
    pub(super) fn schemas(&self) -> Ref<'_, Schemas> {
        self.schemas.borrow()
    }

    pub(super) fn schemas_mut(&self) -> RefMut<'_, Schemas> {
        self.schemas.borrow_mut()
    }

    /// Gives `None` for what is written as text.
    pub fn record_type<'a>(&'a self, output: &'a KafkaOutput) -> Option<&'a RecordType> {
        match output {
            KafkaOutput::Text => None,
            KafkaOutput::File(record_type) => Some(record_type),
            KafkaOutput::Subject(subject) => Some(&self.subjects[subject]),
        }
    }

    /// Copies `doc` into a spare buffer, if there is one.
    #[inline]
    pub(super) fn copy_doc(&self, doc: &Doc) -> Doc {
        let mut copy = self.spare_docs.borrow_mut().pop().unwrap_or_default();
        copy.copy(doc);
        copy
    }

    /// Keeps a small buffer for [`Self::copy_doc`].
    #[inline]
    pub(super) fn recycle_doc(&self, doc: Doc) {
        let mut spare = self.spare_docs.borrow_mut();
        if spare.len() < MAX_SPARE_DOCS && doc.text().len() <= MAX_SPARE_DOC_BYTES {
            spare.push(doc);
        }
    }

    pub(super) fn stopwatch(&self) -> fn() -> u64 {
        self.stopwatch
    }
}
