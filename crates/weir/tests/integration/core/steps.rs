//! The runtime behaviour of each step field.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{TestDir, wait_for, weir_binary};

#[test]
fn retries_share_an_idempotency_key_and_foreach_items_do_not() {
    let test_dir = TestDir::with_flow(
        r#"steps:
  - id: each
    use: script
    foreach: [a, b]
    retry: { times: 2, backoff: 1ms }
    with: { shell: 'echo "$WEIR_IDEMPOTENCY_KEY" >> "$ITEM"; test "$(wc -l < "$ITEM")" -ge 3', env: { ITEM: "${{ item }}" } }"#,
    );
    assert_eq!(
        test_dir.run_json(&["run", "flow.yaml"], 0)["steps"]["each[1]"],
        json!({"status": "succeeded", "attempts": 3})
    );
    let [a, b] = ["a", "b"]
        .map(|file| test_dir.read(file).lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>());
    assert!(a.len() == 1 && b.len() == 1 && a != b, "{a:?} {b:?}");
}

#[test]
fn each_kind_of_failure_has_its_reason_and_exit_code() {
    let cases = [
        ("{ id: a, use: script, with: { shell: exit 3 } }", "execution_failed", 1),
        ("{ id: a, use: script, timeout: 50ms, with: { run: [sleep, 60] } }", "execution_failed", 5),
        ("{ id: a, use: sleep, timeout: 10ms, with: { for: 1h } }", "execution_failed", 5),
        ("{ id: a, use: ./slow.yaml, timeout: 50ms }", "execution_failed", 5),
        ("{ id: a, use: set, with: { v: '${{ [1][2] }}' } }", "execution_failed", 1),
        ("{ id: a, use: assert, with: { that: false } }", "gate_failed", 1),
        ("{ id: a, use: assert, with: { that: false, exit_code: 42 } }", "gate_failed", 42),
        ("{ id: a, max: 2, until: false, repeat: [{ id: b, use: set }] }", "gate_failed", 9),
    ];
    for (step, expected_reason, expected_code) in cases {
        let test_dir = TestDir::with_flow(&format!("steps: [{step}]"));
        test_dir.write("slow.yaml", "name: slow\nsteps: [{ id: s, use: script, with: { run: [sleep, 60] } }]");
        let error = &test_dir.run_json(&["run", "flow.yaml"], expected_code)["error"];
        assert_eq!((&error["terminal_reason"], &error["step"]), (&json!(expected_reason), &json!("a")), "{step}");
    }
}

#[test]
fn a_failure_lets_running_steps_finish_and_the_first_error_is_reported() {
    let test_dir = TestDir::with_flow(
        "steps:
  - { id: bad, use: script, with: { shell: exit 1 } }
  - { id: slow, use: script, with: { shell: 'until test -e cleaned; do sleep 0.01; done' } }
  - { id: delay, use: sleep, with: { for: 1h } }
  - { id: after, use: script, needs: slow, with: { run: [touch, wrong] } }
  - { id: clean, use: script, needs: bad, always: true, with: { shell: 'touch cleaned; exit 2' } }",
    );
    let summary = test_dir.run_json(&["run", "flow.yaml"], 1);
    assert_eq!(
        ["slow", "delay", "after", "clean"].map(|step_id| summary["steps"][step_id]["status"].clone()),
        ["succeeded", "skipped", "skipped", "failed"]
    );
    assert_eq!(summary["error"]["step"], "bad");
}

#[test]
fn a_foreach_skips_all_items_or_none() {
    let test_dir = TestDir::with_flow(
        r#"inputs: { go: { type: boolean, default: false } }
steps:
  - { id: a, use: set, when: "${{ inputs.go }}", with: { v: x } }
  - { id: each, use: script, foreach: [0, 1], with: { run: [touch, "${{ item == 0 ? 'first' : steps.a.output.v }}"] } }"#,
    );
    assert_eq!(test_dir.run_json(&["run", "flow.yaml"], 0)["steps"]["each"]["status"], "skipped");
    assert!(!test_dir.join("first").exists());
}

#[test]
fn after_a_loop_a_step_reference_resolves_to_the_last_iteration() {
    let test_dir = TestDir::with_flow(
        r#"steps:
  - id: l
    max: 9
    every: 1ms
    until: ${{ length(rounds.n) == 3 }}
    repeat:
      - { id: n, use: set, with: { v: "${{ round }}" } }
      - { id: even, use: set, when: "${{ round % 2 == 0 }}", with: { v: "${{ round }}" } }
output: ["${{ steps.n.output.v }}", "${{ steps.even.output.v ?? 'none' }}", "${{ steps.even.status }}", "${{ rounds.even }}"]"#,
    );
    assert_eq!(test_dir.run_json(&["run", "flow.yaml"], 0)["output"], json!([3, "none", "skipped", [{"v": 2}]]));
}

