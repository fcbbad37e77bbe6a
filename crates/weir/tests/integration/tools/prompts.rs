//! The `prompt` tool.

use serde_json::json;

use super::models::{
    build_anthropic_response, build_openai_response, build_openai_response_with_usage, create_model_test_dir,
};
use crate::support::{MockServer, TestDir, build_json_response, build_response};

fn build_prompt_flow(model: &str, extra_fields: &str) -> String {
    format!(
        "steps:
  - id: p
    use: prompt
    with: {{ model: {model}, system: Be brief., prompt: Write code. }}
    returns: {{ code: {{ type: string, minLength: 3 }}, note: {{ type: string, optional: true }} }}
    {extra_fields}
output: ${{{{ steps.p.output.data }}}}"
    )
}

#[test]
fn anthropic_uses_native_structured_output_and_a_code_fence_in_a_string_is_preserved() {
    let data = json!({"code": "```json\n{\"code\": \"inner\"}\n```"});
    let text = data.to_string();
    let server = MockServer::start(move |_| build_anthropic_response(&text, "end_turn"));
    let run = create_model_test_dir(&server, &build_prompt_flow("anthropic/claude-sonnet-5-6", "")).run_flow(&[]);
    assert_eq!(run.expect_output(), data);
    assert_eq!(run.spend(), (100, 20, "0.000324"));
    let request = &server.requests()[0];
    assert_eq!((request.uri.path(), request.header("x-api-key")), ("/v1/messages", Some("anthropic-test-key")));
    assert_eq!(request.header("anthropic-version"), Some("2023-06-01"));
    let body = request.parse_json();
    assert_eq!((&body["model"], &body["max_tokens"]), (&json!("claude-sonnet-5-6"), &json!(32_000)));
    let schema = &body["output_config"]["format"]["schema"];
    assert_eq!((&schema["properties"]["code"], &schema["required"]), (&json!({"type": "string"}), &json!(["code"])));
}

