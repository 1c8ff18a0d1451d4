//! A search for the keys that a sink has written for a table, which goes a page at a time.

use bytes::Bytes;

#[derive(Clone, Debug, PartialEq)]
pub struct KeyScan {
    /// The sink's node.
    pub sink: usize,
    /// What the keys match, as Redis's `SCAN` takes it.
    pub pattern: Vec<u8>,
    pub cursor: Cursor,
}

/// How far a search has got. Only the server's adapter reads it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cursor {
    /// The servers as they were when this pass began, and how many of them are done.
    pub servers: Vec<String>,
    pub servers_done: usize,
    pub position: u64,
    pub passes_done: usize,
    pub has_found_any: bool,
}

pub struct KeyPage {
    pub keys: Vec<Bytes>,
    /// `None` after the last page.
    pub next: Option<Cursor>,
}
