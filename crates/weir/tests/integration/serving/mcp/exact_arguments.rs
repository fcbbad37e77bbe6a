//! A call's arguments keep their key order and their digits over both transports.

use std::io::Write;

use serde_json::json;

use super::build_rpc_request;
use crate::support::{CALLER_TOKEN, StdioSession, TestDir, TestServer, send_request};

const FLOW: &str = "name: echo\ninputs: { row: {} }\nsteps: []\noutput: { json: '${{ toJSON(inputs.row) }}', row: '${{ inputs.row }}' }";
const ROW: &str = r#"{"z":0.1234567890123456789,"a":1}"#;

fn format_call(meta: &serde_json::Value) -> String {
    let params = json!({"name": "echo", "arguments": {"row": "ROW"}, "_meta": meta});
    json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}).to_string().replace("\"ROW\"", ROW)
}

#[tokio::test]
async fn arguments_and_the_text_of_a_result_are_exact() {
    let test_dir = TestDir::with_served_flows(&[FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["echo.yaml"]);
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let request =
        build_rpc_request(&server, CALLER_TOKEN, "tools/call", json!({"name": "echo"})).body(format_call(&meta));
    let http_result = send_request(request).await.1["result"].take();

    let mut session = StdioSession::start(&mut test_dir.weir_command(&["mcp", "echo.yaml"]));
    writeln!(session.stdin.as_mut().unwrap(), "{}", format_call(&json!({}))).unwrap();
    for result in [http_result, session.read_result()] {
        assert_eq!(result["structuredContent"]["terminal"]["result"]["json"], ROW, "{result}");
        assert!(result["content"][0]["text"].as_str().unwrap().contains(ROW), "{result}");
    }
}
