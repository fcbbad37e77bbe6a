//! Renders one step on the run page: its timeline row and its detail panel.

use serde::Deserialize;
use serde_json::{Value as Json, json};
use weir_engine::{Engine, StepState, StepStatus};
use weir_machine::{JournalEntry, JournalRecord};
use weir_spec::{StepPath, budget::Usage, duration::format_rounded};

use super::{
    limits,
    render::{PageError, url_encode},
    run_view::RunView,
    values,
};

/// The run page's query parameters. The field names appear in URLs.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PageQuery {
    pub(super) step: Option<StepPath>,
    /// Index of the first timeline row to display.
    pub(super) from: usize,
    /// Index of the first child of the selected step to display.
    member: usize,
    /// If true, only failed child steps are listed.
    failed: bool,
}

impl PageQuery {
    fn format_step_query(&self, step: &str) -> String {
        let from = if self.from > 0 { format!("&from={}", self.from) } else { String::new() };
        format!("?step={}{from}", url_encode(step))
    }

    pub(super) fn format_step_link(&self, step: &str) -> String {
        self.format_step_query(step) + "#step"
    }
}

pub(super) fn render_pagination(
    offset: usize,
    page_size: usize,
    total_count: usize,
    format_link: impl Fn(usize) -> String,
) -> Option<Json> {
    let end = offset.saturating_add(page_size).min(total_count);
    (offset > 0 || end < total_count).then(|| {
        let earlier = (offset > 0).then(|| format_link(offset.saturating_sub(page_size)));
        let later = (end < total_count).then(|| format_link(end));
        json!({"first": offset.min(end) + 1, "last": end, "total": total_count, "earlier": earlier, "later": later})
    })
}

/// Builds the timeline row for one step, or for all its `iterations`. The row has the status of the last iteration.
pub(super) fn render_timeline_row(run_view: &RunView, label: &str, iterations: &[&StepState], href: String) -> Json {
    let Some(last) = iterations.last() else { return Json::Null };
    let run_start_ms = run_view.status.admission.at;
    let run_end_ms = run_view.get_end_time_ms();
    let totals = run_view.step_totals.get_totals(&last.path);
    let get_start_and_duration = |step: &&StepState| {
        let start_ms = step.started_at_ms?;
        Some((start_ms, step.completed_at_ms.unwrap_or(run_end_ms).saturating_sub(start_ms)))
    };
    let to_percent = |duration_ms: u64| duration_ms as f64 * 99.0 / run_view.compute_timeline_duration_ms() as f64;
    let render_bar = |step: &&StepState| {
        let (start_ms, duration_ms) = get_start_and_duration(step)?;
        let x = to_percent(start_ms.saturating_sub(run_start_ms));
        let width = to_percent(duration_ms).clamp(1.0, 100.0);
        Some(json!({"x": format!("{x:.1}%"), "width": format!("{width:.1}%"), "status": step.status}))
    };
    let usage =
        iterations.iter().fold(Usage::default(), |sum, step| sum + run_view.step_totals.get_totals(&step.path).usage);
    let notes = [
        (iterations.len() > 1).then(|| format!("{} rounds", iterations.len())),
        last.item_count.map(|count| format!("{} of {count}", totals.completed_item_count)),
        (totals.failed_item_count > 0).then(|| format!("{} failed", totals.failed_item_count)),
        (last.attempt_count > 1).then(|| format!("{} attempts", last.attempt_count)),
        last.is_reused.then(|| "from the earlier run".into()),
        (!usage.is_zero()).then(|| usage.to_string()),
        last.skip_reason.as_ref().map(|reason| format!("skipped: {reason}")),
        matches!(last.status, StepStatus::Waiting | StepStatus::Sleeping | StepStatus::Retrying)
            .then(|| last.status.to_string()),
    ];
    let stride = iterations.len().div_ceil(limits::CHILD_STEPS_PER_PAGE);
    let durations_ms = iterations.iter().filter_map(get_start_and_duration).map(|(_, duration_ms)| duration_ms);
    json!({
        "label": label,
        "href": href,
        "status": last.status,
        "notes": notes.into_iter().flatten().collect::<Vec<_>>().join(" · "),
        "bars": iterations.iter().step_by(stride).filter_map(render_bar).collect::<Json>(),
        "duration": durations_ms.reduce(u64::saturating_add).map(format_rounded),
    })
}

