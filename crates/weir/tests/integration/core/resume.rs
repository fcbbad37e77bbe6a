//! Resuming a failed run.

use crate::support::TestDir;

const FLAKY_FLOW: &str = r#"steps:
  - { id: create, use: script, with: { shell: 'echo create >> calls; echo stored > "$RELAY_RUN_DIR/note"' } }
  - id: each
    use: script
    needs: create
    foreach: [a, b, c]
    concurrency: 1
    with:
      shell: 'echo "$ITEM" >> calls; echo "$WEIR_IDEMPOTENCY_KEY" >> "keys-$ITEM"; test "$ITEM" != b || test -e fixed; cat "$RELAY_RUN_DIR/note"'
      env: { ITEM: "${{ item }}" }
"#;

#[test]
fn a_resumed_run_reuses_results_idempotency_keys_and_the_run_directory() {
    let test_dir = TestDir::with_flow(&format!("{FLAKY_FLOW}output: ${{{{ steps.each.output[2].stdout }}}}"));
    let failed = test_dir.run_json(&["run", "flow.yaml"], 1);
    let run_id = failed["run_id"].as_str().unwrap();
    let resumed = test_dir.write("fixed", "").run_json(&["resume"], 0);
    assert_eq!((&resumed["resumes"], resumed["output"].as_str()), (&failed["run_id"], Some("stored\n")));
    assert_eq!(test_dir.read("calls"), "create\na\nb\nb\nc\n");
    let keys = test_dir.read("keys-b");
    assert_eq!(keys.lines().next(), keys.lines().nth(1));
    let mut expected_report = failed.clone();
    expected_report["resumed_by"] = resumed["run_id"].clone();
    assert_eq!(test_dir.run_json(&["show", run_id], 0), expected_report, "a finished run is immutable");

    assert_eq!(test_dir.run_json(&["resume", run_id], 0)["run_id"], resumed["run_id"]);
    assert_eq!(test_dir.read("calls"), "create\na\nb\nb\nc\n", "resuming it twice repeats nothing");
}

#[test]
fn resuming_after_cleanup_requires_a_start_step() {
    let test_dir = TestDir::with_flow(&format!(
        "{FLAKY_FLOW}  - {{ id: undo, use: script, needs: each, always: true, with: {{ shell: echo undo >> calls }} }}"
    ));
    test_dir.run_json(&["run", "flow.yaml"], 1);
    test_dir.write("fixed", "").run_weir(&["resume"]).assert_exit_code(2).assert_stderr_contains("--from");
    test_dir.run_weir(&["resume", "--from", "eahc"]).assert_exit_code(2).assert_stderr_contains("did you mean `each`?");
    test_dir.run_json(&["resume", "--from", "each"], 0);
    assert_eq!(test_dir.read("calls"), "create\na\nb\nundo\na\nb\nc\nundo\n");
}

#[test]
fn a_tolerated_failure_is_retried_only_if_no_successful_step_read_it() {
    let test_dir = TestDir::with_flow(
        r#"steps:
  - { id: used, use: script, on_error: continue, with: { shell: 'echo >> used; test -e fixed' } }
  - { id: built, use: set, with: { v: "${{ steps.used.status }}" } }
  - { id: tested, use: script, needs: built, on_error: continue, with: { shell: 'echo >> tested; test -e fixed' } }
  - { id: gate, use: assert, with: { that: "${{ steps.tested.status == 'succeeded' }}" } }
output: ["${{ steps.built.output.v }}", "${{ steps.used.status }}"]"#,
    );
    test_dir.run_json(&["run", "flow.yaml"], 1);
    assert_eq!(test_dir.write("fixed", "").run_json(&["resume"], 0)["output"], serde_json::json!(["failed", "failed"]));
    assert_eq!([test_dir.read("used"), test_dir.read("tested")], ["\n", "\n\n"]);
}
