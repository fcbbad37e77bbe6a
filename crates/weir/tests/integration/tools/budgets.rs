//! Token, cost and time budgets.

use std::time::Duration;

use super::models::{build_openai_response, build_openai_response_with_usage, create_model_test_dir};
use crate::support::{MockRequest, MockServer, TestDir, wait_until};

/// Starts a mock model that always returns `max_tokens` output tokens.
fn start_max_output_model() -> MockServer {
    MockServer::start(|request: &MockRequest| {
        std::thread::sleep(Duration::from_millis(50));
        let max_tokens = request.parse_json()["max_tokens"].as_u64().unwrap();
        build_openai_response_with_usage("words", if max_tokens < 1_000 { "length" } else { "stop" }, 10, max_tokens)
    })
}

fn count_served_tokens(server: &MockServer) -> u64 {
    server.requests().iter().map(|request| 10 + request.parse_json()["max_tokens"].as_u64().unwrap()).sum()
}

const TEN_PROMPTS_FLOW: &str = "steps:
  - { id: p, use: prompt, foreach: '${{ range(10) }}', concurrency: 10, with: { model: openai/m, prompt: Go., max_tokens: 1000 } }";

/// One dollar per 1,000 tokens.
const PRICE_CONFIG: &str = "[prices]\n'openai/m' = { input = 1000, output = 1000 }\n";

#[test]
fn ten_parallel_prompts_cannot_exceed_their_shared_budget() {
    for limit_options in [["--max-tokens", "3500"], ["--max-cost", "3.5"]] {
        let server = start_max_output_model();
        let run = create_model_test_dir(&server, TEN_PROMPTS_FLOW)
            .with_file("weir.toml", PRICE_CONFIG)
            .run_flow(&limit_options);
        assert_eq!(run.summary["error"]["terminal_reason"], "budget_exceeded", "{run:?}");
        assert!(
            (3_000..=3_500).contains(&count_served_tokens(&server)),
            "{limit_options:?}: {}",
            count_served_tokens(&server)
        );
        assert_eq!(run.spend().0 + run.spend().1, count_served_tokens(&server));
    }
}

#[test]
fn prompts_within_the_budget_when_run_sequentially_are_not_rejected() {
    let server = MockServer::start(|_| build_openai_response("short"));
    let run = create_model_test_dir(&server, TEN_PROMPTS_FLOW).run_flow(&["--max-tokens", "2500"]);
    run.expect_output();
    assert_eq!(run.spend(), (100, 50, "0"));
}

#[test]
fn spend_persists_across_a_wait_or_a_failure() {
    let prompt =
        |id| format!("{{ id: {id}, use: prompt, with: {{ model: openai/m, prompt: Go., max_tokens: 1000 }} }}");
    let wait = "{ id: between, use: approve, with: { message: More? } }";
    let failure = "{ id: between, use: script, with: { shell: 'test -e tried || { touch tried; exit 1; }' } }";
    for (between, command, flags) in [(wait, "answer", &["--yes"][..]), (failure, "resume", &[])] {
        let server = start_max_output_model();
        let test_dir = create_model_test_dir(
            &server,
            &format!("steps:\n  - sequence: [{}, {between}, {}]", prompt("a"), prompt("b")),
        );
        let first = test_dir.run_flow(&["--max-tokens", "1500"]);
        let second = test_dir.run_for_summary(&[&[command, first.run_id()], flags].concat());
        assert_eq!(second.summary["error"]["terminal_reason"], "budget_exceeded", "{second:?}");
        assert!(count_served_tokens(&server) <= 1_500);
    }
}

#[test]
fn a_call_that_was_in_flight_at_a_crash_still_counts() {
    let server = MockServer::start(|request| {
        std::thread::sleep(Duration::from_millis(if request.index == 0 { 1_000 } else { 0 }));
        build_openai_response_with_usage("words", "length", 10, request.parse_json()["max_tokens"].as_u64().unwrap())
    });
    let test_dir = create_model_test_dir(
        &server,
        "steps: [{ id: p, use: prompt, with: { model: openai/m, prompt: Go., max_tokens: 1000 } }]",
    );
    let mut running = test_dir.spawn_weir(&["run", "flow.yaml", "--max-tokens", "1500"]);
    wait_until("the request arrives", || !server.requests().is_empty());
    running.kill();
    test_dir.run_for_summary(&["resume"]);
    assert!(count_served_tokens(&server) <= 1_500, "{}", count_served_tokens(&server));
}

#[test]
fn an_unpriced_model_is_rejected_only_under_a_cost_limit() {
    let server = MockServer::start(|_| build_openai_response("hello"));
    let test_dir = create_model_test_dir(&server, TEN_PROMPTS_FLOW);
    test_dir.run_flow(&["--max-cost", "5"]).assert_failed("unpriced_model", "openai/m");
    assert!(server.requests().is_empty());
    assert_eq!(test_dir.run_flow(&[]).summary["spend"]["dollars_unmetered"], true);
}

