//! `kill -9` of the server in each state of a run.

use std::{collections::BTreeMap, time::Duration};

use rustix::process::Signal;
use serde_json::json;
use weir_server::{client::Run, wire::WaitKind};

use super::flows::APPROVAL_FLOW;
use crate::support::{
    CALLER_TOKEN, OPERATOR_TOKEN, TestDir, TestServer, is_alive, wait_for_completion, wait_until_async,
    wait_until_parked,
};

/// The step `middle` records its idempotency key and its pid, and then blocks until the file `go` exists.
fn build_interruptible_flow(idempotent: bool) -> String {
    format!(
        r#"
name: job
steps:
  - sequence:
      - {{ id: first, use: script, with: {{ shell: echo first >> calls.log }} }}
      - id: middle
        use: script
        idempotent: {idempotent}
        with: {{ shell: 'echo "$WEIR_IDEMPOTENCY_KEY" >> keys; echo $$ >> pids; until test -e go; do sleep 0.02; done' }}
      - {{ id: last, use: script, with: {{ shell: echo last >> calls.log }} }}
"#
    )
}

async fn wait_for_child_exit(test_dir: &TestDir) {
    wait_until_async("the step's process exits", async || !is_alive(&test_dir.read_lines("pids")[0])).await;
}

/// Starts a run, kills the server while its step is running, and returns a new server with the run.
async fn restart_server_during_step(test_dir: &TestDir) -> (TestServer, Run) {
    let server = TestServer::start_with_args(test_dir, &["job.yaml"]);
    let run = server.start_run(CALLER_TOKEN, "job", "k", json!({})).await;
    wait_until_async("the step is running", async || !test_dir.read_lines("pids").is_empty()).await;
    drop(server);
    wait_for_child_exit(test_dir).await;
    test_dir.write("go", "");
    (TestServer::start_with_args(test_dir, &["job.yaml"]), run)
}

/// Acceptance criterion 5 of the Flow Tool API.
#[tokio::test]
async fn an_interrupted_idempotent_step_is_retried_with_the_same_key() {
    let test_dir = TestDir::with_served_flows(&[&build_interruptible_flow(true)]);
    let (server, run) = restart_server_during_step(&test_dir).await;
    wait_until_async("the run resumes automatically", async || test_dir.read_lines("calls.log").len() == 2).await;
    assert_eq!(
        wait_for_completion(&mut server.attach_to_run(CALLER_TOKEN, &run).await).await["terminal_reason"],
        "success"
    );
    let keys = test_dir.read_lines("keys");
    assert!(keys.len() == 2 && keys[0] == keys[1] && !keys[0].is_empty(), "{keys:?}");
    assert_eq!(test_dir.read_lines("calls.log"), ["first", "last"]);
}

/// Acceptance criterion 5 of the Flow Tool API.
#[tokio::test]
async fn an_unknown_outcome_parks_the_run_until_an_operator_resolves_it() {
    for (should_retry, expected_reason, expected_attempt_count) in
        [(true, "success", 2), (false, "execution_failed", 1)]
    {
        let test_dir = TestDir::with_served_flows(&[&build_interruptible_flow(false)]);
        let (server, run) = restart_server_during_step(&test_dir).await;
        let mut run = server.attach_to_run(OPERATOR_TOKEN, &run).await;
        let wait = wait_until_parked(&mut run).await;
        assert_eq!(
            (run.waits().await.unwrap()[0].kind, test_dir.read_lines("keys").len()),
            (WaitKind::OutcomeUnknown, 1)
        );
        run.approve(&wait, should_retry, "decided").await.unwrap();
        assert_eq!(wait_for_completion(&mut run).await["terminal_reason"], expected_reason);
        assert_eq!(
            (test_dir.read_lines("keys").len(), test_dir.read_lines("calls.log").len()),
            (expected_attempt_count, expected_attempt_count)
        );
    }
}

