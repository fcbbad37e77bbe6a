//! The `prompt` tool's streamed responses: their text, their log and their usage.

use serde_json::{Value as Json, json};

use super::models::create_model_test_dir;
use crate::support::{MockResponse, MockServer, build_response};

fn build_flow(model: &str, with_fields: &str) -> String {
    format!(
        "steps: [{{ id: p, use: prompt, retry: 0, with: {{ model: {model}, prompt: Go., {with_fields} }} }}]
output: ${{{{ steps.p.output.text }}}}"
    )
}

fn build_event_stream(events: &[Json]) -> MockResponse {
    let body: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    build_response(200, &[("content-type", "text/event-stream")], body)
}

fn build_openai_delta(delta: Json) -> Json {
    json!({"choices": [{"delta": delta, "finish_reason": null}], "usage": null})
}

fn build_anthropic_events() -> Vec<Json> {
    let usage = json!({"input_tokens": 1_000, "cache_read_input_tokens": 100_000, "output_tokens": 1});
    vec![
        json!({"type": "message_start", "message": {"usage": usage}}),
        json!({"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "Hm."}}),
        json!({"type": "ping"}),
        json!({"type": "content_block_start", "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Hello"}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 200}}),
        json!({"type": "message_stop"}),
    ]
}

#[test]
fn an_openai_stream_is_logged_with_secrets_masked_and_its_reasoning_tokens_are_counted() {
    let server = MockServer::start(|_| {
        let mut events = vec![build_openai_delta(json!({"reasoning_content": "Pondering."}))];
        events
            .extend(["The key is open", "ai-test", "-key-1."].map(|text| build_openai_delta(json!({"content": text}))));
        events.push(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}));
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 400,
            "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}});
        events.push(json!({"choices": [], "usage": usage}));
        build_event_stream(&events)
    });
    let test_dir = create_model_test_dir(&server, &build_flow("openai/m-2027-01-02", "")).with_file(
        "weir.toml",
        "[prices]\n'openai/m' = { input = 10, output = 100, cache_read = 1, cache_write = 20 }",
    );
    let test_dir = test_dir.with_env("OPENAI_API_KEY", "openai-test-key-1");
    let run = test_dir.run_flow(&["--max-cost", "5"]);
    assert_eq!((run.expect_output(), run.spend()), (json!("The key is ***."), (100, 300, "0.03076")));
    let body = server.requests()[0].parse_json();
    assert_eq!((&body["stream"], &body["stream_options"]), (&json!(true), &json!({"include_usage": true})));
    let log = test_dir.run_ok(&["logs", run.run_id()]);
    assert!(log.stdout.contains("The key is ***.") && format!("{log:?}").contains("Pondering."), "{log:?}");
    assert!(!test_dir.state_directory_contains("ai-test"));
    test_dir.run_ok(&["verify", run.run_id()]);
}

#[test]
fn an_anthropic_stream_is_billed_at_the_cache_and_long_context_prices() {
    let server = MockServer::start(|_| build_event_stream(&build_anthropic_events()));
    let config = "[prices.'anthropic/m']\ninput = 1\noutput = 1
long_context = { above_tokens = 100000, input = 5, output = 25, cache_read = 0.5 }";
    let run =
        create_model_test_dir(&server, &build_flow("anthropic/m", "")).with_file("weir.toml", config).run_flow(&[]);
    assert_eq!((run.expect_output(), run.spend()), (json!("Hello"), (101_000, 200, "0.06")));
    assert_eq!(server.requests()[0].parse_json().get("temperature"), None);
}

#[test]
fn an_incomplete_response_fails_and_is_charged() {
    let partial_events = &build_anthropic_events()[..5];
    let overload = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    let failed_stream = build_event_stream(&[partial_events, &[overload]].concat());
    let openai_stream = build_event_stream(&[build_openai_delta(json!({"content": "Hello"}))]);
    let truncated_body = build_response(200, &[], r#"{"choices": [{"mess"#);
    let budget = &["--max-tokens", "500000"][..];
    // (provider, response, options, error code, input and output tokens)
    let cases = [
        ("anthropic", build_event_stream(partial_events), &[][..], "transport", (101_000, 8)),
        ("anthropic", build_event_stream(partial_events), budget, "transport", (101_000, 900)),
        ("anthropic", failed_stream, budget, "http_status", (101_000, 8)),
        ("openai", openai_stream.clone(), &[], "transport", (67, 5)),
        ("openai", openai_stream, budget, "transport", (67, 900)),
        ("openai", truncated_body, budget, "transport", (67, 900)),
        ("openai", build_response(500, &[], "{}"), budget, "http_status", (0, 0)),
    ];
    for (provider, response, options, expected_code, expected_tokens) in cases {
        let server = MockServer::start(move |_| response.clone());
        let run =
            create_model_test_dir(&server, &build_flow(&format!("{provider}/m"), "max_tokens: 900")).run_flow(options);
        assert_eq!((run.expect_error().0, (run.spend().0, run.spend().1)), (expected_code, expected_tokens), "{run:?}");
    }
}

#[test]
fn ollama_may_not_truncate_the_prompt_and_a_full_context_is_reported() {
    let server = MockServer::start(|request| {
        let done_reason = ["stop", "length"][request.index];
        let first_line = json!({"message": {"content": "Hello", "thinking": "Hm."}, "done": false});
        let last_line = json!({"done": true, "done_reason": done_reason, "prompt_eval_count": 12, "eval_count": 7});
        build_response(200, &[("content-type", "application/x-ndjson")], format!("{first_line}\n{last_line}"))
    });
    let test_dir = create_model_test_dir(&server, &build_flow("ollama/m", "max_tokens: 50"))
        .with_env("OLLAMA_BASE_URL", format!("{}/v1", server.url));
    let run = test_dir.run_flow(&[]);
    assert_eq!((run.expect_output(), run.spend()), (json!("Hello"), (12, 7, "0")));
    let request = &server.requests()[0];
    let body = request.parse_json();
    assert_eq!(
        json!([request.uri.path(), body["truncate"], body["shift"], body["options"]]),
        json!(["/api/chat", false, false, {"num_predict": 50}])
    );
    test_dir.run_flow(&[]).assert_failed("truncated", "context window");
}
