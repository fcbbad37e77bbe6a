//! Which steps `weir resume` executes again, and which require confirmation.

use crate::support::{ChildGuard, TestDir, wait_until};

/// Returns once the step `charge` has had its effect and is still running. The last value is the run's id.
fn start_blocked_charge(fields: &str) -> (TestDir, ChildGuard, String) {
    let test_dir = TestDir::with_flow(&format!(
        "
steps:
  - {{ id: quote, use: script, with: {{ shell: echo quote >> calls.log }} }}
  - {{ id: charge, use: script, needs: [quote], {fields} with: {{ shell: echo charge >> calls.log; test -e unblocked || sleep 600 }} }}"
    ));
    let process = test_dir.spawn_weir(&["run", "flow.yaml"]);
    wait_until("the step `charge` has its effect", || test_dir.read("calls.log").contains("charge"));
    let run_id = test_dir.run_json(&["runs"], 0)[0]["run_id"].as_str().unwrap().to_owned();
    (test_dir, process, run_id)
}

#[test]
fn a_step_in_doubt_after_a_cancel_is_retried_only_after_confirmation() {
    for crashes_first in [false, true] {
        let (test_dir, mut process, run_id) = start_blocked_charge("");
        if crashes_first {
            process.kill();
        }
        test_dir.run_ok(&["cancel", &run_id]);
        process.wait_for_exit_code();
        let mut resumed = test_dir.write("unblocked", "").run_json(&["resume", &run_id], 75);
        assert_eq!(resumed["waits"][0]["kind"], "outcome_unknown");
        // Neither a second cancel nor `--fail` confirms the retry.
        for command in [&["cancel"][..], &["resume", "--fail"]] {
            let run_id = resumed["run_id"].as_str().unwrap();
            test_dir.run_weir(&[command, &[run_id]].concat());
            resumed = test_dir.run_json(&["resume", run_id], 75);
        }
        assert_eq!(test_dir.read("calls.log"), "quote\ncharge\n");
        let run_id = resumed["run_id"].as_str().unwrap();
        test_dir.run_ok(&["resume", run_id, "--retry"]);
        test_dir.run_ok(&["verify", run_id]);
        assert_eq!(test_dir.read("calls.log"), "quote\ncharge\ncharge\n");
    }
}

#[test]
fn an_idempotent_or_explicitly_selected_step_needs_no_confirmation() {
    for (fields, options) in [("idempotent: true,", &[][..]), ("", &["--from", "charge"])] {
        let (test_dir, mut process, run_id) = start_blocked_charge(fields);
        test_dir.run_ok(&["cancel", &run_id]);
        process.wait_for_exit_code();
        test_dir.write("unblocked", "").run_ok(&[&["resume", &run_id], options].concat());
        assert_eq!(test_dir.read("calls.log"), "quote\ncharge\ncharge\n");
    }
}

#[test]
fn rerunning_a_failed_sub_flow_reruns_its_cleanup() {
    let test_dir = TestDir::with_flow(
        "
steps:
  - { id: early, use: ./inner.yaml, on_error: continue }
  - { id: late, use: script, needs: [early], with: { shell: test -e fixed } }",
    );
    test_dir.write(
        "inner.yaml",
        "
name: inner
steps:
  - { id: lock, use: script, with: { shell: echo lock >> calls.log; test -e fixed } }
  - { id: unlock, use: script, always: true, needs: [lock], with: { shell: echo unlock >> calls.log } }",
    );
    test_dir.run_weir(&["run", "flow.yaml"]).assert_exit_code(1);
    test_dir.write("fixed", "").run_ok(&["resume", "--from", "late"]);
    assert_eq!(test_dir.read("calls.log"), "lock\nunlock\nlock\nunlock\n");
}

#[test]
fn an_always_step_between_two_identical_failures_is_not_treated_as_their_cleanup() {
    let test_dir = TestDir::with_flow(
        "
steps:
  - id: flaky
    use: script
    retry: { times: 1, backoff: 1ms }
    with: { shell: 'if test -e first; then touch second; until test -e done; do sleep 0.01; done; fi; touch first; test -e fixed' }
  - { id: wait, use: script, with: { shell: 'until test -e second; do sleep 0.01; done' } }
  - { id: record, use: script, always: true, needs: [wait], with: { shell: echo record >> calls.log } }
  - { id: dependent, use: script, needs: [record], with: { run: [touch, done] } }",
    );
    test_dir.run_weir(&["run", "flow.yaml"]).assert_exit_code(1);
    test_dir.write("fixed", "").run_ok(&["resume", "--from", "flaky"]);
    assert_eq!(test_dir.read("calls.log"), "record\n");
}
