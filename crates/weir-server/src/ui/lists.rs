//! The run list page, and the inbox page of runs that wait for user input.

use std::sync::Arc;

use axum::{extract::State, http::StatusCode};
use serde_json::json;
use strum::VariantNames;
use weir_engine::{RunFilter, RunState, RunSummary};
use weir_spec::{Text, duration::format_rounded};

use super::{
    AppState,
    extract::FormQuery,
    forms::FormData,
    limits,
    render::{self, PageError, PageResult},
};

/// Returns one page of runs and, if more exist, the run id to use as the next page's `before` cursor.
async fn fetch_run_page(
    app_state: &AppState,
    query: &FormData,
    filter: RunFilter,
) -> Result<(Vec<RunSummary>, Option<Text>), PageError> {
    let limit = filter.limit;
    let before_run_id = query.get("before").map(Into::into);
    let mut summaries = app_state.engine.list_runs(RunFilter { limit: limit + 1, before_run_id, ..filter }).await?;
    let has_more = summaries.len() > limit;
    summaries.truncate(limit);
    let next_cursor = summaries.last().filter(|_| has_more).map(|run| run.id.clone());
    Ok((summaries, next_cursor))
}

pub(super) async fn handle_runs_page(
    State(app_state): State<Arc<AppState>>,
    FormQuery(query): FormQuery,
) -> PageResult {
    let engine = &*app_state.engine;
    let flow = query.get("flow").map(str::trim);
    let state = query.get("state");
    let build_state_error = |_| {
        PageError::new(StatusCode::BAD_REQUEST, format!("`state` must be one of {}", RunState::VARIANTS.join(", ")))
    };
    let filter = RunFilter {
        flow_name: flow.map(Into::into),
        state: state.map(str::parse).transpose().map_err(build_state_error)?,
        limit: limits::RUNS_PER_PAGE,
        ..RunFilter::default()
    };
    let (summaries, next_cursor) = fetch_run_page(&app_state, &query, filter).await?;
    let mut runs = Vec::new();
    for run in &summaries {
        let state = render::get_display_state(engine, &run.id, run.state).await?;
        let duration =
            run.state.is_terminal().then(|| format_rounded(run.updated_at_ms.saturating_sub(run.created_at_ms)));
        runs.push(json!({
            "id": run.id,
            "flow": run.flow_name,
            "state": state,
            "started_at": render::format_relative_time(run.created_at_ms),
            "duration": duration,
            "resumed_by": engine.find_successor(&run.id, run.state).await?,
        }));
    }
    let render_tab = |name: &str| json!({"name": name, "current": name == state.unwrap_or_default()});
    let is_first_page = query.get("before").is_none();
    let data = json!({
        "runs": runs,
        "next_cursor": next_cursor,
        "is_first_page": is_first_page,
        "flow": flow,
        "flow_in_url": flow.map(render::url_encode),
        "state": state,
        "tabs": (["", "running", "parked", "failed", "completed", "cancelled"].map(render_tab)),
        "is_filtered": flow.or(state).is_some(),
        "live": is_first_page,
    });
    render::render_page(engine, "runs", "Runs", data).await
}

pub(super) async fn handle_inbox_page(
    State(app_state): State<Arc<AppState>>,
    FormQuery(query): FormQuery,
) -> PageResult {
    let engine = &*app_state.engine;
    let filter =
        RunFilter { state: Some(RunState::Parked), limit: limits::PARKED_RUNS_PER_PAGE, ..RunFilter::default() };
    let (summaries, next_cursor) = fetch_run_page(&app_state, &query, filter).await?;
    let mut waits = Vec::new();
    let mut unreadable_run_ids = Vec::new();
    for run in &summaries {
        let Ok(status) = engine.watch_run(&run.id).await.map(|watch| watch.status()) else {
            unreadable_run_ids.push(&run.id);
            continue;
        };
        for wait in status.open_waits.values().take(limits::MAX_DISPLAYED_WAITS) {
            waits.push(FormData::default().render_wait_form(engine, &status, wait, "/inbox").await?);
        }
    }
    // Each refresh would read the journal of every listed run, so the page refreshes only until it lists a wait.
    let data =
        json!({"live": waits.is_empty(), "waits": waits, "next_cursor": next_cursor, "unreadable": unreadable_run_ids});
    render::render_page(engine, "inbox", "Inbox", data).await
}
