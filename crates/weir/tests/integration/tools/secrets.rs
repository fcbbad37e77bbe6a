//! Resolving and masking secrets.

use serde_json::json;

use crate::support::{MockServer, TestDir, bind_loopback_socket, build_response};

const TOKEN: &str = "hunter2/\"wide+open\"&sesame";

#[test]
fn no_encoding_of_a_secret_is_printed_or_stored() {
    let test_dir = TestDir::with_flow(
        r#"steps:
  - id: leak
    use: script
    artifact: leak.txt
    with:
      env: { T: '${{ secret:TOKEN }}' }
      shell: |
        printf %s "${T%&*}"; sleep 0.05; echo "&${T#*&}"
        printf %s "$T" | base64
        printf %s "$T" | sed 's/"/\\"/g'; echo
        printf %s "$T" | sed 's|/|%2F|; s/"/%22/g; s/+/%2B/; s/&/%26/'; echo
        printf %s "$T" > passed
  - { id: later, use: script, needs: [leak], on_error: continue, with: { shell: cat passed >&2; exit 1 } }
output: ['${{ steps.leak.output.stdout }}', '${{ steps.later.error.message ?? "" }}']"#,
    )
    .with_env("TOKEN", TOKEN);
    let run = test_dir.run_flow(&[]);
    assert_eq!(run.expect_output(), json!(["***\n***\n***\n***\n", "the script exited with code 1: ***"]));
    let logs = test_dir.run_weir(&["logs"]).stdout;
    assert!(logs.contains("***"), "{logs}");
    for part in ["hunter2", "sesame", "aHVudGVyMi8"] {
        assert!(
            !(logs.contains(part) || run.stderr.contains(part) || test_dir.state_directory_contains(part)),
            "{part}"
        );
    }
}

#[test]
fn a_url_from_a_secret_is_in_no_error() {
    let (_socket, closed_address) = bind_loopback_socket();
    let echo = MockServer::start(|request| build_response(404, &[], format!("Cannot GET {}", request.uri)));
    for (origin, code) in [(format!("http://{closed_address}"), "transport"), (echo.url.clone(), "http_status")] {
        let test_dir =
            TestDir::with_flow("steps: [{ id: h, use: http, with: { url: '${{ secret:HOOK }}', query: { a: b } } }]")
                .with_env("HOOK", format!("{origin}/services/T000/private-part"));
        let run = test_dir.run_flow(&[]);
        run.assert_failed(code, "secret:HOOK");
        for part in ["private-part", &origin] {
            assert!(
                !(run.stdout.contains(part) || run.stderr.contains(part) || test_dir.state_directory_contains(part)),
                "{run:?}"
            );
        }
    }
}

#[test]
fn a_secret_that_is_echoed_in_json_is_masked_in_data_and_in_schema_errors() {
    let server = MockServer::start(|request| {
        build_response(200, &[], json!({"got": request.header("authorization")}).to_string())
    });
    let build_flow = |kind| {
        let with = format!("{{ url: '{}', bearer: '${{{{ secret:TOKEN }}}}' }}", server.url);
        format!(
            "steps: [{{ id: h, use: http, with: {with}, returns: {{ got: {kind} }} }}]\noutput: ${{{{ steps.h.output.data }}}}"
        )
    };
    assert_eq!(
        TestDir::with_flow(&build_flow("string")).with_env("TOKEN", TOKEN).run_flow(&[]).expect_output(),
        json!({"got": "Bearer ***"})
    );
    TestDir::with_flow(&build_flow("number"))
        .with_env("TOKEN", TOKEN)
        .run_flow(&[])
        .assert_failed("invalid_reply", "Bearer ***");
}

#[test]
fn a_missing_secret_is_rejected_before_any_step_runs() {
    for name in ["ABSENT", "EMPTY", "WEIR_TOKEN"] {
        let step = format!(
            "{{ id: b, use: script, needs: [a], with: {{ run: [env], env: {{ T: '${{{{ secret:{name} }}}}' }} }} }}"
        );
        let test_dir =
            TestDir::with_flow(&format!("steps: [{{ id: a, use: script, with: {{ run: [touch, ran] }} }}, {step}]"));
        let test_dir = test_dir.with_env("EMPTY", "").with_env("WEIR_TOKEN", "a-token-of-the-server");
        let run = test_dir.run_weir(&["run", "flow.yaml"]);
        assert!(run.code == 2 && run.stderr.contains(name) && !test_dir.join("ran").exists(), "{run:?}");
    }
}

