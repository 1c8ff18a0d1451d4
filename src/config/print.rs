//! The config as `etl validate --print` shows it.

use serde_yaml::Value;

use super::spec::{Pipeline, SPECIAL_KEYS};
use super::text::{mask, tree};

/// `overrides` say which values came from a later layer.
pub fn effective(spec: &Pipeline, tree: &tree::Node, overrides: &[String]) -> String {
    let yaml = serde_yaml::to_value(spec).and_then(|mut value| {
        mask::hide_in_print(&mut value, tree, &SPECIAL_KEYS);
        drop_unset(&mut value);
        serde_yaml::to_string(&value)
    });
    let comments: String = overrides.iter().map(|line| format!("# {line}\n")).collect();
    comments + &yaml.unwrap_or_else(|error| format!("# the config cannot be shown: {error}\n"))
}

/// A script's `params` stay as they are.
fn drop_unset(value: &mut Value) {
    value.as_sequence_mut().into_iter().flatten().for_each(drop_unset);
    if let Some(map) = value.as_mapping_mut() {
        map.retain(|_, value| !value.is_null() && !value.as_mapping().is_some_and(|map| map.is_empty()));
        map.iter_mut().filter(|(key, _)| *key != "params").for_each(|(_, value)| drop_unset(value));
    }
}
