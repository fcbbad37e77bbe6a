//! One suite for both engines. Each test receives a Temporal server, or `None` for the embedded engine.

use futures_util::future::join_all;
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{
    CALLER_TOKEN, EffectService, LARGE_RESPONSE_BYTES, OPERATOR_TOKEN, TemporalServer, TestCluster, TestDir,
    extract_run_id, fetch_status, is_alive, send_expect_ok, wait_until_async,
};

on_both_engines! {
    one_idempotency_key_creates_one_run,
    a_wait_survives_a_crash_and_accepts_one_answer,
    a_cancel_stops_children_and_runs_cleanup,
    recovery_retries_only_idempotent_steps,
    sigterm_drains_running_steps,
    sigterm_to_the_executor_and_its_child_is_an_interruption,
    resuming_a_failed_run_reuses_successful_steps,
    a_resumed_run_has_its_caller_its_own_directory_and_new_keys,
    files_and_blobs_are_restored_after_a_crash,
    a_cancelled_script_keeps_its_entire_output,
    resolve_path_reaches_the_ancestors_of_the_working_directory,
    timers_fire,
    secrets_are_masked_and_logs_are_stored,
    a_budget_stops_an_agent_between_turns,
    a_budget_stops_a_wide_run_whose_steps_hang,
    runs_are_listed_and_served_to_pages_and_mcp,
}

async fn one_idempotency_key_creates_one_run(temporal: Option<TemporalServer>) {
    let service = EffectService::start();
    let flow = "inputs: { n: integer }
steps: [{ id: a, POST(${{ inputs.n }}) }, { id: b, use: set, with: { n: '${{ inputs.n * 2 }}' }, needs: [a] }]
output: ${{ steps.b.output }}";
    let mut cluster = TestCluster::start(temporal, service.create_test_dir(flow));
    let call_until_accepted = async || {
        wait_until_async("the call is accepted", async || {
            fetch_status(cluster.server.build_call("same", &json!({"n": 21}), 0)).await != 503
        })
        .await;
        cluster.server.call_and_wait("same", json!({"n": 21})).await
    };
    let receipts = join_all((0..8).map(|_| call_until_accepted())).await;
    assert!(receipts.iter().all(|receipt| *receipt == receipts[0]), "{receipts:?}");
    assert_eq!(receipts[0]["terminal"]["result"], json!({"n": 42}));
    assert_eq!(fetch_status(cluster.server.build_call("same", &json!({"n": 1}), 0)).await, 409);
    assert_eq!(fetch_status(cluster.server.build_call("other", &json!({"n": "one"}), 0)).await, 400);
    for unknown in ["0123456789abcdef01234567", "0123456789abcdef", "format"] {
        assert_eq!(fetch_status(cluster.server.build_run_request(Method::GET, unknown, "")).await, 403);
    }
    cluster.crash_and_restart();
    assert_eq!(cluster.server.call_and_wait("same", json!({"n": 21})).await, receipts[0]);
    assert_eq!(service.paths(), ["21"]);

    let run_id = extract_run_id(&receipts[0]);
    let kinds: Vec<_> = cluster.server.follow_events(run_id).await.iter().map(|event| event["type"].clone()).collect();
    assert_eq!(kinds, ["run.accepted", "run.state_changed", "step.completed", "step.completed", "run.terminal"]);
    let digest = &receipts[0]["terminal"]["evidence"]["journal_digest"];
    assert_eq!(&cluster.test_dir.run_json(&["verify", run_id], 0)["journal_digest"], digest);
}