#[test]
fn an_optional_secret_input_may_be_unset() {
    let test_dir = TestDir::with_flow(
        "inputs: { key: { type: string, secret: true, optional: true } }
steps: [{ id: s, use: script, with: { shell: 'printf %s \"${K-unset}\"', env: { K: '${{ inputs.key }}' } } }]
output: ${{ steps.s.output.stdout }}",
    );
    assert_eq!(test_dir.run_flow(&[]).expect_output(), "unset");
    assert_eq!(test_dir.with_env("KEY", TOKEN).run_flow(&[]).expect_output(), "***");
}

#[test]
fn a_short_secret_fails_its_step_only_if_masking_would_alter_a_used_value() {
    let cases = [
        ("steps.a.output.data.name", Ok(json!("web"))),
        ("steps.s.output.all.name", Ok(json!("web"))),
        ("map(steps.a.output.data.rows, row => row.id)", Ok(json!([1]))),
        ("length(filter(steps.a.output.data.rows, row => row.id > 0))", Ok(json!(1))),
        ("steps.each.output[0].data.id ?? 0", Ok(json!(1))),
        ("steps.other.output.stdout", Ok(json!("mysql:8"))),
        ("steps.a.output.stdout", Err("`output.stdout`")),
        ("steps.s.output.all", Err("`output.data.rows[0].image`")),
        ("map(steps.a.output.data.rows, row => length(row.image))", Err("`output.data.rows[0].image`")),
        ("steps.each.output[0].data.image ?? \"\"", Err("`output.data.image`")),
    ];
    for (expression, expected) in cases {
        let flow = r#"steps:
  - id: a
    use: script
    retry: { times: 2, backoff: 1ms }
    with: { shell: 'echo x >> attempts; cat data.json', env: { P: '${{ secret:PASSWORD }}' } }
    returns: { name: string, rows: { type: array, items: { fields: { id: integer, image: string } } } }
  - { id: s, use: set, with: { all: '${{ steps.a.output.data }}' } }
  - id: each
    use: script
    foreach: ${{ steps.a.output.data.rows }}
    with: { run: [echo, '{"id": ${{ item.id }}, "image": "mysql:8"}'], env: { P: '${{ secret:PASSWORD }}' } }
    returns: { id: integer, image: string }
  - { id: other, use: script, needs: [a], with: { run: [printf, 'mysql:8'] } }
output: '${{ EXPRESSION }}'"#;
        let test_dir = TestDir::with_flow(&flow.replace("EXPRESSION", expression))
            .with_file("data.json", r#"{"name": "web", "rows": [{"id": 1, "image": "mysql:8"}]}"#)
            .with_env("PASSWORD", "mysql");
        let run = test_dir.run_flow(&[]);
        match expected {
            Ok(output) => assert_eq!(run.expect_output(), output, "{expression}"),
            Err(path) => {
                run.assert_failed(
                    "secret_in_output",
                    &format!("{path}, which contains the value of the secret PASSWORD"),
                );
            }
        }
        assert_eq!(test_dir.read_lines("attempts").len(), 1, "{expression}");
        assert!(!test_dir.read(format!(".weir/logs/{}.jsonl", run.run_id())).contains("mysql"), "{expression}");
    }
}

#[test]
fn components_of_secrets_and_inherited_credentials_are_masked() {
    let test_dir = TestDir::with_flow(
        r#"steps:
  - id: declare
    use: script
    with: { run: ['true'], env: { A: '${{ secret:DATABASE }}', B: '${{ secret:HEADER }}', C: '${{ secret:ACCOUNT }}' } }
  - id: print
    use: script
    with:
      shell: |
        echo "$(cat components.txt) ${HEADER#* } $NPM_TOKEN"
        echo "$NPM_TOKEN" | GREP_COLORS=mt=31 grep --color=always npm_ | tr -d '\n' >&2
        echo "project-0123456789 $CACHE_KEY $SHORT_TOKEN"
output: ${{ steps.print.output.stdout }}"#,
    )
    .with_file("components.txt", "decoded/leaked-password json-leaked-0123456789")
    .with_env("DATABASE", "mysql://root:decoded%2Fleaked-password@db/main")
    .with_env("HEADER", "Bearer header-leaked-0123456789")
    .with_env(
        "ACCOUNT",
        r#"{"project_id": "project-0123456789", "oauth": {"client_secret": "json-leaked-0123456789"}}"#,
    )
    .with_env("NPM_TOKEN", "npm_leaked0123456789")
    .with_env("CACHE_KEY", "linux-0123456789abcdef")
    .with_env("SHORT_TOKEN", "linux");
    let expected = "*** *** *** ***\nproject-0123456789 linux-0123456789abcdef linux\n";
    assert_eq!(test_dir.run_flow(&[]).expect_output(), expected);
    assert!(!test_dir.state_directory_contains("leaked"));
}

#[test]
fn a_short_secret_is_stored_neither_as_basic_credentials_nor_from_a_trace() {
    let test_dir = TestDir::with_flow(
        r#"steps:
  - { id: encode, use: script, with: { shell: 'printf "bob:$A" | base64', env: { A: '${{ secret:PIN }}', B: '${{ secret:ACCOUNT }}' } } }
  - { id: trace, use: script, with: { shell: 'set -x; test -n "$PIN"; cat line.txt' } }
output: ${{ steps.trace.output.stdout }}"#,
    );
    let line = r#""project": "acme-production","#;
    let account = format!("{{\n{line}\n\"a\": 1}}");
    let test_dir = test_dir.with_file("line.txt", line).with_env("PIN", "Zq7pw").with_env("ACCOUNT", account);
    assert_eq!(test_dir.run_flow(&[]).expect_output(), line);
    assert!(!test_dir.state_directory_contains("Zq7pw") && !test_dir.state_directory_contains("Ym9iOlpxN3B3"));
}

fn create_request_test_dir(url: &str, fields: &str) -> TestDir {
    let fields = fields.replace("SECRET", "'${{ secret:TOKEN }}'").replace("UNSET", "'${{ inputs.unset }}'");
    TestDir::with_flow(&format!(
        "inputs: {{ unset: {{ type: string, secret: true, optional: true }} }}
steps: [{{ id: h, use: http, with: {{ url: '{url}', method: POST, {fields} }} }}]"
    ))
    .with_env("TOKEN", TOKEN)
}

#[test]
fn a_secret_is_sent_in_each_part_of_a_request() {
    let encoded = "hunter2%2F%22wide%2Bopen%22%26sesame";
    let cases = [
        ("query: { k: [1, SECRET], u: UNSET }", format!("/?k=1&k={encoded}"), None, String::new()),
        ("form: { k: SECRET }", "/".into(), None, format!("k={encoded}")),
        ("json: { a: [{ k: SECRET }, UNSET] }", "/".into(), None, json!({"a": [{"k": TOKEN}, null]}).to_string()),
        (
            "basic: { username: u, password: SECRET }",
            "/".into(),
            Some("Basic dTpodW50ZXIyLyJ3aWRlK29wZW4iJnNlc2FtZQ==".to_owned()),
            String::new(),
        ),
        ("basic: { username: u }", "/".into(), Some("Basic dTo=".into()), String::new()),
        ("basic: { username: u, password: UNSET }", "/".into(), None, String::new()),
        (
            "authorization: { scheme: Bot, credentials: SECRET }",
            "/".into(),
            Some(format!("Bot {TOKEN}")),
            String::new(),
        ),
    ];
    for (fields, expected_uri, expected_authorization, expected_body) in cases {
        let server = MockServer::start(|request| {
            let authorization = request.header("authorization").unwrap_or_default();
            build_response(
                200,
                &[],
                format!("{} {authorization} {}", request.uri, String::from_utf8_lossy(&request.body)),
            )
        });
        let test_dir = create_request_test_dir(&server.url, fields);
        test_dir.run_flow(&[]).expect_output();
        let request = &server.requests()[0];
        assert_eq!(
            (request.uri.to_string(), request.header("authorization"), str::from_utf8(&request.body).unwrap()),
            (expected_uri, expected_authorization.as_deref(), &*expected_body)
        );
        assert!(
            !test_dir.state_directory_contains("sesame") && !test_dir.state_directory_contains("W50ZXIyLy"),
            "{fields}"
        );
    }
}

#[test]
fn a_secret_in_a_body_does_not_follow_a_redirect_to_another_origin() {
    let target = MockServer::start(|_| build_response(200, &[], ""));
    let location = target.url.clone();
    let origin = MockServer::start(move |_| build_response(307, &[("location", &location)], ""));
    for fields in ["json: [SECRET]", "form: { k: SECRET }"] {
        create_request_test_dir(&origin.url, fields).run_flow(&[]).assert_failed("http_status", "to another origin");
    }
    assert_eq!(target.request_count(), 0);
}
