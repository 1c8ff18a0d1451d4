//! What a connection is given to read rows by, and what it gives back.

use std::sync::Arc;

use bytes::Bytes;

use super::table::Table;
use crate::model::json::Doc;

/// A lookup that is known to fit its table. Columns are named by their places in the table.
pub struct Search {
    pub table: Arc<Table>,
    pub matching: Vec<usize>,
    pub columns: Vec<usize>,
}

/// A row that one of the keys found.
pub struct Match {
    /// The key's place, from 0.
    pub key: usize,
    pub bytes: usize,
    /// The row as a JSON map, unless it was too large to be sent.
    pub json: Option<Bytes>,
}

/// Takes each row of a query. An error ends the query.
pub type OnRow<'a> = &'a mut (dyn FnMut(&Doc) -> Result<(), String> + Send);
