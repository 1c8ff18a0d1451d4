//! Refuses `on_truncate: delete` where it could remove the wrong keys, or leave some behind.

use super::Check;
use crate::config::plan::{NodeId, Plan};
use crate::config::spec::{OnTruncate, Source};
use crate::config::text::tree;
use crate::model::mistake::Mistake;

impl Check<'_> {
    /// `places` has where each node was written.
    pub(super) fn truncates(&mut self, plan: &Plan, places: &[&tree::Node]) {
        for (id, node) in plan.nodes.iter().enumerate() {
            let Some(source) = node.source() else { continue };
            if source.on_truncate == Some(OnTruncate::Delete)
                && let Err(why) = check_deletion(plan, id, source)
            {
                self.report.blame(places[id].at("on_truncate"), why);
            }
        }
    }
}

fn check_deletion(plan: &Plan, id: NodeId, source: &Source) -> Result<(), Mistake> {
    let refuse = |why: String, remedy: &str| {
        Err(Mistake::new(format!("`on_truncate: delete` {why}"))
            .hint(format!("{remedy}, or choose warn or exit")))
    };
    let behind: Vec<_> = plan.downstream(id).into_iter().map(|id| &plan.nodes[id]).collect();
    if let Some(keyed) = behind.iter().find(|node| node.keying.is_some()) {
        return refuse(
            format!("cannot clear the state of the keyed stage `{}`", keyed.name),
            "remove that stage",
        );
    }
    if let Some(upsert) =
        behind.iter().find(|node| node.sql_sink().is_some_and(|sink| sink.destination.is_upsert()))
    {
        return refuse(format!("does not delete the rows of the sink `{}`", upsert.name), "remove that sink");
    }
    let keys: Vec<_> =
        behind.iter().filter_map(|node| Some((node.name, node.sink()?.record_key()?))).collect();
    if keys.is_empty() {
        return refuse("finds keys by a `setex` or `hset` sink, and this source has none".into(), "add one");
    }
    let sources = |sink| {
        (0..plan.nodes.len()).filter(move |id| {
            plan.nodes[*id].source().is_some()
                && plan.downstream(*id).iter().any(|id| plan.nodes[*id].name == sink)
        })
    };
    let has_one_table = source.named_topics().count() == 1;
    for (sink, key) in keys {
        if !key.has_fixed_start() {
            let why =
                format!("would remove keys that are not of the sink `{sink}`, whose key starts with a field");
            return refuse(why, "start the key with a prefix such as `customer:`");
        }
        if !(has_one_table && sources(sink).count() == 1 || key.tells_tables_apart()) {
            let why =
                format!("would remove the keys of other tables, since the sink `{sink}` writes several");
            return refuse(
                why,
                "put {{ @table }} or {{ @topic }} in its key with a colon after it, as in `{{ @table }}:{{ id }}`",
            );
        }
    }
    Ok(())
}
