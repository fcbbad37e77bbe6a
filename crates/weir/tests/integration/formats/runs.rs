//! The samples in `runs/`: every kind of journal entry, and every kind of unfinished run.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::samples::copy_samples;
use crate::support::{TestDir, TestServer, send_expect_ok};

/// The token of the principal in each sample's `weir.toml`.
const TOKEN: &str = "sample-token-0123456789abcdef";

/// The entry kinds of journal format 1.
const ENTRY_KINDS: [&str; 18] = [
    "answered",
    "commanded",
    "expanded",
    "failed",
    "finished",
    "halted",
    "inherited",
    "interrupted",
    "kept",
    "oversized",
    "released",
    "retrying",
    "skipped",
    "sleeping",
    "spent",
    "started",
    "succeeded",
    "waiting",
];

fn get_run_id(test_dir: &TestDir, case: &str) -> String {
    test_dir.read_json("runs.json")[case].as_str().unwrap().into()
}

fn verify_all_runs(test_dir: &TestDir) {
    for run in test_dir.run_json(&["runs"], 0).as_array().unwrap() {
        test_dir.run_ok(&["verify", run["run_id"].as_str().unwrap()]);
    }
}

fn read_entry_kinds(test_dir: &TestDir) -> BTreeSet<String> {
    let database = rusqlite::Connection::open(test_dir.join("state/weir.db")).unwrap();
    let mut query = database.prepare("SELECT CAST(lines AS TEXT) FROM journal").unwrap();
    let mut kinds = BTreeSet::new();
    for batch in query.query_map([], |row| row.get::<_, String>(0)).unwrap() {
        for line in batch.unwrap().lines() {
            // An entry is `[time, kind]` or `[time, {kind: fields}]`. The admission is an object.
            match &serde_json::from_str::<Json>(line).unwrap()[1] {
                Json::String(kind) => kinds.extend([kind.clone()]),
                Json::Object(entry) => kinds.extend(entry.keys().cloned()),
                _ => {}
            }
        }
    }
    kinds
}

#[test]
fn stored_journals_have_every_entry_kind_and_verify() {
    let mut kinds = BTreeSet::new();
    for test_dir in copy_samples("runs") {
        kinds.extend(read_entry_kinds(&test_dir));
        verify_all_runs(&test_dir);
        let agent = test_dir.run_json(&["show", &get_run_id(&test_dir, "agent")], 0);
        assert_eq!(agent["spend"]["dollars"], "0.25");
        assert_eq!(test_dir.read(agent["artifacts"][0]["path"].as_str().unwrap()), "done");
    }
    assert_eq!(Vec::from_iter(kinds), ENTRY_KINDS);
}

#[test]
fn signed_evidence_with_an_unknown_outcome_verifies() {
    for test_dir in copy_samples("runs") {
        assert!(test_dir.read("evidence.json").contains("outcome_unknown"));
        let verified =
            test_dir.run_json(&["verify", "evidence.json", "--signer", test_dir.read("signer.txt").trim()], 0);
        assert_eq!(verified["run_id"], get_run_id(&test_dir, "confirmed"));
    }
}

#[test]
fn unfinished_runs_complete_with_their_original_idempotency_keys() {
    for test_dir in copy_samples("runs") {
        let read_key = |case: &str| test_dir.read(format!("keys/{case}"));
        let cases: [(&str, &[&str], Json); 11] = [
            ("parked", &["answer", "--yes"], json!({"n": 1})),
            ("reused", &["answer", "--yes"], json!({"n": 1})),
            ("resumed", &["answer", "--yes"], json!({"n": 1})),
            ("asking", &["answer", "--json", r#"{"channel": "beta"}"#], json!({"channel": "beta"})),
            ("sleeping", &["resume"], json!({"status": "succeeded"})),
            ("retrying", &["resume"], json!("recovered\n")),
            ("running", &["resume", "--retry"], json!(read_key("running"))),
            ("unknown_outcome", &["resume", "--retry"], json!(read_key("unknown_outcome"))),
            ("in_doubt", &["resume", "--retry"], json!(read_key("in_doubt"))),
            ("mid_loop", &["resume"], json!({"totals": [1, 3, 6], "calls": [read_key("mid_loop")]})),
            ("mid_subflow", &["resume"], json!([{"key": null}, {"key": read_key("mid_subflow")}, {"key": null}])),
        ];
        for (case, command, expected_output) in cases {
            let run_id = get_run_id(&test_dir, case);
            let run = test_dir.run_json(&[command, &[&run_id]].concat(), 0);
            assert_eq!([&run["run_id"], &run["output"]], [&json!(run_id), &expected_output], "{case}");
        }
        let sleeping = get_run_id(&test_dir, "sleeping_long");
        assert_eq!(test_dir.run_json(&["show", &sleeping], 0)["steps"]["delay"]["status"], "sleeping");
        assert_eq!(test_dir.run_json(&["cancel", &sleeping], 0)["state"], "cancelled");
        verify_all_runs(&test_dir);
    }
}

#[test]
fn a_resumed_run_is_not_resumed_twice() {
    for test_dir in copy_samples("runs") {
        let successor = test_dir.run_json(&["resume", &get_run_id(&test_dir, "cancelled")], 75);
        assert_eq!(successor["run_id"], get_run_id(&test_dir, "resumed"));
    }
}

#[tokio::test]
async fn a_server_finds_stored_idempotency_keys_and_releases_the_queue() {
    for test_dir in copy_samples("runs") {
        let server = TestServer::start(&test_dir);

        let post_json = async |path: &str, key: &str, body: Json| {
            let request = server.build_request(reqwest::Method::POST, TOKEN, path);
            send_expect_ok(request.header("idempotency-key", key).body(body.to_string())).await.unwrap()
        };
        // Each call to `serial` used its label as its idempotency key.
        let call_serial = async |label: &str| post_json("/tools/serial", label, json!({"label": label})).await;

        assert_eq!(call_serial("answered").await, test_dir.read_json("receipts/answered.json"));
        let oversized = post_json("/tools/oversized", "oversized", json!({})).await;
        assert_eq!(oversized, test_dir.read_json("receipts/oversized.json"));
        for label in ["released", "queued"] {
            let run_id = get_run_id(&test_dir, label);
            let parked = call_serial(label).await;
            assert_eq!([&parked["run_id"], &parked["state"]], [run_id.as_str(), "parked"]);
            let wait_id = test_dir.run_json(&["show", &run_id], 0)["waits"][0]["id"].as_str().unwrap().to_owned();
            post_json(&format!("/api/v1/flow-runs/{run_id}/waits/{wait_id}/answer"), label, json!({"approved": true}))
                .await;
            assert_eq!(call_serial(label).await["terminal"]["result"], json!({"label": label}));
        }
        verify_all_runs(&test_dir);
    }
}

#[test]
fn a_server_claims_the_stored_runs_of_a_deployment_that_the_upgrade_renames() {
    for test_dir in copy_samples("runs") {
        let _server =
            TestServer::start(test_dir.replace_text("weir.toml", "deployments.serial", "deployments.renamed"));
        test_dir.assert_fails(&["resume", &get_run_id(&test_dir, "queued")], 2, "is owned by another process");
    }
}
