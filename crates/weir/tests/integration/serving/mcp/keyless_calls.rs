//! A call without an idempotency key attaches to an earlier run only if that run's call had no response.

use serde_json::{Value as Json, json};

use super::call_tool;
use crate::{
    serving::flows::{APPROVAL_FLOW, BLOCKING_FLOW},
    support::{CALLER_TOKEN, OPERATOR_TOKEN, StdioSession, TestDir, TestServer, wait_until, wait_until_async},
};

#[tokio::test]
async fn a_call_retried_after_a_crash_attaches_to_its_run() {
    let test_dir = TestDir::with_served_flows(&[BLOCKING_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["blocking.yaml"]);
    tokio::select! {
        result = call_tool(&server, CALLER_TOKEN, "blocking", json!({"name": "a"}), json!({})) => panic!("{result}"),
        () = wait_until_async("the run starts", async || !test_dir.read_lines("started").is_empty()) => drop(server),
    }
    test_dir.write("go-a", "");
    let server = TestServer::start_with_args(&test_dir, &["blocking.yaml"]);
    for expected_run_count in [1, 2] {
        let result = call_tool(&server, CALLER_TOKEN, "blocking", json!({"name": "a"}), json!({})).await;
        assert_eq!(
            (&result["structuredContent"]["state"], test_dir.count_runs()),
            (&json!("completed"), expected_run_count)
        );
    }
}

#[tokio::test]
async fn an_answered_call_is_not_attached_to_after_a_crash() {
    let test_dir = TestDir::with_served_flows(&[BLOCKING_FLOW]);
    for expected_run_count in [1, 2] {
        let server = TestServer::start_with_args(&test_dir, &["blocking.yaml"]);
        let result =
            call_tool(&server, CALLER_TOKEN, "blocking", json!({"name": "a"}), json!({"weir/waitMs": 0})).await;
        assert_eq!(result["structuredContent"]["terminal"], Json::Null);
        assert_eq!(test_dir.count_runs(), expected_run_count);
    }
}

#[tokio::test]
async fn a_call_that_received_a_form_is_not_attached_to() {
    let test_dir = TestDir::with_served_flows(&[APPROVAL_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["gated.yaml"]);
    let meta = json!({"io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}}});
    for expected_run_count in [1, 2] {
        let result = call_tool(&server, OPERATOR_TOKEN, "gated", json!({}), meta.clone()).await;
        assert_eq!((&result["resultType"], test_dir.count_runs()), (&json!("input_required"), expected_run_count));
    }
}

/// Starts `weir mcp`, and calls the tool `blocking` without waiting for the response.
fn start_stdio_call(test_dir: &TestDir) -> StdioSession {
    let mut session = StdioSession::start(&mut test_dir.weir_command(&["mcp", "blocking.yaml"]));
    session.send_call("blocking", json!({"name": "a"}), json!({}));
    session
}

#[test]
fn a_call_whose_client_exited_is_attached_to_from_another_process() {
    for closes_stdin in [false, true] {
        let test_dir = TestDir::with_served_flows(&[BLOCKING_FLOW]);
        let mut first_session = start_stdio_call(&test_dir);
        wait_until("the run starts", || !test_dir.read_lines("started").is_empty());
        first_session.stdout = None;
        if closes_stdin {
            first_session.stdin = None;
        } else {
            // The run completes, and the write of its response fails.
            test_dir.write("go-a", "");
        }
        wait_until("the call is recorded as dropped", || {
            let mut entries = walkdir::WalkDir::new(test_dir.join(".weir/mcp-calls")).max_depth(2).into_iter();
            entries.any(|entry| entry.is_ok_and(|entry| entry.file_type().is_file()))
        });
        test_dir.write("go-a", "");
        for expected_run_count in [1, 2] {
            let result = start_stdio_call(&test_dir).read_result();
            assert_eq!(
                (&result["structuredContent"]["state"], test_dir.count_runs()),
                (&json!("completed"), expected_run_count),
                "closes_stdin={closes_stdin}"
            );
        }
    }
}

#[test]
fn a_stdio_server_controls_only_the_runs_of_its_flows() {
    let test_dir = TestDir::with_served_flows(&[APPROVAL_FLOW, BLOCKING_FLOW]);
    let call_tool = |flow: &str, tool: &str, arguments: Json| {
        let mut session = StdioSession::start(&mut test_dir.weir_command(&["mcp", flow]));
        session.send_call(tool, arguments, json!({}));
        session.read_result()["structuredContent"].take()
    };
    let run_id = call_tool("gated.yaml", "gated", json!({}))["run_id"].take();
    assert_eq!(call_tool("blocking.yaml", "weir_cancel", json!({"run_id": run_id}))["state"], Json::Null);
    assert_eq!(test_dir.run_json(&["runs"], 0)[0]["state"], "parked");
    assert_eq!(call_tool("gated.yaml", "weir_cancel", json!({"run_id": run_id}))["state"], "cancelled");
}
