//! Copies of a document in which some values are put right.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Doc, Kind, Value};

/// A float holds every decimal of up to this many digits.
const EXACT_DIGITS: usize = 15;

impl Value<'_> {
    /// Whether this is a decimal that would not come back from a float as it is written.
    fn is_long_decimal(self) -> bool {
        let survives = |float: f64| ryu::Buffer::new().format(float).as_bytes() == self.raw();
        self.kind() == Kind::Float && self.raw().len() > EXACT_DIGITS && !self.number().is_some_and(survives)
    }

    /// A copy in which each string that is exactly `bytes` is base64.
    pub fn with_base64_for(self, bytes: &[u8]) -> Doc {
        let mut doc = Doc::default();
        doc.amended(self, self, &|doc, value, _| {
            if value.is(bytes) { doc.string(STANDARD.encode(bytes).as_bytes()) } else { doc.value(value) }
        });
        doc
    }
}

impl Doc {
    #[inline]
    pub fn has_long_decimals(&self) -> bool {
        let is_long = |token| Value { doc: self, index: 0, token }.is_long_decimal();
        self.tape.iter().any(|token| token.kind == Kind::Float && is_long(token))
    }

    /// Gives each float the digits that `original` has in the same place, if they round to it.
    pub fn restore_digits(&mut self, original: &Doc) {
        let rounded = std::mem::take(self);
        self.amended(rounded.root(), original.root(), &|doc, value, original| {
            let is_same = |original: &Value| {
                original.is_long_decimal()
                    && value.kind() == Kind::Float
                    && original.number::<f64>() == value.number()
            };
            doc.value(original.filter(is_same).unwrap_or(value));
        });
    }

    /// Copies `value`, and lets `write` add each single value, given its counterpart in `other`.
    fn amended<'a>(
        &mut self,
        value: Value,
        other: impl Into<Option<Value<'a>>>,
        write: &dyn Fn(&mut Doc, Value, Option<Value>),
    ) {
        let other = other.into();
        match value.kind() {
            Kind::List => {
                let (list, mut others) = (self.begin_list(), other.into_iter().flat_map(Value::items));
                for item in value.items() {
                    self.amended(item, others.next(), write);
                }
                self.end(list);
            }
            Kind::Map => {
                let others: hashbrown::HashMap<_, _> = other
                    .into_iter()
                    .flat_map(Value::pairs)
                    .map(|(key, value)| (key.string(), value))
                    .collect();
                let map = self.begin_map();
                for (key, item) in value.pairs() {
                    self.copy_key(key);
                    self.amended(item, others.get(&key.string()).copied(), write);
                }
                self.end(map);
            }
            _ => write(self, value, other),
        }
    }
}
