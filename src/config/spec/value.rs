//! How a sink's `value` is read from the file, and shown again.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::scalars::Json;
use crate::config::text::typed::refuse;
use crate::model::value_template::ValueTemplate;

/// An item of a map or list, where YAML's own types count. A mistake in it is shown at its place.
struct Item(ValueTemplate);

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ValueTemplate::of_json(Json::deserialize(deserializer)?.0.root()).map(Self).map_err(refuse)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = ValueTemplate;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a template, or a map or list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<ValueTemplate, E> {
        text.parse().map(ValueTemplate::Text).map_err(refuse)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<ValueTemplate, A::Error> {
        let mut items = Vec::new();
        while let Some(Item(item)) = list.next_element()? {
            items.push(item);
        }
        Ok(ValueTemplate::List(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<ValueTemplate, A::Error> {
        let mut fields = Vec::new();
        while let Some((name, Item(value))) = map.next_entry()? {
            fields.push((ValueTemplate::field_name(name).map_err(refuse)?, value));
        }
        Ok(ValueTemplate::Map(fields))
    }
}

impl<'de> Deserialize<'de> for ValueTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

impl Serialize for ValueTemplate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(template) => template.serialize(serializer),
            Self::Constant(constant) => Json(constant.clone()).serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Map(fields) => serializer.collect_map(fields.iter().map(|(name, value)| (name, value))),
        }
    }
}

impl JsonSchema for ValueTemplate {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "ValueTemplate".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean", "object", "array"]})
    }
}
