//! Tests a server's limits just under and far over their values. An excess call is rejected or queued, and no accepted
//! run is dropped.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::json;
use weir_machine::limits::*;
use weir_server::limits::*;
use weir_spec::{Digest, limits::*};
use weir_sqlite::limits::*;
use weir_tools::limits::*;

use super::limits::nest_text;
use crate::support::{
    CALLER_TOKEN, CommandOutput, EffectService, OPERATOR_TOKEN, RESOURCE_LIMIT_WRAPPER, TestDir, TestServer,
    extract_run_id, send_expect_ok, wait_until_async,
};

/// Long enough for any request that is not queued to arrive.
const ARRIVAL_TIMEOUT: Duration = Duration::from_millis(500);

#[tokio::test]
async fn a_server_rejects_oversized_requests_and_is_not_blocked_by_slow_clients() {
    let test_dir = TestDir::with_flow("inputs: { text: string }\nsteps: []\noutput: ${{ length(inputs.text) }}");
    let server = TestServer::start_wrapped(&test_dir, RESOURCE_LIMIT_WRAPPER);
    let send_raw_request = |text: &str| {
        let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
        // The server may reject a request before it is completely sent.
        let _ = stream.write_all(text.as_bytes());
        stream
    };
    let head = format!("POST /tools/test HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\n", CALLER_TOKEN);
    let stalled = [head.clone(), format!("{head}content-length: 99\r\n\r\n{{")];
    let _stalled_connections: Vec<_> = stalled.iter().cycle().take(200).map(|text| send_raw_request(text)).collect();

    let build_input = |bytes: usize| json!({"text": "x".repeat(bytes)});
    assert_eq!(
        server.call_and_wait("fits", build_input(MAX_WIRE_BYTES - 11)).await["terminal"]["result"]["value"],
        MAX_WIRE_BYTES - 11
    );
    assert!(
        server.build_call("large", &build_input(MAX_WIRE_BYTES), 0).send().await.unwrap().status().is_client_error()
    );
    let build_request = |body: String| format!("{head}content-length: {}\r\n\r\n{body}", body.len());
    let cases = [
        (build_request(format!("{}{}", build_input(1), " ".repeat(MAX_REQUEST_BYTES - 12))), "200"),
        (build_request(" ".repeat(MAX_REQUEST_BYTES + 1)), "413"),
        (build_request(nest_text("[", "", "]", 400_000)), "400"),
        (format!("{head}padding: {}\r\n\r\n", "x".repeat(400_000)), "431"),
    ];
    for (request, status) in cases {
        let mut line = [0; 12];
        send_raw_request(&request).read_exact(&mut line).unwrap();
        assert_eq!(str::from_utf8(&line[9..]), Ok(status));
    }
}

#[tokio::test]
async fn a_full_queue_returns_retry_after_and_drops_no_accepted_run() {
    let service = EffectService::start();
    let test_dir = service.create_test_dir("inputs: { n: integer }\nsteps: [{ id: a, POST(blocked-${{ inputs.n }}) }]");
    test_dir.write("weir.toml", "[deployments.test]\nflow = \"flow.yaml\"\nconcurrency = 2\nqueue = 3");
    let server = TestServer::start(&test_dir);
    let mut rejected = 0;
    for n in 0..20 {
        let response = server.build_call(&n.to_string(), &json!({"n": n}), 0).send().await.unwrap();
        assert_eq!(response.status() == 429, response.headers().contains_key("retry-after"));
        rejected += usize::from(response.status() == 429);
    }
    assert_eq!(rejected, 15);
    send_expect_ok(server.build_call("4", &json!({"n": 4}), 0)).await.unwrap();
    service.unblock_responses();
    for n in 0..20 {
        assert_eq!(server.call_and_wait(&n.to_string(), json!({"n": n})).await["state"], "completed");
    }
    assert_eq!(service.effect_count(), 20);
}

