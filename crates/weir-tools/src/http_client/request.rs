//! Sends an HTTP request, reads its response, and determines whether a failure is retryable.

use std::{borrow::Cow, error::Error, fmt, time::SystemTime};

use reqwest::{
    Client, Request, Response, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER},
};
use weir_spec::{FailureCode, duration, failure::Retryability, limits::MAX_OUTPUT_BYTES};

use super::{content_coding::decompress_body, ssrf::PrivateAddressError};
use crate::error::{Result, ToolError};

/// Identifies a server in messages by its origin only, since a URL's path or query may contain an API key.
#[derive(Clone, Copy)]
pub(crate) struct RedactedOrigin<'a> {
    pub url: &'a Url,
    /// The name of the secret that `url` came from. If it is set, the host is also redacted.
    pub secret_name: Option<&'a str>,
}

impl fmt::Display for RedactedOrigin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.secret_name {
            Some(name) => write!(f, "the server at secret:{}", name.trim_end_matches('?')),
            None => f.write_str(&self.url.origin().ascii_serialization()),
        }
    }
}

impl RedactedOrigin<'_> {
    pub(crate) fn build_transport_error(self, error: &(dyn Error + 'static)) -> ToolError {
        let cause = find_root_cause(error);
        let mut reason = cause.to_string();
        if let Some(host) = self.url.host_str().filter(|_| self.secret_name.is_some()) {
            reason = reason.replace(host, "***");
        }
        let message = format!("the request to {self} failed: {reason}");
        if cause.is::<PrivateAddressError>() {
            ToolError::permanent(FailureCode::AddressRefused, message)
        } else {
            ToolError::transient(FailureCode::Transport, message)
        }
    }
}

pub(super) fn find_root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, find_root_cause)
}

pub(crate) fn is_http_url(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Parses the value of the header `name`. `text` is trimmed, since a token read from a file often ends with a newline.
pub(crate) fn parse_header_value(name: &str, text: &str) -> Result<HeaderValue> {
    HeaderValue::from_bytes(text.trim().as_bytes()).map_err(|_| {
        ToolError::invalid_input(format!("the header `{name}` cannot contain a line break or control character"))
    })
}

pub(crate) struct HttpResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Vec<u8>,
}

pub(crate) async fn send_request(
    client: &Client,
    request: Request,
    origin: RedactedOrigin<'_>,
) -> Result<HttpResponse> {
    read_response(start_request(client, request, origin).await?, origin).await
}

/// Sends `request`, and returns once the response's headers have arrived.
pub(crate) async fn start_request(client: &Client, request: Request, origin: RedactedOrigin<'_>) -> Result<Response> {
    client.execute(request).await.map_err(|error| origin.build_transport_error(&error.without_url()))
}

/// Reads and decompresses the body of `response`.
pub(crate) async fn read_response(mut response: Response, origin: RedactedOrigin<'_>) -> Result<HttpResponse> {
    let to_tool_error = |error: reqwest::Error| origin.build_transport_error(&error.without_url());
    let mut body = Vec::new();
    loop {
        if body.len() as u64 + response.content_length().unwrap_or(0).min(u32::MAX.into()) > MAX_OUTPUT_BYTES as u64 {
            return Err(ToolError::size_limit_exceeded("the response body"));
        }
        let Some(chunk) = response.chunk().await.map_err(to_tool_error)? else { break };
        body.extend_from_slice(&chunk);
    }
    let mut headers = std::mem::take(response.headers_mut());
    let body = decompress_body(&mut headers, body).await?;
    Ok(HttpResponse { status: response.status(), headers, body })
}

/// Builds the error for a rejected `status`. Only 408, 429, 5xx and a 403 with a retry delay are retryable.
pub(crate) fn build_status_error(
    code: FailureCode,
    status: u16,
    message: String,
    retry_after_ms: Option<u64>,
) -> ToolError {
    let mut error = ToolError::permanent(code, message).with_status(status);
    if matches!(status, 408 | 429 | 500..) || (status == 403 && retry_after_ms.is_some()) {
        error.retryability = retry_after_ms.map_or(Retryability::Allowed, Retryability::After);
    }
    error
}

impl HttpResponse {
    pub(crate) fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn decode_text_lossy(&self) -> Cow<'_, str> {
        self.decode_body().0
    }

    /// Returns the decoded body, and whether any byte was invalid in the response's charset.
    pub(crate) fn decode_body(&self) -> (Cow<'_, str>, bool) {
        let media_type = self.get_header(CONTENT_TYPE.as_str()).and_then(|text| text.parse::<mime::Mime>().ok());
        let charset = media_type.as_ref().and_then(|media_type| media_type.get_param(mime::CHARSET));
        let encoding = charset.and_then(|charset| encoding_rs::Encoding::for_label(charset.as_str().as_bytes()));
        let (text, _, has_invalid_bytes) = encoding.unwrap_or(encoding_rs::UTF_8).decode(&self.body);
        (text, has_invalid_bytes)
    }

    /// Builds the error for this response's rejected status. `server_name` identifies the server in the message.
    pub(crate) fn build_status_error(&self, code: FailureCode, server_name: impl fmt::Display) -> ToolError {
        let status = self.status.as_u16();
        let reason = self.status.canonical_reason().map(|reason| format!(" {reason}")).unwrap_or_default();
        let message = format!("{server_name} returned HTTP {status}{reason}");
        let mut error = build_status_error(code, status, message, parse_retry_after_ms(|name| self.get_header(name)));
        if let Retryability::After(delay_ms @ 1_000..) = error.retryability {
            let retry_at = jiff::Timestamp::now() + jiff::SignedDuration::from_millis(delay_ms as i64);
            error.failure.message += &format!(
                " and requested a retry delay of {} (until {retry_at:.0})",
                duration::format_rounded(delay_ms)
            );
        }
        error
    }
}

/// Parses `retry-after-ms`, `Retry-After`, or the reset time of an exhausted rate limit. The delay is capped at a year,
/// so adding it to a timestamp cannot overflow.
pub(crate) fn parse_retry_after_ms<'a>(get_header: impl Fn(&str) -> Option<&'a str>) -> Option<u64> {
    const MAX_RETRY_AFTER_MS: f64 = 365.0 * 86_400_000.0;
    let parse_number = |name: &str| get_header(name)?.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    let parse_date_as_seconds = || {
        let date = httpdate::parse_http_date(get_header(RETRY_AFTER.as_str())?).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default().as_secs_f64())
    };
    // GitHub's primary rate limit sends no `Retry-After`. Its reset time is a Unix timestamp in seconds. Other
    // services send a delay or milliseconds under the same name, which the magnitude distinguishes.
    let parse_reset_as_seconds = || {
        let reset = parse_number("x-ratelimit-reset").filter(|_| parse_number("x-ratelimit-remaining") == Some(0.0))?;
        let now_seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        Some(match reset {
            ..1e9 => reset,
            1e9..1e12 => (reset - now_seconds).max(0.0),
            _ => (reset / 1e3 - now_seconds).max(0.0),
        })
    };
    let parse_seconds =
        || parse_number(RETRY_AFTER.as_str()).or_else(parse_date_as_seconds).or_else(parse_reset_as_seconds);
    let delay_ms = parse_number("retry-after-ms").or_else(|| Some(parse_seconds()? * 1e3))?;
    Some(delay_ms.min(MAX_RETRY_AFTER_MS).ceil() as u64)
}
