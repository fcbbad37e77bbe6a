//! MCP tools. The mock servers are a shell script for the revision with a handshake, and a stateless HTTP server.

use serde_json::{Value, json};

use crate::support::{MockServer, StdioSession, TestDir, build_json_response, build_response, is_alive, wait_until};

const SERVER_SCRIPT: &str = r#"
echo "$$ ${TOKEN-} ${AMBIENT-}" >> starts
while read -r line; do
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*) result=$(cat tools.json) ;;
    *'"tools/call"'*) printf '%s\n' "$line" >> calls; echo "called with ${TOKEN-}" >&2; test -e hang && sleep 60; result=$(cat result.json) ;;
    *) continue ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$(printf %s "$line" | sed 's/.*"id":\([0-9]*\).*/\1/')" "$result"
done"#;

const FLOW: &str = "steps:
  - { id: d, use: 'mcp:calc/double', foreach: [2, 3], concurrency: 1, with: { n: '${{ item }}' } }
output: ${{ steps.d.output[0] }}";

fn build_tool_list(input_type: &str, description: &str) -> Value {
    let build_object_schema = |name: &str, kind: &str| json!({"type": "object", "properties": {name: {"type": kind, "description": description}}, "required": [name]});
    let hints = json!({"readOnlyHint": true});
    json!({"tools": [{"name": "double", "inputSchema": build_object_schema("n", input_type), "outputSchema": build_object_schema("twice", "number"), "annotations": hints}]})
}

fn build_tool_result() -> Value {
    json!({"content": [{"type": "text", "text": "four"}], "structuredContent": {"twice": 4}})
}

fn create_mcp_test_dir(flow: &str, config: &str) -> TestDir {
    TestDir::with_flow(flow)
        .with_script("server", SERVER_SCRIPT)
        .with_file("weir.toml", format!("[mcp.calc]\ncommand = ['./server']\n{config}"))
        .with_file("tools.json", build_tool_list("number", "A number.").to_string())
        .with_file("result.json", build_tool_result().to_string())
}

