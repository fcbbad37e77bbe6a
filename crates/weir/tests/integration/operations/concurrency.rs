//! A deployment's `concurrency` holds across the processes of a state directory.

use serde_json::json;

use super::{create_test_dir, reload_server, start_run, wait_for_state};
use crate::support::{TestDir, TestServer, fetch_status, send_expect_ok};

const FLOW: &str = r#"
inputs: { name: string }
steps:
  - { id: gate, use: approve, with: { message: Ship } }
  - { id: unlock, use: script, always: true, needs: [gate], with: { shell: 'echo "$NAME" >> unlocked', env: { NAME: "${{ inputs.name }}" } } }
"#;

fn create_limited_test_dir() -> TestDir {
    let config = "[deployments.ship]\nflow = 'flow.yaml'\ntool = 'test'\nconcurrency = 1\nqueue = 2\n";
    create_test_dir(FLOW).with_file("weir.toml", config)
}

async fn start_named_run(server: &TestServer, name: &str) -> String {
    start_run(server, name, json!({"name": name})).await
}

#[tokio::test]
async fn two_servers_share_one_queue_across_a_rename_of_the_flow() {
    let test_dir = create_limited_test_dir();
    let first_server = TestServer::start(&test_dir);
    let first_run = start_named_run(&first_server, "a").await;
    let second_server = TestServer::start(test_dir.replace_text("flow.yaml", "name: test", "name: renamed"));
    let run_ids = [first_run, start_named_run(&second_server, "b").await, start_named_run(&first_server, "c").await];
    assert_eq!(fetch_status(second_server.build_call("d", &json!({"name": "d"}), 0)).await, 429);
    assert_eq!(start_named_run(&second_server, "c").await, run_ids[2]);
    drop(first_server);
    for (index, run_id) in run_ids.iter().enumerate() {
        wait_for_state(&test_dir, run_id, "parked");
        for queued_run in &run_ids[index + 1..] {
            assert_eq!(second_server.fetch_run(queued_run, "").await["state"], "accepted");
        }
        send_expect_ok(second_server.build_answer(run_id, "gate", true)).await.unwrap();
    }
    wait_for_state(&test_dir, &run_ids[2], "completed");
    assert_eq!(test_dir.read_lines("unlocked"), ["a", "b", "c"]);
}

#[tokio::test]
async fn a_run_that_is_cancelled_in_the_queue_runs_its_cleanup_in_turn() {
    let test_dir = create_limited_test_dir();
    let server = TestServer::start(&test_dir);
    let holder = start_named_run(&server, "holder").await;
    let queued_run = start_named_run(&server, "queued").await;
    drop(server);
    test_dir.run_ok(&["cancel", &queued_run]).assert_stderr_contains("is cancelling");
    let _server = TestServer::start(&test_dir);
    test_dir.run_ok(&["answer", &holder, "--yes"]);
    wait_for_state(&test_dir, &queued_run, "cancelled");
    assert_eq!(test_dir.read_lines("unlocked"), ["holder", "queued"]);
    test_dir.run_ok(&["verify", &queued_run]);
}

#[tokio::test]
async fn a_reload_adds_and_removes_a_limit_for_the_runs_in_progress() {
    let test_dir = create_limited_test_dir();
    let limited_config = test_dir.read("weir.toml");
    let unlimited_config = limited_config.replace("concurrency = 1\nqueue = 2\n", "");
    let server = TestServer::start(test_dir.write("weir.toml", &unlimited_config));
    start_named_run(&server, "a").await;
    reload_server(test_dir.write("weir.toml", &limited_config), &server);
    let queued_run = start_named_run(&server, "b").await;
    assert_eq!(server.fetch_run(&queued_run, "").await["state"], "accepted");
    reload_server(test_dir.write("weir.toml", &unlimited_config), &server);
    wait_for_state(&test_dir, &queued_run, "parked");
}

#[tokio::test]
async fn the_latest_limit_applies_to_a_server_whose_own_settings_differ() {
    let test_dir = create_limited_test_dir();
    let limited_config = test_dir.read("weir.toml");
    let unlimited_config = limited_config.replace("concurrency = 1\nqueue = 2\n", "");
    let unlimited_server = TestServer::start(test_dir.write("weir.toml", &unlimited_config));
    let limited_server = TestServer::start(test_dir.write("weir.toml", &limited_config));
    start_named_run(&unlimited_server, "a").await;
    let queued_run = start_named_run(&unlimited_server, "b").await;
    assert_eq!(limited_server.fetch_run(&queued_run, "").await["state"], "accepted");
    reload_server(test_dir.write("weir.toml", &unlimited_config), &unlimited_server);
    wait_for_state(&test_dir, &start_named_run(&limited_server, "c").await, "parked");
}

#[tokio::test]
async fn a_corrupt_run_does_not_block_the_queue() {
    let test_dir = create_limited_test_dir();
    let server = TestServer::start(&test_dir);
    let corrupt_run = start_named_run(&server, "corrupt").await;
    let queued_run = start_named_run(&server, "queued").await;
    drop(server);
    let corrupt_first_run = "UPDATE journal SET hash = zeroblob(32) WHERE run = (SELECT min(number) FROM runs)";
    rusqlite::Connection::open(test_dir.join(".weir/weir.db")).unwrap().execute_batch(corrupt_first_run).unwrap();
    let _server = TestServer::start(&test_dir);
    wait_for_state(&test_dir, &queued_run, "parked");
    assert!(test_dir.read("server.log").contains(&format!("`{corrupt_run}` is corrupt")));
}
