//! `weir prune`, `retention` and `weir backup`.

use std::{
    fs::{self, File},
    time::UNIX_EPOCH,
};

use serde_json::json;

use crate::support::{EffectService, TestDir, TestServer, extract_run_id, send_expect_ok, wait_until_async};

const FLOW: &str = r#"
inputs: { word: string, parks: { type: boolean, default: false } }
steps:
  - { id: produce, use: script, with: { shell: "echo $WORD >> calls.log; yes $WORD | head -n 50000", env: { WORD: "${{ inputs.word }}" } } }
  - { id: gate, use: approve, when: "${{ inputs.parks }}", needs: [produce], with: { message: go } }
  - { id: end, use: set, with: { lines: "${{ length(lines(steps.produce.output.stdout)) }}", gate: "${{ steps.gate.status }}" } }
output: ${{ steps.end.output.lines }}
"#;

fn count_entries(test_dir: &TestDir, directory: &str) -> usize {
    fs::read_dir(test_dir.join(".weir").join(directory)).map_or(0, Iterator::count)
}

#[test]
fn prune_removes_data_of_finished_runs_and_retains_data_of_unfinished_runs() {
    let test_dir = TestDir::with_flow(FLOW);
    test_dir.run_ok(&["run", "flow.yaml", "shared"]);
    let parked = test_dir.run_json(&["run", "flow.yaml", "shared", "--parks"], 75);
    test_dir.write("flow.yaml", format!("name: edited\n{FLOW}")).run_ok(&["run", "flow.yaml", "unique"]);
    test_dir.write(".weir/blobs/.tmpLeftByACrash", "half");
    test_dir.run_ok(&["prune"]).assert_stderr_contains("Removed 0 finished runs older than 30d, 1 blob and 0 bundles");

    let pruned = test_dir.run_json(&["prune", "--older-than", "0s"], 0);
    assert_eq!(pruned, json!({"runs": 2, "blobs": 1, "bundles": 1, "was_shared": false}));
    assert_eq!(["runs", "logs", "blobs", "bundles"].map(|directory| count_entries(&test_dir, directory)), [1; 4]);
    assert_eq!(test_dir.run_json(&["answer", extract_run_id(&parked), "--yes"], 0)["output"], 50_000);
    test_dir.run_ok(&["prune", "--older-than", "0s"]);
    assert_eq!(["runs", "logs", "blobs", "bundles"].map(|directory| count_entries(&test_dir, directory)), [0; 4]);
    test_dir.run_ok(&["run", "flow.yaml", "again"]);
    test_dir
        .run_weir(&["prune", "--older-than", "soon"])
        .assert_exit_code(2)
        .assert_stderr_contains("a number and a unit");
}

/// The second run reuses no result, but inherits the `js` step's input: a blob that references the first run's blob.
#[test]
fn a_blob_referenced_only_by_another_blob_is_retained() {
    let build_flow = |word: &str| {
        format!(
            r#"
name: test
steps:
  - {{ id: produce, use: script, with: {{ shell: "yes {word} | head -n 50000" }} }}
  - {{ id: gate, use: approve, needs: [produce], with: {{ message: go }} }}
  - id: size
    use: js
    needs: [gate]
    with: {{ code: "list => list.length", input: "${{{{ [steps.produce.output.stdout] + range(30000) }}}}" }}"#
        )
    };
    let test_dir = TestDir::with_flow(&build_flow("first"));
    let first = test_dir.run_json(&["run", "flow.yaml"], 75);
    test_dir.run_ok(&["answer", extract_run_id(&first), "--yes"]);
    test_dir
        .write("flow.yaml", build_flow("second"))
        .run_weir(&["run", "flow.yaml", "--reuse", extract_run_id(&first)])
        .assert_exit_code(75);
    let pruned = test_dir.run_json(&["prune", "--older-than", "0s"], 0);
    assert_eq!((&pruned["runs"], &pruned["blobs"], count_entries(&test_dir, "blobs")), (&json!(1), &json!(0), 3));
}

#[tokio::test]
async fn prune_with_a_running_server_expires_keys_and_retains_the_bundle_and_recent_blobs() {
    let service = EffectService::start();
    let test_dir = service.create_test_dir("inputs: { n: string }\nsteps:\n  - { id: a, POST(large-${{ inputs.n }}) }");
    let server = TestServer::start(&test_dir);
    let first = server.call_and_wait("k", json!({"n": "old"})).await;
    server.call_and_wait("j", json!({"n": "saved-again"})).await;
    for blob in fs::read_dir(test_dir.join(".weir/blobs")).unwrap() {
        File::open(blob.unwrap().path()).unwrap().set_modified(UNIX_EPOCH).unwrap();
    }
    server.call_and_wait("i", json!({"n": "saved-again"})).await;
    let pruned = test_dir.run_json(&["prune", "--older-than", "0s"], 0);
    assert_eq!(pruned, json!({"runs": 3, "blobs": 1, "bundles": 0, "was_shared": true}));
    let second = server.call_and_wait("k", json!({"n": "old"})).await;
    assert_ne!(extract_run_id(&first), extract_run_id(&second));
    drop(server);
    test_dir.run_ok(&["verify", extract_run_id(&second)]);
}

#[tokio::test]
async fn a_server_with_a_retention_period_prunes_automatically() {
    let test_dir = TestDir::with_flow(FLOW);
    test_dir.write("weir.toml", "retention = \"1s\"");
    let server = TestServer::start(&test_dir);
    send_expect_ok(server.build_call("ends", &json!({"word": "a"}), 0)).await.unwrap();
    let parked = server.call_and_wait("waits", json!({"word": "b", "parks": true})).await;
    wait_until_async("the finished run is pruned", async || test_dir.count_runs() == 1).await;
    assert_eq!(test_dir.run_json(&["show", extract_run_id(&parked)], 0)["state"], "parked");
}

#[tokio::test]
async fn an_online_backup_restores_unfinished_runs() {
    let test_dir = TestDir::with_flow(FLOW);
    let input = json!({"word": "restored", "parks": true});
    let server = TestServer::start(&test_dir);
    let parked = server.call_and_wait("k", input.clone()).await;
    for n in 0..10 {
        send_expect_ok(server.build_call(&n.to_string(), &json!({"word": format!("busy{n}")}), 0)).await.unwrap();
    }
    test_dir.run_ok(&["backup", "copy"]);
    test_dir.run_weir(&["backup", "copy"]).assert_exit_code(7).assert_stderr_contains("is not empty");
    drop(server);

    let test_dir = test_dir.with_env("WEIR_HOME", "copy");
    let server = TestServer::start(&test_dir);
    send_expect_ok(server.build_answer(extract_run_id(&parked), "gate", true)).await.unwrap();
    assert_eq!(server.call_and_wait("k", input).await["terminal"]["result"]["value"], 50_000);
    assert_eq!((test_dir.count_runs(), test_dir.read("calls.log").matches("restored").count()), (11, 1));
}
