//! Reads a run's ticks from its workflow history as they are committed, without a worker.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use temporalio_client::{
    NamespacedClient,
    tonic::{Code, IntoRequest, Status},
};
use temporalio_common::protos::{
    coresdk::common::extract_local_activity_marker_details,
    temporal::api::{
        common::v1::{Payload, WorkflowExecution},
        enums::v1::HistoryEventFilterType,
        history::v1::{HistoryEvent, history_event::Attributes},
        workflowservice::v1::{GetWorkflowExecutionHistoryRequest, GetWorkflowExecutionHistoryResponse},
    },
};
use weir_engine::{Admission, EngineError, Result, RunStatus, backend::DecodedJournal, require_supported_format};

use crate::{
    connection::TemporalConnection,
    protocol::{CLUSTER_FORMAT_VERSION, JournalSegment, TICK_ACTIVITY_TYPE, TickResult, WorkflowInput},
    store::ClusterStore,
};

/// A position in the chain of histories that continue-as-new creates.
#[derive(Clone, Default)]
pub(crate) struct HistoryCursor {
    previous_execution_ids: Vec<String>,
    /// Temporal's id for one history. Empty until the first page is read.
    execution_id: String,
    event_id: i64,
    next_page_token: Vec<u8>,
}

impl HistoryCursor {
    pub(crate) fn has_started(&self) -> bool {
        !self.execution_id.is_empty()
    }

    pub(crate) fn has_reached(&self, other: &Self) -> bool {
        self.previous_execution_ids.contains(&other.execution_id)
            || self.execution_id == other.execution_id && self.event_id >= other.event_id
    }
}

#[derive(Default)]
pub(crate) struct HistoryPage {
    pub(crate) segments: Vec<JournalSegment>,
    /// `PendingWork::is_idle` of the page's last tick, or `None` if the page has no tick.
    pub(crate) is_idle: Option<bool>,
    /// Whether no page follows, in this history or a later one.
    pub(crate) is_last: bool,
    pub(crate) end_cursor: HistoryCursor,
}

fn convert_rpc_error(connection: &TemporalConnection, run_id: &str, status: &Status) -> EngineError {
    if status.code() == Code::NotFound {
        EngineError::NoSuchRun(run_id.into())
    } else {
        connection.convert_rpc_error(status)
    }
}

/// Fetches the current end of the run's history.
pub(crate) async fn fetch_end_cursor(connection: &TemporalConnection, run_id: &str) -> Result<HistoryCursor> {
    let info = connection.describe_workflow(run_id).await?.ok_or_else(|| EngineError::NoSuchRun(run_id.into()))?;
    Ok(HistoryCursor {
        execution_id: info.execution.unwrap_or_default().run_id,
        event_id: info.history_length,
        ..<_>::default()
    })
}

async fn poll_history(
    connection: &TemporalConnection,
    run_id: &str,
    cursor: &HistoryCursor,
    event_filter: HistoryEventFilterType,
) -> Result<GetWorkflowExecutionHistoryResponse> {
    let request = GetWorkflowExecutionHistoryRequest {
        namespace: connection.client.namespace(),
        execution: Some(WorkflowExecution { workflow_id: run_id.into(), run_id: cursor.execution_id.clone() }),
        next_page_token: cursor.next_page_token.clone(),
        wait_new_event: true,
        history_event_filter_type: event_filter.into(),
        skip_archival: true,
        ..<_>::default()
    };
    let mut service = connection.client.connection().workflow_service();
    let response = service.get_workflow_execution_history(request.into_request()).await;
    Ok(response.map_err(|status| convert_rpc_error(connection, run_id, &status))?.into_inner())
}

/// Long-polls for the run's current history to close, without reading earlier events. Returns whether it has closed.
pub(crate) async fn poll_close_event(connection: &TemporalConnection, run_id: &str) -> Result<bool> {
    Ok(poll_history(connection, run_id, &HistoryCursor::default(), HistoryEventFilterType::CloseEvent)
        .await?
        .next_page_token
        .is_empty())
}

/// Long-polls for events after `cursor`. The returned page may be empty.
pub(crate) async fn fetch_page(
    connection: &TemporalConnection,
    run_id: &str,
    cursor: &HistoryCursor,
) -> Result<HistoryPage> {
    let response = poll_history(connection, run_id, cursor, HistoryEventFilterType::AllEvent).await?;
    let is_last = response.next_page_token.is_empty();
    let end_cursor = HistoryCursor { next_page_token: response.next_page_token, ..cursor.clone() };
    let mut page = HistoryPage { segments: Vec::new(), is_idle: None, is_last, end_cursor };
    for event in response.history.unwrap_or_default().events {
        page.apply_event(run_id, event)?;
    }
    Ok(page)
}

