//! A caller's key finds its run on every revision of the flow.

use reqwest::Method;
use serde_json::{Value as Json, json};

use super::{create_test_dir, reload_server};
use crate::{
    serving::mcp::call_tool,
    support::{CALLER_TOKEN, TestServer, build_principal_config, fetch_status},
};

const FLOW: &str = r#"
description: Charges teh card.
inputs: { amount: integer }
steps: [{ id: charge, use: script, with: { shell: "echo >> charges" } }]
output: { verdict: paid }
"#;

#[tokio::test]
async fn a_retry_after_any_edit_returns_the_first_run() {
    let test_dir = create_test_dir(FLOW);
    let server = TestServer::start(&test_dir);
    let input = json!({"amount": 5});
    let first_invocation = server.build_invocation("test", input.clone()).await;
    let invoke =
        async |key: &str, body: &Json| server.post(CALLER_TOKEN, "/api/v1/flow-tools/test/invoke", key, body).await;
    let (_, first_receipt) = invoke("order", &first_invocation).await;
    assert_eq!(first_receipt["state"], "completed");

    for (old, new) in [("teh", "the"), ("{ verdict: paid }", "[1]"), ("amount: integer", "cents: integer")] {
        reload_server(test_dir.replace_text("flow.yaml", old, new), &server);
        assert_eq!(server.call_and_wait("order", input.clone()).await, first_receipt, "{new}");
        let result =
            call_tool(&server, CALLER_TOKEN, "test", input.clone(), json!({"weir/idempotencyKey": "order"})).await;
        assert_eq!(result["structuredContent"], first_receipt, "{new}");
        assert_eq!(invoke("order", &first_invocation).await, (200, first_receipt.clone()), "{new}");
        let (status, error) = invoke("order", &server.build_invocation("test", input.clone()).await).await;
        assert_eq!((status, &error["code"]), (409, &json!("idempotency_conflict")), "{new}");
        assert_eq!(invoke("unused", &first_invocation).await.0, 400, "{new}");
    }
    assert_eq!(test_dir.read_lines("charges").len(), 1);
}

#[tokio::test]
async fn a_key_belongs_to_one_principal_and_survives_a_renamed_tool() {
    let principals =
        ["ana", "bo"].map(|name| build_principal_config(name, "tools = ['test']\neffects = ['*']")).concat();
    let test_dir =
        create_test_dir(FLOW).with_file("weir.toml", format!("[deployments.pay]\nflow = 'flow.yaml'\n{principals}"));
    let server = TestServer::start(&test_dir);
    let call = async |principal: &str, tool: &str| {
        let (_, receipt) = server.post(principal, &format!("/tools/{tool}"), "order", json!({"amount": 5})).await;
        receipt["run_id"].as_str().unwrap_or_else(|| panic!("{receipt}")).to_owned()
    };
    let run_ids = [call("ana", "test").await, call("bo", "test").await];
    assert_ne!(run_ids[0], run_ids[1]);
    test_dir.replace_text("flow.yaml", "name: test", "name: renamed").replace_text("weir.toml", "'test'", "'renamed'");
    reload_server(&test_dir, &server);
    assert_eq!([call("ana", "renamed").await, call("bo", "renamed").await], run_ids);
    let other_run = server.build_request(Method::GET, "ana", &format!("/api/v1/flow-runs/{}", run_ids[1]));
    assert_eq!(fetch_status(other_run).await, 403);
}
