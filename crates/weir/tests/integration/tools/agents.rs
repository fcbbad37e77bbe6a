//! The `agent` tool. `claude` and `codex` are mock shell scripts that print the documented events of the real CLIs.

use serde_json::{Value, json};

use crate::support::{TestDir, wait_until, weir_binary};

/// Creates a flow with one agent step, and a mock `cli` that prints `events` and then runs the shell code `epilogue`.
fn create_agent_test_dir(cli: &str, with: Value, fields: &str, events: &[Value], epilogue: &str) -> TestDir {
    let flow = format!("steps: [{{ id: a, use: agent, with: {with}, {fields} }}]\noutput: ${{{{ steps.a.output }}}}");
    let lines: String = events.iter().map(|event| format!("{event}\n")).collect();
    let program = format!(
        "printf '%s\\n' \"$@\" > arguments; env > environment; cat > prompt; echo not JSON; cat events\n{epilogue}"
    );
    TestDir::with_flow(&flow).with_file("events", &lines).with_script(&format!("bin/{cli}"), &program)
}

/// Builds the events of one `claude` turn, which report the same usage four times.
fn build_turn_events(id: &str, text: &str, tokens_in: u64, tokens_out: u64) -> Vec<Value> {
    let usage = json!({"input_tokens": tokens_in, "output_tokens": 1});
    let build_message =
        |content| json!({"id": id, "model": "claude-haiku-4-5-20251001", "usage": usage, "content": content});
    let build_stream_event = |event| json!({"type": "stream_event", "event": event});
    let (start, last) = text.split_at(text.len() / 2);
    let build_delta = |text| {
        build_stream_event(json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}))
    };
    vec![
        build_stream_event(json!({"type": "message_start", "message": build_message(json!([]))})),
        build_delta(start),
        build_delta(last),
        json!({"type": "assistant", "message": build_message(json!([{"type": "text", "text": text}]))}),
        json!({"type": "assistant", "message": build_message(json!([{"type": "tool_use", "name": "Read", "input": {"file_path": "a.rs"}}]))}),
        build_stream_event(json!({"type": "message_delta", "usage": {"output_tokens": tokens_out}})),
    ]
}

fn build_result_event(fields: Value) -> Value {
    let mut result = json!({"type": "result", "subtype": "success", "is_error": false, "result": "Done."});
    result.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    result
}

fn read_cli_option(test_dir: &TestDir, name: &str) -> Option<String> {
    test_dir.read("arguments").lines().skip_while(|argument| *argument != name).nth(1).map(str::to_owned)
}

#[test]
fn claude_receives_its_tool_names_and_no_api_key() {
    let usage = json!({"input_tokens": 200, "cache_read_input_tokens": 100, "output_tokens": 30});
    let last =
        build_result_event(json!({"structured_output": {"value": [1, 2]}, "usage": usage, "total_cost_usd": 0.0123}));
    let events =
        [build_turn_events("m1", "Looking.", 100, 10), build_turn_events("m2", "Done.", 200, 20), vec![last]].concat();
    let with =
        json!({"prompt": "Count.", "tools": ["Read", "Bash(git log:*)"], "max_cost": 2, "schema": {"type": "array"}});
    let test_dir = create_agent_test_dir("claude", with, "", &events, "")
        .with_env("ANTHROPIC_API_KEY", "k")
        .with_env("CLAUDE_X", "1")
        .with_env("OTHER", "1");
    let run = test_dir.run_flow(&[]);
    assert_eq!(run.expect_output(), json!({"text": "Done.", "data": [1, 2]}));
    assert_eq!(run.spend(), (300, 30, "0.0123"));
    let options =
        ["--tools", "--allowedTools", "--max-budget-usd"].map(|name| read_cli_option(&test_dir, name).unwrap());
    assert_eq!(options, ["Read,Bash", "Read,Bash(git log:*)", "2"]);
    assert!(!test_dir.read("arguments").contains("dangerously"));
    assert_eq!(test_dir.read_json("prompt")["message"]["content"], "Count.");
    let inherited =
        ["ANTHROPIC_API_KEY=", "OTHER=", "CLAUDE_X="].map(|name| test_dir.read("environment").contains(name));
    assert_eq!(inherited, [false, false, true]);
}

