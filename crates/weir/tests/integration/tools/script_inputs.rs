//! A script's shebang, bundled paths, `kill_timeout` and `$WEIR_OUTPUT`.

use serde_json::{Value as Json, json};
use weir_spec::{FlowSpec, flowspec::FlowSpecError};

use crate::support::{TestDir, wait_until};

fn create_script_test_dir(with: Json) -> TestDir {
    TestDir::with_flow(&format!("steps: [{{ id: s, use: script, with: {with} }}]\noutput: ${{{{ steps.s.output }}}}"))
}

#[test]
fn a_shebang_selects_the_interpreter() {
    let scripts = [
        "#!/bin/bash\nif [[ abc == a* ]]; then cat; fi",
        "\n#!/usr/bin/env bash\nread -r line; echo \"${line,,}\"",
        "#!/usr/bin/env -S sed -f\ns/^/in/; s/inin/in/",
    ];
    for script in scripts {
        for mut with in [json!({}), json!({"sandbox": {}})] {
            with["shell"] = script.into();
            with["stdin"] = "input\n".into();
            assert_eq!(create_script_test_dir(with).run_flow(&[]).expect_output()["stdout"], "input\n", "{script}");
        }
    }
    let test_dir = create_script_test_dir(json!({"shell": "#!/bin/bash\n(exit 7) | tee log\ntrue"}));
    test_dir.run_flow(&[]).assert_failed("exit_code", "code 7");
}

#[test]
fn a_shell_lint_is_only_a_warning_in_a_compiled_flow() {
    let test_dir = create_script_test_dir(json!({"shell": "true | tee log"}));
    test_dir.assert_fails(&["check", "flow.yaml"], 2, "error[missing_pipefail]");
    let test_dir = create_script_test_dir(json!({"shell": "true | cat"}));
    let mut spec = test_dir.run_ok(&["compile", "flow.yaml"]).parse_json();
    spec["steps"][0]["with"]["shell"] = "true | tee log".into();
    let Err(FlowSpecError::DigestMismatch(digest)) = FlowSpec::from_json(&spec.to_string()) else { panic!("{spec}") };
    spec["digest"] = digest.to_string().into();
    test_dir.write("spec.json", spec.to_string());
    test_dir.run_ok(&["run", "spec.json"]).assert_stderr_contains("warning[missing_pipefail]");
}

#[test]
fn a_bundled_path_may_contain_spaces() {
    let inputs = [
        json!({"run": ["${{ flow.dir }}/build tools/show (1).sh"]}),
        json!({"run": ["${{ flow.dir }}/build tools/show (${{ length([run.id]) }}).sh"]}),
        json!({"shell": "\"$RELAY_FLOW_DIR/build tools/show (1).sh\" an argument"}),
    ];
    for with in inputs {
        let test_dir = create_script_test_dir(with).with_script("build tools/show (1).sh", "echo shown");
        assert_eq!(test_dir.run_flow(&[]).expect_output()["stdout"], "shown\n");
    }
}

#[test]
fn kill_timeout_delays_sigkill() {
    // The handler outlasts the default of 2 s.
    let script = "trap 'sleep 3; touch cleaned; exit 1' TERM; touch started; while :; do sleep 0.1 || :; done";
    let test_dir = create_script_test_dir(json!({"shell": script, "kill_timeout": "5m"}));
    let mut run = test_dir.spawn_weir(&["run", "flow.yaml"]);
    wait_until("the script has started", || test_dir.join("started").exists());
    run.send_signal(rustix::process::Signal::TERM);
    run.wait_for_exit_code();
    assert!(test_dir.join("cleaned").exists());
    for kill_timeout in ["soon", "2h"] {
        let test_dir = create_script_test_dir(json!({"shell": "true", "kill_timeout": kill_timeout}));
        test_dir.assert_fails(&["check", "flow.yaml"], 2, "a duration of at most 1h");
    }
}

#[test]
fn the_output_file_replaces_standard_output_as_the_result() {
    let script = r#"printf 'log \377\n'; echo '[1]' > "$WEIR_OUTPUT""#;
    for mut with in [json!({}), json!({"sandbox": {}})] {
        with["shell"] = script.into();
        with["schema"] = true.into();
        let test_dir = TestDir::with_flow(&format!(
            r#"
steps:
  - {{ id: a, use: script, with: {with} }}
  - {{ id: b, use: script, needs: [a], with: {{ shell: 'ls -A "$RELAY_RUN_DIR" | grep -c weir-output || :', schema: true }} }}
output: ["${{{{ steps.a.output.data }}}}", "${{{{ steps.b.output.data }}}}"]"#
        ));
        assert_eq!(test_dir.run_flow(&[]).expect_output(), json!([[1], 0]));
    }
    for (script, message) in [
        (r#"echo 1; : > "$WEIR_OUTPUT""#, "`$WEIR_OUTPUT` is not JSON"),
        (r#"echo 1 > result; ln -s "$PWD/result" "$WEIR_OUTPUT""#, "must be a regular file"),
        (r#"mkfifo "$WEIR_OUTPUT""#, "must be a regular file"),
    ] {
        let test_dir = create_script_test_dir(json!({"shell": script, "schema": true}));
        test_dir.run_flow(&[]).assert_failed("invalid_reply", message);
    }
}
