//! Parses the bearer token in a request's `Authorization` header.

use axum::http::{HeaderMap, header};

pub(crate) fn extract_token(headers: &HeaderMap) -> Option<&[u8]> {
    const SCHEME_PREFIX: &[u8] = b"bearer ";
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(SCHEME_PREFIX.len())?;
    scheme.eq_ignore_ascii_case(SCHEME_PREFIX).then(|| token.trim_ascii())
}
