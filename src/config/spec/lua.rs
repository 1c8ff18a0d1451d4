//! A stage's or a window's script.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scalars::{File, Json, Size};

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lua {
    /// The script, relative to this file.
    pub file: Option<File>,
    /// The script itself, in a `|` block.
    pub source: Option<String>,
    /// Given to `init`, and readable as `ctx.params`.
    #[serde(default)]
    pub params: BTreeMap<String, Json>,
    /// The most that the script may hold, on each worker.
    #[serde(default = "lua_memory")]
    pub memory: Size,
}

pub fn lua_memory() -> Size {
    Size(128 << 20)
}
