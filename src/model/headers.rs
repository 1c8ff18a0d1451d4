//! A record's headers.

use std::sync::Arc;

use super::wire::{self, Put, Reader};

/// Kafka headers, packed so that a record without any costs nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headers(Option<Arc<[u8]>>);

impl Headers {
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a [u8], &'a [u8])>) -> Self {
        let mut packed = Vec::new();
        for (name, value) in pairs {
            packed.bytes(name);
            packed.bytes(value);
        }
        Self::from_packed(&packed)
    }

    fn from_packed(packed: &[u8]) -> Self {
        Self((!packed.is_empty()).then(|| packed.into()))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn packed(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.with_hidden().filter(|(name, _)| !name.starts_with(&[0]))
    }

    /// With those in which a change event's facts travel.
    #[inline]
    pub(super) fn with_hidden(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut reader = Reader::new(self.packed());
        std::iter::from_fn(move || Some((reader.bytes().ok()?, reader.bytes().ok()?)))
    }

    /// The last header of that name, as Kafka's own clients read it.
    pub fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.iter().filter(|(found, _)| *found == name).last().map(|(_, value)| value)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.bytes(self.packed());
    }

    pub fn read(reader: &mut Reader) -> wire::Result<Self> {
        reader.bytes().map(Self::from_packed)
    }
}
