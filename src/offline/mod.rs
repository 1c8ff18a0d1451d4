//! `etl test` and `etl preview`: the engine of `etl run`, on a virtual clock and with no server.

mod answers;
mod driver;
mod expect;
pub mod preview;
mod sample;
mod stored;
mod test;

#[cfg(test)]
mod scenarios;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

#[cfg(test)]
pub use driver::{Log, Sent};
pub use test::run_test;

use crate::config::{Plan, table_file};
use crate::engine::Setup;
use crate::model::Name;
use crate::model::table::{Rows, Tables};
use crate::schema::RecordType;
use crate::script::{self, Pulse};

/// Makes fresh VMs. `given` has the rows of some tables; the others are read from their files, or empty.
pub fn setup(
    plan: &Arc<Plan>,
    pulse: &Arc<Pulse>,
    mut given: impl FnMut(Name) -> Option<Rows>,
) -> Result<Rc<Setup>, String> {
    let mut tables = Tables::new();
    for (name, table) in &plan.spec.tables {
        let rows = match (given(*name), &table.file) {
            (None, Some(file)) => table_file::read(&file.0, table.key.as_ref().map(|key| &*key.0))?,
            (rows, _) => rows.unwrap_or_default(),
        };
        tables.insert(*name, Arc::new(rows.into()));
    }
    let scripts = script::start(plan, &tables, pulse).map_err(|error| error.to_string())?;
    let subjects = plan.subjects().map(|(_, subject)| (subject.clone(), RecordType::stand_in())).collect();
    Ok(Setup::new(plan.clone(), scripts, subjects, || 0))
}

/// Calls `give_up` from another thread if a script on this one cannot be interrupted.
pub fn guarded_pulse(startup: Duration, give_up: fn(String)) -> Arc<Pulse> {
    const TICK: Duration = Duration::from_millis(250);
    let pulse = Arc::<Pulse>::default();
    let watched = Arc::downgrade(&pulse);
    std::thread::spawn(move || {
        let mut watcher = script::PulseWatcher::default();
        while let Some(seen) = watched.upgrade().map(|pulse| watcher.look(&pulse, TICK)) {
            seen.and_then(|(busy, silent)| busy.verdict(silent, startup)).into_iter().for_each(give_up);
            std::thread::sleep(TICK);
        }
    });
    pulse
}
