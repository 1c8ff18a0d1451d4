//! A job in which every lost, repeated or reordered write shows, and the check of its totals.

use std::sync::atomic::{AtomicI64, Ordering};

use crate::support::*;

const USERS: i64 = 12;

/// The keys fall in many Cluster slots, except that all of `{hot}:*` share one.
const JOB: &str = r#"
    sources: [{name: events, topic: "${TOPIC}"}]
    sinks:
      - name: tally
        redis: main
        timeout: 2s
        commands:
          - [INCRBY, "total:{{ user }}", "{{ n }}"]
          - [RPUSH, "seen:{{ user }}", "{{ n }}"]
          - [INCR, "{hot}:{{ user }}"]
          - [INCR, applied]
"#;

/// Records are numbered from 0, and record `n` belongs to the user `n % USERS`.
pub struct Tally {
    pub topic: Topic,
    sent: AtomicI64,
}

impl Tally {
    /// On a new topic of three partitions.
    pub fn new() -> Tally {
        Tally { topic: Kafka::shared().topic(3), sent: AtomicI64::new(0) }
    }

    /// The job, with more top-level `sections`. Its sink `tally` writes to the connection `main`.
    pub fn pipeline(&self, sections: &str) -> Pipeline {
        Pipeline::new(&(dedent(sections) + &dedent(JOB))).topic(&self.topic)
    }

    /// The job with its checkpoints and its writes on `store`.
    pub fn at_home(&self, store: &impl Store) -> Pipeline {
        self.pipeline("").redis(&store.url())
    }

    /// The job with its checkpoints on `home` and its writes at `url`, whose connection has these `options`.
    pub fn away(&self, home: &impl Store, url: &str, options: &str) -> Pipeline {
        let home = home.url();
        self.pipeline(&format!(
            r#"
            redis:
              home: {{url: "{home}"}}
              main: {{url: "{url}", {options}}}
            checkpoint: {{redis: home}}
            "#
        ))
    }

    pub fn sent(&self) -> i64 {
        self.sent.load(Ordering::SeqCst)
    }

    pub fn send(&self, count: i64) {
        let first = self.sent.fetch_add(count, Ordering::SeqCst);
        self.topic.send_all((first..first + count).map(|n| {
            let user = n % USERS;
            Record::json(json!({"user": user, "n": n})).partition((user % 3) as i32)
        }));
    }

    /// Keeps sending records for as long as `scenario` runs.
    pub fn under_load(&self, scenario: impl FnOnce() + Send) {
        under_load(|| self.send(2 * USERS), scenario);
    }

    /// Starts the job and kills it while it writes, several times over.
    pub fn crash_repeatedly(&self, pipeline: &Pipeline, store: &(impl Store + Sync)) {
        self.under_load(|| {
            for _ in 0..4 {
                let etl = pipeline.start();
                wait_for_progress(&etl, store);
                etl.kill();
            }
        });
    }

    /// Waits until `store` holds exactly what was sent.
    #[track_caller]
    pub fn wait_until_exact(&self, etl: &Etl, store: &impl Store) {
        etl.wait_eq("the first difference", None::<String>, || self.difference(store));
    }

    /// Likewise, then stops the process and checks that nothing was repeated on its way out.
    #[track_caller]
    pub fn finish(&self, etl: Etl, store: &impl Store) -> Outcome {
        self.wait_until_exact(&etl, store);
        let outcome = etl.stop();
        self.assert_exact(store);
        outcome
    }

    #[track_caller]
    pub fn assert_exact(&self, store: &impl Store) {
        assert_eq!(self.difference(store), None);
    }

    /// Each user's list, and the numbers that belong in it.
    pub fn lists(&self) -> impl Iterator<Item = (String, Vec<i64>)> {
        (0..USERS).map(|user| (format!("seen:{user}"), (user..self.sent()).step_by(USERS as usize).collect()))
    }

    fn difference(&self, store: &impl Store) -> Option<String> {
        let counter = |key: &str, expected: i64| {
            let found = store.number(key);
            (found != expected).then(|| format!("{key} is {found}, not {expected}"))
        };
        let of_user = |(user, (key, expected)): (usize, (String, Vec<i64>))| {
            store
                .list_difference(&key, &expected)
                .or_else(|| counter(&format!("total:{user}"), expected.iter().sum()))
                .or_else(|| counter(&format!("{{hot}}:{user}"), expected.len() as i64))
        };
        counter("applied", self.sent()).or_else(|| self.lists().enumerate().find_map(of_user))
    }
}

/// Waits until the job, which is under load, has applied more records.
#[track_caller]
pub fn wait_for_progress(etl: &Etl, store: &impl Store) {
    let before = store.number("applied");
    etl.wait_until("more records to be applied", || store.number("applied") > before + 4 * USERS);
}
