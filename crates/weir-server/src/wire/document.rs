//! The size limits of documents and envelopes, and the digest of an input.

use serde::de::DeserializeOwned;
use weir_spec::{
    Digest, Schema, Value,
    schema::SchemaViolation,
    value::{MAX_EXACT_INTEGER, SizeLimitError},
};

use super::Invalid;
use crate::limits;

/// Computes the digest of a standalone `document`, and enforces its size limits.
pub fn compute_digest(document: &Value) -> Result<Digest, SizeLimitError> {
    document.to_wire_json(limits::MAX_MESSAGE_DEPTH).map(Digest::hash_bytes)
}

pub(super) fn exceeds_v1_size(document: &Value) -> bool {
    matches!(document.to_wire_json(limits::MAX_MESSAGE_DEPTH), Err(SizeLimitError::Bytes(_) | SizeLimitError::Nodes(_)))
}

/// Computes the digest of a run's `input`. Fails if `input` exceeds the limits of an invoke body, or contains an
/// integer that canonicalization would round.
pub fn compute_input_digest(input: &Value) -> Result<Digest, SchemaViolation> {
    let canonical_json = input
        .to_wire_json(limits::MAX_INPUT_DEPTH)
        .map_err(|error| SchemaViolation::new("", "limit", format!("the input is too large: {error}")))?;
    match input.find_value(&is_rounded_integer) {
        None => Ok(Digest::hash_bytes(canonical_json)),
        Some((path, _)) => {
            Err(SchemaViolation::new(&path, "limit", "an integer beyond 2^53 would be rounded; send it as a string"))
        }
    }
}

/// Whether `value` is an integer that an `f64` cannot represent. From 1e21, canonical JSON uses an exponent.
fn is_rounded_integer(value: &Value) -> bool {
    let magnitude = value.as_number().and_then(|number| number.as_f64()).unwrap_or_default().abs();
    value.is_inexact_integer() || (magnitude > MAX_EXACT_INTEGER as f64 && magnitude < 1e21)
}

/// Checks the node count and depth of a catalog, an invoke body or a receipt. The reader enforces the byte limit.
pub fn check_envelope_limits(envelope: &Value) -> Result<(), SizeLimitError> {
    let mut node_count = 0;
    if envelope.contains_value(&mut |_| {
        node_count += 1;
        node_count > limits::MAX_ENVELOPE_NODES
    }) {
        return Err(SizeLimitError::Nodes(limits::MAX_ENVELOPE_NODES));
    }
    match envelope.measure_size() {
        Ok((_, depth)) if depth <= limits::MAX_MESSAGE_DEPTH => Ok(()),
        _ => Err(SizeLimitError::Depth(limits::MAX_MESSAGE_DEPTH)),
    }
}

/// Validates `envelope` against the envelope limits and `schema`, and deserializes it.
pub(super) fn parse_envelope<T: DeserializeOwned>(schema: &Schema, envelope: &Value) -> Result<T, Invalid> {
    check_envelope_limits(envelope)?;
    schema.validate(envelope, "")?;
    Ok(envelope.to_data()?)
}
