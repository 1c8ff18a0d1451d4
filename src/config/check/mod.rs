//! Checks what the types alone cannot, and builds the [`Plan`].

mod commands;
mod connections;
mod outputs;
mod sinks;
mod sources;
mod stages;
mod wiring;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::plan::{Kind, Node, OnRepeat, Plan, Script};
use super::spec::scalars::Count;
use super::spec::{OnLoss, Pipeline};
use super::table_file;
use super::text::{Report, suggest, tree};
use crate::model::Name;
use crate::model::mistake::Mistake;
use crate::model::units::show_duration;

/// The checks that need the libraries which `config` does not import.
pub struct Checkers {
    pub script: fn(&Script) -> Result<(), ScriptFault>,
    pub kafka_property: fn(&str, &str) -> Result<(), String>,
}

pub struct ScriptFault {
    /// The line, if the fault is in the script itself and not in a file that it requires.
    pub line: Option<usize>,
    pub message: String,
}

/// What the checks share.
struct Check<'a> {
    checkers: &'a Checkers,
    report: &'a mut Report,
    connections: Vec<Name>,
    /// Connections that were declared but could not be read.
    declared: &'a BTreeSet<String>,
    files: Vec<PathBuf>,
}

/// Every name that the file gives, so that a reference to a broken item is not a second problem.
pub fn declared_names(tree: &tree::Node) -> BTreeSet<String> {
    let items = ["sources", "stages"].into_iter().flat_map(|list| tree.at(list).items());
    let connections = tree.get("redis").into_iter().flat_map(tree::Node::entries).map(|entry| &*entry.key);
    items.filter_map(|item| item.get("name")?.text()).chain(connections).map(String::from).collect()
}

pub fn plan(
    mut spec: Pipeline,
    tree: &tree::Node,
    declared: &BTreeSet<String>,
    checkers: &Checkers,
    report: &mut Report,
) -> Option<Plan> {
    let connections = spec.redis.0.iter().map(|(name, _)| *name).collect();
    let mut check = Check { checkers, report, connections, declared, files: Vec::new() };
    check.kafka(&mut spec.kafka, tree.at("kafka"));
    check.redis(&mut spec.redis, tree.at("redis"));
    check.tables(&spec, tree.at("tables"));
    check.tests(&spec, tree.at("tests"));
    let home = spec.checkpoint.redis.map_or(check.connections.first().copied(), |name| {
        check.connection(Some(name), tree.at("checkpoint"))
    });
    let wired = check.wire(&mut spec, tree)?;
    check.deadlines(&spec, &wired);
    let nodes: Vec<_> = wired.into_iter().map(|(node, _)| node).collect();
    let adds_up = |node: &Node| {
        node.keying.is_some() || node.sink().is_some_and(|sink| sink.on_repeat() == OnRepeat::AddsUp)
    };
    let on_loss = if nodes.iter().any(adds_up) { OnLoss::Exit } else { OnLoss::Resume };
    let on_loss = *spec.checkpoint.on_loss.get_or_insert(on_loss);
    spec.checkpoint.redis = Some(home?);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    if spec.runtime.workers.get_or_insert(Count(cores)).0 > 1024 {
        check.report.blame(tree.at("runtime").at("workers"), "more than 1024 workers is refused");
    }
    let secrets = check.report.secrets.clone();
    let warnings = outputs::never_emitted(&nodes);
    Some(Plan {
        spec,
        nodes,
        home: home?,
        on_loss,
        files: check.files,
        printed: String::new(),
        secrets,
        warnings,
    })
}

