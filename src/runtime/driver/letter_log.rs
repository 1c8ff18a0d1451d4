//! Logs each stage's first dead letter, and then one every so often.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::{Name, Origin};

const LOG_EVERY: Duration = Duration::from_secs(10);

/// By stage: when one was last logged, and how many have not been since.
#[derive(Default)]
pub struct LetterLog(Mutex<BTreeMap<Name, (Instant, u64)>>);

impl LetterLog {
    pub fn note(&self, stage: Name, origin: Origin, error: &str) {
        let mut stages = self.0.lock();
        let unlogged = match stages.get_mut(&stage) {
            Some((logged, unlogged)) if logged.elapsed() < LOG_EVERY => return *unlogged += 1,
            known => known.map_or(0, |(_, unlogged)| *unlogged),
        };
        stages.insert(stage, (Instant::now(), 0));
        drop(stages);
        let more = if unlogged > 0 {
            format!(", and {unlogged} more since the last one logged")
        } else {
            String::new()
        };
        tracing::warn!("dead letter: {error} (stage {stage}, {origin}){more}");
    }
}
