//! Admission control: which calls create a run, and which are rejected.

use std::collections::BTreeSet;

use serde_json::json;
use weir_spec::Digest;

use super::flows::{ADD_FLOW, NOTE_FLOW};
use crate::support::{CALLER_TOKEN, TestDir, TestServer, build_principal_config, wait_for_completion};

#[tokio::test]
async fn the_short_route_and_the_status_route_return_the_same_receipt() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["add.yaml"]);
    let (status, receipt) = server.post(CALLER_TOKEN, "/tools/add", "k", "\u{feff}{\"n\": 41.0}\r\n").await;
    assert_eq!((status, &receipt["terminal"]["result"]), (200, &json!({"n": 42, "verdict": "big"})));
    assert_eq!(receipt["terminal"]["business_verdict"], "big");
    assert_eq!(
        receipt["input_digest"],
        json!(Digest::hash_bytes(r#"{"n":41}"#)),
        "the digest is computed before defaults are applied"
    );
    assert_eq!(server.get(CALLER_TOKEN, receipt["status_url"].as_str().unwrap()).await, (200, receipt));
}

/// Acceptance criterion 1 of the Flow Tool API.
#[tokio::test]
async fn invalid_input_is_rejected_by_field_before_any_step_starts() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW, NOTE_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["add.yaml", "note.yaml"]);
    let deep_body = format!("{{\"n\":{}1{}}}", "[".repeat(70), "]".repeat(70));
    // (body, field, rule)
    let cases = [
        (r#"{"n":"1"}"#, "n", "type"),
        (r#"{"n":-1}"#, "n", "minimum"),
        ("", "n", "required"),
        (r#"{"n":1,"lable":"a"}"#, "lable", "additionalProperties"),
        (r#"{"n":1,"label":"A"}"#, "label", "pattern"),
        (r#"{"n":9007199254740993}"#, "n", "limit"),
        (r#"{"n":18446744073709551617}"#, "n", "limit"),
        ("[1]", "", "type"),
        ("{", "", "json"),
        (&deep_body, "", "limit"),
    ];
    for (body, field, rule) in cases {
        let (status, error) = server.post(CALLER_TOKEN, "/tools/add", "k", body).await;
        let actual = (status, &error["code"], &error["violations"][0]["field"], &error["violations"][0]["rule"]);
        assert_eq!(actual, (400, &json!("invalid_contract"), &json!(field), &json!(rule)), "{body}");
    }
    let build_input = |bytes| json!({"text": "x".repeat(bytes)});
    assert_eq!(server.post(CALLER_TOKEN, "/tools/note", "k", build_input(300_000)).await.0, 400);
    assert_eq!(server.post(CALLER_TOKEN, "/tools/note", "k", build_input(1 << 20)).await.0, 413);
    assert_eq!(server.post(CALLER_TOKEN, "/tools/note", "not a key", build_input(1)).await.0, 400);
    assert_eq!(server.post("wrong", "/tools/note", "k", build_input(1)).await.0, 401);

    let route = "/api/v1/flow-tools/note/invoke";
    let other = json!(Digest::hash_bytes("other"));
    let changes = [
        ("api_version", json!(2)),
        ("flow", json!("note")),
        ("deployment_id", json!("add")),
        ("manifest_digest", other.clone()),
        ("input_digest", other),
        ("wait_ms", json!(25_001)),
        ("mode", json!("async")),
        ("budget", json!({})),
    ];
    for (field, value) in changes {
        let mut body = server.build_invocation("note", build_input(1)).await;
        body[field] = value;
        let expected_error = (400, json!({"api_version": 1, "code": "invalid_contract"}));
        assert_eq!(server.post(CALLER_TOKEN, route, "k", body).await, expected_error, "{field}");
    }
    assert_eq!((test_dir.count_runs(), test_dir.read_lines("calls.log").len()), (0, 0));
    let valid_body = server.build_invocation("note", build_input(1)).await;
    assert_eq!(
        server.post(CALLER_TOKEN, route, "k", valid_body).await.1["state"],
        "completed",
        "no rejected call consumed the key"
    );
}

/// Acceptance criterion 2 of the Flow Tool API.
#[tokio::test]
async fn discovery_omits_disabled_and_unauthorized_tools() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW, NOTE_FLOW]);
    let deployments = "[deployments]\nadd.flow = 'add.yaml'\nnote.flow = 'note.yaml'\n\
        off = { flow = 'add.yaml', tool = 'off', disabled = true }\n";
    let principals = [
        build_principal_config("reader", "tools = ['*']"),
        build_principal_config("writer", "tools = ['note']\neffects = ['host:write']"),
        build_principal_config("both", "tools = ['*']\neffects = ['*']"),
    ];
    test_dir.write("weir.toml", deployments.to_owned() + &principals.concat());
    let server = TestServer::start_with_args(&test_dir, &[]);
    let cases: [(_, _, &[&str]); 5] = [
        ("reader", "?include=write", &["add"]),
        ("writer", "?include=write", &["note"]),
        ("writer", "", &[]),
        ("both", "?include=write", &["add", "note"]),
        ("both", "", &["add"]),
    ];
    for (token, query, expected) in cases {
        let (_, catalog) = server.get(token, &format!("/api/v1/flow-tools{query}")).await;
        let catalog = weir_server::wire::Catalog::parse(&weir_spec::Value::from_data(&catalog), !query.is_empty());
        let names: Vec<_> = catalog.unwrap().tools.iter().map(|entry| entry.manifest.name.to_string()).collect();
        assert_eq!(names, expected, "{token}{query}");
    }
    let unknown = server.post("reader", "/tools/nothing", "k", "{}").await;
    assert_eq!(unknown.0, 403);
    for tool in ["note", "off"] {
        assert_eq!(server.post("reader", &format!("/tools/{tool}"), "k", "{").await, unknown);
    }
    let (_, foreign_receipt) = server.post("both", "/tools/add", "k", r#"{"n":1}"#).await;
    let unknown = server.get("reader", "/api/v1/flow-runs/nothing").await;
    assert_eq!(unknown, (403, json!({"api_version": 1, "code": "not_authorized"})));
    assert_eq!(server.get("reader", foreign_receipt["status_url"].as_str().unwrap()).await, unknown);
    assert_eq!(server.get("reader", "/api/v1/flow-runs").await.0, 403);
    assert_eq!(server.get("reader", "/nothing").await, (404, json!({"api_version": 1, "code": "not_found"})));
    let (status, own_receipt) = server.post("reader", "/tools/add", "k", r#"{"n":2}"#).await;
    assert!(
        status == 200 && own_receipt["run_id"] != foreign_receipt["run_id"],
        "idempotency keys are scoped to a principal"
    );
}

/// Acceptance criterion 3 of the Flow Tool API.
#[tokio::test]
async fn concurrent_calls_with_one_key_create_one_run_and_a_different_input_conflicts() {
    let test_dir = TestDir::with_served_flows(&[NOTE_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["note.yaml"]);
    let calls = (0..32).map(|_| server.post(CALLER_TOKEN, "/tools/note", "once", r#"{"text":"a"}"#));
    let responses = futures_util::future::join_all(calls).await;
    assert_eq!(
        responses.iter().map(|(status, receipt)| format!("{status} {receipt}")).collect::<BTreeSet<_>>().len(),
        1
    );
    assert_eq!(
        (&responses[0].1["state"], test_dir.read_lines("calls.log"), test_dir.count_runs()),
        (&json!("completed"), vec!["a".into()], 1)
    );
    let (status, error) = server.post(CALLER_TOKEN, "/tools/note", "once", r#"{"text":"b"}"#).await;
    assert_eq!((status, &error["code"]), (409, &json!("idempotency_conflict")));
    drop(server);
    let replayed = TestServer::start_with_args(&test_dir, &["note.yaml"])
        .post(CALLER_TOKEN, "/tools/note", "once", r#"{ "text": "a" }"#)
        .await;
    assert_eq!((&replayed, test_dir.read_lines("calls.log").len()), (&responses[0], 1), "the key survives a restart");
}

/// Acceptance criterion 8 of the Flow Tool API.
#[tokio::test]
async fn input_is_never_evaluated_and_alters_no_digest_grant_or_budget() {
    let test_dir = TestDir::with_served_flows(&[NOTE_FLOW]);
    let server = TestServer::start_with_env(&test_dir, &["note.yaml"], &[("PRIVATE", "private-value")]);
    let before = server.connect_to_tool(CALLER_TOKEN, "note").await.1.entry;
    let texts = [
        "${{ secrets.PRIVATE }}",
        "$(touch injected); `touch injected`",
        "$PRIVATE $WEIR_TOKEN",
        r#"{"$secret":"PRIVATE"}"#,
    ];
    for (key, text) in texts.into_iter().enumerate() {
        let mut run = server.start_run(CALLER_TOKEN, "note", &key.to_string(), json!({"text": text})).await;
        assert_eq!(wait_for_completion(&mut run).await["result"]["stdout"], format!("{text}\n"));
    }
    for extra in ["budget", "principal", "policy", "flow_digest", "$secret"] {
        assert_eq!(server.post(CALLER_TOKEN, "/tools/note", "k", json!({"text": "a", extra: {}})).await.0, 400);
    }
    assert_eq!(server.post(CALLER_TOKEN, "/tools/note", "k", json!({"text": {"$secret": "PRIVATE"}})).await.0, 400);
    assert!(!test_dir.join("injected").exists());
    assert_eq!(server.connect_to_tool(CALLER_TOKEN, "note").await.1.entry, before);
}

/// Acceptance criterion 9 of the Flow Tool API.
#[tokio::test]
async fn adapters_return_the_same_receipt_and_share_idempotency_keys() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["add.yaml"]);
    let call_with_adapter = |adapter| {
        test_dir.run_ok(&["call", &server.url, "add", "--n", "1", "--key", "same", "--as", adapter]).parse_json()
    };
    let receipt = call_with_adapter("native");
    let mcp = call_with_adapter("mcp");
    assert_eq!((&call_with_adapter("action"), &mcp["structuredContent"]), (&receipt, &receipt));
    assert_eq!(server.post(CALLER_TOKEN, "/tools/add", "same", r#"{"n":1}"#).await.1, receipt);
    let served =
        super::mcp::call_tool(&server, CALLER_TOKEN, "add", json!({"n": 1}), json!({"weir/idempotencyKey": "same"}))
            .await;
    assert_eq!((&served["structuredContent"], &served["content"]), (&receipt, &mcp["content"]));
    assert_eq!(test_dir.count_runs(), 1);

    let schema = server.connect_to_tool(CALLER_TOKEN, "add").await.1.entry.manifest.input_schema.to_json();
    assert!(schema["properties"]["label"]["description"].as_str().unwrap().contains("^[a-z]+$"));
    let schema_pointers = [
        ("anthropic", "/0/input_schema"),
        ("openai", "/0/function/parameters"),
        ("openai-responses", "/0/parameters"),
        ("gemini", "/0/functionDeclarations/0/parametersJsonSchema"),
        ("mcp", "/0/inputSchema"),
        ("native", "/0/parameters"),
        ("action", "/0/inputSchema"),
        ("manifest", "/0/inputSchema"),
    ];
    for (format, pointer) in schema_pointers {
        assert_eq!(
            test_dir.run_ok(&["tools", "add.yaml", "--format", format]).parse_json().pointer(pointer),
            Some(&schema),
            "{format}"
        );
    }
}