#[test]
fn a_negative_price_is_rejected() {
    let run = TestDir::with_flow(TEN_PROMPTS_FLOW)
        .with_file("weir.toml", PRICE_CONFIG.replace("output = ", "output = -"))
        .run_flow(&["--max-cost", "5"]);
    assert!(run.code == 2 && run.stderr.contains("a price cannot be negative"), "{run:?}");
}

#[test]
fn max_time_counts_running_time_but_not_sleep() {
    let slow = TestDir::with_flow("steps: [{ id: s, use: script, with: { run: [sleep, 30] } }]")
        .run_flow(&["--max-time", "200ms"]);
    assert_eq!(slow.summary["error"]["terminal_reason"], "budget_exceeded", "{slow:?}");
    TestDir::with_flow("steps: [{ id: s, use: sleep, with: { for: 1200ms } }]")
        .run_flow(&["--max-time", "1s"])
        .expect_output();
}

#[test]
fn reuse_applies_only_to_unchanged_idempotent_steps() {
    let server = MockServer::start(|request| build_openai_response(&format!("reply {}", request.index)));
    let test_dir = create_model_test_dir(
        &server,
        "inputs: { topic: string }
steps:
  - { id: fixed, use: prompt, with: { model: openai/m, prompt: Same. } }
  - { id: varied, use: prompt, needs: [fixed], with: { model: openai/m, prompt: '${{ inputs.topic }}' } }
  - { id: effect, use: script, with: { shell: echo x >> effects } }
output: ['${{ steps.fixed.output.text }}', '${{ steps.varied.output.text }}']",
    );
    let first = test_dir.run_flow(&["tides"]);
    let second = test_dir.run_flow(&["locks", "--reuse", first.run_id()]);
    assert_eq!(second.expect_output(), serde_json::json!(["reply 0", "reply 2"]));
    assert_eq!((second.spend(), test_dir.read("effects").as_str()), ((10, 5, "0"), "x\nx\n"));
}

#[test]
fn inspect_reports_the_worst_case_cost() {
    let flow = "steps: [{ id: p, use: prompt, retry: 1, with: { model: openai/m, prompt: Go., max_tokens: 1000 } }]";
    let output = TestDir::with_flow(flow).with_file("weir.toml", PRICE_CONFIG).run_weir(&["inspect", "flow.yaml"]);
    assert!(output.stdout.contains("$2.1"), "{output:?}");
}

#[test]
fn a_current_model_has_a_list_price_and_its_run_stores_no_other() {
    let server = MockServer::start(|_| build_openai_response("hello"));
    let flow = "steps: [{ id: p, use: prompt, with: { model: openai/gpt-6.2-sol-2026-12-01, prompt: Go. } }]";
    let test_dir = create_model_test_dir(&server, flow);
    let run = test_dir.run_flow(&["--max-cost", "5"]);
    assert_eq!(run.spend(), (10, 5, "0.00007"), "{run:?}");
    assert_eq!(server.requests()[0].parse_json()["max_tokens"], 32_000);
    assert!(test_dir.state_directory_contains("above_tokens") && !test_dir.state_directory_contains("anthropic/"));
    test_dir.run_ok(&["verify", run.run_id()]);
}

#[test]
fn the_default_output_limit_leaves_half_of_a_budget_for_a_retry() {
    let flow = "steps: [{ id: p, use: prompt, foreach: [1, 2, 3], with: { model: openai/m, prompt: Go. } }]";
    let cases = [
        (["--max-tokens", "5000"], 4_096..=4_096),
        (["--max-tokens", "30000"], 14_000..=15_000),
        (["--max-cost", "30"], 14_000..=15_000),
        (["--max-tokens", "100000"], 32_000..=32_000),
    ];
    for (limit_options, expected_limits) in cases {
        let server = MockServer::start(|_| build_openai_response("short"));
        let test_dir = create_model_test_dir(&server, flow).with_file("weir.toml", PRICE_CONFIG);
        let run = test_dir.run_flow(&limit_options);
        run.expect_output();
        for request in server.requests() {
            let limit = request.parse_json()["max_tokens"].as_u64().unwrap();
            assert!(expected_limits.contains(&limit), "{limit_options:?}: {limit}");
        }
        test_dir.run_ok(&["verify", run.run_id()]);
    }

    // A truncated body is charged the whole reservation.
    let server = MockServer::start(|request| match request.index {
        0 => crate::support::build_response(200, &[], "{"),
        _ => build_openai_response("short"),
    });
    let flow = "steps: [{ id: p, use: prompt, with: { model: openai/m, prompt: Go. } }]";
    let run = create_model_test_dir(&server, flow).run_flow(&["--max-tokens", "20000"]);
    assert_eq!(run.expect_output(), serde_json::Value::Null);
    assert!(run.spend().1 > 9_000 && server.request_count() == 2, "{run:?}");
}
