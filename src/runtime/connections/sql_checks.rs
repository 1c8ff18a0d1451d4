//! What a pipeline needs of a SQL database, which both the start and `etl doctor` check.

use crate::config::Plan;
use crate::config::plan::{Node, NodeId, SqlLookup, SqlSink};
use crate::config::spec::Delivery;
use crate::model::finding::{Finding, Severity};
use crate::runtime::limits::{home_limit, limit_of};
use crate::sql::{MARKERS, Sql};
use crate::status::{Trouble, Wait};

#[derive(Clone, Copy)]
pub enum SqlCheck<'a> {
    Markers { creates: bool },
    Sink(NodeId, &'a SqlSink),
    Lookup(&'a Node, &'a SqlLookup),
}

impl<'a> SqlCheck<'a> {
    /// `creates` tells whether a missing table of markers is to be made.
    pub fn all(plan: &'a Plan, sql: &Sql, creates: bool) -> Vec<Self> {
        let mut checks = Vec::new();
        for (id, node) in plan.nodes.iter().enumerate() {
            let lookup = node.sql_lookup().filter(|lookup| lookup.connection == sql.name);
            checks.extend(lookup.map(|lookup| Self::Lookup(node, lookup)));
            checks.extend(
                node.sql_sink().filter(|sink| sink.connection == sql.name).map(|sink| Self::Sink(id, sink)),
            );
        }
        if sql.spec.delivery == Delivery::ExactlyOnce
            && checks.iter().any(|check| matches!(check, Self::Sink(..)))
        {
            checks.push(Self::Markers { creates });
        }
        checks
    }

    pub fn about(self) -> String {
        match self {
            Self::Markers { .. } => format!("table {MARKERS}"),
            Self::Sink(_, sink) => format!("sink {}", sink.destination.sink),
            Self::Lookup(node, _) => format!("stage {}", node.name),
        }
    }

    /// Makes one attempt. What only a person can mend is a refusal.
    pub async fn run(self, plan: &Plan, sql: &Sql, wait: &Wait) -> Result<Finding, Trouble> {
        let (severity, text) = match self {
            Self::Markers { creates } if sql.check_markers(wait, home_limit(plan), creates).await? => {
                (Severity::Fine, format!("this user may keep its markers there, in sql {}", sql.name))
            }
            Self::Markers { .. } => {
                (Severity::Fine, format!("will be created in sql {} at the first start", sql.name))
            }
            Self::Lookup(node, lookup) => {
                sql.check_lookup(wait, limit_of(node), lookup).await?;
                (Severity::Fine, format!("{} has its columns, and this user may read them", lookup.table))
            }
            Self::Sink(id, SqlSink { destination, .. }) => {
                let (limit, table) = (limit_of(&plan.nodes[id]), &destination.table);
                match &sql.check_sink(wait, limit, destination, gets_deletions(plan, id)).await?[..] {
                    [] => (Severity::Fine, format!("{table} has its columns, and this user may write them")),
                    unfilled => (
                        Severity::Warning,
                        format!(
                            "{table} needs a value for {}, which this sink does not give; unless a trigger does, \
                             its rows become dead letters",
                            unfilled.join(", ")
                        ),
                    ),
                }
            }
        };
        Ok(Finding { severity, about: self.about().into(), text })
    }
}

/// Whether a source sends deletions to this sink. What a script will do cannot be known.
fn gets_deletions(plan: &Plan, sink: NodeId) -> bool {
    let deletes = |id: &NodeId| plan.nodes[*id].source().is_some_and(|source| source.makes_deletions());
    (0..plan.nodes.len()).filter(deletes).any(|source| plan.downstream(source).contains(&sink))
}
