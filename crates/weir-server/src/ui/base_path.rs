//! The secret path prefix under which a signed-in browser requests pages.
//!
//! Browsers send a cookie to every port of its host, but only for paths under its `Path`. The session cookie's `Path`
//! is this prefix, which another server cannot guess, and which `Referrer-Policy` keeps from it.

use axum::{
    Router,
    extract::{Request, State},
    http::{Extensions, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

pub(super) const BASE_PATH_PREFIX: &str = "/ui/";

tokio::task_local! {
    /// Read by the template helper `base_path`, so that error pages, which have no request, link correctly too.
    static CURRENT_BASE_PATH: String;
}

/// The base path that was removed from a request's URI. It is not yet authenticated.
#[derive(Clone)]
pub(super) struct RequestedBasePath(pub(super) String);

/// Passes a request for `/ui/KEY/PATH` to `pages` as a request for `/PATH`.
pub(super) async fn forward_to_pages(State(pages): State<Router>, mut request: Request) -> Response {
    let target = request.uri().path_and_query().map_or("", |target| target.as_str());
    let Some((base_path, Ok(uri))) = target
        .strip_prefix(BASE_PATH_PREFIX)
        .and_then(|remainder| remainder.find('/'))
        .map(|key_length| target.split_at(BASE_PATH_PREFIX.len() + key_length))
        .map(|(base_path, page_path)| (base_path.to_owned(), page_path.parse()))
    else {
        return StatusCode::NOT_FOUND.into_response();
    };
    *request.uri_mut() = uri;
    // The extensions hold this route's path parameters, which would be added to those of the page.
    *request.extensions_mut() = Extensions::new();
    request.extensions_mut().insert(RequestedBasePath(base_path));
    let Ok(response) = TowerToHyperService::new(pages).call(request).await;
    response
}

/// Runs `handler` so that the links in its page, or its redirect, are under `base_path`.
pub(super) async fn respond_under_base_path(base_path: String, handler: impl Future<Output = Response>) -> Response {
    let mut response = CURRENT_BASE_PATH.scope(base_path.clone(), handler).await;
    if let Some(location) = response.headers_mut().get_mut(header::LOCATION)
        && let Ok(prefixed_location) = HeaderValue::from_bytes(&[base_path.as_bytes(), location.as_bytes()].concat())
    {
        *location = prefixed_location;
    }
    response
}

/// Returns an empty string unless a session cookie authenticated the current request.
pub(super) fn get_current_base_path() -> String {
    CURRENT_BASE_PATH.try_with(Clone::clone).unwrap_or_default()
}
