//! No child process survives its step's timeout, a cancel or Weir's exit.

#![cfg(target_os = "linux")]

use rustix::process::Signal;

use crate::support::{TestDir, is_alive, wait_until};

/// Starts a plain child, a child with an empty environment, a child in a new session, and another that also ignores
/// SIGTERM.
const PROCESS_TREE_SCRIPT: &str = r#"
sleep 600 & echo $! >> pids
env -i sleep 600 & echo $! >> pids
setsid sh -c 'echo $$ >> pids; exec sleep 600' &
setsid sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 600' &
echo $$ >> pids
until test $(wc -l < pids) = 5; do sleep 0.01; done
touch ready
"#;

fn create_process_tree_test_dir(epilogue: &str, fields: &str) -> TestDir {
    let flow = format!("steps: [{{ id: s, use: script, with: {{ run: [./process-tree] }}, {fields} }}]");
    TestDir::with_flow(&flow).with_script("process-tree", &format!("{PROCESS_TREE_SCRIPT}{epilogue}"))
}

fn count_live_children(test_dir: &TestDir) -> usize {
    test_dir.read("pids").lines().filter(|pid| is_alive(pid)).count()
}

#[test]
fn children_are_killed_on_signal() {
    for signal in [Signal::KILL, Signal::INT, Signal::TERM] {
        let test_dir = create_process_tree_test_dir("wait", "");
        let running = test_dir.spawn_weir(&["run", "flow.yaml"]);
        wait_until("the children start", || test_dir.join("ready").exists());
        assert_eq!(count_live_children(&test_dir), 5);
        running.send_signal(signal);
        running.wait_for_summary();
        wait_until("the children exit", || count_live_children(&test_dir) == 0);
    }
}

#[test]
fn children_are_killed_on_cancel_after_a_grace_period() {
    let test_dir = create_process_tree_test_dir("wait", "")
        .with_script("process-tree", &format!("trap 'sleep 0.1; touch cleaned' TERM\n{PROCESS_TREE_SCRIPT}wait"));
    let running = test_dir.spawn_weir(&["run", "flow.yaml", "--format", "json"]);
    wait_until("the children start", || test_dir.join("ready").exists());
    test_dir.run_weir(&["cancel", test_dir.run_for_summary(&["show"]).run_id()]);
    assert_eq!(running.wait_for_summary().summary["error"]["terminal_reason"], "canceled");
    wait_until("the children exit", || count_live_children(&test_dir) == 0);
    assert!(test_dir.join("cleaned").exists());
}

#[test]
fn children_are_killed_when_their_step_completes() {
    // The first script times out. The second exits while its children still have its output pipes open.
    for (epilogue, timeout, expected_status) in [("wait", "1s", "failed"), ("echo done", "30s", "succeeded")] {
        let flow = format!(
            "steps:
  - {{ id: s, use: script, timeout: {timeout}, on_error: continue, with: {{ run: [./process-tree] }} }}
  - {{ id: blocking, use: script, needs: [s], with: {{ shell: 'touch next; until test -e seen; do sleep 0.02; done' }} }}"
        );
        let test_dir =
            TestDir::with_flow(&flow).with_script("process-tree", &format!("{PROCESS_TREE_SCRIPT}{epilogue}"));
        let running = test_dir.spawn_weir(&["run", "flow.yaml", "--format", "json"]);
        wait_until("the next step starts", || test_dir.join("next").exists());
        wait_until("the children exit", || count_live_children(&test_dir) == 0);
        test_dir.write("seen", "");
        assert_eq!(running.wait_for_summary().summary["steps"]["s"]["status"], expected_status);
    }
}

#[test]
fn children_are_killed_when_weir_is_killed_during_a_spawn_burst() {
    let test_dir = TestDir::with_flow(
        "steps: [{ id: s, use: script, foreach: '${{ range(200) }}', concurrency: 200, with: { shell: 'echo $$ >> pids; exec sleep 600' } }]",
    );
    let mut running = test_dir.spawn_weir(&["run", "flow.yaml"]);
    wait_until("the first child starts", || test_dir.join("pids").exists());
    running.kill();
    std::thread::sleep(std::time::Duration::from_millis(300));
    wait_until("the children exit", || count_live_children(&test_dir) == 0);
}
