//! Ordinary operation: restarts, several processes, edits, resumes, and files that disappear.

mod concurrency;
mod idempotency_keys;
mod ownership;
mod random_operations;
mod shutdown;
mod state_directory;
mod successors;

use rustix::process::Signal;
use serde_json::{Value as Json, json};

use crate::support::{TestDir, TestServer, extract_run_id, send_expect_ok, wait_until};

/// A shell command that appends its process id to `started`, and then waits until the file `release` exists.
const BLOCKING_COMMAND: &str = "echo $$ >> started; until test -e release; do sleep 0.02; done";

/// Replaces `BLOCK` in `flow` with [`BLOCKING_COMMAND`].
fn create_test_dir(flow: &str) -> TestDir {
    TestDir::with_flow(&flow.replace("BLOCK", BLOCKING_COMMAND))
}

/// Calls the tool `test` without waiting, and returns the run's id.
async fn start_run(server: &TestServer, key: &str, input: Json) -> String {
    extract_run_id(&send_expect_ok(server.build_call(key, &input, 0)).await.unwrap()).into()
}

/// Reads the run through the command line, which never claims it.
fn wait_for_state(test_dir: &TestDir, run_id: &str, expected_state: &str) {
    wait_until(&format!("the run is {expected_state}"), || {
        test_dir.run_json(&["show", run_id], 0)["state"] == json!(expected_state)
    });
}

fn wait_for_started_count(test_dir: &TestDir, expected_count: usize) {
    wait_until("the scripts start", || test_dir.read_lines("started").len() >= expected_count);
}

fn is_interrupted(test_dir: &TestDir, run_id: &str) -> bool {
    test_dir.run_ok(&["runs"]).stdout.lines().any(|line| line.contains(run_id) && line.contains("interrupted"))
}

fn reload_server(test_dir: &TestDir, server: &TestServer) {
    let count_reloads = || test_dir.read("server.log").matches("Reloaded.").count();
    let previous_count = count_reloads();
    server.process.send_signal(Signal::HUP);
    wait_until("the server reloads", || count_reloads() > previous_count);
}