#[test]
fn progress_is_streamed_and_turns_are_counted_once_when_the_agent_crashes() {
    let events = [build_turn_events("m1", "Looking.", 1_000, 10), build_turn_events("m2", "More.", 2_000, 20)].concat();
    let epilogue = "touch printed; until test -e seen; do sleep 0.02; done; echo crashed >&2; exit 9";
    let test_dir = create_agent_test_dir("claude", json!({"prompt": "Go."}), "", &events, epilogue);
    let running = test_dir.spawn_weir(&["run", "flow.yaml", "--format", "json"]);
    wait_until("the agent starts", || test_dir.join("printed").exists());
    wait_until("progress is logged", || test_dir.run_weir(&["logs"]).stdout.contains("Read a.rs"));
    test_dir.write("seen", "");
    let run = running.wait_for_summary();
    run.assert_failed("agent_error", "exited with code 9: crashed");
    assert_eq!(run.spend(), (3_000, 30, "0.00315"));
}

#[test]
fn is_error_fails_the_step_regardless_of_the_exit_code() {
    let cases = [
        (json!({"is_error": true, "result": "It broke."}), "agent_error", 1),
        (json!({"is_error": true, "api_error_status": 401}), "authentication", 3),
        (json!({"is_error": true, "result": "Not logged in · Please run /login"}), "authentication", 3),
        (json!({"is_error": true, "api_error_status": 429}), "rate_limited", 8),
        (json!({"subtype": "error_max_budget_usd"}), "budget_exceeded", 1),
        (json!({"result": "No JSON here."}), "invalid_reply", 4),
    ];
    for (fields, code, expected_exit_code) in cases {
        let run = create_agent_test_dir(
            "claude",
            json!({"prompt": "Go."}),
            "returns: { n: number }",
            &[build_result_event(fields)],
            "",
        )
        .run_flow(&[]);
        assert_eq!((run.expect_error().0, run.code), (code, expected_exit_code), "{run:?}");
    }
}

#[test]
fn an_agent_that_exceeds_a_budget_is_stopped() {
    let events = build_turn_events("m1", "Looking.", 1_000_000, 10);
    let cases =
        [(json!({"prompt": "Go.", "max_cost": 0.5}), &[][..]), (json!({"prompt": "Go."}), &["--max-cost", "0.5"])];
    for (with, arguments) in cases.into_iter().chain([(json!({"prompt": "Go."}), &["--max-tokens", "5000"][..])]) {
        let run = create_agent_test_dir("claude", with, "timeout: 20s", &events, "sleep 60").run_flow(arguments);
        assert_eq!((run.expect_error().0, run.spend().0), ("budget_exceeded", 1_000_000), "{run:?}");
    }
}

#[test]
fn the_transcript_is_stored_and_redacted() {
    let events = [
        build_turn_events("m1", "open-sesame-1234", 1, 1),
        vec![build_result_event(json!({"marker": "only-in-the-transcript"}))],
    ]
    .concat();
    let with = json!({"prompt": "Go.", "env": {"T": "${{ secret:TOKEN }}"}});
    let test_dir = create_agent_test_dir("claude", with, "", &events, "").with_env("TOKEN", "open-sesame-1234");
    test_dir.run_flow(&[]).expect_output();
    assert!(test_dir.read("environment").contains("T=open-sesame-1234"));
    assert!(
        test_dir.state_directory_contains("only-in-the-transcript")
            && !test_dir.state_directory_contains("open-ses")
            && !test_dir.state_directory_contains("ame-1234")
    );
}

