//! Tests the client against a mock that replays a real server's responses, each with one protocol violation.

use std::sync::{Arc, Mutex};

use serde_json::{Value as Json, json};
use weir_server::client::{Client, Error};
use weir_spec::Digest;

use super::flows::{ADD_FLOW, APPROVAL_FLOW};
use crate::support::{
    CALLER_TOKEN, MockServer, TestDir, TestServer, build_json_response, build_response, wait_for_completion,
};

#[tokio::test]
async fn a_response_that_violates_the_protocol_is_an_error() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["add.yaml"]);
    let mut real_run = server.start_run(CALLER_TOKEN, "add", "k", json!({"n": 1})).await;
    wait_for_completion(&mut real_run).await;
    let valid_receipt = json!(real_run.receipt());
    let tool = server.connect_to_tool(CALLER_TOKEN, "add").await.1;
    let frames = server.get(CALLER_TOKEN, &real_run.receipt().events_url).await.1.as_str().unwrap().to_owned();

    let responses = Arc::new(Mutex::new((valid_receipt.clone(), frames.clone())));
    let mock_responses = responses.clone();
    let mock = MockServer::start(move |request| {
        let (receipt, frames) = mock_responses.lock().unwrap().clone();
        if request.uri.path().ends_with("/events") {
            build_response(200, &[("content-type", "text/event-stream")], frames)
        } else {
            build_json_response(200, receipt)
        }
    });
    let client = Client::new(&mock.url, CALLER_TOKEN, None).unwrap();
    let mut run = client.attach(&tool, &real_run.receipt().run_id).await.unwrap();

    let other_digest = json!(Digest::hash_bytes("other"));
    // (JSON pointer, value, whether the receipt is invalid even without an earlier receipt to compare)
    let changes: [(&str, Json, bool); 13] = [
        ("/accepted", json!(false), true),
        ("/status_url", json!("https://elsewhere.example/"), true),
        ("/flow_digest", other_digest.clone(), true),
        ("/manifest_digest", other_digest.clone(), true),
        ("/state", json!("running"), true),
        ("/terminal/business_verdict", json!("unlisted"), true),
        ("/terminal/result/n", json!("2"), true),
        ("/terminal/gates/0/evidence_ref", json!("unlisted"), true),
        ("/terminal/spend/dollars", json!(0), true),
        ("/input_digest", other_digest, false),
        ("/sequence", json!(1), false),
        ("/sequence", json!(1_000), false),
        ("/terminal/result/n", json!(3), false),
    ];
    for (pointer, value, is_invalid_in_isolation) in changes {
        let mut invalid_receipt = valid_receipt.clone();
        *invalid_receipt.pointer_mut(pointer).unwrap() = value;
        responses.lock().unwrap().0 = invalid_receipt;
        assert!(matches!(run.refresh().await, Err(Error::Protocol(_))), "{pointer}");
        assert_eq!(
            client.attach(&tool, &real_run.receipt().run_id).await.is_err(),
            is_invalid_in_isolation,
            "{pointer}"
        );
    }

    let first_frame = frames.split_inclusive("\n\n").next().unwrap();
    let streams = [
        (format!(": hello\n\n{}", frames.replace('\n', "\r\n")), true),
        (format!("retry: 5\n{frames}"), false),
        (format!("{first_frame}{frames}"), false),
        (frames.replacen("id: ", "id: 0", 1), false),
        (frames.replacen("event: run.accepted", "event: run.terminal", 1), false),
        (frames.replacen("\"state\"", "\"wait_id\":\"w\",\"state\"", 1), false),
        (frames.replacen("\"state\"", "\"step_id\":null,\"state\"", 1), false),
        (frames.trim_end().to_owned(), false),
    ];
    for (stream, is_valid) in streams {
        *responses.lock().unwrap() = (valid_receipt.clone(), stream.clone());
        let mut events = run.events(0);
        let mut last = events.next().await;
        while let Ok(Some(_)) = last {
            last = events.next().await;
        }
        assert_eq!(last.is_ok(), is_valid, "{stream}");
    }
}

#[test]
fn a_token_is_not_sent_over_plain_http_or_to_a_malformed_url() {
    for url in
        ["http://tools.example", "https://a:b@tools.example", "https://tools.example/?q", "https://tools.example/a.b"]
    {
        assert!(matches!(Client::new(url, CALLER_TOKEN, None), Err(Error::Usage(_))), "{url}");
    }
    assert!(matches!(Client::new("https://tools.example", "rk_live_1", None), Err(Error::Usage(_))));
}

#[test]
fn weir_call_uses_the_exit_codes_of_a_local_run() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW, APPROVAL_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["add.yaml", "gated.yaml"]);
    assert!(test_dir.run_ok(&["call", &server.url]).stdout.contains("Adds one."));
    test_dir.assert_fails(&["call", &server.url, "ad"], 2, "did you mean `add`?");
    test_dir.assert_fails(&["call", &server.url, "add", "--n", "many"], 2, "`n`");
    test_dir.assert_fails(&["call", &server.url, "add", "--input", r#"{"n":500}"#], 1, "too large");
    test_dir.assert_fails(&["call", &server.url, "gated"], 75, "Ship it?");
}
