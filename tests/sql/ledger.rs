//! A job in which every lost, repeated or reordered row shows, and the check of its tables.

use std::sync::atomic::{AtomicI64, Ordering};

use super::Rig;
use crate::support::*;

const USERS: i64 = 12;

/// `log` has no key, so that a repeat is stored and not refused.
const SCHEMA: &str = "
    create table log (n bigint not null);
    create table totals (who int primary key, total bigint not null, latest bigint not null)";

const JOB: &str = r#"
    sinks:
      - {name: log, timeout: "${TIMEOUT:-2s}", insert: {table: log, columns: {n: "{{ n }}"}}}
      - name: totals
        timeout: "${TIMEOUT:-2s}"
        upsert:
          table: totals
          key: who
          columns: {who: "{{ who }}", total: "{{ n }}", latest: "{{ n }}"}
          add: [total]
"#;

/// Records are numbered from 0, and record `n` belongs to the user `n % USERS`.
pub struct Ledger {
    pub rig: Rig,
    partitions: i64,
    sent: AtomicI64,
}

impl Ledger {
    pub fn new(kind: SqlKind, partitions: i32) -> Ledger {
        let (database, redis, topic) =
            (kind.start(SCHEMA), Redis::start(), Kafka::shared().topic(partitions));
        Ledger { rig: Rig { database, redis, topic }, partitions: partitions.into(), sent: AtomicI64::new(0) }
    }

    /// The job, with more top-level `sections`.
    pub fn pipeline(&self, sections: &str) -> Pipeline {
        self.rig.pipeline(&(dedent(sections) + &dedent(JOB))).short_session()
    }

    pub fn send(&self, count: i64) {
        let first = self.sent.fetch_add(count, Ordering::SeqCst);
        self.rig.topic.send_all((first..first + count).map(|n| {
            Record::json(json!({"who": n % USERS, "n": n})).partition((n % USERS % self.partitions) as i32)
        }));
    }

    /// Keeps sending records for as long as `scenario` runs.
    pub fn under_load<T: Send>(&self, scenario: impl FnOnce() -> T + Send) -> T {
        let load = || {
            self.send(2 * USERS);
            std::thread::sleep(millis(10));
        };
        under_load(load, scenario)
    }

    pub fn logged(&self) -> i64 {
        self.rig.database.number("select count(*) from log")
    }

    /// Waits until the job, which is under load, has written more rows.
    #[track_caller]
    pub fn wait_for_progress(&self, etl: &Etl) {
        let before = self.logged();
        etl.wait_until("more rows", || self.logged() > before + 4 * USERS);
    }

    /// Waits until all that was sent is written, stops the process, and checks that nothing is there twice.
    #[track_caller]
    pub fn finish(&self, etl: Etl) -> Outcome {
        let sent = self.sent.load(Ordering::SeqCst);
        etl.wait_until("every row", || self.rig.database.number("select count(distinct n) from log") == sent);
        let outcome = etl.stop();
        assert_eq!(self.logged(), sent);
        let total = |who: i64| {
            let own: Vec<i64> = (who..sent).step_by(USERS as usize).collect();
            Some(format!("{who}|{}|{}", own.iter().sum::<i64>(), own.last()?))
        };
        let totals = self.rig.database.rows("select who, total, latest from totals order by who");
        assert_eq!(totals, (0..USERS).filter_map(total).collect::<Vec<_>>());
        outcome
    }
}
