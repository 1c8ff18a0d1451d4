//! Turns the schema that `apache-avro` has parsed into a list of types, with every name resolved.

use std::collections::HashMap;

use apache_avro::Schema as Parsed;
use apache_avro::schema::{InnerDecimalSchema, Name, RecordField, UuidSchema};
use serde_json::Value as Json;

use crate::model::json::{Doc, FieldName};
use crate::schema::logical::{Time, Unit, VARIABLE_DECIMAL};

/// Attributes that [`prepare`] gives to a field.
const DEFAULT: &str = "etl.default";
const CONNECT_NAME: &str = "etl.connect.name";

/// A type's place in [`Schema::types`].
pub type TypeId = usize;

pub struct Schema {
    pub(super) types: Vec<Type>,
    pub(super) root: TypeId,
}

pub enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes(Size),
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<Field>),
    Time(Time),
    Decimal {
        size: Size,
        precision: usize,
        scale: i64,
    },
    /// Avro's `big-decimal`, whose scale is in each value.
    BigDecimal,
    /// Debezium's record of a scale and the digits.
    VariableDecimal,
    Uuid(Size),
    /// Months, days and milliseconds.
    Duration,
}

/// The length of a `fixed`. With `None`, each value gives its own.
pub type Size = Option<usize>;

pub struct Field {
    pub name: FieldName,
    pub of: TypeId,
    pub default: Option<Doc>,
}

impl Schema {
    pub fn parse(text: &str, references: &[&str]) -> Result<Self, String> {
        let prepared = |text: &str| {
            let mut json = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
            prepare(&mut json);
            Ok::<_, String>(json.to_string())
        };
        let references: Vec<_> = references.iter().map(|text| prepared(text)).collect::<Result<_, _>>()?;
        let (root, references) =
            Parsed::parse_str_with_list(&prepared(text)?, references).map_err(|error| error.to_string())?;
        let mut list = TypeList::default();
        for reference in &references {
            list.add(reference, None);
        }
        let root = list.add(&root, None);
        let types = list.types.into_iter().collect::<Option<_>>();
        Ok(Self { types: types.ok_or("it uses a name that it does not define")?, root })
    }
}

/// Moves two things to where the library leaves them alone. It drops a primitive type's attributes, and
/// with them Connect's name for it. And it refuses defaults that Java's writers have always let through.
fn prepare(schema: &mut Json) {
    match schema {
        Json::Array(union) => union.iter_mut().for_each(prepare),
        Json::Object(attributes) => {
            let fields = attributes.get_mut("fields").and_then(Json::as_array_mut);
            for field in fields.into_iter().flatten().filter_map(Json::as_object_mut) {
                if let Some(default) = field.remove("default") {
                    field.insert(DEFAULT.into(), default);
                }
                if let Some(name) = field.get("type").and_then(connect_name).cloned() {
                    field.insert(CONNECT_NAME.into(), name);
                }
                field.get_mut("type").into_iter().for_each(prepare);
            }
            for key in ["type", "items", "values"] {
                attributes.get_mut(key).into_iter().for_each(prepare);
            }
        }
        _ => {}
    }
}

/// Looks through unions, arrays and maps.
fn connect_name(schema: &Json) -> Option<&Json> {
    if let Json::Array(union) = schema {
        return union.iter().find_map(connect_name);
    }
    match schema.get("items").or(schema.get("values")) {
        Some(inner) => connect_name(inner),
        None => schema.get("connect.name"),
    }
}

#[derive(Default)]
struct TypeList {
    /// `None` for a name that has been used, and not yet defined.
    types: Vec<Option<Type>>,
    named: HashMap<String, TypeId>,
}

impl TypeList {
    fn place_of(&mut self, name: &Name) -> TypeId {
        *self.named.entry(name.fullname(None)).or_insert_with(|| {
            self.types.push(None);
            self.types.len() - 1
        })
    }

