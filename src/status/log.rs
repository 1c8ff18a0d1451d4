//! Tells the log of stalls: one line when each begins, a slow reminder, and one line when it ends.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{CHECKPOINT, Stall, Status};
use crate::model::Name;
use crate::model::units::show_elapsed;

const REMINDER: Duration = Duration::from_secs(60);
/// A stall that comes back within this, as one does when its task restarts, is the same stall.
const LINGER: Duration = Duration::from_millis(300);

struct Known {
    began: Instant,
    logged: Instant,
    seen: Instant,
}

/// Tasks that wait on the same thing in the same stage share their lines.
#[derive(Default)]
pub struct StallLog {
    known: BTreeMap<(Arc<str>, Name), Known>,
}

/// The cause first, then where, then the setting that governs it.
struct Line<'a>(&'a [&'a Stall]);

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, rest @ ..] = self.0 else { return Ok(()) };
        write!(f, "{}: {} (stage {}", first.waiting_on, first.message, first.stage)?;
        self.0.iter().filter_map(|stall| stall.task).take(3).try_for_each(|task| write!(f, ", {task}"))?;
        if rest.len() > 2 {
            write!(f, " and {} more", rest.len() - 2)?;
        }
        first.setting.iter().try_for_each(|setting| write!(f, "; see {setting}"))?;
        f.write_str(")")
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Line(&[self]).fmt(f)
    }
}

impl Status {
    pub fn log_stalls(&self) {
        self.log.lock().update(self);
    }

    /// Called once all is committed, which has ended whatever stall the log still has open.
    pub fn log_stalls_ended(&self) {
        self.log_stalls();
        self.log.lock().end(|_| true);
    }
}

impl StallLog {
    fn update(&mut self, status: &Status) {
        let (mut stalls, now) = (status.stalls(), Instant::now());
        stalls.extend(std::mem::take(&mut *status.ended.lock()).into_values());
        for stall in &stalls {
            let is_same =
                |other: &&Stall| (&other.waiting_on, other.stage) == (&stall.waiting_on, stall.stage);
            let group = || stalls.iter().filter(is_same).collect::<Vec<_>>();
            // Quiet tasks that only check their checkpoints, and tasks that queue for a pool, have
            // nothing to add about a server that the log has already named.
            let cause = stall.pool_of.as_ref().unwrap_or(&stall.waiting_on);
            let is_symptom = stall.stage == CHECKPOINT || stall.pool_of.is_some();
            let key = (stall.waiting_on.clone(), stall.stage);
            let named =
                self.known.keys().find(|known| **known == key || is_symptom && known.0 == *cause).cloned();
            match named.and_then(|key| self.known.get_mut(&key)) {
                Some(known) => {
                    known.seen = now;
                    if now - known.logged >= REMINDER {
                        known.logged = now;
                        tracing::warn!(
                            "still stalled after {}: {}",
                            show_elapsed(now - known.began),
                            Line(&group())
                        );
                    }
                }
                None => {
                    let began = now.checked_sub(Duration::from_millis(stall.for_ms)).unwrap_or(now);
                    self.known.insert(key, Known { began, logged: now, seen: now });
                    status.board().stalls_begun += 1;
                    tracing::error!("stalled: {}", Line(&group()));
                }
            }
        }
        // While the process stops, a stall may end only because its task was given up.
        if status.board().phase != super::Phase::Stopping {
            self.end(|known| now - known.seen >= LINGER);
        }
    }

    fn end(&mut self, has_ended: impl Fn(&Known) -> bool) {
        self.known.extract_if(.., |_, known| has_ended(known)).for_each(|((waiting_on, stage), known)| {
            tracing::info!(
                "resumed: stage {stage} no longer waits on {waiting_on}, after {}",
                show_elapsed(known.seen - known.began)
            );
        });
    }
}
