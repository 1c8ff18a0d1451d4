//! Builds a [`Doc`] value by value, writing its text and its index together.

use super::scan::Stop;
use super::{Doc, Kind, Token, Value};

/// A list or map that has been begun, to be given back to [`Doc::end`].
#[must_use]
pub struct Open(usize);

impl Doc {
    #[inline]
    pub(super) fn separate(&mut self) {
        if !matches!(self.text.last(), None | Some(b'[' | b'{' | b':')) {
            self.text.push(b',');
        }
    }

    #[inline]
    fn index(&mut self, kind: Kind, start: usize) {
        let (end, next) = (self.text.len() as u32, self.tape.len() as u32 + 1);
        self.tape.push(Token::new(kind, start as u32, end, next));
    }

    #[inline]
    fn token(&mut self, kind: Kind, text: &[u8]) {
        self.separate();
        let start = self.text.len();
        self.text.extend_from_slice(text);
        self.index(kind, start);
    }

    pub fn null(&mut self) {
        self.token(Kind::Null, b"null");
    }

    pub fn boolean(&mut self, value: bool) {
        if value { self.token(Kind::True, b"true") } else { self.token(Kind::False, b"false") }
    }

    #[inline]
    pub fn integer(&mut self, value: impl itoa::Integer) {
        self.token(Kind::Integer, itoa::Buffer::new().format(value).as_bytes());
    }

    pub fn float(&mut self, value: f64) -> Result<(), &'static str> {
        if !value.is_finite() {
            return Err(if value.is_nan() { "NaN" } else { "infinity" });
        }
        self.token(Kind::Float, ryu::Buffer::new().format_finite(value).as_bytes());
        Ok(())
    }

    /// In the fewest digits that give the same number of that width. NaN and infinity are null.
    #[inline]
    pub fn float_or_null(&mut self, value: impl ryu::Float + Into<f64>) {
        if value.into().is_finite() {
            self.token(Kind::Float, ryu::Buffer::new().format_finite(value).as_bytes());
        } else {
            self.null();
        }
    }

    /// `digits` must be a JSON number.
    pub fn number(&mut self, digits: &str) {
        let kind = if digits.contains(['.', 'e', 'E']) { Kind::Float } else { Kind::Integer };
        self.token(kind, digits.as_bytes());
    }

    /// Like [`Self::number`], for a number whose zeros after the point are part of it.
    pub fn decimal(&mut self, digits: &str) {
        self.number(digits);
        self.tape.last_mut().into_iter().for_each(|token| token.is_decimal = true);
    }

    #[inline]
    pub fn string(&mut self, value: &[u8]) {
        self.separate();
        self.text.push(b'"');
        let (start, mut kind) = (self.text.len(), Kind::Plain);
        if Stop::Special.is_absent(value) {
            self.text.extend_from_slice(value);
        } else {
            self.escape_all(value);
            kind = Kind::Escaped;
        }
        self.index(kind, start);
        self.text.push(b'"');
    }

    #[cold]
    fn escape_all(&mut self, mut value: &[u8]) {
        loop {
            let (plain, rest) = value.split_at(Stop::Special.find(value, 0));
            self.text.extend_from_slice(plain);
            let Some((special, rest)) = rest.split_first() else { return };
            self.escape(*special);
            value = rest;
        }
    }

    fn escape(&mut self, byte: u8) {
        let hex = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
        match byte {
            b'"' | b'\\' => self.text.extend([b'\\', byte]),
            b'\n' => self.text.extend(b"\\n"),
            b'\r' => self.text.extend(b"\\r"),
            b'\t' => self.text.extend(b"\\t"),
            _ => self.text.extend([b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 15)]),
        }
    }

    #[inline]
    pub fn key(&mut self, name: &[u8]) {
        self.string(name);
        self.text.push(b':');
    }

    pub fn begin_list(&mut self) -> Open {
        self.token(Kind::List, b"[");
        Open(self.tape.len() - 1)
    }

    pub fn begin_map(&mut self) -> Open {
        self.token(Kind::Map, b"{");
        Open(self.tape.len() - 1)
    }

    pub fn end(&mut self, open: Open) {
        let is_container = |token: &Token| matches!(token.kind, Kind::List | Kind::Map);
        let is_flat =
            self.tape[open.0].kind == Kind::Map && !self.tape[open.0 + 1..].iter().any(is_container);
        self.close(open, is_flat);
    }

    /// Like [`Self::end`], for a map whose number of fields is known.
    #[inline]
    pub fn end_record(&mut self, open: Open, fields: usize) {
        let is_flat = self.tape.len() == open.0 + 1 + 2 * fields;
        self.close(open, is_flat);
    }

    /// Like [`Self::end`], for a map that is known to hold no list or map.
    #[inline]
    pub fn end_flat(&mut self, open: Open) {
        self.close(open, true);
    }

    #[inline]
    fn close(&mut self, Open(index): Open, is_flat: bool) {
        let token = self.tape[index];
        let is_map = token.kind == Kind::Map;
        self.text.push(if is_map { b'}' } else { b']' });
        // Counting descendants, not children, overestimates; the size is only a hint.
        let size = ((self.tape.len() - index - 1) >> usize::from(is_map)).min(u8::MAX.into()) as u8;
        let (end, next) = (self.text.len() as u32, self.tape.len() as u32);
        self.tape[index] = Token { size, is_flat, ..Token::new(token.kind, token.start, end, next) };
    }

    /// Takes back a list or map, with all that is in it.
    pub fn abandon(&mut self, Open(index): Open) {
        let start = self.tape[index].start as usize;
        self.text.truncate(start - usize::from(self.text[..start].ends_with(b",")));
        self.tape.truncate(index);
    }

    /// Copies a value from another document.
    pub fn value(&mut self, value: Value) {
        let quoted = u32::from(matches!(value.kind(), Kind::Plain | Kind::Escaped));
        let (start, end) = (value.token.start - quoted, value.token.end + quoted);
        if start == end {
            return self.null();
        }
        self.separate();
        let (text_at, tape_at) = (self.text.len() as u32, self.tape.len() as u32);
        self.text.extend_from_slice(&value.doc.text[start as usize..end as usize]);
        let tokens = &value.doc.tape[value.index as usize..value.token.next as usize];
        self.tape.extend(tokens.iter().map(|token| Token {
            start: token.start - start + text_at,
            end: token.end - start + text_at,
            next: token.next - value.index + tape_at,
            ..*token
        }));
    }

    /// Copies the key of a pair from another document's map.
    pub fn copy_key(&mut self, key: Value) {
        self.value(key);
        self.text.push(b':');
    }

    /// Copies one pair from another document's map.
    pub fn pair(&mut self, key: Value, value: Value) {
        self.copy_key(key);
        self.value(value);
    }

    /// Begins this empty document as the map `base` less the key `without`.
    pub fn extend_map(&mut self, base: &Doc, without: &[u8]) -> Open {
        let root = base.root();
        if root.get(without).is_none() && root.size_hint() > 0 {
            self.value(root);
            self.text.pop();
            return Open(0);
        }
        let map = self.begin_map();
        root.pairs().filter(|(key, _)| !key.is(without)).for_each(|(key, value)| self.pair(key, value));
        map
    }

    /// Makes this document the map `{name: value}`.
    pub fn wrap(&mut self, name: &str, value: &[u8]) {
        self.clear();
        let map = self.begin_map();
        self.key(name.as_bytes());
        self.string(value);
        self.end(map);
    }
}
