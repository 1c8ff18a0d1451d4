//! The hashes that scripts and templates offer.

use openssl::hash::{MessageDigest, hash};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Digest {
    Md5,
    Sha1,
    Sha256,
}

impl Digest {
    pub const ALL: [(&str, Self); 3] = [("md5", Self::Md5), ("sha1", Self::Sha1), ("sha256", Self::Sha256)];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(known, _)| *known == name).map(|(_, digest)| *digest)
    }

    pub fn hex(self, bytes: &[u8]) -> Result<String, String> {
        let digest = match self {
            Self::Md5 => MessageDigest::md5(),
            Self::Sha1 => MessageDigest::sha1(),
            Self::Sha256 => MessageDigest::sha256(),
        };
        hash(digest, bytes).map(|sum| hex(&sum)).map_err(|error| error.to_string())
    }
}

pub fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}
