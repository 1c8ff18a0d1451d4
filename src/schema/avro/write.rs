//! Writes a document in Avro's binary encoding.

use bigdecimal::num_bigint::Sign;
use uuid::Uuid;

use super::types::{Field, Schema, Size, Type, TypeId};
use crate::model::json::{Doc, Kind, MAX_DEPTH, Value};
use crate::model::wire::Put;
use crate::schema::bytes::{base64_of, boolean_of, float_of, integer_of, text_of};
use crate::schema::fault::{Fault, Result};
use crate::schema::logical::{decimal_of, unscaled};

pub fn write(schema: &Schema, value: Value, out: &mut Vec<u8>) -> Result<()> {
    Writer { types: &schema.types, out, is_in_default: false }.value(schema.root, value, 0)
}

struct Writer<'a> {
    types: &'a [Type],
    out: &'a mut Vec<u8>,
    /// A schema spells the bytes of a default as characters, one for each.
    is_in_default: bool,
}

impl Writer<'_> {
    fn value(&mut self, id: TypeId, value: Value, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err("a default in the schema contains itself".into());
        }
        match &self.types[id] {
            Type::Null if value.is_null() => {}
            Type::Null => return Err(Fault::expected("null", value)),
            Type::Boolean => self.out.push(boolean_of(value)?.into()),
            Type::Int => self.out.int(integer_of::<i32>(value)?.into()),
            Type::Long => self.out.int(integer_of(value)?),
            Type::Float => self.out.extend(float_of::<f32>(value)?.to_le_bytes()),
            Type::Double => self.out.extend(float_of::<f64>(value)?.to_le_bytes()),
            Type::String => self.bytes(None, &text_of(value)?)?,
            Type::Bytes(size) | Type::Decimal { size, .. } | Type::Uuid(size) if self.is_in_default => {
                let bytes: Vec<_> =
                    String::from_utf8_lossy(&text_of(value)?).chars().map(|c| c as u8).collect();
                self.bytes(*size, &bytes)?;
            }
            Type::Bytes(size) => self.bytes(*size, &base64_of(value)?)?,
            Type::Enum(symbols) => {
                let index = symbols.iter().position(|symbol| value.is(symbol.as_bytes()));
                let index =
                    index.ok_or_else(|| format!("the schema wants one of {:.200}", symbols.join(", ")))?;
                self.out.int(index as i64);
            }
            Type::Array(items) if value.is_list_or_empty_table() => {
                self.begin_block(value.items().count());
                value.items().try_for_each(|item| self.value(*items, item, depth + 1))?;
                self.out.push(0);
            }
            Type::Array(_) => return Err(Fault::expected("a list", value)),
            Type::Map(values) if value.kind() == Kind::Map => {
                self.begin_block(value.pairs().count());
                for (key, item) in value.pairs() {
                    self.bytes(None, &text_of(key)?)?;
                    self.value(*values, item, depth + 1)?;
                }
                self.out.push(0);
            }
            Type::Record(fields) if value.kind() == Kind::Map => self.record(fields, value, depth + 1)?,
            Type::Map(_) | Type::Record(_) => return Err(Fault::expected("a map", value)),
            Type::Union(branches) => self.union(branches, value, depth)?,
            Type::Time(time) => {
                let count = i64::try_from(time.count(value)?).ok();
                let count = count.filter(|count| !time.has_32_bits() || i32::try_from(*count).is_ok());
                self.out.int(count.ok_or("the time is out of its type's range")?);
            }
            Type::Decimal { size, precision, scale } => self.decimal(*size, *precision, *scale, value)?,
            Type::BigDecimal => {
                let ((digits, scale), mut inner) = (decimal_of(value)?.into_bigint_and_scale(), Vec::new());
                let digits = digits.to_signed_bytes_be();
                inner.int(digits.len() as i64);
                inner.extend(digits);
                inner.int(scale);
                self.bytes(None, &inner)?;
            }
            Type::VariableDecimal => {
                let (digits, scale) = decimal_of(value)?.into_bigint_and_scale();
                self.out.int(scale);
                self.bytes(None, &digits.to_signed_bytes_be())?;
            }
            Type::Uuid(size) => {
                let uuid = Uuid::try_parse_ascii(&text_of(value)?).map_err(|_| "the schema wants a UUID")?;
                self.bytes(*size, uuid.as_bytes())?;
            }
            Type::Duration => {
                for part in Type::DURATION_PARTS {
                    let count =
                        value.get(part.as_bytes()).ok_or_else(|| format!("a duration needs `{part}`"))?;
                    self.out.extend(integer_of::<u32>(count)?.to_le_bytes());
                }
            }
        }
        Ok(())
    }

    /// The block that ends every array and map is also all of an empty one.
    fn begin_block(&mut self, count: usize) {
        if count > 0 {
            self.out.int(count as i64);
        }
    }

    fn bytes(&mut self, size: Size, bytes: &[u8]) -> Result<()> {
        match size {
            None => self.out.int(bytes.len() as i64),
            Some(size) if size == bytes.len() => {}
            Some(size) => return Err(format!("the schema wants {size} bytes, not {}", bytes.len()).into()),
        }
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    fn decimal(&mut self, size: Size, precision: usize, scale: i64, value: Value) -> Result<()> {
        let digits = unscaled(value, scale)?;
        if digits.magnitude().to_string().len() > precision {
            return Err(format!("the schema allows {precision} digits, and the number has more").into());
        }
        let bytes = digits.to_signed_bytes_be();
        let padding = size.map_or(0, |size| size.saturating_sub(bytes.len()));
        let sign = if digits.sign() == Sign::Minus { 0xff } else { 0 };
        self.bytes(size, &[vec![sign; padding], bytes].concat())
    }

    fn record(&mut self, fields: &[Field], value: Value, depth: usize) -> Result<()> {
        if let Some(name) = unknown_field(fields, value) {
            return Err(Fault::from("the schema has no such field").in_field(&String::from_utf8_lossy(name)));
        }
        let null = Doc::default();
        for field in fields {
            let written = match (value.get(field.name.as_bytes()), &field.default) {
                (Some(given), _) => self.value(field.of, given, depth),
                (None, Some(default)) => Writer { types: self.types, out: self.out, is_in_default: true }
                    .value(field.of, default.root(), depth),
                (None, None) => self
                    .value(field.of, null.root(), depth)
                    .map_err(|_| "it is missing, and the schema gives no default".into()),
            };
            written.map_err(|fault| fault.in_field(&field.name))?;
        }
        Ok(())
    }

    /// Whether the value is a map with no other fields than these, and with each that cannot be left out.
    fn has_the_fields(&self, fields: &[Field], value: Value) -> bool {
        let is_null = |id: &TypeId| matches!(self.types[*id], Type::Null);
        let is_satisfied = |field: &Field| {
            let is_nullable = match &self.types[field.of] {
                Type::Union(branches) => branches.iter().any(is_null),
                _ => is_null(&field.of),
            };
            is_nullable || field.default.is_some() || value.get(field.name.as_bytes()).is_some()
        };
        value.kind() == Kind::Map && unknown_field(fields, value).is_none() && fields.iter().all(is_satisfied)
    }

    /// Takes the first branch that the value fits. A list or map is judged by its outside alone, since
    /// trying each branch in full would take exponential time where unions nest.
    fn union(&mut self, branches: &[TypeId], value: Value, depth: usize) -> Result<()> {
        let (start, mut last_fault) = (self.out.len(), None);
        let is_container = matches!(value.kind(), Kind::List | Kind::Map);
        let choices = branches.iter().filter(|id| !matches!(self.types[**id], Type::Null)).count();
        let takes_integers = |id: &TypeId| match self.types[*id] {
            Type::Long => value.integer().is_some(),
            Type::Int => value.number::<i32>().is_some(),
            _ => false,
        };
        for (index, id) in branches.iter().enumerate() {
            let is_worth_trying = match &self.types[*id] {
                Type::Null => value.is_null(),
                _ if choices == 1 => !value.is_null(),
                // A float would round a long number.
                Type::Float | Type::Double if branches.iter().any(takes_integers) => false,
                Type::Record(fields) => self.has_the_fields(fields, value),
                Type::Map(_) | Type::Duration => value.kind() == Kind::Map,
                Type::Array(_) => value.is_list_or_empty_table(),
                _ => !is_container,
            };
            if !is_worth_trying {
                continue;
            }
            self.out.int(index as i64);
            match self.value(*id, value, depth) {
                Err(fault) if !is_container => last_fault = Some(fault),
                done => return done,
            }
            self.out.truncate(start);
        }
        Err(last_fault.unwrap_or_else(|| format!("no type of its union takes {}", value.type_name()).into()))
    }
}

fn unknown_field<'a>(fields: &[Field], value: Value<'a>) -> Option<&'a [u8]> {
    let is_unknown = |key: &Value| !fields.iter().any(|field| key.is(field.name.as_bytes()));
    value.pairs().map(|(key, _)| key).find(is_unknown).map(Value::raw)
}
