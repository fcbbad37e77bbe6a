//! Operating a server: tokens, TLS, health checks, metrics, spans and the OpenAPI document.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use rustix::process::Signal;
use serde_json::json;
use weir_spec::{Schema, Value};

use super::flows::{ADD_FLOW, APPROVAL_FLOW};
use crate::support::{
    CALLER_TOKEN, MockServer, OPERATOR_TOKEN, TestDir, TestServer, build_response, send_request, wait_until,
    wait_until_parked,
};

#[tokio::test]
async fn without_config_the_server_generates_two_tokens_and_requires_authentication() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let server =
        TestServer::start_with_env(&test_dir, &["add.yaml"], &[("WEIR_TOKEN", ""), ("WEIR_OPERATOR_TOKEN", "")]);
    let [caller, operator] = ["token", "operator_token"].map(|field| server.banner[field].as_str().unwrap());
    assert_eq!(server.post(caller, "/tools/add", "k", r#"{"n":1}"#).await.0, 200);
    assert_eq!((server.get(caller, "/metrics").await.0, server.get(operator, "/metrics").await.0), (403, 200));
    for path in ["/api/v1/flow-tools", "/api/v1/flow-runs", "/metrics", "/mcp"] {
        assert_eq!(server.get("", path).await.0, 401, "{path}");
    }
    assert_eq!(server.get("", "/healthz").await.0, 200);
}

#[test]
fn the_client_trusts_only_the_configured_tls_certificate() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let other = TestDir::with_served_flows(&[ADD_FLOW]);
    let certificate = TestServer::start_with_args(&test_dir, &["add.yaml", "--tls"]).banner["certificate"]
        .as_str()
        .unwrap()
        .to_owned();
    std::fs::copy(certificate, test_dir.join("first.pem")).unwrap();
    let server = TestServer::start_with_args(&test_dir, &["add.yaml", "--tls"]);
    let untrusted_server = TestServer::start_with_args(&other, &["add.yaml", "--tls"]);
    assert!(server.url.starts_with("https://"));
    let receipt = test_dir.run_ok(&["call", &server.url, "add", "--n", "1", "--ca", "first.pem"]).parse_json();
    assert_eq!(receipt["terminal"]["result"]["n"], 2, "the certificate survives a restart");
    test_dir.assert_fails(&["call", &untrusted_server.url, "add", "--n", "1", "--ca", "first.pem"], 1, "certificate");
}

#[tokio::test]
async fn metrics_count_calls_and_run_outcomes() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW, APPROVAL_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["add.yaml", "gated.yaml"]);
    for (key, n) in [("a", 1), ("a", 1), ("b", 500), ("c", -1)] {
        server.post(CALLER_TOKEN, "/tools/add", key, json!({"n": n})).await;
    }
    server.post(CALLER_TOKEN, "/tools/gated", "k", "").await;
    let (_, metrics) = server.get(OPERATOR_TOKEN, "/metrics").await;
    let expected = [
        r#"weir_runs_admitted_total{tool="add"} 2"#,
        r#"weir_calls_replayed_total{tool="add"} 1"#,
        r#"weir_calls_refused_total{tool="add"} 1"#,
        r#"weir_runs_ended_total{tool="add",reason="gate_failed"} 1"#,
        r#"weir_run_duration_seconds_bucket{le="+Inf",tool="add"} 2"#,
        r#"weir_run_duration_seconds_bucket{le="3600",tool="add"} 2"#,
        r#"weir_run_duration_seconds_bucket{le="0.001",tool="gated"} 0"#,
        r#"weir_calls_refused_total{tool="gated"} 0"#,
        r#"weir_runs_queued{tool="add"} 0"#,
        r#"weir_runs_admitted_total{tool="gated"} 1"#,
    ];
    for line in expected {
        assert!(metrics.as_str().unwrap().lines().any(|found| found == line), "{line} is not in {metrics}");
    }
}

