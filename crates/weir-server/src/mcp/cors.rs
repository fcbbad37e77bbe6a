//! Lets the web pages of `server.origins` call `/mcp`.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use reqwest::Url;

/// Returns whether `origin` matches `pattern`, which is an origin whose port may be `*`.
fn matches_origin(pattern: &str, origin: &Url) -> bool {
    let without_port = pattern.strip_suffix(":*");
    Url::parse(without_port.unwrap_or(pattern)).is_ok_and(|allowed| {
        (allowed.scheme(), allowed.host_str()) == (origin.scheme(), origin.host_str())
            && (without_port.is_some() || allowed.port() == origin.port())
    })
}

/// Must run before authentication, because a preflight request carries no token.
pub(crate) async fn apply_cors(State(patterns): State<Arc<[String]>>, request: Request, next: Next) -> Response {
    let is_allowed = |origin: &&HeaderValue| {
        let origin = origin.to_str().ok().and_then(|origin| Url::parse(origin).ok());
        origin.is_some_and(|origin| patterns.iter().any(|pattern| matches_origin(pattern, &origin)))
    };
    let allowed_origin = request.headers().get(header::ORIGIN).filter(is_allowed).cloned();
    let Some(origin) = allowed_origin else { return next.run(request).await };
    let mut response = if request.method() == Method::OPTIONS {
        let requested_headers = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        (
            StatusCode::NO_CONTENT,
            [(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"), (header::ACCESS_CONTROL_MAX_AGE, "600")],
            requested_headers.map(|names| [(header::ACCESS_CONTROL_ALLOW_HEADERS, names)]),
            (),
        )
            .into_response()
    } else {
        next.run(request).await
    };
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    let exposed_headers = HeaderValue::from_static("mcp-session-id, retry-after, www-authenticate");
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed_headers);
    headers.append(header::VARY, HeaderValue::from_static("origin"));
    response
}
