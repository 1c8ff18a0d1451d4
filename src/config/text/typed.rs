//! Turns the tree into the config's types. Each value that fails is reported and taken out, and the
//! parse is run again, so that one run finds every problem.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, Visitor};

use super::problem::Report;
use super::suggest::suggest;
use super::tree::{Entry, Node, Place, Value};
use crate::model::json::{Doc, Kind};
use crate::model::mistake::Mistake;

/// Newtype names that ask for a path resolved against its file, and for any value as JSON text.
pub const PATH: &str = "$path";
pub const JSON: &str = "$json";

const MAX_PROBLEMS: usize = 100;

pub fn parse<T: DeserializeOwned>(tree: &mut Node, report: &mut Report) -> Option<T> {
    for _ in 0..MAX_PROBLEMS {
        let mut fault = match Typed(tree, report).parse(std::marker::PhantomData) {
            Ok(parsed) => return Some(parsed),
            Err(fault) => fault,
        };
        if !fault.already_reported {
            report.at(&fault.place.unwrap_or_default(), fault.mistake);
        }
        if fault.route.is_empty() {
            break;
        }
        fault.route.reverse();
        tree.prune(&fault.route);
    }
    None
}

/// Takes a mistake through serde, whose `invalid_value` has room for both of its parts.
pub fn refuse<E: de::Error>(mistake: Mistake) -> E {
    match &mistake.hint {
        Some(hint) => E::invalid_value(de::Unexpected::Other(&mistake.message), &hint.as_str()),
        None => E::custom(mistake.message),
    }
}

#[derive(Debug, Default, thiserror::Error)]
#[error("{mistake}")]
struct Fault {
    mistake: Mistake,
    place: Option<Place>,
    /// The way from the failing node up to the root.
    route: Vec<usize>,
    is_missing_key: bool,
    already_reported: bool,
}

impl Fault {
    fn new(mistake: Mistake) -> Self {
        Self { mistake, ..Self::default() }
    }
}

impl de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(Mistake::new(message.to_string()))
    }

    // The value is left out of the message: it may be a secret.
    fn invalid_type(found: de::Unexpected, expected: &dyn de::Expected) -> Self {
        let found = match found {
            de::Unexpected::Seq => "a list",
            de::Unexpected::Map => "a map",
            de::Unexpected::Unit => "nothing",
            _ => "a single value",
        };
        Self::custom(format!("expected {expected}, found {found}"))
    }

    fn invalid_value(found: de::Unexpected, expected: &dyn de::Expected) -> Self {
        match found {
            de::Unexpected::Other(message) => Self::new(Mistake::new(message).hint(expected.to_string())),
            _ => Self::invalid_type(found, expected),
        }
    }

    fn unknown_variant(found: &str, choices: &'static [&'static str]) -> Self {
        Self::new(
            Mistake::new(format!("`{found}` is not a choice here"))
                .hint(suggest(found, choices.iter().copied())),
        )
    }

    fn unknown_field(found: &str, keys: &'static [&'static str]) -> Self {
        // What follows the colon may be a secret.
        if let Some((key, _)) = found.split_once([':', '=']) {
            return Self::new(
                Mistake::new(format!("the key `{key}` runs into its value"))
                    .hint("write a colon and a space after it"),
            );
        }
        Self::new(Mistake::new(format!("unknown key `{found}`")).hint(suggest(found, keys.iter().copied())))
    }

    fn missing_field(key: &'static str) -> Self {
        Self { is_missing_key: true, ..Self::custom(format!("`{key}` is required here")) }
    }
}

#[derive(Clone, Copy)]
struct Typed<'a>(&'a Node, &'a Report);

impl<'de> Typed<'de> {
    fn parse<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(self).map_err(|mut fault| {
            if fault.place.is_none() {
                fault.already_reported = fault.is_missing_key && self.0.pruned;
                fault.place = Some(self.0.place);
            }
            fault
        })
    }

    fn expected(self, what: &str) -> Fault {
        de::Error::custom(format!("expected {what}, found {}", self.0.type_name()))
    }

    fn scalar<T: FromStr>(self, what: &str) -> Result<T, Fault> {
        let text = self.0.text().ok_or_else(|| self.expected(what))?;
        text.trim().to_lowercase().parse().map_err(|_| de::Error::custom(format!("expected {what}")))
    }

    fn children(self) -> Children<'de> {
        Children { parent: self, next: 0, optional: &[] }
    }
}

