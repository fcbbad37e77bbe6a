//! Ollama's own chat API. Its Chat Completions endpoint silently truncates a prompt to the model's context length.

use serde_json::{Value as Json, json};
use weir_spec::{Value, budget::TokenCounts};

use super::provider::{Completion, CompletionRequest, ProviderApi, StopReason, append_string};
use crate::settings::ProviderApiKind;

pub(super) struct OllamaChatApi;

impl ProviderApi for OllamaChatApi {
    fn build_path(&self, base_path: &str) -> String {
        format!("{}/api/chat", base_path.strip_suffix("/v1").unwrap_or(base_path))
    }

    fn build_body(&self, request: &CompletionRequest) -> Value {
        let mut body = json!({
            "model": request.model,
            "messages": request.build_messages(),
            "stream": request.is_streaming,
            "truncate": false,
            "shift": false,
            "options": {"num_predict": request.max_tokens},
        });
        if let Some(temperature) = request.temperature {
            body["options"]["temperature"] = temperature.into();
        }
        if let Some(effort) = request.effort {
            body["think"] = if effort == "none" { false.into() } else { effort.into() };
        }
        if let Some(output_schema) = request.output_schema
            && let Some(model_schema) = &output_schema.model_schema
        {
            let strict_schema = output_schema.to_strict_schema(ProviderApiKind::Ollama);
            let schema = strict_schema.unwrap_or_else(|| model_schema.clone());
            return Value::from_data(&body).with_value_at(&["format"], schema);
        }
        Value::from_data(&body)
    }

    fn apply_event(&self, event: &Json, completion: &mut Completion) {
        append_string(&mut completion.text, &event["message"]["content"]);
        append_string(&mut completion.reasoning, &event["message"]["thinking"]);
        if event["done"] == true {
            completion.is_stream_ended = true;
            completion.stop_reason =
                Some(if event["done_reason"] == "length" { StopReason::MaxTokens } else { StopReason::EndTurn });
            completion.token_counts = event["eval_count"].as_u64().map(|output| TokenCounts {
                uncached_input: event["prompt_eval_count"].as_u64().unwrap_or(0),
                output,
                ..TokenCounts::default()
            });
        }
    }

    fn apply_body(&self, body: &Json, completion: &mut Completion) {
        self.apply_event(body, completion);
    }
}
