//! For each exit in docs/troubleshooting.md: cause it, carry out its remedy, and see the pipeline go on.

mod checkpoints;
mod config;
mod deadlines;
mod group;
mod job;
mod kafka_access;
mod message;
mod offsets;
mod records;
mod redis_access;
mod resetting;
mod resources;
