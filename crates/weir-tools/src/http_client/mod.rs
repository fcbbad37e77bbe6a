//! The HTTP client shared by the `http`, `prompt` and MCP tools.

mod clients;
mod content_coding;
mod request;
mod ssrf;

pub(crate) use clients::HttpClientCache;
pub(crate) use content_coding::ACCEPTED_CODINGS;
pub(crate) use request::{
    HttpResponse, RedactedOrigin, build_status_error, is_http_url, parse_header_value, parse_retry_after_ms,
    read_response, send_request, start_request,
};
pub(crate) use ssrf::{AddressPolicy, SsrfFilter};
