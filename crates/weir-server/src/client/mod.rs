//! A client for any Flow Tool API v1 server.
//!
//! Invariant: every returned value has been validated against the protocol, the tool's manifest and the server's
//! earlier responses. The client follows no redirects and never retries a call automatically.

mod run;
mod sse;

use std::{sync::Arc, time::Duration};

use reqwest::{Certificate, Method, RequestBuilder, Response, Url, header};
pub use run::{Events, Run};
use serde::Serialize;
use weir_spec::Value;

use crate::{
    limits,
    wire::{
        self, API_VERSION, Catalog, Entry, ErrorCode, Invalid, Invocation, Mode, Receipt, document, ensure_valid,
        profile::CompiledSchema,
    },
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const JSON_MEDIA_TYPE: &str = "application/json";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An invalid argument, detected before any request was sent.
    #[error("{0}")]
    Usage(String),
    #[error("the server rejected the call with HTTP {status} ({code})")]
    Refused { status: u16, code: ErrorCode },
    #[error("the server violated the protocol: {0}")]
    Protocol(#[from] Invalid),
    /// The outcome is unknown: retry the call with the same idempotency key.
    #[error("no response from the server: {}", format_root_cause(.0))]
    Transport(#[from] reqwest::Error),
}

fn format_root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), format_root_cause)
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base_url: String,
    token: String,
    prefers_large_results: bool,
}

/// A catalog entry with its compiled schemas.
#[derive(Clone)]
pub struct Tool {
    pub entry: Entry,
    schemas: Arc<ToolSchemas>,
}

struct ToolSchemas {
    input: CompiledSchema,
    result: CompiledSchema,
}

impl Tool {
    pub fn new(entry: Entry) -> Result<Self, Invalid> {
        let input = CompiledSchema::new(&entry.manifest.input_schema)?;
        let result = CompiledSchema::new(&entry.manifest.result_schema)?;
        Ok(Self { entry, schemas: Arc::new(ToolSchemas { input, result }) })
    }

    fn parse_receipt(&self, response: &Value) -> Result<Receipt, Invalid> {
        let receipt = Receipt::parse_with_large_result(response)?;
        receipt.check_matches_tool(&self.entry, &self.schemas.result)?;
        Ok(receipt)
    }
}

/// Validates `url` and returns whether its host is loopback. A token may be sent over plain HTTP only to loopback.
fn validate_base_url(url: &Url) -> Result<bool, Invalid> {
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    let is_loopback = host == "localhost" || address.is_ok_and(|address| address.is_loopback());
    let is_secure = url.scheme() == "https" || url.scheme() == "http" && is_loopback;
    ensure_valid(is_secure, "the scheme must be https, or http for a loopback host")?;
    let has_no_extra_components =
        url.username().is_empty() && url.password().is_none() && url.query().is_none() && url.fragment().is_none();
    ensure_valid(has_no_extra_components, "credentials, a query and a fragment are not allowed")?;
    let is_valid_path = url.path().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/_-".contains(&byte));
    ensure_valid(is_valid_path, "the path may contain only letters, digits and `/_-`")?;
    Ok(is_loopback)
}

impl Client {
    /// Creates a client that trusts only `certificate` (PEM) if it is given, and otherwise the system's root store.
    pub fn new(base_url: &str, token: &str, certificate: Option<&[u8]>) -> Result<Self, Error> {
        let build_url_error =
            |problem: &dyn std::fmt::Display| Error::Usage(format!("cannot use the server's URL: {problem}"));
        let url = Url::parse(base_url).map_err(|error| build_url_error(&error))?;
        let is_loopback = validate_base_url(&url).map_err(|error| build_url_error(&error))?;
        if ["rk_live_", "ot_live_"].iter().any(|prefix| token.starts_with(prefix)) {
            return Err(Error::Usage("the token is a workspace credential, which cannot call tools".into()));
        }
        crate::tls::install_crypto_provider();
        let mut builder =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(REQUEST_TIMEOUT);
        if is_loopback {
            builder = builder.no_proxy();
        }
        if certificate.is_some() || url.scheme() == "http" {
            let certificates = Certificate::from_pem_bundle(certificate.unwrap_or_default());
            builder = builder.tls_certs_only(certificates.map_err(|error| Error::Usage(format_root_cause(&error)))?);
        }
        Ok(Self {
            http: builder.build()?,
            base_url: url.as_str().trim_end_matches('/').into(),
            token: token.into(),
            prefers_large_results: false,
        })
    }

    /// Asks that runs may return results beyond v1's limits. A server other than Weir ignores the request.
    pub fn with_large_results(self) -> Self {
        Self { prefers_large_results: true, ..self }
    }

