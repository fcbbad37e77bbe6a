//! The run page: the run's graph, timeline, open waits, input and output.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use serde_json::{Value as Json, json};
use weir_engine::{RunState, StepState, StepStatus};
use weir_graph::{DisplayNode, NodeLink};
use weir_spec::duration::format_rounded;

use super::{
    AppState,
    forms::FormData,
    limits,
    render::{self, PageResult},
    run_view::RunView,
    step::{self, PageQuery},
    values,
};

/// Returns the step path that `node_index` links to. A node in a loop links to all iterations of its step.
fn get_link_target<'a>(run_view: &'a RunView, node_index: usize, steps: &[&'a StepState]) -> &'a str {
    if let [step] = steps { step.path.as_str() } else { &run_view.graph.nodes[node_index].id }
}

/// Returns the index of the graph node that is, or contains, the selected step.
fn find_selected_node(run_view: &RunView, query: &PageQuery) -> Option<usize> {
    let id = query.step.as_ref()?.top_level_id();
    let step_node_index = run_view
        .program
        .main_flow()
        .find_step_index(id)
        .map(|step_index| run_view.graph.node_index_by_step[step_index as usize]);
    step_node_index.or_else(|| run_view.graph.nodes.iter().position(|node| node.id == id))
}

fn render_graph(run_view: &RunView, query: &PageQuery) -> String {
    let selected_node = find_selected_node(run_view, query);
    run_view.graph.to_svg_with_links(|node_index| {
        let steps = run_view.list_node_steps(node_index);
        let class =
            format!("{}{}", steps.last()?.status, if selected_node == Some(node_index) { " chosen" } else { "" });
        Some(NodeLink { href: query.format_step_link(get_link_target(run_view, node_index, &steps)), class })
    })
}

/// If `node` is a loop's end node, returns its step's state with the start time of the first iteration.
fn aggregate_loop_state(run_view: &RunView, node: &DisplayNode) -> Option<StepState> {
    let end_step = run_view.steps.get(&node.id).filter(|_| node.is_in_loop)?;
    let started_at_ms = Some(run_view.steps.get(&format!("{}.1", node.id))?.started_at_ms?);
    let status = if end_step.status == StepStatus::Pending { StepStatus::Running } else { end_step.status };
    Some(StepState { started_at_ms, status, ..end_step.clone() })
}

fn render_timeline(run_view: &RunView, query: &PageQuery) -> Json {
    let nodes = &run_view.graph.nodes;
    let selected_node = find_selected_node(run_view, query);
    let render_row = |node_index: usize| {
        let steps = run_view.list_node_steps(node_index);
        let node = &nodes[node_index];
        let href = query.format_step_link(get_link_target(run_view, node_index, &steps));
        let loop_state = aggregate_loop_state(run_view, node);
        let steps = loop_state.as_ref().map_or(steps, |loop_state| vec![loop_state]);
        let mut row = step::render_timeline_row(run_view, &node.label, &steps, href);
        row["is_selected"] = (selected_node == Some(node_index)).into();
        row["is_in_loop"] = node.id.contains(".*.").into();
        row
    };
    // A loop's start node is omitted, because the row of its end node covers the entire loop.
    let visible_nodes = (0..nodes.len()).filter(|node_index| !nodes[*node_index].id.ends_with(".*"));
    let format_page_link = |offset| format!("?from={offset}");
    json!({
        "rows": visible_nodes.clone().skip(query.from).take(limits::STEPS_PER_PAGE).map(render_row).collect::<Json>(),
        "pager": step::render_pagination(query.from, limits::STEPS_PER_PAGE, visible_nodes.count(), format_page_link),
    })
}

pub(super) async fn handle_run_page(
    State(app_state): State<Arc<AppState>>,
    Path(id): Path<String>,
    Query(query): Query<PageQuery>,
) -> PageResult {
    let engine = &*app_state.engine;
    let mut run_view = app_state.run_views.get_or_load(engine, &id).await?;
    let step = step::render_step_panel(engine, &mut run_view, &query).await?;
    let status = &run_view.status;
    let admission = &status.admission;
    let state = render::get_display_state(engine, &id, status.state).await?;
    let mut waits = Vec::new();
    for wait in status.open_waits.values().take(limits::MAX_DISPLAYED_WAITS) {
        waits.push(FormData::default().render_wait_form(engine, status, wait, &format!("/runs/{id}")).await?);
    }
    let output = match status.output().filter(|output| !output.is_null()) {
        Some(output) => Some(values::render_value(engine, "Output", output, &id, status.sequence).await?),
        None => None,
    };
    let failure = status.failure().filter(|_| status.state == RunState::Failed).map(|failure| {
        let href = failure.step.as_ref().map(|step| query.format_step_link(step.as_str()));
        let message = values::format_display_text(&failure.message);
        json!({"step": failure.step, "href": href, "message": message, "code": failure.code})
    });
    let artifacts = status.artifacts.iter().take(limits::STEPS_PER_PAGE);
    let render_artifact = |(name, artifact): (&weir_spec::Text, &weir_engine::RunArtifact)| {
        let href = format!("/runs/{id}/artifacts/{}", render::url_encode(name));
        json!({"name": name, "href": href, "step": artifact.step})
    };
    let resumed_by = engine.find_successor(&id, status.state).await?;
    let data = json!({
        "id": id,
        "flow": admission.flow,
        "flow_in_url": render::url_encode(&admission.flow),
        "state": state,
        "description": run_view.program.main_flow().description,
        "started_at": render::format_relative_time(admission.at),
        "duration": format_rounded(run_view.get_end_time_ms().saturating_sub(admission.at)),
        "resumes": admission.resumes,
        "caller": admission.caller.as_ref().map(|caller| &caller.principal),
        "spend": (!status.usage.is_zero()).then(|| status.usage.to_string()),
        "failure": failure,
        "waits": waits,
        "more_waits": status.open_waits.len().saturating_sub(limits::MAX_DISPLAYED_WAITS),
        "graph": render_graph(&run_view, &query),
        "timeline": render_timeline(&run_view, &query),
        "step": step,
        "input": values::render_value(engine, "Input", &admission.setup.inputs, &id, 1).await?,
        "output": output,
        "artifacts": artifacts.map(render_artifact).collect::<Json>(),
        "live": !status.state.is_terminal(),
        "may_resume": state == "interrupted",
        "may_start_successor": status.state.is_unsuccessful() && resumed_by.is_none(),
        "resumed_by": resumed_by,
    });
    let title = format!("{} · {state}", admission.flow);
    drop(run_view);
    render::render_page(engine, "run", &title, data).await
}
