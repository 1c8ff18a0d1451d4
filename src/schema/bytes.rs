//! The numbers, lengths and text that Avro and Protobuf encode alike.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::fault::{Fault, Result};
use crate::model::json::{Doc, FieldName, Value};

const SHORT: &str = "the bytes end too soon";

/// The bytes that are left to read.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn varint(&mut self) -> Result<u64> {
        if let [byte @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return Ok((*byte).into());
        }
        let mut value = 0;
        for (index, byte) in self.0.iter().take(10).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte & 0x80 == 0 {
                self.0 = &self.0[index + 1..];
                return Ok(value);
            }
        }
        Err(if self.0.len() < 10 { SHORT } else { "a number has more than 64 bits" }.into())
    }

    #[inline]
    pub fn zigzag(&mut self) -> Result<i64> {
        self.varint().map(unzigzag)
    }

    #[inline]
    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        let split = usize::try_from(length).ok().and_then(|length| self.0.split_at_checked(length));
        let (taken, rest) = split.ok_or(SHORT)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(SHORT)?;
        self.0 = rest;
        Ok(*taken)
    }
}

#[inline]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

#[inline]
pub fn utf8(bytes: &[u8]) -> Result<&[u8]> {
    if bytes.is_ascii() || str::from_utf8(bytes).is_ok() {
        Ok(bytes)
    } else {
        Err("a string is not UTF-8".into())
    }
}

#[inline(always)]
pub fn put_text_field(name: &FieldName, bytes: &[u8], doc: &mut Doc) -> Result<()> {
    if !doc.plain_text_field(name, bytes) {
        doc.field(name);
        doc.string(utf8(bytes)?);
    }
    Ok(())
}

pub fn put_base64(bytes: &[u8], doc: &mut Doc) {
    doc.string(STANDARD.encode(bytes).as_bytes());
}

pub fn text_of<'a>(value: Value<'a>) -> Result<Cow<'a, [u8]>> {
    let text = value.string().ok_or_else(|| Fault::expected("a string", value))?;
    utf8(&text)?;
    Ok(text)
}

pub fn base64_of(value: Value) -> Result<Vec<u8>> {
    let text = value.string().ok_or_else(|| Fault::expected("bytes in base64", value))?;
    STANDARD.decode(text).map_err(|_| "the schema wants bytes, and this string is not base64".into())
}

pub fn boolean_of(value: Value) -> Result<bool> {
    value.boolean().ok_or_else(|| Fault::expected("true or false", value))
}

pub fn float_of<T: std::str::FromStr + Copy + Into<f64>>(value: Value) -> Result<T> {
    let number: T = value.number().ok_or_else(|| Fault::expected("a number", value))?;
    if number.into().is_finite() { Ok(number) } else { Err("the number is out of its type's range".into()) }
}

/// `7.0` counts as 7, since Lua's arithmetic often gives a float.
pub fn integer_of<T: TryFrom<i128>>(value: Value) -> Result<T> {
    let whole = match value.integer() {
        Some(whole) => Ok(i128::from(whole)),
        None => i128::try_from(super::logical::unscaled(value, 0)?),
    };
    let fitting = whole.ok().and_then(|whole| T::try_from(whole).ok());
    fitting.ok_or_else(|| "the number is out of its type's range".into())
}
