//! Killing, interrupting and cancelling `weir run` in the middle of a step.

use rustix::process::Signal;

use crate::support::{ChildGuard, TestDir, is_alive, wait_for, wait_until};

/// Returns once the step `middle` has recorded its idempotency key and is blocked in a grandchild process, whose pid is
/// the last value. Only the first attempt blocks.
fn start_blocked_run(idempotent: bool) -> (TestDir, ChildGuard, String) {
    let test_dir = TestDir::with_flow(&format!(
        r#"steps:
  - sequence:
      - {{ id: first, use: script, with: {{ shell: echo first >> calls }} }}
      - {{ id: middle, use: script, idempotent: {idempotent}, with: {{ run: [sh, "${{{{ flow.dir }}}}/middle.sh"] }} }}
      - {{ id: last, use: script, with: {{ shell: echo last >> calls }} }}
      - {{ id: clean, use: script, always: true, with: {{ shell: echo clean >> calls }} }}"#
    ));
    test_dir.write(
        "middle.sh",
        "echo \"$WEIR_IDEMPOTENCY_KEY\" >> keys\ntest -e child && exit\nsleep 600 &\necho $! > child\nwait\n",
    );
    let weir = test_dir.spawn_weir(&["run", "flow.yaml"]);
    let child_pid = wait_for("the step starts", || Some(test_dir.read("child")).filter(|pid| pid.ends_with('\n')));
    (test_dir, weir, child_pid)
}

fn create_crashed_run(idempotent: bool) -> TestDir {
    let (test_dir, mut weir, child_pid) = start_blocked_run(idempotent);
    weir.kill();
    wait_until("the grandchild exits", || !is_alive(&child_pid));
    test_dir
}

#[test]
fn an_idempotent_step_is_retried_with_the_same_key_and_its_pinned_files() {
    let test_dir = create_crashed_run(true);
    test_dir.write("flow.yaml", "broken").write("middle.sh", "exit 1");
    assert!(test_dir.run_weir(&["runs"]).stdout.contains("interrupted"));
    assert_eq!(test_dir.run_json(&["resume"], 0)["steps"]["middle"]["attempts"], 2);
    assert_eq!(test_dir.read("calls"), "first\nlast\nclean\n");
    let keys = test_dir.read("keys");
    assert!(
        matches!(keys.lines().collect::<Vec<_>>()[..], [first_key, second_key] if first_key == second_key && !first_key.is_empty()),
        "{keys}"
    );
}

#[test]
fn a_non_idempotent_step_parks_until_the_user_resolves_its_outcome() {
    for (decision, expected_code, expected_attempt_count, expected_calls) in
        [("--retry", 0, 2, "first\nlast\nclean\n"), ("--fail", 1, 1, "first\nclean\n")]
    {
        let test_dir = create_crashed_run(false);
        for _ in 0..2 {
            let summary = test_dir.run_json(&["resume"], 75);
            assert_eq!(
                [&summary["state"], &summary["waits"][0]["kind"], &summary["waits"][0]["step"]],
                ["parked", "outcome_unknown", "middle"]
            );
        }
        assert_eq!(test_dir.read("keys").lines().count(), 1);
        test_dir.run_json(&["resume", decision], expected_code);
        assert_eq!(
            (test_dir.read("keys").lines().count(), &*test_dir.read("calls")),
            (expected_attempt_count, expected_calls)
        );
    }
}

#[test]
fn ctrl_c_leaves_the_run_ready_to_resume() {
    let (test_dir, mut weir, child_pid) = start_blocked_run(true);
    weir.send_signal(Signal::INT);
    assert_eq!(weir.wait_for_exit_code(), 130);
    wait_until("the grandchild exits", || !is_alive(&child_pid));
    test_dir.run_json(&["resume"], 0);
    assert_eq!(test_dir.read("calls"), "first\nlast\nclean\n");
}

#[test]
fn a_run_has_one_owner_and_a_cancel_reaches_it() {
    let (test_dir, mut weir, child_pid) = start_blocked_run(false);
    test_dir.run_weir(&["resume"]).assert_exit_code(2).assert_stderr_contains("another process");
    let run_id = test_dir.run_json(&["show"], 0)["run_id"].as_str().unwrap().to_owned();
    test_dir.run_ok(&["cancel", &run_id]);
    assert_eq!(weir.wait_for_exit_code(), 1);
    wait_until("the grandchild exits", || !is_alive(&child_pid));
    let summary = test_dir.run_json(&["show"], 0);
    assert_eq!([&summary["state"], &summary["error"]["terminal_reason"]], ["cancelled", "canceled"]);
    assert_eq!(test_dir.read("calls"), "first\nclean\n");
}

#[test]
fn cancelling_an_unowned_run_executes_cleanup_steps() {
    let test_dir = create_crashed_run(true);
    let run_id = test_dir.run_json(&["show"], 0)["run_id"].as_str().unwrap().to_owned();
    assert_eq!(test_dir.run_json(&["cancel", &run_id], 0)["state"], "cancelled");
    assert_eq!((test_dir.read("keys").lines().count(), &*test_dir.read("calls")), (1, "first\nclean\n"));
}
