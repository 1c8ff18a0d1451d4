//! Applies `on_truncate`.

use bytes::Bytes;

use super::flow::Flow;
use super::input::Input;
use super::setup::Setup;
use crate::config::plan::NodeId;
use crate::config::spec::{OnTruncate, Source};
use crate::model::Origin;
use crate::model::counts::Dropped;
use crate::model::key_scan::{Cursor, KeyScan};

/// The event that says that a table has lost all its rows.
pub struct Truncate<'a> {
    pub source: &'a Source,
    pub offset: i64,
    pub table: &'a [u8],
}

impl Truncate<'_> {
    /// An error gives the searches whose keys must be deleted first.
    #[cold]
    pub fn apply(&self, setup: &Setup, input: &mut Input, flow: &mut Flow) -> Result<(), Vec<KeyScan>> {
        let (entry, name) = (input.entry(), self.source.name);
        let origin = Origin { task: flow.task(), offset: Some(self.offset) };
        let what = format!("the table {:.100} was truncated", String::from_utf8_lossy(self.table));
        // By the time of a replay, newer rows have been written.
        let is_replayed = self.offset < input.position().0;
        match self.source.on_truncate.filter(|_| !is_replayed).unwrap_or_default() {
            OnTruncate::Warn => {
                flow.stages[entry].counts.drop(Dropped::Truncate);
                let text = format!(
                    "{what} (source {name}, {origin}), and what was written for its rows is still there. Delete that \
                     by hand; `on_truncate: delete` removes such keys by itself"
                );
                flow.warnings.replace(("truncate", entry), text);
            }
            OnTruncate::Exit => {
                let error = format!(
                    "{what}; delete what was written for its rows, then set `on_truncate: warn` to go on"
                );
                flow.failures.stop_at(name, origin, error, "on_truncate");
            }
            OnTruncate::Delete if input.changes.take_cleared() => {}
            OnTruncate::Delete => return Err(self.scans(setup, entry, origin)),
        }
        flow.stages[entry].counts.input += 1;
        Ok(())
    }

    fn scans(&self, setup: &Setup, entry: NodeId, origin: Origin) -> Vec<KeyScan> {
        let scan = |sink: NodeId| {
            let pattern =
                setup.plan.nodes[sink].sink()?.record_key()?.pattern(&origin.task.topic, self.table);
            Some(KeyScan { sink, pattern, cursor: Cursor::default() })
        };
        setup.plan.local_nodes(entry).into_iter().filter_map(scan).collect()
    }
}

/// Adds to the batch the deletion of keys that a sink has written.
pub fn delete_keys(setup: &Setup, flow: &mut Flow, sink: NodeId, keys: &[Bytes], offset: i64) {
    let origin = Origin { task: flow.task(), offset: Some(offset) };
    for key in keys {
        let author = flow.batch.effects.author(setup.plan.nodes[sink].name, origin);
        let commands = flow.batch.effects.parts[flow.stages[sink].part].writes.commands();
        commands.begin(b"DEL", author, false);
        commands.word(key);
        commands.keep().expect("a DEL of one key is within the limit on arguments");
    }
    flow.stages[sink].counts.output += keys.len() as u64;
}
