//! A tally on a home of either kind, and what an operator does to it.

use redis::{FromRedisValue, RedisResult};

use crate::stalls::tally::Tally;
use crate::support::*;

/// So that a node which is frozen, busy or starved is not also voted out of its Cluster.
pub const FORGIVING: [&str; 2] = ["--cluster-node-timeout", "60000"];

/// Has the tally written to `${TARGET_URL}`, which is not the home.
pub const WITH_TARGET: &str = r#"
    redis:
      main: {url: "${REDIS_URL}"}
      target: {url: "${TARGET_URL}"}
"#;

pub struct Job {
    pub tally: Tally,
    pub home: Home,
    pub pipeline: Pipeline,
}

impl Job {
    /// Two partitions on the shared broker.
    pub fn new(kind: HomeKind, yaml: &str) -> Job {
        Job::of(Tally::new(2), kind.start_with(&FORGIVING), yaml)
    }

    pub fn of(tally: Tally, home: Home, yaml: &str) -> Job {
        let pipeline = tally.pipeline(&home.url(), yaml).short_session();
        Job { tally, home, pipeline }
    }

    /// For [`WITH_TARGET`].
    pub fn writing_to(self, url: &str) -> Job {
        self.env("TARGET_URL", url).set("sinks.tally.redis=target")
    }

    pub fn set(self, assignment: &str) -> Job {
        Job { pipeline: self.pipeline.set(assignment), ..self }
    }

    pub fn env(self, name: &str, value: &str) -> Job {
        Job { pipeline: self.pipeline.env(name, value), ..self }
    }

    /// Changes the pipeline file.
    #[track_caller]
    pub fn edit(&self, old: &str, new: &str) {
        let text = self.pipeline.text();
        assert!(text.contains(old), "the file lacks {old:?}:\n{text}");
        self.pipeline.write(Pipeline::FILE, text.replace(old, new));
    }

    /// Starts a process that will be stopped during a stall, and so need not wait long for its last commit.
    pub fn start_doomed(&self) -> Etl {
        self.pipeline.spawn("run", &["--set", "runtime.shutdown_timeout=1s"], b"")
    }

    /// Starts a process, and sees records through it.
    #[track_caller]
    pub fn flowing(&self) -> Etl {
        let etl = self.pipeline.start();
        self.goes_on(&etl);
        etl
    }

    /// With the fault in place: records come, and are held up with `message`.
    #[track_caller]
    pub fn stalls(&self, etl: &Etl, waiting_on: &str, message: &str) -> String {
        self.tally.send(10);
        stall(etl, waiting_on, message)
    }

    /// After the remedy: the stalls end, and all records so far and some new ones are applied.
    #[track_caller]
    pub fn goes_on(&self, etl: &Etl) {
        self.goes_on_in(etl, &self.store());
    }

    #[track_caller]
    pub fn goes_on_in(&self, etl: &Etl, store: &impl Store) {
        resumes(etl);
        self.tally.pass(10, etl, store);
    }

    /// Checks that each record was applied once and in order, and that none is left as a dead letter.
    #[track_caller]
    pub fn finish(&self, etl: Etl) {
        self.finish_in(etl, &self.store());
    }

    #[track_caller]
    pub fn finish_in(&self, etl: Etl, store: &impl Store) {
        self.goes_on_in(&etl, store);
        self.tally.finish(etl, store);
        assert_eq!(self.dead_letters(), []);
    }

    pub fn dead_letters(&self) -> Vec<DeadLetter> {
        self.store().dead_letters(&self.pipeline.name)
    }

    pub fn store(&self) -> Servers<'_> {
        Servers(self.home.servers())
    }
}

/// Asks each server in turn until one answers, so it needs no redirection and outwaits a recovery.
pub struct Servers<'a>(pub &'a [Redis]);

impl Store for Servers<'_> {
    fn url(&self) -> String {
        self.0[0].url()
    }

    fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        let answer = || self.0.iter().find_map(|server| server.try_query(command).ok());
        Ok(eventually_some(&format!("an answer to {command:?}"), PATIENCE, answer))
    }
}

/// The message of a stall that the process shows now. Letter case counts, or `room` would pass for `OOM`.
pub fn shown(etl: &Etl, waiting_on: &str, message: &str) -> Option<String> {
    etl.stalls().iter().find_map(|stall| {
        let (what, text) = (stall["waiting_on"].as_str()?, stall["message"].as_str()?);
        (what.starts_with(waiting_on) && text.contains(message)).then(|| text.to_owned())
    })
}

/// Waits for such a stall.
#[track_caller]
pub fn stall(etl: &Etl, waiting_on: &str, message: &str) -> String {
    etl.wait_some(&format!("a stall on {waiting_on:?} with {message:?}"), PATIENCE, || {
        shown(etl, waiting_on, message)
    })
}

#[track_caller]
pub fn resumes(etl: &Etl) {
    etl.wait_for_state("running");
}

#[track_caller]
pub fn reload(etl: &Etl) {
    let before = log_lines(etl, "reloaded").len();
    etl.signal(Signal::Hangup);
    etl.wait_until("the reload", || log_lines(etl, "reloaded").len() > before);
}

/// Exit code 3 says that the last commit could not be confirmed, as is to be expected in a stall.
#[track_caller]
pub fn stop_stalled(etl: Etl) {
    etl.signal(Signal::Term);
    let outcome = etl.finish();
    assert!([0, 3].contains(&outcome.code), "{outcome:?}");
}
