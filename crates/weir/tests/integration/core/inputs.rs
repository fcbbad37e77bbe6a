//! Parsing and validating a run's inputs and configuration.

use serde_json::json;

use crate::support::TestDir;

const ECHO_FLOW: &str = "inputs:
  version: string
  n: { type: integer, minimum: -5, default: 1 }
  dry_run: { type: boolean, default: false }
  tags: { type: array, items: string, optional: true }
steps: []
output: ${{ inputs }}";

#[test]
fn values_are_parsed_by_their_declared_types() {
    let test_dir = TestDir::with_flow(ECHO_FLOW);
    test_dir.write("saved.json", "\u{feff}---\r\n{\r\n  \"version\": \"1\",\r\n\r\n  \"n\": 2\r\n}\r\n...\r\n");
    let cases: [(&[&str], _); 6] = [
        (&["3.10"], json!({"version": "3.10", "n": 1, "dry_run": false})),
        (&["--dry-run", "true1", "-3"], json!({"version": "true1", "n": -3, "dry_run": true})),
        (
            &["--version=--x", "--dry_run", "false", "--tags", r#"["a"]"#],
            json!({"version": "--x", "n": 1, "dry_run": false, "tags": ["a"]}),
        ),
        (
            &["--input", r#"{"version": "a", "n": 7, "tags": null}"#, "--n", "8"],
            json!({"version": "a", "n": 8, "dry_run": false}),
        ),
        (&["--input", "@saved.json"], json!({"version": "1", "n": 2, "dry_run": false})),
        (&["--", "--format"], json!({"version": "--format", "n": 1, "dry_run": false})),
    ];
    for (arguments, expected) in cases {
        assert_eq!(
            test_dir.run_ok(&[&["run", "flow.yaml"], arguments].concat()).parse_json(),
            expected,
            "{arguments:?}"
        );
    }
}

#[test]
fn invalid_input_names_the_field_and_creates_no_state() {
    let test_dir = TestDir::with_flow(ECHO_FLOW);
    let cases: [(&[&str], &str); 8] = [
        (&[], "`version`: it is required"),
        (&["--verison", "1"], "did you mean `version`?"),
        (&["1", "--n", "1.5"], "`n`: 1.5 is not of type"),
        (&["1", "--n", "-6"], "`n`: -6 is less than the minimum"),
        (&["1", "--tags", "[1]"], "`tags[0]`"),
        (&["1", "2", "true", "[]", "extra"], "unexpected argument `extra`"),
        (&["--input", "{“version”: 1}"], "curly quote"),
        (&["--version"], "needs a value"),
    ];
    for (arguments, expected_message) in cases {
        test_dir
            .run_weir(&[&["run", "flow.yaml"], arguments].concat())
            .assert_exit_code(2)
            .assert_stderr_contains(expected_message);
    }
    assert!(!test_dir.join(".weir").exists());
}

#[test]
fn an_invalid_flow_or_a_missing_secret_executes_no_step() {
    let first_step = "steps:\n  - { id: a, use: script, with: { run: [touch, ran] } }\n";
    let cases = [
        ("  - { id: b, use: set, with: { v: '${{ steps.a.output.stdot }}' } }", "flow.yaml:4:55"),
        ("  - { id: b, use: script, needs: a, with: { run: [x], env: { T: '${{ secret:TOKEN }}' } } }", "TOKEN"),
    ];
    for (second_step, expected_message) in cases {
        let test_dir = TestDir::with_flow(&format!("{first_step}{second_step}"));
        test_dir.run_weir(&["run", "flow.yaml"]).assert_exit_code(2).assert_stderr_contains(expected_message);
        assert!(!test_dir.join("ran").exists());
    }
}

#[test]
fn a_flowspec_runs_like_its_source() {
    let test_dir = TestDir::with_flow(ECHO_FLOW);
    test_dir.write("flow.json", test_dir.run_ok(&["compile", "flow.yaml"]).stdout);
    let summary = test_dir.run_json(&["run", "flow.json", "1"], 0);
    assert_eq!(summary["output"]["version"], "1");
    assert_eq!(summary["spec_digest"], test_dir.run_weir(&["compile", "flow.yaml", "--check"]).stdout.trim());
}

#[test]
fn a_config_error_reports_its_location_and_cause() {
    let cases = [
        ("```toml\n", "weir.toml:1:8", "code fence"),
        ("retention =\u{a0}\"30d\"", "weir.toml:1:", "no-break space"),
        ("\nretention = “30d”", "weir.toml:2:13", "curly quotes"),
        ("[deployments.a]\nconcurrency = \"1\"", "weir.toml:2:15", "expected a positive integer"),
        ("[server]\nhosts = \"a\"", "weir.toml:2:9", "expected a list"),
    ];
    for (config, expected_location, expected_cause) in cases {
        TestDir::with_flow("steps: []")
            .write("weir.toml", config)
            .run_weir(&["run", "."])
            .assert_exit_code(2)
            .assert_stderr_contains(expected_location)
            .assert_stderr_contains(expected_cause);
    }
}
