//! Each stall in `docs/troubleshooting.md` is caused, and then ended by the remedy that its row names.

mod access;
mod cluster;
mod dead_letters;
mod group;
mod job;
mod kafka;
mod network;
mod replication;
mod scripts;
mod server;
mod state;
