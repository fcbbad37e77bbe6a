//! The tool pages: each served tool's schemas, effects and usage snippets, and a form that starts a run.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Path, State},
    http::HeaderMap,
    response::{IntoResponse, Redirect},
};
use serde_json::{Value as Json, json};
use weir_graph::DisplayGraph;
use weir_spec::{Digest, Text, Value, duration, flowspec::InputSpec};

use super::{
    AppState,
    auth::AuthenticatedOperator,
    extract::FormBody,
    forms::FormData,
    render::{self, PageError, PageResult},
};
use crate::{
    control::{ControlPlane, Deployment, InvokeRequest, Principal},
    wire::{Entry, generate_random_token},
};

fn render_tool_summary(entry: &Entry) -> Json {
    let render_effect = |name: &Text| json!({"name": name, "writes": !name.ends_with(":read")});
    json!({
        "name": entry.manifest.name, "description": entry.manifest.description, "version": entry.manifest.flow.version,
        "effects": entry.effects.iter().map(render_effect).collect::<Json>(), "gates": entry.requires_human,
    })
}

pub(super) async fn handle_tools_page(
    State(app_state): State<Arc<AppState>>,
    Extension(operator): Extension<AuthenticatedOperator>,
) -> PageResult {
    let tools: Json =
        operator.grants.iter().flat_map(|(_, principal)| principal.iter_tools()).map(render_tool_summary).collect();
    render::render_page(&*app_state.engine, "tools", "Tools", json!({"tools": tools})).await
}

fn find_granted_deployment<'a>(
    operator: &'a AuthenticatedOperator,
    tool: &str,
) -> Result<(&'a ControlPlane, &'a Principal, &'a Deployment), PageError> {
    let grant = operator.grants.as_ref().and_then(|(control_plane, principal)| {
        Some((&**control_plane, &**principal, &*principal.get_grant(tool).ok()?.deployment))
    });
    grant.ok_or_else(|| PageError::not_found(format_args!("tool `{tool}`")))
}

fn iter_form_inputs(deployment: &Deployment) -> impl Iterator<Item = &InputSpec> {
    deployment.caller_inputs.iter().filter(|input| !input.secret)
}

/// Returns an example value that has the type of `input_spec`, for use in a snippet.
fn build_example_value(input_spec: &InputSpec) -> Value {
    let schema_example =
        ["examples", "enum"].iter().find_map(|keyword| input_spec.schema.get(keyword)?.as_list()?.first().cloned());
    schema_example.unwrap_or_else(|| match input_spec.schema.get("type").and_then(Value::as_str) {
        Some("number" | "integer") => 1.into(),
        Some("boolean") => true.into(),
        Some("array") => Value::list([]),
        Some("object") => Value::empty_object(),
        _ => input_spec.name.to_uppercase().into(),
    })
}

fn render_snippets(deployment: &Deployment, base_url: &str) -> Json {
    let shell_quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let input = Value::object(
        iter_form_inputs(deployment)
            .filter(|input_spec| input_spec.is_required())
            .map(|input_spec| (input_spec.name.clone(), build_example_value(input_spec))),
    );
    let tool_url = shell_quote(&format!("{base_url}/tools/{}", deployment.tool_name()));
    let mcp_url = format!("{base_url}/mcp");
    let auth_header = r#""Authorization: Bearer $WEIR_TOKEN""#;
    let server = json!({"type": "http", "url": mcp_url, "headers": {"Authorization": "Bearer YOUR_TOKEN"}});
    let curl_command =
        format!("curl {tool_url} \\\n  -H {auth_header} \\\n  --json {}", shell_quote(&input.to_string()));
    let claude_command =
        format!("claude mcp add --transport http weir {} \\\n  --header {auth_header}", shell_quote(&mcp_url));
    json!([
        {"title": "curl", "text": curl_command},
        {"title": "Claude Code", "text": claude_command},
        {"title": "Other MCP clients", "text": format!("{:#}", json!({"mcpServers": {"weir": server}}))},
    ])
}

/// Lists the grant warnings for `deployment`. It has no other diagnostics, because a flow with a compile error or a
/// missing secret is never served.
fn list_deployment_warnings(control_plane: &ControlPlane, deployment: &Deployment) -> Vec<String> {
    let quoted_name = format!("`{}`", deployment.tool_name());
    control_plane.list_warnings().into_iter().filter(|warning| warning.contains(&quoted_name)).collect()
}

async fn render_tool_page(
    app_state: &AppState,
    operator: &AuthenticatedOperator,
    tool: &str,
    headers: &HeaderMap,
    form: &FormData,
    error: Option<&str>,
) -> PageResult {
    let (control_plane, _, deployment) = find_granted_deployment(operator, tool)?;
    let entry = &deployment.entry;
    let budget = &entry.budget;
    let dollars = budget.max_dollars.map(|max_dollars| format!(", ${max_dollars}")).unwrap_or_default();
    let data = json!({
        "tool": render_tool_summary(entry),
        "flow_in_url": render::url_encode(&entry.manifest.flow.name),
        "verdicts": entry.business_verdicts,
        "budget": format!("{} tokens{dollars}, {}", budget.max_tokens, duration::format_exact(budget.max_wallclock_ms)),
        "digest": entry.manifest.flow.digest,
        "diagnostics": list_deployment_warnings(control_plane, deployment),
        "fields": iter_form_inputs(deployment).map(|input_spec| form.render_input_field(input_spec)).collect::<Json>(),
        "nonce": generate_random_token(),
        "error": error,
        "graph": DisplayGraph::from_program(deployment.program()).to_svg(),
        "snippets": render_snippets(deployment, &app_state.authenticator.format_base_url(headers)),
        "input_schema": format!("{:#}", entry.manifest.input_schema),
        "result_schema": format!("{:#}", entry.manifest.result_schema),
    });
    render::render_page(&*app_state.engine, "tool", tool, data).await
}

pub(super) async fn handle_tool_page(
    State(app_state): State<Arc<AppState>>,
    Extension(operator): Extension<AuthenticatedOperator>,
    Path(tool): Path<String>,
    headers: HeaderMap,
) -> PageResult {
    render_tool_page(&app_state, &operator, &tool, &headers, &FormData::default(), None).await
}

pub(super) async fn handle_call_tool(
    State(app_state): State<Arc<AppState>>,
    Extension(operator): Extension<AuthenticatedOperator>,
    Path(tool): Path<String>,
    headers: HeaderMap,
    form: Result<FormBody, PageError>,
) -> PageResult {
    let (control_plane, principal, deployment) = find_granted_deployment(&operator, &tool)?;
    let FormBody(form) = form?;
    let start_run = async {
        let input = form.parse_input_values(iter_form_inputs(deployment))?;
        // The idempotency key makes a duplicate submission, such as a double click, return the same run.
        let key = form.get("nonce").map(|nonce| Digest::hash_bytes(nonce).chain_bytes(input.to_string()).to_hex());
        control_plane
            .invoke_tool(principal, principal.get_grant(&tool)?, InvokeRequest::new(input, key.as_deref(), None)?)
            .await
    };
    match start_run.await.map_err(PageError::from) {
        Ok(run) => Ok(Redirect::to(&format!("/runs/{}", run.id)).into_response()),
        Err(error) => Ok((
            error.status,
            render_tool_page(&app_state, &operator, &tool, &headers, &form, Some(&error.message)).await?,
        )
            .into_response()),
    }
}
