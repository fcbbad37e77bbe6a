//! A deployment's `concurrency` holds across processes, on both engines.

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    TemporalServer, TestCluster, TestDir, TestServer, extract_run_id, fetch_status, send_expect_ok, wait_until_async,
};

on_both_engines! {
    two_servers_share_one_limit_and_one_queue,
    a_burst_on_two_servers_never_exceeds_the_limit,
    a_reload_adds_and_removes_a_limit,
    a_server_obeys_a_limit_that_only_another_server_has_loaded,
    cleanup_and_resumed_runs_wait_for_a_permit,
    queued_runs_survive_a_restart,
}

const APPROVAL_FLOW: &str = "steps: [{ id: approval, use: approve, with: { message: Go? } }]";

fn write_config(test_dir: &TestDir, limit: &str) {
    test_dir.write("weir.toml", format!("[deployments.test]\nflow = 'flow.yaml'\ntool = 'test'\n{limit}\n"));
}

fn start_cluster(temporal: Option<TemporalServer>, flow: &str, limit: &str) -> TestCluster {
    let test_dir = TestDir::with_flow(flow);
    write_config(&test_dir, limit);
    TestCluster::start(temporal, test_dir)
}

async fn reload_config(cluster: &TestCluster, limit: &str) {
    let count_reloads = || cluster.test_dir.read("server.log").matches("Reloaded").count();
    let reload_count = count_reloads();
    write_config(&cluster.test_dir, limit);
    cluster.server.process.send_signal(Signal::HUP);
    wait_until_async("the server reloads", async || count_reloads() > reload_count).await;
}

async fn approve_run(server: &TestServer, run_id: &str) {
    server.wait_for_open_waits(run_id, 1).await;
    send_expect_ok(server.build_answer(run_id, "approval", true)).await.unwrap();
    server.wait_for_terminal_receipt(run_id).await;
}

async fn assert_queued(server: &TestServer, run_ids: &[&str]) {
    for run_id in run_ids {
        assert_eq!(server.fetch_run(run_id, "").await["state"], "accepted");
    }
}

async fn two_servers_share_one_limit_and_one_queue(temporal: Option<TemporalServer>) {
    let mut cluster = start_cluster(temporal, APPROVAL_FLOW, "concurrency = 1\nqueue = 2");
    let flow = cluster.test_dir.read("flow.yaml");
    cluster.test_dir.write("flow.yaml", flow.replacen("name: test", "name: renamed", 1));
    assert_ne!(cluster.test_dir.read("flow.yaml"), flow);
    let other_server = TestServer::start(&cluster.test_dir);
    let first = cluster.server.start_call("1").await;
    let second = other_server.start_call("2").await;
    let third = cluster.server.start_call("3").await;
    assert_eq!(fetch_status(other_server.build_call("4", &json!({}), 0)).await, 429);
    assert_eq!(other_server.start_call("3").await, third);
    other_server.wait_for_open_waits(&first, 1).await;
    cluster.server.process.kill();
    assert_queued(&other_server, &[&second, &third]).await;
    approve_run(&other_server, &first).await;
    other_server.wait_for_open_waits(&second, 1).await;
    assert_queued(&other_server, &[&third]).await;
    approve_run(&other_server, &second).await;
    approve_run(&other_server, &third).await;
}

/// Has enough runs for a cluster's coordinator to continue as new.
async fn a_burst_on_two_servers_never_exceeds_the_limit(temporal: Option<TemporalServer>) {
    const RUN_COUNT: usize = 70;
    let flow =
        "steps: [{ id: a, use: script, with: { run: [sh, -c, 'mkdir lock && echo >> finished && rmdir lock'] } }]";
    let cluster = start_cluster(temporal, flow, "concurrency = 1");
    let servers = [&cluster.server, &TestServer::start(&cluster.test_dir)];
    let start_run = async |index: usize| servers[index % 2].start_call(&index.to_string()).await;
    for run_id in join_all((0..RUN_COUNT).map(start_run)).await {
        assert_eq!(cluster.server.wait_for_terminal_receipt(&run_id).await["state"], "completed");
    }
    assert_eq!(cluster.test_dir.read("finished").len(), RUN_COUNT);
    #[cfg(feature = "temporal")]
    if let Some(temporal) = &cluster.temporal {
        reload_config(&cluster, "").await;
        assert!(temporal.replay_histories("weir.limiter/deployment/test").await.len() > 1);
    }
}

async fn a_reload_adds_and_removes_a_limit(temporal: Option<TemporalServer>) {
    let cluster = start_cluster(temporal, APPROVAL_FLOW, "");
    let server = &cluster.server;
    let unlimited = [server.start_call("1").await, server.start_call("2").await];
    reload_config(&cluster, "concurrency = 2\nqueue = 3").await;
    let limited = [server.start_call("3").await, server.start_call("4").await, server.start_call("5").await];
    assert_eq!(fetch_status(server.build_call("6", &json!({}), 0)).await, 429);
    approve_run(server, &unlimited[0]).await;
    server.wait_for_open_waits(&limited[0], 1).await;
    assert_queued(server, &[&limited[1], &limited[2]]).await;
    reload_config(&cluster, "").await;
    for run_id in &limited {
        server.wait_for_open_waits(run_id, 1).await;
    }
}

