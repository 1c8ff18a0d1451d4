//! Reads YAML, in one pass, into a tree whose nodes know where they were written.

use std::collections::{HashMap, HashSet};

use super::libyaml::{Event, Kind, Parser, SyntaxError};
use super::problem::Report;
use super::tree::{Entry, Node, Place, Value};
use crate::model::mistake::Mistake;

/// What a file may grow to once its aliases are expanded.
const MAX_EXPANDED: usize = 16 << 20;
/// What each node and key counts for, beside its text.
const NODE_BYTES: usize = 64;
const MAX_DEPTH: usize = 128;

/// Parses one layer. Syntax errors end it; duplicate keys and bad merges do not.
pub fn parse(text: &str, layer: usize, report: &mut Report) -> Option<Node> {
    let mut builder = Builder {
        parser: Parser::new(text),
        layer,
        events: Vec::new(),
        next: 0,
        anchors: HashMap::new(),
        aliases: HashMap::new(),
        size: 0,
    };
    match builder.document() {
        Ok(mut node) => {
            resolve(&mut node, report);
            Some(node)
        }
        Err(SyntaxError { message, byte }) => {
            let hint = syntax_hint(text, byte).map(String::from);
            report.at_byte(
                layer,
                byte,
                Mistake { message: format!("this is not valid YAML: {message}"), hint },
            );
            None
        }
    }
}

struct Builder<'a> {
    parser: Parser<'a>,
    layer: usize,
    /// All that the parser has given. An alias is expanded by going over its anchor's events again.
    events: Vec<Event>,
    next: usize,
    /// The latest event that has each anchor.
    anchors: HashMap<String, usize>,
    /// For an alias's event, the event that had its anchor at that point of the text.
    aliases: HashMap<usize, usize>,
    size: usize,
}

impl Builder<'_> {
    fn document(&mut self) -> Result<Node, SyntaxError> {
        let root = self.node(0)?.unwrap_or_else(|| Node::new(Value::Null, self.place(0)));
        match self.event()? {
            Event { kind: Kind::EndOfText, .. } => Ok(root),
            second => Err(refuse(second.byte, "it has more than one document")),
        }
    }

    fn place(&self, byte: usize) -> Place {
        Place { layer: self.layer, byte }
    }

    fn event(&mut self) -> Result<Event, SyntaxError> {
        if self.next == self.events.len() {
            let event = self.parser.next_event()?;
            if let Some(anchor) = &event.anchor {
                self.anchors.insert(anchor.clone(), self.next);
            }
            if let Kind::Alias(anchor) = &event.kind {
                let target = self.anchors.get(anchor).ok_or_else(|| refuse(event.byte, "unknown anchor"))?;
                self.aliases.insert(self.next, *target);
            }
            self.events.push(event);
        }
        self.next += 1;
        Ok(self.events[self.next - 1].clone())
    }

    /// Gives `None` at the end of a list, a map or the text.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, SyntaxError> {
        let Event { kind, byte, tag, .. } = self.event()?;
        let value = match kind {
            Kind::End | Kind::EndOfText => return Ok(None),
            Kind::Alias(_) => return self.alias(|builder| builder.node(depth)),
            _ if tag.as_ref().is_some_and(|tag| tag.starts_with('!')) => {
                return Err(refuse(
                    byte,
                    "expected a value without a `!tag` (put a value that starts with `!` in quotes)",
                ));
            }
            Kind::ListStart | Kind::MapStart if depth == MAX_DEPTH => {
                return Err(refuse(byte, &format!("it is nested past the limit of {MAX_DEPTH} levels")));
            }
            Kind::ListStart => self.list(depth + 1)?,
            Kind::MapStart => self.map(depth + 1)?,
            Kind::Scalar { text, plain } => scalar(text, plain, tag.as_deref()),
        };
        let node = Node::new(value, self.place(byte));
        self.grow(node.text().unwrap_or_default(), byte)?;
        Ok(Some(node))
    }

    /// Reads what the alias that was just read stands for.
    fn alias<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let after = self.next;
        self.next = self.aliases[&(after - 1)];
        let found = read(self);
        self.next = after;
        found
    }

    fn list(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        let mut items = Vec::new();
        while let Some(item) = self.node(depth)? {
            items.push(item);
        }
        Ok(Value::List(items))
    }

    fn map(&mut self, depth: usize) -> Result<Value, SyntaxError> {
        let mut entries = Vec::new();
        while let Some((key, place)) = self.key()? {
            self.grow(&key, place.byte)?;
            let node = self.node(depth)?.ok_or_else(|| refuse(place.byte, "this key has no value"))?;
            entries.push(Entry { key, place, node });
        }
        Ok(Value::Map(entries))
    }

    /// Gives `None` at the end of a map.
    fn key(&mut self) -> Result<Option<(String, Place)>, SyntaxError> {
        let Event { kind, byte, .. } = self.event()?;
        match kind {
            Kind::End | Kind::EndOfText => Ok(None),
            Kind::Alias(_) => self.alias(Self::key),
            Kind::Scalar { text, .. } => Ok(Some((text, self.place(byte)))),
            Kind::ListStart => Err(refuse(byte, "expected a key, found a list")),
            Kind::MapStart => Err(refuse(byte, "expected a key, found a map")),
        }
    }

    fn grow(&mut self, text: &str, byte: usize) -> Result<(), SyntaxError> {
        self.size += NODE_BYTES + text.len();
        if self.size > MAX_EXPANDED {
            return Err(refuse(byte, "with its aliases expanded it is over 16MiB"));
        }
        Ok(())
    }
}

