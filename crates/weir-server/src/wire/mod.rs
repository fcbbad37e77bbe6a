//! The message types of Flow Tool API v1, and their validation rules.
//!
//! This module does no I/O. Each message's schema is defined once, in [`schemas`]. The client validates responses
//! against those schemas, and the OpenAPI document publishes them.

mod catalog;
pub mod document;
mod event;
mod manifest;
pub mod profile;
mod receipt;
mod schema_conversion;
pub(crate) mod schemas;

pub use catalog::{Catalog, Entry, Invocation, Mode, WireBudget};
pub use event::{Event, EventKind};
pub use manifest::{FlowReference, Manifest, derive_tool_name};
pub use receipt::{
    Artifact, Evidence, EvidenceReply, Gate, GateStatus, OpenWait, Receipt, State, Terminal, WaitKind, format_run_url,
};
pub(crate) use schema_conversion::convert_result_schema;
use serde::{Deserialize, Serialize};
use weir_spec::schema::SchemaViolation;

pub const API_VERSION: u32 = 1;

/// In the `Prefer` header of an `invoke`, states that the client accepts a result beyond v1's limits.
pub const LARGE_RESULT_PREFERENCE: &str = "large-result";

/// A protocol violation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl From<Vec<SchemaViolation>> for Invalid {
    fn from(violations: Vec<SchemaViolation>) -> Self {
        Self(SchemaViolation::format_list(&violations))
    }
}

impl From<weir_spec::value::SizeLimitError> for Invalid {
    fn from(error: weir_spec::value::SizeLimitError) -> Self {
        Self(error.to_string())
    }
}

impl From<serde_json::Error> for Invalid {
    fn from(error: serde_json::Error) -> Self {
        Self(error.to_string())
    }
}

pub(crate) fn ensure_valid(condition: bool, message: &str) -> Result<(), Invalid> {
    if condition { Ok(()) } else { Err(Invalid(message.into())) }
}

fn has_no_duplicates<'a>(names: impl IntoIterator<Item = &'a str>) -> bool {
    let mut seen = foldhash::HashSet::default();
    names.into_iter().all(|name| seen.insert(name))
}

/// Serialized on the wire as the `code` of an error response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ErrorCode {
    InvalidContract,
    NotAuthorized,
    NotFound,
    IdempotencyConflict,
    Unsupported,
    Unavailable,
}

impl ErrorCode {
    pub(crate) fn from_http_status(status: u16) -> Self {
        match status {
            400 | 422 => Self::InvalidContract,
            401 | 403 => Self::NotAuthorized,
            404 => Self::NotFound,
            409 => Self::IdempotencyConflict,
            501 => Self::Unsupported,
            _ => Self::Unavailable,
        }
    }
}

pub(crate) const IDEMPOTENCY_KEY_SYNTAX_HELP: &str =
    "an idempotency key must be 1 to 128 letters, digits or `_-.:`, and must not start with `.` or `:`";

pub fn is_valid_idempotency_key(key: &str) -> bool {
    (1..=128).contains(&key.len())
        && !key.starts_with(['.', ':'])
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:-".contains(&byte))
}

/// Generates 192 random bits in hexadecimal, which is valid both as an idempotency key and as a bearer token.
pub fn generate_random_token() -> String {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}
