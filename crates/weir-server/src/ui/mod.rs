//! The web UI for operators: runs, the inbox and tools. Pages are projections of the journal, rendered on the server.
//!
//! Invariant: every route except the assets and the sign-in form is behind [`auth::require_operator`], and only POST
//! requests modify runs.

mod actions;
mod auth;
mod base_path;
mod downloads;
mod extract;
mod forms;
pub mod limits;
mod lists;
mod render;
mod run;
mod run_view;
mod step;
mod tools;
mod values;
mod waits;

use std::{net::SocketAddr, sync::Arc};

use auth::{Authenticator, TokenSource};
use axum::{
    Router,
    http::header::CONTENT_TYPE,
    middleware::from_fn_with_state,
    response::Redirect,
    routing::{any, get, post},
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use weir_engine::Engine;
use weir_spec::{Digest, Text};

use crate::control::ControlPlane;

const STYLESHEET: &str = concat!(include_str!("assets/base.css"), include_str!("assets/pages.css"));

struct AppState {
    engine: Arc<dyn Engine>,
    authenticator: Authenticator,
    run_views: run_view::RunViewCache,
}

/// Builds the UI routes of a server, which accept any operator's token. `hosts` lists its non-loopback host names.
pub(crate) fn build_operator_router(
    control_plane: Arc<ControlPlane>,
    address: SocketAddr,
    is_tls: bool,
    hosts: &[String],
) -> Router {
    build_router(
        control_plane.engine().clone(),
        Authenticator::new(TokenSource::ControlPlane(control_plane), address, is_tls, hosts),
    )
}

/// Serves only the UI, to clients that have `token`, until the future is dropped. Actions are journaled under `name`.
pub async fn serve_ui(engine: Arc<dyn Engine>, listener: TcpListener, token: &str, name: Text) -> std::io::Result<()> {
    let authenticator = Authenticator::new(
        TokenSource::SingleToken { token_hash: Digest::hash_bytes(token), name },
        listener.local_addr()?,
        false,
        &[],
    );
    crate::listener::accept_connections(listener, None, build_router(engine, authenticator), CancellationToken::new())
        .await;
    Ok(())
}

fn build_router(engine: Arc<dyn Engine>, authenticator: Authenticator) -> Router {
    let app_state = Arc::new(AppState { engine, authenticator, run_views: run_view::RunViewCache::default() });
    let serve_asset =
        |media_type: &'static str, content: &'static str| get(async move || ([(CONTENT_TYPE, media_type)], content));
    let pages = Router::new()
        .route("/", get(async || Redirect::to("/runs")))
        .route("/runs", get(lists::handle_runs_page))
        .route("/inbox", get(lists::handle_inbox_page))
        .route("/runs/{id}", get(run::handle_run_page))
        .route("/runs/{id}/artifacts/{name}", get(downloads::handle_download_artifact))
        .route("/runs/{id}/values/{sequence}", get(downloads::handle_download_value))
        .route("/runs/{id}/waits/{wait}", get(waits::handle_wait_page))
        .route("/runs/{id}/answer", post(actions::handle_answer_wait))
        .route("/runs/{id}/cancel", post(actions::handle_cancel_run))
        .route("/runs/{id}/resume", post(actions::handle_resume_run))
        .route("/tools", get(tools::handle_tools_page))
        .route("/try/{name}", get(tools::handle_tool_page).post(tools::handle_call_tool))
        .route("/logout", post(auth::handle_sign_out))
        .route_layer(from_fn_with_state(app_state.clone(), auth::require_operator))
        .route("/login", post(auth::handle_sign_in))
        .route("/assets/style.css", serve_asset("text/css", STYLESHEET))
        .route("/assets/live.js", serve_asset("text/javascript", include_str!("assets/live.js")))
        .route("/assets/session.js", serve_asset("text/javascript", include_str!("assets/session.js")))
        .route("/assets/waits.js", serve_asset("text/javascript", include_str!("assets/waits.js")))
        .route("/assets/icon.svg", serve_asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route_layer(from_fn_with_state(app_state.clone(), auth::enforce_security_policy))
        .with_state(app_state);
    let forward_to_pages = any(base_path::forward_to_pages).with_state(pages.clone());
    pages.route(&format!("{}{{*path}}", base_path::BASE_PATH_PREFIX), forward_to_pages)
}
