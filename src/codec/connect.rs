//! Kafka Connect's JSON wrapper, `{schema, payload}`, and the logical types that its schema or the config names.

use crate::config::spec::Types;
use crate::model::json::{Doc, Kind, Value};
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

/// Replaces the wrapper with its payload. A record that has no wrapper stays as it is.
/// Gives `false` for a wrapper around nothing, which stands for a null value.
pub fn unwrap(doc: &mut Doc, spare: &mut Doc) -> Result<bool, String> {
    let (Some(schema), Some(payload)) = (doc.root().get(b"schema"), doc.root().get(b"payload")) else {
        return Ok(true);
    };
    if payload.is_null() {
        return Ok(false);
    }
    spare.clear();
    copy(payload, Some(schema), spare)?;
    std::mem::swap(doc, spare);
    Ok(true)
}

fn copy(value: Value, schema: Option<Value>, out: &mut Doc) -> Result<(), String> {
    let Some(schema) = schema.filter(|_| !value.is_null()) else {
        out.value(value);
        return Ok(());
    };
    match (value.kind(), logical(schema)?) {
        (_, Some(logical)) => logical.put(value, out)?,
        (Kind::List, None) => {
            let list = out.begin_list();
            value.items().try_for_each(|item| copy(item, schema.get(b"items"), out))?;
            out.end(list);
        }
        (Kind::Map, None) => copy_map(value, schema, out)?,
        (_, None) => out.value(value),
    }
    Ok(())
}

fn in_field(key: Value, why: &str) -> String {
    format!("the field `{:.60}`: {why}", String::from_utf8_lossy(key.raw()))
}

/// A struct has a schema for each field, and a map one for all of its values.
fn copy_map(value: Value, schema: Value, out: &mut Doc) -> Result<(), String> {
    let fields = schema.get(b"fields").into_iter().flat_map(Value::items);
    let fields: hashbrown::HashMap<_, _> =
        fields.filter_map(|field| Some((field.get(b"field")?.raw(), field))).collect();
    let map = out.begin_map();
    for (key, item) in value.pairs() {
        out.copy_key(key);
        copy(item, fields.get(key.raw()).copied().or(schema.get(b"values")), out)
            .map_err(|why| in_field(key, &why))?;
    }
    out.end(map);
    Ok(())
}

/// Makes the top-level fields that `types` names readable.
pub fn apply_types(types: &Types, doc: &mut Doc, spare: &mut Doc) -> Result<(), String> {
    if doc.root().kind() != Kind::Map {
        return Ok(());
    }
    spare.clear();
    let map = spare.begin_map();
    for (key, value) in doc.root().pairs() {
        spare.copy_key(key);
        let name = key.string().unwrap_or_default();
        match types.get(&*String::from_utf8_lossy(&name)) {
            Some(logical) => put_each(*logical, value, spare).map_err(|why| in_field(key, &why))?,
            None => spare.value(value),
        }
    }
    spare.end(map);
    std::mem::swap(doc, spare);
    Ok(())
}

fn put_each(logical: Logical, value: Value, out: &mut Doc) -> Result<(), String> {
    if value.kind() != Kind::List {
        return logical.put(value, out);
    }
    let list = out.begin_list();
    value.items().try_for_each(|item| put_each(logical, item, out))?;
    out.end(list);
    Ok(())
}
