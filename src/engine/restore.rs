//! Puts a task's stored state back into a new engine.

use super::{Engine, Input, State};
use crate::config::plan::NodeId;
use crate::model::checkpoint::{self, CLOCK_FIELD, Rest};
use crate::model::{EventTime, NextOffset, wire};

impl Engine {
    /// Takes one field of the task's hash, in any order. Fields that are not state are passed over.
    pub fn restore(&mut self, field: &[u8], value: &[u8]) -> wire::Result<()> {
        let Some((stage, rest)) = checkpoint::split_field(field) else { return Ok(()) };
        let reader = &mut checkpoint::open(field, value)?;
        if field == CLOCK_FIELD {
            return match &mut self.input {
                Input::Source(clock) => clock.read(reader),
                Input::Rekeyed(receiver) => receiver.read(reader, self.now),
            };
        }
        let id = self.keyed.iter().find(|id| self.setup.plan.nodes[**id].name.as_bytes() == stage);
        match id.map(|id| &mut self.slots[*id].state) {
            Some(State::Keyed(keyed)) => keyed.read(rest, reader, &mut self.changes),
            Some(State::Window(windows)) => windows.read(rest, reader),
            _ => {
                let stage = String::from_utf8_lossy(stage);
                self.warnings.add(("unused state", self.entry), || {
                    format!(
                        "Redis still holds state for `{stage}`, which is no longer a keyed stage there; \
                     `etl reset --stage {stage}` frees it"
                    )
                });
                Ok(())
            }
        }
    }

    /// Leaves out the windows of a stage that start before `time`, since a reset went back only that far.
    pub fn skip_windows_before(&mut self, stage: NodeId, time: EventTime) {
        if let State::Window(windows) = &mut self.slots[stage].state {
            windows.skip_windows_before(time);
        }
    }

    /// Ends the restore. What is due under the stored watermark is the engine's first work.
    pub fn resume_at(&mut self, position: NextOffset, rest: Rest) {
        for id in &self.keyed {
            if let State::Window(windows) = &mut self.slots[*id].state {
                windows.finish_reading();
            }
        }
        self.position = position;
        self.last_cut.position = position;
        self.last_cut.rest = rest;
        self.last_cut.clock = self.clock();
    }
}
