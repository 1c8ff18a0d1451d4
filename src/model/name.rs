//! Names of stages and topics, interned so that a record can carry them for free.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;

use parking_lot::Mutex;

/// Interned names are never freed, so only names from a config or from stored data become one.
#[derive(Clone, Copy, Default, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Name(&'static str);

impl PartialEq for Name {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0) || self.0 == other.0
    }
}

impl Name {
    /// The stage of a wait that serves no stage in particular.
    pub const CHECKPOINT: Self = Self::fixed("checkpoint");
    pub const fn fixed(text: &'static str) -> Self {
        Self(text)
    }

    pub fn new(text: &str) -> Self {
        static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        let mut names = NAMES.lock();
        if let Some(known) = names.get(text) {
            return Self(known);
        }
        let leaked = &*Box::leak(Box::from(text));
        names.insert(leaked);
        Self(leaked)
    }

    pub fn as_str(self) -> &'static str {
        self.0
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
