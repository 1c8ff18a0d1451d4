//! Reads JSON text into a [`Doc`].

use super::{Doc, Kind, MAX_DEPTH, Token, find_special};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{problem} at byte {at}")]
pub struct JsonError {
    problem: &'static str,
    at: usize,
}

impl Doc {
    /// Reads JSON from outside: it must be UTF-8, and may start with a byte order mark.
    pub fn parse(&mut self, text: &[u8]) -> Result<(), JsonError> {
        let text = text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text);
        if !text.is_ascii()
            && let Err(error) = str::from_utf8(text)
        {
            self.clear();
            return Err(JsonError { problem: "a byte that is not UTF-8", at: error.valid_up_to() });
        }
        self.parse_to_depth(text, MAX_DEPTH)
    }

    /// Reads text that a `Doc` wrote. Its strings may hold any bytes, and stages may have nested it.
    pub fn parse_stored(&mut self, text: &[u8]) -> Result<(), JsonError> {
        self.parse_to_depth(text, 2 * MAX_DEPTH)
    }

    fn parse_to_depth(&mut self, text: &[u8], depth: usize) -> Result<(), JsonError> {
        self.clear();
        let mut parser = Parser { text, at: 0, tape: &mut self.tape };
        let parsed = parser.document(depth).map_err(|problem| JsonError { problem, at: parser.at });
        match parsed {
            Ok(()) => self.text.extend_from_slice(text),
            Err(_) => self.tape.clear(),
        }
        parsed
    }
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    tape: &'a mut Vec<Token>,
}

type Step = Result<(), &'static str>;

impl Parser<'_> {
    fn document(&mut self, depth: usize) -> Step {
        if u32::try_from(self.text.len()).is_err() {
            return Err("more than 4GiB of text");
        }
        self.value(depth)?;
        if self.peek().is_some() { Err("more text after the value") } else { Ok(()) }
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, kind: Kind, start: usize) {
        let next = self.tape.len() as u32 + 1;
        self.tape.push(Token { kind, size: 0, start: start as u32, end: self.at as u32, next });
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Step {
        match self.peek() {
            Some(b'"') => self.string(),
            Some(b'-' | b'0'..=b'9') => self.number(),
            Some(b'{') => self.container(Kind::Map, b'}', depth),
            Some(b'[') => self.container(Kind::List, b']', depth),
            Some(b't') => self.word(b"true", Kind::True),
            Some(b'f') => self.word(b"false", Kind::False),
            Some(b'n') => self.word(b"null", Kind::Null),
            Some(b'N' | b'I') => Err("expected a value (JSON has no NaN or Infinity)"),
            Some(_) => Err("expected a value"),
            None => Err("the text ends where a value should be"),
        }
    }

    fn word(&mut self, word: &[u8], kind: Kind) -> Step {
        let start = self.at;
        if !self.text[start..].starts_with(word) {
            return Err("expected a value");
        }
        self.at += word.len();
        self.push(kind, start);
        Ok(())
    }

    fn container(&mut self, kind: Kind, close: u8, depth: usize) -> Step {
        let depth = depth.checked_sub(1).ok_or("nested deeper than 128 levels")?;
        let index = self.tape.len();
        self.push(kind, self.at);
        self.at += 1;
        let mut size = 0u16;
        while size > 0 || self.peek() != Some(close) {
            if kind == Kind::Map {
                self.key()?;
            }
            self.value(depth)?;
            size = size.saturating_add(1);
            match self.peek() {
                Some(b',') => self.at += 1,
                Some(byte) if byte == close => break,
                Some(_) => return Err("expected a comma or a closing bracket"),
                None => return Err("the text ends before its closing bracket"),
            }
        }
        self.at += 1;
        let next = self.tape.len() as u32;
        self.tape[index] = Token { size, end: self.at as u32, next, ..self.tape[index] };
        Ok(())
    }

    #[inline(always)]
    fn key(&mut self) -> Step {
        if self.peek() != Some(b'"') {
            return Err("expected a key in double quotes");
        }
        self.string()?;
        if self.peek() != Some(b':') {
            return Err("expected a colon");
        }
        self.at += 1;
        Ok(())
    }

    #[inline(always)]
    fn string(&mut self) -> Step {
        let start = self.at + 1;
        self.at = find_special(self.text, start);
        if self.text.get(self.at) != Some(&b'"') {
            return self.escaped_string(start);
        }
        self.push(Kind::Plain, start);
        self.at += 1;
        Ok(())
    }

    #[cold]
    fn escaped_string(&mut self, start: usize) -> Step {
        loop {
            self.at = find_special(self.text, self.at);
            match self.text.get(self.at) {
                Some(b'"') => break,
                Some(b'\\') => self.at += escape(&self.text[self.at..]).ok_or("an invalid escape")?.1,
                Some(_) => return Err("an unescaped control character in a string"),
                None => return Err("the text ends inside a string"),
            }
        }
        self.push(Kind::Escaped, start);
        self.at += 1;
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self) -> Step {
        let start = self.at;
        let mut kind = Kind::Integer;
        self.eat(b"-");
        if !self.eat(b"0") {
            self.digits()?;
        }
        if self.eat(b".") {
            kind = Kind::Float;
            self.digits()?;
        }
        if self.eat(b"eE") {
            kind = Kind::Float;
            self.eat(b"+-");
            self.digits()?;
        }
        self.push(kind, start);
        Ok(())
    }

    #[inline(always)]
    fn eat<const N: usize>(&mut self, any_of: &[u8; N]) -> bool {
        let found = self.text.get(self.at).is_some_and(|byte| any_of.contains(byte));
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn digits(&mut self) -> Step {
        let count = self.text[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err("expected a digit") } else { Ok(()) }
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
            let found = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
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
        let (plain, rest) = raw.split_at(find_special(raw, 0));
        out.extend_from_slice(plain);
        let Some((found, length)) = escape(rest) else { return };
        out.extend_from_slice(found.encode_utf8(&mut [0; 4]).as_bytes());
        raw = &rest[length..];
    }
}
