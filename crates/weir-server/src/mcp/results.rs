//! Builds the tool results that a model reads: a receipt with the next action, an artifact chunk, or an error.

use rmcp::model::{CallToolResult, ContentBlock};

use super::tool_list::{AWAIT_TOOL, NEXT_ACTION_FIELD};
use crate::{
    control::{ApiError, AuthorizedRun},
    limits,
    wire::{Receipt, State},
};

pub(super) async fn build_run_result(run: &AuthorizedRun) -> Result<CallToolResult, ApiError> {
    let receipt = run.build_receipt().await?;
    let receipt_value = receipt.to_value();
    let mut content = vec![ContentBlock::text(receipt_value.to_string())];
    let next_action = format_next_action(run, &receipt).await?;
    content.extend(next_action.clone().map(ContentBlock::text));
    let mut result =
        if receipt.state == State::Failed { CallToolResult::error(content) } else { CallToolResult::success(content) };
    // The text has the whole receipt, even if its copy would need too much memory.
    result.structured_content = receipt_value.check_json_copy_size().ok().map(|()| receipt_value.to_json());
    // Unless a result is an error, some clients show their model only its structured content.
    if let (Some(structured_content), Some(next_action)) = (&mut result.structured_content, next_action)
        && !receipt.state.is_terminal()
    {
        structured_content[NEXT_ACTION_FIELD] = next_action.into();
    }
    Ok(result)
}

async fn format_next_action(run: &AuthorizedRun, receipt: &Receipt) -> Result<Option<String>, ApiError> {
    let id = &receipt.run_id;
    let format_await_instruction = || format!("call {AWAIT_TOOL} with {{\"run_id\":\"{id}\"}}. Do not start it again.");
    Ok(match receipt.state {
        State::Completed | State::Cancelled => None,
        State::Failed => run.status().failure().map(|failure| match &failure.step {
            Some(step) => format!("The step `{step}` failed: {}", failure.message),
            None => format!("The run failed: {}", failure.message),
        }),
        State::Parked => {
            let wait_messages: Vec<_> = run.list_open_waits().await?.into_iter().map(|wait| wait.message).collect();
            Some(format!(
                "The run is waiting for user input, which you cannot provide: {wait_messages:?}. Tell the user, who \
                 can answer with `weir answer {id}` or ask an approver to. Then {}",
                format_await_instruction()
            ))
        }
        State::Accepted | State::Running | State::Cancelling => {
            Some(format!("The run is still in progress: {}", format_await_instruction()))
        }
    })
}

pub(super) fn build_artifact_result(text: &str, offset: usize) -> CallToolResult {
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start + limits::MAX_MCP_ARTIFACT_BYTES);
    let mut content = vec![ContentBlock::text(&text[start..end])];
    if end < text.len() {
        content.push(ContentBlock::text(format!(
            "Truncated at byte {end} of {}. Continue with offset {end}.",
            text.len()
        )));
    }
    CallToolResult::success(content)
}

/// Reports `error` as a tool result instead of a protocol error, so that the model reads it and can correct its call.
pub(super) fn build_error_result(error: &ApiError) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(format!("Rejected: {error}"))])
}
