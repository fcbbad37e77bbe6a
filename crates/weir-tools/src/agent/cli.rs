//! The interface that each agent CLI's adapter implements.

use std::borrow::Cow;

use rust_decimal::Decimal;
use tokio::process::Command;
use weir_spec::{FailureCode, Text, Value, budget::Usage};

use crate::{
    context::ToolContext,
    error::{Result, ToolError},
    structured::OutputSchema,
};

pub(super) struct AgentRequest<'a> {
    pub prompt: Cow<'a, str>,
    pub model: Option<&'a str>,
    pub system_prompt: Option<&'a str>,
    pub tools: Vec<Text>,
    pub agents: Option<&'a Value>,
    /// The minimum of the step's `max_cost` and the run's remaining budget, in dollars.
    pub max_cost: Option<Decimal>,
    pub load_settings: bool,
    pub output_schema: Option<&'a OutputSchema<'a>>,
}

impl AgentRequest<'_> {
    /// Returns the name in each item of `tools`, such as `Bash` for the rule `Bash(git log:*)`.
    pub(super) fn iter_tool_names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(|tool| tool.split_once('(').map_or(&**tool, |(name, _)| name))
    }
}

pub(super) trait AgentCli: Send {
    /// Returns the environment variables that the CLI inherits in addition to those that every agent inherits.
    fn inherited_env_vars(&self) -> &'static [&'static str];
    /// Adds the arguments for `request` to `command`, and returns the text for standard input.
    fn configure_command(&mut self, request: &AgentRequest, command: &mut Command) -> Result<String>;
    /// Processes `event`, one JSON line of standard output, and returns the progress lines to log. An error
    /// terminates the CLI.
    fn handle_event(&mut self, event: &Value) -> Result<Vec<String>>;
    /// Returns the usage so far. `dollars_unmetered` is set while its cost is only a lower bound.
    fn compute_usage(&self) -> Usage;
    /// Returns whether the CLI has reported its result, after which terminating it would not reduce the cost.
    fn has_result(&self) -> bool;
    /// Returns the final response or error, or `None` if the CLI reported neither.
    fn take_response(&mut self) -> Option<std::result::Result<AgentResponse, AgentError>>;
}

pub(super) struct AgentResponse {
    pub text: String,
    pub structured_output: Option<Value>,
}

/// A failure that the agent CLI itself reported.
pub(super) struct AgentError {
    pub message: String,
    pub http_status: Option<u16>,
    /// Set if the CLI identifies the cause.
    pub code: Option<FailureCode>,
}

impl AgentError {
    pub(super) fn into_tool_error(self, context: &ToolContext, cli_name: &str) -> ToolError {
        let message = format!("`{cli_name}` failed");
        let error = match self.code {
            Some(code @ FailureCode::BudgetExceeded) => {
                ToolError::permanent(code, format!("`{cli_name}` reached its cost limit"))
            }
            Some(code) => ToolError::transient(code, message),
            None => classify_agent_error(self.http_status, &self.message, message),
        };
        error.with_detail(&context.masker.mask_head_excerpt(&self.message))
    }
}

/// Builds an error with `message`, classified by the HTTP `status`, or else by known patterns in `error_text`.
pub(super) fn classify_agent_error(status: Option<u16>, error_text: &str, message: String) -> ToolError {
    const AUTHENTICATION_PATTERNS: [&str; 6] =
        ["authentication", "unauthorized", "invalid api key", "not logged in", "/login", "codex login"];
    const RATE_LIMIT_PATTERNS: [&str; 4] = ["rate limit", "rate_limit", "usage limit", "too many requests"];
    let error_text = error_text.to_lowercase();
    let matches_any =
        |patterns: &[&str]| status.is_none() && patterns.iter().any(|pattern| error_text.contains(pattern));
    let mut error = if matches!(status, Some(401 | 403)) || matches_any(&AUTHENTICATION_PATTERNS) {
        ToolError::permanent(FailureCode::Authentication, message)
    } else if status == Some(429) || matches_any(&RATE_LIMIT_PATTERNS) {
        ToolError::transient(FailureCode::RateLimited, message)
    } else if status.is_some_and(|status| (400..500).contains(&status) && !matches!(status, 408 | 409)) {
        ToolError::permanent(FailureCode::AgentError, message)
    } else {
        ToolError::transient(FailureCode::AgentError, message)
    };
    error.failure.status = status;
    error
}

/// Returns the value at the key `path`, or null if there is none.
pub(super) fn get_value_at<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().try_fold(value, |value, key| value.get(key)).unwrap_or(&Value::Null)
}

pub(super) fn get_string_at<'a>(value: &'a Value, path: &[&str]) -> &'a str {
    get_value_at(value, path).as_str().unwrap_or_default()
}
