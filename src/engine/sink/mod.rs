//! Renders a record as a sink's writes. Each kind of sink has a file.

mod kafka;
mod redis;
mod sql;

use super::setup::Setup;
use crate::config::plan::SinkPlan;
use crate::model::commands::Author;
use crate::model::counts::Counts;
use crate::model::dead_letter::DeadLetter;
use crate::model::record::Record;
use crate::model::writes::Writes;

/// Adds all of a record's writes, or after an error none.
#[inline]
pub fn render(
    setup: &Setup,
    sink: &SinkPlan,
    record: Record,
    author: Author,
    out: &mut Writes,
    counts: &mut Counts,
) -> Result<(), String> {
    match sink {
        SinkPlan::Redis { write, .. } => redis::render(write, record, author, out.commands(), counts),
        SinkPlan::Kafka(sink) => kafka::render(setup, sink, record, author, out.messages(), counts),
        SinkPlan::Sql(sink) => sql::render(sink, record, author, out.rows(), counts),
    }
}

/// Adds a write that was once rejected. Gives `None` if the letter is not of this kind of sink.
pub fn repeat(sink: &SinkPlan, letter: &DeadLetter, author: Author, out: &mut Writes) -> Option<()> {
    match sink {
        SinkPlan::Redis { .. } => redis::repeat(letter, author, out.commands()),
        SinkPlan::Kafka(_) => kafka::repeat(letter, author, out.messages()),
        SinkPlan::Sql(sink) => sql::repeat(sink, letter, author, out.rows()),
    }
}
