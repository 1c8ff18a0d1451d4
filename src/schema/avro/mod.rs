//! An Avro schema as a list of types that refer to one another by their places in it.

mod read;
mod types;
mod write;

pub use read::read;
pub use types::Schema;
pub use write::write;