#[test]
fn a_loop_reads_another_loop_as_any_later_step_does() {
    let reads = r#"{ n: "${{ steps.n.output.v }}", all: "${{ length(rounds.even) }}", even: "${{ steps.even.output.v ?? 'none' }}",
        statuses: "${{ [steps.n.status, steps.even.status, steps.fails.status] }}", error: "${{ steps.fails.error.code ?? '' }}" }"#;
    let test_dir = TestDir::with_flow(&format!(
        r#"steps:
  - id: first
    max: 9
    until: ${{{{ round == 3 }}}}
    repeat:
      - {{ id: n, use: set, with: {{ v: "${{{{ round }}}}" }} }}
      - {{ id: even, use: set, when: "${{{{ round % 2 == 0 }}}}", with: {{ v: "${{{{ round }}}}" }} }}
      - {{ id: fails, use: assert, on_error: continue, with: {{ that: "${{{{ round < 3 }}}}" }} }}
  - id: second
    max: 9
    until: ${{{{ round == 2 }}}}
    repeat:
      - {{ id: inside, use: set, with: {reads} }}
      - {{ id: unmet, use: set, with: {{ v: "${{{{ steps.even.output.v }}}}" }} }}
  - {{ id: outside, use: set, with: {reads} }}
output: ["${{{{ steps.inside.output }}}}", "${{{{ steps.outside.output }}}}", "${{{{ steps.unmet.status }}}}"]"#
    ));
    let output = &test_dir.run_json(&["run", "flow.yaml"], 0)["output"];
    assert_eq!(output[0], output[1]);
    assert_eq!(output[0]["statuses"], json!(["succeeded", "skipped", "failed"]));
    assert_eq!(
        json!([output[0]["n"], output[0]["all"], output[0]["even"], output[2]]),
        json!([3, 1, "none", "skipped"])
    );
}

#[test]
fn two_loops_with_the_maximum_iteration_count_can_be_chained() {
    let test_dir = TestDir::with_flow(
        r#"steps:
  - { id: xs, max: 1000, until: "${{ round == 1000 }}", repeat: [{ id: x, use: set, with: { v: "${{ round }}" } }] }
  - id: ys
    max: 1000
    until: ${{ steps.x.status == 'succeeded' && round == length(rounds.x) }}
    repeat: [{ id: y, use: set, with: { v: "${{ (previous.y.output.v ?? 0) + steps.x.output.v }}" } }]
output: ${{ steps.y.output.v }}"#,
    );
    assert_eq!(test_dir.run_json(&["run", "flow.yaml"], 0)["output"], 1_000_000);
}

#[test]
fn batched_js_steps_are_committed_before_an_effect_and_during_a_long_step() {
    let binary = weir_binary();
    let test_dir = TestDir::with_flow(&format!(
        r#"steps:
  - sequence:
      - {{ id: before, use: js, foreach: "${{{{ range(20) }}}}", concurrency: 1, with: {{ code: "() => 1" }} }}
      - {{ id: effect, use: script, with: {{ shell: '"$WEIR" show --format json > snapshot.json', env: {{ WEIR: "{binary}" }} }} }}
      - {{ id: after, use: js, with: {{ code: "() => 1" }} }}
      - {{ id: infinite, use: js, timeout: 10m, with: {{ code: "() => {{ for (;;); }}" }} }}"#
    ));
    let _running = test_dir.spawn_weir(&["run", "flow.yaml"]);
    wait_for("the last step is stored as running", || {
        let summary =
            Some(test_dir.run_weir(&["show", "--format", "json"])).filter(|summary| summary.code == 0)?.parse_json();
        (summary["steps"]["infinite"]["status"] == "running").then_some(())
    });
    let snapshot: serde_json::Value = serde_json::from_str(&test_dir.read("snapshot.json")).unwrap();
    assert_eq!(
        [&snapshot["steps"]["before"]["status"], &snapshot["steps"]["effect"]["status"]],
        ["succeeded", "running"]
    );
}

