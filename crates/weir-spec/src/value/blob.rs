//! Blobs: large values that are stored in a content-addressed store and passed by reference.

use std::{io, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{StoredValue, Value};
use crate::Digest;

/// An object with at most this many fields stays inline, so that reading `exit_code` never loads `stdout`.
const MAX_INLINE_OBJECT_FIELDS: usize = 64;

/// A reference to a stored value. Serialized under `$blob` in a [`StoredValue`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blob {
    pub digest: Digest,
    pub kind: BlobKind,
    /// The estimated size of the value in bytes, including nested blobs.
    pub weight: usize,
    /// The nesting depth of the value, including nested blobs.
    pub depth: usize,
}

/// The encoding of a blob's bytes. Serialized in a [`Blob`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlobKind {
    Text,
    Json,
}

impl Blob {
    pub(super) const REFERENCE_BYTES: usize = 128;

    pub fn decode(&self, bytes: &[u8]) -> io::Result<Value> {
        match self.kind {
            BlobKind::Text => Ok(str::from_utf8(bytes).map_err(io::Error::other)?.into()),
            BlobKind::Json => Ok(serde_json::from_slice::<StoredValue>(bytes)?.0),
        }
    }
}

/// A blob store. `save` returns only once the bytes are durable.
pub trait BlobAccess {
    fn load(&self, blob: &Blob) -> io::Result<Value>;
    fn save(&self, bytes: &[u8]) -> io::Result<Digest>;
}

impl Value {
    pub fn has_blobs(&self) -> bool {
        self.contains_value(&mut |value| matches!(value, Value::Blob(_)))
    }

    /// Returns a copy with every blob recursively loaded from `blobs`.
    pub fn resolve_blobs(&self, blobs: &dyn BlobAccess) -> io::Result<Value> {
        self.resolve_blobs_with(&mut |blob| blobs.load(blob))
    }

    pub(crate) fn resolve_blobs_with<E>(&self, load: &mut dyn FnMut(&Blob) -> Result<Value, E>) -> Result<Value, E> {
        if !self.has_blobs() {
            return Ok(self.clone());
        }
        self.try_map_leaves(&mut |leaf| match leaf {
            Value::Blob(blob) => load(blob)?.resolve_blobs_with(load),
            _ => Ok(leaf.clone()),
        })
    }

    /// Returns a copy in which data that exceeds `MAX_INLINE_BYTES` is saved to `blobs` and replaced by references.
    pub fn spill_to_blobs(&self, blobs: &dyn BlobAccess) -> io::Result<Value> {
        match self {
            _ if self.is_within_inline_limit() => Ok(self.clone()),
            Self::Object(object) if object.len() <= MAX_INLINE_OBJECT_FIELDS => {
                object.try_map(|field| field.store_as_blob(blobs)).map(Self::Object)
            }
            _ => self.store_as_blob(blobs),
        }
    }

    fn store_as_blob(&self, blobs: &dyn BlobAccess) -> io::Result<Value> {
        if self.is_within_inline_limit() {
            return Ok(self.clone());
        }
        let (size_bytes, depth) = self.measure_size().map_err(io::Error::other)?;
        let (kind, digest) = match self {
            Self::Text(text) => (BlobKind::Text, blobs.save(text.as_bytes())?),
            _ => (BlobKind::Json, blobs.save(&serde_json::to_vec(&StoredValue(self.clone()))?)?),
        };
        Ok(Self::Blob(Arc::new(Blob { digest, kind, weight: size_bytes, depth })))
    }
}
