//! Sends a completion request, and receives its response.

use std::time::Duration;

use reqwest::{Method, Request, Response, Url, header};
use weir_spec::{FailureCode, Value, budget::LEGACY_MAX_OUTPUT_TOKENS};

use super::{
    provider::{Completion, CompletionRequest, ProviderApi},
    provider_error::ErrorConverter,
    stream::{StreamDecoder, parse_json},
    usage_meter::UsageMeter,
};
use crate::{
    attempt::LogStream,
    context::ToolContext,
    error::{Result, ToolError},
    http_client::{
        AddressPolicy, HttpClientCache, HttpResponse, RedactedOrigin, parse_header_value, read_response, send_request,
    },
    secrets::RedactingWriter,
    settings::ProviderEndpoint,
};

/// The time to wait for the end of a body after its terminal event.
const STREAM_CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) struct CompletionClient<'a> {
    pub context: &'a ToolContext<'a>,
    pub clients: &'a HttpClientCache,
    pub api: &'a dyn ProviderApi,
    pub endpoint: &'a ProviderEndpoint,
    pub provider: &'a str,
}

impl CompletionClient<'_> {
    /// Returns a completion that has a `stop_reason`. Updates `request` to the one that the provider accepted.
    pub(super) async fn fetch_completion(
        &self,
        request: &mut CompletionRequest<'_>,
        meter: &mut UsageMeter<'_>,
    ) -> Result<Completion> {
        let mut url = self.endpoint.base_url.clone();
        url.set_path(&self.api.build_path(self.endpoint.base_url.path().trim_end_matches('/')));
        let origin = RedactedOrigin { url: &url, secret_name: None };
        let client = self.clients.get_client(&url, AddressPolicy::AllowAll)?;
        let errors =
            ErrorConverter { context: self.context, api: self.api, endpoint: self.endpoint, provider: self.provider };
        let completion = loop {
            let http_request = self.build_request(&url, request)?;
            meter.record_sent(request.max_tokens);
            let response = if request.is_streaming {
                let response = client.execute(http_request).await.map_err(|error| {
                    if error.is_connect() {
                        meter.record_unbilled();
                    }
                    origin.build_transport_error(&error.without_url())
                })?;
                if response.status().is_success() {
                    meter.record_progress(&Completion::default(), request.max_tokens);
                    let content_type =
                        response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
                    if let Some(decoder) = content_type.and_then(StreamDecoder::from_content_type) {
                        let record_progress =
                            |completion: &Completion| meter.record_progress(completion, request.max_tokens);
                        break self.receive_stream(response, origin, decoder, record_progress).await?;
                    }
                } else {
                    meter.record_unbilled();
                }
                read_response(response, origin).await?
            } else {
                send_request(client, http_request, origin).await?
            };
            if response.status.is_success() {
                let text = response.decode_text_lossy();
                let body = parse_json(&text).unwrap_or_default();
                let mut completion = Completion::default();
                self.api.apply_body(&body, &mut completion);
                if completion.stop_reason.is_some() {
                    break Completion { is_stream_ended: true, ..completion };
                }
                // The provider has generated a body that is truncated JSON, or a stream with the wrong content type.
                let is_generated = ["{", "data:", "event:"].iter().any(|prefix| text.trim_start().starts_with(prefix));
                if !(body.is_null() && is_generated) {
                    meter.record_unbilled();
                }
                return Err(errors.convert_invalid_body(&body, &text));
            }
            meter.record_unbilled();
            if !self.replace_rejected_default(request, &response) {
                return Err(errors.convert_status(&response));
            }
        };
        if completion.stop_reason.is_none() && completion.error_event.is_none() {
            let message = format!("the provider `{}` closed the stream before the end of the response", self.provider);
            return Err(ToolError::transient(FailureCode::Transport, message));
        }
        // A stream that is cut off before its usage may have had hidden reasoning.
        if completion.is_stream_ended || completion.token_counts.is_some() {
            meter.record_final(&completion, request.max_tokens);
        }
        match &completion.error_event {
            Some(event) => Err(errors.convert_event(event)),
            None => Ok(completion),
        }
    }

    fn build_request(&self, url: &Url, completion_request: &CompletionRequest) -> Result<Request> {
        let mut request = Request::new(Method::POST, url.clone());
        request.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
        // A compressed stream could not be decoded as it arrives.
        request.headers_mut().insert(header::ACCEPT_ENCODING, header::HeaderValue::from_static("identity"));
        for (name, value) in self.api.build_headers(self.endpoint.api_key.as_deref()) {
            request.headers_mut().insert(name, parse_header_value(name, &value)?);
        }
        *request.body_mut() = Some(self.api.build_body(completion_request).to_string().into());
        Ok(request)
    }

    /// If `response` rejects a parameter that Weir chose and the step did not, replaces it in `request` with one that
    /// more servers accept, and returns true. Each parameter is replaced at most once.
    ///
    /// Servers have no common error format, so a parameter counts as rejected if the body has its name or its value.
    fn replace_rejected_default(&self, request: &mut CompletionRequest, response: &HttpResponse) -> bool {
        if !matches!(response.status.as_u16(), 400 | 402 | 413 | 422) {
            return false;
        }
        let text = response.decode_text_lossy();
        let body = parse_json(&text).unwrap_or_default();
        let error = &body["error"];
        let has_default_limit = self.context.attempt.input.get("max_tokens").is_none_or(Value::is_null);
        let names_limit = text.contains(request.max_tokens_field) || text.contains(&request.max_tokens.to_string());
        if request.max_tokens_field == "max_tokens"
            && error["param"] == "max_tokens"
            && error["code"] == "unsupported_parameter"
        {
            request.max_tokens_field = "max_completion_tokens";
        } else if request.is_streaming && (error["param"] == "stream" || text.contains("stream_options")) {
            request.is_streaming = false;
        } else if has_default_limit && names_limit && request.max_tokens > LEGACY_MAX_OUTPUT_TOKENS {
            request.max_tokens = LEGACY_MAX_OUTPUT_TOKENS;
        } else {
            return false;
        }
        true
    }

    /// Reads `response` to its end, and logs the text as standard output and the reasoning as standard error.
    async fn receive_stream(
        &self,
        mut response: Response,
        origin: RedactedOrigin<'_>,
        mut decoder: StreamDecoder,
        mut record_progress: impl FnMut(&Completion),
    ) -> Result<Completion> {
        let [mut text_log, mut reasoning_log] = [LogStream::Stdout, LogStream::Stderr]
            .map(|stream| RedactingWriter::new(self.context.masker, self.context.attempt.observer, stream));
        let mut completion = Completion::default();
        let mut is_body_ended = false;
        while !is_body_ended && !completion.is_stream_ended {
            let chunk = response.chunk().await.map_err(|error| origin.build_transport_error(&error.without_url()))?;
            is_body_ended = chunk.is_none();
            let (logged_text_bytes, logged_reasoning_bytes) = (completion.text.len(), completion.reasoning.len());
            // A server may omit the line breaks after its last event.
            decoder.decode_chunk(chunk.as_deref().unwrap_or(b"\n\n"), self.api, &mut completion)?;
            record_progress(&completion);
            reasoning_log.write(&completion.reasoning.as_bytes()[logged_reasoning_bytes..]);
            text_log.write(&completion.text.as_bytes()[logged_text_bytes..]);
        }
        // The buffered bytes of an incomplete response may be a prefix of a secret.
        if completion.stop_reason.is_some() {
            reasoning_log.finish();
            text_log.finish();
        }
        if !is_body_ended {
            // The connection is reused only if its body is read to the end.
            let _ = tokio::time::timeout(STREAM_CLOSE_TIMEOUT, response.chunk()).await;
        }
        Ok(completion)
    }
}