#[test]
fn rejection_skips_dependent_steps_but_does_not_terminate_a_loop() {
    let test_dir = TestDir::with_flow(
        r#"steps:
  - id: l
    max: 3
    until: ${{ steps.ship.status == 'succeeded' }}
    repeat:
      - { id: ok, use: approve, on_error: continue, with: { message: Ship? } }
      - { id: pack, use: noop }
      - { id: ship, use: script, with: { shell: echo once >> shipped } }
  - { id: notify, use: set, needs: l }"#,
    );
    let run_id = test_dir.run_json(&["run", "flow.yaml"], 75)["run_id"].as_str().unwrap().to_owned();
    assert_eq!(test_dir.run_json(&["answer", &run_id, "--no"], 75)["steps"]["l.1.ship"]["status"], "skipped");
    assert_eq!(test_dir.run_json(&["answer", &run_id[..6], "--yes"], 0)["steps"]["notify"]["status"], "succeeded");
    assert_eq!(test_dir.read("shipped"), "once\n");
}

#[test]
fn sub_flow_steps_and_artifacts_are_named_by_full_path() {
    let test_dir =
        TestDir::with_flow("steps: [{ id: each, use: ./sub/flow.yaml, foreach: [1, 2], with: { n: '${{ item }}' } }]");
    test_dir.write("sub/print.sh", "echo \"$1\"");
    test_dir.write("sub/flow.yaml", "name: sub\ninputs: { n: number }\nsteps: [{ id: print, use: script, artifact: output.txt, with: { run: [sh, '${{ flow.dir }}/print.sh', '${{ inputs.n }}'] } }]");
    let summary = test_dir.run_json(&["run", "flow.yaml"], 0);
    assert_eq!(summary["steps"]["each[1]/print"]["status"], "succeeded");
    let artifact = format!("{}/artifacts/each.1.output.txt", summary["run_dir"].as_str().unwrap());
    assert_eq!(test_dir.read(&artifact), "2\n");

    std::fs::remove_file(&artifact).unwrap();
    test_dir.run_ok(&["show"]);
    assert_eq!(test_dir.read(&artifact), "2\n", "the artifact is rebuilt from the journal");
    assert!(test_dir.run_weir(&["logs", "--step", "each"]).stdout.contains("each[0]/print | 1"));
}

#[test]
fn a_blob_is_stored_once_however_many_steps_reference_it() {
    let test_dir = TestDir::with_flow(
        r#"steps:
  - { id: big, use: script, with: { shell: "head -c 3000000 /dev/zero | tr '\\0' x" } }
  - { id: pass, use: set, foreach: "${{ range(200) }}", with: { v: "${{ steps.big.output.stdout }}" } }
  - { id: count, use: script, with: { run: [wc, -c], stdin: "${{ steps.pass.output[199].v }}" } }
output: ["${{ number(steps.count.output.stdout) }}", "${{ length(steps.big.output.stdout) }}"]"#,
    );
    assert_eq!(test_dir.run_json(&["run", "flow.yaml"], 0)["output"], json!([3_000_000, 3_000_000]));
    assert_eq!(std::fs::read_dir(test_dir.join(".weir/blobs")).unwrap().count(), 1);
}

#[test]
fn a_symlink_in_the_run_directory_cannot_redirect_an_artifact() {
    let test_dir = TestDir::with_flow(
        r#"steps: [{ id: a, use: script, artifact: out, with: { shell: 'mkdir "$RELAY_RUN_DIR/artifacts"; ln -s "$PWD/target" "$RELAY_RUN_DIR/artifacts/out"; echo overwritten' } }]"#,
    );
    test_dir.write("target", "target").run_ok(&["run", "flow.yaml"]);
    assert_eq!(test_dir.read("target"), "target");
}

#[test]
fn logs_do_not_split_lines() {
    let test_dir = TestDir::with_flow(
        "steps: [{ id: a, use: script, with: { shell: 'printf one; sleep 0.05; echo two; printf end' } }]",
    );
    test_dir.run_ok(&["run", "flow.yaml"]);
    let logs = test_dir.run_ok(&["logs"]).stdout;
    assert!(logs.contains("a | onetwo\n") && logs.contains("a | end\n"), "{logs}");
}

#[test]
fn state_is_private_and_a_pure_run_has_no_directory() {
    let test_dir = TestDir::with_flow("steps: [{ id: a, use: set }]");
    assert_eq!(test_dir.run_json(&["runs"], 0), json!([]));
    let run_ids = [(); 2].map(|()| test_dir.run_json(&["run", "flow.yaml"], 0)["run_id"].clone());
    assert_eq!(
        test_dir.run_json(&["runs"], 0).as_array().unwrap().iter().map(|run| &run["run_id"]).collect::<Vec<_>>(),
        [&run_ids[1], &run_ids[0]]
    );
    assert_eq!(std::fs::metadata(test_dir.join(".weir")).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(test_dir.read(".weir/.gitignore"), "*\n");
    assert!(!test_dir.join(".weir/runs").exists());
    assert!(!test_dir.join(".weir/weir.db-wal").exists(), "a command checkpoints the WAL before it exits");
}
