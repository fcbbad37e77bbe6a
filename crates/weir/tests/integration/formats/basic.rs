//! The samples in `basic/` and `loop-lock/`: a journal, a FlowSpec, a signed bundle, locks and evidence.

use weir_package::signing;
use weir_spec::Bundle;

use super::samples::copy_samples;
use crate::support::TestDir;

fn find_run_by_state(test_dir: &TestDir, state: &str) -> String {
    test_dir.run_json(&["runs", "--state", state], 0)[0]["run_id"].as_str().unwrap().into()
}

#[test]
fn every_stored_journal_verifies_and_resumes() {
    for test_dir in copy_samples("basic") {
        let expected = test_dir.read_json("output.json");
        let [completed, failed, parked] =
            ["completed", "failed", "parked"].map(|state| find_run_by_state(&test_dir, state));
        for run in [&completed, &failed, &parked] {
            test_dir.run_ok(&["verify", run]);
        }
        assert_eq!(test_dir.run_json(&["show", &completed], 0)["output"], expected);
        assert_eq!(test_dir.run_json(&["answer", &parked, "--yes"], 0)["output"], expected);
        assert_eq!(test_dir.run_json(&["resume", &failed], 75)["steps"]["large"]["adopted"], true);
        test_dir.run_ok(&["verify", "evidence.json"]);
    }
}

#[test]
fn every_stored_flowspec_bundle_and_lock_is_still_valid() {
    for test_dir in copy_samples("basic") {
        test_dir.run_ok(&["verify", "bundle"]);
        test_dir.run_weir(&["run", "bundle"]).assert_exit_code(75);
        test_dir.run_weir(&["run", "flowspec.json"]).assert_exit_code(75);
        let digest = test_dir.read_json("flowspec.json")["digest"].clone();
        assert_eq!(test_dir.run_ok(&["compile", "--check", "flow.yaml"]).stdout.trim(), digest);
    }
}

#[test]
fn a_stored_lock_that_pins_packages_with_loops_still_matches() {
    for test_dir in copy_samples("loop-lock") {
        let lock = test_dir.read("weir.lock");
        let digest = test_dir.read_json("flowspec.json")["digest"].clone();
        assert_eq!(test_dir.run_ok(&["compile", "--check", "flow.yaml"]).stdout.trim(), digest);
        for flow in ["flow.yaml", "flowspec.json"] {
            assert_eq!(test_dir.run_ok(&["run", flow]).parse_json(), test_dir.read_json("output.json"), "{flow}");
        }
        assert_eq!(test_dir.read("weir.lock"), lock);
    }
}

#[test]
fn a_newer_format_is_rejected_with_its_version() {
    let cases: [(&str, &str, &str, &[&str]); 2] = [
        ("flowspec.json", "\"1.0\"", "\"99.0\"", &["run", "flowspec.json"]),
        ("weir.lock", "version = 1", "version = 99", &["run", "flow.yaml"]),
    ];
    for (file, old, new, command) in cases {
        let test_dir = copy_samples("basic").remove(0);
        assert!(test_dir.read(file).contains(old), "{file}");
        test_dir
            .write(file, test_dir.read(file).replacen(old, new, 1))
            .run_weir(command)
            .assert_exit_code(2)
            .assert_stderr_contains("99");
    }
    let test_dir = copy_samples("basic").remove(0);
    let mut files = signing::read_signed_bundle(&test_dir.join("bundle")).unwrap().bundle.files().clone();
    files.insert("metadata.json".into(), br#"{"format":99}"#[..].into());
    let newer = signing::write_signed_bundle(
        &Bundle::from_files(files),
        "newer",
        &signing::SigningKey::generate(),
        test_dir.path(),
    )
    .unwrap();
    test_dir.run_weir(&["run", newer.to_str().unwrap()]).assert_exit_code(2).assert_stderr_contains("has format 99");

    let journal = rusqlite::Connection::open(test_dir.join("state/weir.db")).unwrap();
    journal.pragma_update(None, "user_version", 99).unwrap();
    test_dir
        .run_weir(&["runs"])
        .assert_exit_code(7)
        .assert_stderr_contains("has format 99")
        .assert_stderr_contains("upgrade Weir");
}
