//! The API's extractors.
//!
//! Invariant: a request is checked in this order: token, rate, permission, body, query, headers. Each handler's first
//! extractor authenticates, so the body of an unauthorized request is never read. axum runs the body's extractor last,
//! so a handler takes a query parameter or header as a `Result`, and unwraps it after the body has been accepted.
//!
//! A type parameter `E` selects the error body: [`CodeOnlyError`] or [`ApiError`].

use std::{convert::Infallible, marker::PhantomData, sync::Arc, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::{HeaderValue, request::Parts},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, de::DeserializeOwned};

use super::response::CodeOnlyError;
use crate::{
    control::{ApiError, AuthorizedRun, ControlPlane, Principal},
    limits,
    request_body::{BodyError, read_body},
    wire,
    wire::LARGE_RESULT_PREFERENCE,
};

/// The principal that owns the bearer token. Extracting it counts one request against that principal's rate limit.
pub(super) struct AuthenticatedPrincipal<E = CodeOnlyError> {
    pub(super) principal: Arc<Principal>,
    rejection: PhantomData<E>,
}

impl<E: From<ApiError> + IntoResponse> FromRequestParts<Arc<ControlPlane>> for AuthenticatedPrincipal<E> {
    type Rejection = E;

    async fn from_request_parts(parts: &mut Parts, control_plane: &Arc<ControlPlane>) -> Result<Self, E> {
        let principal =
            control_plane.authenticate_token(crate::bearer::extract_token(&parts.headers).unwrap_or_default())?;
        control_plane.enforce_rate_limit(&principal)?;
        Ok(Self { principal, rejection: PhantomData })
    }
}

/// The tool in the path's `{name}`, which the authenticated `principal` may call.
pub(super) struct RequestedTool<E = CodeOnlyError> {
    pub(super) principal: Arc<Principal>,
    pub(super) name: String,
    rejection: PhantomData<E>,
}

impl<E: From<ApiError> + IntoResponse + Send> FromRequestParts<Arc<ControlPlane>> for RequestedTool<E> {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, control_plane: &Arc<ControlPlane>) -> Result<Self, Response> {
        let AuthenticatedPrincipal::<E> { principal, .. } = run_extractor(parts, control_plane).await?;
        let Path::<String>(name) = run_extractor(parts, control_plane).await?;
        principal.get_grant(&name).map_err(|error| E::from(error).into_response())?;
        Ok(Self { principal, name, rejection: PhantomData })
    }
}

/// The run in the path's `{run_id}`, which the authenticated principal may read. An authentication error has only a
/// code, whatever `E` is.
pub(super) struct RequestedRun<E = CodeOnlyError> {
    pub(super) run: AuthorizedRun,
    rejection: PhantomData<E>,
}

impl<E: From<ApiError> + IntoResponse> FromRequestParts<Arc<ControlPlane>> for RequestedRun<E> {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, control_plane: &Arc<ControlPlane>) -> Result<Self, Response> {
        #[derive(Deserialize)]
        struct RunPath {
            run_id: String,
        }

        let AuthenticatedPrincipal::<CodeOnlyError> { principal, .. } = run_extractor(parts, control_plane).await?;
        let Path(RunPath { run_id }) = run_extractor(parts, control_plane).await?;
        let run = control_plane.open_run(&principal, &run_id).await.map_err(|error| E::from(error).into_response())?;
        Ok(Self { run, rejection: PhantomData })
    }
}

/// Runs the extractor `T` inside another extractor.
async fn run_extractor<T: FromRequestParts<Arc<ControlPlane>>>(
    parts: &mut Parts,
    control_plane: &Arc<ControlPlane>,
) -> Result<T, Response> {
    T::from_request_parts(parts, control_plane).await.map_err(IntoResponse::into_response)
}

/// The `Idempotency-Key` header, if the request has one.
pub(super) struct IdempotencyKey(Option<HeaderValue>);

impl IdempotencyKey {
    pub(super) fn as_optional(&self) -> Option<&str> {
        self.0.as_ref()?.to_str().ok()
    }

