//! The processes that run the job, and the first promise: there is progress, or a stall is named.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::job::{Job, TASKS};
use crate::support::*;

/// The longest time with neither progress nor a stall. It holds a session timeout, a rebalance and a
/// restore, on a machine that runs three of these at once.
const SILENCE: Duration = secs(20);

pub struct Fleet<'a> {
    job: &'a Job<'a>,
    pub processes: Vec<Etl>,
    /// Those named by processes that have ended.
    earlier_stalls: usize,
}

impl<'a> Fleet<'a> {
    /// Returns once records flow along every path.
    pub fn start(job: &'a Job<'a>, count: usize) -> Fleet<'a> {
        let processes: Vec<Etl> = (0..count).map(|_| job.pipeline.start()).collect();
        processes.iter().for_each(|etl| etl.wait_for_state("running"));
        let fleet = Fleet { job, processes, earlier_stalls: 0 };
        fleet.recovers();
        fleet
    }

    /// Ends a process by `end`, which gives its log, and starts another.
    pub fn replace(&mut self, index: usize, end: impl FnOnce(Etl) -> String) {
        self.earlier_stalls += end(self.processes.swap_remove(index)).matches("stalled:").count();
        let etl = self.job.pipeline.start();
        etl.wait_until("the new process to join", || etl.status()["state"] != "starting");
        self.processes.push(etl);
    }

    /// Waits until the others have taken all tasks from the process at `index`.
    pub fn wait_for_takeover_from(&self, index: usize) {
        eventually("the other processes to have every task", PATIENCE, || {
            let others = self.processes.iter().enumerate().filter(|(other, _)| *other != index);
            others.flat_map(|(_, etl)| etl.tasks()).collect::<BTreeSet<_>>().len() == TASKS
        });
    }

    /// Has every process reload, and waits until each has.
    pub fn reload(&self) {
        let reloads = |etl: &Etl| log_lines(etl, "reloaded").len();
        let before: Vec<usize> = self.processes.iter().map(reloads).collect();
        self.processes.iter().for_each(|etl| etl.signal(Signal::Hangup));
        for (etl, before) in self.processes.iter().zip(before) {
            etl.wait_until("the reload", || reloads(etl) > before);
        }
    }

    /// A fault is in place: some process must name `cause` as what it waits on.
    pub fn names(&self, cause: &str) {
        eventually(&format!("a stall that names {cause}"), SILENCE, || {
            self.stalls()
                .iter()
                .any(|stall| stall["waiting_on"].as_str().is_some_and(|on| on.contains(cause)))
        });
    }

    /// The fault is over: all that was sent so far must get through, and no stall may remain.
    pub fn recovers(&self) {
        let (start, goal) = (Instant::now(), self.job.sent().max(1));
        let (mut reached, mut heard) = (0, start);
        eventually("the pipeline to recover", 3 * PATIENCE, || {
            let (progress, stalls) = (self.job.progress(), self.stalls());
            // Only the slowest path counts, so that the others cannot hide it.
            let slowest = progress.into_iter().min().unwrap_or(0);
            if slowest > reached || !stalls.is_empty() {
                (reached, heard) = (reached.max(slowest), Instant::now());
            }
            assert!(heard.elapsed() < SILENCE, "a silent stall at {progress:?} of {goal}: {}", self.tasks());
            assert!(start.elapsed() < 2 * PATIENCE, "still at {progress:?} of {goal}, with {stalls:?}");
            slowest >= goal && stalls.is_empty()
        });
    }

    /// The load has ended. Stops each process cleanly, has a last run close what is open, and gives
    /// the number of stalls that were ever named.
    pub fn stop(self) -> usize {
        eventually("every record to be counted", PATIENCE, || self.job.progress()[0] >= self.job.sent());
        self.processes.iter().for_each(|etl| etl.signal(Signal::Term));
        let logs = self.processes.into_iter().map(|etl| etl.finish().success().stderr);
        let stalls: usize = logs.map(|log| log.matches("stalled:").count()).sum();
        self.job.pipeline.command("run", &["--until-end", "--close-windows"]).success();
        self.earlier_stalls + stalls
    }

    /// Fails if a process has ended by itself.
    fn stalls(&self) -> Vec<Value> {
        self.processes.iter().flat_map(Etl::stalls).collect()
    }

    fn tasks(&self) -> Value {
        self.processes.iter().map(|etl| etl.status()["tasks"].take()).collect()
    }
}
