//! Exposes a run as an MCP task. The task id is the run id and its state comes from the journal, so a task
//! survives a restart.

use rmcp::model::{
    DetailedTask, ElicitRequest, InputRequest, InputRequests, InputResponses, JsonObject, Task, TaskPayload, TaskStatus,
};
use serde_json::json;

use super::{deserialize_mcp_object, elicitation, results};
use crate::{
    control::{ApiError, AuthorizedRun},
    wire::State,
};

const POLL_INTERVAL_MS: u64 = 1_000;

pub(super) fn build_task(run: &AuthorizedRun) -> Task {
    let status = run.status();
    let format_timestamp =
        |timestamp_ms: u64| jiff::Timestamp::from_millisecond(timestamp_ms as i64).unwrap_or_default().to_string();
    Task::new(
        &*run.id,
        TaskStatus::Working,
        format_timestamp(status.admission.at),
        format_timestamp(status.updated_at_ms),
    )
    .with_status_message(format!("The run is {}.", status.state))
    .with_poll_interval_ms(POLL_INTERVAL_MS)
}

/// Builds the task with its payload. Input requests are included only if `supports_elicitation` is true.
pub(super) async fn build_detailed_task(
    run: &AuthorizedRun,
    supports_elicitation: bool,
) -> Result<DetailedTask, ApiError> {
    let payload = match run.state() {
        State::Cancelled => TaskPayload::Cancelled,
        // A failed run is a completed task whose result is an error; the `failed` status is for protocol errors.
        State::Completed | State::Failed => {
            let mut tool_result = results::build_run_result(run).await?;
            // Moved, because serializing would copy a large result.
            let structured_content = tool_result.structured_content.take();
            let mut result: JsonObject = deserialize_mcp_object(json!(tool_result));
            result.extend(structured_content.map(|content| ("structuredContent".to_owned(), content)));
            TaskPayload::Completed { result }
        }
        _ => match build_input_requests(run).await? {
            input_requests if supports_elicitation && !input_requests.is_empty() => {
                TaskPayload::InputRequired { input_requests }
            }
            _ => TaskPayload::Working,
        },
    };
    Ok(DetailedTask::new(build_task(run), payload))
}

/// Builds an elicitation for each open wait, keyed by wait id. The result is empty if the principal may not answer.
pub(super) async fn build_input_requests(run: &AuthorizedRun) -> Result<InputRequests, ApiError> {
    let waits = if run.can_answer() { run.list_open_waits().await? } else { Vec::new() };
    let build_request = |wait| {
        elicitation::build_elicitation_params(&run.caller.tool, wait)
            .map(|form| InputRequest::Elicitation(ElicitRequest::new(form)))
    };
    Ok(waits.iter().filter_map(|wait| Some((wait.id.to_string(), build_request(wait)?))).collect())
}

/// Answers the open waits from `responses`, and returns whether any form was dismissed. Ignores closed waits.
pub(super) async fn apply_input_responses(run: &AuthorizedRun, responses: &InputResponses) -> Result<bool, ApiError> {
    let mut is_any_dismissed = false;
    for wait in run.list_open_waits().await? {
        let Some(response) = responses.get(&*wait.id) else { continue };
        match serde_json::from_value(response.clone())
            .ok()
            .and_then(|result| elicitation::parse_answer(wait.kind, &result))
        {
            Some(answer) => run.answer_wait(&wait.id, answer, None).await?,
            None => is_any_dismissed = true,
        }
    }
    Ok(is_any_dismissed)
}
