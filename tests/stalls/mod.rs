//! Whatever stops a pipeline is named in time, and the pipeline goes on by itself once the cause is gone.

mod backpressure;
mod dead_letters;
mod deadlines;
mod false_alarms;
mod faults;
mod kafka;
mod log;
mod restoring;
mod routes;
mod runaways;
mod silence;
pub mod tally;
