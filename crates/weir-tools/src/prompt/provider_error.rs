//! Converts a provider's error to a step's failure, and determines whether and when it is retried.

use serde_json::Value as Json;
use weir_spec::{FailureCode, duration, failure::Retryability};

use super::{provider::ProviderApi, stream::parse_json};
use crate::{
    context::ToolContext,
    error::ToolError,
    http_client::{HttpResponse, build_status_error, parse_retry_after_ms},
    settings::ProviderEndpoint,
};

const OVERLOADED_STATUS: u16 = 529;
/// The delays after the first and after each consecutive overload. An overload outlasts the default backoff.
const OVERLOAD_DELAYS_MS: [u64; 2] = [10_000, 30_000];

pub(super) struct ErrorConverter<'a> {
    pub context: &'a ToolContext<'a>,
    pub api: &'a dyn ProviderApi,
    pub endpoint: &'a ProviderEndpoint,
    pub provider: &'a str,
}

impl ErrorConverter<'_> {
    /// Converts a `response` whose status is not a success.
    pub(super) fn convert_status(&self, response: &HttpResponse) -> ToolError {
        let status = response.status.as_u16();
        let code = match status {
            401 | 403 => FailureCode::Authentication,
            429 => FailureCode::RateLimited,
            _ => FailureCode::HttpStatus,
        };
        let reason = response.status.canonical_reason().map(|reason| format!(" {reason}")).unwrap_or_default();
        let message = format!("the provider `{}` returned HTTP {status}{reason}", self.provider);
        let mut error =
            build_status_error(code, status, message, parse_retry_after_ms(|name| response.get_header(name)));
        if let Retryability::After(delay_ms @ 1_000..) = error.retryability {
            let retry_at = jiff::Timestamp::now() + jiff::SignedDuration::from_millis(delay_ms as i64);
            let delay = duration::format_rounded(delay_ms);
            error.failure.message += &format!(" and requested a retry delay of {delay} (until {retry_at:.0})");
        }
        if code == FailureCode::Authentication
            && let Some(key_env) = &self.endpoint.api_key_env
        {
            error.failure.message += &format!(" (check {key_env})");
        }
        match (response.get_header("x-should-retry"), status) {
            (Some("false"), _) => error.retryability = Retryability::Never,
            (Some("true"), _) | (_, 409) if error.retryability == Retryability::Never => {
                error.retryability = Retryability::Allowed;
            }
            _ => {}
        }
        let text = response.decode_text_lossy();
        self.apply_error_body(error, &parse_json(&text).unwrap_or_default(), &text)
    }

    /// Converts an error `event` that followed a success status.
    pub(super) fn convert_event(&self, event: &Json) -> ToolError {
        let message = format!("the provider `{}` failed while generating the response", self.provider);
        let error = match event["error"]["type"].as_str() {
            Some("overloaded_error") => {
                ToolError::transient(FailureCode::HttpStatus, message).with_status(OVERLOADED_STATUS)
            }
            Some("rate_limit_error") => ToolError::transient(FailureCode::RateLimited, message).with_status(429),
            _ => ToolError::transient(FailureCode::Transport, message),
        };
        self.apply_error_body(error, event, &event.to_string())
    }

    /// Converts a body that has a success status but is not a completion.
    pub(super) fn convert_invalid_body(&self, body: &Json, text: &str) -> ToolError {
        let message = format!("the provider `{}` returned an invalid completion response", self.provider);
        self.apply_error_body(ToolError::transient(FailureCode::Transport, message), body, text)
    }

    fn apply_error_body(&self, mut error: ToolError, body: &Json, text: &str) -> ToolError {
        let attempt = self.context.attempt;
        let has_default_backoff = attempt.step.retry.backoff.or(attempt.step.retry.max_backoff).is_none();
        let is_overload = error.failure.status == Some(OVERLOADED_STATUS);
        if self.api.is_quota_exhausted(body) {
            error.retryability = Retryability::Never;
        } else if is_overload && has_default_backoff && error.retryability == Retryability::Allowed {
            let is_consecutive = attempt.previous_failure.is_some_and(|failure| failure.status == error.failure.status);
            let delay_ms = OVERLOAD_DELAYS_MS[usize::from(is_consecutive)];
            // The scheduler does not retry after a delay that exceeds the step's timeout.
            error.retryability = Retryability::After(delay_ms.min(attempt.step.timeout_ms.unwrap_or(u64::MAX)));
        }
        let detail = body["error"]["message"].as_str().or(body["error"].as_str()).unwrap_or(text);
        error.with_detail(&self.context.masker.mask_head_excerpt(detail))
    }
}
