//! The black-box suite: it runs the `etl` binary as a user would, against real servers.
//!
//! It is one test binary, so that it links once and all of its tests share one Kafka broker.

mod chaos;
mod deployments;
mod incidents;
mod keyed;
mod limits;
mod main_job;
mod manual;
mod offline;
mod operating;
mod page;
mod stalls;
mod stored;
pub mod support;
