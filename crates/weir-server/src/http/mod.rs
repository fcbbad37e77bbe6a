//! The HTTP adapter: Flow Tool API v1, the short form, and the routes for MCP, health and metrics.
//!
//! This module only translates HTTP. The control plane authorizes requests and determines response content.

mod extract;
mod openapi;
mod response;
mod runs;
mod tools;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::header,
    middleware,
    response::IntoResponse,
    routing::{any, get, post},
};
use extract::AuthenticatedPrincipal;
use response::{CodeOnlyError, JsonResponse};
use tokio::net::TcpListener;

pub use crate::listener::TlsConfigReceiver;
use crate::{
    control::{ApiError, ControlPlane, METRICS_CONTENT_TYPE},
    listener::accept_connections,
    mcp,
    settings::ServerSettings,
    ui,
};

/// Serves until the shutdown token of `control_plane` is cancelled and in-flight responses are drained.
pub async fn serve_http(
    control_plane: Arc<ControlPlane>,
    listener: TcpListener,
    tls: Option<TlsConfigReceiver>,
    settings: &ServerSettings,
) -> std::io::Result<()> {
    control_plane.set_default_rate_limit(settings.requests_per_second);
    let endpoint =
        Arc::new(mcp::McpEndpoint::new(control_plane.clone(), listener.local_addr()?, tls.is_some(), settings));
    let handle_mcp = async move |AuthenticatedPrincipal { principal, .. }: AuthenticatedPrincipal<ApiError>,
                                 request: Request| {
        endpoint.handle_request(&principal, request).await
    };
    let cors_layer = middleware::from_fn_with_state(Arc::<[String]>::from(&settings.origins[..]), mcp::apply_cors);
    let router = Router::new()
        .route("/tools/{name}", post(tools::handle_short_form))
        .route("/api/v1/flow-tools", get(tools::handle_catalog))
        .route("/api/v1/flow-tools/{name}/invoke", post(tools::handle_invoke))
        .route("/api/v1/flow-runs", get(runs::handle_list))
        .route("/api/v1/flow-runs/{run_id}", get(runs::handle_status))
        .route("/api/v1/flow-runs/{run_id}/events", get(runs::handle_events))
        .route("/api/v1/flow-runs/{run_id}/evidence", get(runs::handle_evidence))
        .route("/api/v1/flow-runs/{run_id}/cancel", post(runs::handle_cancel))
        .route("/api/v1/flow-runs/{run_id}/resume", post(runs::handle_resume))
        .route("/api/v1/flow-runs/{run_id}/human/{wait_id}/answer", post(runs::handle_approve))
        .route("/api/v1/flow-runs/{run_id}/waits", get(runs::handle_waits))
        .route("/api/v1/flow-runs/{run_id}/waits/{wait_id}/answer", post(runs::handle_answer))
        .route("/api/v1/flow-runs/{run_id}/artifacts/{ref}", get(runs::handle_artifact))
        .route("/mcp", any(handle_mcp).layer(cors_layer))
        .route("/healthz", get(handle_health))
        .route("/metrics", get(handle_metrics))
        .route("/openapi.json", get(async || JsonResponse(openapi::build_document())))
        .fallback(async || CodeOnlyError::from(ApiError::RouteNotFound))
        .method_not_allowed_fallback(async || CodeOnlyError::from(ApiError::RouteNotFound))
        .with_state(control_plane.clone())
        .merge(ui::build_operator_router(
            control_plane.clone(),
            listener.local_addr()?,
            tls.is_some(),
            &settings.hosts,
        ));
    accept_connections(listener, tls, router, control_plane.shutdown_token().clone()).await;
    Ok(())
}

async fn handle_health(State(control_plane): State<Arc<ControlPlane>>) -> Result<&'static str, ApiError> {
    control_plane.check_health().await.map(|()| "ok\n")
}

async fn handle_metrics(
    AuthenticatedPrincipal { principal, .. }: AuthenticatedPrincipal<ApiError>,
    State(control_plane): State<Arc<ControlPlane>>,
) -> Result<impl IntoResponse, ApiError> {
    Ok(([(header::CONTENT_TYPE, METRICS_CONTENT_TYPE)], control_plane.render_metrics(&principal).await?))
}
