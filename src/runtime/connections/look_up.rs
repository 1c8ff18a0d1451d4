//! Gives what a task needs to the adapter that can find it.

use super::Connections;
use crate::config::Plan;
use crate::config::plan::{Kind, LookupPlan, SinkPlan};
use crate::model::key_scan::Cursor;
use crate::runtime::limits::limit_of;
use crate::status::{CHECKPOINT, Waits};
use crate::task::{Answer, Need};

impl<P> Connections<P> {
    /// Waits for as long as the server is at fault.
    pub async fn answer(&self, plan: &Plan, waits: &Waits, need: Need) -> Answer {
        match need {
            Need::Lookup(id, queries) => {
                let node = &plan.nodes[id];
                let Kind::Lookup(lookup) = &node.kind else {
                    unreachable!("only a lookup stage has queries")
                };
                let (wait, limit, max_answer) =
                    (waits.begin(node.name), limit_of(node), lookup.spec.max_answer.0);
                let found = match &lookup.kind {
                    LookupPlan::Redis { connection, read } => {
                        let redis = self.redis_named(*connection).expect("a reload keeps the connections");
                        redis.look_up(&wait, limit, *read, max_answer, &queries).await
                    }
                    LookupPlan::Sql(lookup) => {
                        let sql = self.sql_named(lookup.connection).expect("a reload keeps the connections");
                        sql.look_up(&wait, limit, lookup, max_answer, &queries).await
                    }
                };
                Answer::Lookup(id, found)
            }
            Need::Schema(id) => {
                let wait = waits
                    .begin(plan.entry(waits.task.topic).map_or(CHECKPOINT, |entry| plan.nodes[entry].name));
                Answer::Schema(id, wait.persist(|| self.schema(&wait, id)).await)
            }
            Need::Keys(scan) => {
                let sink = &plan.nodes[scan.sink];
                let Some(SinkPlan::Redis { connection, .. }) = sink.sink() else {
                    unreachable!("only a Redis sink has keys")
                };
                let redis = self.redis_named(*connection).expect("a reload keeps the connections");
                if scan.cursor == Cursor::default() {
                    let pattern = String::from_utf8_lossy(&scan.pattern);
                    tracing::info!(
                        "a table in {} was truncated; sink {} is deleting {pattern}",
                        waits.task.topic,
                        sink.name
                    );
                }
                Answer::Keys(redis.scan_keys(&waits.begin(sink.name), limit_of(sink), &scan).await)
            }
        }
    }
}
