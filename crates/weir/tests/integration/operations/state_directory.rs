//! A server acknowledges only what it has stored, and recreates the files that are not needed to resume a run.

use std::fs;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use super::{create_test_dir, start_run, wait_for_started_count, wait_for_state};
use crate::support::{TestDir, TestServer, fetch_status, send_expect_ok};

const PARKING_FLOW: &str = "steps: [{ id: gate, use: approve, with: { message: Ship } }]";

/// Returns the statuses of a new call, of an answer to `run_id`, and of the health check.
async fn fetch_statuses(server: &TestServer, run_id: &str) -> [u16; 3] {
    let (call_status, answer_status) = tokio::join!(
        fetch_status(server.build_call("new", &json!({}), 0)),
        fetch_status(server.build_answer(run_id, "gate", true))
    );
    [call_status, answer_status, fetch_status(server.build_request(Method::GET, "", "/healthz")).await]
}

#[tokio::test]
async fn a_server_is_unavailable_while_its_database_is_not_in_place() {
    for path in [".weir", ".weir/weir.db", ".weir/weir.db-wal"] {
        let test_dir = create_test_dir(PARKING_FLOW);
        let server = TestServer::start(&test_dir);
        let run_id = start_run(&server, "first", json!({})).await;
        fs::rename(test_dir.join(path), test_dir.join("moved")).unwrap();
        assert_eq!(fetch_statuses(&server, &run_id).await, [503; 3], "{path}");
        fs::rename(test_dir.join("moved"), test_dir.join(path)).unwrap();
        assert_eq!(fetch_statuses(&server, &run_id).await, [200; 3], "{path}");
    }
}

#[tokio::test]
async fn a_server_does_not_use_a_database_that_replaced_its_own() {
    let test_dir = create_test_dir(PARKING_FLOW);
    let mut server = TestServer::start(&test_dir);
    let run_id = start_run(&server, "first", json!({})).await;
    test_dir.remove(".weir");
    let new_server = TestServer::start(&test_dir);
    start_run(&new_server, "second", json!({})).await;
    assert_eq!(fetch_statuses(&server, &run_id).await, [503; 3]);
    server.process.send_signal(Signal::TERM);
    server.process.wait_for_exit_code();
    drop(new_server);
    assert_eq!(test_dir.count_runs(), 1);
}

#[tokio::test]
async fn a_server_is_unavailable_while_another_process_holds_the_write_lock() {
    let test_dir = create_test_dir(PARKING_FLOW);
    let server = TestServer::start(&test_dir);
    let run_id = start_run(&server, "first", json!({})).await;
    let database = rusqlite::Connection::open(test_dir.join(".weir/weir.db")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(fetch_statuses(&server, &run_id).await, [503; 3]);
    drop(database);
    assert_eq!(fetch_statuses(&server, &run_id).await, [200; 3]);
    wait_for_state(&test_dir, &run_id, "completed");
}

#[tokio::test]
async fn deleted_bundles_and_run_directories_are_recreated() {
    let test_dir = create_test_dir(
        r#"
steps:
  - { id: note, use: set, handoff: note, with: { text: kept } }
  - { id: wait, use: script, needs: [note], with: { shell: "BLOCK" } }
  - id: read
    use: script
    needs: [wait]
    with: { run: [cat, "${{ flow.dir }}/data.txt", "${{ run.dir }}/handoffs/note.json"] }
output: { text: "${{ steps.read.output.stdout }}" }
"#,
    )
    .with_file("data.txt", "asset\n");
    let server = TestServer::start(&test_dir);
    start_run(&server, "in-progress", json!({})).await;
    wait_for_started_count(&test_dir, 1);
    test_dir.remove(".weir/bundles").remove(".weir/runs").write("release", "");
    for key in ["in-progress", "later"] {
        let receipt = server.call_and_wait(key, json!({})).await;
        assert_eq!(receipt["terminal"]["result"]["text"], "asset\n\"kept\"\n", "{receipt}");
        test_dir.remove(".weir/bundles");
    }
}

#[test]
fn a_run_continues_in_a_moved_state_directory_and_verifies() {
    let test_dir = TestDir::with_flow(
        r#"
steps:
  - { id: paths, use: set, with: { file: "${{ run.dir }}/result.txt" } }
  - { id: gate, use: approve, needs: [paths], with: { message: Ship } }
  - { id: write, use: script, needs: [gate], with: { run: [touch, "${{ steps.paths.output.file }}", "${{ run.dir }}/other"] } }
"#,
    );
    test_dir.run_json(&["run", "flow.yaml"], 75);
    fs::rename(test_dir.join(".weir"), test_dir.join("moved")).unwrap();
    let test_dir = test_dir.with_env("WEIR_HOME", "moved");
    let run = test_dir.run_json(&["answer", "--yes"], 0);
    let run_id = run["run_id"].as_str().unwrap();
    assert!(test_dir.join(format!("moved/runs/{run_id}/result.txt")).exists() && !test_dir.join(".weir").exists());
    test_dir.run_ok(&["verify", run_id]);
}

#[tokio::test]
async fn a_stopped_owner_makes_an_answer_unavailable_until_it_continues() {
    let test_dir = create_test_dir(PARKING_FLOW);
    let owner = TestServer::start(&test_dir);
    let other_server = TestServer::start(&test_dir);
    let run_id = start_run(&owner, "key", json!({})).await;
    owner.process.send_signal(Signal::STOP);
    assert_eq!(fetch_status(other_server.build_answer(&run_id, "gate", true)).await, 503);
    test_dir.assert_fails(&["answer", &run_id, "--no"], 7, "the signal is recorded");
    owner.process.send_signal(Signal::CONT);
    send_expect_ok(other_server.build_answer(&run_id, "gate", true)).await.unwrap();
    wait_for_state(&test_dir, &run_id, "completed");
}
