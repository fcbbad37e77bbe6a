//! The failure of a step, which propagates to its run.

use serde::{Deserialize, Serialize};

use crate::{StepPath, Value};

/// Serialized in journals.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub code: FailureCode,
    pub message: String,
    pub terminal_reason: TerminalReason,
    /// The path of the step in which the failure originated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<StepPath>,
    /// A script's exit code, or the `exit_code` of an `assert`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The HTTP status code of the response.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
}

/// Serialized in journals, and visible to flows as `steps.x.error.code`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FailureCode {
    AssertionFailed,
    Evaluation,
    TypeMismatch,
    OptionInjection,
    LimitExceeded,
    MissingSecret,
    SecretInOutput,
    Timeout,
    Canceled,
    OutcomeUnknown,
    BudgetExceeded,
    UnpricedModel,
    SpawnFailed,
    ExitCode,
    SandboxUnavailable,
    InvalidReply,
    Transport,
    HttpStatus,
    AddressRefused,
    JsError,
    NoProvider,
    Authentication,
    RateLimited,
    Refusal,
    Truncated,
    AgentError,
    ToolError,
    SchemaDrift,
    Rejected,
    ResultTooLarge,
    Io,
}

/// Why a run terminated. Serialized in journals and in Flow Tool API receipts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TerminalReason {
    Success,
    Canceled,
    GateFailed,
    ModelFailed,
    AgentFailed,
    BudgetExceeded,
    HumanRejected,
    HumanTimeout,
    ExecutionFailed,
}

impl Failure {
    pub fn new(code: FailureCode, message: impl Into<String>) -> Self {
        let terminal_reason = match code {
            FailureCode::AssertionFailed => TerminalReason::GateFailed,
            FailureCode::Canceled => TerminalReason::Canceled,
            FailureCode::BudgetExceeded | FailureCode::UnpricedModel => TerminalReason::BudgetExceeded,
            FailureCode::Rejected => TerminalReason::HumanRejected,
            _ => TerminalReason::ExecutionFailed,
        };
        Self { code, message: message.into(), terminal_reason, step: None, exit_code: None, status: None }
    }

    /// Returns the value of `steps.x.error`.
    pub fn to_value(&self) -> Value {
        let mut fields = vec![("code", <&str>::from(self.code).into()), ("message", self.message.as_str().into())];
        if let Some(exit_code) = self.exit_code {
            fields.push(("exit_code", Value::from(exit_code)));
        }
        if let Some(status) = self.status {
            fields.push(("status", Value::from(status)));
        }
        Value::object(fields)
    }
}

/// Whether a failed attempt may be retried, provided that the step has retries left. Serialized in Temporal histories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retryability {
    Never,
    Allowed,
    /// Retry after at least this many milliseconds.
    After(u64),
}
