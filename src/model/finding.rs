//! What a look at a server has found, for the start of a run and for `etl doctor`.

use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Severity {
    Fine,
    /// The user lacks the permission to look.
    Unknown,
    Warning,
    Failure,
}

pub struct Finding {
    pub severity: Severity,
    pub about: Arc<str>,
    pub text: String,
}
