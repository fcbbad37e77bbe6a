//! The tests' HTTP client.

use reqwest::{Client, RequestBuilder};
use serde_json::Value as Json;

pub(super) fn build_http_client() -> Client {
    #[allow(deprecated, reason = "Weir is built with this provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// Returns the response's status and body. A body that is not JSON becomes a JSON string.
pub(crate) async fn send_request(request: RequestBuilder) -> (u16, Json) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    let body = response.text().await.unwrap();
    (status, serde_json::from_str(&body).unwrap_or(body.into()))
}

/// Asserts a 2xx status, and parses the body. Returns an error if no complete response arrives.
pub(crate) async fn send_expect_ok(request: RequestBuilder) -> reqwest::Result<Json> {
    let response = request.send().await?;
    let status = response.status();
    let body = response.text().await?;
    assert!(status.is_success(), "{status}: {body}");
    Ok(serde_json::from_str(&body).unwrap())
}

pub(crate) async fn fetch_status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}
