//! The page of one wait, which shows its form while it is open and its decision once it has closed.
//!
//! An answer redirects here. The page has no other wait's buttons, so a second click cannot answer another request.

use std::sync::Arc;

use axum::extract::{Path, State};
use serde_json::json;
use weir_machine::{JournalEntry, JournalRecord, UserInputRequest, WaitKind};
use weir_spec::FailureCode;

use super::{
    AppState,
    auth::sanitize_redirect_path,
    extract::FormQuery,
    forms::FormData,
    render::{self, PageError, PageResult},
};

/// Describes how `wait` closed, or returns `None` if it is open. `later_records` are those after its `Waiting` entry.
fn describe_decision(wait: &UserInputRequest, later_records: &[JournalRecord]) -> Option<String> {
    let mut entries =
        later_records.iter().map(|record| &record.entry).filter(|entry| entry.step_path() == Some(&wait.step));
    let by = match entries.next()? {
        JournalEntry::Answered { by, .. } => by,
        JournalEntry::Failed { error, .. } if error.code == FailureCode::Timeout => return Some("Timed out".into()),
        _ => return Some("Closed without an answer".into()),
    };
    let is_rejected = matches!(
        entries.next(),
        Some(JournalEntry::Failed { error, .. })
            if matches!(error.code, FailureCode::Rejected | FailureCode::OutcomeUnknown)
    );
    let decision = match (wait.kind, is_rejected) {
        (WaitKind::Approve, false) => "Approved",
        (WaitKind::Approve, true) => "Rejected",
        (WaitKind::Ask, false) => "Answered",
        (WaitKind::Ask, true) => "Declined",
        (WaitKind::OutcomeUnknown, false) => "Repeated",
        (WaitKind::OutcomeUnknown, true) => "Failed",
    };
    Some(format!("{decision} by {by}"))
}

pub(super) async fn handle_wait_page(
    State(app_state): State<Arc<AppState>>,
    Path((run_id, wait_id)): Path<(String, String)>,
    FormQuery(query): FormQuery,
) -> PageResult {
    let engine = &*app_state.engine;
    let run_view = app_state.run_views.get_or_load(engine, &run_id).await?;
    let wait_entry = run_view.records.iter().enumerate().rev().find_map(|(index, record)| match &record.entry {
        JournalEntry::Waiting(wait) if *wait.id == *wait_id => Some((index, wait)),
        _ => None,
    });
    let (index, wait) = wait_entry.ok_or_else(|| PageError::not_found(format_args!("wait `{wait_id}` in this run")))?;
    let next = query.get("next").map_or_else(|| format!("/runs/{run_id}"), |next| sanitize_redirect_path(next).into());
    let mut wait_form = FormData::default().render_wait_form(engine, &run_view.status, wait, &next).await?;
    wait_form["decision"] = json!(describe_decision(wait, &run_view.records[index + 1..]));
    drop(run_view);
    render::render_page(engine, "inbox", "Inbox", json!({"waits": [wait_form], "return_path": next})).await
}