    /// `time` is what Connect says that the field's whole numbers are.
    fn add(&mut self, parsed: &Parsed, time: Option<Time>) -> TypeId {
        let (name, added) = match parsed {
            Parsed::Ref { name } => return self.place_of(name),
            Parsed::Null => (None, Type::Null),
            Parsed::Boolean => (None, Type::Boolean),
            Parsed::Int => (None, time.map_or(Type::Int, Type::Time)),
            Parsed::Long => (None, time.map_or(Type::Long, Type::Time)),
            Parsed::Float => (None, Type::Float),
            Parsed::Double => (None, Type::Double),
            Parsed::Bytes => (None, Type::Bytes(None)),
            Parsed::String | Parsed::Uuid(UuidSchema::String) => (None, Type::String),
            Parsed::Array(array) => (None, Type::Array(self.add(&array.items, time))),
            Parsed::Map(map) => (None, Type::Map(self.add(&map.types, time))),
            Parsed::Union(union) => {
                (None, Type::Union(union.variants().iter().map(|branch| self.add(branch, time)).collect()))
            }
            Parsed::Record(record) if record.name.fullname(None) == VARIABLE_DECIMAL => {
                (Some(&record.name), Type::VariableDecimal)
            }
            Parsed::Record(record) => (
                Some(&record.name),
                Type::Record(record.fields.iter().map(|field| self.field(field)).collect()),
            ),
            Parsed::Enum(symbols) => (Some(&symbols.name), Type::Enum(symbols.symbols.clone())),
            Parsed::Fixed(fixed) => (Some(&fixed.name), Type::Bytes(Some(fixed.size))),
            Parsed::Decimal(decimal) => {
                let (name, size) = match &decimal.inner {
                    InnerDecimalSchema::Bytes => (None, None),
                    InnerDecimalSchema::Fixed(fixed) => (Some(&fixed.name), Some(fixed.size)),
                };
                (
                    name,
                    Type::Decimal { size, precision: decimal.precision.get(), scale: decimal.scale as i64 },
                )
            }
            Parsed::BigDecimal => (None, Type::BigDecimal),
            Parsed::Uuid(UuidSchema::Bytes) => (None, Type::Uuid(None)),
            Parsed::Uuid(UuidSchema::Fixed(fixed)) => (Some(&fixed.name), Type::Uuid(Some(fixed.size))),
            Parsed::Date => (None, Type::Time(Time::Date)),
            Parsed::TimeMillis => (None, Type::Time(Time::OfDay(Unit::Milli))),
            Parsed::TimeMicros => (None, Type::Time(Time::OfDay(Unit::Micro))),
            Parsed::TimestampMillis => (None, Type::Time(Time::Timestamp(Unit::Milli))),
            Parsed::TimestampMicros => (None, Type::Time(Time::Timestamp(Unit::Micro))),
            Parsed::TimestampNanos => (None, Type::Time(Time::Timestamp(Unit::Nano))),
            Parsed::LocalTimestampMillis => (None, Type::Time(Time::Local(Unit::Milli))),
            Parsed::LocalTimestampMicros => (None, Type::Time(Time::Local(Unit::Micro))),
            Parsed::LocalTimestampNanos => (None, Type::Time(Time::Local(Unit::Nano))),
            Parsed::Duration(fixed) => (Some(&fixed.name), Type::Duration),
        };
        let Some(name) = name else {
            self.types.push(Some(added));
            return self.types.len() - 1;
        };
        let id = self.place_of(name);
        self.types[id] = Some(added);
        id
    }

    fn field(&mut self, field: &RecordField) -> Field {
        let attribute = |name| field.custom_attributes.get(name);
        let time = attribute(CONNECT_NAME).and_then(Json::as_str).and_then(Time::of_connect);
        let default = attribute(DEFAULT).and_then(|default| Doc::parsed(default.to_string().as_bytes()).ok());
        Field { name: FieldName::new(&field.name), of: self.add(&field.schema, time), default }
    }
}

impl Type {
    pub const DURATION_PARTS: [&str; 3] = ["months", "days", "milliseconds"];
}
