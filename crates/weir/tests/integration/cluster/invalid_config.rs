//! Cluster configurations that Weir rejects.

use crate::support::TestDir;

const FLOW: &str = "steps: [{ id: a, use: noop }]";

#[test]
fn engine_and_store_are_required_together() {
    let test_dir = TestDir::with_flow(FLOW);
    for command in
        [&["worker"][..], &["runs", "--store", "s3://a"], &["serve", "flow.yaml", "--engine", "temporal://a"]]
    {
        test_dir.run_weir(command).assert_exit_code(2).assert_stderr_contains("both `--engine` and `--store`");
    }
    assert!(!test_dir.join(".weir").exists());
}

#[cfg(not(feature = "temporal"))]
#[test]
fn a_build_without_the_temporal_feature_names_the_feature() {
    let test_dir = TestDir::with_flow(FLOW).with_env("WEIR_ENGINE", "temporal://a").with_env("WEIR_STORE", "s3://a");
    for command in [&["worker"][..], &["runs"], &["serve", "flow.yaml", "--listen", "127.0.0.1:0"]] {
        test_dir.run_weir(command).assert_exit_code(2).assert_stderr_contains("--features temporal");
    }
}

#[cfg(feature = "temporal")]
#[tokio::test(flavor = "multi_thread")]
async fn a_sandbox_cannot_include_the_store() {
    use crate::support::{TemporalServer, TestServer, extract_run_id, start_worker};
    let Some(temporal) = TemporalServer::start() else { return };
    let test_dir =
        TestDir::with_flow("steps: [{ id: a, use: script, with: { run: [ls, store], sandbox: { read: [.] } } }]");
    let store = format!("file://{}/store", test_dir.path().display());
    let test_dir = temporal.configure_test_dir(test_dir).with_env("WEIR_STORE", store);
    let server = TestServer::start(&test_dir);
    let _worker = start_worker(&test_dir);
    let receipt = server.call_and_wait("k", serde_json::json!({})).await;
    let error = &test_dir.run_json(&["show", extract_run_id(&receipt)], 0)["error"];
    assert!(error["message"].as_str().unwrap().contains("overlaps the cluster's store"), "{error}");
}

#[cfg(feature = "temporal")]
#[test]
fn an_invalid_address_is_rejected_without_printing_its_password() {
    let cases = [
        ("localhost:7233", "s3://a", "temporal://HOST:PORT"),
        ("temporal://me:hunter2@a:7233", "s3://a", "TEMPORAL_*"),
        ("temporal://a", "/srv/store", "file:///DIRECTORY"),
        ("temporal://a", "file://relative", "file:///DIRECTORY"),
        ("temporal://a", "s3://me:hunter2@a", "AWS_*"),
    ];
    for (engine, store, expected_message) in cases {
        let output = TestDir::with_flow(FLOW).run_weir(&["worker", "--engine", engine, "--store", store]);
        assert!(!output.assert_exit_code(2).assert_stderr_contains(expected_message).stderr.contains("hunter2"));
    }
}
