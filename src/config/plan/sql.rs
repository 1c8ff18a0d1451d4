//! What a checked pipeline does in SQL databases.

use std::sync::Arc;
use std::time::Duration;

use crate::model::Name;
use crate::model::row_writes::Destination;
use crate::model::template::Template;

pub struct SqlSink {
    pub connection: Name,
    pub destination: Arc<Destination>,
    /// One for each of the destination's columns.
    pub values: Vec<Template>,
}

pub struct SqlLookup {
    pub connection: Name,
    pub table: String,
    /// The columns that a query's values are compared with, in its order.
    pub matching: Vec<String>,
    /// The columns to read. It is empty where all are.
    pub columns: Vec<String>,
}

#[derive(Clone)]
pub struct QueryTable {
    pub connection: Name,
    pub query: String,
    pub key: String,
    pub refresh: Duration,
    pub timeout: Duration,
}
