//! Every run has one owner that can execute it, or is claimed by one.

use rustix::process::Signal;
use serde_json::json;

use super::{create_test_dir, is_interrupted, start_run, wait_for_started_count, wait_for_state};
use crate::support::{CommandOutput, StdioSession, TestDir, TestServer, send_expect_ok, send_request, wait_until};

const SECRET: (&str, &str) = ("DEPLOY_KEY", "deploy-key-0123456789");

const BLOCKING_FLOW: &str = r#"
steps:
  - { id: work, use: script, idempotent: true, with: { shell: "BLOCK" } }
"#;

#[tokio::test]
async fn a_new_server_takes_suspended_runs_while_the_old_server_drains() {
    let test_dir = create_test_dir(
        r#"
inputs: { blocks: boolean }
steps:
  - { id: work, use: script, when: "${{ inputs.blocks }}", with: { shell: "BLOCK" } }
  - { id: gate, use: approve, when: "${{ !inputs.blocks }}", timeout: 6s, on_error: continue, with: { message: Ship } }
  - { id: record, use: script, needs: [work], when: "${{ inputs.blocks }}", with: { shell: "echo $PPID >> parents" } }
"#,
    );
    let mut old_server = TestServer::start(&test_dir);
    let blocked_run = start_run(&old_server, "blocked", json!({"blocks": true})).await;
    let parked_run = start_run(&old_server, "parked", json!({"blocks": false})).await;
    wait_for_started_count(&test_dir, 1);
    let new_server = TestServer::start(&test_dir);
    old_server.process.send_signal(Signal::TERM);

    wait_for_state(&test_dir, &parked_run, "completed");
    test_dir.write("release", "");
    assert_eq!(old_server.process.wait_for_exit_code(), 0);
    wait_for_state(&test_dir, &blocked_run, "completed");
    assert_eq!(test_dir.read_lines("started").len(), 1);
    assert_eq!(test_dir.read_lines("parents"), [new_server.process.child.id().to_string()]);
}

#[tokio::test]
async fn a_live_server_claims_the_runs_of_a_server_that_is_killed() {
    let test_dir = create_test_dir(BLOCKING_FLOW);
    let first_server = TestServer::start(&test_dir);
    let _second_server = TestServer::start(&test_dir);
    let run_id = start_run(&first_server, "key", json!({})).await;
    wait_for_started_count(&test_dir, 1);
    drop(first_server);
    wait_for_started_count(&test_dir, 2);
    test_dir.write("release", "");
    wait_for_state(&test_dir, &run_id, "completed");
}

#[tokio::test]
async fn a_server_claims_the_runs_of_its_own_files_even_if_the_flow_is_renamed() {
    let test_dir = create_test_dir(BLOCKING_FLOW).with_file("other.yaml", "name: other\nsteps: [{ id: a, use: noop }]");
    let run_id = start_run(&TestServer::start(&test_dir), "key", json!({})).await;

    // Both claim their runs before they respond.
    let _other_server = TestServer::start_with_args(&test_dir, &["other.yaml"]);
    let _other_session = StdioSession::start(&mut test_dir.weir_command(&["mcp", "other.yaml"]));
    assert!(is_interrupted(&test_dir, &run_id));

    test_dir.replace_text("flow.yaml", "name: test", "name: renamed").write("release", "");
    let _server = TestServer::start(&test_dir);
    wait_for_state(&test_dir, &run_id, "completed");
}

#[tokio::test]
async fn a_server_leaves_a_run_whose_revision_needs_a_secret_that_it_lacks() {
    let environment = r#", env: { KEY: "${{ secret:DEPLOY_KEY }}" }"#;
    let test_dir = create_test_dir(&BLOCKING_FLOW.replace("\"BLOCK\"", &format!("\"BLOCK\"{environment}")));
    let start_with_secret = || TestServer::start_with_env(&test_dir, &["flow.yaml"], &[SECRET]);
    let run_id = start_run(&start_with_secret(), "key", json!({})).await;
    test_dir.replace_text("flow.yaml", environment, "").write("release", "");

    let _server_without_secret = TestServer::start(&test_dir);
    wait_until("the server warns", || test_dir.read("server.log").contains("the secret DEPLOY_KEY is not set"));
    let _server = start_with_secret();
    wait_for_state(&test_dir, &run_id, "completed");
}

