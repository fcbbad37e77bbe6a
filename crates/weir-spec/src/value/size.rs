//! Measures the size of a value, and stops the traversal as soon as a limit is exceeded.

use super::{Value, blob::Blob};
use crate::limits;

/// The approximate JSON size of one value, excluding string contents.
const NODE_OVERHEAD_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SizeLimitError {
    #[error("it is larger than {0} bytes")]
    Bytes(usize),
    #[error("it is nested more than {0} levels deep")]
    Depth(usize),
    #[error("it holds more than {0} values")]
    Nodes(usize),
    #[error("it needs more than {0} bytes of memory")]
    Memory(usize),
}

/// Accumulates the size and depth of a value. A blob counts as its contents or as a reference.
struct SizeCounter {
    max_bytes: usize,
    counts_blob_contents: bool,
    size_bytes: usize,
    depth: usize,
}

impl SizeCounter {
    fn add_value(&mut self, value: &Value, depth: usize) -> Result<(), SizeLimitError> {
        let (bytes, nested_depth) = match value {
            Value::Text(text) => (text.len(), 0),
            Value::Number(number) => (number.as_long_literal().map_or(0, str::len), 0),
            Value::Blob(blob) if self.counts_blob_contents => (blob.weight, blob.depth),
            Value::Blob(_) => (Blob::REFERENCE_BYTES, 0),
            _ => (0, 0),
        };
        self.size_bytes += NODE_OVERHEAD_BYTES + bytes;
        self.depth = self.depth.max(depth + nested_depth);
        if self.size_bytes > self.max_bytes {
            return Err(SizeLimitError::Bytes(self.max_bytes));
        }
        if self.depth > limits::MAX_VALUE_DEPTH {
            return Err(SizeLimitError::Depth(limits::MAX_VALUE_DEPTH));
        }
        match value {
            Value::List(items) => items.iter().try_for_each(|item| self.add_value(item, depth + 1)),
            Value::Object(object) => object.iter().try_for_each(|(key, value)| {
                self.size_bytes += key.len();
                self.add_value(value, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}

impl Value {
    fn count_size(&self, max_bytes: usize, counts_blob_contents: bool) -> Result<SizeCounter, SizeLimitError> {
        let mut counter = SizeCounter { max_bytes, counts_blob_contents, size_bytes: 0, depth: 0 };
        counter.add_value(self, 0).map(|()| counter)
    }

    /// Returns the size in bytes and the depth, including blobs. Fails above `MAX_VALUE_BYTES` or `MAX_VALUE_DEPTH`.
    pub fn measure_size(&self) -> Result<(usize, usize), SizeLimitError> {
        self.count_size(limits::MAX_VALUE_BYTES, true).map(|counter| (counter.size_bytes, counter.depth))
    }

    /// Returns whether the value is small enough to be stored inline in a journal entry.
    pub fn is_within_inline_limit(&self) -> bool {
        self.count_size(limits::MAX_INLINE_BYTES, false).is_ok()
    }

    /// Fails if [`Self::to_json`] would allocate more than `MAX_JSON_COPY_BYTES`.
    pub fn check_json_copy_size(&self) -> Result<(), SizeLimitError> {
        const VALUE_BYTES: usize = size_of::<serde_json::Value>();
        /// `serde_json` allocates a B-tree node even for one field.
        const MAP_BYTES: usize = 640;
        const FIELD_BYTES: usize = 64;
        let mut size_bytes = 0;
        let is_too_large = self.contains_value(&mut |value| {
            size_bytes += VALUE_BYTES
                + match value {
                    Value::Text(text) => text.len(),
                    Value::Object(object) if !object.is_empty() => {
                        object.iter().map(|(key, _)| FIELD_BYTES + key.len()).sum::<usize>().max(MAP_BYTES)
                    }
                    _ => 0,
                };
            size_bytes > limits::MAX_JSON_COPY_BYTES
        });
        if is_too_large { Err(SizeLimitError::Memory(limits::MAX_JSON_COPY_BYTES)) } else { Ok(()) }
    }

    /// Returns canonical JSON, after checking the Flow Tool API's document limits. The value must contain no blobs.
    pub fn to_wire_json(&self, max_depth: usize) -> Result<String, SizeLimitError> {
        let mut node_count = 0;
        if self.contains_value(&mut |_| {
            node_count += 1;
            node_count > limits::MAX_WIRE_NODES
        }) {
            return Err(SizeLimitError::Nodes(limits::MAX_WIRE_NODES));
        }
        let size_error = SizeLimitError::Bytes(limits::MAX_WIRE_BYTES);
        match self.count_size(limits::MAX_WIRE_BYTES + NODE_OVERHEAD_BYTES * limits::MAX_WIRE_NODES, true) {
            Err(SizeLimitError::Bytes(_)) => return Err(size_error),
            Ok(counter) if counter.depth <= max_depth => {}
            _ => return Err(SizeLimitError::Depth(max_depth)),
        }
        let json = crate::digest::to_canonical_json(self);
        if json.len() <= limits::MAX_WIRE_BYTES { Ok(json) } else { Err(size_error) }
    }
}
