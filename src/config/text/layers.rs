//! Stacks the layers of a config. Last wins: the file, overlays, `ETL__` variables, `--set`.

use std::path::{Path, PathBuf};

use config::Source;

use super::file::read_text;
use super::keys::SpecialKeys;
use super::problem::Report;
use super::suggest::suggest;
use super::tree::{Entry, Node, Place, Value};
use super::{mask, yaml};
use crate::model::mistake::Mistake;
use crate::model::secrets::STARS;

const MAX_FILE: u64 = 4 << 20;

#[derive(Clone, Debug, Default)]
pub struct Layers {
    pub overlays: Vec<PathBuf>,
    /// `path=value`
    pub sets: Vec<String>,
}

/// Gives the merged tree, and a line for each value that a later layer set.
pub fn stack(
    file: &Path,
    layers: &Layers,
    keys: &SpecialKeys,
    report: &mut Report,
) -> Option<(Node, Vec<String>)> {
    let base = read_file(file, report);
    let overlays: Vec<_> = layers.overlays.iter().map(|overlay| read_file(overlay, report)).collect();
    let mut tree = base?;
    for overlay in overlays {
        match overlay? {
            Node { value: Value::Null, .. } => {}
            overlay => merge(&mut tree, overlay),
        }
    }
    for (path, value) in environment(report) {
        let name = format!("ETL__{}", path.replace('.', "__").to_uppercase());
        set(&mut tree, &path, &value, (&name, &name), keys, report);
    }
    for assignment in &layers.sets {
        let (path, value) = assignment.split_once('=').unwrap_or(("", ""));
        set(&mut tree, path, value, ("--set", path), keys, report);
    }
    let mut overrides = Vec::new();
    list_overrides(&tree, "", report, &mut overrides);
    Some((tree, overrides))
}

fn read_file(file: &Path, report: &mut Report) -> Option<Node> {
    let text = read_text(file, MAX_FILE);
    let layer = report.add_layer(file.display().to_string(), text.clone().unwrap_or_default(), Some(file));
    match text {
        Ok(text) if layer == 0 && text.trim().is_empty() => {
            report.at_byte(
                layer,
                0,
                Mistake::new(format!("{} is empty", file.display())).hint("`etl init` writes a starter file"),
            );
            None
        }
        Ok(text) => yaml::parse(&text, layer, report),
        Err(why) => {
            report.at_byte(layer, 0, why);
            None
        }
    }
}

fn environment(report: &mut Report) -> Vec<(String, String)> {
    let source = config::Environment::with_prefix("ETL").prefix_separator("__").separator("__");
    let found = source.collect().unwrap_or_else(|error| {
        report.at_byte(0, 0, Mistake::new(format!("the ETL__ variables cannot be read: {error}")));
        config::Map::new()
    });
    let mut pairs: Vec<_> = found.into_iter().map(|(path, value)| (path, value.to_string())).collect();
    pairs.sort();
    pairs
}

fn name_of(item: &Node) -> Option<&str> {
    item.get("name")?.text()
}

/// Maps merge by key, lists of named items by name; anything else is replaced.
fn merge(base: &mut Node, over: Node) {
    match (&mut base.value, over.value) {
        (Value::Map(entries), Value::Map(more)) => {
            for entry in more {
                match entries.iter_mut().find(|old| old.key == entry.key) {
                    Some(old) => merge(&mut old.node, entry.node),
                    None => entries.push(entry),
                }
            }
        }
        (Value::List(items), Value::List(more))
            if !more.is_empty() && items.iter().chain(&more).all(|item| name_of(item).is_some()) =>
        {
            for mut item in more {
                match items.iter_mut().find(|old| name_of(old) == name_of(&item)) {
                    Some(old) => {
                        if let Value::Map(entries) = &mut item.value {
                            entries.retain(|entry| entry.key != "name");
                        }
                        merge(old, item);
                    }
                    None => items.push(item),
                }
            }
        }
        (_, value) => *base = Node { value, ..over },
    }
}

/// `name` is what problems call this layer, and `target` is the path as it was written.
fn set(
    tree: &mut Node,
    path: &str,
    value: &str,
    (name, target): (&str, &str),
    keys: &SpecialKeys,
    report: &mut Report,
) {
    let shown = if mask::may_hold_a_secret(path, value, keys) { STARS } else { value };
    let layer = report.add_layer(name.into(), format!("{target}={shown}"), None);
    let place = Place { layer, byte: 0 };
    if path.is_empty() {
        return report.at(
            &place,
            Mistake::new("this is not an assignment").hint("write it like --set checkpoint.deadline=1m"),
        );
    }
    // Only a list or a map is read as YAML, so that a password or a template needs no quoting.
    let structured = value.starts_with(['[', '{']) && !value.starts_with("{{") && !mask::is_secret_key(path);
    let node = if structured {
        yaml::parse(value, layer, report)
    } else {
        Some(Node::new(Value::Scalar { text: value.into(), bare: true }, place))
    };
    match (descend(tree, path, &place, keys), node) {
        (Ok(target), Some(mut node)) => {
            node.mark_as_outside();
            merge(target, node);
        }
        (Err(why), _) => report.at(&place, why),
        (Ok(_), None) => {}
    }
}

/// Finds or makes the node at a dotted path.
fn descend<'a>(
    mut node: &'a mut Node,
    path: &str,
    place: &Place,
    keys: &SpecialKeys,
) -> Result<&'a mut Node, Mistake> {
    // Variable names have neither case nor dashes.
    let same =
        |known: &str, step: &str| known.replace('-', "_").eq_ignore_ascii_case(&step.replace('-', "_"));
    let most_steps =
        if path.starts_with(keys.dotted_map) { keys.dotted_map.split('.').count() } else { usize::MAX };
    for step in path.splitn(most_steps, '.') {
        if matches!(node.value, Value::Null | Value::Scalar { .. }) {
            *node = Node::new(Value::Map(Vec::new()), *place);
        }
        node = match &mut node.value {
            Value::List(items) => {
                let names = || items.iter().map(name_of);
                let index = names().position(|name| name == Some(step));
                let index =
                    index.or_else(|| names().position(|name| name.is_some_and(|name| same(name, step))));
                let missing = || {
                    Mistake::new(format!("nothing here is named `{step}`"))
                        .hint(suggest(step, names().flatten()))
                };
                let index = index.ok_or_else(missing)?;
                &mut items[index]
            }
            Value::Map(entries) => {
                let index = entries.iter().position(|entry| entry.key == step);
                let index = index.or_else(|| entries.iter().position(|entry| same(&entry.key, step)));
                let index = index.unwrap_or_else(|| {
                    let node = Node::new(Value::Null, *place);
                    entries.push(Entry { key: step.into(), place: *place, node });
                    entries.len() - 1
                });
                &mut entries[index].node
            }
            _ => return Err(format!("`{step}` cannot be set here").into()),
        };
    }
    Ok(node)
}

fn list_overrides(node: &Node, path: &str, report: &Report, out: &mut Vec<String>) {
    let join = |step: &str| if path.is_empty() { step.into() } else { format!("{path}.{step}") };
    if !node.entries().is_empty() {
        node.entries().iter().for_each(|entry| list_overrides(&entry.node, &join(&entry.key), report, out));
    } else if node.place.layer > 0 {
        out.push(format!("{path} is set by {}", report.layer_name(node.place.layer)));
    } else {
        for item in node.items() {
            list_overrides(item, &join(name_of(item).unwrap_or_default()), report, out);
        }
    }
}