    /// Fetches the read-only tools or, if `with_writers` is true, all tools that the token may call.
    pub async fn catalog(&self, with_writers: bool) -> Result<Vec<Entry>, Error> {
        let path = if with_writers { "/api/v1/flow-tools?include=write" } else { "/api/v1/flow-tools" };
        Ok(Catalog::parse(&self.get_json(path).await?, with_writers)?.tools)
    }

    /// Starts a run, or returns the existing run for the idempotency key `key`. The host application must choose `key`
    /// and `wait`; a model must not.
    pub async fn invoke(&self, tool: &Tool, input: &Value, key: &str, wait: Option<Duration>) -> Result<Run, Error> {
        let input_digest =
            document::compute_input_digest(input).map_err(|violation| Error::Usage(violation.to_string()))?;
        tool.schemas
            .input
            .validate(input)
            .map_err(|error| Error::Usage(format!("the input fails validation against its schema {error}")))?;
        let manifest = &tool.entry.manifest;
        let invocation = Invocation {
            api_version: API_VERSION,
            flow: manifest.flow.to_string(),
            deployment_id: tool.entry.deployment_id.clone(),
            manifest_digest: manifest.digest,
            input: input.clone(),
            input_digest,
            mode: if wait.is_some() { Mode::Sync } else { Mode::Async },
            wait_ms: wait.unwrap_or_default().min(limits::MAX_WAIT).as_millis() as u64,
        };
        let response =
            self.post_json(&format!("/api/v1/flow-tools/{}/invoke", manifest.name), key, &invocation).await?;
        let receipt = tool.parse_receipt(&response)?;
        ensure_valid(receipt.input_digest == input_digest, "the receipt's `input_digest` does not match the input")?;
        Ok(Run::new(self.clone(), tool.clone(), receipt))
    }

    /// Returns the existing run `run_id` of `tool`.
    pub async fn attach(&self, tool: &Tool, run_id: &str) -> Result<Run, Error> {
        let receipt =
            tool.parse_receipt(&self.get_json(&wire::format_run_url(validate_path_id(run_id)?, "")).await?)?;
        ensure_valid(*receipt.run_id == *run_id, "the receipt belongs to another run")?;
        Ok(Run::new(self.clone(), tool.clone(), receipt))
    }

    fn build_request(&self, method: Method, path: &str, accept: &str) -> RequestBuilder {
        let request = self
            .http
            .request(method, [&self.base_url, path].concat())
            .bearer_auth(&self.token)
            .header(header::ACCEPT, accept);
        if self.prefers_large_results { request.header("prefer", wire::LARGE_RESULT_PREFERENCE) } else { request }
    }

    async fn get_json(&self, path: &str) -> Result<Value, Error> {
        fetch_json(self.build_request(Method::GET, path, JSON_MEDIA_TYPE)).await
    }

    async fn post_json(&self, path: &str, key: &str, body: &impl Serialize) -> Result<Value, Error> {
        if !wire::is_valid_idempotency_key(key) {
            return Err(Error::Usage(wire::IDEMPOTENCY_KEY_SYNTAX_HELP.into()));
        }
        let body = serde_json::to_vec(body).map_err(Invalid::from)?;
        fetch_json(self.build_request(Method::POST, path, JSON_MEDIA_TYPE).header("idempotency-key", key).body(body))
            .await
    }
}

fn validate_path_id(id: &str) -> Result<&str, Error> {
    if weir_spec::flowspec::is_valid_id(id) { Ok(id) } else { Err(Error::Usage(format!("`{id}` is not a valid id"))) }
}

async fn send_request(request: RequestBuilder, media_type: Option<&str>) -> Result<Response, Error> {
    let response = request.send().await?;
    if !response.status().is_success() {
        let status = response.status().as_u16();
        return Err(Error::Refused { status, code: ErrorCode::from_http_status(status) });
    }
    let actual = response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    let is_match = |expected| actual.is_some_and(|actual| actual.trim().eq_ignore_ascii_case(expected));
    ensure_valid(media_type.is_none_or(is_match), "the response has an unexpected `Content-Type`")?;
    Ok(response)
}

async fn read_body(mut response: Response, max_bytes: usize) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        ensure_valid(body.len() + chunk.len() <= max_bytes, "the response body is too large")?;
        body.extend(chunk);
    }
    Ok(body)
}

async fn fetch_json(request: RequestBuilder) -> Result<Value, Error> {
    let response = send_request(request.header(header::CONTENT_TYPE, JSON_MEDIA_TYPE), Some(JSON_MEDIA_TYPE)).await?;
    Ok(serde_json::from_slice(&read_body(response, limits::MAX_ENVELOPE_BYTES).await?).map_err(Invalid::from)?)
}
