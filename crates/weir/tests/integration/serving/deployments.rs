//! A deployment's options in `weir.toml`, and reloading them.

use rustix::process::Signal;
use serde_json::json;
use weir_server::wire::State;

use super::flows::{ADD_FLOW, APPROVAL_FLOW, BLOCKING_FLOW};
use crate::support::{
    CALLER_TOKEN, MockServer, OPERATOR_TOKEN, TestDir, TestServer, build_principal_config, build_response,
    wait_for_completion, wait_until_async, wait_until_parked,
};

async fn reload_config(test_dir: &TestDir, server: &TestServer, config: &str, expected_log: &str) {
    let line_count = test_dir.read_lines("server.log").len();
    test_dir.write("weir.toml", config);
    server.process.send_signal(Signal::HUP);
    wait_until_async(expected_log, async || {
        test_dir.read_lines("server.log")[line_count..].iter().any(|line| line.contains(expected_log))
    })
    .await;
}

#[tokio::test]
async fn runs_over_the_concurrency_limit_queue_in_order_across_a_crash() {
    let test_dir = TestDir::with_served_flows(&[BLOCKING_FLOW]);
    test_dir.write("weir.toml", "[deployments.blocking]\nflow = 'blocking.yaml'\nconcurrency = 1\nqueue = 3\n");
    let server = TestServer::start_with_args(&test_dir, &[]);
    let mut runs = Vec::new();
    for name in ["a", "b", "c", "d"] {
        runs.push(server.start_run(CALLER_TOKEN, "blocking", name, json!({"name": name})).await);
    }
    wait_until_async("the first run starts", async || test_dir.read_lines("started") == ["a"]).await;
    assert_eq!(server.post(CALLER_TOKEN, "/tools/blocking", "e", r#"{"name":"e"}"#).await.0, 429);
    let replay = server.start_run(CALLER_TOKEN, "blocking", "d", json!({"name": "d"})).await;
    assert_eq!(replay.receipt(), runs[3].receipt(), "a full queue still replays a known key");
    assert_eq!(runs[3].resume("jump").await.unwrap().state, State::Accepted, "resuming does not bypass the queue");
    runs[2].cancel("stop").await.unwrap();
    assert_eq!(wait_for_completion(&mut runs[2]).await["terminal_reason"], "canceled");
    drop(server);
    let server = TestServer::start_with_args(&test_dir, &[]);
    for (name, started) in [("a", 2), ("b", 3), ("d", 4)] {
        wait_until_async("the next run starts", async || test_dir.read_lines("started").len() >= started).await;
        assert_eq!(test_dir.read_lines("started")[started - 1..], [name]);
        test_dir.write(&format!("go-{name}"), "");
    }
    assert_eq!(
        wait_for_completion(&mut server.attach_to_run(CALLER_TOKEN, &runs[3]).await).await["terminal_reason"],
        "success"
    );
}

#[tokio::test]
async fn a_parked_run_retains_its_permit_across_a_restart() {
    let test_dir = TestDir::with_served_flows(&[APPROVAL_FLOW]);
    test_dir.write("weir.toml", "[deployments.gated]\nflow = 'gated.yaml'\nconcurrency = 1\n");
    let server = TestServer::start_with_args(&test_dir, &[]);
    let mut first = server.start_run(CALLER_TOKEN, "gated", "a", json!({})).await;
    let wait = wait_until_parked(&mut first).await;
    drop(server);
    let server = TestServer::start_with_args(&test_dir, &[]);
    let mut second = server.start_run(CALLER_TOKEN, "gated", "b", json!({})).await;
    assert_eq!(second.receipt().state, State::Accepted);
    server.attach_to_run(OPERATOR_TOKEN, &first).await.approve(&wait, true, "yes").await.unwrap();
    wait_until_parked(&mut second).await;
    assert_eq!(test_dir.read_lines("calls.log"), ["before", "after", "before"]);
}

#[tokio::test]
async fn a_reload_loads_a_renewed_certificate() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let generate_tls_config = |name: &str| {
        let generated = weir_server::tls::TlsCredentials::generate_self_signed(vec!["127.0.0.1".into()]).unwrap();
        test_dir.write(&format!("{name}.crt"), &generated.certificate);
        test_dir.write(&format!("{name}.key"), &generated.key);
        format!("server.tls = {{ certificate = '{name}.crt', key = '{name}.key' }}")
    };
    test_dir.write("weir.toml", generate_tls_config("old"));
    let server = TestServer::start_with_args(&test_dir, &["add.yaml"]);
    assert!(test_dir.run_ok(&["call", &server.url, "--ca", "old.crt"]).stdout.contains("add"));
    reload_config(&test_dir, &server, &generate_tls_config("new"), "Reloaded").await;
    assert!(test_dir.run_ok(&["call", &server.url, "--ca", "new.crt"]).stdout.contains("add"));
    test_dir.assert_fails(&["call", &server.url, "--ca", "old.crt"], 1, "certificate");
}

#[tokio::test]
async fn a_reload_changes_tools_and_tokens_and_drops_no_run() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW, APPROVAL_FLOW]);
    let ana = build_principal_config("ana", "tools = ['*']\neffects = ['*']");
    let bo = build_principal_config("bo", "tools = ['*']");
    test_dir.write("weir.toml", format!("[deployments]\ngated.flow = 'gated.yaml'\nadd.flow = 'add.yaml'\n{ana}{bo}"));
    let server = TestServer::start_with_args(&test_dir, &[]);
    let mut run = server.start_run("ana", "gated", "k", json!({})).await;
    let wait = wait_until_parked(&mut run).await;
    let first = server.post("ana", "/tools/add", "k", r#"{"n":1}"#).await;

    reload_config(&test_dir, &server, "[deployments\n", "previous settings remain active").await;
    assert_eq!(server.get("bo", "/api/v1/flow-tools").await.0, 200);
    let config = format!("[deployments.add]\nflow = 'add.yaml'\nbudget.max_tokens = 5\n{ana}");
    reload_config(&test_dir, &server, &config, "Reloaded").await;
    assert_eq!(server.get("bo", "/api/v1/flow-tools").await.0, 401);
    assert_eq!(server.post("ana", "/tools/gated", "new", "{}").await.0, 403);
    assert_eq!(
        server.post("ana", "/tools/add", "k", r#"{"n":1}"#).await,
        first,
        "changing the budget retains existing keys"
    );
    let route = format!("{}/waits/{wait}/answer", run.receipt().status_url);
    assert_eq!(server.post(OPERATOR_TOKEN, &route, "yes", r#"{"approved":true}"#).await.0, 200);
    assert_eq!(wait_for_completion(&mut run).await["terminal_reason"], "success");

    test_dir.write("add.yaml", ADD_FLOW.replace("n + 1", "n + 2").replace("'small'", "'tiny'"));
    reload_config(&test_dir, &server, &config, "Reloaded").await;
    assert_eq!(server.post("ana", "/tools/add", "new", r#"{"n":1}"#).await.1["terminal"]["result"]["n"], 3);
    assert_eq!(server.get("ana", first.1["status_url"].as_str().unwrap()).await, first);
}

#[tokio::test]
async fn a_served_flow_reaches_a_private_address_only_where_that_is_allowed() {
    let fetch =
        "name: fetch\ninputs: { url: string }\nsteps: [{ id: get, use: http, with: { url: \"${{ inputs.url }}\" } }]\n";
    let private_server = MockServer::start(|_| build_response(200, &[], ""));
    let location = format!("{}/", private_server.url);
    let redirecting_server = MockServer::start(move |_| build_response(307, &[("location", &location)], ""));
    let private = private_server.address;
    let front = redirecting_server.address;
    let test_dir = TestDir::with_served_flows(&[fetch]);
    let build_deployment =
        |tool, hosts: &str| format!("{tool} = {{ flow = 'fetch.yaml', tool = '{tool}', allowed_hosts = [{hosts}] }}\n");
    let deployments = [
        build_deployment("closed", ""),
        build_deployment("front", &format!("'{front}'")),
        build_deployment("open", &format!("'{private}'")),
    ];
    test_dir.write("weir.toml", format!("[deployments]\n{}", deployments.concat()));
    let server = TestServer::start_with_args(&test_dir, &[]);
    let cases = [
        ("closed", format!("http://{private}/"), "failed"),
        ("closed", format!("http://localhost:{}/", private.port()), "failed"),
        ("front", format!("http://{front}/"), "failed"),
        ("open", format!("http://{private}/"), "completed"),
    ];
    for (key, (tool, url, state)) in cases.into_iter().enumerate() {
        let (_, receipt) =
            server.post(CALLER_TOKEN, &format!("/tools/{tool}"), &key.to_string(), json!({"url": url})).await;
        assert_eq!(receipt["state"], state, "{tool} {url}");
    }
    assert_eq!(private_server.request_count(), 1);
}

#[test]
fn invalid_config_prevents_startup() {
    let secret =
        "name: secret\nsteps: [{ id: a, use: script, with: { shell: 'true', env: { K: \"${{ secrets.KEY }}\" } } }]\n";
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW, secret]);
    let add = "[deployments.a]\nflow = 'add.yaml'\n";
    let cases = [
        (String::new(), "nothing to serve"),
        (format!("{add}concurency = 1"), "concurency"),
        (format!("{add}concurrency = 0"), "a positive integer"),
        (format!("{add}budget.max_time = '1 hour'"), "a number and a unit"),
        (format!("{add}digest = '{}'", weir_spec::Digest::hash_bytes("other")), "its digest is"),
        (format!("{add}cwd = 'absent'"), "absent"),
        (format!("{add}[deployments.b]\nflow = 'add.yaml'"), "two flows would be served as `add`"),
        (format!("{add}[principals.p]\ntoken_hash = 'plain'"), "never the token"),
        (
            format!(
                "{add}{}{}",
                build_principal_config("p", ""),
                build_principal_config("p", "").replace("principals.p", "principals.q")
            ),
            "same token",
        ),
        ("[deployments.a]\ntool = 'a'".into(), "`flow` and `bundle`"),
        ("[deployments.a]\nflow = 'secret.yaml'".into(), "secrets = [\"KEY\"]"),
    ];
    for (config, expected_message) in cases {
        test_dir.write("weir.toml", &config);
        test_dir.assert_fails(&["serve", "--listen", "127.0.0.1:0"], 2, expected_message);
    }
}

#[tokio::test]
async fn a_generated_token_authenticates_and_the_config_contains_only_its_hash() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let generated = test_dir.run_json(&["token", "ci", "--tool", "add"], 0);
    let token = generated["token"].as_str().unwrap();
    let section = generated["settings"].as_str().unwrap();
    assert!(!section.contains(token));
    test_dir.write("weir.toml", format!("\u{feff}[deployments.add]\r\nflow = 'add.yaml'\r\n\r\n{section}"));
    let server = TestServer::start_with_args(&test_dir, &[]);
    assert_eq!(server.post(token, "/tools/add", "k", r#"{"n":1}"#).await.1["state"], "completed");
    assert_eq!(
        server.post(CALLER_TOKEN, "/tools/add", "k", r#"{"n":1}"#).await.0,
        401,
        "named principals replace the default caller"
    );
}

#[tokio::test]
async fn a_deployment_fixes_inputs_that_no_caller_can_see_or_set() {
    let test_dir = TestDir::with_served_flows(&[
        "name: to\ninputs: { base: string, n: integer }\nsteps: []\noutput: ${{ inputs }}",
    ]);
    let build_config = |inputs: &str| format!("[deployments.to]\nflow = 'to.yaml'\ninputs = {{ {inputs} }}\n");
    for (inputs, expected_message) in [("base = 1", "base"), ("bass = 'x'", "did you mean `base`?")] {
        test_dir.write("weir.toml", build_config(inputs));
        test_dir.assert_fails(&["serve", "--listen", "127.0.0.1:0"], 2, expected_message);
    }
    test_dir.write("weir.toml", build_config("base = 'staging'"));
    let server = TestServer::start_with_args(&test_dir, &[]);
    let catalog = server.get(CALLER_TOKEN, "/api/v1/flow-tools").await.1;
    assert_eq!(
        catalog["tools"][0]["manifest"]["inputSchema"]["properties"],
        json!({"n": {"type": "integer"}}),
        "{catalog}"
    );
    let (_, receipt) = server.post(CALLER_TOKEN, "/tools/to", "a", r#"{"n": 1}"#).await;
    assert_eq!(receipt["terminal"]["result"], json!({"base": "staging", "n": 1}));
    assert_eq!(server.post(CALLER_TOKEN, "/tools/to", "b", r#"{"n": 1, "base": "mine"}"#).await.0, 400);
}
