//! SHA-256 digests, and the canonical JSON (RFC 8785) that they are computed from.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest as _, Sha256};

use crate::Value;

/// Serialized as `sha256:` and 64 hex digits, in FlowSpecs, locks and journals and on the wire.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

/// Serializes `value` as RFC 8785 JSON. Every number is rounded to a double, so it is not for passing data on.
///
/// # Panics
/// If `value` contains a blob reference, which has no JSON representation.
pub fn to_canonical_json(value: &impl Serialize) -> String {
    // The canonicalizer rejects the raw text of a long number.
    let canonicalize_rounded = |_| {
        let rounded = Value::parse_sorted(&serde_json::to_string(value)?)?;
        serde_json_canonicalizer::to_string(&rounded)
    };
    serde_json_canonicalizer::to_string(value)
        .or_else(canonicalize_rounded)
        .expect("`value` is serializable as canonical JSON")
}

impl Digest {
    pub fn hash_bytes(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn hash_canonical_json(value: &impl Serialize) -> Self {
        Self::hash_bytes(to_canonical_json(value))
    }

    /// Returns the next digest of a hash chain: the SHA-256 of `self` followed by `bytes`.
    pub fn chain_bytes(&self, bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::new().chain_update(self.0).chain_update(bytes).finalize().into())
    }

    pub fn to_hex(&self) -> String {
        hex::encode(self.0)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut buffer = [0; 71];
        buffer[..7].copy_from_slice(b"sha256:");
        hex::encode_to_slice(self.0, &mut buffer[7..]).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&buffer).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; 32];
        text.strip_prefix("sha256:")
            .filter(|digits| !digits.bytes().any(|digit| digit.is_ascii_uppercase()))
            .and_then(|digits| hex::decode_to_slice(digits, &mut bytes).ok())
            .map(|()| Self(bytes))
            .ok_or("a digest is `sha256:` and 64 lowercase hex digits")
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
