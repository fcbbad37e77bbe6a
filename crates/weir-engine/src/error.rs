//! Errors of engine operations, as distinct from the failures of a run's steps.

use std::fmt::Display;

use weir_machine::{ReplayError, ResumeError, SignalError};
use weir_spec::{Text, bundle::BundleError, flowspec::FlowSpecError, schema::SchemaViolation};

pub type Result<T> = std::result::Result<T, EngineError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum EngineError {
    #[error("{}", SchemaViolation::format_list(.0))]
    InvalidInput(Vec<SchemaViolation>),
    #[error("the flow requires secrets that are not set: {}", .0.join(", "))]
    MissingSecrets(Vec<Text>),
    #[error("this process cannot execute the run `{run}`: {reason}")]
    MissingPrerequisite { run: String, reason: String },
    #[error("the idempotency key was already used for a different request")]
    KeyConflict,
    #[error("there is no run `{0}`")]
    NoSuchRun(String),
    #[error("no wait with the id `{0}` is open: it is already closed, or was never opened")]
    NoSuchWait(Text),
    #[error("the run `{run}` is owned by another process (pid {pid})")]
    OwnedByOtherProcess { run: String, pid: String },
    #[error("{0}")]
    CannotResume(String),
    #[error("too many runs are in progress, or the engine is shutting down")]
    Overloaded,
    /// Stored data is corrupt or missing.
    #[error("{0}")]
    Corrupt(String),
    /// Stored data is intact, but only a newer Weir can read it. The message ends with the advice to upgrade.
    #[error("{0}")]
    UnsupportedFormat(String),
    #[error("the state directory cannot be used: {0}")]
    Storage(String),
    /// Temporal or the object store is unavailable.
    #[error("{0}")]
    Unavailable(String),
}

/// Rejects a `format` above `max_format`. `subject` names the stored data in the message.
pub fn require_supported_format(subject: impl Display, format: u64, max_format: u32) -> Result<()> {
    if format > u64::from(max_format) {
        return Err(EngineError::UnsupportedFormat(format!(
            "{subject} has format {format}, and this Weir reads up to {max_format}; upgrade Weir"
        )));
    }
    Ok(())
}

impl From<SignalError> for EngineError {
    fn from(error: SignalError) -> Self {
        match error {
            SignalError::NoSuchWait(id) => Self::NoSuchWait(id),
            SignalError::BadAnswer(violations) => Self::InvalidInput(violations),
            SignalError::KeyConflict => Self::KeyConflict,
        }
    }
}

impl From<BundleError> for EngineError {
    fn from(error: BundleError) -> Self {
        match error {
            BundleError::InvalidFile(..)
            | BundleError::InvalidSpec(FlowSpecError::Malformed(_) | FlowSpecError::DigestMismatch(_)) => {
                Self::Corrupt(error.to_string())
            }
            BundleError::InvalidSpec(FlowSpecError::UnsupportedVersion(_)) => {
                Self::UnsupportedFormat(format!("{error}; upgrade Weir"))
            }
            // A newer bundle format, built-in or contract version.
            _ => Self::UnsupportedFormat(error.to_string()),
        }
    }
}

impl From<std::io::Error> for EngineError {
    fn from(error: std::io::Error) -> Self {
        // A remote blob backend wraps an `EngineError` in the `io::Error`.
        error.downcast().unwrap_or_else(|error| Self::Storage(error.to_string()))
    }
}

macro_rules! impl_from_error {
    ($($from:ty => $variant:ident),* $(,)?) => {
        $(impl From<$from> for EngineError {
            fn from(error: $from) -> Self {
                Self::$variant(error.to_string())
            }
        })*
    };
}

impl_from_error! {
    ResumeError => CannotResume,
    ReplayError => Corrupt,
    serde_json::Error => Storage,
    tokio::task::JoinError => Storage,
}
