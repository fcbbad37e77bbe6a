//! The `/mcp` endpoint. Each principal has a separate service, so a session id is valid for only one principal.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    http::{Method, StatusCode},
    response::Response,
};
use foldhash::HashMap;
use futures_util::StreamExt;
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService,
    session::{SessionManager, local::LocalSessionManager},
};
use tokio_util::sync::CancellationToken;
use weir_spec::Text;

use super::{
    calls::{DisconnectToken, PrincipalState},
    handler::McpHandler,
    raw_message::RawMessage,
};
use crate::{
    control::{ApiError, ControlPlane, Principal},
    limits,
    settings::ServerSettings,
};

const SESSION_HEADER: &str = "mcp-session-id";

pub(crate) struct McpEndpoint {
    control_plane: Arc<ControlPlane>,
    config: StreamableHttpServerConfig,
    mcp_wait: Option<Duration>,
    services: Mutex<HashMap<Text, Arc<PrincipalService>>>,
}

struct PrincipalService {
    transport: StreamableHttpService<McpHandler, LocalSessionManager>,
    sessions: Arc<LocalSessionManager>,
}

impl McpEndpoint {
    pub(crate) fn new(
        control_plane: Arc<ControlPlane>,
        address: SocketAddr,
        is_tls: bool,
        settings: &ServerSettings,
    ) -> Self {
        let hosts = ["localhost", "127.0.0.1", "[::1]"].map(String::from).into_iter().chain(settings.hosts.clone());
        let scheme = if is_tls { "https" } else { "http" };
        let server_origins = hosts.clone().map(|host| format!("{scheme}://{host}:{}", address.port()));
        let config = StreamableHttpServerConfig::default()
            .with_allowed_origins(server_origins.chain(settings.origins.clone()))
            .with_json_response(true)
            // Streams are not resumable: a client that loses a response repeats the call, which finds the same run.
            .with_sse_retry(None)
            .with_max_request_body_bytes(crate::limits::MAX_REQUEST_BYTES)
            .with_cancellation_token(control_plane.shutdown_token().child_token());
        // On a non-loopback address, the server's host names are known only from `settings.hosts`.
        let has_known_hosts = address.ip().is_loopback() || !settings.hosts.is_empty();
        let server_hosts = hosts.chain([address.ip().to_string()]);
        let config =
            if has_known_hosts { config.with_allowed_hosts(server_hosts) } else { config.disable_allowed_hosts() };
        Self { control_plane, config, mcp_wait: settings.mcp_wait, services: Mutex::default() }
    }

    fn get_or_create_service(&self, principal: &Text) -> Arc<PrincipalService> {
        let create_service = || {
            let mut sessions = LocalSessionManager::default();
            sessions.session_config.keep_alive = Some(limits::MCP_SESSION_IDLE_TIMEOUT);
            sessions.session_config.sse_retry = None;
            let sessions = Arc::new(sessions);
            let principal_state =
                Arc::new(PrincipalState::new(self.control_plane.clone(), principal.clone(), self.mcp_wait));
            let create_handler = move || Ok(McpHandler::new(principal_state.clone()));
            Arc::new(PrincipalService {
                transport: StreamableHttpService::new(create_handler, sessions.clone(), self.config.clone()),
                sessions,
            })
        };
        self.services.lock().entry(principal.clone()).or_insert_with(create_service).clone()
    }

    pub(crate) async fn handle_request(
        &self,
        principal: &Principal,
        mut request: Request,
    ) -> Result<Response, ApiError> {
        let service = self.get_or_create_service(&principal.name);
        let disconnect_token = CancellationToken::new();
        request.extensions_mut().insert(DisconnectToken(disconnect_token.clone()));
        let disconnect_guard = disconnect_token.drop_guard();
        let is_at_session_limit = !request.headers().contains_key(SESSION_HEADER)
            && service.sessions.sessions.read().await.len() >= limits::MAX_MCP_SESSIONS;
        let is_delete = request.method() == Method::DELETE;
        let mut response = service.transport.handle(RawMessage::attach_to_request(request)).await;
        // The session is already closed, and the Python SDK treats 202 as a failure.
        if is_delete && response.status() == StatusCode::ACCEPTED {
            *response.status_mut() = StatusCode::NO_CONTENT;
        }
        // Only the response shows whether a request opened a session or was stateless, whatever its headers were.
        if is_at_session_limit
            && let Some(session_id) = response.headers().get(SESSION_HEADER).and_then(|id| id.to_str().ok())
        {
            let _ = service.sessions.close_session(&session_id.into()).await;
            return Err(ApiError::Overloaded);
        }
        if response.headers().get("content-type").is_none_or(|media_type| media_type != "text/event-stream") {
            return Ok(response.map(Body::new));
        }
        // The stream owns `disconnect_guard`, so the token is cancelled when the client stops reading the stream.
        let retain_guard = move |_: &_| _ = &disconnect_guard;
        Ok(response.map(|body| Body::from_stream(Body::new(body).into_data_stream().inspect(retain_guard))))
    }
}