#[tokio::test]
async fn an_input_or_a_result_over_the_node_or_depth_limit_is_rejected() {
    let test_dir = TestDir::with_flow(
        "inputs: { v: {}, json: { default: '0' } }\nsteps: []\noutput: { v: '${{ fromJSON(inputs.json) }}' }",
    );
    let server = TestServer::start_wrapped(&test_dir, RESOURCE_LIMIT_WRAPPER);
    let build_wide_json = |count| json!(vec![0; count]).to_string();
    let build_deep_json = |depth| nest_text("[", "0", "]", depth);
    let cases = [
        (build_wide_json(MAX_WIRE_NODES - 2), 200, "completed"),
        // Only v1's `invoke` limits the number of values in a result.
        (build_wide_json(20 * MAX_WIRE_NODES), 400, "completed"),
        (build_deep_json(MAX_WIRE_RESULT_DEPTH - 1), 200, "completed"),
        (build_deep_json(95), 400, "failed"),
    ];
    for (n, (text, expected_status, expected_state)) in cases.into_iter().enumerate() {
        let input = json!({"v": serde_json::from_str::<serde_json::Value>(&text).unwrap()});
        let response = server.build_call(&format!("input-{n}"), &input, 0).send().await.unwrap();
        assert_eq!(response.status(), expected_status, "{n}");
        let receipt = server.call_and_wait(&format!("result-{n}"), json!({"v": 0, "json": text})).await;
        assert_eq!(receipt["state"], expected_state, "{n}");
    }
}

