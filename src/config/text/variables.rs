//! Expands `${VAR}`, `${VAR:-default}`, `${VAR:?message}` and `$${` in a parsed tree's values.

use std::ops::Range;

use super::keys::SpecialKeys;
use super::problem::Report;
use super::tree::{Node, Value};
use crate::model::mistake::Mistake;

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A value that cannot be expanded is reported and removed.
pub fn expand_tree(tree: &mut Node, keys: &SpecialKeys, lookup: Lookup, report: &mut Report) {
    expand_node(tree, "", keys, lookup, report);
}

/// Gives whether the node is to be kept.
fn expand_node(node: &mut Node, key: &str, keys: &SpecialKeys, lookup: Lookup, report: &mut Report) -> bool {
    let mut pruned = false;
    let mut visit = |child: &mut Node, key: &str, report: &mut Report| {
        let kept = expand_node(child, key, keys, lookup, report);
        pruned |= !kept || child.pruned;
        kept
    };
    match &mut node.value {
        Value::Null => {}
        Value::Scalar { text, .. } => match expand(text, lookup) {
            Ok((expanded, filled)) => {
                *text = expanded;
                if node.outside.is_empty() {
                    node.outside = filled;
                } else {
                    node.mark_as_outside();
                }
            }
            Err(why) => {
                report.at(&node.place, why);
                return false;
            }
        },
        Value::List(items) => items.retain_mut(|item| visit(item, "", report)),
        Value::Map(entries) => entries.retain_mut(|entry| {
            let is_code = [key, &entry.key] == keys.code;
            is_code || visit(&mut entry.node, &entry.key, report)
        }),
    }
    node.pruned |= pruned;
    true
}

/// Also gives the parts of the result that variables filled. What a variable holds is never expanded again.
fn expand(text: &str, lookup: Lookup) -> Result<(String, Vec<Range<usize>>), Mistake> {
    let (mut out, mut filled) = (String::new(), Vec::new());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            out.extend([before, "${"]);
            rest = after;
            continue;
        }
        let end = closing_brace(after)
            .ok_or(Mistake::new("a `${` is not closed").hint("write `$${` for those two characters"))?;
        let start = out.len() + before.len();
        out.extend([before, &variable(&after[..end], lookup)?]);
        filled.push(start..out.len());
        rest = &after[end + 1..];
    }
    Ok((out + rest, filled))
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    text.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        !(0..=16).contains(&depth)
    })
    .filter(|_| depth < 0)
}

fn variable(inside: &str, lookup: Lookup) -> Result<String, Mistake> {
    let end = inside.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(inside.len());
    let (name, form) = inside.split_at(end);
    let value = lookup(name);
    // As in a shell, the forms with a colon take an empty variable for an unset one.
    let filled = value.clone().filter(|value| !value.is_empty());
    match form.split_at_checked(2) {
        _ if name.is_empty() => Err("a variable's name is missing after `${`".into()),
        _ if form.is_empty() => value.ok_or_else(|| {
            Mistake::new(format!("the variable {name} is not set"))
                .hint(format!("set it, or give a default: ${{{name}:-default}}"))
        }),
        Some((":-", default)) => filled.map_or_else(|| Ok(expand(default, lookup)?.0), Ok),
        Some((":?", message)) => {
            filled.ok_or_else(|| format!("the variable {name} is not set: {message}").into())
        }
        _ => Err(Mistake::new("this variable is malformed")
            .hint("write ${NAME}, ${NAME:-default} or ${NAME:?message}")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Mistake;

    fn expand(text: &str) -> Result<String, Mistake> {
        super::expand(text, &|name| match name {
            "A" => Some("${B}".into()),
            "EMPTY" => Some(String::new()),
            _ => None,
        })
        .map(|(text, _)| text)
    }

    #[test]
    fn each_form_expands_once() {
        assert_eq!(
            expand("a$b ${A} $${A} ${B:-x${A}} ${EMPTY:-y}${EMPTY}").unwrap(),
            "a$b ${B} ${A} x${B} y"
        );
        assert_eq!(expand("${B:?ask ops}").unwrap_err().message, "the variable B is not set: ask ops");
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn fuzzed_text_is_unchanged_without_a_variable_and_when_escaped(text in r"(\$\{|[${}:?é AB-]){0,16}") {
            let expanded = expand(&text);
            if !text.contains("${") {
                prop_assert_eq!(expanded, Ok(text));
            } else if !text.contains("$${") {
                prop_assert_eq!(expand(&text.replace("${", "$${")), Ok(text));
            }
        }
    }
}
