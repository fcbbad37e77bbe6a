//! The interface that each model provider's API adapter implements.

use std::borrow::Cow;

use serde_json::Value as Json;
use weir_spec::budget::TokenCounts;

use crate::structured::OutputSchema;

pub(super) struct CompletionRequest<'a> {
    pub model: &'a str,
    /// Empty if there is no system prompt.
    pub system_prompt: String,
    pub prompt: Cow<'a, str>,
    pub max_tokens: u64,
    /// The name of `max_tokens` in the Chat Completions API.
    pub max_tokens_field: &'a str,
    pub effort: Option<&'a str>,
    pub temperature: Option<f64>,
    pub is_streaming: bool,
    pub output_schema: Option<&'a OutputSchema<'a>>,
}

impl CompletionRequest<'_> {
    /// Builds `messages` for an API in which the system prompt is a message.
    pub(super) fn build_messages(&self) -> Json {
        let system_message = Some(("system", &*self.system_prompt)).filter(|(_, content)| !content.is_empty());
        let messages = system_message.into_iter().chain([("user", &*self.prompt)]);
        messages.map(|(role, content)| serde_json::json!({"role": role, "content": content})).collect()
    }
}

/// The part of a response that has been received.
#[derive(Default)]
pub(super) struct Completion {
    pub text: String,
    /// The reasoning that the server sent separately from `text`.
    pub reasoning: String,
    /// The explanation of a refusal.
    pub refusal: String,
    /// `None` until the server reports that generation has ended.
    pub stop_reason: Option<StopReason>,
    /// The latest counts that the server reported.
    pub token_counts: Option<TokenCounts>,
    /// Whether the stream's terminal event has been received.
    pub is_stream_ended: bool,
    /// The event in which the server reported a failure after its success status.
    pub error_event: Option<Json>,
}

impl Completion {
    pub(super) fn count_generated_bytes(&self) -> usize {
        self.text.len() + self.reasoning.len() + self.refusal.len()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StopReason {
    EndTurn,
    MaxTokens,
    ContextWindowExceeded,
    Refusal,
    /// Generation stopped before an answer, for the reason with this name in the provider's API.
    Incomplete(&'static str),
}

pub(super) trait ProviderApi: Sync {
    fn build_path(&self, base_path: &str) -> String;

    fn build_headers(&self, api_key: Option<&str>) -> Vec<(&'static str, String)> {
        api_key.map(|api_key| ("authorization", format!("Bearer {api_key}"))).into_iter().collect()
    }

    /// Returns a `Value`, which can preserve the order of a schema's properties.
    fn build_body(&self, request: &CompletionRequest) -> weir_spec::Value;

    /// Adds one event of a streamed response to `completion`. An unknown event is ignored.
    fn apply_event(&self, event: &Json, completion: &mut Completion);

    /// Adds an entire response to `completion`. Sets no `stop_reason` if `body` is not a response of this API.
    fn apply_body(&self, body: &Json, completion: &mut Completion);

    /// Returns whether `error` reports an exhausted quota, which resembles a rate limit but is not retryable.
    fn is_quota_exhausted(&self, _error: &Json) -> bool {
        false
    }
}

/// Appends `value` to `target` if it is a string.
pub(super) fn append_string(target: &mut String, value: &Json) {
    target.push_str(value.as_str().unwrap_or_default());
}
