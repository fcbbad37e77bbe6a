//! Disk, clock and concurrency faults. Each case produces a correct result or a clear error, and loses no data.

use std::{
    collections::BTreeSet,
    fs,
    process::{Command, Stdio},
    time::Duration,
};

use rustix::process::{Resource, Rlimit, geteuid, prlimit};
use serde_json::json;

use crate::support::{
    CommandOutput, EffectService, TestDir, TestServer, require_tool_path, send_expect_ok, wait_until, wait_until_async,
};

/// Parks between the step that produces a blob and the step that reads it.
const APPROVAL_FLOW: &str = r#"
steps:
  - { id: produce, use: script, with: { shell: "echo produce >> calls.log; head -c 100000 /dev/zero | tr '\\0' x" } }
  - { id: gate, use: approve, needs: [produce], with: { message: go } }
  - { id: count, use: script, needs: [gate], with: { run: [wc, -c], stdin: "${{ steps.produce.output.stdout }}" } }
output: ${{ trim(steps.count.output.stdout) }}
"#;

fn run_until_parked(test_dir: &TestDir) -> String {
    test_dir.run_json(&["run", "flow.yaml"], 75)["run_id"].as_str().unwrap().into()
}

/// `RLIMIT_FSIZE` on the server simulates a full disk: every write fails until the limit is removed.
#[tokio::test]
async fn a_full_disk_rejects_new_runs_and_retains_in_flight_results() {
    for blocked_path in ["blocked", "blocked-large"] {
        let service = EffectService::start();
        let test_dir = service.create_test_dir(&format!(
            "steps:\n  - {{ id: a, POST({blocked_path}) }}\n  - {{ id: b, needs: [a], POST(next) }}"
        ));
        let server = TestServer::start_wrapped(&test_dir, &["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"]);
        let set_file_size_limit =
            |current| prlimit(Some(server.process.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
        send_expect_ok(server.build_call("old", &json!({}), 0)).await.unwrap();
        wait_until_async("the step sends its request", async || !service.paths().is_empty()).await;
        set_file_size_limit(Some(0));
        service.unblock_responses();
        let rejection = server.build_call("new", &json!({}), 0).send().await.unwrap();
        assert_eq!((rejection.status().as_u16(), rejection.headers().contains_key("retry-after")), (503, true));
        tokio::time::sleep(Duration::from_millis(300)).await;
        assert_eq!(service.paths(), [blocked_path], "a step started before its dependency's result was stored");
        set_file_size_limit(None);
        assert_eq!(server.call_and_wait("old", json!({})).await["state"], "completed");
        assert_eq!(server.call_and_wait("new", json!({})).await["state"], "completed");
        assert_eq!(service.paths(), [blocked_path, "next", blocked_path, "next"]);
    }
}

#[tokio::test]
async fn a_sleeping_run_still_wakes_if_the_disk_was_failing_when_it_was_due() {
    let test_dir = TestDir::with_flow(
        "steps:\n  - { id: delay, use: sleep, artifact: delay, with: { for: 1ms } }\n  - { id: long, use: sleep, needs: [delay], with: { for: 5500ms } }",
    );
    let server = TestServer::start_wrapped(&test_dir, &["sh", "-c", "trap '' XFSZ; exec \"$@\"", "sh"]);
    let set_file_size_limit =
        |current| prlimit(Some(server.process.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    send_expect_ok(server.build_call("k", &json!({}), 500)).await.unwrap();
    set_file_size_limit(Some(0));
    tokio::time::sleep(Duration::from_millis(5_700)).await;
    set_file_size_limit(None);
    assert_eq!(server.call_and_wait("k", json!({})).await["state"], "completed");
}

#[test]
fn a_read_only_state_directory_is_reported_and_no_step_runs() {
    let test_dir = TestDir::with_flow(APPROVAL_FLOW);
    // Root ignores file modes unless it drops `CAP_DAC_OVERRIDE`.
    let unprivileged_wrapper: &[&str] =
        if geteuid().is_root() { &["setpriv", "--bounding-set=-dac_override"] } else { &[] };
    let chmod = |mode: &str| {
        CommandOutput::capture(Command::new("chmod").args(["-R", mode]).arg(test_dir.path())).assert_exit_code(0)
    };
    chmod("u-w");
    CommandOutput::capture(&mut test_dir.wrap_weir_command(unprivileged_wrapper, &["run", "flow.yaml"]))
        .assert_exit_code(7)
        .assert_stderr_contains(".weir");
    chmod("u+w");
    let run_id = run_until_parked(&test_dir);
    chmod("u-w");
    CommandOutput::capture(&mut test_dir.wrap_weir_command(unprivileged_wrapper, &["answer", &run_id, "--yes"]))
        .assert_exit_code(7)
        .assert_stderr_contains(".weir");
    chmod("u+w");
    assert_eq!(test_dir.run_json(&["answer", &run_id, "--yes"], 0)["output"], "100000");
    assert_eq!(test_dir.read("calls.log"), "produce\n");
}

#[test]
fn a_corrupt_journal_is_rejected_without_affecting_other_runs() {
    let corruptions = [
        "UPDATE journal SET lines = CAST(replace(lines, '\"exit_code\":0', '\"exit_code\":1') AS BLOB) WHERE run = ?",
        "DELETE FROM journal WHERE run = ?1 AND last = (SELECT min(last) FROM journal WHERE run = ?1)",
        "DELETE FROM journal WHERE run = ?1 AND last = (SELECT max(last) FROM journal WHERE run = ?1)",
    ];
    for statement in corruptions {
        let test_dir = TestDir::with_flow(APPROVAL_FLOW);
        let corrupt_run = run_until_parked(&test_dir);
        let intact_run = run_until_parked(&test_dir);
        let journal = rusqlite::Connection::open(test_dir.join(".weir/weir.db")).unwrap();
        let first_run_number: i64 = journal.query_row("SELECT min(number) FROM runs", [], |row| row.get(0)).unwrap();
        journal.execute(statement, [first_run_number]).unwrap();
        for command in ["show", "resume", "verify"] {
            let rejection = test_dir.run_weir(&[command, &corrupt_run]).assert_stderr_contains("is corrupt");
            assert_ne!(rejection.code, 0);
        }
        assert_eq!(test_dir.run_json(&["answer", &intact_run, "--yes"], 0)["output"], "100000");
        assert_eq!(test_dir.read("calls.log"), "produce\nproduce\n");
    }
}

#[test]
fn an_invalid_database_file_is_rejected_and_not_modified() {
    let test_dir = TestDir::with_flow(APPROVAL_FLOW);
    let invalid_contents = "not a database ".repeat(500);
    test_dir
        .write(".weir/weir.db", &invalid_contents)
        .run_weir(&["run", "flow.yaml"])
        .assert_exit_code(7)
        .assert_stderr_contains(".weir");
    assert_eq!((test_dir.read(".weir/weir.db"), test_dir.read("calls.log")), (invalid_contents, String::new()));
}

#[test]
fn a_corrupt_blob_fails_its_reader_and_is_repaired_by_rerunning_its_producer() {
    let test_dir = TestDir::with_flow(APPROVAL_FLOW);
    let run_id = run_until_parked(&test_dir);
    let blob = fs::read_dir(test_dir.join(".weir/blobs")).unwrap().next().unwrap().unwrap().path();
    fs::write(blob, "x".repeat(99_999) + "y").unwrap();
    test_dir.run_weir(&["answer", &run_id, "--yes"]).assert_exit_code(1).assert_stderr_contains("is corrupt");
    let resumed = test_dir.run_json(&["resume", &run_id, "--from", "produce"], 75);
    assert_eq!(test_dir.run_json(&["answer", resumed["run_id"].as_str().unwrap(), "--yes"], 0)["output"], "100000");
}

/// libfaketime changes the clock of Weir's process only. The clock jumps while a step runs.
#[test]
fn a_clock_jump_loses_no_run() {
    let Some(library) = require_tool_path("WEIR_TEST_FAKETIME") else { return };
    let flow = "
inputs: { jump: string }
steps:
  - sequence:
      - { id: jump, use: script, timeout: 10m, with: { shell: 'echo $TO > next; mv next clock; sleep 0.1', env: { TO: '${{ inputs.jump }}' } } }
      - { id: delay, use: sleep, with: { for: 20ms } }
      - { id: after, use: script, with: { shell: echo after >> calls.log } }";
    let test_dir = TestDir::with_flow(flow);
    let clock = test_dir.join("clock").display().to_string();
    let test_dir = test_dir.with_env("LD_PRELOAD", library).with_env("FAKETIME_TIMESTAMP_FILE", clock);
    let test_dir = test_dir.with_env("FAKETIME_NO_CACHE", "1").with_env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    test_dir.write("clock", "+0\n");
    for (count, jump) in (1..).zip(["+400d", "-400d", "+0"]) {
        let summary = test_dir.run_json(&["run", "flow.yaml", &format!("--jump={jump}")], 0);
        assert_eq!(
            test_dir.run_json(&["show"], 0)["run_id"],
            summary["run_id"],
            "the latest run is not the last one started"
        );
        test_dir.run_ok(&["verify", summary["run_id"].as_str().unwrap()]);
        assert_eq!(test_dir.read("calls.log").lines().count(), count);
    }
    // A forward jump is indistinguishable from a step that took that long.
    test_dir
        .run_weir(&["run", "flow.yaml", "--max-time", "10m", "--jump=+400d"])
        .assert_exit_code(1)
        .assert_stderr_contains("running time");
}

#[test]
fn fifty_processes_share_a_new_directory() {
    let test_dir = TestDir::with_flow(
        "
inputs: { n: integer }
steps:
  - { id: record, use: script, with: { shell: 'echo $N >> calls.log; echo $N', env: { N: '${{ inputs.n }}' } } }
output: ${{ number(trim(steps.record.output.stdout)) }}",
    );
    let spawn_run = |n: usize| {
        let mut command = test_dir.weir_command(&["run", "flow.yaml", "--n", &n.to_string()]);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for (n, process) in (0..50).map(spawn_run).collect::<Vec<_>>().into_iter().enumerate() {
        let output = process.wait_with_output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), n.to_string(), "{output:?}");
    }
    let calls = test_dir.read("calls.log");
    assert_eq!((calls.lines().count(), calls.lines().collect::<BTreeSet<_>>().len()), (50, 50));
    assert_eq!(test_dir.run_json(&["runs", "--state", "completed"], 0).as_array().unwrap().len(), 50);
    wait_until("no owner file remains", || fs::read_dir(test_dir.join(".weir/owners")).unwrap().next().is_none());
}
