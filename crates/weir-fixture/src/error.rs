//! Errors that prevent a fixture from running to completion.

use std::io;

use weir_machine::SignalError;
use weir_spec::{StepPath, bundle::BundleError};

pub(crate) type Result<T> = std::result::Result<T, FixtureError>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum FixtureError {
    #[error("{0}")]
    UnreadableFile(String),
    #[error("the file is not a valid fixture: {0}")]
    InvalidJson(#[from] serde_json::Error),
    #[error("the fixture expects both `output` and `error`, but a run has only one of them")]
    ConflictingExpectations,
    #[error("the fixture's `input` is invalid: {0}")]
    InvalidInput(weir_engine::EngineError),
    #[error("`{field}` names `{key}`, but {reason}")]
    InvalidKey { field: &'static str, key: String, reason: String },
    #[error("`answers` names `{key}`, which is not an `approve` or an `ask`")]
    UnexpectedAnswer { key: String },
    #[error("the mock for `{key}` is invalid: {reason}")]
    InvalidMock { key: String, reason: String },
    #[error("the answer for `{key}` is invalid: {reason}")]
    InvalidAnswer { key: String, reason: SignalError },
    #[error("the list for `{key}` has no entry for `{path}`")]
    MissingListEntry { key: String, path: StepPath },
    #[error("`{0}` needs a mock, because other items of its step have one")]
    MissingItemMock(StepPath),
    #[error("`{0}` would call a server: add a mock, or use the mock \"real\" to send the request")]
    MissingServerMock(StepPath),
    #[error(
        "`{path}` cannot run in a sandbox, because {reason}: add a mock, or use the mock \"real\" to run it unconfined"
    )]
    SandboxUnavailable { path: StepPath, reason: String },
    #[error("`{0}` needs a mock: {1}")]
    MissingSampleMock(StepPath, String),
    #[error("`{0}` requires an answer: add it under `answers`")]
    MissingAnswer(StepPath),
    #[error("the run is incomplete, but has no running attempt, timer or open wait")]
    Deadlock,
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error(transparent)]
    Engine(#[from] weir_engine::EngineError),
    #[error(transparent)]
    Io(#[from] io::Error),
}
