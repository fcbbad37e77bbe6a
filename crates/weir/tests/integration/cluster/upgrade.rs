//! The runs, keys and queues that servers of format 1 left in a cluster.

use std::fs;

use serde_json::{Value as Json, json};
use weir_spec::Digest;

use crate::support::{TemporalServer, TestDir, TestServer, fetch_status, send_expect_ok, start_worker};

const FLOW: &str = "steps: [{ id: approval, use: approve, with: { message: Go? } }]";

/// Admits runs as a server of format 1 does.
struct Format1Server<'a> {
    temporal: &'a TemporalServer,
    test_dir: &'a TestDir,
    admission: Json,
}

impl<'a> Format1Server<'a> {
    /// Takes the bundle and an admission of the current `flow.yaml` from a run of this build. Needs a worker.
    async fn new(temporal: &'a TemporalServer, test_dir: &'a TestDir, template_key: &str) -> Self {
        let run_id = TestServer::start(test_dir).start_call(template_key).await;
        test_dir.run_ok(&["cancel", &run_id]);
        let archive = read_archived_journal(temporal, test_dir, &run_id);
        let mut admission: Json =
            serde_json::from_str(archive["lines"].as_str().unwrap().lines().next().unwrap()).unwrap();
        admission["setup"].as_object_mut().unwrap().remove("journal_format").unwrap();
        let digest = admission["flow_digest"].as_str().unwrap().trim_start_matches("sha256:");
        let [source, target] = ["2/", ""].map(|prefix| test_dir.join(format!("store/bundles/{prefix}{digest}")));
        fs::rename(source, target).unwrap();
        Self { temporal, test_dir, admission }
    }

    fn derive_run_id(&self, key: &str) -> String {
        let caller = &self.admission["caller"];
        let scope = [&caller["deployment"], &self.admission["flow_digest"], &caller["principal"]];
        format!("{:.24}", Digest::hash_canonical_json(&scope).chain_bytes(key.as_bytes()).to_hex())
    }

    fn admit_run(&self, key: &str, is_queued: bool) -> String {
        let run_id = self.derive_run_id(key);
        let now_ms = weir_engine::now_ms();
        let mut admission = self.admission.clone();
        admission["id"] = run_id.clone().into();
        admission["key"] = key.into();
        admission["at"] = now_ms.into();
        admission["setup"]["queued"] = is_queued.into();
        let line = admission.to_string();
        let hash = Digest::default().chain_bytes(line.as_bytes());
        let state = if is_queued { "accepted" } else { "running" };
        let input = json!({
            "format": 1,
            "journal": [{"last": 1, "hash": hash, "lines": {"inline": line + "\n"}}],
            "plan": {"state": state, "orders": [], "has_work": !is_queued, "is_idle": is_queued, "is_stopping": false},
        });
        let options = [
            ("--type", "weir.run".into()),
            ("--task-queue", "weir".into()),
            ("--workflow-id", run_id.clone()),
            ("--input", input.to_string()),
            ("--memo", format!("admitted={now_ms}")),
            ("--search-attribute", "WeirFlow=\"test\"".into()),
            ("--search-attribute", format!("WeirState=\"{state}\"")),
        ];
        let options = options.iter().flat_map(|(name, value): &(_, String)| [*name, value]);
        self.temporal.run_cli(&Vec::from_iter(["workflow", "start"].into_iter().chain(options))).assert_exit_code(0);
        run_id
    }

    /// Cancels the run, and returns its archived journal.
    fn finish_run(&self, run_id: &str) -> Json {
        self.test_dir.run_ok(&["cancel", run_id]);
        read_archived_journal(self.temporal, self.test_dir, run_id)
    }
}

fn read_archived_journal(temporal: &TemporalServer, test_dir: &TestDir, run_id: &str) -> Json {
    temporal.run_cli(&["workflow", "result", "--workflow-id", run_id]).assert_exit_code(0);
    serde_json::from_str(&test_dir.read(format!("store/journals/{run_id}"))).unwrap()
}

