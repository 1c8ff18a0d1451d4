//! Runs a pipeline: all the I/O around the tasks.
//!
//! The main thread does the waiting: Redis, the group, signals. Workers run tasks, and hand their
//! requests to it, so a busy script never eats a request's deadline. The watchdog and the HTTP routes
//! each have a thread of their own.
//!
//! Each group of modules below imports only the groups after it.

pub mod admin;
mod supervisor;

mod watchdog;
mod worker;

mod driver;

mod monitor;
mod tables;

mod commit;
mod notes;
mod restore;
mod start;

mod connections;

pub mod child;
mod fatal;
mod files;
mod handle;
mod limits;
mod options;
mod pending;
mod topics;

#[cfg(test)]
mod simulation;

use std::sync::Arc;

pub use fatal::{Exit, Fatal};
pub use options::{Options, Until};

use crate::config::Plan;
use crate::status::Status;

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
