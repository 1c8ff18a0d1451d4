//! What going back to a time means for a pipeline's windows, and which of its results cannot be made whole.

use std::collections::BTreeMap;

use crate::config::Plan;
use crate::config::plan::{Kind, Node, NodeId, Shape};
use crate::config::spec::Clock;
use crate::engine::window_start;
use crate::model::Name;
use crate::model::time::millis;

/// Where to read from, so that every window which holds a given time or a later one is whole.
pub struct Rewind {
    /// For each source, the Kafka timestamp to start at.
    pub sources: BTreeMap<NodeId, i64>,
    /// For each window stage, where the first such window starts. Earlier ones would be partial.
    pub windows: BTreeMap<Name, i64>,
}

/// Whether all of a stage's results follow from the records in a span of event time.
pub fn has_fixed_windows(node: &Node) -> bool {
    let is_event_time = node.keying.as_ref().is_some_and(|keying| keying.clock == Clock::Event);
    is_event_time
        && matches!(&node.kind, Kind::Window(window) if !matches!(window.shape, Shape::Session { .. }))
}

pub fn to(plan: &Plan, time: i64) -> Rewind {
    let mut rewind = Rewind { sources: BTreeMap::new(), windows: BTreeMap::new() };
    // By node: the event time from which it needs all of its input. Readers come later in the plan.
    let mut needs = vec![time; plan.nodes.len()];
    for (id, node) in plan.nodes.iter().enumerate().rev() {
        needs[id] = node.readers().map(|reader| needs[reader]).fold(time, i64::min);
        if let Kind::Window(window) = &node.kind
            && let Some(start) = window_start(window, needs[id]).filter(|_| has_fixed_windows(node))
        {
            needs[id] = start;
            rewind.windows.insert(node.name, start);
        }
        if let Some(source) = node.source() {
            // A record's own time may be ahead of its place in the log.
            let feeds_windows = plan.downstream(id).into_iter().any(|id| has_fixed_windows(&plan.nodes[id]));
            let own_time = source.event_time.as_ref().filter(|spec| spec.field.is_some() && feeds_windows);
            rewind.sources.insert(id, needs[id] - own_time.map_or(0, |spec| millis(spec.out_of_order.0)));
        }
    }
    rewind
}

/// Each sink behind a stage that `loses_history`, with the first such stage.
pub fn sinks_behind(plan: &Plan, loses_history: impl Fn(NodeId) -> bool) -> BTreeMap<Name, Name> {
    let mut sinks = BTreeMap::new();
    for stage in (0..plan.nodes.len()).filter(|id| plan.nodes[*id].keying.is_some() && loses_history(*id)) {
        for sink in plan.downstream(stage).into_iter().map(|id| &plan.nodes[id]).filter(|node| node.is_sink())
        {
            sinks.entry(sink.name).or_insert(plan.nodes[stage].name);
        }
    }
    sinks
}