macro_rules! whole_numbers {
    ($($method:ident => $visit:ident),*) => {
        $(fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            visitor.$visit(self.scalar("a whole number, zero or more")?)
        })*
    };
}

impl<'de> de::Deserializer<'de> for Typed<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.0.value {
            Value::Null => visitor.visit_unit(),
            Value::Scalar { text, .. } => visitor.visit_str(text),
            Value::List(_) => visitor.visit_seq(self.children()),
            Value::Map(_) => visitor.visit_map(self.children()),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_bool(self.scalar("true or false")?)
    }

    whole_numbers!(deserialize_u16 => visit_u16, deserialize_u32 => visit_u32, deserialize_u64 => visit_u64);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if let Value::Null = self.0.value { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Fault> {
        match name {
            PATH => {
                let text = self.0.text().ok_or_else(|| self.expected("a path"))?;
                visitor.visit_str(&self.1.folder(self.0.place.layer).join(text).to_string_lossy())
            }
            JSON => {
                let mut doc = Doc::default();
                write_json(self.0, &mut doc);
                visitor.visit_str(&String::from_utf8_lossy(doc.text()))
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.0.value {
            Value::List(_) => visitor.visit_seq(self.children()),
            _ => Err(self.expected("a list")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.0.value {
            Value::Map(_) => visitor.visit_map(self.children()),
            _ => Err(self.expected("a map")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match self.0.value {
            // A key with nothing after it is the same as no key.
            Value::Map(_) => visitor.visit_map(Children { optional: keys, ..self.children() }),
            _ => {
                Err(self
                    .expected(&format!("a map with keys such as {}", keys[..keys.len().min(3)].join(", "))))
            }
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        choices: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let text = self.0.text().ok_or_else(|| self.expected(&format!("one of {}", choices.join(", "))))?;
        let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(text));
        visitor.visit_enum(choice.copied().unwrap_or(text).into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 f32 f64 char str string bytes byte_buf unit unit_struct tuple tuple_struct
        identifier ignored_any
    }
}

struct Children<'a> {
    parent: Typed<'a>,
    next: usize,
    /// The keys that may stand with nothing after them.
    optional: &'static [&'static str],
}

impl<'de> Children<'de> {
    fn child<S: DeserializeSeed<'de>>(&mut self, node: &'de Node, seed: S) -> Result<S::Value, Fault> {
        self.next += 1;
        Typed(node, self.parent.1).parse(seed).map_err(|mut fault| {
            fault.route.push(self.next - 1);
            fault
        })
    }
}

impl<'de> de::SeqAccess<'de> for Children<'de> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        self.parent.0.items().get(self.next).map(|item| self.child(item, seed)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Children<'de> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        let entries = self.parent.0.entries();
        let is_blank =
            |entry: &Entry| self.optional.contains(&&*entry.key) && matches!(entry.node.value, Value::Null);
        self.next += entries[self.next..].iter().take_while(|entry| is_blank(entry)).count();
        let Some(entry) = entries.get(self.next) else { return Ok(None) };
        let key = seed.deserialize(entry.key.as_str().into_deserializer());
        key.map(Some).map_err(|fault| Fault { place: Some(entry.place), route: vec![self.next], ..fault })
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        self.child(&self.parent.0.entries()[self.next].node, seed)
    }
}

fn write_json(node: &Node, doc: &mut Doc) {
    match &node.value {
        Value::Null => doc.null(),
        Value::Scalar { text, bare } => {
            let typed = bare.then(|| Doc::parsed(text.to_lowercase().as_bytes()).ok()).flatten();
            let is_typed = |doc: &Doc| {
                matches!(doc.root().kind(), Kind::True | Kind::False | Kind::Integer | Kind::Float)
            };
            match typed.filter(is_typed) {
                Some(typed) => doc.value(typed.root()),
                None => doc.string(text.as_bytes()),
            }
        }
        Value::List(items) => {
            let list = doc.begin_list();
            items.iter().for_each(|item| write_json(item, doc));
            doc.end(list);
        }
        Value::Map(entries) => {
            let map = doc.begin_map();
            for entry in entries {
                doc.key(entry.key.as_bytes());
                write_json(&entry.node, doc);
            }
            doc.end(map);
        }
    }
}
