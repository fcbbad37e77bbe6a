//! Mock responses in the providers' documented formats.

use serde_json::json;

use crate::support::{MockResponse, MockServer, TestDir, build_json_response};

/// Reports 100 input tokens and 20 output tokens.
pub(crate) fn build_anthropic_response(text: &str, stop_reason: &str) -> MockResponse {
    let content = json!([{"type": "thinking", "thinking": "Let me see."}, {"type": "text", "text": text}]);
    let usage = json!({"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 20});
    build_json_response(200, json!({"type": "message", "content": content, "stop_reason": stop_reason, "usage": usage}))
}

pub(crate) fn build_openai_response_with_usage(
    text: &str,
    finish_reason: &str,
    tokens_in: u64,
    tokens_out: u64,
) -> MockResponse {
    let choice =
        json!({"message": {"role": "assistant", "content": text, "refusal": null}, "finish_reason": finish_reason});
    build_json_response(
        200,
        json!({"choices": [choice], "usage": {"prompt_tokens": tokens_in, "completion_tokens": tokens_out}}),
    )
}

pub(crate) fn build_openai_response(text: &str) -> MockResponse {
    build_openai_response_with_usage(text, "stop", 10, 5)
}

/// Creates a directory with `flow`, in which `server` is both the `anthropic` and the `openai` provider.
pub(crate) fn create_model_test_dir(server: &MockServer, flow: &str) -> TestDir {
    TestDir::with_flow(flow)
        .with_env("ANTHROPIC_BASE_URL", &server.url)
        .with_env("ANTHROPIC_API_KEY", "anthropic-test-key")
        .with_env("OPENAI_BASE_URL", format!("{}/v1", server.url))
        .with_env("OPENAI_API_KEY", "openai-test-key")
}
