//! Histories that this build writes must replay. With `WEIR_BLESS` set, they are also saved as samples that every later
//! build must replay (`weir-temporal/samples`), unless the sample exists.

use std::{fs, io::Write};

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value as Json, json};

use crate::support::{
    TemporalServer, TestDir, TestServer, extract_run_id, get_repository_root, send_expect_ok, start_worker,
    wait_until_async,
};

/// Issues every kind of workflow command except continue-as-new.
const FLOW: &str = r#"steps:
  - { id: pure, use: set, handoff: start, with: { n: 1 } }
  - { id: wide, use: script, needs: [pure], foreach: '${{ range(18) }}', concurrency: 18, with: { run: [echo, '${{ item }}'] } }
  - { id: delay, use: sleep, needs: [wide], with: { for: 100ms } }
  - { id: lost, use: script, needs: [delay], with: { run: [sh, -c, 'test -e lost || { touch lost; exec sleep 600; }'] } }
  - { id: long, use: script, needs: [lost], with: { run: [sh, -c, 'touch long; exec sleep 600'] } }
  - { id: cleanup, use: script, needs: [long], always: true, with: { run: ['true'] } }
"#;

/// The workflow continues as new while the approval is open, a timer is set and attempts are queued.
const LONG_FLOW: &str = r#"steps:
  - { id: gate, use: approve, timeout: 1d, with: { message: Continue? } }
  - { id: wide, use: script, foreach: '${{ range(2900) }}', concurrency: 600, with: { run: ['true'] } }
  - { id: done, use: script, needs: [wide], with: { run: [touch, done] } }
"#;

/// Replaces the process identities that Temporal records, which a sample does not need.
fn anonymize_identities(value: &mut Json) {
    match value {
        Json::Array(items) => items.iter_mut().for_each(anonymize_identities),
        Json::Object(fields) => {
            if let Some(identity) = fields.get_mut("identity") {
                *identity = "weir".into();
            }
            // A sticky queue's name contains its worker's identity.
            if fields.get("normal_name").is_some_and(|name| name == "weir") {
                fields["name"] = "sticky".into();
            }
            fields.values_mut().for_each(anonymize_identities);
        }
        _ => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_history_with_a_lost_worker_an_answer_and_a_cancel_replays() {
    let Some(temporal) = TemporalServer::start() else { return };
    let test_dir = TestDir::with_flow(FLOW);
    let store = format!("file://{}/store", test_dir.path().display());
    let test_dir = temporal.configure_test_dir(test_dir).with_env("WEIR_STORE", store);
    let server = TestServer::start(&test_dir);
    let mut first_worker = start_worker(&test_dir);
    let run_id = extract_run_id(&send_expect_ok(server.build_call("k", &json!({}), 0)).await.unwrap()).to_owned();
    wait_until_async("the step starts", async || test_dir.join("lost").exists()).await;
    first_worker.kill();
    let _second_worker = start_worker(&test_dir);
    let wait = &server.wait_for_open_waits(&run_id, 1).await[0];
    send_expect_ok(server.build_answer(&run_id, wait["id"].as_str().unwrap(), true)).await.unwrap();
    wait_until_async("the next step starts", async || test_dir.join("long").exists()).await;
    test_dir.run_ok(&["cancel", &run_id]);
    assert_eq!(server.wait_for_terminal_receipt(&run_id).await["state"], "cancelled");

    replay_and_save(&temporal, &test_dir, &run_id, "1", 1).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it takes a minute, and only writes a sample: the failover test replays new histories that continue as new"]
async fn a_history_that_continues_as_new_replays() {
    let Some(temporal) = TemporalServer::start() else { return };
    let test_dir = TestDir::with_flow(LONG_FLOW);
    let store = format!("file://{}/store", test_dir.path().display());
    let test_dir = temporal.configure_test_dir(test_dir).with_env("WEIR_STORE", store);
    let server = TestServer::start(&test_dir);
    let _worker = start_worker(&test_dir);
    let run_id = extract_run_id(&send_expect_ok(server.build_call("k", &json!({}), 0)).await.unwrap()).to_owned();
    wait_until_async("the last step starts", async || test_dir.join("done").exists()).await;
    let wait = &server.wait_for_open_waits(&run_id, 1).await[0];
    send_expect_ok(server.build_answer(&run_id, wait["id"].as_str().unwrap(), true)).await.unwrap();
    assert_eq!(server.wait_for_terminal_receipt(&run_id).await["state"], "completed");
    replay_and_save(&temporal, &test_dir, &run_id, "1-continue-as-new", 2).await;
}

/// Replays the histories of `run_id`. With `WEIR_BLESS` set, saves them and the store as a new sample `name`.
async fn replay_and_save(
    temporal: &TemporalServer,
    test_dir: &TestDir,
    run_id: &str,
    name: &str,
    expected_history_count: usize,
) {
    let mut histories = temporal.replay_histories(run_id).await;
    assert_eq!(histories.len(), expected_history_count);
    let sample = get_repository_root().join("crates/weir-temporal/samples").join(name);
    if std::env::var_os("WEIR_BLESS").is_none() || sample.exists() {
        return;
    }
    fs::create_dir_all(&sample).unwrap();
    // Temporal lists the newest history first.
    for (index, history) in histories.iter_mut().rev().enumerate() {
        anonymize_identities(history);
        let file = fs::File::create(sample.join(format!("history-{index}.json.gz"))).unwrap();
        let mut encoder = GzEncoder::new(file, Compression::best());
        encoder.write_all(history.to_string().as_bytes()).unwrap();
        encoder.finish().unwrap();
    }
    let _ = fs::remove_dir_all(test_dir.join("store/logs"));
    let copied = std::process::Command::new("cp").arg("-r").arg(test_dir.join("store")).arg(&sample).status();
    assert!(copied.unwrap().success());
}