#[test]
fn a_command_takes_a_run_only_if_it_can_execute_the_steps_that_remain() {
    let secret_script = r#"use: script, with: { run: [touch, done], env: { KEY: "${{ secret:DEPLOY_KEY }}" } }"#;
    let cases = [
        (format!("always: true, {secret_script}"), &["cancel"][..], Some("the secret DEPLOY_KEY is not set")),
        (secret_script.into(), &["cancel"], None),
        (secret_script.into(), &["answer", "--yes"], Some("the secret DEPLOY_KEY is not set")),
        ("use: prompt, with: { model: local/m, prompt: Hi }".into(), &["answer", "--yes"], Some("variable DEPLOY_KEY")),
    ];
    for (step, command, expected_error) in cases {
        let test_dir = TestDir::with_flow(&format!(
            "steps:\n- {{ id: gate, use: approve, with: {{ message: Ship }} }}\n- {{ id: last, needs: [gate], {step} }}"
        ))
        .with_file("weir.toml", "[providers.local]\nbase_url = 'http://127.0.0.1:1'\napi_key_env = 'DEPLOY_KEY'\n")
        .with_env(SECRET.0, SECRET.1);
        let parked = test_dir.run_json(&["run", "flow.yaml"], 75);
        let run_id = parked["run_id"].as_str().unwrap();
        let arguments = [command, &[run_id]].concat();
        let output = CommandOutput::capture(test_dir.weir_command(&arguments).env_remove(SECRET.0));
        let Some(expected_error) = expected_error else {
            output.assert_exit_code(0).assert_stderr_contains("is cancelled");
            continue;
        };
        output.assert_exit_code(2).assert_stderr_contains(expected_error);
        assert_eq!(test_dir.run_json(&["show", run_id], 0)["journal_digest"], parked["journal_digest"], "{step}");
        test_dir.run_ok(&["cancel", run_id]);
        assert_eq!(test_dir.join("done").exists(), step.contains("always"), "{step}");
    }
}

#[tokio::test]
async fn an_owner_stays_alive_and_receives_signals_after_its_pipe_is_deleted() {
    let test_dir = create_test_dir(BLOCKING_FLOW);
    let server = TestServer::start(&test_dir);
    let run_id = start_run(&server, "key", json!({})).await;
    wait_for_started_count(&test_dir, 1);
    test_dir.remove(".weir/owners");
    test_dir.assert_fails(&["resume", &run_id], 2, "is owned by another process");
    test_dir.run_ok(&["cancel", &run_id]);
    wait_for_state(&test_dir, &run_id, "cancelled");
    assert_eq!(test_dir.read_lines("started").len(), 1);
}

#[tokio::test]
async fn resume_sends_its_answer_to_the_server_that_owns_the_run() {
    let test_dir = create_test_dir(&BLOCKING_FLOW.replace("idempotent: true, ", ""));
    let server = TestServer::start(&test_dir);
    let run_id = start_run(&server, "key", json!({})).await;
    wait_for_started_count(&test_dir, 1);
    drop(server);
    let _server = TestServer::start(&test_dir);
    wait_for_state(&test_dir, &run_id, "parked");
    test_dir.write("release", "").run_ok(&["resume", &run_id, "--retry"]);
    wait_for_state(&test_dir, &run_id, "completed");
}

#[tokio::test]
async fn a_finished_run_accepts_only_a_repeat_of_its_answer() {
    let test_dir = create_test_dir("steps: [{ id: gate, use: approve, with: { message: Ship } }]");
    let server = TestServer::start(&test_dir);
    let run_id = start_run(&server, "key", json!({})).await;
    send_expect_ok(server.build_answer(&run_id, "gate", true)).await.unwrap();
    wait_for_state(&test_dir, &run_id, "completed");
    let build_keyless_answer = |wait_id: &str| {
        let route = format!("/waits/{wait_id}/answer");
        server.build_run_request(reqwest::Method::POST, &run_id, &route).body(r#"{"approved": false}"#)
    };
    let cases = [
        (server.build_answer(&run_id, "gate", true), 200),
        (server.build_answer(&run_id, "gate", false), 409),
        (server.build_answer(&run_id, "missing", true), 400),
        (build_keyless_answer("gate"), 400),
        (build_keyless_answer("missing"), 400),
    ];
    for (case_index, (request, expected_status)) in cases.into_iter().enumerate() {
        assert_eq!(send_request(request).await.0, expected_status, "case {case_index}");
    }
}

#[test]
fn a_command_leaves_a_run_whose_working_directory_or_agent_is_missing() {
    let flow = "steps:\n- { id: gate, use: approve, with: { message: Ship } }\n\
                - { id: work, use: agent, needs: [gate], with: { prompt: Hi } }";
    for (removed_path, expected_error) in [("project", "working directory"), ("bin/claude", "`claude` is not in PATH")]
    {
        let test_dir = TestDir::with_flow(flow).with_script("bin/claude", "exit 1").with_file("project/.keep", "");
        let search_path = test_dir.join("bin").display().to_string();
        let test_dir = test_dir.with_env("PATH", search_path);
        let mut command = test_dir.weir_command(&["run", "../flow.yaml"]);
        CommandOutput::capture(command.current_dir(test_dir.join("project")).env("WEIR_HOME", "../.weir"))
            .assert_exit_code(75);
        test_dir.remove(removed_path).assert_fails(&["answer", "--yes"], 2, expected_error);
    }
}
