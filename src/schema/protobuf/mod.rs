//! Protobuf: `.proto` files and descriptors, and messages that are read and written by them.

mod files;
mod read;
mod types;
mod well_known;
mod wire;
mod write;

pub use files::Imports;
pub use read::read;
pub use types::Schema;
pub use wire::{is_like_a_framed_message, read_indexes};
pub use write::write;
