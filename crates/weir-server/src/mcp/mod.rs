//! The MCP adapter, over stdio or at `/mcp`, for both session-based and stateless clients.
//!
//! Invariant: no tool answers a wait. An answer arrives only as the response to an elicitation, which a client
//! presents to its user and not to its model.

mod arguments;
mod call_store;
mod calls;
mod cors;
mod deduplication;
mod elicitation;
mod endpoint;
mod handler;
mod message_reader;
mod progress;
mod raw_message;
mod results;
mod stdio;
mod tasks;
mod tool_list;

use std::{io, sync::Arc};

pub(crate) use cors::apply_cors;
pub(crate) use endpoint::McpEndpoint;
use rmcp::{ServiceExt, service::ServerInitializeError};
use serde::de::DeserializeOwned;

use crate::{control::ControlPlane, settings::ServerSettings};

/// Serves one client as `principal`, until the client closes standard input or `control_plane` shuts down.
pub async fn serve_stdio(
    control_plane: Arc<ControlPlane>,
    principal: &str,
    settings: &ServerSettings,
) -> io::Result<()> {
    let shutdown_token = control_plane.shutdown_token().child_token();
    let principal_state = calls::PrincipalState::new(control_plane, principal.into(), settings.mcp_wait);
    let handler = handler::McpHandler::new(Arc::new(principal_state));
    match handler.serve_with_ct(stdio::StdioTransport::new(), shutdown_token).await {
        Ok(session) => session.waiting().await.map(drop).map_err(io::Error::other),
        Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
        Err(error) => Err(io::Error::other(error)),
    }
}

/// Deserializes an MCP object from its JSON form in the specification. Panics if `json` does not match `T`.
fn deserialize_mcp_object<T: DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).expect("the JSON has the shape of this MCP object")
}
