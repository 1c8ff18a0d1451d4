//! Gives what a task needs to the adapter that can find it.

use super::Connections;
use crate::config::Plan;
use crate::config::plan::{Kind, LookupPlan};
use crate::runtime::limits::limit_of;
use crate::status::{CHECKPOINT, Trouble, Waits};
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
                let found = match lookup.kind {
                    LookupPlan::Redis { connection, read } => {
                        let redis = self.redis_named(connection).expect("a reload keeps the connections");
                        redis.look_up(&wait, limit, read, max_answer, &queries).await
                    }
                };
                Answer::Lookup(id, found)
            }
            Need::Schema(id) => {
                let wait = waits.begin(CHECKPOINT);
                wait.report(
                    Trouble::new(format!("the schema {id}"), "the pipeline has no registry to ask").overdue(),
                );
                std::future::pending().await
            }
        }
    }
}
