//! Implements the MCP methods that Weir supports.

use std::sync::Arc;

use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CancelTaskParams, GetTaskParams, GetTaskResult, Implementation,
        ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, UpdateTaskParams,
    },
    service::RequestContext,
};
use tokio::time::Instant;

use super::{
    calls::{self, DisconnectToken, McpToolCall, PendingElicitations, PrincipalState},
    results, tasks, tool_list,
};
use crate::control::{ApiError, AuthorizedRun};

type McpRequestContext = RequestContext<RoleServer>;

const SERVER_INSTRUCTIONS: &str = "Each tool runs a durable flow and returns its receipt. `terminal.result` is \
    the output, and `terminal.business_verdict` is the flow's verdict. While `terminal` is null, call weir_await.";

/// Handles one session, or one stateless request.
pub(super) struct McpHandler {
    principal_state: Arc<PrincipalState>,
    pending_elicitations: PendingElicitations,
}

impl From<ApiError> for ErrorData {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Overloaded | ApiError::Unavailable | ApiError::MissingPrerequisite => {
                Self::internal_error(error.to_string(), None)
            }
            _ => Self::invalid_params(error.to_string(), None),
        }
    }
}

impl McpHandler {
    pub(super) fn new(principal_state: Arc<PrincipalState>) -> Self {
        Self { principal_state, pending_elicitations: PendingElicitations::default() }
    }

    async fn open_run(&self, id: &str) -> Result<AuthorizedRun, ApiError> {
        self.principal_state.control_plane.open_run(&*self.principal_state.get_principal()?, id).await
    }
}

/// Returns when the client cancels the request or disconnects.
async fn wait_for_cancel_or_disconnect(context: &McpRequestContext) {
    match context.extensions.get::<axum::http::request::Parts>().and_then(|parts| parts.extensions.get()) {
        Some(DisconnectToken(disconnect_token)) => {
            disconnect_token.run_until_cancelled(context.ct.cancelled()).await;
        }
        None => context.ct.cancelled().await,
    }
}

impl ServerHandler for McpHandler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tasks().build())
            .with_server_info(Implementation::new("weir", env!("CARGO_PKG_VERSION")))
            .with_instructions(SERVER_INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: McpRequestContext,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tool_list::list_tools(&*self.principal_state.get_principal()?)))
    }

    async fn call_tool(
        &self,
        params: CallToolRequestParams,
        context: McpRequestContext,
    ) -> Result<CallToolResponse, ErrorData> {
        let principal = &*self.principal_state.get_principal()?;
        let started_at = Instant::now();
        let continued_run = match &params.request_state {
            Some(state) => Some(&self.open_run(calls::parse_request_state(state)).await?),
            None => None,
        };
        let tool_call = McpToolCall {
            principal_state: &self.principal_state,
            principal,
            pending_elicitations: &self.pending_elicitations,
            params: &params,
            context: &context,
            continued_run,
            started_at,
        };
        // Cancelling a call never cancels its run.
        let outcome = tokio::select! {
            biased;
            () = wait_for_cancel_or_disconnect(&context) => {
                let message = if self.principal_state.control_plane.shutdown_token().is_cancelled() {
                    "the server is shutting down; repeat the call, which attaches to its run if that has started"
                } else {
                    "the client cancelled the call or disconnected"
                };
                return Err(ErrorData::internal_error(message, None));
            }
            outcome = tool_call.execute() => outcome,
        };
        let build_unknown_tool_error =
            || ErrorData::invalid_params(format!("there is no tool `{}`", params.name), None);
        outcome
            .unwrap_or_else(|error| Some(results::build_error_result(&error).into()))
            .ok_or_else(build_unknown_tool_error)
    }

    async fn get_task(&self, params: GetTaskParams, context: McpRequestContext) -> Result<GetTaskResult, ErrorData> {
        Ok(GetTaskResult::new(
            tasks::build_detailed_task(&self.open_run(&params.task_id).await?, calls::supports_elicitation(&context))
                .await?,
        ))
    }

    async fn update_task(&self, params: UpdateTaskParams, _: McpRequestContext) -> Result<(), ErrorData> {
        tasks::apply_input_responses(&self.open_run(&params.task_id).await?, &params.input_responses).await?;
        Ok(())
    }

    async fn cancel_task(&self, params: CancelTaskParams, _: McpRequestContext) -> Result<(), ErrorData> {
        Ok(self.open_run(&params.task_id).await?.cancel(None).await?)
    }
}
