//! A config as a tree whose scalars keep their spelling, and whose nodes know where they came from.

use std::ops::Range;

/// Where a node was written: in which layer, and at which byte of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub layer: usize,
    pub byte: usize,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub place: Place,
    /// Something in here was already reported and removed, so what is now missing is no news.
    pub pruned: bool,
    /// The parts of a scalar's text that came from a variable or the command line, and not from a file.
    pub outside: Vec<Range<usize>>,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// `bare` means unquoted: where any type will do, it may be a number or a boolean.
    Scalar {
        text: String,
        bare: bool,
    },
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub place: Place,
    pub node: Node,
}

impl Node {
    pub fn new(value: Value, place: Place) -> Self {
        Self { value, place, pruned: false, outside: Vec::new() }
    }

    pub fn entries(&self) -> &[Entry] {
        if let Value::Map(entries) = &self.value { entries } else { &[] }
    }

    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value { items } else { &[] }
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Scalar { text, .. } = &self.value { Some(text) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    /// The node under `key`, or this one if there is none: the best place to point at.
    pub fn at(&self, key: &str) -> &Node {
        self.get(key).unwrap_or(self)
    }

    /// Likewise for a list's item.
    pub fn nth(&self, index: usize) -> &Node {
        self.items().get(index).unwrap_or(self)
    }

    /// Notes that all of this node came from outside any file.
    pub fn mark_as_outside(&mut self) {
        match &mut self.value {
            Value::Null => {}
            Value::Scalar { text, .. } => self.outside = Vec::from_iter(Some(0..text.len())),
            Value::List(items) => items.iter_mut().for_each(Self::mark_as_outside),
            Value::Map(entries) => entries.iter_mut().for_each(|entry| entry.node.mark_as_outside()),
        }
    }

    /// Removes the descendant that `route` leads to, by positions in this tree.
    pub fn prune(&mut self, route: &[usize]) {
        self.pruned = true;
        match (&mut self.value, route) {
            (Value::List(items), [last]) => drop(items.remove(*last)),
            (Value::Map(entries), [last]) => drop(entries.remove(*last)),
            (Value::List(items), [first, rest @ ..]) => items[*first].prune(rest),
            (Value::Map(entries), [first, rest @ ..]) => entries[*first].node.prune(rest),
            _ => {}
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self.value {
            Value::Null => "nothing",
            Value::Scalar { .. } => "a single value",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
        }
    }
}
