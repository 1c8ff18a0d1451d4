//! Reads JSON text into a [`Doc`].

use super::scan::Stop;
use super::{Doc, Kind, MAX_DEPTH, Token};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{problem} at byte {at}")]
pub struct JsonError {
    problem: &'static str,
    at: usize,
    follows_a_value: bool,
}

impl JsonError {
    /// Where the text that follows a whole value begins, if that is the problem.
    pub fn rest_at(&self) -> Option<usize> {
        self.follows_a_value.then_some(self.at)
    }
}

impl Doc {
    /// Reads JSON from outside: it must be UTF-8, and may start with a byte order mark.
    #[inline]
    pub fn parse(&mut self, text: &[u8]) -> Result<(), JsonError> {
        let text = text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text);
        let parsed = self.parse_to_depth(text, MAX_DEPTH);
        if parsed != Ok(Bytes::Ascii)
            && let Err(error) = str::from_utf8(text)
        {
            self.clear();
            return refuse("a byte that is not UTF-8", error.valid_up_to());
        }
        parsed.map(drop)
    }

    /// Reads text that a `Doc` wrote. Its strings may hold any bytes, and stages may have nested it.
    #[inline]
    pub fn parse_stored(&mut self, text: &[u8]) -> Result<(), JsonError> {
        self.parse_to_depth(text, 2 * MAX_DEPTH).map(drop)
    }

    fn parse_to_depth(&mut self, text: &[u8], depth: usize) -> Result<Bytes, JsonError> {
        self.clear();
        let length = text.len();
        if length >= u32::MAX as usize {
            return refuse("more than 4GiB of text", 0);
        }
        // No value goes on through a zero, so every scan can read a whole chunk and still stop in time.
        self.text.reserve(length + 16);
        self.text.extend_from_slice(text);
        self.text.extend_from_slice(&[0; 16]);
        let mut parser = Parser { length, tape: &mut self.tape, bytes: Bytes::Ascii };
        let parsed = parser.document(&self.text, depth).map(|()| parser.bytes);
        self.text.truncate(length);
        parsed.inspect_err(|_| self.clear())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Bytes {
    Ascii,
    Any,
}

/// Each step takes the padded text and a place in it, and gives the place after what it read.
struct Parser<'a> {
    /// Of the text without its padding.
    length: usize,
    tape: &'a mut Vec<Token>,
    bytes: Bytes,
}

type Step = Result<usize, JsonError>;

#[cold]
fn refuse<T>(problem: &'static str, at: usize) -> Result<T, JsonError> {
    Err(JsonError { problem, at, follows_a_value: false })
}

/// The next byte that is not white space, and its place.
#[inline(always)]
fn peek(text: &[u8], mut at: usize) -> (u8, usize) {
    loop {
        match text[at] {
            byte @ b'!'.. => return (byte, at),
            b' ' | b'\t' | b'\n' | b'\r' => at += 1,
            byte => return (byte, at),
        }
    }
}

#[inline(always)]
fn digits(text: &[u8], at: usize) -> Step {
    match Stop::NotDigit.find(text, at) {
        end if end > at => Ok(end),
        _ => refuse("expected a digit", at),
    }
}

