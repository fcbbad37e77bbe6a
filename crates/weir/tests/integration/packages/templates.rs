//! `weir new`.

use serde_json::json;

use crate::support::TestDir;

#[test]
fn every_template_lints_passes_its_fixture_and_runs_in_both_languages() {
    let cases = [
        ("blank", json!({"greeting": "Hello, world!"})),
        ("linear", json!({"shouted": "ONE STEP AFTER ANOTHER", "words": 4})),
        ("fan-out", json!({"sizes": [3, 3, 3, 4], "total": 13})),
        ("loop", json!({"value": 128, "rounds": 7})),
        ("approval", json!({"verdict": "sent"})),
    ];
    for (template, output) in cases {
        let digests = ["yaml", "typescript"].map(|language| {
            let test_dir = TestDir::new();
            test_dir.run_ok(&["new", "mine", "--template", template, "--language", language]);
            assert_eq!(test_dir.run_json(&["lint", "mine"], 0), json!({"errors": [], "warnings": []}));
            let report = test_dir.run_json(&["test", "mine"], 0);
            assert_eq!((&report["passed"], &report["unreached"]), (&json!(1), &json!([])), "{template}");
            let mut run = test_dir.run_json(&["run", "mine"], if template == "approval" { 75 } else { 0 });
            if template == "approval" {
                run = test_dir.run_json(&["answer", run["run_id"].as_str().unwrap(), "--yes"], 0);
            }
            assert_eq!(run["output"], output);
            test_dir.publish_package("mine", "0.1.0").assert_exit_code(0);
            test_dir.run_ok(&["compile", "mine", "--check"]).stdout
        });
        assert_eq!(digests[0], digests[1], "{template}");
    }
}

#[test]
fn new_rejects_an_invalid_name_and_a_non_empty_directory() {
    let test_dir = TestDir::new();
    test_dir.write("taken/notes.txt", "mine");
    let before = test_dir.take_snapshot();
    test_dir.run_weir(&["new", "taken"]).assert_exit_code(2).assert_stderr_contains("already exists");
    test_dir.run_weir(&["new", "."]).assert_exit_code(2).assert_stderr_contains("`weir new my-flow`");
    for name in ["My Flow", "2024", "null", "a\"b"] {
        test_dir.run_weir(&["new", name]).assert_exit_code(2).assert_stderr_contains("is not a valid package name");
    }
    assert_eq!(test_dir.take_snapshot(), before);
}
