//! Secrets that a step returns: their encryption, their masking and their keys.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{MockServer, TestDir, build_response};

const TOKEN: &str = "issued+0123456789-plaintext";
const KEY: &str = "0123456789abcdef0123456789abcdef";
const DECLARED: &str = "{ type: string, secret: true }";

/// Issues `TOKEN` at `/token`, escaped as .NET does, and echoes the `Authorization` header elsewhere.
fn start_token_service() -> MockServer {
    MockServer::start(|request| match request.uri.path() {
        "/token" => build_response(200, &[], r#"{"user": "ada", "token": "issued\u002B0123456789-plaintext"}"#),
        _ => build_response(200, &[], request.header("authorization").unwrap_or_default().to_owned()),
    })
}

/// Returns a flow that parks between obtaining a token and using it.
fn create_login_test_dir(service: &MockServer, token_schema: &str) -> TestDir {
    let flow = "steps:
  - id: login
    use: http
    artifact: session.json
    with: { url: URL/token }
    returns: { user: string, token: SCHEMA }
  - { id: gate, use: approve, needs: [login], with: { message: Continue } }
  - { id: fetch, use: http, needs: [gate], with: { url: URL/data, bearer: '${{ steps.login.output.data.token }}' } }
  - { id: unrelated, use: script, needs: [gate], with: { run: [cat, token.txt] } }
output:
  - ${{ steps.login.output.data.user }}
  - ${{ steps.login.output.text }}
  - ${{ steps.fetch.output.text }}
  - ${{ steps.unrelated.output.stdout }}";
    // An undeclared token is masked only where the flow does not read it.
    let unread_flow =
        flow.split("\n  - ${{ steps.login.output.text").next().unwrap().replace("    artifact: session.json\n", "");
    let flow = if token_schema == DECLARED { flow.into() } else { unread_flow };
    TestDir::with_flow(&flow.replace("URL", &service.url).replace("SCHEMA", token_schema)).with_file("token.txt", TOKEN)
}

#[test]
fn a_returned_token_is_usable_by_a_later_process_and_is_stored_only_encrypted() {
    for token_schema in [DECLARED, "string"] {
        let service = start_token_service();
        let test_dir = create_login_test_dir(&service, token_schema);
        assert_eq!(test_dir.run_flow(&[]).code, 75);
        test_dir.run_ok(&["backup", "copy"]);
        for key_path in [".weir/encryption.key", "copy/encryption.key"] {
            assert_eq!(test_dir.join(key_path).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
        let run = test_dir.run_for_summary(&["answer", "--yes"]);
        let masked_output = json!(["ada", r#"{"user": "ada", "token": "***"}"#, "Bearer ***", "***"]);
        assert_eq!(run.expect_output(), if token_schema == DECLARED { masked_output } else { json!(["ada"]) });
        assert_eq!(service.requests()[1].header("authorization"), Some(&*format!("Bearer {TOKEN}")));
        assert!(!test_dir.state_directory_contains("plaintext"), "{token_schema}");
        assert!(!test_dir.run_ok(&["show", "--format", "json"]).stdout.contains("plaintext"));
        test_dir.remove(".weir/encryption.key").run_ok(&["verify", run.run_id()]);
        test_dir.with_env("WEIR_HOME", "copy").run_for_summary(&["answer", "--yes"]).expect_output();
        assert_eq!(service.requests()[2].header("authorization"), Some(&*format!("Bearer {TOKEN}")));
    }
}

#[test]
fn the_key_may_come_from_the_environment() {
    let service = start_token_service();
    let test_dir = create_login_test_dir(&service, DECLARED).with_env("WEIR_ENCRYPTION_KEY", "too short");
    test_dir.run_flow(&[]).assert_failed("missing_secret", "fewer than 32 characters");
    assert_eq!(service.request_count(), 0);

    let test_dir = test_dir.with_env("WEIR_ENCRYPTION_KEY", KEY);
    assert_eq!(test_dir.run_flow(&[]).code, 75);
    assert!(!test_dir.join(".weir/encryption.key").exists() && !test_dir.state_directory_contains(KEY));
    let test_dir = test_dir.without_env("WEIR_ENCRYPTION_KEY");
    test_dir.assert_fails(&["answer", "--yes"], 2, "WEIR_ENCRYPTION_KEY is not set");
    let test_dir = test_dir.with_env("WEIR_ENCRYPTION_KEY", KEY.to_uppercase());
    test_dir.run_for_summary(&["answer", "--yes"]).assert_failed("missing_secret", "steps.login.output.data.token");
    test_dir.with_env("WEIR_ENCRYPTION_KEY", KEY).run_for_summary(&["resume"]).expect_output();
    assert_eq!(service.request_count(), 2);
}

#[test]
fn a_script_that_returns_a_secret_does_not_log_it_even_if_it_fails() {
    let cases = [
        ("cat response.json", None),
        ("set -x; response=$(cat response.json); echo \"$response\" > \"$WEIR_OUTPUT\"", None),
        ("cat response.json; exit 1", Some("exit_code")),
        ("cat response.json > \"$WEIR_OUTPUT\"; cut -d '\"' -f 4 response.json >&2; exit 1", Some("exit_code")),
        ("sed 's/:\\(.*\\)}/:[\\1]}/' response.json", Some("invalid_reply")),
        ("head -c 34 response.json", Some("invalid_reply")),
        ("sed s/issued/other/ response.json > \"$WEIR_OUTPUT\"", Some("invalid_reply")),
    ];
    for (script, expected_code) in cases {
        let step = json!({
            "id": "login",
            "use": "script",
            "with": {"shell": format!("echo \"key=$WEIR_ENCRYPTION_KEY.\" >&2; {script}")},
            "returns": {"token": {"type": "string", "pattern": "^issued", "secret": true}},
        });
        let test_dir = TestDir::with_flow(&format!("steps: [{step}]"))
            .with_file("response.json", json!({"token": TOKEN}).to_string())
            .with_env("WEIR_ENCRYPTION_KEY", KEY);
        let run = test_dir.run_flow(&[]);
        assert_eq!((run.code != 0).then(|| run.expect_error().0), expected_code, "{script}");
        assert!(test_dir.run_ok(&["logs"]).stdout.contains("key=."), "{script}");
        assert!(!run.stderr.contains("0123456789-") && !test_dir.state_directory_contains("0123456789-"), "{script}");
    }
}

#[test]
fn a_secret_passes_through_lists_loops_and_sub_flows_in_runs_and_fixtures() {
    let test_dir = TestDir::with_flow(
        "steps:
  - id: list
    use: script
    with: { run: [cat, accounts.json] }
    returns: { accounts: { type: array, items: { fields: { name: string, key: { type: string, secret: true } } } } }
  - { id: kept, use: set, with: { accounts: '${{ filter(steps.list.output.data.accounts, a => a.name != \"b\") }}' } }
  - { id: each, use: ./sub.yaml, foreach: '${{ steps.kept.output.accounts }}', with: { key: '${{ item.key }}' } }
output: ${{ steps.each.output }}",
    )
    .with_file(
        "sub.yaml",
        "name: sub
inputs: { key: { type: string, secret: true } }
steps: [{ id: count, use: script, with: { shell: 'printf %s \"$KEY ${#KEY}\"', env: { KEY: '${{ inputs.key }}' } } }]
output: ${{ steps.count.output.stdout }}",
    );
    let data = json!({"accounts": [{"name": "a", "key": TOKEN}, {"name": "b", "key": "other-0123456789-plaintext"}]});
    test_dir.write("accounts.json", data.to_string());
    assert_eq!(test_dir.run_flow(&[]).expect_output(), json!(["*** 27"]));
    assert!(!test_dir.state_directory_contains("plaintext"));
    let fixture = json!({"mocks": {"list": {"data": data}}, "output": ["*** 27"]});
    test_dir.write("test/fixtures/basic.json", fixture.to_string()).run_ok(&["test"]);
}

#[test]
fn an_undeclared_token_that_an_expression_transforms_keeps_its_value() {
    let service = start_token_service();
    let test_dir = create_login_test_dir(&service, "string");
    test_dir.replace_text("flow.yaml", "steps.login.output.data.user", "length(steps.login.output.data.token)");
    assert_eq!(test_dir.run_flow(&[]).code, 75);
    assert_eq!(test_dir.run_for_summary(&["answer", "--yes"]).expect_output()[0], TOKEN.len());
}

#[test]
fn masking_an_undeclared_token_alters_no_value_that_the_flow_reads() {
    let service = start_token_service();
    let test_dir = create_login_test_dir(&service, "string");
    test_dir.replace_text(
        "flow.yaml",
        "steps.login.output.data.user",
        "fromJSON(steps.login.output.text).token + steps.unrelated.output.stdout",
    );
    assert_eq!(test_dir.run_flow(&[]).code, 75);
    assert_eq!(test_dir.run_for_summary(&["answer", "--yes"]).expect_output(), json!([TOKEN.repeat(2)]));
}

#[test]
fn an_escaped_secret_in_a_list_is_masked() {
    let test_dir = TestDir::with_flow(&format!(
        "steps: [{{ id: a, use: script, with: {{ run: [cat, keys] }}, returns: {{ keys: {{ type: array, items: {DECLARED} }} }} }}]"
    ))
    .with_file("keys", r#"{"keys": ["issued\u002B0123456789-plaintext"]}"#);
    test_dir.run_ok(&["run", "flow.yaml"]);
    assert!(!test_dir.state_directory_contains("plaintext"));
}

#[test]
fn a_typescript_flow_declares_a_secret_with_meta() {
    let service = start_token_service();
    let flow = "import { defineFlow, step, z } from 'weir';
export default defineFlow({
  name: 'login',
  input: z.object({}),
  steps: {
    login: step.use('http', { with: { url: 'URL/token' }, returns: { token: z.string().meta({ secret: true }) } }),
    fetch: step.use('http', { with: { url: 'URL', query: { key: '${{ steps.login.output.data.token }}' } } }),
  },
});";
    let test_dir = TestDir::new().with_file("flow.ts", flow.replace("URL", &service.url));
    test_dir.run_ok(&["run", "flow.ts"]);
    assert_eq!(service.requests()[1].uri.query(), Some("key=issued%2B0123456789-plaintext"));
    assert!(!test_dir.state_directory_contains("plaintext"));
}
