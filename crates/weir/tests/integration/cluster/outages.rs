//! Temporal or the store is unreachable, or Temporal has deleted a run's history.

use std::sync::Arc;

use reqwest::Method;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::support::{
    CommandOutput, EffectService, TemporalServer, TestCluster, TestDir, TestServer, bind_loopback_socket,
    extract_run_id, fetch_status, is_alive, send_expect_ok, start_worker, wait_until_async,
};

/// Inserts a TCP proxy before the S3 server. The proxy closes every connection while the returned value is `false`.
async fn start_s3_proxy(temporal: &mut TemporalServer) -> Arc<watch::Sender<bool>> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let is_reachable = Arc::new(watch::Sender::new(true));
    let proxy_url = format!("http://{}", listener.local_addr().unwrap());
    let target = std::mem::replace(&mut temporal.s3_url, proxy_url).replace("http://", "");
    let sender = is_reachable.clone();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(&target).await.unwrap();
            let mut is_reachable = sender.subscribe();
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = is_reachable.wait_for(|is_reachable| !is_reachable) => {}
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                }
            });
        }
    });
    is_reachable
}

async fn assert_unavailable(server: &TestServer) {
    let response = server.build_call("rejected", &json!({}), 0).send().await.unwrap();
    assert_eq!((response.status().as_u16(), response.headers().contains_key("retry-after")), (503, true));
    wait_for_health_status(server, 503).await;
}

