//! Extractors for the pages' URL-encoded query strings and bodies.

use std::convert::Infallible;

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, request::Parts},
};

use super::{forms::FormData, render::PageError};
use crate::{limits::MAX_REQUEST_BYTES, request_body::read_body};

/// Extracts a query string as a [`FormData`].
pub(super) struct FormQuery(pub(super) FormData);

impl<S: Sync> FromRequestParts<S> for FormQuery {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(FormData::parse(parts.uri.query().unwrap_or_default().as_bytes())))
    }
}

/// Extracts a body of at most `MAX_BYTES` as a [`FormData`]. Unlike axum's `Form`, it needs no `Content-Type`, which a
/// POST with no fields may lack.
pub(super) struct FormBody<const MAX_BYTES: usize = MAX_REQUEST_BYTES>(pub(super) FormData);

impl<S: Sync, const MAX_BYTES: usize> FromRequest<S> for FormBody<MAX_BYTES> {
    type Rejection = PageError;

    async fn from_request(request: Request, _: &S) -> Result<Self, PageError> {
        let bytes = read_body(request, MAX_BYTES).await.map_err(|_| {
            PageError::new(StatusCode::BAD_REQUEST, format!("the form is truncated, or exceeds {MAX_BYTES} bytes"))
        })?;
        Ok(Self(FormData::parse(&bytes)))
    }
}