#[test]
fn codex_is_read_only_unless_a_tool_writes() {
    let events = [
        json!({"type": "error", "message": "Reconnecting... 1/5"}),
        json!({"type": "item.completed", "item": {"type": "agent_message", "text": "{\"n\": 3}"}}),
        json!({"type": "turn.completed", "usage": {"input_tokens": 800, "cached_input_tokens": 500, "output_tokens": 100}}),
    ];
    for (tools, sandbox) in [(["Read"], "read-only"), (["Edit"], "workspace-write")] {
        let with = json!({"prompt": "Count.", "cli": "codex", "model": "m", "tools": tools});
        let epilogue = "while test \"$1\" != --output-schema; do shift; done; cp \"$2\" schema";
        let test_dir = create_agent_test_dir("codex", with, "returns: { n: integer }", &events, epilogue)
            .with_file("weir.toml", "[prices]\n'openai/m' = { input = 1.25, output = 10 }")
            .with_env("OPENAI_API_KEY", "k");
        let run = test_dir.run_flow(&[]);
        assert_eq!((&run.expect_output()["data"], run.spend()), (&json!({"n": 3}), (800, 100, "0.002")));
        assert_eq!(read_cli_option(&test_dir, "--sandbox").unwrap(), sandbox);
        assert!(
            test_dir.read("schema").contains("\"additionalProperties\":false")
                && !test_dir.read("environment").contains("OPENAI")
        );
    }
    let failed = [json!({"type": "turn.failed", "error": {"message": "401 Unauthorized"}})];
    let test_dir = create_agent_test_dir("codex", json!({"prompt": "Go.", "cli": "codex"}), "", &failed, "exit 1");
    test_dir.run_flow(&[]).assert_failed("authentication", "401");
}

#[test]
fn a_missing_agent_cli_fails_with_no_provider() {
    let test_dir = TestDir::with_flow("steps: [{ id: a, use: agent, with: { prompt: Go. } }]");
    let empty_path = test_dir.join("empty").display().to_string();
    let run = test_dir.with_env("PATH", &empty_path).run_flow(&[]);
    assert_eq!((run.expect_error().0, run.code), ("no_provider", 6));
}

#[test]
fn codex_does_not_start_under_a_cost_limit() {
    let cases = [(json!(1), &[][..], "type_mismatch"), (Value::Null, &["--max-cost", "1"], "unpriced_model")];
    for (max_cost, arguments, expected_code) in cases {
        let mut with = json!({"prompt": "Go.", "cli": "codex", "model": "priced", "max_cost": max_cost});
        with.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let test_dir = create_agent_test_dir("codex", with, "", &[], "")
            .with_file("weir.toml", "[prices]\n'openai/priced' = { input = 1, output = 1 }");
        test_dir.run_flow(arguments).assert_failed(expected_code, "cannot be stopped");
        assert!(!test_dir.join("arguments").exists());
    }
}

/// Returns shell code that reports a cost of `dollars` once the journal has the estimate.
fn build_cost_epilogue(dollars: f64) -> String {
    let result = build_result_event(json!({"total_cost_usd": dollars}));
    format!("until '{}' logs | grep -q spent; do sleep 0.05; done; echo '{result}'", weir_binary())
}

#[test]
fn the_reported_cost_replaces_a_higher_estimate() {
    let events = build_turn_events("m1", "Done.", 100_000, 10);
    let test_dir =
        create_agent_test_dir("claude", json!({"prompt": "Go."}), "timeout: 1m", &events, &build_cost_epilogue(0.0001));
    let run = test_dir.run_flow(&[]);
    assert_eq!(run.spend(), (100_000, 10, "0.0001"));
    assert!(test_dir.run_ok(&["logs"]).stdout.contains("less than estimated"));
    test_dir.run_ok(&["verify", run.run_id()]);
}

