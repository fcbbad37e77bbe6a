//! The `script` tool.

use serde_json::json;

use crate::support::TestDir;

fn create_script_test_dir(with: &str) -> TestDir {
    TestDir::with_flow(&format!(
        "steps:\n  - id: s\n    use: script\n    with: {with}\noutput: ${{{{ steps.s.output }}}}"
    ))
}

#[test]
fn a_script_receives_its_arguments_environment_stdin_and_directory() {
    let test_dir = create_script_test_dir(
        r#"{ run: [./show, "a b", 1.10, $HOME], env: { N: 3, GONE: null }, stdin: in, cwd: sub, ok_codes: [4] }"#,
    )
    .with_script(
        "sub/show",
        r#"printf '%s|' "$@" "$N" "${GONE-}" "$OWN" "${WEIR_TOKEN-}" "$(cat)" "${PWD##*/}"; echo oh >&2; exit 4"#,
    )
    .with_env("OWN", "own")
    .with_env("WEIR_TOKEN", "x");
    assert_eq!(
        test_dir.run_flow(&[]).expect_output(),
        json!({"stdout": "a b|1.10|$HOME|3||own||in|sub|", "stderr": "oh\n", "exit_code": 4})
    );
}

#[test]
fn a_failure_reports_its_cause_and_fix() {
    let cases = [
        ("{ run: [no-such-program] }", "spawn_failed", "no program `no-such-program` in PATH"),
        ("{ run: [echo hello] }", "spawn_failed", "separate item of `run`"),
        ("{ run: [./plain] }", "spawn_failed", "chmod +x"),
        ("{ run: [env], cwd: nowhere }", "spawn_failed", "the working directory"),
        ("{ shell: 'echo first >&2; false; echo second >&2' }", "exit_code", "code 1: first"),
        ("{ shell: 'kill -9 $$' }", "exit_code", "code 137"),
        ("{ shell: echo nope, schema: { type: object } }", "invalid_reply", "standard output is not JSON"),
        ("{ run: [cat, /dev/zero] }", "limit_exceeded", "standard output is larger than"),
        ("{ run: '${{ fromJSON(\"[{}]\") }}' }", "type_mismatch", "run"),
    ];
    for (with, code, expected_message) in cases {
        create_script_test_dir(with).with_file("plain", "").run_flow(&[]).assert_failed(code, expected_message);
    }
}

#[test]
fn large_input_and_output_do_not_block_each_other() {
    let test_dir = TestDir::with_flow(
        "steps:
  - { id: a, use: script, with: { run: [seq, 300000] } }
  - { id: copy, use: script, with: { run: [tee, /dev/stderr], stdin: '${{ steps.a.output.stdout }}' } }
  - { id: ignores_stdin, use: script, with: { run: ['true'], stdin: '${{ steps.a.output.stdout }}' } }
output: ${{ steps.copy.output.stdout == steps.a.output.stdout && steps.copy.output.stderr == steps.a.output.stdout }}",
    );
    assert_eq!(test_dir.run_flow(&[]).expect_output(), true);
}

#[test]
fn output_past_the_live_log_is_logged_only_if_the_attempt_fails() {
    // The secret straddles the end of the live log.
    let print = "head -c 1048570 /dev/zero | tr -c a a; echo $KEY; seq 900000; seq 200000 >&2";
    let format_numbers = |count| String::from_iter((1..=count).map(|number| format!("{number}\n")));
    let expected = [format!("{}***\n{}", "a".repeat(1_048_570), format_numbers(900_000)), format_numbers(200_000)];
    let cases = [("exit 1", "timeout: 1h"), ("kill -9 $$", "timeout: 1h"), ("true", "returns: { n: number }")];
    let read_streams = |ending: &str, field: &str| {
        let with = format!("{{ shell: '{print}; {ending}', env: {{ KEY: '${{{{ secret:KEY }}}}' }} }}");
        let test_dir = TestDir::with_flow(&format!("steps: [{{ id: s, use: script, {field}, with: {with} }}]"))
            .with_env("KEY", "a-long-secret-value");
        test_dir.run_flow(&[]);
        let log = test_dir.run_ok(&["logs", "--format", "json"]).stdout;
        let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(lines.last().unwrap()["stream"].is_null(), "the log ends with the run's result");
        ["stdout", "stderr"].map(|stream| {
            String::from_iter(
                lines.iter().filter(|line| line["stream"] == stream).filter_map(|line| line["text"].as_str()),
            )
        })
    };
    for (ending, field) in cases {
        assert!(read_streams(ending, field) == expected, "{ending}, {field}");
    }
    for (logged, expected) in read_streams("true", "timeout: 1h").iter().zip(&expected) {
        assert!(logged.len() <= 1 << 20 && expected.starts_with(logged));
    }
}

#[test]
fn the_idempotency_key_is_stable_across_attempts_and_distinct_per_item() {
    let test_dir = TestDir::with_flow(
        "steps:
  - id: s
    use: script
    foreach: [a, b]
    retry: { times: 1, backoff: 1ms }
    with: { shell: 'echo $WEIR_IDEMPOTENCY_KEY >> $F; test $(wc -l < $F) = 2', env: { F: '${{ item }}' } }",
    );
    test_dir.run_flow(&[]).expect_output();
    let keys = ["a", "b"].map(|name| test_dir.read(name).lines().map(str::to_owned).collect::<Vec<_>>());
    assert!(keys[0][0] == keys[0][1] && keys[1][0] == keys[1][1] && keys[0][0] != keys[1][0], "{keys:?}");
}
