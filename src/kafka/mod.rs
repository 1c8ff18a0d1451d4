//! The Kafka adapter.
//!
//! Membership and fetching use separate clients. The group's client is told that it has taken no
//! partition, so it stays in the group whatever Redis is doing. Each task then has the
//! fetching client read its partition from the offset in its checkpoint.

mod client;
mod fetch;
mod group;
mod mock;
mod producer;
mod topics;

pub use client::check_property;
pub use fetch::{Event, Fetcher, Reader};
pub use group::{Kafka, Rebalance};
pub use mock::MockKafka;
pub use producer::Producer;
pub use topics::{Position, Topic};