fn render_child_steps(run_view: &RunView, children: &[&StepState], query: &PageQuery, path: &StepPath) -> Option<Json> {
    let failures: Vec<_> = children.iter().copied().filter(|step| step.status == StepStatus::Failed).collect();
    let visible_children = if query.failed { &failures } else { children };
    let format_link =
        |failed, member| format!("{}&failed={failed}&member={member}#step", query.format_step_query(path.as_str()));
    let render_row = |step: &&StepState| {
        render_timeline_row(run_view, step.path.as_str(), &[step], query.format_step_link(step.path.as_str()))
    };
    (!children.is_empty()).then(|| {
        let format_page_link = |offset| format_link(query.failed, offset);
        let pager =
            render_pagination(query.member, limits::CHILD_STEPS_PER_PAGE, visible_children.len(), format_page_link);
        let page = visible_children.iter().skip(query.member).take(limits::CHILD_STEPS_PER_PAGE);
        json!({
            "rows": page.map(render_row).collect::<Json>(),
            "pager": pager,
            "count": children.len(),
            "failures": failures.len(),
            "only_failed": query.failed,
            "toggle": format_link(!query.failed, 0),
        })
    })
}

pub(super) async fn render_step_panel(
    engine: &dyn Engine,
    run_view: &mut RunView,
    query: &PageQuery,
) -> Result<Option<Json>, PageError> {
    let Some(path) = &query.step else { return Ok(None) };
    let log = run_view.read_step_log(engine, path).await?;
    let run_view = &*run_view;
    let node_index = run_view.graph.nodes.iter().position(|node| node.id == path.as_str());
    let step_state = run_view.steps.get(path.as_str());
    let records: Vec<_> = run_view.records.iter().filter(|record| record.entry.step_path() == Some(path)).collect();
    let children: Vec<_> = match (step_state, node_index) {
        (Some(_), _) => run_view.steps.iter().filter(|step| step.path.container().as_ref() == Some(path)).collect(),
        (None, Some(node_index)) => run_view.list_node_steps(node_index),
        // Only an earlier attempt of the step's sub-flow reached the step.
        (None, None) if !records.is_empty() => Vec::new(),
        (None, None) => return Err(PageError::not_found(format_args!("step `{path}` in this run"))),
    };
    let run_id = run_view.status.id();
    let run_start_ms = run_view.status.admission.at;
    let mut last_input = None;
    let mut last_output = None;
    for record in records.iter().filter(|record| step_state.is_some_and(|step| record.sequence >= step.first_sequence))
    {
        match &record.entry {
            JournalEntry::Started { input, .. } => last_input = Some(("Input", input, record.sequence)),
            JournalEntry::Succeeded { output, .. } if !output.is_null() => {
                last_output = Some(("Output", output, record.sequence))
            }
            _ => {}
        }
    }
    let mut rendered_values = Vec::new();
    for (title, value, sequence) in [last_input, last_output].into_iter().flatten() {
        rendered_values.push(values::render_value(engine, title, value, run_id, sequence).await?);
    }
    let render_record = |record: &&JournalRecord| {
        let is_output_file = matches!(record.entry, JournalEntry::Kept { .. });
        let text =
            weir_engine::describe_record(record).or_else(|| is_output_file.then(|| "stored its transcript".into()))?;
        Some(json!({
            "at": format_rounded(record.at.saturating_sub(run_start_ms)),
            "text": values::format_display_text(&text),
            "href": is_output_file.then(|| format!("/runs/{run_id}/values/{}", record.sequence)),
        }))
    };
    let recent_records = &records[records.len().saturating_sub(limits::MAX_DISPLAYED_ENTRIES)..];
    let parent =
        path.container().map(|parent| json!({"path": parent, "href": query.format_step_link(parent.as_str())}));
    Ok(Some(json!({
        "path": path,
        "status": step_state.or(children.last().copied()).map_or("superseded".into(), |step| step.status.to_string()),
        "tool": node_index.map(|node_index| &run_view.graph.nodes[node_index].detail),
        "values": rendered_values,
        "log_tail": log.as_deref().map(values::format_display_text),
        "parent": parent,
        "history": recent_records.iter().filter_map(render_record).collect::<Json>(),
        "child_steps": render_child_steps(run_view, &children, query, path),
    })))
}
