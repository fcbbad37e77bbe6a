//! Authentication, sessions, and `Host` and `Origin` checks for the web UI.
//!
//! Invariant: a cookie contains a session id and never a token, and is valid only under its secret
//! [base path](super::base_path). A session's token is authenticated again for each request, so revoking a token
//! invalidates its sessions.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::json;
use weir_spec::{Digest, Text};

use super::{
    AppState,
    base_path::{self, RequestedBasePath},
    extract::{FormBody, FormQuery},
    limits,
    render::{self, PageError},
};
use crate::control::{ControlPlane, Principal};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) enum TokenSource {
    ControlPlane(Arc<ControlPlane>),
    SingleToken { token_hash: Digest, name: Text },
}

#[derive(Clone)]
pub(super) struct AuthenticatedOperator {
    pub(super) name: Text,
    /// `None` if the server has no control plane, and so serves no tools.
    pub(super) grants: Option<(Arc<ControlPlane>, Arc<Principal>)>,
}

pub(super) struct Authenticator {
    token_source: TokenSource,
    /// `None` allows any host: the address is not loopback and `hosts` is not set, so the server's names are unknown.
    allowed_hosts: Option<Vec<String>>,
    cookie_prefix: String,
    is_tls: bool,
    /// The secret from which base paths are derived.
    base_path_seed: Digest,
    /// The token of each session, keyed by the hash of the session id.
    sessions: Mutex<LruCache<Digest, Vec<u8>>>,
}

fn get_header_str(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Authenticator {
    pub(super) fn new(
        token_source: TokenSource,
        address: SocketAddr,
        is_tls: bool,
        configured_hosts: &[String],
    ) -> Self {
        let default_hosts = ["localhost", "127.0.0.1", "[::1]", &address.ip().to_string()].map(String::from);
        Self {
            token_source,
            allowed_hosts: (address.ip().is_loopback() || !configured_hosts.is_empty())
                .then(|| [&default_hosts, configured_hosts].concat()),
            cookie_prefix: format!("weir-{}=", address.port()),
            is_tls,
            base_path_seed: Digest::hash_bytes(crate::wire::generate_random_token()),
            sessions: Mutex::new(LruCache::new(limits::MAX_SESSIONS)),
        }
    }

    /// Returns the server's base URL, using the `Host` header in `headers`.
    pub(super) fn format_base_url(&self, headers: &HeaderMap) -> String {
        format!(
            "{}://{}",
            if self.is_tls { "https" } else { "http" },
            get_header_str(headers, header::HOST).unwrap_or_default()
        )
    }

    fn authenticate_token(&self, token: &[u8]) -> Option<AuthenticatedOperator> {
        match &self.token_source {
            TokenSource::SingleToken { token_hash, name } => (Digest::hash_bytes(token) == *token_hash)
                .then(|| AuthenticatedOperator { name: name.clone(), grants: None }),
            TokenSource::ControlPlane(control_plane) => {
                let principal =
                    control_plane.authenticate_token(token).ok().filter(|principal| principal.is_operator())?;
                Some(AuthenticatedOperator {
                    name: principal.name.clone(),
                    grants: Some((control_plane.clone(), principal)),
                })
            }
        }
    }

    /// A token has one base path, so that a browser's second sign-in replaces its first cookie.
    fn derive_base_path(&self, token: &[u8]) -> String {
        format!("{}{:.32}", base_path::BASE_PATH_PREFIX, self.base_path_seed.chain_bytes(token).to_hex())
    }

    /// There may be several, since a server on another port can set a cookie with the same name.
    fn iter_session_hashes(&self, headers: &HeaderMap) -> impl Iterator<Item = Digest> {
        let cookies = headers.get(header::COOKIE).map(|value| value.as_bytes().split(|byte| *byte == b';'));
        cookies
            .into_iter()
            .flatten()
            .filter_map(|cookie| cookie.trim_ascii().strip_prefix(self.cookie_prefix.as_bytes()))
            .map(Digest::hash_bytes)
    }

    /// Returns the operator, and the base path of the pages that it is served.
    fn authenticate_request(&self, request: &Request) -> Option<(AuthenticatedOperator, String)> {
        if let Some(token) = crate::bearer::extract_token(request.headers()) {
            return Some((self.authenticate_token(token)?, String::new()));
        }
        let RequestedBasePath(base_path) = request.extensions().get()?;
        let token = self.iter_session_hashes(request.headers()).find_map(|session_hash| {
            let token = self.sessions.lock().get(&session_hash)?.clone();
            (Digest::hash_bytes(self.derive_base_path(&token)) == Digest::hash_bytes(base_path)).then_some(token)
        })?;
        Some((self.authenticate_token(&token)?, base_path.clone()))
    }

    fn create_session(&self, token: &str, next: &str) -> Response {
        if self.authenticate_token(token.as_bytes()).is_none() {
            return render_sign_in_form(next, Some("That is not an operator token for this server."));
        }
        let id = crate::wire::generate_random_token();
        self.sessions.lock().put(Digest::hash_bytes(&id), token.into());
        let secure = if self.is_tls { "; Secure" } else { "" };
        let base_path = self.derive_base_path(token.as_bytes());
        let cookie = format!("{}{id}; Path={base_path}/; HttpOnly; SameSite=Lax{secure}", self.cookie_prefix);
        ([(header::SET_COOKIE, cookie)], Redirect::to(&(base_path + sanitize_redirect_path(next)))).into_response()
    }

    fn check_host_and_origin(&self, request: &Request) -> Result<(), PageError> {
        let headers = request.headers();
        let reject = |message| Err(PageError::new(StatusCode::FORBIDDEN, message));
        let host = get_header_str(headers, header::HOST).unwrap_or_default();
        let is_allowed_host = |authority: Authority| {
            let matches_host =
                |name: &String| [authority.host(), host].iter().any(|candidate| name.eq_ignore_ascii_case(candidate));
            self.allowed_hosts.as_ref().is_none_or(|hosts| hosts.iter().any(matches_host))
        };
        if !host.parse().is_ok_and(is_allowed_host) {
            return reject("The request's host name is not allowed. Add it to `hosts`, under [server] in weir.toml.");
        }
        // The scheme is not compared, since a proxy may have terminated TLS.
        let is_same_origin = match get_header_str(headers, header::ORIGIN) {
            Some(origin) => origin.split_once("://").is_some_and(|(_, origin)| origin.eq_ignore_ascii_case(host)),
            None => request.method().is_safe() || crate::bearer::extract_token(headers).is_some(),
        };
        if is_same_origin { Ok(()) } else { reject("This request did not come from one of this server's own pages.") }
    }
}

/// Returns `path` if it is a same-origin path, and otherwise `/runs`, to prevent an open redirect.
pub(super) fn sanitize_redirect_path(path: &str) -> &str {
    let has_safe_characters = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if has_safe_characters && path.starts_with('/') && !path.starts_with("//") { path } else { "/runs" }
}

fn render_sign_in_form(next: &str, error: Option<&str>) -> Response {
    let data = json!({"next": sanitize_redirect_path(next), "error": error});
    let page = render::render_page_without_navigation("login", "Sign in", data);
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], page).into_response()
}

