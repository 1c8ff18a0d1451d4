//! Refuses `on_unavailable: drop` where it could not keep the other sinks going.

use super::Check;
use crate::config::plan::{Plan, Server};
use crate::config::text::tree;
use crate::model::mistake::Mistake;

impl Check<'_> {
    /// `places` has where each node was written.
    pub(super) fn best_effort_sinks(&mut self, plan: &Plan, places: &[&tree::Node]) {
        for (node, at) in plan.nodes.iter().zip(places).filter(|(node, _)| node.is_best_effort) {
            let server = node.server();
            let waiting = plan
                .nodes
                .iter()
                .find(|other| !other.is_best_effort && other.server() == server && other.is_sink());
            let mistake = match (server, waiting) {
                (None, _) => Mistake::new(
                    "a `kafka` sink cannot drop its records, since its cluster is the sources' too",
                ),
                (Some(Server::Redis(name)), _) if name == plan.home => {
                    Mistake::new(format!("redis {name} holds the checkpoints, so nothing goes on without it"))
                        .hint("give this sink a connection of its own")
                }
                (_, Some(other)) => Mistake::new(format!(
                    "the sink `{}` has the same connection, and would still wait for it",
                    other.name
                ))
                .hint("set `on_unavailable: drop` on both, or give one a connection of its own"),
                _ => continue,
            };
            self.report.blame(at.at("on_unavailable"), mistake);
        }
    }
}
