//! The API's JSON responses and error responses.

use axum::{
    body::Body,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    control::ApiError,
    wire::{API_VERSION, ErrorCode},
};

/// Like axum's `Json`, but with a buffer that holds the receipt of a small result without reallocating.
pub(super) struct JsonResponse<T>(pub(super) T);

impl<T: Serialize> IntoResponse for JsonResponse<T> {
    fn into_response(self) -> Response {
        const INITIAL_CAPACITY_BYTES: usize = 1_280;
        let mut bytes = Vec::with_capacity(INITIAL_CAPACITY_BYTES);
        serde_json::to_writer(&mut bytes, &self.0).expect("response types serialize to JSON");
        ([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], Body::from(bytes)).into_response()
    }
}

/// An error on a route that Flow Tool API v1 defines, whose error bodies have no `message` or `violations`.
pub(super) struct CodeOnlyError(ApiError);

impl From<ApiError> for CodeOnlyError {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for CodeOnlyError {
    fn into_response(self) -> Response {
        build_error_response(&self.0, json!({}))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut details = json!({"message": self.to_string()});
        if let Self::InvalidRequest(violations) = &self {
            details["violations"] = json!(violations);
        }
        build_error_response(&self, details)
    }
}

/// Adds `api_version` and `code` to the JSON object `body`.
fn build_error_response(error: &ApiError, mut body: serde_json::Value) -> Response {
    let (status, extra_header) = match error {
        ApiError::Unauthenticated => (StatusCode::UNAUTHORIZED, Some((header::WWW_AUTHENTICATE, "Bearer"))),
        ApiError::Forbidden => (StatusCode::FORBIDDEN, None),
        ApiError::InvalidRequest(_) => (StatusCode::BAD_REQUEST, None),
        ApiError::Conflict => (StatusCode::CONFLICT, None),
        ApiError::PayloadTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, None),
        ApiError::RouteNotFound => (StatusCode::NOT_FOUND, None),
        ApiError::Overloaded | ApiError::RateLimited(_) => {
            (StatusCode::TOO_MANY_REQUESTS, Some((header::RETRY_AFTER, "1")))
        }
        ApiError::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, Some((header::RETRY_AFTER, "1"))),
        ApiError::MissingPrerequisite => (StatusCode::SERVICE_UNAVAILABLE, None),
    };
    body["api_version"] = API_VERSION.into();
    body["code"] = json!(ErrorCode::from_http_status(status.as_u16()));
    (status, extra_header.map(|header| [header]), JsonResponse(body)).into_response()
}
