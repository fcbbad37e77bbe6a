//! Behavior on which particular MCP clients depend.

use std::io::Write;

use reqwest::Method;
use serde_json::{Value as Json, json};

use super::{build_rpc_request, call_tool};
use crate::{
    serving::flows::{ADD_FLOW, APPROVAL_FLOW, BLOCKING_FLOW},
    support::{CALLER_TOKEN, StdioSession, TestDir, TestServer},
};

fn start_session(test_dir: &TestDir, flow: &str) -> StdioSession {
    StdioSession::start(&mut test_dir.weir_command(&["mcp", flow]))
}

#[test]
fn every_invalid_line_gets_an_error_response() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let mut session = start_session(&test_dir, "add.yaml");
    let oversized =
        format!(r#"{{"jsonrpc":"2.0","id":6,"method":"ping","params":{{"a":"{}"}}}}"#, "x".repeat(17 << 20));
    let cases = [
        ("not JSON", -32700, Json::Null),
        (r#"{"jsonrpc":"2.0","id":3,"method":"#, -32700, json!(3)),
        (r#"{"method":"tools/call","params":{"name":"\ud83d"},"jsonrpc":"2.0","id":"four"}"#, -32700, json!("four")),
        (r#"{"jsonrpc":"2.0","id":5,"result":"#, -32700, Json::Null),
        (&oversized, -32600, json!(6)),
        ("[]", -32600, Json::Null),
    ];
    for (line, expected_code, expected_id) in cases {
        writeln!(session.stdin.as_mut().unwrap(), "\n{line}").unwrap();
        let response = session.read_message();
        assert_eq!((&response["error"]["code"], &response["id"]), (&json!(expected_code), &expected_id), "{response}");
    }
    session.send_call("add", json!({"n": "7"}), json!({}));
    assert_eq!(session.read_result()["structuredContent"]["terminal"]["result"]["n"], 8);
}

#[test]
fn every_step_is_reported_before_the_response() {
    let test_dir = TestDir::with_flow(
        "steps:
  - sequence:
      - { id: a, use: noop }
      - { id: b, use: noop }
      - { id: c, use: script, with: { run: ['true'] } }
      - { id: d, use: set, with: { n: 1 } }",
    );
    let mut session = start_session(&test_dir, "flow.yaml");
    session.send_call("test", json!({}), json!({"progressToken": 1}));
    let messages = std::iter::repeat_with(|| session.read_message()).take_while(|message| message["id"].is_null());
    let progress: Vec<_> = messages.map(|mut message| message["params"]["message"].take()).collect();
    assert_eq!(progress, ["a is done", "b is done", "c is done", "d is done"]);
}

#[test]
fn mcp_wait_limits_a_call_whatever_the_client_requests() {
    let test_dir = TestDir::with_served_flows(&[]).with_file("weir.toml", "[server]\nmcp_wait = '50ms'\n");
    test_dir.write("flow.yaml", "name: slow\nsteps: [{ id: a, use: sleep, with: { for: 20s } }]");
    let mut session = start_session(&test_dir, "flow.yaml");
    session.send_call("slow", json!({}), json!({"weir/waitMs": 24_000}));
    assert_eq!(session.read_result()["structuredContent"]["state"], "running");
    test_dir.write("weir.toml", "[server]\nmcp_wait = '1m'\n");
    test_dir.assert_fails(&["mcp", "flow.yaml"], 2, "`mcp_wait` must be between 1ms and 25s");
}

#[tokio::test]
async fn the_structured_content_of_an_unfinished_run_has_the_next_action() {
    let test_dir = TestDir::with_served_flows(&[APPROVAL_FLOW, BLOCKING_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["gated.yaml", "blocking.yaml"]);
    let cases = [
        ("gated", json!({}), json!({}), "Ship it?"),
        ("blocking", json!({"name": "a"}), json!({"weir/waitMs": 0}), "weir_await"),
    ];
    for (tool, arguments, meta, expected_text) in cases {
        let result = call_tool(&server, CALLER_TOKEN, tool, arguments, meta).await;
        assert!(result["structuredContent"]["next_action"].as_str().unwrap().contains(expected_text), "{result}");
    }
    test_dir.write("go-a", "");
}

#[tokio::test]
async fn deleting_a_session_returns_204() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["add.yaml"]);
    let client_info = json!({"name": "tests", "version": "1"});
    let params = json!({"protocolVersion": "2025-11-25", "clientInfo": client_info, "capabilities": {}});
    let body = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}).to_string();
    let response = server.build_mcp_request(Method::POST, CALLER_TOKEN).body(body).send().await.unwrap();
    let request = server.build_mcp_request(Method::DELETE, CALLER_TOKEN);
    let request = request.header("mcp-session-id", &response.headers()["mcp-session-id"]);
    assert_eq!(request.send().await.unwrap().status(), 204);
}

#[tokio::test]
async fn only_a_listed_origin_gets_cors_headers() {
    let config = "[server]\norigins = ['https://app.example', 'http://dev.example:*']\n";
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]).with_file("weir.toml", config);
    let server = TestServer::start_with_args(&test_dir, &["add.yaml"]);
    let cases = [
        ("https://app.example", true),
        ("http://dev.example:5173", true),
        ("http://app.example", false),
        ("https://app.example.other.example", false),
    ];
    for (origin, is_allowed) in cases {
        let preflight = server.build_mcp_request(Method::OPTIONS, "no-token");
        let preflight = preflight.header("access-control-request-headers", "authorization");
        let call = build_rpc_request(&server, CALLER_TOKEN, "tools/list", json!({}));
        for request in [preflight, call] {
            let response = request.header("origin", origin).send().await.unwrap();
            let allowed_origin = response.headers().get("access-control-allow-origin");
            assert_eq!(allowed_origin.map(|value| value.to_str().unwrap()), is_allowed.then_some(origin));
            assert_eq!(response.status().is_success(), is_allowed, "{origin}");
        }
    }
}

#[test]
fn the_output_schema_of_an_action_conforms_to_the_profile() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let tools = test_dir.run_ok(&["tools", "add.yaml", "--format", "action"]).parse_json();
    weir_server::wire::profile::validate_schema(&weir_spec::Value::from_data(&tools[0]["outputSchema"])).unwrap();
}
