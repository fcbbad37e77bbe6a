//! The signals, files and settings of a worker, and the attempts that no worker begins.

use std::fs;

use rustix::process::Signal;
use serde_json::json;
use weir_temporal::limits::MAX_PENDING_ATTEMPTS;

use crate::support::{
    TemporalServer, TestDir, TestServer, extract_run_id, send_expect_ok, start_worker, wait_until_async,
};

/// Returns the number of lines of the run's log that contain `text`.
fn count_log_lines(test_dir: &TestDir, run_id: &str, text: &str) -> usize {
    test_dir.run_ok(&["logs", run_id]).stdout.matches(text).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn attempts_that_no_worker_began_are_resumed_without_confirmation() {
    let Some(temporal) = TemporalServer::start() else { return };
    let flow = "steps:
  - id: each
    use: script
    foreach: '${{ range(600) }}'
    concurrency: 600
    with: { run: [sh, -c, 'test -e resumed || { touch started; exec sleep 600; }'] }";
    let test_dir = temporal.configure_test_dir(TestDir::with_flow(flow));
    let server = TestServer::start(&test_dir);
    let _worker = start_worker(&test_dir);
    let run_id = server.start_call("k").await;
    wait_until_async("a script starts", async || test_dir.join("started").exists()).await;
    test_dir.run_ok(&["cancel", &run_id]);
    server.wait_for_terminal_receipt(&run_id).await;
    test_dir.run_ok(&["verify", &run_id]);
    assert_eq!(count_log_lines(&test_dir, &run_id, "] started"), MAX_PENDING_ATTEMPTS);
    let begun_count = MAX_PENDING_ATTEMPTS - count_log_lines(&test_dir, &run_id, "did not begin");
    assert!(begun_count <= weir_tools::limits::MAX_CHILD_PROCESSES, "{begun_count}");

    test_dir.write("resumed", "");
    let resumed = test_dir.run_weir(&["resume", &run_id, "--format", "json"]).parse_json();
    assert_eq!(resumed["waits"].as_array().unwrap().len(), begun_count);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_without_a_secret_leaves_the_attempt_to_another() {
    let Some(temporal) = TemporalServer::start() else { return };
    let flow = "steps: [{ id: a, use: script, with: { run: [touch, ran], env: { T: '${{ secret:TOKEN }}' } } }]";
    let test_dir = temporal.configure_test_dir(TestDir::with_flow(flow));
    let server = TestServer::start(&test_dir);
    let _worker = start_worker(&test_dir);
    let run_id = server.start_call("k").await;
    wait_until_async("the attempt is withdrawn twice", async || {
        count_log_lines(&test_dir, &run_id, "the secret TOKEN is not set") >= 2
    })
    .await;
    let capable_dir = temporal.configure_test_dir(TestDir::new()).with_env("TOKEN", "open-sesame");
    let _capable_worker = start_worker(&capable_dir);
    assert_eq!(server.wait_for_terminal_receipt(&run_id).await["state"], "completed");
    assert_eq!([&test_dir, &capable_dir].map(|directory| directory.join("ran").exists()), [false, true]);
    test_dir.run_ok(&["verify", &run_id]);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_declared_returned_secret_needs_a_worker_with_the_key() {
    let Some(temporal) = TemporalServer::start() else { return };
    let service = crate::support::MockServer::start(|_| {
        crate::support::build_response(200, &[], r#"{"token": "0123456789-plaintext"}"#)
    });
    let flow = "steps:
  - { id: a, use: http, with: { url: URL }, returns: { token: string } }
  - { id: b, use: http, with: { url: URL, bearer: '${{ steps.a.output.data.token }}' } }
  - { id: c, use: http, needs: [b], with: { url: URL }, returns: { token: { type: string, secret: true } } }
  - { id: d, use: http, with: { url: URL, bearer: '${{ steps.c.output.data.token }}' } }
output: { text: '${{ steps.c.output.text }}' }";
    let store_dir = TestDir::new();
    let store_url = format!("file://{}", store_dir.path().display());
    let configure_test_dir = |test_dir| temporal.configure_test_dir(test_dir).with_env("WEIR_STORE", &store_url);
    let test_dir = configure_test_dir(TestDir::with_flow(&flow.replace("URL", &service.url)));
    let server = TestServer::start(&test_dir);
    let _worker = start_worker(&test_dir);
    let run_id = server.start_call("k").await;
    wait_until_async("the attempt is withdrawn", async || {
        count_log_lines(&test_dir, &run_id, "WEIR_ENCRYPTION_KEY is not set") > 0
    })
    .await;
    assert_eq!(service.request_count(), 2);
    let capable_dir = configure_test_dir(TestDir::new()).with_env("WEIR_ENCRYPTION_KEY", "k".repeat(32));
    let _capable_worker = start_worker(&capable_dir);
    let receipt = server.wait_for_terminal_receipt(&run_id).await;
    assert!(receipt["state"] == "completed" && !receipt.to_string().contains("plaintext"), "{receipt}");
    assert_eq!(service.requests()[3].header("authorization"), Some("Bearer 0123456789-plaintext"));
    test_dir.run_ok(&["verify", &run_id]);
}

#[tokio::test(flavor = "multi_thread")]
async fn sighup_reloads_the_settings_of_a_worker() {
    let Some(temporal) = TemporalServer::start() else { return };
    let service = crate::support::EffectService::start();
    let flow = "steps: [{ id: a, use: prompt, with: { model: local/small, prompt: Hello. } }]";
    let test_dir = temporal.configure_test_dir(TestDir::with_flow(flow));
    let worker_dir = temporal.configure_test_dir(service.create_test_dir("steps: [{ id: a, POST(v1) }]"));
    let flow = worker_dir.read("flow.yaml");
    let base_url = &flow[flow.find("http://").unwrap()..flow.find("/v1").unwrap()];
    let server = TestServer::start(&test_dir);
    let worker = start_worker(&worker_dir);
    let run_id = server.start_call("k").await;
    wait_until_async("the attempt is withdrawn", async || count_log_lines(&test_dir, &run_id, "did not begin") > 0)
        .await;
    let provider = format!("[providers.local]\nbase_url = '{base_url}'\n");
    for (config, expected_message) in [("[providers", "previous settings remain active"), (&provider, "Reloaded")] {
        worker_dir.write("weir.toml", config);
        worker.send_signal(Signal::HUP);
        wait_until_async(expected_message, async || worker_dir.read("worker.log").contains(expected_message)).await;
    }
    wait_until_async("the provider is called", async || service.effect_count() > 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_recreates_its_deleted_files() {
    let Some(temporal) = TemporalServer::start() else { return };
    let flow = "steps:
  - { id: first, use: script, handoff: greeting, with: { run: ['${{ flow.dir }}/print.sh'] } }
  - { id: approval, use: approve, needs: [first], with: { message: Go? } }
  - { id: second, use: script, needs: [approval], with: { run: ['${{ flow.dir }}/print.sh', '${{ run.dir }}/handoffs/greeting.json'] } }";
    let test_dir = temporal.configure_test_dir(TestDir::with_flow(flow));
    test_dir.write_executable("print.sh", "#!/bin/sh\necho hello\ncat /dev/null \"$@\"\n");
    let server = TestServer::start(&test_dir);
    let _worker = start_worker(&test_dir);
    for key in ["1", "2"] {
        let run_id = server.start_call(key).await;
        server.wait_for_open_waits(&run_id, 1).await;
        fs::remove_dir_all(test_dir.join(".weir/workers")).unwrap();
        send_expect_ok(server.build_answer(&run_id, "approval", true)).await.unwrap();
        assert_eq!(server.wait_for_terminal_receipt(&run_id).await["state"], json!("completed"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_attempt_whose_worker_dies_while_fetching_its_files_is_repeated() {
    let Some(temporal) = TemporalServer::start() else { return };
    let flow = "inputs: { text: { type: string } }
steps: [{ id: a, use: script, with: { run: [sh, -c, 'echo ran >> effects'] } }]";
    let test_dir = temporal.configure_test_dir(TestDir::with_flow(flow));
    fs::create_dir(test_dir.join("store")).unwrap();
    let store = format!("file://{}/store", test_dir.path().display());
    let test_dir = test_dir.with_env("WEIR_STORE", store);
    let server = TestServer::start(&test_dir);
    let receipt = send_expect_ok(server.build_call("k", &json!({"text": "x".repeat(100_000)}), 0)).await.unwrap();
    let run_id = extract_run_id(&receipt);

    // Opening a FIFO blocks, as a read from a stalled store does.
    let blob_paths = fs::read_dir(test_dir.join("store/blobs")).unwrap().map(|entry| entry.unwrap().path());
    let input_path = blob_paths.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    fs::rename(&input_path, test_dir.join("input")).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&input_path).status().unwrap().success());
    let mut worker = start_worker(&test_dir);
    wait_until_async("the worker reports its preparation", async || {
        temporal.run_cli(&["workflow", "show", "--workflow-id", run_id]).stdout.contains("WorkflowExecutionSignaled")
    })
    .await;
    worker.kill();
    fs::rename(test_dir.join("input"), &input_path).unwrap();

    let _worker = start_worker(&test_dir);
    assert_eq!(server.wait_for_terminal_receipt(run_id).await["state"], "completed");
    assert_eq!(test_dir.read("effects"), "ran\n");
    let log = test_dir.run_ok(&["logs", run_id]).stdout;
    assert!(log.contains("did not begin"), "{log}");
    temporal.replay_histories(run_id).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn max_time_excludes_the_wait_for_a_worker() {
    let Some(temporal) = TemporalServer::start() else { return };
    let flow = "steps:
  - { id: first, use: script, with: { run: ['true'] } }
  - { id: second, use: script, needs: [first], with: { run: [sh, -c, 'touch started; exec sleep 600'] } }";
    let test_dir = temporal.configure_test_dir(TestDir::with_flow(flow));
    test_dir.write("weir.toml", "[deployments.test]\nflow = 'flow.yaml'\nbudget = { max_time = '4s' }\n");
    let server = TestServer::start(&test_dir);
    let run_id = server.start_call("k").await;
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    let _worker = start_worker(&test_dir);
    assert_eq!(server.wait_for_terminal_receipt(&run_id).await["terminal"]["terminal_reason"], "budget_exceeded");
    assert!(test_dir.join("started").exists());
    test_dir.run_ok(&["verify", &run_id]);
    temporal.replay_histories(&run_id).await;
}
