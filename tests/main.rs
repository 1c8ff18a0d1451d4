//! The black-box suite: it runs the `etl` binary as a user would, against real servers.
//!
//! It is one test binary, so that it links once and all of its tests share one Kafka broker.

mod deployments;
mod keyed;
mod main_job;
mod manual;
mod offline;
mod incidents;
mod operating;
mod chaos;
mod limits;
mod page;
mod stalls;
pub mod support;
