//! The error type of tools: a failure and its retryability.

use weir_spec::{Failure, FailureCode, Value, failure::Retryability, limits};

#[derive(Debug)]
pub(crate) struct ToolError {
    pub failure: Failure,
    pub retryability: Retryability,
    /// The data that failed validation. The message may quote the secrets in it.
    pub rejected_data: Option<Value>,
}

pub(crate) type Result<T> = std::result::Result<T, ToolError>;

impl ToolError {
    /// Creates an error that must not be retried.
    pub(crate) fn permanent(code: FailureCode, message: impl Into<String>) -> Self {
        Self { failure: Failure::new(code, message), retryability: Retryability::Never, rejected_data: None }
    }

    /// Creates an error that may be retried.
    pub(crate) fn transient(code: FailureCode, message: impl Into<String>) -> Self {
        Self { failure: Failure::new(code, message), retryability: Retryability::Allowed, rejected_data: None }
    }

    pub(crate) fn invalid_input(message: impl Into<String>) -> Self {
        Self::permanent(FailureCode::TypeMismatch, message)
    }

    pub(crate) fn from_io(operation: &str, error: std::io::Error) -> Self {
        Self::transient(FailureCode::Io, format!("could not {operation}: {error}"))
    }

    pub(crate) fn size_limit_exceeded(subject: &str) -> Self {
        let message =
            format!("{subject} is larger than {} MiB; write it to a file instead", limits::MAX_OUTPUT_BYTES >> 20);
        Self::permanent(FailureCode::LimitExceeded, message)
    }

    /// Creates the error for bytes that the flow reads as a string but that cannot be decoded losslessly.
    pub(crate) fn invalid_encoding(cause: &str, help: &str) -> Self {
        Self::permanent(FailureCode::InvalidReply, format!("{cause}, so it cannot be decoded losslessly; {help}"))
    }

    pub(crate) fn into_permanent(self) -> Self {
        Self { retryability: Retryability::Never, ..self }
    }

    pub(crate) fn with_status(mut self, status: u16) -> Self {
        self.failure.status = Some(status);
        self
    }

    /// Appends `detail`, typically an excerpt of stderr or of a response body, to the message unless it is empty.
    pub(crate) fn with_detail(mut self, detail: &str) -> Self {
        if !detail.is_empty() {
            self.failure.message += if detail.contains('\n') { ":\n" } else { ": " };
            self.failure.message += detail;
        }
        self
    }
}