async fn wait_for_health_status(server: &TestServer, expected_status: u16) {
    wait_until_async("the health check has the expected status", async || {
        fetch_status(server.build_request(Method::GET, "", "/healthz")).await == expected_status
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unreachable_service_is_reported_at_startup() {
    let Some(mut temporal) = TemporalServer::new() else { return };
    let test_dir = temporal.configure_test_dir(TestDir::with_flow("steps: [{ id: a, use: noop }]"));
    let commands = [&["worker"][..], &["serve", "flow.yaml", "--listen", "127.0.0.1:0"], &["runs"]];
    for command in commands {
        test_dir.assert_fails(command, 7, "Temporal at temporal://127.0.0.1:");
    }

    // Starts Temporal without Weir's search attributes, so Weir must register them.
    temporal.start_process(&[]);
    assert_eq!(test_dir.run_json(&["runs"], 0), json!([]));
    let (_socket, closed_address) = bind_loopback_socket();
    let store = format!("file://{}/store", test_dir.path().display());
    test_dir.write("store/format", r#"{"format": 99}"#);
    let cases = [
        ("AWS_ENDPOINT", format!("http://{closed_address}"), "the store s3://weir/"),
        ("AWS_SECRET_ACCESS_KEY", "wrong".into(), "403"),
        ("WEIR_STORE", format!("{store}/not/mounted"), "the store file://"),
        ("WEIR_STORE", store, "upgrade Weir"),
        ("TEMPORAL_NAMESPACE", "elsewhere".into(), "elsewhere"),
        ("TEMPORAL_TLS", "true".into(), "Temporal at"),
    ];
    for (name, value, expected_message) in cases {
        for command in commands {
            CommandOutput::capture(test_dir.weir_command(command).env(name, &value))
                .assert_exit_code(7)
                .assert_stderr_contains(expected_message);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_survives_a_store_outage() {
    let Some(mut temporal) = TemporalServer::start() else { return };
    let service = EffectService::start();
    let is_reachable = start_s3_proxy(&mut temporal).await;
    let flow = "steps: [{ id: a, POST(large-blocked) }, { id: b, POST(after), needs: [a] }]";
    let cluster = TestCluster::start(Some(temporal), service.create_test_dir(flow));
    let run_id =
        extract_run_id(&send_expect_ok(cluster.server.build_call("k", &json!({}), 0)).await.unwrap()).to_owned();
    wait_until_async("the step starts", async || service.effect_count() == 1).await;
    is_reachable.send_replace(false);
    service.unblock_responses();
    assert_unavailable(&cluster.server).await;
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!(cluster.server.fetch_run(&run_id, "").await["state"], "running");
    is_reachable.send_replace(true);
    assert_eq!(cluster.server.wait_for_terminal_receipt(&run_id).await["state"], "completed");
    assert_eq!(service.paths(), ["large-blocked", "after"]);
    wait_for_health_status(&cluster.server, 200).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn expression_evaluation_survives_a_store_outage() {
    let Some(mut temporal) = TemporalServer::start() else { return };
    let service = EffectService::start();
    let is_reachable = start_s3_proxy(&mut temporal).await;
    let flow = "steps:
  - { id: a, POST(large) }
  - { id: b, POST(blocked), needs: [a] }
  - { id: c, use: set, needs: [b], with: { twice: '${{ steps.a.output.text }}${{ steps.a.output.text }}' } }
output: { length: '${{ length(steps.c.output.twice) }}' }";
    let cluster = TestCluster::start(Some(temporal), service.create_test_dir(flow));
    let run_id =
        extract_run_id(&send_expect_ok(cluster.server.build_call("k", &json!({}), 0)).await.unwrap()).to_owned();
    wait_until_async("the second step starts", async || service.effect_count() == 2).await;
    is_reachable.send_replace(false);
    service.unblock_responses();
    wait_until_async("the worker logs the store error", async || {
        cluster.test_dir.read("worker.log").contains("the store s3://")
    })
    .await;
    is_reachable.send_replace(true);
    assert_eq!(
        cluster.server.wait_for_terminal_receipt(&run_id).await["terminal"]["result"],
        json!({"length": 200_010})
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_survives_a_temporal_outage() {
    let Some(temporal) = TemporalServer::start() else { return };
    let service = EffectService::start();
    let flow = "steps: [{ id: a, POST(a) }, { id: approval, use: approve, needs: [a], with: { message: Go? } }, { id: b, POST(b), needs: [approval], idempotent: true }]";
    let mut cluster = TestCluster::start(Some(temporal), service.create_test_dir(flow));
    let run_id = extract_run_id(&cluster.server.call_and_wait("k", json!({})).await).to_owned();
    cluster.temporal.as_mut().unwrap().kill_process();
    assert_unavailable(&cluster.server).await;
    assert_eq!(fetch_status(cluster.server.build_run_request(Method::GET, &run_id, "")).await, 503);
    cluster.temporal.as_mut().unwrap().start_process(&[]);
    wait_until_async("the answer is accepted", async || {
        fetch_status(cluster.server.build_answer(&run_id, "approval", true)).await < 300
    })
    .await;
    assert_eq!(cluster.server.wait_for_terminal_receipt(&run_id).await["state"], "completed");
    assert_eq!(service.paths(), ["a", "b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disconnected_worker_stops_its_steps() {
    let Some(temporal) = TemporalServer::start() else { return };
    let flow = "steps: [{ id: a, use: script, with: { run: [sh, -c, 'echo $$ >> pid; exec sleep 600'] } }]";
    let mut cluster = TestCluster::start(Some(temporal), TestDir::with_flow(flow));
    let run_id =
        extract_run_id(&send_expect_ok(cluster.server.build_call("k", &json!({}), 0)).await.unwrap()).to_owned();
    wait_until_async("the script starts", async || cluster.test_dir.read("pid").ends_with('\n')).await;
    cluster.temporal.as_mut().unwrap().kill_process();
    wait_until_async("the script is stopped", async || !is_alive(&cluster.test_dir.read("pid"))).await;
    cluster.temporal.as_mut().unwrap().start_process(&[]);
    wait_until_async("the server reconnects", async || {
        fetch_status(cluster.server.build_run_request(Method::GET, &run_id, "")).await < 300
    })
    .await;
    assert_eq!(cluster.server.wait_for_open_waits(&run_id, 1).await[0]["kind"], "outcome_unknown");
    assert_eq!(cluster.test_dir.read("pid").lines().count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_history_contains_no_secret_and_receipts_and_keys_survive_its_deletion() {
    const SECRET: &str = "open-sesame-0123456789";
    let Some(temporal) = TemporalServer::start() else { return };
    let flow = r#"steps: [{ id: a, use: script, with: { run: [sh, -c, 'echo "$T" | tee -a ran'], env: { T: '${{ secret:TOKEN }}' } } }]"#;
    // The store is a shared directory. Only the worker has the secret.
    let store_dir = TestDir::new();
    let configure = |test_dir| {
        temporal
            .configure_test_dir(test_dir)
            .with_env("WEIR_STORE", format!("file://{}/store", store_dir.path().display()))
    };
    let server_dir = configure(TestDir::with_flow(flow));
    let worker_dir = configure(TestDir::new()).with_env("TOKEN", SECRET);
    let server = TestServer::start(&server_dir);
    let run_id = extract_run_id(&send_expect_ok(server.build_call("k", &json!({}), 0)).await.unwrap()).to_owned();
    assert_eq!(server.fetch_run(&run_id, "").await["state"], "running", "a run can be read with no worker");
    let _worker = start_worker(&worker_dir);
    let receipt = server.wait_for_terminal_receipt(&run_id).await;
    temporal.run_cli(&["workflow", "result", "--workflow-id", &run_id]).assert_exit_code(0);

    let history =
        temporal.run_cli(&["workflow", "show", "--workflow-id", &run_id, "--detailed"]).assert_exit_code(0).stdout;
    assert!(history.contains("exit_code") && !history.contains(SECRET), "{history}");
    for file in walkdir::WalkDir::new(store_dir.path()).into_iter().flatten() {
        assert!(!store_dir.read(file.path()).contains(SECRET), "{file:?}");
    }
    temporal.run_cli(&["workflow", "delete", "--workflow-id", &run_id]).assert_exit_code(0);
    let is_deleted = || temporal.run_cli(&["workflow", "describe", "--workflow-id", &run_id]).code != 0;
    wait_until_async("Temporal deletes the workflow", async || is_deleted()).await;
    let server = TestServer::start(&server_dir);
    assert_eq!(server.call_and_wait("k", json!({})).await, receipt);
    assert_eq!(worker_dir.read("ran"), format!("{SECRET}\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_temporal_cancel_cancels_the_run_and_termination_is_reported() {
    let Some(temporal) = TemporalServer::start() else { return };
    let service = EffectService::start();
    let flow = "steps: [{ id: approval, use: approve, with: { message: Go? } }, { id: cleanup, POST(cleanup), needs: [approval], always: true }]";
    let cluster = TestCluster::start(Some(temporal), service.create_test_dir(flow));
    let [cancelled, terminated] =
        [cluster.server.call_and_wait("1", json!({})).await, cluster.server.call_and_wait("2", json!({})).await];
    let temporal = cluster.temporal.as_ref().unwrap();
    let cancelled = extract_run_id(&cancelled);
    let terminated = extract_run_id(&terminated);
    cluster.server.wait_for_open_waits(cancelled, 1).await;
    temporal.run_cli(&["workflow", "cancel", "--workflow-id", cancelled]).assert_exit_code(0);
    assert_eq!(cluster.server.wait_for_terminal_receipt(cancelled).await["state"], "cancelled");
    assert_eq!(service.paths(), ["cleanup"]);
    temporal.run_cli(&["workflow", "terminate", "--workflow-id", terminated]).assert_exit_code(0);
    cluster
        .test_dir
        .run_weir(&["answer", terminated, "--yes"])
        .assert_exit_code(2)
        .assert_stderr_contains("terminated in Temporal");
    assert!(cluster.wait_for_run_list(&["--state", "parked"], 0).await.is_empty());
}
