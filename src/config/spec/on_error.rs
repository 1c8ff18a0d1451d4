//! What happens to a record that fails.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    /// Keep the record in the dead-letter stream, and go on.
    #[default]
    DeadLetter,
    /// Count the record, and go on.
    Skip,
    /// End the process with exit code 1.
    Exit,
}
