//! `weir test`.

use serde_json::{Value, json};

use crate::support::{CommandOutput, MockServer, TestDir, TestRegistry, build_response};

/// Runs `weir test`. Each case is a fixture and a substring of its expected problem, which is empty if the fixture must
/// pass.
#[track_caller]
fn assert_fixture_results(test_dir: &TestDir, cases: &[(Value, &str)]) {
    for (index, (fixture, _)) in cases.iter().enumerate() {
        test_dir.write(&format!("test/fixtures/{index:02}.json"), fixture.to_string());
    }
    let report = test_dir.run_json(&["test"], i32::from(cases.iter().any(|(_, problem)| !problem.is_empty())));
    for (index, (fixture, problem)) in cases.iter().enumerate() {
        let problems: Vec<_> =
            report["fixtures"][index]["problems"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        assert!(
            problems.is_empty() == problem.is_empty() && problems.join("\n").contains(problem),
            "{fixture}\n{problems:#?}"
        );
    }
}

#[test]
fn models_and_agents_are_never_called() {
    let provider = MockServer::start(|_| build_response(404, &[], ""));
    let test_dir = TestDir::with_flow(
        r#"
steps:
  - id: rate
    use: prompt
    with: { model: openai/any, prompt: Rate it. }
    returns: { score: { type: integer, minimum: 3, maximum: 5 }, tags: { type: array, items: { enum: [a, b] } } }
  - { id: work, use: agent, with: { prompt: Work. }, artifact: work.md }
output: { rating: "${{ steps.rate.output.data }}" }
"#,
    );
    let test_dir = test_dir.with_env("OPENAI_BASE_URL", &provider.url).with_env("OPENAI_API_KEY", "key");
    test_dir.write_executable("bin/claude", "#!/bin/sh\ntouch called");
    let rating = |score| json!({"rating": {"score": score, "tags": ["a"]}});
    assert_fixture_results(
        &test_dir,
        &[
            (json!({"input": {}, "expectedArtifacts": ["work.md"], "output": rating(3)}), ""),
            (json!({"mocks": {"rate": {"text": r#"{"score": 4, "tags": ["a"]}"#}}, "output": rating(4)}), ""),
            (json!({"mocks": {"work": {"text": "Done."}}, "artifacts": {"work.md": "Done."}}), ""),
            (json!({"output": rating(5)}), "-    \"score\": 5,\n+    \"score\": 3,"),
            (json!({"output": null}), "the output differs"),
            (json!({"artifacts": {"work.md": "Done."}}), "-Done."),
            (json!({"expectedArtifacts": ["report.md"]}), "no artifact `report.md`"),
            (json!({"mocks": {"rate": {"data": {"score": 9, "tags": []}}}}), "`data.score`"),
            (json!({"mocks": {"rate": {"score": 4}}}), "has no `score`; it has `text`, `data`"),
            (json!({"mocks": {"work": {"text": 1}}}), "`text`"),
            (json!({"mocks": {"work": "real"}}), "an object"),
            (json!({"mocks": {"rat": {}}}), "did you mean `rate`?"),
            (json!({"mock": {}}), "unknown field `mock`"),
            (json!({"input": {"extra": 1}}), "no such input"),
        ],
    );
    assert_eq!(provider.request_count(), 0);
    assert!(!test_dir.join("called").exists() && !test_dir.join(".weir").exists());
}

#[test]
fn timers_use_a_virtual_clock_and_answers_are_scripted() {
    let test_dir = TestDir::with_flow(
        r#"
steps:
  - sequence:
      - { id: delay, use: sleep, with: { for: 30d } }
      - { id: ok, use: approve, timeout: 7d, with: { message: Go? } }
      - { id: form, use: ask, with: { questions: [{ id: size, label: Size, kind: select, options: [s, m] }] } }
output: ${{ steps.form.output.size }}
"#,
    );
    assert_fixture_results(
        &test_dir,
        &[
            (json!({"answers": {"ok": true, "form": {"size": "m"}}, "output": "m"}), ""),
            (json!({"answers": {"ok": false}, "error": {"step": "ok", "terminal_reason": "human_rejected"}}), ""),
            (json!({"error": {"terminal_reason": "human_timeout"}}), ""),
            (json!({"error": {"code": "rejected"}}), "+  \"code\": \"timeout\""),
            (json!({"answers": {"ok": false}}), "the run failed at `ok`"),
            (json!({"answers": {"ok": true}}), "`form` requires an answer"),
            (json!({"answers": {"ok": true, "form": {"size": "xl"}}}), "the answer for `form` is invalid"),
            (json!({"answers": {"delay": true}}), "not an `approve` or an `ask`"),
        ],
    );
}

#[test]
fn mocks_apply_to_items_iterations_attempts_and_sub_flows() {
    let test_dir = TestDir::with_flow(
        r#"
steps:
  - { id: each, use: script, foreach: [a, b], with: { run: [printf, "${{ item }}"] } }
  - id: poll
    repeat: [{ id: look, use: script, retry: { times: 1, backoff: 1h }, with: { run: [printf, done] } }]
    until: ${{ steps.look.output.stdout == 'done' }}
    max: 5
  - { id: child, use: ./child.yaml }
output: "${{ join(map(steps.each.output, it => it.stdout), '') }} ${{ length(rounds.look) }} ${{ steps.child.output.word }}"
"#,
    );
    test_dir.write("child.yaml", "name: child\nsteps: [{ id: inner, use: script, with: { run: [printf, real] } }]\noutput: { word: '${{ steps.inner.output.stdout }}' }");
    let mock_stdout = |text| json!({"stdout": text});
    let case = |mocks: Value, output: &str| (json!({"mocks": mocks, "output": output}), "");
    assert_fixture_results(
        &test_dir,
        &[
            case(json!({}), "ab 1 real"),
            case(json!({"each": mock_stdout("x"), "each[1]": mock_stdout("y")}), "xy 1 real"),
            case(json!({"each": [mock_stdout("1"), mock_stdout("2")]}), "12 1 real"),
            case(json!({"look": [mock_stdout("no"), mock_stdout("no"), mock_stdout("done")]}), "ab 3 real"),
            case(json!({"poll.1.look": mock_stdout("no")}), "ab 2 real"),
            case(json!({"look": [{"$error": "flaky"}, mock_stdout("done")]}), "ab 1 real"),
            case(json!({"child": {"word": "whole"}}), "ab 1 whole"),
            case(json!({"child/inner": mock_stdout("part")}), "ab 1 part"),
            (json!({"mocks": {"look": {"exit_code": 3}}, "error": {"step": "poll.1.look", "exit_code": 3}}), ""),
            (json!({"mocks": {"each": [mock_stdout("1")]}}), "no entry for `each[1]`"),
            (json!({"mocks": {"child": {"word": 1}}}), "the mock for `child` is invalid"),
        ],
    );
}

#[test]
fn a_server_is_called_only_if_its_mock_is_real() {
    let test_dir = TestDir::new();
    let registry = TestRegistry::serve_directory(test_dir.path());
    test_dir.write("page", "live").write("flow.yaml", format!("name: f\nsteps: [{{ id: get, use: http, with: {{ url: '{}/page' }} }}]\noutput: ${{{{ steps.get.output.text }}}}", registry.server.url));
    assert_fixture_results(
        &test_dir,
        &[
            (json!({}), "would call a server"),
            (json!({"mocks": {"get": {"text": "mocked"}}, "output": "mocked"}), ""),
            (json!({"mocks": {"get": {"status": 404}}, "error": {"status": 404}}), ""),
            (json!({"mocks": {"get": "real"}, "output": "live"}), ""),
        ],
    );
    assert_eq!(registry.server.request_count(), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_script_has_effects_only_if_its_mock_is_real() {
    let server = MockServer::start(|_| build_response(200, &[], ""));
    let connect = format!(": > /dev/tcp/127.0.0.1/{}", server.url.rsplit(':').next().unwrap());
    let test_dir = TestDir::with_flow(
        "
inputs: { command: string, declared: { type: boolean, default: false } }
steps:
  - branch: ${{ inputs.declared }}
    yes: [{ id: boxed, use: script, with: { run: [bash], stdin: '${{ inputs.command }}', sandbox: { write: [data], net: true } } }]
    no: [{ id: child, use: ./child.yaml, with: { command: '${{ inputs.command }}' } }]",
    );
    test_dir.write("data/table", "rows").write(
        "child.yaml",
        "name: child
inputs: { command: string }
steps: [{ id: plain, use: script, with: { run: [bash], stdin: '${{ inputs.command }}' } }]",
    );
    for (is_declared, path) in [(false, "child/plain"), (true, "boxed")] {
        let build_fixture = |command: &str| json!({"input": {"command": command, "declared": is_declared}});
        let note = format!("\"{path}\": \"real\"");
        let allowed = "cp -p data/table $TMPDIR && cp data/table $RELAY_RUN_DIR && echo > /dev/null > /dev/stderr";
        let denied = ["rm -r data", "echo > data/table", "touch data/new", "chmod 777 data/table", &connect];
        let mut cases = denied.map(|command| (build_fixture(command), &*note)).to_vec();
        cases.push((build_fixture(allowed), ""));
        let mut real_fixture = build_fixture(&format!("{connect} && echo {path} > data/real"));
        real_fixture["mocks"] = json!({path: "real"});
        cases.push((real_fixture, ""));
        assert_fixture_results(&test_dir, &cases);
        assert_eq!([test_dir.read("data/table"), test_dir.read("data/real")], ["rows".into(), format!("{path}\n")]);
    }
}

#[test]
fn unmocked_scripts_share_a_scratch_directory_that_is_removed() {
    let test_dir = TestDir::with_flow(
        "steps:
  - { id: create, use: script, with: { shell: 'printf %s $(mktemp)' } }
  - { id: record, use: script, with: { shell: 'test -e $FILE; printf %s $FILE > path', env: { FILE: '${{ steps.create.output.stdout }}' } } }",
    );
    assert_fixture_results(&test_dir, &[(json!({"mocks": {"record": "real"}}), "")]);
    assert!(!std::path::Path::new(&test_dir.read("path")).parent().unwrap().exists());
}

#[test]
fn without_landlock_an_unmocked_script_fails_its_fixture() {
    let Some(strace) = weir_test_support::require_tool_path("WEIR_TEST_STRACE") else { return };
    let test_dir =
        TestDir::with_flow("steps: [{ id: create, use: script, on_error: continue, with: { run: [touch, new] } }]");
    test_dir.write("test/fixtures/basic.json", "{}");
    let tracer = [&strace, "-f", "-qq", "-o", "/dev/null", "-e", "inject=landlock_create_ruleset:error=ENOSYS"];
    let output = CommandOutput::capture(&mut test_dir.wrap_weir_command(&tracer, &["test"])).assert_exit_code(1);
    assert!(
        output.stdout.contains("lacks Landlock") && output.stdout.contains("the mock \"real\""),
        "{}",
        output.stdout
    );
    assert!(!test_dir.join("new").exists());
}

#[test]
fn running_steps_and_retry_delays_count_against_timeouts() {
    let test_dir = TestDir::with_flow(
        "
inputs: { seconds: number }
steps: [{ id: child, use: ./child.yaml, timeout: 1h, with: { seconds: '${{ inputs.seconds }}' } }]",
    );
    test_dir.write(
        "child.yaml",
        "name: child
inputs: { seconds: number }
steps:
  - sequence:
      - { id: delay, use: sleep, with: { for: 3599700ms } }
      - { id: fetch, use: http, retry: { times: 1, backoff: 1ms }, with: { url: 'http://127.0.0.1/' } }
      - { id: work, use: script, foreach: [1, 2, 3], concurrency: 1, with: { run: [sleep, '${{ inputs.seconds }}'] } }",
    );
    let timeout = json!({"step": "child", "code": "timeout"});
    let build_mocks = |delay: &str| json!({"child/work": {}, "child/fetch": [{"status": 429, "headers": {"Retry-After": delay}}, {}]});
    assert_fixture_results(
        &test_dir,
        &[
            (json!({"input": {"seconds": 3600}, "mocks": {"child/fetch": {}}, "error": timeout}), ""),
            (json!({"input": {"seconds": 0.2}, "mocks": {"child/fetch": {}}, "error": timeout}), ""),
            (json!({"input": {"seconds": 0}, "mocks": build_mocks("0")}), ""),
            (json!({"input": {"seconds": 0}, "mocks": build_mocks("1"), "error": timeout}), ""),
        ],
    );
}

#[test]
fn scripts_read_handoffs_and_the_summary_lists_unreached_steps() {
    let test_dir = TestDir::with_flow(
        r#"
inputs: { big: boolean }
steps:
  - { id: plan, use: set, handoff: plan, with: { text: "${{ join(map(range(20000), n => 'word'), ' ') }}" } }
  - branch: ${{ inputs.big }}
    yes: [{ id: count, use: script, needs: plan, artifact: n.json, with: { shell: 'grep -o word "$RELAY_RUN_DIR/handoffs/plan.json" | wc -l' } }]
    no: [{ id: small, use: set }]
"#,
    );
    test_dir.run_ok(&["test"]).assert_stderr_contains("no fixtures");
    test_dir.write(
        "test/fixtures/big.json",
        "\u{feff}{\r\n\"input\": {\"big\": true}, \"artifacts\": {\"n.json\": 20000}}\r\n",
    );
    assert_eq!(test_dir.run_ok(&["test"]).stdout, "pass big\n1 passed, 0 failed; no fixture reached small\n");
    test_dir.write("test/fixtures/small.json", r#"{"input": {"big": false}}"#);
    assert_eq!(test_dir.run_json(&["test"], 0)["unreached"], json!([]));
    assert_eq!(test_dir.run_json(&["test", "--only", "small"], 0)["unreached"], json!(["count"]));
}

#[test]
fn a_fixture_can_assert_step_statuses_and_inputs() {
    let test_dir = TestDir::with_flow(
        r#"
steps:
  - { id: send, use: script, foreach: [1, 2], with: { run: [send, "${{ item }}"], stdin: text } }
  - { id: undo, use: script, always: true, when: "${{ steps.send.status == 'failed' }}", with: { run: [undo] } }
"#,
    );
    let build_fixture = |field: &str, expected: Value| json!({"mocks": {"send": {}}, field: expected});
    let failing = json!({"send": {"exit_code": 1}, "undo": {}});
    assert_fixture_results(
        &test_dir,
        &[
            (build_fixture("steps", json!({"send": "succeeded", "send[1]": "succeeded", "undo": "skipped"})), ""),
            (json!({"mocks": failing, "error": {}, "steps": {"send": "failed", "undo": "succeeded"}}), ""),
            (build_fixture("steps", json!({"undo": "succeeded"})), "`undo` is `skipped`, not `succeeded`"),
            (build_fixture("steps", json!({"undoo": "skipped"})), "did you mean `undo`?"),
            (build_fixture("with", json!({"send[1]": {"stdin": "text"}})), ""),
            (build_fixture("with", json!({"send[1]": {"stdin": "other"}})), "the input of `send[1]` differs"),
            (build_fixture("with", json!({"undo": {}})), "`undo`, which called no tool"),
        ],
    );
}

#[test]
fn tools_apply_their_acceptance_rules_to_mocked_responses() {
    let test_dir = TestDir::with_flow(
        r#"
steps:
  - { id: count, use: script, with: { run: [count], ok_codes: [0, 3] }, returns: { total: integer } }
  - id: fetch
    use: http
    needs: count
    retry: { times: 1 }
    with: { url: "http://127.0.0.1/", ok_status: [200, 404] }
  - { id: rate, use: prompt, needs: fetch, with: { model: openai/any, prompt: Rate it. }, returns: { score: integer } }
  - { id: compute, use: js, with: { code: "() => 0" } }
output: ${{ [steps.count.output.data.total, steps.fetch.output.status, steps.rate.output.data.score] }}
"#,
    );
    let build_case = |step: &str, mock: Value, field: &str, expected: Value, problem| {
        let mut mocks = json!({"count": {}, "fetch": {}});
        mocks[step] = mock;
        (json!({"mocks": mocks, field: expected}), problem)
    };
    let expect_output = |step, mock, output| build_case(step, mock, "output", output, "");
    let expect_error = |step, mock, error| build_case(step, mock, "error", error, "");
    let expect_problem = |step, mock, problem| build_case(step, mock, "description", "".into(), problem);
    assert_fixture_results(
        &test_dir,
        &[
            expect_output("count", json!({"exit_code": 3, "stdout": r#"{"total": 7}"#}), json!([7, 200, 1])),
            expect_output("count", json!({"stdout": "not JSON", "data": {"total": 8}}), json!([8, 200, 1])),
            expect_error(
                "count",
                json!({"exit_code": 1, "stdout": "not JSON"}),
                json!({"code": "exit_code", "exit_code": 1, "message": "it exited with code 1"}),
            ),
            expect_problem("count", json!({"exit_code": 3, "stdout": "not JSON"}), "standard output is not JSON"),
            expect_problem("count", json!({"stdout": r#"{"total": "7"}"#}), "`total`"),
            expect_output("fetch", json!({"status": 404}), json!([1, 404, 1])),
            expect_output("fetch", json!([{"status": 503}, {"status": 200}]), json!([1, 200, 1])),
            // 201 is not in `ok_status`, and is not retryable.
            expect_error(
                "fetch",
                json!([{"status": 201}, {"status": 200}]),
                json!({"code": "http_status", "status": 201, "message": "the server answered 201"}),
            ),
            expect_problem("fetch", json!({"status": 70_000}), "`status` is out of range"),
            expect_output("rate", json!({"text": "```json\n{\"score\": 4}\n```"}), json!([1, 200, 4])),
            expect_error("rate", json!({"$error": "offline"}), json!({"terminal_reason": "model_failed"})),
            expect_output("compute", json!({"data": [1]}), json!([1, 200, 1])),
            expect_error("compute", json!({"$error": "thrown"}), json!({"code": "js_error"})),
        ],
    );
}

#[test]
fn malformed_step_paths_are_reported() {
    let test_dir = TestDir::with_flow("steps: [{ id: each, use: script, foreach: [1], with: { run: [send] } }]");
    let keys = ["", "/", "each[", "each[]", "each[-1]", "each[99999999999]", "each[0][0]", "each]", "é[0]"];
    let mut cases = keys.map(|key| (json!({"mocks": {key: {}}}), "there is no step")).to_vec();
    cases.push((json!({"mocks": {"each[0]/": {}}}), "`each` is not a flow"));
    assert_fixture_results(&test_dir, &cases);
}
