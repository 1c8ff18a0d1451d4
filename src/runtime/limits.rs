//! The timeout that each request waits under.

use std::time::Duration;

use crate::config::Plan;
use crate::config::plan::Node;
use crate::status::Limit;

pub fn limit_of(node: &Node) -> Limit {
    let section = if node.is_sink() { "sinks" } else { "stages" };
    Limit::new(node.timeout, &format!("{section}.{}.timeout", node.name))
}

/// The limit on a request that serves no one sink: the shortest of theirs.
pub fn home_limit(plan: &Plan) -> Limit {
    plan.shortest_sink_timeout().map_or(Limit::new(Duration::from_secs(5), "timeout"), limit_of)
}
