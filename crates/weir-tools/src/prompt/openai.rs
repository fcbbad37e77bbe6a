//! OpenAI's Chat Completions API, which llama.cpp and most other servers also implement.

use serde_json::{Value as Json, json};
use weir_spec::{Value, budget::TokenCounts};

use super::provider::{Completion, CompletionRequest, ProviderApi, StopReason, append_string};
use crate::settings::ProviderApiKind;

pub(super) struct ChatCompletionsApi;

impl ProviderApi for ChatCompletionsApi {
    fn build_path(&self, base_path: &str) -> String {
        format!("{base_path}/chat/completions")
    }

    fn build_body(&self, request: &CompletionRequest) -> Value {
        let mut body = json!({"model": request.model, "messages": request.build_messages()});
        body[request.max_tokens_field] = request.max_tokens.into();
        if request.is_streaming {
            body["stream"] = true.into();
            body["stream_options"] = json!({"include_usage": true});
        }
        if let Some(temperature) = request.temperature {
            body["temperature"] = temperature.into();
        }
        if let Some(effort) = request.effort {
            body["reasoning_effort"] = effort.into();
        }
        if let Some(output_schema) = request.output_schema
            && let Some(model_schema) = &output_schema.model_schema
        {
            let strict_schema = output_schema.to_strict_schema(ProviderApiKind::OpenAi);
            let is_strict = strict_schema.is_some();
            body["response_format"] =
                json!({"type": "json_schema", "json_schema": {"name": "reply", "strict": is_strict}});
            let schema = strict_schema.unwrap_or_else(|| model_schema.clone());
            return Value::from_data(&body).with_value_at(&["response_format", "json_schema", "schema"], schema);
        }
        Value::from_data(&body)
    }

    fn apply_event(&self, event: &Json, completion: &mut Completion) {
        apply_choice(event, "delta", completion);
    }

    fn apply_body(&self, body: &Json, completion: &mut Completion) {
        if body["choices"][0]["message"].is_object() {
            apply_choice(body, "message", completion);
            completion.stop_reason.get_or_insert(StopReason::EndTurn);
        }
    }

    fn is_quota_exhausted(&self, error: &Json) -> bool {
        ["code", "type"].iter().any(|key| error["error"][key] == "insufficient_quota")
    }
}

/// Applies the usage and the first choice of `response`. `message_key` is the choice's field that has the content.
fn apply_choice(response: &Json, message_key: &str, completion: &mut Completion) {
    let choice = &response["choices"][0];
    let message = &choice[message_key];
    match &message["content"] {
        Json::Array(parts) => {
            for part in parts {
                let is_answer = matches!(part["type"].as_str(), None | Some("text" | "output_text"));
                append_string(if is_answer { &mut completion.text } else { &mut completion.reasoning }, &part["text"]);
            }
        }
        content => append_string(&mut completion.text, content),
    }
    // Some servers send the same reasoning under both names.
    let reasoning = message["reasoning_content"].as_str().or(message["reasoning"].as_str());
    completion.reasoning.push_str(reasoning.unwrap_or_default());
    append_string(&mut completion.refusal, &message["refusal"]);
    completion.token_counts = parse_usage(&response["usage"]).or(completion.token_counts);
    match choice["finish_reason"].as_str() {
        None | Some("") => {}
        Some("error" | "abort" | "insufficient_system_resource") => completion.error_event = Some(choice.clone()),
        Some("content_filter") => completion.stop_reason = Some(StopReason::Refusal),
        Some("length") => completion.stop_reason = Some(StopReason::MaxTokens),
        Some("model_length") => completion.stop_reason = Some(StopReason::ContextWindowExceeded),
        Some("tool_calls") => completion.stop_reason = Some(StopReason::Incomplete("tool_calls")),
        Some(_) => _ = completion.stop_reason.get_or_insert(StopReason::EndTurn),
    }
    if !completion.refusal.is_empty() && (completion.stop_reason.is_some() || message_key == "message") {
        completion.stop_reason = Some(StopReason::Refusal);
    }
}

fn parse_usage(usage: &Json) -> Option<TokenCounts> {
    let read_count = |value: &Json| value.as_u64().unwrap_or(0);
    let (input, completion_tokens) = usage["prompt_tokens"].as_u64().zip(usage["completion_tokens"].as_u64())?;
    let cache_read = read_count(&usage["prompt_tokens_details"]["cached_tokens"]).min(input);
    let cache_write = read_count(&usage["prompt_tokens_details"]["cache_write_tokens"]).min(input - cache_read);
    // Gemini and xAI count reasoning in `total_tokens` but not in `completion_tokens`.
    let output = completion_tokens
        .max(read_count(&usage["total_tokens"]).saturating_sub(input))
        .max(read_count(&usage["completion_tokens_details"]["reasoning_tokens"]));
    // A server that does not count tokens may report zeros.
    Some(TokenCounts { uncached_input: input - cache_read - cache_write, cache_write, cache_read, output })
        .filter(|counts| *counts != TokenCounts::default())
}
