//! A flat MessagePack list of strings and small integers.
//!
//! The commit script takes whole batches in this form: Redis unpacks one argument in C far faster
//! than a client can send, and Redis parse, thousands.

const ARRAY: u8 = 0xdd;
const STRING: u8 = 0xdb;
const INTEGER: u8 = 0xd1;

/// The bytes before a string's or a list's content.
pub const HEADER: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct Packed {
    bytes: Vec<u8>,
    items: u32,
}

impl Default for Packed {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Packed {
    pub fn with_capacity(capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(HEADER + capacity);
        bytes.extend([ARRAY, 0, 0, 0, 0]);
        Self { bytes, items: 0 }
    }

    pub fn items(&self) -> usize {
        self.items as usize
    }

    pub fn push(&mut self, string: &[u8]) {
        self.push_with(|out| out.extend_from_slice(string));
    }

    /// Adds the string that `write` appends.
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        put_string(&mut self.bytes, write);
        self.items += 1;
    }

    pub fn push_integer(&mut self, value: i16) {
        self.bytes.push(INTEGER);
        self.bytes.extend(value.to_be_bytes());
        self.items += 1;
    }

    /// Adds `count` strings that [`put_string`] wrote.
    #[inline]
    pub fn extend(&mut self, strings: &[u8], count: u32) {
        self.bytes.extend_from_slice(strings);
        self.items += count;
    }

    /// The items of a list that holds only strings.
    #[cfg(test)]
    pub fn strings(&self) -> impl Iterator<Item = &[u8]> {
        strings(&self.bytes[HEADER..])
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes[1..HEADER].copy_from_slice(&self.items.to_be_bytes());
        self.bytes
    }
}

/// Appends, as one MessagePack string, whatever `write` appends.
#[inline]
pub fn put_string<R>(bytes: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> R) -> R {
    bytes.extend([STRING, 0, 0, 0, 0]);
    let start = bytes.len();
    let result = write(bytes);
    let length = (bytes.len() - start) as u32;
    bytes[start - 4..start].copy_from_slice(&length.to_be_bytes());
    result
}

/// Splits the first [`put_string`] off, with its header.
#[inline]
pub fn split_string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let [_, length @ ..] = bytes.first_chunk::<HEADER>()?;
    bytes.split_at_checked(HEADER + u32::from_be_bytes(*length) as usize)
}

/// Reads back a run of [`put_string`]s.
#[inline]
pub fn strings(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    std::iter::from_fn(move || {
        let (string, rest) = split_string(bytes)?;
        bytes = rest;
        Some(&string[HEADER..])
    })
}
