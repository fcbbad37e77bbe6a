//! Steps that call a tool of an MCP server.
//!
//! Invariant: a tool is called only if its current schemas equal those that the flow was type-checked against.

mod pool;
mod result;
mod session;
mod stderr;

use rmcp::model::CallToolRequestParams;
use weir_spec::{FailureCode, Value, contract::McpContract};

pub use self::pool::McpRunGuard;
pub(crate) use self::{pool::McpSessionPool, result::select_mock_adapter, session::McpConnector};
use self::{session::McpSession, stderr::StderrLogger};
use crate::{
    attempt::LogStream,
    context::ToolContext,
    error::{Result, ToolError},
    limits::MAX_IDLE_MCP_SESSIONS,
};

pub(crate) async fn run_mcp_tool(
    context: &ToolContext<'_>,
    pinned: &McpContract,
    connector: McpConnector<'_>,
    pool: &McpSessionPool,
) -> Result<Value> {
    let observer = context.attempt.observer;
    let run_guard = pool.guard_run(&context.attempt.run.run_id);
    let (lease, session) = pool.acquire_session(&run_guard, &pinned.server);
    let stderr = session.as_ref().map(McpSession::clone_stderr).unwrap_or_default();
    let mut stderr_logger = StderrLogger::new(stderr.clone(), context.masker, observer);
    let call = async {
        let session = match session {
            Some(session) => session,
            None => connector.connect(&pinned.server, &stderr).await?,
        };
        let result = call_pinned_tool(context, pinned, &session).await;
        let is_connected = !result.as_ref().is_err_and(|error| error.failure.code == FailureCode::Transport);
        if is_connected && !lease.release_session(session) {
            let message = format!("the MCP server is closed, because {MAX_IDLE_MCP_SESSIONS} others are idle\n");
            observer.write_log(LogStream::Progress, &message);
        }
        result
    };
    tokio::select! {
        result = call => result,
        never = stderr_logger.log_continuously() => match never {},
    }
}

async fn call_pinned_tool(context: &ToolContext<'_>, pinned: &McpContract, session: &McpSession) -> Result<Value> {
    let name = format!("{}{}/{}", McpContract::REFERENCE_PREFIX, pinned.server, pinned.tool);
    check_schema_drift(&name, pinned, &session.build_contract(&pinned.tool)?)?;
    context.attempt.input.check_json_copy_size().map_err(|error| {
        ToolError::permanent(FailureCode::LimitExceeded, format!("the arguments of `{name}` are too large: {error}"))
    })?;
    if let Some((path, _)) = context.attempt.input.find_value(&Value::is_rounded_by_to_json) {
        let message = format!(
            "the argument `{path}` of `{name}` is a number that the MCP client would round; pass its `string()`"
        );
        return Err(ToolError::invalid_input(message));
    }
    let serde_json::Value::Object(arguments) = context.attempt.input.to_json() else {
        return Err(ToolError::invalid_input(format!(
            "`with` must be an object, but it is {}",
            context.attempt.input.describe_type()
        )));
    };
    let request = CallToolRequestParams::new(pinned.tool.to_string()).with_arguments(arguments);
    result::convert_result(context, pinned, &name, &session.call_tool(request, context.masker).await?)
}

fn check_schema_drift(name: &str, pinned: &McpContract, current: &McpContract) -> Result<()> {
    let mismatch = if pinned.read_only && !current.read_only {
        "is pinned as read-only, but weir.toml does not list it under `read_only`"
    } else if !pinned.has_same_schemas(current) {
        "has schemas that differ from those pinned in weir.lock"
    } else {
        return Ok(());
    };
    let message = format!("`{name}` {mismatch}; run `weir upgrade FLOW` to update weir.lock");
    Err(ToolError::permanent(FailureCode::SchemaDrift, message))
}
