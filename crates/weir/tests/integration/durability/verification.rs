//! `weir verify RUN` on modified and on moved state directories.

use std::fs;

use crate::support::{TestDir, extract_run_id};

const FLOW: &str = r#"
steps:
  - { id: report, use: script, artifact: report.txt, with: { shell: echo original } }
  - { id: unread, use: script, with: { run: [seq, "30000"] } }
  - { id: computed, use: set, with: { items: "${{ [run.dir] + range(30000) }}" } }
"#;

#[test]
fn a_changed_or_deleted_blob_fails_verification_and_is_not_rewritten() {
    let test_dir = TestDir::with_flow(FLOW);
    let summary = test_dir.run_json(&["run", "flow.yaml"], 0);
    let verify_arguments = ["verify", extract_run_id(&summary)];
    let blob_paths: Vec<_> =
        fs::read_dir(test_dir.join(".weir/blobs")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(blob_paths.len(), 2);
    for path in blob_paths {
        let original = fs::read_to_string(&path).unwrap();
        fs::write(&path, original.replacen("29999", "29990", 1)).unwrap();
        test_dir.assert_fails(&verify_arguments, 1, "is corrupt");
        fs::remove_file(&path).unwrap();
        test_dir.assert_fails(&verify_arguments, 1, "No such file");
        assert!(!path.exists());
        fs::write(&path, original).unwrap();
    }
    test_dir.run_ok(&verify_arguments);
    let database = rusqlite::Connection::open(test_dir.join(".weir/weir.db")).unwrap();
    database.execute("DELETE FROM bundle_files WHERE path = 'lockfile.json'", []).unwrap();
    test_dir.assert_fails(&verify_arguments, 1, "the stored bundle");
}

#[test]
fn a_replaced_artifact_fails_verification_until_show_restores_it() {
    let test_dir = TestDir::with_flow(FLOW);
    let summary = test_dir.run_json(&["run", "flow.yaml"], 0);
    let run_id = extract_run_id(&summary);
    let path = summary["artifacts"][0]["path"].as_str().unwrap();
    for contents in ["replaced\n", "orig"] {
        test_dir.write(path, contents).assert_fails(&["verify", run_id], 1, "report.txt differs");
        test_dir.run_ok(&["show", run_id]).assert_stderr_contains("report.txt~");
        assert_eq!([test_dir.read(path), test_dir.read(format!("{path}~"))], ["original\n", contents]);
        test_dir.run_ok(&["verify", run_id]);
    }
    test_dir.remove(path).write("other.txt", "original\n");
    std::os::unix::fs::symlink(test_dir.join("other.txt"), path).unwrap();
    test_dir.assert_fails(&["verify", run_id], 1, "report.txt differs");
}

#[test]
fn a_run_and_its_export_verify_in_a_backup() {
    let test_dir = TestDir::with_flow(FLOW);
    let summary = test_dir.run_json(&["run", "flow.yaml"], 0);
    let run_id = extract_run_id(&summary);
    test_dir.run_ok(&["keygen", "key.pem"]);
    test_dir.run_ok(&["backup", "copy"]);
    test_dir.remove(".weir");
    let test_dir = test_dir.with_env("WEIR_HOME", "copy");
    test_dir.run_ok(&["verify", run_id]);
    test_dir.write("evidence.json", test_dir.run_ok(&["export", run_id, "--key", "key.pem"]).stdout);
    test_dir.run_ok(&["verify", "evidence.json"]);
}
