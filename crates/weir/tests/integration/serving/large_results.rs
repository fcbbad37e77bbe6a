//! Results beyond the limits of Flow Tool API v1.

use serde_json::{Value as Json, json};

use super::mcp::call_tool;
use crate::support::{CALLER_TOKEN, TestDir, TestServer, extract_run_id, wait_for_completion};

const FLOW: &str = r#"
inputs: { count: integer, padding: { type: integer, default: 0 } }
steps: [{ id: pad, use: script, with: { shell: "head -c $SIZE /dev/zero | tr '\\0' x", env: { SIZE: "${{ inputs.padding }}" } } }]
output: { items: "${{ range(inputs.count) }}", text: "${{ steps.pad.output.stdout }}" }
"#;

fn count_items(receipt: &Json) -> usize {
    receipt["terminal"]["result"]["items"].as_array().map_or(0, Vec::len)
}

#[tokio::test]
async fn a_large_result_is_returned_by_every_route_and_by_its_export() {
    // More than the values of a v1 receipt.
    const ITEM_COUNT: usize = 270_000;
    let test_dir = TestDir::with_flow(FLOW).with_env("WEIR_TOKEN", CALLER_TOKEN);
    let server = TestServer::start(&test_dir);
    let input = json!({"count": ITEM_COUNT});
    let receipt = server.call_and_wait("k", input.clone()).await;
    assert_eq!(count_items(&receipt), ITEM_COUNT);
    assert_eq!(server.get(CALLER_TOKEN, receipt["status_url"].as_str().unwrap()).await, (200, receipt.clone()));

    let mut run = server.start_run(CALLER_TOKEN, "test", "k", input).await;
    assert_eq!(wait_for_completion(&mut run).await, receipt["terminal"]);
    let mut events = run.events(0);
    let mut last_state = None;
    while let Some(event) = events.next().await.unwrap() {
        last_state = Some(event.state);
    }
    assert_eq!(json!(last_state), "completed");
    assert_eq!(json!(run.evidence().await.unwrap()), receipt["terminal"]["evidence"]);
    assert_eq!(count_items(&test_dir.run_ok(&["call", &server.url, "test", "--count", "5000"]).parse_json()), 5_000);

    let mcp_result = call_tool(&server, CALLER_TOKEN, "test", json!({"count": 5_000}), json!({})).await;
    assert_eq!(count_items(&mcp_result["structuredContent"]), 5_000);

    let run_id = extract_run_id(&receipt);
    test_dir.run_ok(&["verify", run_id]);
    test_dir.run_ok(&["keygen", "key.pem"]);
    test_dir.write("evidence.json", test_dir.run_ok(&["export", run_id, "--key", "key.pem"]).stdout);
    assert_eq!(test_dir.run_json(&["verify", "evidence.json"], 0)["receipt"], receipt);
}

#[tokio::test]
async fn a_result_over_16_mib_is_stored_as_an_artifact() {
    let test_dir = TestDir::with_flow(FLOW);
    let server = TestServer::start(&test_dir);
    let max_padding = (16 << 20) - r#"{"items":[],"text":""}"#.len();
    let receipt = server.call_and_wait("k", json!({"count": 0, "padding": max_padding})).await;
    assert_eq!(receipt["terminal"]["result"]["text"].as_str().map(str::len), Some(max_padding));
    let receipt = server.call_and_wait("j", json!({"count": 0, "padding": max_padding + 1})).await;
    assert_eq!(
        [&receipt["state"], &receipt["terminal"]["evidence"]["artifacts"][1]["name"]],
        ["failed", "result.json"]
    );
}
