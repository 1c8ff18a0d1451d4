//! Protobuf's tags and delimiters, which need no schema.

use smallvec::{SmallVec, smallvec};

use crate::model::json::MAX_DEPTH;
use crate::model::wire::Put;
use crate::schema::bytes::Cursor;
use crate::schema::fault::{Fault, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Varint = 0,
    Fixed64 = 1,
    Length = 2,
    Group = 3,
    EndOfGroup = 4,
    Fixed32 = 5,
}

/// One value as it was written: either a number or bytes. The default of every type is the default of this.
#[derive(Clone, Copy, Default)]
pub struct Raw<'a> {
    pub number: u64,
    pub bytes: &'a [u8],
}

#[inline]
pub fn read_tag(input: &mut Cursor) -> Result<(u32, Wire)> {
    let tag = input.varint()?;
    let wire = match tag & 7 {
        0 => Wire::Varint,
        1 => Wire::Fixed64,
        2 => Wire::Length,
        3 => Wire::Group,
        4 => Wire::EndOfGroup,
        5 => Wire::Fixed32,
        _ => return Err("a field's tag is not valid".into()),
    };
    match tag >> 3 {
        number @ 1..0x2000_0000 => Ok((number as u32, wire)),
        _ => Err("a field's tag is not valid".into()),
    }
}

#[inline(always)]
pub fn read_raw<'a>(input: &mut Cursor<'a>, wire: Wire) -> Result<Raw<'a>> {
    let (number, bytes) = match wire {
        Wire::Varint => (input.varint()?, &[][..]),
        Wire::Fixed64 => (u64::from_le_bytes(input.array()?), &[][..]),
        Wire::Fixed32 => (u32::from_le_bytes(input.array()?).into(), &[][..]),
        Wire::Length => {
            let length = input.varint()?;
            (0, input.take(length)?)
        }
        Wire::Group => (0, read_group(input)?),
        Wire::EndOfGroup => return Err("a group ends that has not begun".into()),
    };
    Ok(Raw { number, bytes })
}

#[cold]
fn read_group<'a>(input: &mut Cursor<'a>) -> Result<&'a [u8]> {
    let (start, mut open) = (input.0, 1usize);
    loop {
        let inside = &start[..start.len() - input.0.len()];
        match read_tag(input)?.1 {
            Wire::Group => open += 1,
            Wire::EndOfGroup if open == 1 => return Ok(inside),
            Wire::EndOfGroup => open -= 1,
            other => drop(read_raw(input, other)?),
        }
    }
}

/// The last value of each of the fields 1 to `N` of a message.
pub fn first_fields<const N: usize>(bytes: &[u8]) -> Result<[Raw<'_>; N]> {
    let (mut input, mut found) = (Cursor(bytes), [Raw::default(); N]);
    while !input.0.is_empty() {
        let (number, wire) = read_tag(&mut input)?;
        let raw = read_raw(&mut input, wire)?;
        if let Some(slot) = found.get_mut(number as usize - 1) {
            *slot = raw;
        }
    }
    Ok(found)
}

pub fn put_tag(number: u32, wire: Wire, out: &mut Vec<u8>) {
    out.uint(u64::from(number) << 3 | wire as u64);
}

/// Writes a value without its tag. A group's end is left to the caller.
pub fn put_raw(raw: Raw, wire: Wire, out: &mut Vec<u8>) {
    match wire {
        Wire::Varint => out.uint(raw.number),
        Wire::Fixed64 => out.extend(raw.number.to_le_bytes()),
        Wire::Fixed32 => out.extend((raw.number as u32).to_le_bytes()),
        Wire::Length => out.bytes(raw.bytes),
        Wire::Group | Wire::EndOfGroup => out.extend_from_slice(raw.bytes),
    }
}

/// The path to a message through those that it is declared in.
pub type Indexes = SmallVec<[usize; 4]>;

/// Reads what Confluent's serializers put between a schema's id and the message.
#[inline]
pub fn read_indexes(bytes: &[u8]) -> std::result::Result<(Indexes, &[u8]), String> {
    let mut input = Cursor(bytes);
    let mut number = || {
        let number = input.zigzag().map_err(Fault::describe)?;
        usize::try_from(number).map_err(|_| "a message index is negative".to_owned())
    };
    let indexes = match number()? {
        0 => smallvec![0],
        count @ ..=MAX_DEPTH => (0..count).map(|_| number()).collect::<std::result::Result<_, _>>()?,
        _ => return Err("it has too many message indexes".into()),
    };
    Ok((indexes, input.0))
}

/// Whether what follows a schema's id could be Protobuf. It serves only to word an error.
pub fn is_like_a_framed_message(bytes: &[u8]) -> bool {
    read_indexes(bytes).is_ok_and(|(_, body)| !body.is_empty() && first_fields::<0>(body).is_ok())
}
