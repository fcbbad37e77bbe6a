//! The run that resumes a failed run: its keys, its caller and its directory.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;

use super::{create_test_dir, start_run, wait_for_started_count, wait_for_state};
use crate::support::{CALLER_TOKEN, EffectService, TestDir, TestServer, extract_run_id, wait_until};

#[test]
fn only_a_step_that_succeeded_and_is_covered_by_from_gets_a_new_key() {
    let service = EffectService::start();
    let test_dir = service.create_test_dir(
        r#"
steps:
  - { id: deploy, foreach: [a, b], POST(deploy-${{ item }}) }
  - { id: check, use: script, needs: [deploy], with: { shell: "echo $WEIR_IDEMPOTENCY_KEY >> check-keys; false" } }
"#,
    );
    test_dir.run_json(&["run", "flow.yaml"], 1);
    for (arguments, expected_key_count) in [(&["--from", "deploy"][..], 4), (&[], 4), (&["--from", "deploy"], 6)] {
        let run = test_dir.run_json(&[&["resume"], arguments].concat(), 1);
        let keys: BTreeSet<_> = service.effects().into_iter().map(|effect| effect.idempotency_key).collect();
        assert_eq!((keys.len(), service.effect_count()), (expected_key_count, expected_key_count));
        test_dir.run_ok(&["verify", extract_run_id(&run)]);
    }
    let check_keys = test_dir.read_lines("check-keys");
    assert_eq!((check_keys.len(), BTreeSet::from_iter(check_keys).len()), (4, 1));
}

#[tokio::test]
async fn a_successor_keeps_its_caller_and_a_server_continues_it() {
    let test_dir = create_test_dir(
        r#"steps: [{ id: work, use: script, idempotent: true, with: { shell: "test -e fixed; BLOCK" } }]"#,
    );
    let server = TestServer::start(&test_dir);
    let failed = server.call_and_wait("key", json!({})).await;
    let failed_id = extract_run_id(&failed);
    assert_eq!(failed.get("resumed_by"), None);
    let resume_process = test_dir.write("fixed", "").spawn_weir(&["resume", failed_id]);
    wait_for_started_count(&test_dir, 1);
    resume_process.send_signal(Signal::KILL);

    let resumed_by = server.call_and_wait("key", json!({})).await["resumed_by"].take();
    let successor_id = resumed_by.as_str().unwrap();
    test_dir.write("release", "");
    wait_for_state(&test_dir, successor_id, "completed");
    let (status, receipt) = server.get(CALLER_TOKEN, &format!("/api/v1/flow-runs/{successor_id}")).await;
    assert_eq!((status, &receipt["input_digest"]), (200, &failed["input_digest"]));
    assert_eq!(server.fetch_run(failed_id, "").await, failed);
    assert_eq!(test_dir.run_json(&["show", failed_id], 0)["resumed_by"], resumed_by);
    for command in [&["show", failed_id][..], &["runs", "--state", "failed"]] {
        let text = test_dir.run_ok(command).stdout;
        assert!(text.contains(&format!("resumed by {successor_id}")) && !text.contains("weir resume"), "{text}");
    }
}

#[test]
fn no_reused_value_or_symlink_refers_to_the_old_directory() {
    let test_dir = TestDir::with_flow(
        r#"
steps:
  - { id: small, use: set, with: { file: "${{ run.dir }}/small" } }
  - id: large
    use: script
    idempotent: true
    with: { shell: 'cd "$RELAY_RUN_DIR"; mkdir -p real; ln -s "$PWD/real" link; echo "$PWD/large"; yes "" | head -n 100000' }
  - id: write
    use: script
    with:
      shell: test -e fixed; touch "$SMALL" "$LARGE" "$RELAY_RUN_DIR/link/linked"
      env: { SMALL: "${{ steps.small.output.file }}", LARGE: "${{ trim(steps.large.output.stdout) }}" }
output: ${{ steps.small.output.file }}
"#,
    );
    let failed = test_dir.run_json(&["run", "flow.yaml"], 1);
    let failed_id = extract_run_id(&failed);
    test_dir.write("fixed", "");
    for arguments in [&["resume", failed_id][..], &["run", "flow.yaml", "--reuse", failed_id]] {
        let run = test_dir.run_json(arguments, 0);
        let run_dir = run["run_dir"].as_str().unwrap();
        assert_eq!(run["output"], format!("{run_dir}/small"));
        for name in ["small", "large", "real/linked"] {
            assert!(test_dir.join(format!("{run_dir}/{name}")).exists(), "{name} after {arguments:?}");
            assert!(!test_dir.join(format!(".weir/runs/{failed_id}/{name}")).exists(), "{name} after {arguments:?}");
        }
        test_dir.run_ok(&["verify", extract_run_id(&run)]);
    }
}

#[tokio::test]
async fn a_successor_waits_for_its_deployments_permit() {
    let test_dir = create_test_dir(
        r#"
inputs: { blocks: boolean }
steps:
  - { id: block, use: script, when: "${{ inputs.blocks }}", with: { shell: "BLOCK" } }
  - { id: check, use: script, needs: [block], with: { run: [test, -e, fixed] } }
"#,
    )
    .with_file("weir.toml", "[deployments.test]\nflow = 'flow.yaml'\nconcurrency = 1\n");
    let server = TestServer::start(&test_dir);
    let failed = server.call_and_wait("failed", json!({"blocks": false})).await;
    start_run(&server, "holder", json!({"blocks": true})).await;
    let resume_process =
        test_dir.write("fixed", "").spawn_weir(&["resume", extract_run_id(&failed), "--format", "json"]);
    wait_until("the successor is queued", || test_dir.run_json(&["runs"], 0)[0]["state"] == "accepted");
    test_dir.write("release", "");
    resume_process.wait_for_summary().expect_output();
}

#[tokio::test]
async fn a_key_is_not_pruned_while_a_successor_continues_its_run() {
    let test_dir = create_test_dir(
        "steps:\n- { id: check, use: script, with: { run: [test, -e, fixed] } }\n\
         - { id: gate, use: approve, needs: [check], with: { message: Ship } }",
    );
    let server = TestServer::start(&test_dir);
    let failed = server.call_and_wait("key", json!({})).await;
    test_dir.run_json(&["resume"], 1);
    test_dir.write("fixed", "").run_json(&["resume"], 75);
    assert_eq!(test_dir.run_json(&["prune", "--older-than", "0s"], 0)["runs"], 0);
    assert_eq!(server.call_and_wait("key", json!({})).await["run_id"], failed["run_id"]);
    test_dir.run_ok(&["answer", "--yes"]);
    wait_until("all three runs are pruned", || test_dir.run_json(&["prune", "--older-than", "0s"], 0)["runs"] == 3);
}
