//! What a run without a server must remember of its own writes: the keys that a truncate would find, and the
//! versions that `only_if_newer` would.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::config::scalars::Json;
use crate::model::commands::Command;
use crate::model::json::{Doc, Value};
use crate::model::only_if_newer::{GUARD, is_higher};

/// A hash is kept as its fields, and a string under the empty name.
type Fields = BTreeMap<Vec<u8>, Vec<u8>>;

pub struct Stored {
    keys: BTreeMap<Bytes, Fields>,
    /// Whether the guard of the chain under way has held it back.
    is_holding_back: bool,
}

pub fn rendered(value: Value) -> Vec<u8> {
    let mut out = Vec::new();
    // What a config or a JSON text holds is UTF-8, which is all that rendering asks.
    let _ = value.render(&mut out);
    out
}

impl Stored {
    /// A map that a test gives stands for a hash, and for the same map as JSON.
    pub fn new(given: &BTreeMap<String, Json>) -> Self {
        let fields = |value: Value| {
            let hash = value.pairs().map(|(name, value)| (rendered(name), rendered(value)));
            hash.chain([(Vec::new(), rendered(value))]).collect()
        };
        let keys = given.iter().map(|(key, value)| (key.clone().into(), fields(value.0.root()))).collect();
        Self { keys, is_holding_back: false }
    }

    pub fn is_holding_back(&self) -> bool {
        self.is_holding_back
    }

    pub fn keys(&self) -> impl Iterator<Item = &Bytes> {
        self.keys.keys()
    }

    /// Tells whether the command is a write that Redis would make.
    pub fn apply(&mut self, command: Command) -> bool {
        self.is_holding_back &= command.is_chained();
        let (key, words): (_, Vec<_>) = (Bytes::copy_from_slice(command.key()), command.words().collect());
        match words[..] {
            _ if self.is_holding_back => return false,
            [name, _, read, new, ref names @ ..] if name == GUARD.as_bytes() => {
                self.is_holding_back =
                    self.version_text(&key, read, names).is_some_and(|stored| is_higher(&stored, new));
                return false;
            }
            [b"DEL", ..] => drop(self.keys.remove(&key)),
            [b"SET", _, value, ..] | [b"SETEX", _, _, value] => {
                self.keys.insert(key, [(Vec::new(), value.to_vec())].into());
            }
            [b"HSET", _, ref pairs @ ..] => {
                let pairs = pairs.chunks_exact(2).map(|pair| (pair[0].to_vec(), pair[1].to_vec()));
                self.keys.entry(key).or_default().extend(pairs);
            }
            _ => drop(self.keys.entry(key).or_default()),
        }
        true
    }

    fn version_text(&self, key: &[u8], read: &[u8], names: &[&[u8]]) -> Option<Vec<u8>> {
        let fields = self.keys.get(key)?;
        if read == b"HGET" {
            return fields.get(*names.first()?).cloned();
        }
        let json = Doc::parsed(fields.get(&b""[..])?).ok()?;
        names.iter().try_fold(json.root(), |value, name| value.get(name)).map(rendered)
    }
}