#[tokio::test]
async fn rate_limiting_one_principal_does_not_affect_another() {
    let test_dir = TestDir::with_flow("steps: []");
    let operator =
        format!("operator = true\nrequests_per_second = 1000\ntoken_hash = \"{}\"", Digest::hash_bytes(OPERATOR_TOKEN));
    test_dir.write("weir.toml", format!("[server]\nrequests_per_second = 2\n[principals.operator]\n{operator}"));
    let server = TestServer::start(&test_dir);
    let first = server.call_and_wait("first", json!({})).await;
    let responses =
        futures_util::future::join_all((0..100).map(|n| server.build_call(&n.to_string(), &json!({}), 0).send())).await;
    let rejected: Vec<_> = responses
        .into_iter()
        .map(Result::unwrap)
        .enumerate()
        .filter(|(_, response)| response.status() != 200)
        .collect();
    assert!(rejected.len() > 50, "only {} were rejected", rejected.len());
    assert!(rejected.iter().all(|(_, response)| response.status() == 429 && response.headers()["retry-after"] == "1"));
    let run_count = test_dir.run_json(&["runs", "--limit", "200"], 0).as_array().unwrap().len();
    assert_eq!(run_count, 101 - rejected.len(), "a rejected call creates no run");
    for _ in 0..20 {
        send_expect_ok(server.build_run_request(Method::GET, extract_run_id(&first), "")).await.unwrap();
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(server.call_and_wait(&rejected[0].0.to_string(), json!({})).await["state"], "completed");
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_over_the_in_flight_limit_are_queued() {
    weir_tools::raise_nofile_limit(4 * MAX_CONCURRENT_HTTP_REQUESTS as u64);
    let service = EffectService::start();
    let count = 2 * MAX_CONCURRENT_HTTP_REQUESTS;
    let foreach = format!("foreach: '${{{{ range({count}) }}}}', concurrency: {count}");
    let test_dir = service.create_test_dir(&format!("steps: [{{ id: a, {foreach}, POST(blocked-${{{{ item }}}}) }}]"));
    let mut command = test_dir.wrap_weir_command(RESOURCE_LIMIT_WRAPPER, &["run", "flow.yaml"]);
    let run = tokio::task::spawn_blocking(move || CommandOutput::capture(&mut command));
    wait_until_async("the in-flight limit is reached", async || service.effect_count() >= MAX_CONCURRENT_HTTP_REQUESTS)
        .await;
    tokio::time::sleep(ARRIVAL_TIMEOUT).await;
    let in_flight = service.effect_count();
    service.unblock_responses();
    run.await.unwrap().assert_exit_code(0);
    assert_eq!((in_flight, service.effect_count()), (MAX_CONCURRENT_HTTP_REQUESTS, count));
}

#[tokio::test]
async fn connections_over_the_limit_are_queued_and_steps_retain_file_descriptors() {
    const MAX_OPEN_FILES: usize = 512;
    weir_tools::raise_nofile_limit(8 * MAX_OPEN_FILES as u64);
    let test_dir = TestDir::with_flow("steps: [{ id: a, use: script, with: { run: [echo] } }]");
    let server = TestServer::start_wrapped(
        &test_dir,
        &["sh", "-c", &format!("ulimit -n {MAX_OPEN_FILES} && exec \"$@\""), "sh"],
    );
    let connect =
        |count| Vec::from_iter((0..count).map(|_| TcpStream::connect(&server.url["http://".len()..]).unwrap()));
    let allowed_connections = connect(MAX_OPEN_FILES / 2 - 1);
    // The client keeps this connection open, which reaches the connection limit.
    assert_eq!(server.call_and_wait("under", json!({})).await["state"], "completed");
    let mut queued_connections = connect(4 * MAX_OPEN_FILES);
    queued_connections[0].write_all(b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    queued_connections[0].set_read_timeout(Some(ARRIVAL_TIMEOUT)).unwrap();
    assert!(queued_connections[0].read(&mut [0]).is_err(), "a connection over the limit was served");
    assert_eq!(server.call_and_wait("over", json!({})).await["state"], "completed");
    drop(allowed_connections);
    let mut line = [0; 12];
    queued_connections[0].set_read_timeout(None).and_then(|()| queued_connections[0].read_exact(&mut line)).unwrap();
    assert_eq!(&line, b"HTTP/1.1 200");
}

#[tokio::test]
async fn mcp_sessions_over_the_limit_are_rejected_until_one_is_closed() {
    const MAX_SESSIONS: usize = 4_096;
    let test_dir = TestDir::with_flow("steps: []");
    let server = TestServer::start_wrapped(&test_dir, RESOURCE_LIMIT_WRAPPER);
    let client =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}});
    let initialize = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client}).to_string();
    let open_session = async |header: (&str, &str)| {
        let response = server
            .build_mcp_request(Method::POST, CALLER_TOKEN)
            .header(header.0, header.1)
            .body(initialize.clone())
            .send()
            .await
            .unwrap();
        let status = response.status().as_u16();
        let session = response.headers().get("mcp-session-id").cloned();
        response.bytes().await.map(|_| (status, session)).unwrap()
    };
    let unrelated_header = ("x-padding", "");
    let method_header = ("mcp-method", "initialize");
    let first = open_session(unrelated_header).await.1.unwrap();
    for _ in 1..MAX_SESSIONS {
        assert_eq!(open_session(unrelated_header).await.0, 200);
    }
    assert_eq!([open_session(unrelated_header).await, open_session(method_header).await], [(429, None), (429, None)]);
    server
        .build_mcp_request(Method::DELETE, CALLER_TOKEN)
        .header("mcp-session-id", first)
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    assert_eq!(open_session(unrelated_header).await.0, 200);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs an optimized build, named by WEIR"]
async fn size_limits_are_enforced_for_the_runs_of_one_server() {
    const CLIENT_COUNT: usize = 32;
    weir_tools::raise_nofile_limit(4 * MAX_CONCURRENT_HTTP_REQUESTS as u64);
    let service = EffectService::start();
    let test_dir = service.create_test_dir("inputs: { n: integer }\nsteps: [{ id: a, POST(blocked-${{ inputs.n }}) }]");
    let server = &TestServer::start_wrapped(&test_dir, RESOURCE_LIMIT_WRAPPER);
    let send_calls = async |calls: std::ops::Range<usize>, wait_ms| -> Vec<u16> {
        let send_call = async |n: usize| {
            let response = server.build_call(&n.to_string(), &json!({"n": n}), wait_ms).send().await.unwrap();
            let status = response.status().as_u16();
            assert_eq!(status == 429, response.headers().contains_key("retry-after"));
            assert!(wait_ms == 0 || response.text().await.unwrap().contains(r#""state":"completed""#), "{n}");
            status
        };
        stream::iter(calls).map(send_call).buffer_unordered(CLIENT_COUNT).collect().await
    };
    assert!(send_calls(0..MAX_ACTIVE_RUNS, 0).await.iter().all(|status| *status == 200));
    assert!(send_calls(MAX_ACTIVE_RUNS..3 * MAX_ACTIVE_RUNS, 0).await.iter().all(|status| *status == 429));
    assert!(send_calls(0..100, 0).await.iter().all(|status| *status == 200), "an accepted call is replayed");
    service.unblock_responses();
    wait_until_async("every run sends its request", async || service.effect_count() >= MAX_ACTIVE_RUNS).await;
    assert!(send_calls(0..MAX_ACTIVE_RUNS + 100, 20_000).await.iter().all(|status| *status == 200));
    assert_eq!(service.effect_count(), MAX_ACTIVE_RUNS + 100);
}
