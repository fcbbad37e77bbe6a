//! Runs that a newer Weir wrote are rejected by name, and do not affect other runs.

use rusqlite::{Connection, params};
use serde_json::{Value as Json, json};
use weir_package::signing::SigningKey;
use weir_spec::Digest;

use super::samples::copy_samples;
use crate::support::{TestDir, TestServer, wait_until};

/// An edit to a journal's lines, and the error that it must cause.
struct JournalEdit {
    old: &'static str,
    new: &'static str,
    expected_message: &'static str,
}

const EDITS: [JournalEdit; 2] = [
    JournalEdit {
        old: r#""setup":{"#,
        new: r#""setup":{"journal_format":99,"#,
        expected_message: "has format 99, and this Weir reads up to 2; upgrade Weir",
    },
    JournalEdit {
        old: r#"{"waiting":"#,
        new: r#"{"compensated":"#,
        expected_message: "was written by a newer Weir (unknown variant `compensated`",
    },
];

fn open_database(test_dir: &TestDir) -> Connection {
    Connection::open(test_dir.join("state/weir.db")).unwrap()
}

/// Applies `edit` to the journal of `run_id`, with valid hashes. Returns the run's row number.
fn rewrite_journal(database: &Connection, run_id: &str, edit: &JournalEdit) -> i64 {
    let find_run = "SELECT run FROM journal WHERE instr(CAST(lines AS TEXT), ?) = 1";
    let run: i64 = database.query_row(find_run, [format!(r#"{{"id":"{run_id}""#)], |row| row.get(0)).unwrap();
    let mut select =
        database.prepare("SELECT last, CAST(lines AS TEXT) FROM journal WHERE run = ? ORDER BY last").unwrap();
    let rows = select.query_map([run], |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
    let batches: Vec<(i64, String)> = rows.map(Result::unwrap).collect();
    let mut hash = Digest::default();
    for (last, lines) in batches {
        let lines = lines.replace(edit.old, edit.new);
        hash = lines.lines().fold(hash, |hash, line| hash.chain_bytes(line));
        let update = "UPDATE journal SET hash = ?, lines = ? WHERE run = ? AND last = ?";
        database.execute(update, params![hash.0, lines.as_bytes(), run, last]).unwrap();
    }
    run
}

#[test]
fn commands_reject_a_newer_journal_and_still_use_other_runs() {
    for edit in &EDITS {
        let test_dir = copy_samples("runs").remove(0);
        let run_ids = test_dir.read_json("runs.json");
        let run_id = run_ids["parked"].as_str().unwrap();
        let run_count = test_dir.count_runs();
        rewrite_journal(&open_database(&test_dir), run_id, edit);

        for command in ["show", "logs", "resume", "cancel"] {
            test_dir.assert_fails(&[command, run_id], 7, edit.expected_message);
        }
        test_dir.assert_fails(&["verify", run_id], 1, edit.expected_message);
        assert!(test_dir.run_ok(&["runs"]).stdout.contains(run_id));
        let listing = test_dir.run_ok(&["runs", "--format", "json"]).assert_stderr_contains("upgrade Weir");
        assert_eq!(listing.parse_json().as_array().unwrap().len(), run_count - 1);
        let other_run = test_dir.run_json(&["answer", run_ids["reused"].as_str().unwrap(), "--yes"], 0);
        assert_eq!(other_run["output"], json!({"n": 1}));
    }
}

#[test]
fn a_server_does_not_keep_ownership_of_a_newer_journal() {
    let test_dir = copy_samples("runs").remove(0);
    let run = rewrite_journal(
        &open_database(&test_dir),
        test_dir.read_json("runs.json")["queued"].as_str().unwrap(),
        &EDITS[0],
    );

    let _server = TestServer::start(&test_dir);
    let database = open_database(&test_dir);
    wait_until("the server releases the run", || {
        database.query_row("SELECT owner FROM runs WHERE number = ?", [run], |row| row.get(0)) == Ok("none".to_owned())
    });
    assert!(test_dir.read("server.log").contains(EDITS[0].expected_message));
}

#[test]
fn signed_evidence_with_a_newer_journal_is_rejected() {
    for edit in &EDITS {
        let test_dir = copy_samples("runs").remove(0);
        test_dir.edit_json("evidence.json", |evidence| {
            for line in evidence["archive"]["journal"].as_array_mut().unwrap() {
                *line = Json::from(line.as_str().unwrap().replace(edit.old, edit.new));
            }
            evidence.as_object_mut().unwrap().remove("identity");
            evidence["identity"] = json!(SigningKey::generate().sign_digest(Digest::hash_canonical_json(&*evidence)));
        });
        test_dir.assert_fails(&["verify", "evidence.json"], 1, edit.expected_message);
    }
}
