//! Decompresses a response body according to its `Content-Encoding`.

use std::io::Read;

use reqwest::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue};
use weir_spec::{FailureCode, limits::MAX_OUTPUT_BYTES};

use crate::error::{Result, ToolError};

/// The value of `Accept-Encoding`. It omits `deflate`, which servers implement in two incompatible ways.
pub(crate) const ACCEPTED_CODINGS: HeaderValue = HeaderValue::from_static("gzip, br");

const BROTLI_BUFFER_BYTES: usize = 16 << 10;

/// Returns `body` decompressed, and removes from `headers` those that describe the compressed body. An unknown coding
/// leaves both unchanged, since misconfigured servers send values such as `UTF-8`.
pub(super) async fn decompress_body(headers: &mut HeaderMap, body: Vec<u8>) -> Result<Vec<u8>> {
    let coding = headers.get(CONTENT_ENCODING).filter(|_| !body.is_empty()).and_then(|value| value.to_str().ok());
    let Some(coding) = coding.map(|coding| coding.trim().to_ascii_lowercase()) else { return Ok(body) };
    let mut decoder: Box<dyn Read + Send> = match coding.as_str() {
        "gzip" | "x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(std::io::Cursor::new(body))),
        "deflate" => Box::new(flate2::read::ZlibDecoder::new(std::io::Cursor::new(body))),
        "br" => Box::new(brotli_decompressor::Decompressor::new(std::io::Cursor::new(body), BROTLI_BUFFER_BYTES)),
        _ => return Ok(body),
    };
    // A small body can expand to the limit, which would block other runs on this thread.
    let task = tokio::task::spawn_blocking(move || {
        let mut decompressed = Vec::new();
        decoder.by_ref().take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut decompressed).map(|_| decompressed)
    });
    let decompressed = task.await.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
        ToolError::transient(
            FailureCode::InvalidReply,
            format!("the response body is not valid {coding} data ({error})"),
        )
    })?;
    if decompressed.len() > MAX_OUTPUT_BYTES {
        return Err(ToolError::size_limit_exceeded("the decompressed response body"));
    }
    headers.remove(CONTENT_ENCODING);
    headers.remove(CONTENT_LENGTH);
    Ok(decompressed)
}
