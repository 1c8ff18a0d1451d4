//! Kafka Connect's JSON wrapper, `{schema, payload}`, and the logical types that its schema or the config names.

use hashbrown::HashMap;

use crate::config::spec::Types;
use crate::model::json::{Doc, Kind, Value};
use crate::model::units::show_size;
use crate::schema::logical::{CONNECT_DECIMAL, Logical, Time, VARIABLE_DECIMAL};

fn logical(schema: Value) -> Result<Option<Logical>, String> {
    let Some(name) = schema.get(b"name").and_then(|name| str::from_utf8(name.raw()).ok()) else {
        return Ok(None);
    };
    Ok(match name {
        CONNECT_DECIMAL => {
            let scale = schema.get(b"parameters").and_then(|parameters| parameters.get(b"scale"));
            let scale = scale.and_then(|scale| str::from_utf8(scale.raw()).ok()?.parse().ok());
            Some(Logical::Decimal(scale.ok_or("its decimal has no usable scale")?))
        }
        VARIABLE_DECIMAL => Some(Logical::VariableDecimal),
        other => Time::of_connect(other).map(Logical::Time),
    })
}

/// Where a schema has logical types. It is worked out once for a record, however many items share it.
enum Marks<'a> {
    Logical(Result<Logical, String>),
    /// Those of a struct's fields that have any.
    Fields(HashMap<&'a [u8], Marks<'a>>),
    /// Each item of a list, or each value of a map.
    Each(Box<Marks<'a>>),
}

impl<'a> Marks<'a> {
    fn of(schema: Value<'a>) -> Option<Self> {
        if let Some(logical) = logical(schema).transpose() {
            return Some(Self::Logical(logical));
        }
        if let Some(inner) = schema.get(b"items").or(schema.get(b"values")) {
            return Some(Self::Each(Box::new(Self::of(inner)?)));
        }
        let marked = |field: Value<'a>| Some((field.get(b"field")?.raw(), Self::of(field)?));
        let fields: HashMap<_, _> = schema.get(b"fields")?.items().filter_map(marked).collect();
        (!fields.is_empty()).then_some(Self::Fields(fields))
    }
}

/// Replaces the wrapper with its payload. A record that has no wrapper stays as it is.
/// Gives `false` for a wrapper around nothing, which stands for a null value.
pub fn unwrap(doc: &mut Doc, spare: &mut Doc, max_bytes: usize) -> Result<bool, String> {
    let (Some(schema), Some(payload)) = (doc.root().get(b"schema"), doc.root().get(b"payload")) else {
        return Ok(true);
    };
    // A row may have columns of these two names.
    if doc.root().pairs().count() != 2 || !matches!(schema.kind(), Kind::Map | Kind::Null) {
        return Ok(true);
    }
    if payload.is_null() {
        return Ok(false);
    }
    spare.clear();
    Copier { out: spare, max_bytes }.copy(payload, Marks::of(schema).as_ref())?;
    std::mem::swap(doc, spare);
    Ok(true)
}

/// Makes the top-level fields that `types` names readable.
pub fn apply_types(types: &Types, doc: &mut Doc, spare: &mut Doc, max_bytes: usize) -> Result<(), String> {
    if doc.root().kind() != Kind::Map {
        return Ok(());
    }
    spare.clear();
    let map = spare.begin_map();
    for (key, value) in doc.root().pairs() {
        spare.copy_key(key);
        let name = key.string().unwrap_or_default();
        let marks = types.get(&*String::from_utf8_lossy(&name)).map(|logical| Marks::Logical(Ok(*logical)));
        Copier { out: spare, max_bytes }.copy(value, marks.as_ref()).map_err(|why| in_field(key, &why))?;
    }
    spare.end(map);
    std::mem::swap(doc, spare);
    Ok(())
}

fn in_field(key: Value, why: &str) -> String {
    format!("the field `{:.60}`: {why}", String::from_utf8_lossy(key.raw()))
}

struct Copier<'a> {
    out: &'a mut Doc,
    max_bytes: usize,
}

impl Copier<'_> {
    fn copy(&mut self, value: Value, marks: Option<&Marks>) -> Result<(), String> {
        match (value.kind(), marks) {
            (Kind::Null, _) => self.out.null(),
            (Kind::List, Some(Marks::Each(inner))) => self.copy_list(value, inner)?,
            (Kind::List, Some(logical @ Marks::Logical(_))) => self.copy_list(value, logical)?,
            (_, Some(Marks::Logical(logical))) => logical.clone()?.put(value, self.out)?,
            (Kind::Map, Some(Marks::Each(inner))) => self.copy_map(value, |_| Some(inner))?,
            (Kind::Map, Some(Marks::Fields(fields))) => self.copy_map(value, |name| fields.get(name))?,
            _ => self.out.value(value),
        }
        // A few bytes can stand for a decimal of a thousand digits.
        if self.out.text().len() > self.max_bytes {
            return Err(format!("once decoded it is larger than max_record ({})", show_size(self.max_bytes)));
        }
        Ok(())
    }

    fn copy_list(&mut self, value: Value, marks: &Marks) -> Result<(), String> {
        let list = self.out.begin_list();
        value.items().try_for_each(|item| self.copy(item, Some(marks)))?;
        self.out.end(list);
        Ok(())
    }

    fn copy_map<'m>(
        &mut self,
        value: Value,
        marks_of: impl Fn(&[u8]) -> Option<&'m Marks<'m>>,
    ) -> Result<(), String> {
        let map = self.out.begin_map();
        for (key, item) in value.pairs() {
            self.out.copy_key(key);
            self.copy(item, marks_of(key.raw())).map_err(|why| in_field(key, &why))?;
        }
        self.out.end(map);
        Ok(())
    }
}