#[test]
fn a_validation_failure_is_retried_with_the_error_and_both_attempts_are_billed() {
    let responses = [r#"{"code": "x", "note": null}"#, r#"{"code": "xyz", "note": null}"#];
    let server = MockServer::start(move |request| build_openai_response(responses[request.index]));
    let run = create_model_test_dir(&server, &build_prompt_flow("openai/local", "retry: { times: 1, backoff: 1ms }"))
        .run_flow(&[]);
    assert_eq!(run.expect_output(), json!({"code": "xyz"}));
    assert_eq!(run.spend(), (20, 10, "0"));
    let second = &server.requests()[1];
    assert_eq!(
        (second.uri.path(), second.header("authorization")),
        ("/v1/chat/completions", Some("Bearer openai-test-key"))
    );
    let body = second.parse_json();
    assert_eq!(body["response_format"]["json_schema"]["strict"], true);
    assert!(body["messages"][1]["content"].as_str().unwrap().contains("`code`: \"x\" is shorter than 3"), "{body}");
}

#[test]
fn each_failure_has_its_error_code_and_only_transient_failures_are_retried() {
    let build_error_response =
        |status, code: &str| build_json_response(status, json!({"error": {"message": "No.", "code": code}}));
    let refusal =
        build_json_response(200, json!({"choices": [{"message": {"content": null, "refusal": "I cannot."}}]}));
    let spend_limit_error = json!({"error": {"details": {"error_code": "contract_spend_limit_reached"}}});
    // (provider, response, error code, exit code, request count)
    let cases = [
        ("openai", build_error_response(401, "invalid_api_key"), "authentication", 3, 1),
        ("openai", build_error_response(400, "bad"), "http_status", 1, 1),
        ("openai", build_error_response(429, "insufficient_quota"), "rate_limited", 8, 1),
        ("openai", build_error_response(429, "slow_down"), "rate_limited", 8, 3),
        ("anthropic", build_error_response(529, "overloaded"), "http_status", 1, 3),
        ("openai", build_response(200, &[], "<html>"), "transport", 1, 3),
        ("openai", build_openai_response("Sorry, no JSON."), "invalid_reply", 4, 3),
        (
            "anthropic",
            build_anthropic_response(r#"{"code": "abc"}"#, "schema_enforcement_failed"),
            "invalid_reply",
            4,
            3,
        ),
        ("anthropic", build_json_response(429, spend_limit_error), "rate_limited", 8, 1),
        ("openai", build_error_response(409, "conflict"), "http_status", 1, 3),
        ("openai", refusal, "refusal", 1, 1),
        ("anthropic", build_anthropic_response("", "refusal"), "refusal", 1, 1),
        ("openai", build_openai_response_with_usage(r#"{"code": "whole"}"#, "length", 1, 1), "truncated", 1, 1),
        ("anthropic", build_anthropic_response("{", "max_tokens"), "truncated", 1, 1),
    ];
    for (provider, response, code, expected_exit_code, expected_request_count) in cases {
        let server = MockServer::start(move |_| response.clone());
        let run = create_model_test_dir(
            &server,
            &build_prompt_flow(&format!("{provider}/m"), "retry: { times: 2, backoff: 1ms }"),
        )
        .run_flow(&[]);
        assert_eq!(
            (run.expect_error().0, run.code, server.requests().len()),
            (code, expected_exit_code, expected_request_count),
            "{run:?}"
        );
        assert_eq!(run.summary["error"]["terminal_reason"], "model_failed");
    }
}

#[test]
fn a_retry_after_past_the_deadline_fails_immediately_and_reports_the_retry_time() {
    for (extra_fields, arguments) in [("", &["--max-time", "1m"][..]), ("timeout: 30s", &[])] {
        let server = MockServer::start(|_| build_response(429, &[("retry-after", "10800")], "{}"));
        let run = create_model_test_dir(&server, &build_prompt_flow("openai/m", extra_fields)).run_flow(arguments);
        run.assert_failed("rate_limited", "3h 0m (until 20");
        assert_eq!((run.code, server.requests().len()), (8, 1));
    }
}

#[test]
fn a_short_retry_after_delays_the_retry() {
    let first_request_at = std::sync::OnceLock::new();
    let server = MockServer::start(move |request| {
        match (request.index, first_request_at.get_or_init(std::time::Instant::now).elapsed()) {
            (0, _) => build_response(429, &[("retry-after-ms", "300")], "{}"),
            (_, waited) => {
                build_openai_response(&json!({"code": format!("waited: {}", waited.as_millis() >= 295)}).to_string())
            }
        }
    });
    let run = create_model_test_dir(&server, &build_prompt_flow("openai/m", "retry: { times: 1, backoff: 1ms }"))
        .run_flow(&[]);
    assert_eq!(run.expect_output()["code"], "waited: true");
}

#[test]
fn a_five_megabyte_response_reaches_the_next_script_unchanged() {
    let text = "é🌊 \"quoted\" $HOME ${{ x }} \\n \0 \r\n".repeat(150_000);
    assert!(text.len() > 5_000_000);
    let sent = text.clone();
    let server = MockServer::start(move |_| build_openai_response(&sent));
    let test_dir = create_model_test_dir(
        &server,
        "steps:
  - { id: p, use: prompt, with: { model: openai/m, prompt: Go on. } }
  - { id: s, use: script, with: { shell: cat > got, stdin: '${{ steps.p.output.text }}' } }",
    );
    test_dir.run_flow(&[]).expect_output();
    assert!(test_dir.read("got") == text);
}

#[test]
fn weir_toml_adds_a_provider_with_its_price() {
    let server = MockServer::start(|_| build_openai_response_with_usage(r#"{"code": "abc"}"#, "stop", 1_000_000, 3));
    let config = format!(
        "[providers.lab]\nbase_url = '{}/api/'\napi_key_env = 'LAB_KEY'\nmax_tokens_field = 'n_predict'\n\
         [prices]\n'lab/*' = {{ input = 0.1, output = 0.2 }}\n",
        server.url
    );
    let test_dir = TestDir::with_flow(&build_prompt_flow("lab/org/model", "")).with_file("weir.toml", &config);
    test_dir.run_flow(&[]).assert_failed("no_provider", "LAB_KEY");
    assert_eq!(test_dir.with_env("LAB_KEY", "k").run_flow(&[]).spend(), (1_000_000, 3, "0.1000006"));
    let request = &server.requests()[0];
    assert_eq!(request.uri.path(), "/api/chat/completions");
    assert_eq!(
        (&request.parse_json()["model"], &request.parse_json()["n_predict"]),
        (&json!("org/model"), &json!(32_000))
    );
}

#[test]
fn a_misspelled_provider_gets_a_suggestion() {
    let run = TestDir::with_flow(&build_prompt_flow("antropic/m", "")).run_flow(&[]);
    run.assert_failed("no_provider", "`anthropic`");
    assert_eq!(run.code, 6);
}

#[test]
fn reasoning_is_not_the_answer_and_an_empty_or_ambiguous_response_is_invalid() {
    let cases = [
        ("<think>{\"code\": \"draft\"}</think>\n{\"code\": \"final\"}", None),
        ("Maybe {\"code\": \"draft\"}.\n</think>\n```json\n{\"code\": \"final\"}\n```", None),
        ("<think>{\"code\": \"draft\"}", Some("no answer")),
        (" \n", Some("no answer")),
        ("First {\"code\": \"draft\"}, then {\"code\": \"final\"}", Some("ambiguous")),
    ];
    for (text, expected_message) in cases {
        let server = MockServer::start(move |_| build_openai_response(text));
        let run = create_model_test_dir(&server, &build_prompt_flow("openai/m", "retry: 0")).run_flow(&[]);
        match expected_message {
            Some(expected_message) => run.assert_failed("invalid_reply", expected_message),
            None => assert_eq!(run.expect_output(), json!({"code": "final"})),
        }
    }
}

#[test]
fn a_rejected_default_is_replaced_but_the_steps_own_limit_is_not() {
    let server = MockServer::start(|request| {
        let body = request.parse_json();
        let error = if body.get("max_tokens").is_some() {
            json!({"param": "max_tokens", "code": "unsupported_parameter"})
        } else if body.get("stream").is_some() {
            json!({"message": "unknown field: stream_options"})
        } else if body["max_completion_tokens"].as_u64().unwrap() > 16_384 {
            json!({"message": format!("{} tokens exceed the model's limit", body["max_completion_tokens"])})
        } else {
            return build_openai_response(r#"{"code": "abc"}"#);
        };
        build_json_response(400, json!({"error": error}))
    });
    let test_dir = create_model_test_dir(&server, &build_prompt_flow("openai/m", "retry: 0"));
    assert_eq!((test_dir.run_flow(&[]).spend(), server.request_count()), ((10, 5, "0"), 4));
    assert_eq!(server.requests()[3].parse_json()["max_completion_tokens"], 4_096);
    test_dir.replace_text("flow.yaml", "system:", "max_tokens: 32000, system:");
    test_dir.run_flow(&[]).assert_failed("http_status", "32000 tokens exceed");
}

#[test]
fn a_limit_that_equals_the_first_contracts_default_is_sent() {
    let server = MockServer::start(|_| build_openai_response("Hello"));
    let flow = "steps: [{ id: p, use: prompt, with: { model: openai/m, prompt: Go., max_tokens: 4096 } }]";
    create_model_test_dir(&server, flow).run_flow(&[]).expect_output();
    assert_eq!(server.requests()[0].parse_json()["max_tokens"], 4_096);
}

#[test]
fn an_overload_delays_the_retry_by_more_than_the_default_backoff() {
    let server = MockServer::start(|_| build_response(529, &[], "{}"));
    let run = create_model_test_dir(&server, &build_prompt_flow("anthropic/m", "")).run_flow(&["--max-time", "9s"]);
    run.assert_failed("http_status", "`weir resume` in 10");
}

#[test]
fn effort_and_temperature_are_sent_in_each_providers_fields() {
    let cases = [
        ("openai", "high", "/reasoning_effort", json!("high"), "/temperature"),
        ("anthropic", "max", "/output_config/effort", json!("max"), "/temperature"),
        ("anthropic", "none", "/thinking/type", json!("disabled"), "/temperature"),
        ("ollama", "none", "/think", json!(false), "/options/temperature"),
    ];
    for (provider, effort, effort_pointer, expected_effort, temperature_pointer) in cases {
        let server = MockServer::start(|_| build_response(404, &[], ""));
        let flow = build_prompt_flow(&format!("{provider}/m, effort: {effort}, temperature: 0.5"), "");
        let test_dir = create_model_test_dir(&server, &flow).with_env("OLLAMA_BASE_URL", &server.url);
        test_dir.run_flow(&[]).assert_failed("http_status", "404");
        let body = server.requests()[0].parse_json();
        assert_eq!(
            (body.pointer(effort_pointer), body.pointer(temperature_pointer)),
            (Some(&expected_effort), Some(&json!(0.5))),
            "{body}"
        );
    }
}
