//! A field's place in a record: `user.id`, `items[0]`, `['odd.name']`, or `.` for all of it.

use std::fmt;
use std::str::FromStr;

use super::json::{Doc, Value};
use super::mistake::Mistake;

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Field(Box<str>),
    Item(usize),
}

impl Step {
    #[inline]
    fn follow<'a>(&self, value: Value<'a>) -> Option<Value<'a>> {
        match self {
            Self::Field(name) => value.get(name.as_bytes()),
            Self::Item(index) => value.items().nth(*index),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    steps: Vec<Step>,
    written: Box<str>,
}

impl Path {
    /// The record itself.
    pub fn whole() -> Self {
        Self { steps: Vec::new(), written: ".".into() }
    }

    /// Reads a path off the front of `text`, and gives back the rest.
    pub fn take(text: &str) -> Result<(Self, &str), String> {
        let mut steps = Vec::new();
        let mut rest = text.strip_prefix('.').unwrap_or(text);
        loop {
            if let Some(inside) = rest.strip_prefix('[') {
                let (step, tail) = bracket(inside)?;
                steps.push(step);
                rest = tail;
                continue;
            }
            let named = if steps.is_empty() { Some(rest) } else { rest.strip_prefix('.') };
            let Some(named) = named else { break };
            let (name, tail) = named.split_at(named.find(ends_name).unwrap_or(named.len()));
            if name.is_empty() {
                if steps.is_empty() && text.starts_with('.') {
                    break;
                }
                return Err("expected a field name".into());
            }
            steps.push(Step::Field(name.into()));
            rest = tail;
        }
        Ok((Self { steps, written: text[..text.len() - rest.len()].into() }, rest))
    }

    #[inline]
    pub fn find<'a>(&self, doc: &'a Doc) -> Option<Value<'a>> {
        self.steps.iter().try_fold(doc.root(), |value, step| step.follow(value))
    }

    /// The value, unless it is missing or null.
    #[inline]
    pub fn present<'a>(&self, doc: &'a Doc) -> Option<Value<'a>> {
        self.find(doc).filter(|value| !value.is_null())
    }

    #[inline]
    pub fn require<'a>(&self, doc: &'a Doc) -> Result<Value<'a>, String> {
        self.present(doc).ok_or_else(|| self.absence(doc))
    }

    #[cold]
    fn absence(&self, doc: &Doc) -> String {
        let (mut value, mut reached) = (doc.root(), "the record".to_owned());
        for step in &self.steps {
            let Some(next) = step.follow(value) else {
                let found = match doc.root().describe_wrapping() {
                    Some(wrapping)
                        if self.top().is_some_and(|top| doc.root().get(top.as_bytes()).is_none()) =>
                    {
                        wrapping.into()
                    }
                    _ => format!("{reached} {}", value.describe_fields()),
                };
                return format!("the field `{self}` is missing: {found}");
            };
            value = next;
            reached = match step {
                Step::Field(name) => format!("`{name}`"),
                Step::Item(index) => format!("item {index}"),
            };
        }
        format!("the field `{self}` is null")
    }

    /// The field of the record that the path starts with, unless it starts otherwise.
    pub fn top(&self) -> Option<&str> {
        if let Some(Step::Field(name)) = self.steps.first() { Some(name) } else { None }
    }

    /// The fields that it goes through, unless it is the whole record or takes an item of a list.
    pub fn names(&self) -> Option<Vec<&str>> {
        let names =
            self.steps.iter().map(|step| if let Step::Field(name) = step { Some(&**name) } else { None });
        names.collect::<Option<_>>().filter(|_| !self.steps.is_empty())
    }

    /// The path's steps joined by dots, whichever way they were written.
    pub fn dotted(&self) -> String {
        let name = |step: &Step| match step {
            Step::Field(name) => name.to_string(),
            Step::Item(index) => index.to_string(),
        };
        self.steps.iter().map(name).collect::<Vec<_>>().join(".")
    }
}

fn ends_name(c: char) -> bool {
    c.is_whitespace() || ".[]{}()|'\",".contains(c)
}

fn bracket(inside: &str) -> Result<(Step, &str), String> {
    let (step, rest) = match inside.chars().next() {
        Some(quote @ ('\'' | '"')) => {
            let (name, rest) = inside[1..].split_once(quote).ok_or("a quoted field name is not closed")?;
            (Step::Field(name.into()), rest)
        }
        _ => {
            let (digits, rest) = inside.split_at(inside.find(']').unwrap_or(inside.len()));
            let index = digits.parse().map_err(|_| "brackets take an index from 0, or a quoted name")?;
            (Step::Item(index), rest)
        }
    };
    Ok((step, rest.strip_prefix(']').ok_or("a `[` is not closed")?))
}

impl FromStr for Path {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        if text.contains("{{") {
            return Err(Mistake::new("this is a field's name, not a template").hint("leave out the braces"));
        }
        match Self::take(text.trim())? {
            (path, "") => Ok(path),
            _ => Err(format!("`{text}` is not a field such as user.id, items[0] or ['odd name']").into()),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