impl Check<'_> {
    /// Resolves the `redis:` key of the item at `at`.
    fn connection(&mut self, name: Option<Name>, at: &tree::Node) -> Option<Name> {
        let names = || self.connections.iter().map(|name| name.as_str());
        let problem = match name {
            Some(name) if self.connections.contains(&name) => return Some(name),
            Some(name) if self.declared.contains(&*name) && !self.report.is_clean() => return None,
            Some(name) => {
                Mistake::new(format!("no Redis connection is named `{name}`")).hint(suggest(&name, names()))
            }
            None if self.connections.len() <= 1 => return self.connections.first().copied(),
            None => Mistake::new("say which connection to use")
                .hint(format!("add `redis:` with one of {}", names().collect::<Vec<_>>().join(", "))),
        };
        self.report.blame(at.at("redis"), problem);
        None
    }

    /// Reports unless exactly one of the keys is given.
    fn exactly_one(&mut self, at: &tree::Node, keys: &[&str]) -> Option<()> {
        let is_given = |key: &&&str| at.get(key).is_some_and(|node| !matches!(node.value, tree::Value::Null));
        let choices = keys.iter().map(|key| format!("`{key}`")).collect::<Vec<_>>().join(", ");
        match keys.iter().filter(is_given).collect::<Vec<_>>()[..] {
            [_] => return Some(()),
            [] => self.report.blame(at, format!("one of {choices} is required here")),
            [first, second, ..] => {
                self.report.at(
                    &at.at(second).place,
                    Mistake::new(format!("`{first}` and `{second}` exclude each other"))
                        .hint(format!("give one of {choices}")),
                );
            }
        }
        None
    }

    fn tables(&mut self, spec: &Pipeline, at: &tree::Node) {
        for (name, table) in &spec.tables {
            let at = at.at(name);
            self.exactly_one(at, &["topic", "file"]);
            let key = table.key.as_ref().map(|key| &*key.0);
            match &table.file {
                // A pipe or a device could block, so only the start reads it, under its deadline.
                Some(file)
                    if !at.pruned
                        && file.0.metadata().ok().is_none_or(|found| found.is_file() || found.is_dir()) =>
                {
                    if let Err(why) = table_file::read(&file.0, key) {
                        self.report.blame(at.at("file"), why);
                    }
                }
                None if key.is_some() => self.report.blame(
                    at.at("key"),
                    Mistake::new("a topic's rows are found by their Kafka key").hint("remove `key`"),
                ),
                _ => {}
            }
        }
    }

    fn tests(&mut self, spec: &Pipeline, at: &tree::Node) {
        for (index, test) in spec.tests.iter().enumerate() {
            let at = at.nth(index);
            for name in test.tables.keys().filter(|name| !spec.tables.contains_key(name)) {
                let hint = suggest(name, spec.tables.keys().map(|name| name.as_str()));
                self.report.blame(
                    at.at("tables").at(name),
                    Mistake::new(format!("no table is named `{name}`")).hint(hint),
                );
            }
            for (index, step) in test.steps.iter().enumerate() {
                let at = at.at("steps").nth(index);
                if step.tombstone || at.get("tombstone").is_none() {
                    self.exactly_one(at, &["send", "raw", "tombstone", "advance"]);
                } else {
                    self.report.blame(
                        at.at("tombstone"),
                        Mistake::new("`tombstone` can only be true").hint("otherwise leave it out"),
                    );
                }
                let sources = || spec.sources.iter().map(|source| source.name.as_str());
                if let Some(name) = step.source.filter(|name| !sources().any(|known| known == &**name)) {
                    self.report.blame(
                        at.at("source"),
                        Mistake::new(format!("no source is named `{name}`")).hint(suggest(&name, sources())),
                    );
                }
            }
        }
    }

    /// A record that waits its full time at every step must still be committed by the deadline.
    fn deadlines(&mut self, spec: &Pipeline, nodes: &[(Node, &tree::Node)]) {
        let mut longest: Vec<(Duration, Vec<String>)> = Vec::new();
        for (node, at) in nodes {
            let before = node.inputs.iter().map(|input| &longest[input.node]).max_by_key(|(total, _)| *total);
            let (mut total, mut steps) = before.cloned().unwrap_or_default();
            let mut add = |what: &str, time: Duration| {
                total += time;
                steps.push(format!("{what} {}", show_duration(time)));
            };
            let pool_timeout = match &node.kind {
                Kind::Sink(sink) => sink.pool_timeout(spec),
                Kind::Lookup(lookup) => lookup.kind.pool_timeout(spec),
                Kind::Source(_) | Kind::Lua { .. } | Kind::Window(_) => None,
            };
            if let Some(timeout) = pool_timeout {
                add("pool.acquire_timeout", timeout);
            }
            if node.source().is_none() {
                add(&node.name, node.timeout);
            }
            let deadline = spec.checkpoint.deadline;
            if node.is_sink() && total > deadline.0 {
                let message = Mistake::new(format!(
                    "the timeouts up to `{}` add up to {}, more than checkpoint.deadline ({deadline})",
                    node.name,
                    show_duration(total)
                ))
                .hint(format!("raise the deadline, or lower one of: {}", steps.join(" + ")));
                self.report.blame(at.at("timeout"), message);
            }
            longest.push((total, steps));
        }
    }
}
