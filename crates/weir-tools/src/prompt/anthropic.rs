//! Anthropic's Messages API.

use serde_json::{Value as Json, json};
use weir_spec::Value;

use super::provider::{Completion, CompletionRequest, ProviderApi, StopReason, append_string};
use crate::settings::ProviderApiKind;

pub(super) struct AnthropicMessagesApi;

impl ProviderApi for AnthropicMessagesApi {
    fn build_path(&self, base_path: &str) -> String {
        format!("{}/v1/messages", base_path.strip_suffix("/v1").unwrap_or(base_path))
    }

    fn build_headers(&self, api_key: Option<&str>) -> Vec<(&'static str, String)> {
        let mut headers = Vec::new();
        if let Some(api_key) = api_key {
            headers.push(("x-api-key", api_key.to_owned()));
        }
        headers.push(("anthropic-version", "2023-06-01".into()));
        headers
    }

    fn build_body(&self, request: &CompletionRequest) -> Value {
        let mut body = json!({
            "model": request.model,
            "max_tokens": request.max_tokens,
            "stream": request.is_streaming,
            "messages": [{"role": "user", "content": request.prompt}],
        });
        if !request.system_prompt.is_empty() {
            body["system"] = request.system_prompt.as_str().into();
        }
        if let Some(temperature) = request.temperature {
            body["temperature"] = temperature.into();
        }
        match request.effort {
            // The API has no such level.
            Some("none") => body["thinking"] = json!({"type": "disabled"}),
            Some(effort) => body["output_config"]["effort"] = effort.into(),
            None => {}
        }
        if let Some(schema) =
            request.output_schema.and_then(|schema| schema.to_strict_schema(ProviderApiKind::Anthropic))
        {
            body["output_config"]["format"] = json!({"type": "json_schema"});
            return Value::from_data(&body).with_value_at(&["output_config", "format", "schema"], schema);
        }
        Value::from_data(&body)
    }

    fn apply_event(&self, event: &Json, completion: &mut Completion) {
        match event["type"].as_str() {
            Some("message_start") => apply_usage(&event["message"]["usage"], completion),
            Some("content_block_start") => apply_content(&event["content_block"], completion),
            Some("content_block_delta") => apply_content(&event["delta"], completion),
            Some("message_delta") => {
                apply_usage(&event["usage"], completion);
                apply_stop_reason(&event["delta"], completion);
            }
            Some("message_stop") => completion.is_stream_ended = true,
            _ => {}
        }
    }

    fn apply_body(&self, body: &Json, completion: &mut Completion) {
        let Some(blocks) = body["content"].as_array() else { return };
        for block in blocks {
            apply_content(block, completion);
        }
        apply_usage(&body["usage"], completion);
        apply_stop_reason(body, completion);
        completion.stop_reason.get_or_insert(StopReason::EndTurn);
    }

    fn is_quota_exhausted(&self, error: &Json) -> bool {
        let error_code = error["error"]["details"]["error_code"].as_str();
        matches!(error_code, Some("enforced_spend_limit_reached" | "contract_spend_limit_reached"))
    }
}

/// `content` is a content block, or a delta of one.
fn apply_content(content: &Json, completion: &mut Completion) {
    match content["type"].as_str() {
        Some("text" | "text_delta") => append_string(&mut completion.text, &content["text"]),
        Some("thinking" | "thinking_delta") => append_string(&mut completion.reasoning, &content["thinking"]),
        _ => {}
    }
}

/// The counts in `usage` are cumulative, and a later event may omit those that have not changed.
fn apply_usage(usage: &Json, completion: &mut Completion) {
    if completion.token_counts.is_none() && !usage["input_tokens"].is_u64() {
        return;
    }
    let counts = completion.token_counts.get_or_insert_default();
    for (key, count) in [
        ("input_tokens", &mut counts.uncached_input),
        ("cache_creation_input_tokens", &mut counts.cache_write),
        ("cache_read_input_tokens", &mut counts.cache_read),
        ("output_tokens", &mut counts.output),
    ] {
        *count = usage[key].as_u64().unwrap_or(0).max(*count);
    }
}

fn apply_stop_reason(message: &Json, completion: &mut Completion) {
    append_string(&mut completion.refusal, &message["stop_details"]["explanation"]);
    completion.stop_reason = Some(match message["stop_reason"].as_str() {
        None => return,
        Some("max_tokens") => StopReason::MaxTokens,
        Some("model_context_window_exceeded") => StopReason::ContextWindowExceeded,
        Some("refusal") => StopReason::Refusal,
        Some("schema_enforcement_failed") => StopReason::Incomplete("schema_enforcement_failed"),
        Some("pause_turn") => StopReason::Incomplete("pause_turn"),
        Some("tool_use") => StopReason::Incomplete("tool_use"),
        Some(_) => StopReason::EndTurn,
    });
}
