//! Why the process ends, and how any thread says so.

use tokio::sync::watch;

use crate::config::plan::UnknownTopic;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// A person must decide.
    Person = 1,
    Config = 2,
    Deadline = 3,
}

/// Why the process ends. The message gives the cause and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fatal {
    pub exit: Exit,
    pub message: String,
}

impl Fatal {
    pub fn person(message: impl Into<String>) -> Self {
        Self { exit: Exit::Person, message: message.into() }
    }

    pub fn config(message: impl Into<String>) -> Self {
        Self { exit: Exit::Config, message: message.into() }
    }

    pub fn deadline(message: impl Into<String>) -> Self {
        Self { exit: Exit::Deadline, message: message.into() }
    }
}

/// The first reason to end the process, from whichever thread finds one.
#[derive(Clone, Default)]
pub struct Alarm(watch::Sender<Option<Fatal>>);

impl Alarm {
    pub fn raise(&self, fatal: Fatal) {
        self.0.send_modify(|first| _ = first.get_or_insert(fatal));
    }

    pub fn raised(&self) -> Option<Fatal> {
        self.0.borrow().clone()
    }

    pub async fn wait(&self) -> Fatal {
        loop {
            if let Some(fatal) =
                self.0.subscribe().wait_for(Option::is_some).await.ok().and_then(|fatal| fatal.clone())
            {
                return fatal;
            }
        }
    }
}

impl From<UnknownTopic> for Fatal {
    fn from(unknown: UnknownTopic) -> Self {
        Self::person(format!("this is a bug in etl: {unknown}"))
    }
}
