//! The vocabulary that every other module shares. Nothing here does I/O or reads a clock.

pub mod change;
pub mod checkpoint;
pub mod commands;
pub mod counts;
pub mod dead_letter;
pub mod digest;
pub mod effects;
pub mod fetch;
pub mod finding;
pub mod headers;
pub mod json;
pub mod key_scan;
pub mod lookup;
pub mod message;
pub mod mistake;
pub mod name;
pub mod only_if_newer;
pub mod outbox;
pub mod packed;
pub mod path;
pub mod record;
pub mod rekey;
pub mod row_writes;
pub mod secrets;
pub mod split;
pub mod table;
pub mod template;
pub mod time;
pub mod trouble;
pub mod units;
pub mod value_template;
pub mod wire;
pub mod writes;

pub use name::Name;
pub use record::{Key, Meta, NextOffset, Origin, TaskId};
pub use time::{EventTime, WallTime};
