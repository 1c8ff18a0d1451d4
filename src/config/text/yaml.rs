//! Reads YAML into a tree, and finds a node of that tree again in the text.
//!
//! `serde_yaml` gives either a scalar's type or its spelling, and positions only with errors. So the
//! text is read once for its shape, again for the spellings, and once more for each position wanted.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::problem::Report;
use super::tree::{Entry, Node, Place, Value};

/// What a file may grow to once its aliases are expanded, counting each node as 64 bytes.
const MAX_EXPANDED: usize = 16 << 20;

/// The parser refuses far less, but only after time that grows with the square of the depth.
const MAX_BRACKETS: usize = 3_000;

/// Parses one layer. Syntax errors end it; duplicate keys and bad merges do not.
pub fn parse(text: &str, layer: usize, report: &mut Report) -> Option<Node> {
    if let Some(at) = too_deep(text) {
        report.at_byte(layer, at, format!("this is nested deeper than {MAX_BRACKETS} brackets"), None);
        return None;
    }
    let read = || {
        let shape = Shape { place: Place { layer, ..Place::default() }, budget: &Cell::new(MAX_EXPANDED) };
        let mut node = shape.deserialize(serde_yaml::Deserializer::from_str(text))?;
        Spell { node: &mut node, text }.deserialize(serde_yaml::Deserializer::from_str(text))?;
        Ok::<_, serde_yaml::Error>(node)
    };
    match read() {
        Ok(mut node) => {
            resolve(&mut node, report);
            Some(node)
        }
        Err(error) => {
            let at = error.location().map_or(0, |location| location.index());
            let message =
                error.to_string().replace("repetition limit exceeded", "its aliases repeat past the limit");
            let message = message.split(" at line ").next().unwrap_or_default();
            report.at_byte(layer, at, format!("this is not valid YAML: {message}"), syntax_hint(text, at));
            None
        }
    }
}

fn too_deep(text: &str) -> Option<usize> {
    let mut depth = 0usize;
    text.bytes().position(|byte| {
        depth = (depth + usize::from(matches!(byte, b'[' | b'{')))
            .saturating_sub(matches!(byte, b']' | b'}').into());
        depth > MAX_BRACKETS
    })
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
            let mut seen = std::collections::HashSet::new();
            let mut merged = Vec::new();
            for mut entry in std::mem::take(entries) {
                resolve(&mut entry.node, report);
                if !seen.insert(entry.key.clone()) {
                    report.at(&entry.place, format!("duplicate key `{}`; keep one of them", entry.key));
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

/// The byte at which the node that `route` leads to starts.
pub fn locate(text: &str, route: &[usize]) -> usize {
    let error = Seek(route).deserialize(serde_yaml::Deserializer::from_str(text)).err();
    error.and_then(|error| error.location()).map_or(0, |location| location.index())
}

struct Shape<'a> {
    place: Place,
    budget: &'a Cell<usize>,
}

impl Shape<'_> {
    fn child(&self, index: usize) -> Self {
        Shape { place: self.place.child(index), budget: self.budget }
    }

    fn spend<E: de::Error>(&self, bytes: usize) -> Result<(), E> {
        let left = self.budget.get().checked_sub(64 + bytes);
        self.budget.set(left.ok_or_else(|| E::custom("with its aliases expanded it is over 16MiB"))?);
        Ok(())
    }

    fn node<E: de::Error>(self, value: Value) -> Result<Node, E> {
        self.spend(if let Value::Scalar { text, .. } = &value { text.len() } else { 0 })?;
        Ok(Node::new(value, self.place))
    }

    fn typed<E: de::Error>(self) -> Result<Node, E> {
        self.node(Value::Scalar { text: String::new(), bare: true })
    }
}

impl<'de> DeserializeSeed<'de> for Shape<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! typed_scalars {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E: de::Error>(self, _: $type) -> Result<Node, E> {
            self.typed()
        })*
    };
}

impl<'de> Visitor<'de> for Shape<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value without a `!tag` (put a value that starts with `!` in quotes)")
    }

    typed_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.node(Value::Scalar { text: text.into(), bare: false })
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.node(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.node(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(self.child(items.len()))? {
            items.push(item);
        }
        self.node(Value::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            self.spend(key.len())?;
            let index = 2 * entries.len();
            let node = map.next_value_seed(self.child(index + 1))?;
            entries.push(Entry { key, place: self.place.child(index), node });
        }
        self.node(Value::Map(entries))
    }
}

struct Spell<'a> {
    node: &'a mut Node,
    text: &'a str,
}

impl<'de> DeserializeSeed<'de> for Spell<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.node.value {
            Value::Null => deserializer.deserialize_any(IgnoredAny).map(drop),
            Value::Scalar { .. } => deserializer.deserialize_str(self),
            _ => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Spell<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.node.type_name())
    }

    fn visit_str<E: de::Error>(self, spelling: &str) -> Result<(), E> {
        if let Value::Scalar { text, bare } = &mut self.node.value {
            // A scalar without escapes is a slice of the file, so the byte before it shows a quote.
            let at = spelling.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
            let unquoted = self.text.get(..at).is_some_and(|before| !before.ends_with(['"', '\'']));
            *bare |= unquoted && spelling.starts_with("${");
            *text = spelling.into();
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        if let Value::List(items) = &mut self.node.value {
            for node in items {
                seq.next_element_seed(Spell { node, text: self.text })?;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if let Value::Map(entries) = &mut self.node.value {
            for entry in entries {
                map.next_key::<IgnoredAny>()?;
                map.next_value_seed(Spell { node: &mut entry.node, text: self.text })?;
            }
        }
        Ok(())
    }
}

/// Follows a route and fails at its end.
struct Seek<'a>(&'a [usize]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        let (index, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("found"))?;
        for _ in 0..*index {
            seq.next_element::<IgnoredAny>()?;
        }
        seq.next_element_seed(Seek(rest)).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (index, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("found"))?;
        for _ in 0..index / 2 {
            map.next_entry::<IgnoredAny, IgnoredAny>()?;
        }
        if index % 2 == 0 {
            return map.next_key_seed(Seek(rest)).map(drop);
        }
        map.next_key::<IgnoredAny>()?;
        map.next_value_seed(Seek(rest))
    }
}
