//! Why something that is being waited for has not happened.

use std::sync::Arc;

use super::Name;

/// Why an attempt failed, where the world is at fault.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{waiting_on}: {message}")]
pub struct Trouble {
    pub kind: TroubleKind,
    pub waiting_on: Arc<str>,
    pub message: String,
    pub setting: Option<Name>,
    /// A deadline passed, so this is a stall at once.
    pub is_overdue: bool,
    /// Trying again cannot help until a person acts: wrong credentials, the wrong kind of server.
    pub is_refusal: bool,
}

/// The troubles that code treats in a way of their own.
#[derive(Clone, Debug, PartialEq)]
pub enum TroubleKind {
    Other,
    /// The user lacks a permission.
    Denied,
    /// A Cluster slot is on its way to another node.
    SlotMoving,
    /// The dead-letter stream has reached `max_entries`.
    StreamFull,
    /// Every connection to this server is in use.
    PoolFull(Arc<str>),
}

impl Trouble {
    pub fn new(waiting_on: impl Into<Arc<str>>, message: impl Into<String>) -> Self {
        Self {
            kind: TroubleKind::Other,
            waiting_on: waiting_on.into(),
            message: message.into(),
            setting: None,
            is_overdue: false,
            is_refusal: false,
        }
    }

    pub fn of_kind(self, kind: TroubleKind) -> Self {
        Self { kind, ..self }
    }

    pub fn governed_by(self, setting: &str) -> Self {
        Self { setting: Some(Name::new(setting)), ..self }
    }

    pub fn overdue(self) -> Self {
        Self { is_overdue: true, ..self }
    }

    pub fn refusal(self) -> Self {
        Self { is_refusal: true, ..self }
    }
}

/// The request that a task has been waiting on for longest.
#[derive(Clone, Debug)]
pub struct Waiting {
    pub stage: Name,
    pub trouble: Trouble,
    /// Whether it is already shown as a stall.
    pub is_stall: bool,
}