impl Parser<'_> {
    #[inline(always)]
    fn document(&mut self, text: &[u8], depth: usize) -> Result<(), JsonError> {
        let (_, end) = peek(text, self.value(text, 0, depth)?);
        if end == self.length {
            return Ok(());
        }
        Err(JsonError { problem: "more text after the value", at: end, follows_a_value: true })
    }

    #[inline(always)]
    fn push(&mut self, kind: Kind, start: usize, end: usize) {
        let next = self.tape.len() as u32 + 1;
        self.tape.push(Token::new(kind, start as u32, end as u32, next));
    }

    #[inline(always)]
    fn value(&mut self, text: &[u8], at: usize, depth: usize) -> Step {
        match peek(text, at) {
            (b'"', at) => self.string(text, at),
            (b'1'..=b'9', at) => self.number(text, at, Stop::NotDigit.find(text, at)),
            (_, at) => self.other_value(text, at, depth),
        }
    }

    #[inline(never)]
    fn other_value(&mut self, text: &[u8], at: usize, depth: usize) -> Step {
        match text[at] {
            b'{' => self.container::<true>(text, at, depth),
            b'[' => self.container::<false>(text, at, depth),
            b'0' => self.number(text, at, at + 1),
            b'-' if text[at + 1] == b'0' => self.number(text, at, at + 2),
            b'-' => self.number(text, at, digits(text, at + 1)?),
            b't' => self.word(text, at, b"true", Kind::True),
            b'f' => self.word(text, at, b"false", Kind::False),
            b'n' => self.word(text, at, b"null", Kind::Null),
            b'N' | b'I' => refuse("expected a value (JSON has no NaN or Infinity)", at),
            _ if at == self.length => refuse("the text ends where a value should be", at),
            _ => refuse("expected a value", at),
        }
    }

    #[inline(always)]
    fn word(&mut self, text: &[u8], at: usize, word: &[u8], kind: Kind) -> Step {
        if !text[at..].starts_with(word) {
            return refuse("expected a value", at);
        }
        self.push(kind, at, at + word.len());
        Ok(at + word.len())
    }

    #[inline(never)]
    fn container<const IS_MAP: bool>(&mut self, text: &[u8], start: usize, depth: usize) -> Step {
        let (kind, close) = if IS_MAP { (Kind::Map, b'}') } else { (Kind::List, b']') };
        let Some(depth) = depth.checked_sub(1) else { return refuse("nested deeper than 128 levels", start) };
        let (index, mut size) = (self.tape.len(), 0);
        self.push(kind, start, start);
        let (first, mut at) = peek(text, start + 1);
        if first != close {
            loop {
                if IS_MAP {
                    at = self.key(text, at)?;
                }
                let after;
                (after, at) = peek(text, self.value(text, at, depth)?);
                size += 1;
                match after {
                    b',' => at += 1,
                    _ if after == close => break,
                    _ if at == self.length => return refuse("the text ends before its closing bracket", at),
                    _ => return refuse("expected a comma or a closing bracket", at),
                }
            }
        }
        let next = self.tape.len();
        self.tape[index] = Token {
            size: size.min(u8::MAX.into()) as u8,
            is_flat: IS_MAP && next - index == 2 * size + 1,
            ..Token::new(kind, start as u32, at as u32 + 1, next as u32)
        };
        Ok(at + 1)
    }

    #[inline(always)]
    fn key(&mut self, text: &[u8], at: usize) -> Step {
        let end = match peek(text, at) {
            (b'"', at) => self.string(text, at)?,
            (_, at) => return refuse("expected a key in double quotes", at),
        };
        match peek(text, end) {
            (b':', at) => Ok(at + 1),
            (_, at) => refuse("expected a colon", at),
        }
    }

    #[inline(always)]
    fn string(&mut self, text: &[u8], quote: usize) -> Step {
        let end = Stop::SpecialOrNotAscii.find(text, quote + 1);
        if text[end] != b'"' {
            return self.other_string(text, quote + 1, end);
        }
        self.push(Kind::Plain, quote + 1, end);
        Ok(end + 1)
    }

    #[inline(never)]
    fn other_string(&mut self, text: &[u8], start: usize, mut at: usize) -> Step {
        let mut kind = Kind::Plain;
        loop {
            at = Stop::Special.find(text, at);
            match text[at] {
                b'"' => break,
                b'\\' => match escape(&text[at..]) {
                    Some((_, length)) => (kind, at) = (Kind::Escaped, at + length),
                    None => return refuse("an invalid escape", at),
                },
                _ if at == self.length => return refuse("the text ends inside a string", at),
                _ => return refuse("an unescaped control character in a string", at),
            }
        }
        self.bytes = Bytes::Any;
        self.push(kind, start, at);
        Ok(at + 1)
    }

    /// The number's whole part ends at `at`.
    #[inline(always)]
    fn number(&mut self, text: &[u8], start: usize, mut at: usize) -> Step {
        let mut kind = Kind::Integer;
        if text[at] == b'.' {
            (kind, at) = (Kind::Float, digits(text, at + 1)?);
        }
        if text[at] | 0x20 == b'e' {
            let sign = usize::from(matches!(text[at + 1], b'+' | b'-'));
            (kind, at) = (Kind::Float, digits(text, at + 1 + sign)?);
        }
        self.push(kind, start, at);
        Ok(at)
    }
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
fn escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |sum, digit| Some(sum * 16 + char::from(*digit).to_digit(16)? as u16))
    };
    let simple = match text.get(1)? {
        b'u' => {
            // Half of a pair is what JavaScript writes when it cuts an emoji in two.
            let found = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?;
            let found = found.unwrap_or(char::REPLACEMENT_CHARACTER);
            return Some((found, 6 * found.len_utf16()));
        }
        b'n' => '\n',
        b't' => '\t',
        b'r' => '\r',
        b'b' => '\x08',
        b'f' => '\x0c',
        same @ (b'"' | b'\\' | b'/') => char::from(*same),
        _ => return None,
    };
    Some((simple, 2))
}

/// Appends the bytes that a parsed string stands for.
pub fn unescape(mut raw: &[u8], out: &mut Vec<u8>) {
    loop {
        let (plain, rest) = raw.split_at(Stop::Special.find(raw, 0));
        out.extend_from_slice(plain);
        let Some((found, length)) = escape(rest) else { return };
        out.extend_from_slice(found.encode_utf8(&mut [0; 4]).as_bytes());
        raw = &rest[length..];
    }
}
