//! Reads Avro's binary encoding into a document.

use uuid::Uuid;

use super::types::{Field, Schema, Size, Type, TypeId};
use crate::model::json::Doc;
use crate::schema::ReadOptions;
use crate::schema::bytes::{Cursor, put_base64, put_text_field, utf8};
use crate::schema::fault::{Fault, Result, check_limits, too_large};
use crate::schema::logical::put_decimal;

#[inline]
pub fn read(schema: &Schema, body: &[u8], options: ReadOptions, doc: &mut Doc) -> Result<()> {
    let mut reader = Reader { types: &schema.types, input: Cursor(body), options, doc };
    reader.value(schema.root, 0)?;
    check_limits(reader.doc, 0, options)?;
    match reader.input.0.len() {
        0 => Ok(()),
        left => Err(format!("{left} bytes are left over after the value").into()),
    }
}

#[inline]
fn read_int(input: &mut Cursor) -> Result<i32> {
    i32::try_from(input.zigzag()?).map_err(|_| "an int has more than 32 bits".into())
}

struct Reader<'a> {
    types: &'a [Type],
    input: Cursor<'a>,
    options: ReadOptions,
    doc: &'a mut Doc,
}

impl<'a> Reader<'a> {
    /// The type of the next value: of a union, the branch that it takes.
    #[inline(always)]
    fn next_type(&mut self, id: TypeId) -> Result<&'a Type> {
        match &self.types[id] {
            Type::Union(branches) => Ok(&self.types[*self.choice(branches, "a union")?]),
            other => Ok(other),
        }
    }

    fn value(&mut self, id: TypeId, depth: usize) -> Result<()> {
        let of = self.next_type(id)?;
        self.value_of(of, depth)
    }

    /// The types that most fields have are written together with the name.
    #[inline(always)]
    fn field(&mut self, Field { name, of, .. }: &Field, depth: usize) -> Result<()> {
        match self.next_type(*of)? {
            Type::Int => self.doc.integer_field(name, read_int(&mut self.input)?.into()),
            Type::Long => self.doc.integer_field(name, self.input.zigzag()?),
            Type::String => put_text_field(name, self.bytes(None)?, self.doc)?,
            other => {
                self.doc.field(name);
                self.value_of(other, depth)?;
            }
        }
        Ok(())
    }

    fn value_of(&mut self, of: &'a Type, depth: usize) -> Result<()> {
        match of {
            Type::Null => self.doc.null(),
            Type::Int => self.doc.integer(read_int(&mut self.input)?),
            Type::Long => self.doc.integer(self.input.zigzag()?),
            Type::String => {
                let text = utf8(self.bytes(None)?)?;
                self.doc.string(text);
            }
            Type::Union(_) => return Err("a union is directly inside a union".into()),
            Type::Boolean => match self.input.array()? {
                [byte @ (0 | 1)] => self.doc.boolean(byte == 1),
                _ => return Err("a boolean is neither 0 nor 1".into()),
            },
            Type::Float => self.doc.float_or_null(f32::from_le_bytes(self.input.array()?)),
            Type::Double => self.doc.float_or_null(f64::from_le_bytes(self.input.array()?)),
            Type::Bytes(size) => put_base64(self.bytes(*size)?, self.doc),
            Type::Enum(symbols) => {
                let symbol = self.choice(symbols, "an enum")?;
                self.doc.string(symbol.as_bytes());
            }
            Type::Array(items) => {
                let list = self.doc.begin_list();
                self.blocks(depth + 1, |reader| reader.value(*items, depth + 1))?;
                self.doc.end(list);
            }
            Type::Map(values) => {
                let map = self.doc.begin_map();
                self.blocks(depth + 1, |reader| {
                    let key = utf8(reader.bytes(None)?)?;
                    reader.doc.key(key);
                    reader.value(*values, depth + 1)
                })?;
                self.doc.end(map);
            }
            Type::Record(fields) => self.record(fields, depth + 1)?,
            Type::Time(time) => time.put(self.input.zigzag()?.into(), self.doc)?,
            Type::Decimal { size, scale, .. } => put_decimal(self.bytes(*size)?, *scale, self.doc)?,
            Type::BigDecimal => {
                let mut inner = Cursor(self.bytes(None)?);
                let length = inner.zigzag()?;
                put_decimal(inner.take(length as u64)?, inner.zigzag()?, self.doc)?;
            }
            Type::VariableDecimal => {
                let scale = self.input.zigzag()?;
                put_decimal(self.bytes(None)?, scale, self.doc)?;
            }
            Type::Uuid(size) => {
                let uuid =
                    Uuid::from_slice(self.bytes(*size)?).map_err(|_| "a UUID does not have 16 bytes")?;
                self.doc.string(uuid.to_string().as_bytes());
            }
            Type::Duration => {
                let map = self.doc.begin_map();
                for part in Type::DURATION_PARTS {
                    self.doc.key(part.as_bytes());
                    self.doc.integer(u32::from_le_bytes(self.input.array()?));
                }
                self.doc.end(map);
            }
        }
        Ok(())
    }

    fn record(&mut self, fields: &'a [Field], depth: usize) -> Result<()> {
        check_limits(self.doc, depth, self.options)?;
        let map = self.doc.begin_map();
        for field in fields {
            self.field(field, depth).map_err(|fault| fault.in_field(&field.name))?;
        }
        self.doc.end_record(map, fields.len());
        Ok(())
    }

    /// Reads each item of an array or a map.
    fn blocks(&mut self, depth: usize, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            check_limits(self.doc, depth, self.options)?;
            let count = self.input.zigzag()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                let _bytes_in_block = self.input.zigzag()?;
            }
            if count.unsigned_abs() > self.options.max_bytes as u64 {
                return Err(too_large(self.options));
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
                check_limits(self.doc, depth, self.options)?;
            }
        }
    }

    #[inline]
    fn choice<T>(&mut self, choices: &'a [T], of: &str) -> Result<&'a T> {
        let index = self.input.zigzag()?;
        let chosen = usize::try_from(index).ok().and_then(|index| choices.get(index));
        chosen.ok_or_else(|| Fault::from(format!("{of} of {} has no number {index}", choices.len())))
    }

    #[inline]
    fn bytes(&mut self, size: Size) -> Result<&'a [u8]> {
        let length = match size {
            Some(size) => size as u64,
            None => u64::try_from(self.input.zigzag()?).map_err(|_| "a length is negative")?,
        };
        self.input.take(length)
    }
}
