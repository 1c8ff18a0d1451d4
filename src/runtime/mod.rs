//! Runs a pipeline: all the I/O around the engine.
//!
//! The main thread does the waiting: Redis, the group, signals. Workers run tasks, and hand their
//! requests to it, so a busy script never eats a request's deadline. The watchdog and the HTTP routes
//! each have a thread of their own.

pub mod admin;
pub mod child;
mod drain;
mod monitor;
mod notes;
mod process;
mod reload;
mod start;
mod supervisor;
mod tables;
mod task;
mod watchdog;
mod worker;

#[cfg(test)]
mod simulation;

use std::sync::Arc;

pub use process::{Exit, Fatal};

use crate::config::{Plan, Problems};
use crate::status::Status;

#[derive(Clone, PartialEq)]
pub enum Until {
    /// A signal ends the run.
    Stopped,
    /// All that was in the topics at the start has been committed.
    End { close_windows: bool },
    /// The dead letters up to this entry have been replayed. The sources are not read.
    Replayed(String),
}

pub struct Options {
    pub until: Until,
    pub watch: bool,
    /// How the file is named in messages that give a command to run.
    pub file: String,
    /// Reads the config again, for a reload.
    pub load: Arc<dyn Fn() -> Result<Plan, Problems> + Send + Sync>,
}

/// Runs to the end. Threads that are stuck are left behind, so the process must then exit.
pub fn run(plan: Plan, status: Arc<Status>, options: Options) -> Result<(), Fatal> {
    block_on(supervisor::run(plan.into(), status, options))?
}

pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T, Fatal> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(std::time::Duration::from_secs(1))
        .build();
    let runtime = runtime.map_err(|error| Fatal::person(format!("cannot start: {error}")))?;
    let output = runtime.block_on(future);
    runtime.shutdown_background();
    Ok(output)
}
