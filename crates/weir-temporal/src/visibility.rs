//! Lists runs from Temporal's visibility store, which is eventually consistent and has a fixed order: open runs by
//! start time, then closed runs by close time, each newest first.

use std::time::SystemTime;

use temporalio_client::{NamespacedClient, tonic::IntoRequest};
use temporalio_common::{
    protos::temporal::api::{
        enums::v1::WorkflowExecutionStatus, workflow::v1::WorkflowExecutionInfo,
        workflowservice::v1::ListWorkflowExecutionsRequest,
    },
    search_attributes::{SearchAttributes, Timestamp},
};
use weir_engine::{EngineError, Result, RunFilter, RunState, RunSummary};

use crate::{
    connection::{TemporalConnection, read_memo},
    protocol::{ADMITTED_AT_MEMO_KEY, DEPLOYMENT_MEMO_KEY, FLOW_ATTRIBUTE, STATE_ATTRIBUTE, WORKFLOW_TYPE},
};

const MAX_PAGE_SIZE: usize = 1_000;

/// Flow names and run ids contain only these characters, none of which can terminate a quoted string in a query.
fn is_query_safe(string: &str) -> bool {
    string.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Also tests `ExecutionStatus`, because `STATE_ATTRIBUTE` is not updated when a run completes or is terminated.
fn build_state_clause(state: RunState) -> String {
    let name = STATE_ATTRIBUTE.name();
    match state {
        RunState::Completed => format!("ExecutionStatus = 'Completed' AND {name} NOT IN ('failed', 'cancelled')"),
        RunState::Failed | RunState::Cancelled => format!("{name} = '{state}'"),
        _ => format!("ExecutionStatus = 'Running' AND {name} = '{state}'"),
    }
}

pub(crate) async fn list_runs(connection: &TemporalConnection, filter: RunFilter) -> Result<Vec<RunSummary>> {
    if ![&filter.flow_name, &filter.id_prefix, &filter.before_run_id]
        .into_iter()
        .flatten()
        .all(|string| is_query_safe(string))
    {
        return Ok(Vec::new());
    }
    let mut clauses = Vec::new();
    clauses.extend(filter.flow_name.map(|flow| format!("{} = '{flow}'", FLOW_ATTRIBUTE.name())));
    clauses.extend(filter.state.map(build_state_clause));
    let prefix = filter.id_prefix.filter(|prefix| !prefix.is_empty());
    clauses.extend(prefix.map(|prefix| format!("WorkflowId STARTS_WITH '{prefix}'")));
    if let Some(run_id) = filter.before_run_id {
        let execution = list_executions(connection, &[format!("WorkflowId = '{run_id}'")], 1)
            .await?
            .pop()
            .ok_or(EngineError::NoSuchRun(run_id))?;
        let start_time = Timestamp::from(execution.start_time.unwrap_or_default());
        clauses.push(match execution.close_time {
            Some(close_time) => format!("CloseTime < '{}'", Timestamp::from(close_time)),
            None => format!("(ExecutionStatus != 'Running' OR StartTime < '{start_time}')"),
        });
    }
    Ok(list_executions(connection, &clauses, filter.limit).await?.iter().filter_map(to_run_summary).collect())
}

pub(crate) struct ListedRun {
    pub(crate) summary: RunSummary,
    /// `None` for a run of format 1, whose deployment is only in its journal.
    pub(crate) deployment: Option<String>,
}

/// Lists every open run, oldest first.
pub(crate) async fn list_open_runs(connection: &TemporalConnection) -> Result<Vec<ListedRun>> {
    list_all_runs(connection, "ExecutionStatus = 'Running'".into()).await
}

/// Lists every run, open or closed, whose last history started after `since`, oldest first.
pub(crate) async fn list_runs_started_since(
    connection: &TemporalConnection,
    since: SystemTime,
) -> Result<Vec<ListedRun>> {
    list_all_runs(connection, format!("StartTime > '{}'", Timestamp::from(since))).await
}

async fn list_all_runs(connection: &TemporalConnection, clause: String) -> Result<Vec<ListedRun>> {
    let to_listed_run =
        |info| Some(ListedRun { summary: to_run_summary(info)?, deployment: read_memo(info, DEPLOYMENT_MEMO_KEY) });
    let executions = list_executions(connection, &[clause], usize::MAX).await?;
    let mut runs: Vec<_> = executions.iter().filter_map(to_listed_run).collect();
    runs.sort_by_key(|run| run.summary.created_at_ms);
    Ok(runs)
}

async fn list_executions(
    connection: &TemporalConnection,
    clauses: &[String],
    limit: usize,
) -> Result<Vec<WorkflowExecutionInfo>> {
    let base_clause = format!("WorkflowType = '{WORKFLOW_TYPE}' AND ExecutionStatus != 'ContinuedAsNew'");
    let mut request = ListWorkflowExecutionsRequest {
        namespace: connection.client.namespace(),
        query: [&[base_clause], clauses].concat().join(" AND "),
        ..<_>::default()
    };
    let mut service = connection.client.connection().workflow_service();
    let mut executions = Vec::new();
    while executions.len() < limit {
        request.page_size = (limit - executions.len()).min(MAX_PAGE_SIZE) as i32;
        let page =
            connection.call_with_timeout(service.list_workflow_executions(request.clone().into_request())).await?;
        let page = page.map_err(|status| connection.convert_rpc_error(&status))?.into_inner();
        executions.extend(page.executions);
        request.next_page_token = page.next_page_token;
        if request.next_page_token.is_empty() {
            break;
        }
    }
    Ok(executions)
}

fn to_run_summary(info: &WorkflowExecutionInfo) -> Option<RunSummary> {
    let attributes = SearchAttributes::from_proto(info.search_attributes.as_ref()?);
    let update_time = info.close_time.or(info.start_time)?;
    let state: RunState = attributes.get(&STATE_ATTRIBUTE)?.parse().ok()?;
    let has_completed = info.status() == WorkflowExecutionStatus::Completed && !state.is_terminal();
    Some(RunSummary {
        id: info.execution.as_ref()?.workflow_id.as_str().into(),
        flow_name: attributes.get(&FLOW_ATTRIBUTE)?,
        state: if has_completed { RunState::Completed } else { state },
        created_at_ms: read_memo(info, ADMITTED_AT_MEMO_KEY)?,
        updated_at_ms: update_time.seconds as u64 * 1_000 + update_time.nanos as u64 / 1_000_000,
    })
}
