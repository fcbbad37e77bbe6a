//! Decodes a streamed response body into a `Completion`.

use std::num::NonZeroUsize;

use serde_json::{Value as Json, json};
use sse_core::{SseDecoder, SseEvent};
use weir_spec::{FailureCode, Value, limits::MAX_OUTPUT_BYTES};

use super::provider::{Completion, ProviderApi, StopReason};
use crate::error::{Result, ToolError};

pub(super) enum StreamDecoder {
    ServerSentEvents(SseDecoder),
    /// Contains the unterminated last line.
    JsonLines(Vec<u8>),
}

impl StreamDecoder {
    /// Returns `None` if `content_type` is not a stream's, as when a server ignores `stream`.
    pub(super) fn from_content_type(content_type: &str) -> Option<Self> {
        const MAX_EVENT_BYTES: NonZeroUsize = NonZeroUsize::new(MAX_OUTPUT_BYTES).unwrap();
        match content_type.parse::<mime::Mime>().ok()?.essence_str() {
            "text/event-stream" => Some(Self::ServerSentEvents(SseDecoder::with_limit(MAX_EVENT_BYTES))),
            "application/x-ndjson" => Some(Self::JsonLines(Vec::new())),
            _ => None,
        }
    }

    /// Applies each event that `chunk` completes to `completion`.
    pub(super) fn decode_chunk(
        &mut self,
        mut chunk: &[u8],
        api: &dyn ProviderApi,
        completion: &mut Completion,
    ) -> Result<()> {
        let build_size_error = || ToolError::size_limit_exceeded("the response");
        match self {
            Self::ServerSentEvents(decoder) => {
                while let Some(event) = decoder.next(&mut chunk) {
                    if let SseEvent::Message(message) = event.map_err(|_| build_size_error())? {
                        let is_error = message.event == "error" && !completion.is_stream_ended;
                        apply_event_data(&message.data, api, completion)?;
                        if is_error {
                            completion.error_event.get_or_insert_with(|| json!({"error": parse_json(&message.data)}));
                            completion.is_stream_ended = true;
                        }
                    }
                }
            }
            Self::JsonLines(line) => {
                for segment in chunk.split_inclusive(|byte| *byte == b'\n') {
                    line.extend_from_slice(segment);
                    if line.len() > MAX_OUTPUT_BYTES {
                        return Err(build_size_error());
                    }
                    if line.ends_with(b"\n") {
                        apply_event_data(&String::from_utf8_lossy(&std::mem::take(line)), api, completion)?;
                    }
                }
            }
        }
        if completion.count_generated_bytes() > MAX_OUTPUT_BYTES { Err(build_size_error()) } else { Ok(()) }
    }
}

/// Parses `text` within the limits on a value's size.
pub(super) fn parse_json(text: &str) -> Option<Json> {
    Value::parse(text).and_then(|value| value.to_data()).ok()
}

fn apply_event_data(data: &str, api: &dyn ProviderApi, completion: &mut Completion) -> Result<()> {
    match data.trim() {
        _ if completion.is_stream_ended => {}
        "" => {}
        "[DONE]" => {
            completion.is_stream_ended = true;
            completion.stop_reason.get_or_insert(StopReason::EndTurn);
        }
        data => {
            // Skipping the event would silently drop part of the text.
            let event = parse_json(data).ok_or_else(|| {
                ToolError::transient(FailureCode::Transport, "the response contains an event that is not JSON")
            })?;
            api.apply_event(&event, completion);
            if !event["error"].is_null() {
                completion.error_event = Some(event);
            }
            completion.is_stream_ended |= completion.error_event.is_some();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prompt::{ollama::OllamaChatApi, openai::ChatCompletionsApi};

    #[test]
    fn a_stream_that_reports_a_failure_does_not_end_its_turn() {
        let endings = [
            "event: error\ndata: {\"message\": \"failed\"}",
            "data: {\"choices\": [{\"finish_reason\": \"abort\"}]}",
            "data: {\"choices\": [{\"finish_reason\": \"insufficient_system_resource\"}]}",
        ];
        for ending in endings {
            let mut decoder = StreamDecoder::from_content_type("text/event-stream").unwrap();
            let mut completion = Completion::default();
            let body = format!("{ending}\n\ndata: [DONE]\n\n");
            decoder.decode_chunk(body.as_bytes(), &ChatCompletionsApi, &mut completion).unwrap();
            assert!(completion.error_event.is_some(), "{ending}");
        }
    }

    #[test]
    fn decoding_is_independent_of_chunk_boundaries() {
        let deltas = ["é\n", "data: ", "🌊"];
        let events = deltas
            .map(|text| format!(": ping\r\ndata: {}\r\n\r\n", json!({"choices": [{"delta": {"content": text}}]})));
        let lines = deltas.map(|text| format!("{}\n", json!({"message": {"content": text}})));
        let streams: [(&str, &dyn ProviderApi, String); 2] = [
            ("text/event-stream; charset=utf-8", &ChatCompletionsApi, events.concat() + "data: [DONE]\n\n"),
            ("application/x-ndjson", &OllamaChatApi, lines.concat() + "{\"done\": true}\n"),
        ];
        for (content_type, api, body) in streams {
            for chunk_bytes in 1..=body.len() {
                let mut decoder = StreamDecoder::from_content_type(content_type).unwrap();
                let mut completion = Completion::default();
                for chunk in body.as_bytes().chunks(chunk_bytes) {
                    decoder.decode_chunk(chunk, api, &mut completion).unwrap();
                }
                assert_eq!((completion.text, completion.is_stream_ended), (deltas.concat(), true), "{chunk_bytes}");
            }
        }
    }
}
