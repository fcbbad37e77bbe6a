//! Lists a principal's MCP tools: its flows (or `weir_find` and `weir_run`), and the built-in tools that manage runs.

use rmcp::model::Tool;
use serde_json::{Value as Json, json};

use super::deserialize_mcp_object;
use crate::{
    adapters::Format,
    control::Principal,
    limits,
    wire::{Entry, schemas},
};

pub(super) const AWAIT_TOOL: &str = "weir_await";
pub(super) const CANCEL_TOOL: &str = "weir_cancel";
pub(super) const READ_ARTIFACT_TOOL: &str = "weir_read_artifact";
pub(super) const FIND_TOOL: &str = "weir_find";
pub(super) const RUN_TOOL: &str = "weir_run";

/// The field that Weir adds to the receipt of an unfinished run.
pub(super) const NEXT_ACTION_FIELD: &str = "next_action";

/// Appended to tool descriptions, because some clients show their model only the receipt of a result.
const POLLING_INSTRUCTIONS: &str = "Returns a receipt, with the outcome in `terminal`. While `terminal` is null the \
    run is still in progress: call weir_await with its `run_id`, and do not start it again.";

fn build_flow_tool(entry: &Entry) -> Json {
    let mut tool = Format::Mcp.build_definition(entry);
    tool["description"] = format!("{}\n\n{POLLING_INSTRUCTIONS}", entry.manifest.description).into();
    add_next_action_schema(tool)
}

fn add_next_action_schema(mut tool: Json) -> Json {
    tool["outputSchema"]["properties"][NEXT_ACTION_FIELD] = json!({"type": "string"});
    tool
}

fn build_builtin_tool(name: &str, description: &str, input: Json, annotations: Json) -> Json {
    let input_schema = schemas::build_closed_object_schema(input);
    json!({"name": name, "description": description, "inputSchema": input_schema, "annotations": annotations})
}

fn add_receipt_schema(mut tool: Json) -> Json {
    tool["outputSchema"] = schemas::build_receipt_schema(json!({"type": "object"}));
    add_next_action_schema(tool)
}

pub(super) fn list_tools(principal: &Principal) -> Vec<Tool> {
    let read_only_annotations =
        json!({"readOnlyHint": true, "idempotentHint": true, "destructiveHint": false, "openWorldHint": false});
    let build_string_schema = |description: &str| json!({"type": "string", "description": description});
    let run_id = build_string_schema("The `run_id` of a receipt.");
    let mut tools: Vec<_> = if principal.iter_tools().len() <= limits::MAX_MCP_LISTED_FLOWS {
        principal.iter_tools().map(build_flow_tool).collect()
    } else {
        let read_only = principal.iter_tools().all(|entry| entry.read_only);
        let find_description = format!(
            "Searches the {} flows that weir_run can run, and returns their input schemas.",
            principal.iter_tools().len()
        );
        vec![
            build_builtin_tool(
                FIND_TOOL,
                &find_description,
                json!({"query": build_string_schema("Keywords for what the flow should do.")}),
                read_only_annotations.clone(),
            ),
            add_receipt_schema(build_builtin_tool(
                RUN_TOOL,
                &format!("Runs a flow that weir_find returned. {POLLING_INSTRUCTIONS}"),
                json!({"tool": build_string_schema("The flow's name."), "input": {"type": "object"}}),
                json!({"readOnlyHint": read_only, "destructiveHint": !read_only, "idempotentHint": read_only}),
            )),
        ]
    };
    tools.extend([
        add_receipt_schema(build_builtin_tool(
            AWAIT_TOOL,
            "Waits briefly for a run to finish, and returns its receipt. While `terminal` is null, call it again. A \
             `parked` run is waiting for input from the user or an approver: you cannot answer for them.",
            json!({"run_id": run_id}),
            read_only_annotations.clone(),
        )),
        add_receipt_schema(build_builtin_tool(
            CANCEL_TOOL,
            "Cancels a run. Steps that have finished are not undone.",
            json!({"run_id": run_id}),
            json!({"readOnlyHint": false, "destructiveHint": true, "idempotentHint": true, "openWorldHint": false}),
        )),
        build_builtin_tool(
            READ_ARTIFACT_TOOL,
            "Reads a file that a finished run lists in `terminal.evidence.artifacts`, in chunks if it is large.",
            json!({
                "run_id": run_id,
                "ref": build_string_schema("The artifact's `ref`."),
                "offset?": {"type": "integer", "minimum": 0, "description": "The byte offset to read from."},
            }),
            read_only_annotations,
        ),
    ]);
    tools.into_iter().map(deserialize_mcp_object).collect()
}

/// Returns the flows that best match the terms in `query`. A match in the name outweighs a match in the description.
pub(super) fn search_flows(principal: &Principal, query: &str) -> Json {
    const MAX_SEARCH_RESULTS: usize = 10;
    const MAX_QUERY_TERMS: usize = 32;
    let query = query.to_lowercase();
    let terms: Vec<_> =
        query.split(|c: char| !c.is_alphanumeric()).filter(|term| !term.is_empty()).take(MAX_QUERY_TERMS).collect();
    let score_text = |text: &str| {
        let text = text.to_lowercase();
        terms.iter().filter(|term| text.contains(**term)).map(|term| term.len()).sum::<usize>()
    };
    let score = |entry: &Entry| 3 * score_text(&entry.manifest.name) + score_text(&entry.manifest.description);
    let mut scored_entries: Vec<_> =
        principal.iter_tools().map(|entry| (score(entry), entry)).filter(|(score, _)| *score > 0).collect();
    scored_entries.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
    if scored_entries.is_empty() {
        let names: Vec<_> = principal.iter_tools().map(|entry| &entry.manifest.name).collect();
        return json!({"flows": [], "all_names": names});
    }
    let build_search_result = |(_, entry): &(usize, &Entry)| {
        let mut flow = Format::Anthropic.build_definition(entry);
        flow["effects"] = json!(entry.effects);
        flow
    };
    json!({"flows": scored_entries.iter().take(MAX_SEARCH_RESULTS).map(build_search_result).collect::<Json>()})
}