#[test]
fn a_tool_is_pinned_and_called_and_one_server_serves_the_run() {
    let test_dir = create_mcp_test_dir(FLOW, "secrets = ['TOKEN']").with_env("TOKEN", "k9").with_env("AMBIENT", "a");
    assert_eq!(
        test_dir.run_flow(&[]).expect_output(),
        json!({"text": "four", "data": {"twice": 4}, "attachments": []})
    );
    assert!(test_dir.read("calls").contains(r#""arguments":{"n":3}"#) && test_dir.read("weir.lock").contains("twice"));
    let starts = test_dir.read("starts");
    assert!(starts.lines().count() == 2 && starts.lines().all(|line| line.ends_with(" k9 ")), "{starts}");
    let pids: Vec<_> = starts.lines().map(|line| line.split(' ').next().unwrap()).collect();
    wait_until("the servers exit", || !pids.iter().any(|pid| is_alive(pid)));
}

#[test]
fn a_result_is_read_from_its_exact_text_and_an_argument_is_never_rounded() {
    let flow = "inputs: { n: number }
steps: [{ id: d, use: 'mcp:calc/double', with: { n: '${{ inputs.n }}' } }]
output: ${{ toJSON(steps.d.output.data) }}";
    let data = r#"{"twice":123456789012345678901,"a":1}"#;
    let test_dir = create_mcp_test_dir(flow, "");
    test_dir.write(
        "result.json",
        format!(r#"{{"content":[{{"type":"text","text":{data:?}}}],"structuredContent":{data}}}"#),
    );
    assert_eq!(test_dir.run_flow(&["--n", "1"]).expect_output(), data);
    assert!(test_dir.run_flow(&["--n", "123456789012345678901"]).expect_error().1.contains("would round"));
}

#[test]
fn a_step_is_checked_against_the_lock_with_no_server() {
    let test_dir = create_mcp_test_dir(FLOW, "");
    assert_eq!(test_dir.run_weir(&["compile", "flow.yaml"]).code, 0);
    test_dir.write("flow.yaml", format!("name: test\n{}", FLOW.replace("[2, 3]", "[a]")));
    assert_eq!(test_dir.run_for_summary(&["check", "flow.yaml"]).summary["diagnostics"][0]["code"], "type_mismatch");
    assert_eq!(test_dir.read("starts").lines().count(), 1);
}

#[test]
fn schema_drift_fails_before_the_call_but_a_changed_description_does_not() {
    let test_dir = create_mcp_test_dir(FLOW, "");
    assert_eq!(test_dir.run_weir(&["compile", "flow.yaml"]).code, 0);
    test_dir.write("tools.json", build_tool_list("string", "A number.").to_string());
    test_dir.run_flow(&[]).assert_failed("schema_drift", "`mcp:calc/double` has schemas that differ");
    assert_eq!(test_dir.read("calls"), "");
    test_dir.write("tools.json", build_tool_list("number", "Any number at all.").to_string());
    test_dir.run_flow(&[]).expect_output();
}

#[test]
fn only_weir_toml_can_declare_a_tool_read_only() {
    for (config, effect) in [("", "mcp:write"), ("read_only = ['double']", "mcp:read")] {
        let output = create_mcp_test_dir(FLOW, config).run_weir(&["inspect", "flow.yaml"]);
        assert!(output.stdout.contains(effect), "{output:?}");
    }
}

#[test]
fn a_tool_error_an_invalid_result_and_a_timeout_have_distinct_error_codes() {
    let error = json!({"content": [{"type": "text", "text": "Too big."}], "isError": true});
    let invalid_result = json!({"content": [], "structuredContent": {"twice": "4"}});
    create_mcp_test_dir(FLOW, "")
        .with_file("result.json", error.to_string())
        .run_flow(&[])
        .assert_failed("tool_error", "Too big.");
    create_mcp_test_dir(FLOW, "")
        .with_file("result.json", invalid_result.to_string())
        .run_flow(&[])
        .assert_failed("invalid_reply", "`twice`");
    let slow = FLOW.replace("concurrency: 1", "timeout: 300ms");
    create_mcp_test_dir(&slow, "").with_file("hang", "").run_flow(&[]).assert_failed("timeout", "300ms");
}

#[test]
fn a_stateless_http_server_receives_its_token_and_headers() {
    let server = MockServer::start(|request| {
        let call = request.parse_json();
        let mut result = match call["method"].as_str().unwrap() {
            "server/discover" => json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
            "tools/list" => build_tool_list("number", ""),
            "tools/call" => build_tool_result(),
            _ => {
                return build_json_response(
                    400,
                    json!({"jsonrpc": "2.0", "id": call["id"], "error": {"code": -32022, "message": "Unsupported"}}),
                );
            }
        };
        (result["resultType"], result["ttlMs"], result["cacheScope"]) = ("complete".into(), 0.into(), "private".into());
        build_json_response(200, json!({"jsonrpc": "2.0", "id": call["id"], "result": result}))
    });
    let config = format!(
        "[mcp.calc]\nurl = '{}/mcp'\nbearer_env = 'TOKEN'\nheaders.X-Team = 'a'\nheader_env.X-Key = 'TOKEN'",
        server.url
    );
    let run = TestDir::with_flow(FLOW).with_file("weir.toml", &config).with_env("TOKEN", "k9").run_flow(&[]);
    assert_eq!(run.expect_output()["data"]["twice"], 4);
    for request in server.requests() {
        let headers = ["authorization", "x-team", "x-key"].map(|name| request.header(name));
        assert_eq!(headers, [Some("Bearer k9"), Some("a"), Some("k9")]);
    }
}

#[test]
fn a_short_secret_of_a_server_is_masked() {
    let result = json!({"content": [{"type": "text", "text": "hunter2"}], "structuredContent": {"twice": 4}});
    let test_dir = create_mcp_test_dir(FLOW, "secrets = ['PIN']").with_file("result.json", result.to_string());
    let test_dir = test_dir.with_env("PIN", "hunter2");
    test_dir.run_flow(&[]).assert_failed("secret_in_output", "the secret PIN");
    assert!(!test_dir.state_directory_contains("hunter2"));
}

#[test]
fn a_401_names_bearer_env() {
    for headers in [&[][..], &[("www-authenticate", "Bearer")]] {
        let server = MockServer::start(move |_| build_response(401, headers, "Unauthorized"));
        let test_dir = TestDir::with_flow(FLOW).with_file("weir.toml", format!("[mcp.calc]\nurl = '{}'", server.url));
        test_dir.assert_fails(&["compile", "flow.yaml"], 2, "responded with 401; set `bearer_env`");
    }
}

fn create_schemaless_test_dir() -> TestDir {
    let content = json!([
        {"type": "text", "text": "Fetched."},
        {"type": "resource", "resource": {"uri": "repo://a", "text": "Body."}},
        {"type": "resource", "resource": {"uri": "repo://b", "blob": "AAE="}},
        {"type": "image", "mimeType": "image/png", "data": "AAI="},
        {"type": "resource_link", "name": "c", "uri": "repo://c"},
    ]);
    create_mcp_test_dir("steps: [{ id: a, use: 'mcp:calc/read' }]\noutput: ${{ steps.a.output }}", "")
        .with_file("tools.json", json!({"tools": [{"name": "read", "inputSchema": {"type": "object"}}]}).to_string())
        .with_file("result.json", json!({"content": content, "structuredContent": {"size": 5}}).to_string())
}

#[test]
fn every_part_of_a_result_is_in_the_output() {
    let expected_attachments = json!([
        {"type": "resource", "uri": "repo://a", "mime_type": null, "text": "Body.", "base64": null},
        {"type": "resource", "uri": "repo://b", "mime_type": null, "text": null, "base64": "AAE="},
        {"type": "image", "uri": null, "mime_type": "image/png", "text": null, "base64": "AAI="},
        {"type": "resource_link", "uri": "repo://c", "mime_type": null, "text": null, "base64": null},
    ]);
    let output = create_schemaless_test_dir().run_flow(&[]).expect_output();
    assert_eq!(output, json!({"text": "Fetched.", "data": {"size": 5}, "attachments": expected_attachments}));
}

#[test]
fn a_fixture_mocks_attachments_and_untyped_data() {
    let test_dir = create_schemaless_test_dir();
    test_dir.run_ok(&["compile", "flow.yaml"]);
    let mock = json!({"text": "Fetched.", "data": [1], "attachments": [{"type": "image", "base64": "AAI="}]});
    let attachment = json!({"type": "image", "uri": null, "mime_type": null, "text": null, "base64": "AAI="});
    let output = json!({"text": "Fetched.", "data": [1], "attachments": [attachment]});
    test_dir.write("test/fixtures/a.json", json!({"mocks": {"a": mock}, "output": output}).to_string());
    test_dir.run_ok(&["test"]);
    test_dir.replace_text("test/fixtures/a.json", "base64", "bytes");
    let report = test_dir.run_json(&["test"], 1);
    assert!(report["fixtures"][0]["problems"][0].as_str().unwrap().contains("bytes"), "{report}");
}

#[test]
fn a_pin_of_the_first_release_keeps_its_output_type_until_it_is_upgraded() {
    let test_dir = create_schemaless_test_dir();
    test_dir.run_ok(&["compile", "flow.yaml"]);
    let lock = test_dir.read("weir.lock");
    test_dir
        .write("weir.lock", lock.replace(r#""has_attachments":true,"#, "").replace(r#"\"has_attachments\":true,"#, ""));
    assert_eq!(test_dir.run_flow(&[]).expect_output(), json!({"text": "Fetched."}), "{lock}");
    assert!(test_dir.run_ok(&["logs"]).stdout.contains("weir upgrade FLOW"));
    test_dir.run_ok(&["upgrade", "flow.yaml"]);
    assert_eq!(test_dir.run_flow(&[]).expect_output()["data"]["size"], 5);
}

#[test]
fn the_stderr_of_a_server_is_logged_and_masked() {
    let test_dir = create_mcp_test_dir(FLOW, "secrets = ['TOKEN']").with_env("TOKEN", "open-sesame-12345678");
    test_dir.run_flow(&[]).expect_output();
    assert_eq!(test_dir.run_ok(&["logs"]).stdout.matches("called with ***").count(), 2);
}

#[test]
fn the_first_server_outlasts_a_long_step_and_overlapping_calls() {
    let flow = "steps:
  - sequence:
      - { id: first, use: 'mcp:calc/double', with: { n: 1 } }
      - { id: overlapping, use: 'mcp:calc/double', foreach: [2, 3, 4], with: { n: '${{ item }}' } }
      - { id: work, use: script, with: { run: [sleep, '6'] } }
      - { id: last, use: 'mcp:calc/double', with: { n: 5 } }";
    let test_dir = create_mcp_test_dir(flow, "");
    test_dir
        .replace_text("server", r#"printf '%s\n' "$line" >> calls"#, "echo $$ >> calls")
        .run_flow(&[])
        .expect_output();
    let pids = test_dir.read_lines("calls");
    assert_eq!((pids.len(), pids.first()), (5, pids.last()));
}

#[test]
fn a_server_is_closed_when_its_run_finishes_or_is_parked() {
    for last_step in ["use: noop", "use: approve, with: { message: Go? }"] {
        let flow = format!(
            "steps: [{{ id: a, use: 'mcp:calc/double', with: {{ n: 1 }} }}, {{ id: b, needs: [a], {last_step} }}]"
        );
        let test_dir = create_mcp_test_dir(&flow, "");
        let mut session = StdioSession::start(&mut test_dir.weir_command(&["mcp", "flow.yaml"]));
        session.send_call("test", json!({}), json!({}));
        session.read_result();
        assert_eq!(test_dir.read_lines("calls").len(), 1);
        let starts = test_dir.read_lines("starts");
        wait_until("the servers exit", || !starts.iter().any(|line| is_alive(line.trim())));
    }
}