/// Acceptance criterion 5 of the Flow Tool API.
#[tokio::test]
async fn an_approval_wait_survives_a_restart() {
    let test_dir = TestDir::with_served_flows(&[APPROVAL_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["gated.yaml"]);
    let mut before = server.start_run(CALLER_TOKEN, "gated", "k", json!({})).await;
    let wait = wait_until_parked(&mut before).await;
    drop(server);
    let server = TestServer::start_with_args(&test_dir, &["gated.yaml"]);
    let mut run = server.attach_to_run(OPERATOR_TOKEN, &before).await;
    run.receipt().check_successor_of(before.receipt()).unwrap();
    run.approve(&wait, true, "yes").await.unwrap();
    assert_eq!(wait_for_completion(&mut run).await["result"]["by"], "operator");
    assert_eq!(test_dir.read_lines("calls.log"), ["before", "after"]);
}

/// Kills the server during repeated calls, while some runs are being admitted and others are between steps.
/// Acceptance criterion 5 of the Flow Tool API.
#[tokio::test]
async fn a_crash_during_admission_or_between_steps_loses_and_repeats_no_acknowledged_work() {
    let build_step = |id| {
        format!(
            "      - {{ id: {id}, use: script, with: {{ shell: 'echo {id}$N >> calls.log', env: {{ N: \"${{{{ inputs.n }}}}\" }} }} }}\n"
        )
    };
    let test_dir = TestDir::with_served_flows(&[&format!(
        "name: steps\ninputs: {{ n: integer }}\nsteps:\n  - sequence:\n{}",
        ["a", "b", "c"].map(build_step).concat()
    )]);
    let mut rng = fastrand::Rng::with_seed(5);
    let mut acknowledged = BTreeMap::new();
    let mut sent_count = 0;
    for _ in 0..5 {
        let server = TestServer::start_with_args(&test_dir, &["steps.yaml"]);
        let (client, tool) = server.connect_to_tool(CALLER_TOKEN, "steps").await;
        let kill = async {
            tokio::time::sleep(Duration::from_millis(rng.u64(20..120))).await;
            server.process.send_signal(Signal::KILL);
        };
        let call = async {
            loop {
                sent_count += 1;
                let input = weir_spec::Value::from_data(&json!({"n": sent_count}));
                let Ok(run) = client.invoke(&tool, &input, &format!("k{sent_count}"), None).await else { break };
                acknowledged.insert(sent_count, run.receipt().run_id.clone());
            }
        };
        tokio::join!(kill, call);
    }
    let server = TestServer::start_with_args(&test_dir, &["steps.yaml"]);
    for n in 1..=sent_count {
        let (_, receipt) = server.post(CALLER_TOKEN, "/tools/steps", &format!("k{n}"), json!({"n": n})).await;
        assert!(acknowledged.get(&n).is_none_or(|id| receipt["run_id"] == **id), "call {n} created a second run");
        let counts = ["a", "b", "c"]
            .map(|id| test_dir.read_lines("calls.log").iter().filter(|line| **line == format!("{id}{n}")).count());
        let is_consistent =
            if receipt["state"] == "parked" { counts.iter().all(|count| *count <= 1) } else { counts == [1; 3] };
        assert!(is_consistent, "call {n}: {counts:?} {receipt}");
    }
    assert!(!acknowledged.is_empty());
}

#[tokio::test]
async fn sigterm_responds_to_waiting_callers_and_drains_a_short_step() {
    let test_dir = TestDir::with_served_flows(&[&build_interruptible_flow(false)]);
    let mut server = TestServer::start_with_args(&test_dir, &["job.yaml"]);
    let stop = async {
        wait_until_async("the step is running", async || !test_dir.read_lines("pids").is_empty()).await;
        server.process.send_signal(Signal::TERM);
    };
    let ((status, receipt), ()) = tokio::join!(server.post(CALLER_TOKEN, "/tools/job", "k", "{}"), stop);
    assert_eq!((status, &receipt["state"]), (200, &json!("running")));
    test_dir.write("go", "");
    assert_eq!(server.process.wait_for_exit_code(), 0);
    let (_, receipt) =
        TestServer::start_with_args(&test_dir, &["job.yaml"]).post(CALLER_TOKEN, "/tools/job", "k", "{}").await;
    assert_eq!((&receipt["state"], test_dir.read_lines("keys").len()), (&json!("completed"), 1));
}
