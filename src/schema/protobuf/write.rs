//! Writes a document as a Protobuf message.

use super::types::{Field, Message, MessageId, Schema, Shape, Type};
use super::well_known::WellKnown;
use super::wire::{Raw, Wire, put_raw, put_tag};
use crate::model::json::{Doc, Kind, MAX_DEPTH, Value};
use crate::schema::bytes::{base64_of, boolean_of, float_of, integer_of, text_of};
use crate::schema::fault::{Fault, Result};

pub fn write(schema: &Schema, root: MessageId, value: Value, out: &mut Vec<u8>) -> Result<()> {
    Writer { messages: &schema.messages, depth: 0 }.message(root, value, out)
}

#[derive(Clone, Copy)]
struct Writer<'a> {
    messages: &'a [Message],
    depth: usize,
}

impl Writer<'_> {
    fn message(self, id: MessageId, value: Value, out: &mut Vec<u8>) -> Result<()> {
        if self.depth > MAX_DEPTH {
            return Err(format!("it nests deeper than {MAX_DEPTH} messages").into());
        }
        let (message, inner) = (&self.messages[id], Self { depth: self.depth + 1, ..self });
        match (message.well_known, &message.fields[..]) {
            (Some(WellKnown::Scalar(scalar)), _) => scalar.write(value, out),
            (Some(WellKnown::Wrapper), [field]) => inner.field(field, value, out),
            (Some(WellKnown::AnyJson), [null, number, string, boolean, map, list]) => {
                let field = match value.kind() {
                    Kind::Null => null,
                    Kind::Integer | Kind::Float => number,
                    Kind::Plain | Kind::Escaped => string,
                    Kind::True | Kind::False => boolean,
                    Kind::Map => map,
                    Kind::List => list,
                };
                inner.field(field, value, out)
            }
            _ if value.kind() == Kind::Map => inner.fields(message, value, out),
            _ => Err(Fault::expected("a map", value)),
        }
    }

    fn fields(self, message: &Message, value: Value, out: &mut Vec<u8>) -> Result<()> {
        let is_unknown = |key: &Value| !message.fields.iter().any(|field| key.is(field.name.as_bytes()));
        if let Some(key) = value.pairs().map(|(key, _)| key).find(is_unknown) {
            return Err(
                Fault::from("the schema has no such field").in_field(&String::from_utf8_lossy(key.raw()))
            );
        }
        let mut chosen: Vec<Option<&str>> = vec![None; message.oneofs];
        for field in &message.fields {
            let Some(given) = value.get(field.name.as_bytes()).filter(|given| !given.is_null()) else {
                if field.is_required {
                    return Err(
                        Fault::from("it is missing, and the schema requires it").in_field(&field.name)
                    );
                }
                continue;
            };
            if let Some(other) = field.oneof.and_then(|oneof| chosen[oneof].replace(&*field.name)) {
                return Err(
                    format!("`{other}` and `{}` are in one oneof, and both are set", &*field.name).into()
                );
            }
            self.field(field, given, out).map_err(|fault| fault.in_field(&field.name))?;
        }
        Ok(())
    }

    fn field(self, field: &Field, value: Value, out: &mut Vec<u8>) -> Result<()> {
        match (field.shape, &field.of) {
            (Shape::List { .. }, _) if !value.is_list_or_empty_table() => {
                Err(Fault::expected("a list", value))
            }
            (Shape::List { is_packed: false }, _) => {
                value.items().try_for_each(|item| self.tagged(field, item, out).map(drop))
            }
            (Shape::List { is_packed: true }, _) => {
                let mut packed = Vec::new();
                for item in value.items() {
                    self.untagged(field, item, &mut packed)?;
                }
                if !packed.is_empty() {
                    put_delimited(field.number, &packed, out);
                }
                Ok(())
            }
            (Shape::Map, Type::Message(entry)) if value.kind() == Kind::Map => {
                value.pairs().try_for_each(|pair| self.entry(field.number, &self.messages[*entry], pair, out))
            }
            (Shape::Map, _) => Err(Fault::expected("a map", value)),
            (Shape::Implicit | Shape::Optional, _) => {
                let start = out.len();
                if self.tagged(field, value, out)? && field.shape == Shape::Implicit {
                    out.truncate(start);
                }
                Ok(())
            }
        }
    }

    fn entry(
        self,
        number: u32,
        entry: &Message,
        (key, value): (Value, Value),
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let [key_field, value_field] = &entry.fields[..] else {
            return Err("a map's entry is not a key and a value".into());
        };
        let mut pair = Vec::new();
        match (&key_field.of, Doc::parsed(key.raw())) {
            (Type::String, _) | (_, Err(_)) => self.tagged(key_field, key, &mut pair)?,
            (_, Ok(number)) => self.tagged(key_field, number.root(), &mut pair)?,
        };
        self.tagged(value_field, value, &mut pair)?;
        put_delimited(number, &pair, out);
        Ok(())
    }

    /// Tells whether the value is its type's default.
    fn tagged(self, field: &Field, value: Value, out: &mut Vec<u8>) -> Result<bool> {
        put_tag(field.number, field.wire, out);
        let is_default = self.untagged(field, value, out)?;
        if field.wire == Wire::Group {
            put_tag(field.number, Wire::EndOfGroup, out);
        }
        Ok(is_default)
    }

    fn untagged(self, field: &Field, value: Value, out: &mut Vec<u8>) -> Result<bool> {
        let zigzag = |number: i64| ((number << 1) ^ (number >> 63)) as u64;
        let (mut number, mut bytes) = (0, Vec::new());
        match &field.of {
            Type::Double => number = float_of::<f64>(value)?.to_bits(),
            Type::Float => number = float_of::<f32>(value)?.to_bits().into(),
            Type::Int32 => number = integer_of::<i32>(value)? as u64,
            Type::Int64 => number = integer_of::<i64>(value)? as u64,
            Type::Uint32 => number = integer_of::<u32>(value)?.into(),
            Type::Uint64 => number = integer_of(value)?,
            Type::Sint32 => number = zigzag(integer_of::<i32>(value)?.into()),
            Type::Sint64 => number = zigzag(integer_of(value)?),
            Type::Bool => number = boolean_of(value)?.into(),
            Type::String => bytes = text_of(value)?.into(),
            Type::Bytes => bytes = base64_of(value)?,
            Type::Enum(names) => number = enum_number(names, value)? as u64,
            Type::Null => {}
            Type::Message(id) => self.message(*id, value, &mut bytes)?,
        }
        put_raw(Raw { number, bytes: &bytes }, field.wire, out);
        Ok(number == 0 && bytes.is_empty())
    }
}

fn enum_number(names: &[(i32, String)], value: Value) -> Result<i32> {
    if let Some((number, _)) = names.iter().find(|(_, name)| value.is(name.as_bytes())) {
        return Ok(*number);
    }
    integer_of(value).map_err(|_| {
        let names: Vec<_> = names.iter().map(|(_, name)| name.as_str()).collect();
        format!("the schema wants one of {:.200}", names.join(", ")).into()
    })
}

fn put_delimited(number: u32, bytes: &[u8], out: &mut Vec<u8>) {
    put_tag(number, Wire::Length, out);
    put_raw(Raw { number: 0, bytes }, Wire::Length, out);
}
