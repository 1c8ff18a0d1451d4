//! The black-box suite: it runs the `etl` binary as a user would, against real servers.
//!
//! It is one test binary, so that it links once and all of its tests share one Kafka broker.

pub mod support;