    pub(super) fn as_required(&self) -> Result<&str, ApiError> {
        self.as_optional()
            .ok_or_else(|| ApiError::invalid_request("Idempotency-Key", "required", "the header is required"))
    }
}

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        match parts.headers.get("idempotency-key") {
            Some(key) if !key.to_str().is_ok_and(wire::is_valid_idempotency_key) => {
                Err(ApiError::invalid_request("Idempotency-Key", "pattern", wire::IDEMPOTENCY_KEY_SYNTAX_HELP))
            }
            key => Ok(Self(key.cloned())),
        }
    }
}

/// The W3C `traceparent` header, if the request has one.
pub(super) struct TraceParent(Option<HeaderValue>);

impl TraceParent {
    pub(super) fn as_str(&self) -> Option<&str> {
        self.0.as_ref()?.to_str().ok()
    }
}

impl<S: Sync> FromRequestParts<S> for TraceParent {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parts.headers.get("traceparent").cloned()))
    }
}

/// The `Last-Event-ID` header, or 0 if the request has none.
pub(super) struct LastEventId(pub(super) u64);

impl<S: Sync> FromRequestParts<S> for LastEventId {
    type Rejection = CodeOnlyError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, CodeOnlyError> {
        let Some(header) = parts.headers.get("last-event-id") else { return Ok(Self(0)) };
        let sequence = header.to_str().ok().and_then(|digits| digits.parse().ok());
        let build_error = || ApiError::invalid_request("Last-Event-ID", "type", "must be a non-negative integer");
        Ok(Self(sequence.ok_or_else(build_error)?))
    }
}

/// The query string. Unlike `Query` of a struct, it accepts a repeated parameter, and uses its first value.
pub(super) struct QueryParameters(Vec<(String, String)>);

impl QueryParameters {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

impl<S: Sync> FromRequestParts<S> for QueryParameters {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = Query::try_from_uri(&parts.uri)
            .map_err(|error| ApiError::invalid_request("", "query", error.body_text()))?;
        Ok(Self(query.0))
    }
}

/// The query parameter `wait_ms`, if the request has it.
pub(super) struct WaitTimeout(pub(super) Option<Duration>);

impl<S: Sync> FromRequestParts<S> for WaitTimeout {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let query = QueryParameters::from_request_parts(parts, state).await?;
        match query.get("wait_ms").map(|digits| digits.parse().map(Duration::from_millis)) {
            None => Ok(Self(None)),
            Some(Ok(timeout)) if timeout <= limits::MAX_WAIT => Ok(Self(Some(timeout))),
            Some(_) => Err(ApiError::invalid_request("wait_ms", "maximum", "must be an integer from 0 to 25000")),
        }
    }
}

/// The body as JSON. Unlike axum's `Json`, it ignores `Content-Type` and a byte order mark, and reads an empty body as
/// `{}`.
pub(super) struct JsonBody<T, E = CodeOnlyError> {
    pub(super) body: T,
    rejection: PhantomData<E>,
}

impl<S: Sync, T: DeserializeOwned, E: From<ApiError> + IntoResponse> FromRequest<S> for JsonBody<T, E> {
    type Rejection = E;

    async fn from_request(request: Request, _: &S) -> Result<Self, E> {
        let bytes = read_body(request, limits::MAX_REQUEST_BYTES).await.map_err(|error| match error {
            BodyError::TooLarge => ApiError::PayloadTooLarge,
            BodyError::TimedOut => ApiError::invalid_request("", "body", "timed out reading the request body"),
            BodyError::Incomplete => ApiError::invalid_request("", "body", "the request body is truncated"),
        })?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let body = serde_json::from_slice(if json.trim_ascii().is_empty() { b"{}" } else { json })
            .map_err(|error| ApiError::invalid_request("", "json", format!("the body is not valid: {error}")))?;
        Ok(Self { body, rejection: PhantomData })
    }
}

/// Whether a `Prefer` header (RFC 7240) lists [`LARGE_RESULT_PREFERENCE`].
pub(super) struct PrefersLargeResult(pub(super) bool);

impl<S: Sync> FromRequestParts<S> for PrefersLargeResult {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let headers = parts.headers.get_all("prefer").iter().filter_map(|header| header.to_str().ok());
        let mut preferences = headers.flat_map(|header| header.split(','));
        Ok(Self(preferences.any(|preference| preference.trim().eq_ignore_ascii_case(LARGE_RESULT_PREFERENCE))))
    }
}
