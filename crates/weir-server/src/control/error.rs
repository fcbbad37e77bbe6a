//! The errors that the control plane returns to its adapters.

use weir_spec::schema::SchemaViolation;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("send a valid token as `Authorization: Bearer TOKEN`")]
    Unauthenticated,
    /// Also returned for a nonexistent resource, so that a caller cannot discover other principals' tools or runs.
    #[error("the tool, run or artifact does not exist, or this token is not authorized for the operation")]
    Forbidden,
    #[error("{}", SchemaViolation::format_list(.0))]
    InvalidRequest(Vec<SchemaViolation>),
    #[error("this idempotency key was used for a different request; use a new key for a new request")]
    Conflict,
    #[error("the request is larger than {} bytes", crate::limits::MAX_REQUEST_BYTES)]
    PayloadTooLarge,
    #[error("too many runs are in progress; retry shortly with the same idempotency key")]
    Overloaded,
    #[error("this token is limited to {0} requests per second; retry shortly with the same idempotency key")]
    RateLimited(std::num::NonZeroU32),
    #[error("the route does not exist; `/openapi.json` lists all routes")]
    RouteNotFound,
    /// The cause is logged by the server, and is not sent to the caller.
    #[error("the server is temporarily unavailable; retry with the same idempotency key")]
    Unavailable,
    #[error("this server lacks a secret or a setting that the run needs; its log names it")]
    MissingPrerequisite,
}

impl ApiError {
    pub(crate) fn invalid_request(field: &str, rule: &str, message: impl Into<String>) -> Self {
        SchemaViolation::new(field, rule, message).into()
    }
}

impl From<SchemaViolation> for ApiError {
    fn from(violation: SchemaViolation) -> Self {
        Self::InvalidRequest(vec![violation])
    }
}

impl From<weir_engine::EngineError> for ApiError {
    fn from(error: weir_engine::EngineError) -> Self {
        use weir_engine::EngineError;
        match error {
            EngineError::InvalidInput(violations) => Self::InvalidRequest(violations),
            EngineError::NoSuchWait(_) => Self::invalid_request("wait_id", "open", error.to_string()),
            EngineError::KeyConflict => Self::Conflict,
            EngineError::NoSuchRun(_) => Self::Forbidden,
            EngineError::Overloaded => Self::Overloaded,
            _ => {
                crate::log_to_stderr(format_args!("error: {error}"));
                match error {
                    EngineError::MissingPrerequisite { .. } | EngineError::MissingSecrets(_) => {
                        Self::MissingPrerequisite
                    }
                    _ => Self::Unavailable,
                }
            }
        }
    }
}
