//! A shutdown interrupts only the steps that had started, and fails none.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use weir_tools::limits::MAX_CHILD_PROCESSES;

use super::{create_test_dir, start_run, wait_for_started_count, wait_for_state};
use crate::support::{CALLER_TOKEN, StdioSession, TestDir, TestServer, is_alive, wait_until};

#[tokio::test]
async fn a_signal_to_weir_and_its_children_is_an_interruption_in_either_order() {
    let cases = [
        (r#"retry: 1, with: { shell: "BLOCK" }"#, true),
        (r#"retry: 1, with: { shell: "BLOCK" }"#, false),
        (r#"with: { shell: "BLOCK", ok_codes: [0, 143] }"#, true),
        (r#"retry: 1, with: { shell: "trap 'exit 1' TERM; BLOCK" }"#, false),
    ];
    for (step_fields, is_child_first) in cases {
        let test_dir = create_test_dir(&format!("steps: [{{ id: charge, use: script, {step_fields} }}]"));
        let mut server = TestServer::start(&test_dir);
        let run_id = start_run(&server, "key", json!({})).await;
        wait_for_started_count(&test_dir, 1);
        let child_pid = test_dir.read("started");
        let terminate_child = || kill_process(Pid::from_raw(child_pid.trim().parse().unwrap()).unwrap(), Signal::TERM);
        if is_child_first {
            terminate_child().unwrap();
            wait_until("the script exits", || !is_alive(&child_pid));
            server.process.send_signal(Signal::TERM);
        } else {
            server.process.send_signal(Signal::TERM);
            terminate_child().unwrap();
        }
        assert_eq!(server.process.wait_for_exit_code(), 0);
        let resumed = test_dir.write("release", "").run_json(&["resume", &run_id], 75);
        assert_eq!(resumed["waits"][0]["kind"], "outcome_unknown");
        assert_eq!(test_dir.read_lines("started").len(), 1);
    }
}

#[test]
fn a_signal_to_the_child_alone_is_a_failure() {
    let test_dir = TestDir::with_flow(r#"steps: [{ id: work, use: script, with: { shell: "kill $$" } }]"#);
    test_dir.run_flow(&[]).assert_failed("exit_code", "143");
}

#[test]
fn a_script_that_waits_for_a_permit_has_not_started() {
    let item_count = MAX_CHILD_PROCESSES + 40;
    let test_dir = create_test_dir(&format!(
        r#"
steps:
  - id: each
    use: script
    foreach: ${{{{ range({item_count}) }}}}
    concurrency: {item_count}
    with: {{ shell: "echo >> started; test -e release || exec sleep 600" }}
"#
    ));
    let mut process = test_dir.spawn_weir(&["run", "flow.yaml"]);
    wait_for_started_count(&test_dir, MAX_CHILD_PROCESSES);
    process.send_signal(Signal::INT);
    assert_eq!(process.wait_for_exit_code(), 130);
    let resumed = test_dir.write("release", "").run_json(&["resume"], 75);
    assert_eq!(resumed["waits"].as_array().unwrap().len(), MAX_CHILD_PROCESSES);
    assert_eq!(test_dir.read_lines("started").len(), item_count);
}

#[tokio::test]
async fn time_in_the_queue_for_a_permit_is_not_running_time() {
    let test_dir = create_test_dir(&format!(
        r#"
inputs: {{ count: integer }}
steps:
  - id: each
    use: script
    foreach: ${{{{ range(inputs.count) }}}}
    concurrency: {MAX_CHILD_PROCESSES}
    with: {{ shell: "echo >> started; test -e release || exec sleep 600" }}
"#
    ));
    let config = "[deployments.test]\nflow = 'flow.yaml'\n\
                  [deployments.timed]\nflow = 'flow.yaml'\ntool = 'timed'\nbudget = { max_time = '4s' }\n";
    let server = TestServer::start(test_dir.write("weir.toml", config));
    let blocking_run = start_run(&server, "blocking", json!({"count": MAX_CHILD_PROCESSES})).await;
    wait_for_started_count(&test_dir, MAX_CHILD_PROCESSES);
    let path = "/tools/timed?wait_ms=4500";
    let (_, receipt) = server.post(CALLER_TOKEN, path, "timed", json!({"count": 1})).await;
    assert_eq!(receipt["terminal"], json!(null));
    test_dir.write("release", "").run_ok(&["cancel", &blocking_run]);
    wait_for_state(&test_dir, receipt["run_id"].as_str().unwrap(), "completed");
}

#[test]
fn sighup_reloads_an_mcp_server_and_its_step_continues() {
    let test_dir = create_test_dir(r#"steps: [{ id: work, use: script, with: { shell: "BLOCK" } }]"#);
    let mut session = StdioSession::start(&mut test_dir.weir_command(&["mcp", "flow.yaml"]));
    session.send_call("test", json!({}), json!({}));
    wait_for_started_count(&test_dir, 1);
    test_dir.replace_text("flow.yaml", "name: test", "name: renamed");
    session.process.send_signal(Signal::HUP);
    test_dir.write("release", "");
    assert_eq!(session.read_result()["structuredContent"]["state"], "completed");
    wait_until("the renamed tool is served", || {
        session.send_call("renamed", json!({}), json!({}));
        session.read_result()["structuredContent"]["state"] == "completed"
    });
}

#[tokio::test]
async fn a_cancel_stops_a_step_while_its_server_drains() {
    let test_dir = create_test_dir(r#"steps: [{ id: work, use: script, with: { shell: "BLOCK" } }]"#);
    let server = TestServer::start(&test_dir);
    let run_id = start_run(&server, "key", json!({})).await;
    wait_for_started_count(&test_dir, 1);
    server.process.send_signal(Signal::TERM);
    wait_until("the server drains", || test_dir.read("server.log").contains("Stopping."));
    test_dir.run_ok(&["cancel", &run_id]);
    // No other process takes the run, so it finishes only if the draining server handles the cancel.
    wait_for_state(&test_dir, &run_id, "cancelled");
}
