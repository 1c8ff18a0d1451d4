//! What a lookup asks of a server, and what it can get back.

use bytes::Bytes;
use smallvec::SmallVec;

use super::Key;

/// What a lookup's templates gave for one record. For Redis, that is a key and maybe a field or member.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query(pub SmallVec<[Key; 2]>);

impl Query {
    /// The value that messages name the query by.
    pub fn key(&self) -> &[u8] {
        self.0.first().map_or(&[], |key| key)
    }
}

/// An outage is none of these: the lookup waits until it has one.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    Nothing,
    Text(Bytes),
    Hash(Vec<(Bytes, Bytes)>),
    Member,
    /// The key is at fault, as with `WRONGTYPE`.
    Refused(String),
    /// The answer has this many bytes, which is over the limit, so it was not fetched.
    TooLarge(usize),
}

impl Found {
    /// About how much memory the answer takes.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Hash(fields) => fields.iter().map(|(name, value)| 64 + name.len() + value.len()).sum(),
            Self::TooLarge(bytes) => *bytes,
            Self::Nothing | Self::Member | Self::Refused(_) => 0,
        }
    }
}