#[test]
fn a_result_without_usage_refunds_nothing() {
    let events = build_turn_events("m1", "Done.", 100_000, 10);
    let test_dir =
        create_agent_test_dir("claude", json!({"prompt": "Go."}), "timeout: 1m", &events, &build_cost_epilogue(0.0));
    assert_ne!(test_dir.run_flow(&[]).spend().2, "0");
    assert!(!test_dir.run_ok(&["logs"]).stdout.contains("less than estimated"));
}

#[test]
fn a_read_only_agent_cannot_select_its_program() {
    for name in ["PATH", "LD_PRELOAD", "NODE_OPTIONS"] {
        let with = json!({"prompt": "Go.", "env": {name: "bin"}});
        let test_dir = create_agent_test_dir("claude", with, "", &[], "");
        test_dir.assert_fails(&["run", "flow.yaml"], 1, &format!("`env.{name}` could make"));
        assert!(!test_dir.join("arguments").exists(), "{name}");
    }
}

#[test]
fn a_model_without_a_price_is_not_stopped_on_an_overestimate() {
    let usage = json!({"input_tokens": 100_000, "output_tokens": 1});
    let message = json!({"id": "m1", "model": "claude-opus-99", "usage": usage, "content": []});
    let epilogue = build_cost_epilogue(0.02);
    let events = [json!({"type": "assistant", "message": message})];
    let run =
        create_agent_test_dir("claude", json!({"prompt": "Go.", "max_cost": 0.05}), "timeout: 1m", &events, &epilogue)
            .with_file("weir.toml", "[prices]\n'anthropic/claude-opus-98' = { input = 0.1, output = 0.5 }")
            .run_flow(&["--max-cost", "0.05"]);
    assert_eq!((&run.expect_output()["text"], run.spend().2), (&json!("Done."), "0.02"));
}

#[test]
fn loading_settings_makes_a_step_host_write() {
    for (load_settings, is_read_only) in
        [(json!(false), true), (json!(true), false), (json!("${{ inputs.load }}"), false)]
    {
        let with = json!({"prompt": "Go.", "load_settings": load_settings});
        let test_dir =
            TestDir::with_flow(&format!("inputs: {{ load: boolean }}\nsteps: [{{ id: a, use: agent, with: {with} }}]"));
        let effects = test_dir.run_json(&["inspect", "flow.yaml"], 0)["effects"].to_string();
        assert_eq!(!effects.contains("host:write"), is_read_only, "{with}");
    }
}

#[test]
fn claude_inherits_the_proxy_and_aws_credentials_only_for_bedrock() {
    for (use_bedrock, expects_aws) in [("", false), ("1", true)] {
        let test_dir =
            create_agent_test_dir("claude", json!({"prompt": "Go."}), "", &[build_result_event(json!({}))], "")
                .with_env("CLAUDE_CODE_USE_BEDROCK", use_bedrock)
                .with_env("AWS_PROFILE", "test")
                .with_env("HTTPS_PROXY", "http://127.0.0.1:1");
        test_dir.run_flow(&[]).expect_output();
        let inherited = ["AWS_PROFILE=", "HTTPS_PROXY="].map(|name| test_dir.read("environment").contains(name));
        assert_eq!(inherited, [expects_aws, true]);
    }
}

#[test]
fn a_response_with_two_different_answers_is_rejected() {
    let result = build_result_event(json!({"result": r#"Perhaps {"safe": true}. No: {"safe": false}"#}));
    create_agent_test_dir("claude", json!({"prompt": "Go."}), "returns: { safe: boolean }", &[result], "")
        .run_flow(&[])
        .assert_failed("invalid_reply", "ambiguous");
}

#[test]
fn a_release_of_claude_that_interprets_the_prompt_is_terminated() {
    let init = json!({"type": "system", "subtype": "init", "model": "m", "claude_code_version": "2.1.99"});
    create_agent_test_dir("claude", json!({"prompt": "Go."}), "timeout: 1m", &[init], "exec sleep 600")
        .run_flow(&[])
        .assert_failed("no_provider", "2.1.248 or later");
}