/// Rejects unknown hosts and cross-origin requests, and adds security headers that allow only same-origin assets.
pub(super) async fn enforce_security_policy(
    State(app_state): State<Arc<AppState>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match app_state.authenticator.check_host_and_origin(&request) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

pub(super) async fn require_operator(
    State(app_state): State<Arc<AppState>>,
    FormQuery(query): FormQuery,
    mut request: Request,
    next: Next,
) -> Response {
    let uri = request.uri();
    let is_get = request.method() == Method::GET;
    if let Some(token) = query.get("token").filter(|_| is_get) {
        // The redirect removes the token from the address bar.
        return app_state.authenticator.create_session(token, uri.path());
    }
    let Some((operator, base_path)) = app_state.authenticator.authenticate_request(&request) else {
        return render_sign_in_form(uri.path_and_query().filter(|_| is_get).map_or("/", |path| path.as_str()), None);
    };
    request.extensions_mut().insert(operator);
    base_path::respond_under_base_path(base_path, next.run(request)).await
}

pub(super) async fn handle_sign_in(
    State(app_state): State<Arc<AppState>>,
    FormBody(form): FormBody<{ limits::MAX_SIGN_IN_BYTES }>,
) -> Response {
    app_state
        .authenticator
        .create_session(form.get("token").unwrap_or_default().trim(), form.get("next").unwrap_or_default())
}

pub(super) async fn handle_sign_out(State(app_state): State<Arc<AppState>>, headers: HeaderMap) -> Redirect {
    for session in app_state.authenticator.iter_session_hashes(&headers) {
        app_state.authenticator.sessions.lock().pop(&session);
    }
    Redirect::to("/")
}