/// Returns `None` if the run is deleted or corrupt, and so cannot make progress.
pub(crate) async fn fetch_admission(
    connection: &TemporalConnection,
    store: &ClusterStore,
    run_id: &str,
) -> Result<Option<Admission>> {
    let read_first_segment = async {
        let mut page =
            connection.call_with_timeout(fetch_page(connection, run_id, &HistoryCursor::default())).await??;
        page.segments.truncate(1);
        Ok(decode_status(store, run_id, page.segments).await?.admission)
    };
    Ok(ignore_unreadable_run(read_first_segment.await)?.map(Arc::unwrap_or_clone))
}

/// Reads the run's entire journal. Returns `None` as [`fetch_admission`] does.
pub(crate) async fn fetch_status(
    connection: &TemporalConnection,
    store: &ClusterStore,
    run_id: &str,
) -> Result<Option<RunStatus>> {
    let read_journal = async {
        let end_cursor = fetch_end_cursor(connection, run_id).await?;
        let mut cursor = HistoryCursor { execution_id: end_cursor.execution_id.clone(), ..<_>::default() };
        let mut segments = Vec::new();
        while !cursor.has_reached(&end_cursor) {
            let page = connection.call_with_timeout(fetch_page(connection, run_id, &cursor)).await??;
            segments.extend(page.segments);
            cursor = page.end_cursor;
        }
        decode_status(store, run_id, segments).await
    };
    ignore_unreadable_run(read_journal.await)
}

async fn decode_status(store: &ClusterStore, run_id: &str, segments: Vec<JournalSegment>) -> Result<RunStatus> {
    let mut journal = DecodedJournal::default();
    journal.decode_batch(run_id, &store.concat_segments(segments).await?)?;
    Ok(journal.into_status_and_records(run_id)?.0)
}

fn ignore_unreadable_run<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(EngineError::NoSuchRun(_) | EngineError::Corrupt(_)) => Ok(None),
        result => result.map(Some),
    }
}

impl HistoryPage {
    pub(crate) fn apply_event(&mut self, run_id: &str, event: HistoryEvent) -> Result<()> {
        self.end_cursor.event_id = event.event_id;
        match event.attributes {
            Some(Attributes::WorkflowExecutionStartedEventAttributes(attributes)) => {
                if !self.end_cursor.has_started() {
                    self.end_cursor.execution_id = attributes.original_execution_run_id;
                }
                let input = attributes.input.and_then(|mut input| input.payloads.pop()).unwrap_or_default();
                let format = parse_payload::<serde_json::Value>(run_id, &input)?["format"].as_u64().unwrap_or(0);
                require_supported_format(format_args!("the run `{run_id}`"), format, CLUSTER_FORMAT_VERSION)?;
                let WorkflowInput { journal, pending_work, .. } = parse_payload(run_id, &input)?;
                self.segments.extend(journal);
                self.is_idle = Some(pending_work.is_idle);
            }
            Some(Attributes::MarkerRecordedEventAttributes(mut marker)) => {
                if let (Some(marker_data), Some(result)) = extract_local_activity_marker_details(&mut marker.details)
                    && marker_data.activity_type == TICK_ACTIVITY_TYPE
                    && let Some(TickResult { segment, pending_work, .. }) = parse_payload(run_id, &result)?
                {
                    self.segments.extend(segment);
                    self.is_idle = Some(pending_work.is_idle);
                }
            }
            Some(Attributes::WorkflowExecutionContinuedAsNewEventAttributes(attributes)) => {
                let mut previous_execution_ids = std::mem::take(&mut self.end_cursor.previous_execution_ids);
                previous_execution_ids.push(std::mem::take(&mut self.end_cursor.execution_id));
                self.end_cursor = HistoryCursor {
                    previous_execution_ids,
                    execution_id: attributes.new_execution_run_id,
                    ..<_>::default()
                };
                self.is_last = false;
            }
            _ => {}
        }
        Ok(())
    }
}

fn parse_payload<T: DeserializeOwned>(run_id: &str, payload: &Payload) -> Result<T> {
    // Temporal stores a null as no bytes.
    let json = if payload.data.is_empty() { b"null" } else { &payload.data[..] };
    serde_json::from_slice(json)
        .map_err(|error| EngineError::Corrupt(format!("the history of the run `{run_id}` cannot be read: {error}")))
}