#[tokio::test]
async fn request_with_several_errors_reports_the_first_check() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["add.yaml"]);
    let invalid_key = "not a key";
    // The last column is the violated rule, which only a 400 has.
    let cases = [
        ("unknown-token", "/tools/missing?wait_ms=x", "{", 401, None),
        (CALLER_TOKEN, "/tools/missing?wait_ms=x", "{", 403, None),
        (CALLER_TOKEN, "/tools/add?wait_ms=x", "{", 400, Some("json")),
        (CALLER_TOKEN, "/tools/add?wait_ms=x&wait_ms=1", "{}", 400, Some("maximum")),
        (CALLER_TOKEN, "/tools/add?wait_ms=1&wait_ms=x", "{}", 400, Some("pattern")),
        (CALLER_TOKEN, "/api/v1/flow-runs/missing/waits/w/answer", "{", 403, None),
    ];
    for (token, path, body, expected_status, expected_rule) in cases {
        let (status, error) = server.post(token, path, invalid_key, body).await;
        assert_eq!((status, error["violations"][0]["rule"].as_str()), (expected_status, expected_rule), "{path}");
        assert!(error["message"].is_string(), "{path}: {error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn spans_join_the_callers_trace_and_contain_no_input() {
    let collector = MockServer::start(|_| build_response(200, &[], ""));
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let mut server =
        TestServer::start_with_env(&test_dir, &["add.yaml"], &[("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)]);
    let traceparent = format!("00-{}-0123456789abcdef-01", hex::encode("the-callers-id!!"));
    let call =
        server.build_request(reqwest::Method::POST, CALLER_TOKEN, "/tools/add").header("traceparent", traceparent);
    let (_, receipt) = send_request(call.body(r#"{"n":1,"label":"confidential"}"#)).await;
    server.process.send_signal(Signal::TERM);
    assert_eq!(server.process.wait_for_exit_code(), 0);
    let exports =
        collector.requests().into_iter().filter(|request| request.method == "POST" && request.uri == "/v1/traces");
    let spans: String = exports.map(|request| String::from_utf8_lossy(&request.body).into_owned()).collect();
    assert_eq!(spans.matches("the-callers-id!!").count(), 3, "one for the run, and one for each step: {spans}");
    assert!(spans.contains(receipt["run_id"].as_str().unwrap()) && !spans.contains("confidential"));
}

const WIDE_FLOW: &str = "name: wide\nsteps: [{ id: each, use: set, foreach: '${{ range(2999) }}', with: { n: 1 } }]";

/// Completes `run_count` runs of 3,000 steps and items, with `collector` as the trace endpoint.
async fn complete_traced_runs(test_dir: &TestDir, collector: &MockServer, run_count: usize) -> TestServer {
    let server =
        TestServer::start_with_env(test_dir, &["wide.yaml"], &[("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)]);
    for index in 0..run_count {
        assert_eq!(
            server.post(CALLER_TOKEN, "/tools/wide", &format!("key-{index}"), "{}").await.1["state"],
            "completed"
        );
    }
    server
}

#[tokio::test(flavor = "multi_thread")]
async fn every_span_is_sent_after_a_collector_outage_and_before_shutdown() {
    let is_available = Arc::new(AtomicBool::new(false));
    let accepted_span_count = Arc::new(AtomicUsize::new(0));
    let collector = MockServer::start({
        let (is_available, accepted_span_count) = (is_available.clone(), accepted_span_count.clone());
        move |request| {
            if !is_available.load(SeqCst) {
                return build_response(500, &[], "");
            }
            accepted_span_count
                .fetch_add(String::from_utf8_lossy(&request.body).matches("weir.step.attempts").count(), SeqCst);
            build_response(200, &[], "")
        }
    });
    let test_dir = TestDir::with_served_flows(&[WIDE_FLOW]);
    let mut server = complete_traced_runs(&test_dir, &collector, 4).await;
    wait_until("a batch is retried", || collector.request_count() > 1);
    is_available.store(true, SeqCst);
    server.process.send_signal(Signal::TERM);
    assert_eq!(server.process.wait_for_exit_code(), 0);
    assert_eq!(accepted_span_count.load(SeqCst), 12_000, "{}", test_dir.read("server.log"));
    assert!(!test_dir.read("server.log").contains("OpenTelemetry"));
}

#[tokio::test(flavor = "multi_thread")]
async fn spans_that_cannot_be_sent_are_reported() {
    let collector = MockServer::start(|_| build_response(500, &[], ""));
    let test_dir = TestDir::with_served_flows(&[WIDE_FLOW]);
    let mut server = complete_traced_runs(&test_dir, &collector, 2).await;
    server.process.send_signal(Signal::TERM);
    assert_eq!(server.process.wait_for_exit_code(), 0);
    let log = test_dir.read("server.log");
    assert!(log.contains("OpenTelemetry spans were not sent") && log.contains("spans of 2 runs"), "{log}");
}

#[tokio::test]
async fn every_route_matches_the_openapi_document() {
    let test_dir = TestDir::with_served_flows(&[APPROVAL_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["gated.yaml"]);
    let mut run = server.start_run(OPERATOR_TOKEN, "gated", "k", json!({})).await;
    let wait = wait_until_parked(&mut run).await;
    let (_, document) = server.get("", "/openapi.json").await;
    for (template, methods) in document["paths"].as_object().unwrap() {
        let path = template.replace("{name}", "gated").replace("{run_id}", &run.receipt().run_id);
        let path = path.replace("{wait_id}", &wait).replace("{ref}", "report");
        let (method, operation) = methods.as_object().unwrap().iter().next().unwrap();
        let (status, body) = match method.as_str() {
            "get" => server.get(OPERATOR_TOKEN, &path).await,
            _ => {
                server
                    .post(OPERATOR_TOKEN, &path, operation["operationId"].as_str().unwrap(), r#"{"api_version":1}"#)
                    .await
            }
        };
        assert_ne!(status, 404, "{template}");
        let response_spec = &operation["responses"][if status == 200 { "200" } else { "default" }];
        if let Some(schema) = response_spec["content"].get("application/json") {
            let schema = json!({"allOf": [schema["schema"]], "components": document["components"]});
            assert_eq!(Schema::new(Value::from_data(&schema)).validate(&Value::from_data(&body), template), Ok(()));
        }
        if template.ends_with("/cancel") {
            run.settle(true).await.unwrap();
        }
    }
}
