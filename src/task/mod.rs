//! One task's life, as a state machine: batching, commits, deadlines, replay, redelivery and back-pressure.
//!
//! It does no I/O, reads no clock and takes no lock. A driver gives it the time and every [`Input`], calls
//! [`Task::step`], and carries out the [`Action`] that it gets. `etl run`, `etl test` and the simulation
//! each have a driver.

mod alignment;
mod commits;
mod deadline;
mod delivery;
mod intake;
mod lookups;
mod machine;
mod meter;
mod partition;
mod protocol;
mod replay;
mod stalls;
mod truncation;

#[cfg(test)]
mod tests;

pub use commits::until_next_beat;
pub use delivery::Delivery;
pub use machine::Task;
pub use protocol::{
    Action, Answer, Caution, Commit, Crowding, Ending, Failure, Input, Limits, Need, Now, Pace, Report,
    Slowest, Stall, StallKind, StopAt,
};
