//! Handlers that download a run's artifacts and values.
//!
//! Invariant: every response is an attachment, so an HTML artifact cannot run scripts in the UI's origin.

use std::sync::Arc;

use axum::{
    extract::{Path, State},
    http::header,
    response::{IntoResponse, Response},
};
use weir_engine::RunArtifact;
use weir_machine::{JournalEntry, JournalRecord};
use weir_spec::Value;

use super::{
    AppState,
    render::{PageError, PageResult, url_encode},
};

fn build_attachment_response(name: &str, bytes: Vec<u8>) -> Response {
    let disposition = format!("attachment; filename=\"{}\"", url_encode(name));
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, &disposition),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
    ];
    (headers, bytes).into_response()
}

pub(super) async fn handle_download_artifact(
    State(app_state): State<Arc<AppState>>,
    Path((id, name)): Path<(String, String)>,
) -> PageResult {
    let artifact =
        app_state.run_views.get_or_load(&*app_state.engine, &id).await?.status.artifacts.get(&*name).cloned();
    let artifact = artifact.ok_or_else(|| PageError::not_found(format_args!("artifact `{name}`")))?;
    Ok(build_attachment_response(
        &name,
        RunArtifact::encode_content(&name, &app_state.engine.resolve_blobs(&artifact.content).await?),
    ))
}

fn get_record_value(record: &JournalRecord) -> Option<&Value> {
    match &record.entry {
        JournalEntry::Started { input: value, .. }
        | JournalEntry::Expanded { items: value, .. }
        | JournalEntry::Succeeded { output: value, .. }
        | JournalEntry::Kept { content: value, .. } => Some(value),
        JournalEntry::Finished(outcome) => outcome.result.as_deref().ok(),
        _ => None,
    }
}

/// Downloads the value in the journal entry `sequence`. The value of entry 1 is the run's input.
pub(super) async fn handle_download_value(
    State(app_state): State<Arc<AppState>>,
    Path((id, sequence)): Path<(String, u64)>,
) -> PageResult {
    let run_view = app_state.run_views.get_or_load(&*app_state.engine, &id).await?;
    let value = match sequence {
        1 => Some(&*run_view.status.admission.setup.inputs),
        _ => run_view.records.iter().find(|record| record.sequence == sequence).and_then(get_record_value),
    };
    let value = value.cloned().ok_or_else(|| PageError::not_found(format_args!("value at sequence {sequence}")))?;
    drop(run_view);
    Ok(build_attachment_response(
        &format!("{id}-{sequence}.json"),
        format!("{:#}\n", app_state.engine.resolve_blobs(&value).await?).into(),
    ))
}