async fn a_server_obeys_a_limit_that_only_another_server_has_loaded(temporal: Option<TemporalServer>) {
    let cluster = start_cluster(temporal, APPROVAL_FLOW, "");
    let server = &cluster.server;
    write_config(&cluster.test_dir, "concurrency = 1\nqueue = 1");
    let _other_server = TestServer::start(&cluster.test_dir);
    let run_ids = [server.start_call("1").await, server.start_call("2").await];
    assert_eq!(fetch_status(server.build_call("3", &json!({}), 0)).await, 429);
    server.wait_for_open_waits(&run_ids[0], 1).await;
    assert_queued(server, &[&run_ids[1]]).await;
    for run_id in &run_ids {
        approve_run(server, run_id).await;
    }
}

async fn cleanup_and_resumed_runs_wait_for_a_permit(temporal: Option<TemporalServer>) {
    let flow = "steps:
  - { id: approval, use: approve, with: { message: Go? } }
  - { id: cleanup, use: script, needs: [approval], always: true, with: { run: [sh, -c, 'echo $0 >> cleaned', '${{ run.id }}'] } }";
    let cluster = start_cluster(temporal, flow, "concurrency = 1");
    let server = &cluster.server;
    let first = server.start_call("1").await;
    let cancelled = server.start_call("2").await;
    server.wait_for_open_waits(&first, 1).await;
    cluster.test_dir.run_ok(&["cancel", &cancelled]);
    let third = server.start_call("3").await;
    assert_eq!(server.fetch_run(&cancelled, "").await["state"], "cancelling");
    approve_run(server, &first).await;
    server.wait_for_open_waits(&third, 1).await;
    assert_eq!(cluster.test_dir.read("cleaned"), format!("{first}\n{cancelled}\n"));

    let arguments = ["resume", &cancelled, "--from", "approval"];
    let _resume_process = crate::support::ChildGuard::spawn(&mut cluster.test_dir.weir_command(&arguments));
    let resumed = cluster.wait_for_run_list(&["--state", "accepted"], 1).await.remove(0);
    assert_eq!(extract_run_id(&server.fetch_run(&resumed, "").await), resumed);
    assert_queued(server, &[&resumed]).await;
    approve_run(server, &third).await;
    server.wait_for_open_waits(&resumed, 1).await;
}

async fn queued_runs_survive_a_restart(temporal: Option<TemporalServer>) {
    let mut cluster = start_cluster(temporal, APPROVAL_FLOW, "concurrency = 1");
    let first = cluster.server.start_call("1").await;
    let second = cluster.server.start_call("2").await;
    assert_eq!(cluster.wait_for_run_list(&["--state", "parked"], 1).await, [&*first]);
    assert_eq!(cluster.wait_for_run_list(&["--state", "accepted"], 1).await, [&*second]);
    cluster.crash_and_restart();
    assert_queued(&cluster.server, &[&second]).await;
    for run_id in [first, second] {
        approve_run(&cluster.server, &run_id).await;
    }
}

#[cfg(feature = "temporal")]
#[tokio::test(flavor = "multi_thread")]
async fn neither_an_abandoned_reservation_nor_a_terminated_workflow_leaks_a_permit() {
    let Some(temporal) = TemporalServer::start() else { return };
    let cluster = start_cluster(Some(temporal), APPROVAL_FLOW, "concurrency = 1");
    let temporal = cluster.temporal.as_ref().unwrap();
    // The request of a server that dies before it starts the run's workflow.
    let reservation = json!({"holder": {"run": "0".repeat(24)}, "default_limit": {"max_running": 1, "max_queued": 9}});
    let update = ["workflow", "update", "execute", "--workflow-id", "weir.limiter/deployment/test"];
    temporal
        .run_cli(&[&update[..], &["--name", "weir.reserve", "--input", &reservation.to_string()]].concat())
        .assert_exit_code(0);
    let mut run_ids = Vec::new();
    for key in ["1", "2", "3"] {
        run_ids.push(cluster.server.start_call(key).await);
    }
    cluster.server.wait_for_open_waits(&run_ids[0], 1).await;
    for run_id in [&run_ids[1], &run_ids[0]] {
        temporal.run_cli(&["workflow", "terminate", "--workflow-id", run_id]).assert_exit_code(0);
    }
    approve_run(&cluster.server, &run_ids[2]).await;
}

#[cfg(feature = "temporal")]
#[tokio::test(flavor = "multi_thread")]
async fn a_server_with_a_limited_deployment_starts_and_serves_the_others_with_no_worker() {
    let Some(temporal) = TemporalServer::start() else { return };
    let test_dir = temporal.configure_test_dir(TestDir::with_flow("steps: [{ id: a, use: noop }]"));
    write_config(&test_dir, "[deployments.limited]\nflow = 'flow.yaml'\ntool = 'limited'\nconcurrency = 1");
    let server = TestServer::start(&test_dir);
    assert_eq!(server.call_and_wait("k", json!({})).await["state"], "completed");
    let request = server.build_request(reqwest::Method::GET, crate::support::OPERATOR_TOKEN, "/metrics");
    assert_eq!(fetch_status(request).await, 200);
}
