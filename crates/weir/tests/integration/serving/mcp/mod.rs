//! MCP, tested with the official TypeScript clients, the conformance suite and plain stateless requests.

mod exact_arguments;
mod interoperability;
mod keyless_calls;

use std::path::Path;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value as Json, json};

use super::flows::{ADD_FLOW, APPROVAL_FLOW, BLOCKING_FLOW, NOTE_FLOW, SURVEY_FLOW};
use crate::support::{
    CALLER_TOKEN, CommandOutput, OPERATOR_TOKEN, TestDir, TestServer, require_tool_path, send_request, weir_binary,
};

fn build_rpc_request(server: &TestServer, token: &str, method: &str, mut params: Json) -> RequestBuilder {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
    let capabilities = &mut params["_meta"]["io.modelcontextprotocol/clientCapabilities"];
    if capabilities.is_null() {
        *capabilities = json!({});
    }
    let request = server.build_mcp_request(Method::POST, token);
    let mut request = request.header("mcp-protocol-version", "2026-07-28").header("mcp-method", method);
    if let Some(name) = params["name"].as_str() {
        request = request.header("mcp-name", name);
    }
    request.body(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string())
}

pub(crate) async fn call_tool(server: &TestServer, token: &str, tool: &str, arguments: Json, meta: Json) -> Json {
    let params = json!({"name": tool, "arguments": arguments, "_meta": meta});
    send_request(build_rpc_request(server, token, "tools/call", params)).await.1["result"].take()
}

/// Runs `script` from this directory with the npm packages in `WEIR_MCP_CLIENTS`.
fn run_node_script(test_dir: &TestDir, script: &str, arguments: &[&str]) {
    let Some(packages) = require_tool_path("WEIR_MCP_CLIENTS") else { return };
    std::os::unix::fs::symlink(Path::new(&packages).join("node_modules"), test_dir.join("node_modules")).unwrap();
    std::fs::copy(
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/integration/serving/mcp").join(script),
        test_dir.join(script),
    )
    .unwrap();
    let mut command = test_dir.build_command(Path::new(&packages).join("node"));
    let output = CommandOutput::capture(command.arg(script).args(arguments));
    assert_eq!(output.code, 0, "{}{}", output.stdout, output.stderr);
}

fn run_official_client(client: &str, is_http: bool) {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW, APPROVAL_FLOW, BLOCKING_FLOW, NOTE_FLOW, SURVEY_FLOW]);
    let flows = ["add.yaml", "gated.yaml", "blocking.yaml", "note.yaml", "survey.yaml"];
    if is_http {
        let server = TestServer::start_with_args(&test_dir, &flows);
        run_node_script(&test_dir, "clients.mts", &[client, &format!("{}/mcp", server.url), OPERATOR_TOKEN]);
    } else {
        run_node_script(&test_dir, "clients.mts", &[&[client, &weir_binary(), "mcp"][..], &flows].concat());
    }
}

#[test]
fn the_v1_client_works_over_http() {
    run_official_client("old", true);
}

#[test]
fn the_v1_client_works_over_stdio() {
    run_official_client("old", false);
}

#[test]
fn the_v2_client_works_over_http() {
    run_official_client("new", true);
}

#[test]
fn the_v2_client_works_over_stdio() {
    run_official_client("new", false);
}

#[test]
fn applicable_conformance_scenarios_pass() {
    let test_dir = TestDir::with_served_flows(&[]);
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/integration/serving/mcp/flows");
    let flows: Vec<_> = fixtures.read_dir().unwrap().map(|file| file.unwrap().path().display().to_string()).collect();
    // The suite cannot send a token, so it connects through a proxy that adds one. The proxy's port is a different
    // origin.
    test_dir.write("weir.toml", "[server]\norigins = ['http://127.0.0.1:*']\n");
    let server = TestServer::start_with_args(&test_dir, &flows.iter().map(String::as_str).collect::<Vec<_>>());
    run_node_script(&test_dir, "conformance.mts", &[&server.url, OPERATOR_TOKEN]);
}

#[tokio::test]
async fn a_foreign_origin_or_host_is_rejected() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["add.yaml"]);
    let cases = [
        ("origin", server.url.as_str(), 200),
        ("origin", "https://pages.example", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("host", "pages.example", 403),
    ];
    for (header, value, status) in cases {
        assert_eq!(
            send_request(build_rpc_request(&server, CALLER_TOKEN, "tools/list", json!({})).header(header, value))
                .await
                .0,
            status,
            "{value}"
        );
    }
}

#[tokio::test]
async fn a_caller_without_the_grant_receives_no_form_and_cannot_submit_one() {
    let test_dir = TestDir::with_served_flows(&[APPROVAL_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["gated.yaml"]);
    let meta = json!({"io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}}});
    let result = call_tool(&server, CALLER_TOKEN, "gated", json!({}), meta.clone()).await;
    let receipt = &result["structuredContent"];
    assert_eq!((&result["resultType"], &receipt["state"]), (&json!("complete"), &json!("parked")));
    let url = receipt["status_url"].as_str().unwrap();
    let wait = server.get(CALLER_TOKEN, &format!("{url}/waits")).await.1["waits"][0]["id"].as_str().unwrap().to_owned();
    let state = format!("{}:{}", receipt["sequence"], receipt["run_id"].as_str().unwrap());
    let responses = json!({wait: {"action": "accept", "content": {"approved": true}}});
    let params = json!({"name": "gated", "requestState": state, "inputResponses": responses, "_meta": meta});
    assert_eq!(
        send_request(build_rpc_request(&server, CALLER_TOKEN, "tools/call", params)).await.1["result"]["isError"],
        true
    );
    let (_, current_receipt) = server.get(CALLER_TOKEN, url).await;
    assert_eq!((&current_receipt["state"], &current_receipt["sequence"]), (&receipt["state"], &receipt["sequence"]));
}

#[tokio::test]
async fn more_than_25_flows_are_exposed_through_find_and_run_tools() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW, NOTE_FLOW]);
    let copies: String =
        (0..25).map(|index| format!("n{index} = {{ flow = 'note.yaml', tool = 'note{index}' }}\n")).collect();
    test_dir.write("weir.toml", format!("[deployments]\nadd.flow = 'add.yaml'\n{copies}"));
    let server = TestServer::start_with_args(&test_dir, &[]);
    let (_, tool_list) = send_request(build_rpc_request(&server, CALLER_TOKEN, "tools/list", json!({}))).await;
    let names: Vec<_> = tool_list["result"]["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]).collect();
    assert_eq!(names, ["weir_find", "weir_run", "weir_await", "weir_cancel", "weir_read_artifact"]);
    let search_result = call_tool(&server, CALLER_TOKEN, "weir_find", json!({"query": "Add one"}), json!({})).await;
    assert_eq!(search_result["structuredContent"]["flows"][0]["name"], "add");
    let result =
        call_tool(&server, CALLER_TOKEN, "weir_run", json!({"tool": "add", "input": {"n": 1}}), json!({})).await;
    assert_eq!(result["structuredContent"]["terminal"]["result"]["n"], 2);
}