fn refuse(byte: usize, message: &str) -> SyntaxError {
    SyntaxError { message: message.into(), byte }
}

/// Types a scalar as YAML's core schema does, and keeps its spelling.
fn scalar(text: String, plain: bool, tag: Option<&str>) -> Value {
    let may_be_typed = match tag {
        Some(tag) => {
            matches!(tag.strip_prefix("tag:yaml.org,2002:"), Some("null" | "bool" | "int" | "float"))
        }
        None => plain,
    };
    if may_be_typed && ["", "~", "null", "Null", "NULL"].contains(&&*text) {
        return Value::Null;
    }
    let is_boolean = ["true", "True", "TRUE", "false", "False", "FALSE"].contains(&&*text);
    let is_number = text.parse().is_ok_and(f64::is_finite);
    let is_variable = plain && text.starts_with("${");
    Value::Scalar { text, bare: is_variable || may_be_typed && (is_boolean || is_number) }
}

fn syntax_hint(text: &str, at: usize) -> Option<&'static str> {
    let start = text.get(..at)?.rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[start..].lines().next()?;
    let unquoted = |opening: &str| {
        line.match_indices(opening).any(|(at, _)| line[..at].matches(['"', '\'']).count() % 2 == 0)
    };
    if line[..line.len() - line.trim_start().len()].contains('\t') {
        Some("this line is indented with a tab; YAML takes only spaces")
    } else if unquoted("{{") {
        Some("YAML reads an unquoted `{{` as a map; put the template in quotes: \"{{ id }}\"")
    } else if unquoted("${") {
        Some("inside `{...}` or `[...]`, put a variable in quotes: \"${NAME}\"")
    } else {
        None
    }
}

/// Reports duplicate keys, and applies `<<` merges.
fn resolve(node: &mut Node, report: &mut Report) {
    match &mut node.value {
        Value::List(items) => items.iter_mut().for_each(|item| resolve(item, report)),
        Value::Map(entries) => {
            let mut seen = HashSet::new();
            let mut merged = Vec::new();
            for mut entry in std::mem::take(entries) {
                resolve(&mut entry.node, report);
                if !seen.insert(entry.key.clone()) {
                    report.at(
                        &entry.place,
                        Mistake::new(format!("duplicate key `{}`", entry.key)).hint("keep one of them"),
                    );
                } else if entry.key != "<<" {
                    entries.push(entry);
                } else if let Value::List(maps) = entry.node.value {
                    merged = maps;
                } else {
                    merged.push(entry.node);
                }
            }
            for map in merged {
                let Value::Map(more) = map.value else {
                    report.at(&map.place, "`<<` takes a map, or a list of maps");
                    continue;
                };
                entries.extend(more.into_iter().filter(|entry| seen.insert(entry.key.clone())));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> Result<Node, String> {
        let mut report = Report::default();
        let layer = report.add_layer("a.yaml".into(), text.into(), Some("a.yaml".as_ref()));
        parse(text, layer, &mut report).ok_or_else(|| report.into_problems().to_string())
    }

    #[test]
    fn a_node_has_its_spelling_and_the_byte_at_which_it_was_written() {
        let text = "é: &a [007, 1.10]\nb: *a\nc: |\n  x";
        let tree = read(text).unwrap();
        let number = tree.at("b").nth(1);
        assert_eq!((number.text(), Some(number.place.byte)), (Some("1.10"), text.find("1.10")));
        assert_eq!((tree.at("c").text(), Some(tree.at("c").place.byte)), (Some("x"), text.find('|')));
    }

    #[test]
    fn an_alias_takes_the_anchor_that_came_before_it() {
        let tree = read("[&a 1, &b [*a], &a 2, *b]").unwrap();
        assert_eq!(tree.nth(3).nth(0).text(), Some("1"));
    }

    #[test]
    fn what_cannot_be_a_tree_is_refused_at_its_line() {
        let deep = format!("a:\n  {}", "[".repeat(1 << 20));
        for (text, fact) in [
            ("a: 1\nb: *absent", "unknown anchor"),
            ("a: 1\nb: &b [*b]", "limit"),
            ("a: 1\nb: !x y", "`!tag`"),
            ("a: 1\nb: {{ id }}", "put the template in quotes"),
            ("a: 1\nb: \u{1}", "control characters"),
            ("a: 1\n--- b", "more than one document"),
            (&deep, "limit"),
        ] {
            let why = read(text).unwrap_err();
            assert!(why.starts_with("a.yaml:2:") && why.contains(fact), "{why}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(3000))]

        #[test]
        fn fuzzed_text_is_a_tree_only_if_serde_yaml_reads_it(text in r#"(a|é|: |- |\n| |&a |\*a|[\[\]{},|>"'!#?\\]){0,16}"#) {
            if read(&text).is_ok() {
                prop_assert!(serde_yaml::from_str::<serde::de::IgnoredAny>(&text).is_ok());
            }
        }
    }
}