fn create_format_1_cluster(temporal: &TemporalServer) -> TestDir {
    let test_dir = TestDir::with_flow(FLOW);
    test_dir.write("store/format", r#"{"format":1}"#);
    test_dir.write("weir.toml", "[deployments.test]\nflow = 'flow.yaml'\n");
    let store = format!("file://{}/store", test_dir.path().display());
    temporal.configure_test_dir(test_dir).with_env("WEIR_STORE", store)
}

fn edit_flow(test_dir: &TestDir) {
    test_dir.write("flow.yaml", test_dir.read("flow.yaml").replace("Go?", "Go??"));
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_of_format_1_find_their_newest_run_after_an_edit() {
    let Some(temporal) = TemporalServer::start() else { return };
    let test_dir = create_format_1_cluster(&temporal);
    let _worker = start_worker(&test_dir);
    let first_revision = Format1Server::new(&temporal, &test_dir, "first").await;
    edit_flow(&test_dir);
    let second_revision = Format1Server::new(&temporal, &test_dir, "second").await;
    let finished = first_revision.admit_run("finished", false);
    assert_eq!(first_revision.finish_run(&finished)["format"], 1);
    temporal.run_cli(&["workflow", "delete", "--workflow-id", &finished]).assert_exit_code(0);
    let open = first_revision.admit_run("open", false);
    second_revision.admit_run("shared", false);
    let newest = first_revision.admit_run("shared", false);

    // During a rolling upgrade, a request and its retry reach servers of different formats, in either order.
    let server = TestServer::start(&test_dir);
    let concurrent = second_revision.admit_run("concurrent", false);
    assert_eq!(server.start_call("concurrent").await, concurrent);
    let new = server.start_call("new").await;
    let occupied_id = second_revision.derive_run_id("new");
    temporal.run_cli(&["workflow", "describe", "--workflow-id", &occupied_id]).assert_exit_code(0);

    edit_flow(&test_dir);
    let server = TestServer::start(&test_dir);
    for (key, expected_run_id) in [("finished", finished), ("open", open), ("shared", newest), ("new", new)] {
        assert_eq!(server.start_call(key).await, expected_run_id, "{key}");
    }
    // A server of format 1 may also serve a revision that it has never run.
    let mut third_revision = second_revision;
    let receipt = server.fetch_run(&server.start_call("unseen").await, "").await;
    third_revision.admission["flow_digest"] = receipt["flow_digest"].clone();
    let occupied_id = third_revision.derive_run_id("unseen");
    temporal.run_cli(&["workflow", "describe", "--workflow-id", &occupied_id]).assert_exit_code(0);
    assert_eq!(test_dir.read("store/format"), r#"{"format":1}"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn queued_runs_of_format_1_start_in_turn() {
    let Some(temporal) = TemporalServer::start() else { return };
    let test_dir = create_format_1_cluster(&temporal);
    let _worker = start_worker(&test_dir);
    let old_server = Format1Server::new(&temporal, &test_dir, "template").await;
    let mut run_ids = vec![old_server.admit_run("1", false), old_server.admit_run("2", true)];
    test_dir.write("weir.toml", test_dir.read("weir.toml") + "concurrency = 1\nqueue = 1\n");
    let server = TestServer::start(&test_dir);
    assert_eq!(fetch_status(server.build_call("rejected", &json!({}), 0)).await, 429);
    // Queued by a server that stops after the last new server has started.
    run_ids.push(old_server.admit_run("3", true));
    for (index, run_id) in run_ids.iter().enumerate() {
        server.wait_for_open_waits(run_id, 1).await;
        for queued_run_id in &run_ids[index + 1..] {
            assert_eq!(server.fetch_run(queued_run_id, "").await["state"], "accepted");
        }
        send_expect_ok(server.build_answer(run_id, "approval", true)).await.unwrap();
        assert_eq!(read_archived_journal(&temporal, &test_dir, run_id)["format"], 1);
        test_dir.run_ok(&["verify", run_id]);
        temporal.replay_histories(run_id).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cleanup_of_a_run_cancelled_in_a_format_1_queue_waits_for_its_permit() {
    let Some(temporal) = TemporalServer::start() else { return };
    let test_dir = create_format_1_cluster(&temporal);
    let cleanup = "{ id: cleanup, use: script, needs: [approval], always: true,
        with: { run: [sh, -c, 'echo $0 >> cleaned', '${{ run.id }}'] } }]";
    test_dir.write("flow.yaml", test_dir.read("flow.yaml").replace("} }]", &format!("}} }}, {cleanup}")));
    let _worker = start_worker(&test_dir);
    let old_server = Format1Server::new(&temporal, &test_dir, "template").await;
    test_dir.write("cleaned", "");
    let [running, cancelled] = [old_server.admit_run("1", false), old_server.admit_run("2", true)];
    test_dir.run_ok(&["cancel", &cancelled]);
    test_dir.write("weir.toml", test_dir.read("weir.toml") + "concurrency = 1\n");
    let server = TestServer::start(&test_dir);
    // Returns after the coordinator has counted both runs.
    server.start_call("3").await;
    assert_eq!(server.fetch_run(&cancelled, "").await["state"], "cancelling");
    send_expect_ok(server.build_answer(&running, "approval", true)).await.unwrap();
    server.wait_for_terminal_receipt(&cancelled).await;
    assert_eq!(test_dir.read("cleaned"), format!("{running}\n{cancelled}\n"));
}