async fn a_wait_survives_a_crash_and_accepts_one_answer(temporal: Option<TemporalServer>) {
    let flow = "steps:
  - { id: first, use: approve, with: { message: One? } }
  - { id: second, use: ask, needs: [first], with: { questions: [{ id: count, label: How many?, kind: number }] } }
output: ${{ steps.second.output }}";
    let mut cluster = TestCluster::start(temporal, TestDir::with_flow(flow));
    let run_id = cluster.server.start_call("k").await;
    assert_eq!(cluster.server.wait_for_open_waits(&run_id, 1).await[0]["id"], "first");
    cluster.crash_and_restart();
    assert_eq!(fetch_status(cluster.server.build_answer(&run_id, "second", true)).await, 400);
    for _ in 0..2 {
        send_expect_ok(cluster.server.build_answer(&run_id, "first", true)).await.unwrap();
        assert_eq!(cluster.server.fetch_run(&run_id, "/waits").await["waits"][0]["id"], "second");
    }
    assert_eq!(fetch_status(cluster.server.build_answer(&run_id, "first", false)).await, 409);
    cluster
        .test_dir
        .run_weir(&["answer", &run_id, "--json", r#"{"count": "three"}"#])
        .assert_exit_code(2)
        .assert_stderr_contains("count");
    cluster.test_dir.run_ok(&["answer", &run_id, "--json", r#"{"count": 3}"#]);
    assert_eq!(cluster.server.wait_for_terminal_receipt(&run_id).await["terminal"]["result"], json!({"count": 3}));
    for wait_id in ["second", "nonexistent"] {
        assert_eq!(fetch_status(cluster.server.build_answer(&run_id, wait_id, true)).await, 400);
    }
}

async fn a_cancel_stops_children_and_runs_cleanup(temporal: Option<TemporalServer>) {
    let flow = "steps:
  - { id: long, use: script, with: { run: [sh, -c, 'echo $$ > pid; exec sleep 600'] } }
  - { id: never, use: script, needs: [long], with: { run: [touch, never] } }
  - { id: cleanup, use: script, needs: [long], always: true, with: { run: [touch, cleaned] } }";
    let cluster = TestCluster::start(temporal, TestDir::with_flow(flow));
    let run_id = cluster.server.start_call("k").await;
    wait_until_async("the script starts", async || cluster.test_dir.read("pid").ends_with('\n')).await;
    cluster.test_dir.run_ok(&["cancel", &run_id]);
    assert_eq!(cluster.server.wait_for_terminal_receipt(&run_id).await["state"], "cancelled");
    assert!(!is_alive(&cluster.test_dir.read("pid")));
    assert_eq!(["never", "cleaned"].map(|file| cluster.test_dir.join(file).exists()), [false, true]);
}

async fn recovery_retries_only_idempotent_steps(temporal: Option<TemporalServer>) {
    let service = EffectService::start();
    let flow = "steps:
  - { id: done, POST(done) }
  - { id: safe, POST(safe-blocked), needs: [done], idempotent: true }
  - { id: charge, POST(charge-blocked), needs: [done] }
  - { id: child, use: script, idempotent: true, with: { run: [sh, -c, 'test -e pid || { echo $$ > pid; exec sleep 600; }'] } }";
    let mut cluster = TestCluster::start(temporal, service.create_test_dir(flow));
    let run_id = cluster.server.start_call("k").await;
    wait_until_async("every step starts", async || {
        service.effect_count() == 3 && cluster.test_dir.read("pid").ends_with('\n')
    })
    .await;
    cluster.crash_and_restart();
    service.unblock_responses();
    let wait = &cluster.server.wait_for_open_waits(&run_id, 1).await[0];
    assert_eq!((&wait["step"], &wait["kind"]), (&json!("charge"), &json!("outcome_unknown")));
    wait_until_async("the idempotent step is repeated", async || service.effect_count() == 4).await;
    assert_eq!(service.paths()[3], "safe-blocked");
    assert!(!is_alive(&cluster.test_dir.read("pid")));

    send_expect_ok(cluster.server.build_answer(&run_id, wait["id"].as_str().unwrap(), true)).await.unwrap();
    assert_eq!(cluster.server.wait_for_terminal_receipt(&run_id).await["state"], "completed");
    let effects = service.effects();
    let collect_keys = |path: &str| {
        effects.iter().filter(|call| call.path == path).map(|call| &call.idempotency_key).collect::<Vec<_>>()
    };
    assert_eq!(["done", "safe-blocked", "charge-blocked"].map(|path| collect_keys(path).len()), [1, 2, 2]);
    assert_eq!(collect_keys("safe-blocked")[0], collect_keys("safe-blocked")[1]);
}

async fn sigterm_drains_running_steps(temporal: Option<TemporalServer>) {
    let service = EffectService::start();
    let flow = "steps: [{ id: a, POST(blocked) }, { id: b, POST(after), needs: [a] }]";
    let mut cluster = TestCluster::start(temporal, service.create_test_dir(flow));
    let run_id = cluster.server.start_call("k").await;
    wait_until_async("the step starts", async || service.effect_count() == 1).await;
    cluster.terminate_executor();
    let read_logs = || cluster.test_dir.read("worker.log") + &cluster.test_dir.read("server.log");
    wait_until_async("shutdown begins", async || read_logs().contains("Stopping")).await;
    service.unblock_responses();
    assert_eq!(cluster.restart_after_exit(), 0);
    assert_eq!(cluster.server.call_and_wait("k", json!({})).await["state"], "completed", "{run_id}");
    assert_eq!(service.paths(), ["blocked", "after"]);
}

async fn sigterm_to_the_executor_and_its_child_is_an_interruption(temporal: Option<TemporalServer>) {
    let flow = "steps: [{ id: a, use: script, retry: { times: 2 }, with: { run: [sh, -c, 'echo $$ >> pid; exec sleep 600'] } }]";
    let mut cluster = TestCluster::start(temporal, TestDir::with_flow(flow));
    let run_id = cluster.server.start_call("k").await;
    wait_until_async("the script starts", async || cluster.test_dir.read("pid").ends_with('\n')).await;
    let child_pid = Pid::from_raw(cluster.test_dir.read("pid").trim().parse().unwrap()).unwrap();
    kill_process(child_pid, Signal::TERM).unwrap();
    cluster.terminate_executor();
    cluster.restart_after_exit();
    assert_eq!(cluster.server.wait_for_open_waits(&run_id, 1).await[0]["kind"], "outcome_unknown");
    assert_eq!(cluster.test_dir.read("pid").lines().count(), 1);
}

async fn a_resumed_run_has_its_caller_its_own_directory_and_new_keys(temporal: Option<TemporalServer>) {
    let service = EffectService::start();
    let flow = r#"steps:
  - { id: computed, use: set, with: { path: '${{ run.dir }}' } }
  - { id: printed, use: script, with: { run: [printf, '%s', '${{ run.dir }}'] } }
  - { id: deploy, POST(deploy), needs: [computed, printed] }
  - id: check
    use: script
    needs: [deploy]
    with: { run: [sh, -c, 'test -e fixed && test "$0" = "$1" && test "$0" = "$2"', '${{ run.dir }}', '${{ steps.computed.output.path }}', '${{ steps.printed.output.stdout }}'] }"#;
    let cluster = TestCluster::start(temporal, service.create_test_dir(flow));
    let failed = extract_run_id(&cluster.server.call_and_wait("k", json!({})).await).to_owned();
    cluster.test_dir.write("fixed", "");
    let resumed = cluster.test_dir.run_json(&["resume", &failed, "--from", "deploy"], 0);
    assert_eq!(resumed["steps"]["printed"]["adopted"], true);
    assert_eq!(cluster.test_dir.run_json(&["show", &failed], 0)["resumed_by"], resumed["run_id"]);
    let (status, receipt) =
        cluster.server.get(CALLER_TOKEN, &format!("/api/v1/flow-runs/{}", extract_run_id(&resumed))).await;
    assert_eq!((status, &receipt["state"]), (200, &json!("completed")));
    let effects = service.effects();
    assert_ne!(effects[0].idempotency_key, effects[1].idempotency_key);
}

async fn resuming_a_failed_run_reuses_successful_steps(temporal: Option<TemporalServer>) {
    let flow = r#"steps:
  - { id: once, use: script, handoff: stdout, with: { run: [sh, -c, 'echo x >> once; echo hello'] } }
  - id: flaky
    use: script
    needs: [once]
    retry: { times: 1, backoff: 10ms }
    with: { run: [sh, -c, 'echo x >> attempts; test -e fixed && cat "$0/handoffs/stdout.json"', '${{ run.dir }}'] }
output: { read: '${{ steps.flaky.output.stdout }}' }"#;
    let cluster = TestCluster::start(temporal, TestDir::with_flow(flow));
    let failed = cluster.server.call_and_wait("k", json!({})).await;
    assert_eq!((&failed["state"], &*cluster.test_dir.read("attempts")), (&json!("failed"), "x\nx\n"));
    cluster.test_dir.write("fixed", "");
    let resumed = cluster.test_dir.run_json(&["resume", extract_run_id(&failed)], 0);
    assert_eq!((&resumed["resumes"], &resumed["steps"]["once"]["adopted"]), (&failed["run_id"], &json!(true)));
    assert_eq!(resumed["output"], json!({"read": "\"hello\\n\"\n"}));
    cluster.test_dir.run_ok(&["resume", extract_run_id(&failed)]).assert_stderr_contains("already resumed");
    assert_eq!((&*cluster.test_dir.read("once"), &*cluster.test_dir.read("attempts")), ("x\n", "x\nx\nx\n"));
    assert_eq!(cluster.server.fetch_run(extract_run_id(&failed), "").await, failed);
}

async fn files_and_blobs_are_restored_after_a_crash(temporal: Option<TemporalServer>) {
    let service = EffectService::start();
    let flow = r#"steps:
  - { id: fetch, POST(large), artifact: page.txt }
  - { id: sized, use: set, handoff: size, with: { bytes: '${{ length(steps.fetch.output.text) }}' } }
  - { id: approval, use: approve, needs: [sized], with: { message: Go on? } }
  - { id: inspect, use: script, needs: [approval], with: { run: ['${{ flow.dir }}/inspect.sh', '${{ run.dir }}', '${{ run.cwd }}'] } }
output: { stdout: '${{ steps.inspect.output.stdout }}' }"#;
    let test_dir = service.create_test_dir(flow);
    test_dir.write_executable(
        "inspect.sh",
        "#!/bin/sh\nwc -c < \"$1/artifacts/page.txt\"\ntr -d ' \\n' < \"$1/handoffs/size.json\"\necho \" $2\"\n",
    );
    let mut cluster = TestCluster::start(temporal, test_dir);
    let run_id = cluster.server.start_call("k").await;
    cluster.server.wait_for_open_waits(&run_id, 1).await;
    cluster.crash_and_restart();
    std::fs::remove_file(cluster.test_dir.join("inspect.sh")).unwrap();
    send_expect_ok(cluster.server.build_answer(&run_id, "approval", true)).await.unwrap();
    let terminal = &cluster.server.wait_for_terminal_receipt(&run_id).await["terminal"];
    let size = LARGE_RESPONSE_BYTES + "large".len();
    assert_eq!(
        terminal["result"]["stdout"],
        format!("{size}\n{{\"bytes\":{size}}} {}\n", cluster.test_dir.path().display())
    );

    let summary = cluster.test_dir.run_json(&["show", &run_id], 0);
    assert_eq!(cluster.test_dir.read(summary["artifacts"][0]["path"].as_str().unwrap()).len(), size);
    cluster.test_dir.run_ok(&["keygen", "key.pem"]);
    cluster.test_dir.write("evidence.json", cluster.test_dir.run_ok(&["export", &run_id, "--key", "key.pem"]).stdout);
    assert_eq!(&cluster.test_dir.run_json(&["verify", "evidence.json"], 0)["receipt"]["terminal"], terminal);
}

async fn a_cancelled_script_keeps_its_entire_output(temporal: Option<TemporalServer>) {
    let flow = "steps: [{ id: print, use: script, with: { shell: 'seq -f %01000g 6000; touch printed; sleep 600' } }]";
    let cluster = TestCluster::start(temporal, TestDir::with_flow(flow));
    let run_id = cluster.server.start_call("k").await;
    wait_until_async("the script has printed", async || cluster.test_dir.join("printed").exists()).await;
    cluster.test_dir.run_ok(&["cancel", &run_id]);
    cluster.server.wait_for_terminal_receipt(&run_id).await;
    let log = cluster.test_dir.run_ok(&["logs", &run_id]).stdout;
    let numbers = log.lines().filter_map(|line| line.split_once("| ")?.1.parse::<u32>().ok());
    assert!(numbers.eq(1..=6_000));
}

async fn resolve_path_reaches_the_ancestors_of_the_working_directory(temporal: Option<TemporalServer>) {
    let paths = ["..", "../x", "a/../../../y/../z", &("../".repeat(200) + "x")];
    let arguments = paths.map(|path| format!("\"${{{{ resolvePath('{path}') }}}}\"")).join(", ");
    let flow = format!(
        "steps: [{{ id: a, use: script, with: {{ run: [echo, {arguments}] }} }}]
output: {{ stdout: '${{{{ steps.a.output.stdout }}}}' }}"
    );
    let cluster = TestCluster::start(temporal, TestDir::with_flow(&flow));
    let receipt = cluster.server.call_and_wait("k", json!({})).await;
    let parent = cluster.test_dir.path().parent().unwrap();
    let expected_paths = [parent.into(), parent.join("x"), parent.parent().unwrap_or(parent).join("z"), "/x".into()];
    let expected_stdout = expected_paths.map(|path| path.display().to_string()).join(" ") + "\n";
    assert_eq!(receipt["terminal"]["result"]["stdout"], expected_stdout);
    cluster.test_dir.run_ok(&["verify", extract_run_id(&receipt)]);
}

async fn timers_fire(temporal: Option<TemporalServer>) {
    let flow = "steps:
  - { id: delay, use: sleep, with: { for: 1s } }
  - { id: slow, use: script, needs: [delay], timeout: 200ms, on_error: continue, with: { run: [sleep, '600'] } }
  - { id: unanswered, use: approve, needs: [slow], timeout: 500ms, with: { message: Anyone? } }";
    let cluster = TestCluster::start(temporal, TestDir::with_flow(flow));
    let run_id = cluster.server.start_call("k").await;
    assert_eq!(cluster.server.wait_for_terminal_receipt(&run_id).await["terminal"]["terminal_reason"], "human_timeout");
    let summary = cluster.test_dir.run_json(&["show", &run_id], 0);
    assert_eq!(summary["steps"]["slow"]["error"]["code"], "timeout");
    assert!(summary["updated_ms"].as_u64().unwrap() - summary["created_ms"].as_u64().unwrap() >= 1_700);
}

async fn secrets_are_masked_and_logs_are_stored(temporal: Option<TemporalServer>) {
    const SECRET: &str = "open-sesame-0123456789";
    let flow = r#"steps:
  - { id: a, use: script, with: { run: [sh, -c, 'echo "${#T} is $T$AWS_SECRET_ACCESS_KEY"'], env: { T: '${{ secret:TOKEN }}' } } }
output: { stdout: '${{ steps.a.output.stdout }}' }"#;
    let cluster = TestCluster::start(temporal, TestDir::with_flow(flow).with_env("TOKEN", SECRET));
    let receipt = cluster.server.call_and_wait("k", json!({})).await;
    let stdout = receipt["terminal"]["result"]["stdout"].as_str().unwrap();
    assert!(stdout.starts_with("22 is ") && !stdout.contains("sesame") && !stdout.contains("for-tests"), "{stdout}");
    let logs = cluster.test_dir.run_ok(&["logs", extract_run_id(&receipt)]).stdout;
    assert!(logs.contains(&format!("a | {stdout}")), "{logs}");
}

async fn a_budget_stops_an_agent_between_turns(temporal: Option<TemporalServer>) {
    let usage = json!({"input_tokens": 2_000_000, "output_tokens": 1});
    let turn = json!({"type": "assistant", "message": {"id": "m1", "model": "claude-haiku-4-5", "usage": usage, "content": []}});
    let end = json!({"type": "stream_event", "event": {"type": "message_delta", "usage": {"output_tokens": 5}}});
    let test_dir = TestDir::with_flow("steps: [{ id: a, use: agent, with: { prompt: Go. } }]");
    test_dir.write_executable("bin/claude", &format!("#!/bin/sh\necho '{turn}'\necho '{end}'\nexec sleep 600\n"));
    let cluster = TestCluster::start(temporal, test_dir);
    let terminal = &cluster.server.call_and_wait("k", json!({})).await["terminal"];
    assert_eq!(
        (&terminal["terminal_reason"], &terminal["spend"]["tokens_in"]),
        (&json!("budget_exceeded"), &usage["input_tokens"])
    );
}

async fn a_budget_stops_a_wide_run_whose_steps_hang(temporal: Option<TemporalServer>) {
    let service = EffectService::start();
    let test_dir = service
        .create_test_dir("steps: [{ id: each, POST(blocked), foreach: '${{ range(3000) }}', concurrency: 3000 }]");
    test_dir.write("weir.toml", "[deployments.test]\nflow = \"flow.yaml\"\nbudget = { max_time = \"3s\" }\n");
    let cluster = TestCluster::start(temporal, test_dir);
    let run_id = cluster.server.start_call("k").await;
    assert_eq!(
        cluster.server.wait_for_terminal_receipt(&run_id).await["terminal"]["terminal_reason"],
        "budget_exceeded"
    );
    assert!(
        service.effect_count() <= weir_tools::limits::MAX_CONCURRENT_HTTP_REQUESTS,
        "steps started after the budget was exceeded"
    );
}

async fn runs_are_listed_and_served_to_pages_and_mcp(temporal: Option<TemporalServer>) {
    let flow = "inputs: { n: integer }
steps:
  - { id: check, use: assert, with: { that: '${{ inputs.n != 2 }}' } }
  - { id: approval, use: approve, needs: [check], when: '${{ inputs.n == 4 }}', with: { message: Four? } }
output: { n: '${{ inputs.n }}' }";
    let cluster = TestCluster::start(temporal, TestDir::with_flow(flow));
    let mut runs = Vec::new();
    for n in 1..=4 {
        runs.insert(0, extract_run_id(&cluster.server.call_and_wait(&n.to_string(), json!({"n": n})).await).to_owned());
        let state = ["completed", "failed", "completed", "parked"][n - 1];
        wait_until_async("the run is listed", async || {
            cluster.test_dir.run_json(&["runs", "--state", state], 0)[0]["run_id"] == runs[0]
        })
        .await;
    }
    assert_eq!(cluster.wait_for_run_list(&["--flow", "test"], 4).await, runs);
    assert_eq!(cluster.wait_for_run_list(&["--before", &runs[0], "--limit", "2"], 2).await, runs[1..3]);
    assert_eq!(cluster.wait_for_run_list(&["--before", &runs[1]], 2).await, runs[2..]);
    assert_eq!(cluster.wait_for_run_list(&["--state", "failed"], 1).await, runs[2..3]);
    assert!(cluster.wait_for_run_list(&["--flow", "' OR WeirFlow != '"], 0).await.is_empty());
    assert_eq!(cluster.test_dir.run_json(&["show", &runs[2][..10]], 0)["error"]["code"], "assertion_failed");

    for (page, expected_text) in
        [("/runs".into(), &*runs[3]), ("/inbox".into(), "Four?"), (format!("/runs/{}", runs[0]), "Four?")]
    {
        let response = cluster.server.build_request(Method::GET, OPERATOR_TOKEN, &page).send().await.unwrap();
        assert!(response.error_for_status().unwrap().text().await.unwrap().contains(expected_text), "{page}");
    }
    let version = "2026-07-28";
    let meta =
        json!({"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}});
    let params = json!({"name": "test", "arguments": {"n": 5}, "_meta": meta});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let headers = [("mcp-protocol-version", version), ("mcp-method", "tools/call"), ("mcp-name", "test")];
    let mut request = cluster.server.build_mcp_request(Method::POST, CALLER_TOKEN).body(call.to_string());
    for (name, value) in headers {
        request = request.header(name, value);
    }
    let response = send_expect_ok(request).await.unwrap();
    assert_eq!(response["result"]["structuredContent"]["terminal"]["result"], json!({"n": 5}), "{response}");
}
