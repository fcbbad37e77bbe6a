//! A run's events, terminal reasons, gates and evidence, and the commands that control it.

use serde_json::{Value as Json, json};
use weir_server::{
    client::{Error, Run},
    wire::{Event, EventKind, State},
};
use weir_spec::Value;

use super::flows::{ADD_FLOW, APPROVAL_FLOW, BLOCKING_FLOW, SURVEY_FLOW};
use crate::support::{
    CALLER_TOKEN, MockServer, OPERATOR_TOKEN, TestDir, TestServer, build_principal_config, build_response,
    wait_for_completion, wait_until_parked,
};

async fn collect_events(run: &Run, last_sequence: u64) -> Vec<Event> {
    let mut stream = run.events(last_sequence);
    let mut events = Vec::new();
    while let Some(event) = stream.next().await.unwrap() {
        events.push(event);
    }
    events
}

fn to_status_code<T>(outcome: Result<T, Error>) -> u16 {
    match outcome {
        Ok(_) => 200,
        Err(Error::Refused { status, .. }) => status,
        Err(error) => panic!("{error}"),
    }
}

/// Acceptance criterion 4 of the Flow Tool API.
#[tokio::test]
async fn events_carry_the_digest_and_replay_from_any_point() {
    let test_dir = TestDir::with_served_flows(&[APPROVAL_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["gated.yaml"]);
    let run = server.start_run(CALLER_TOKEN, "gated", "k", json!({})).await;
    let mut operator_run = server.attach_to_run(OPERATOR_TOKEN, &run).await;
    let approve = async {
        let wait = wait_until_parked(&mut operator_run).await;
        operator_run.approve(&wait, true, "yes").await.unwrap();
        wait
    };
    let (live_events, wait) = tokio::join!(collect_events(&run, 0), approve);
    let steps: Vec<_> = live_events.iter().filter(|event| event.kind == EventKind::StepCompleted).collect();
    assert_eq!(json!(steps.iter().map(|event| &event.step_id).collect::<Vec<_>>()), json!(["before", "ok", "after"]));
    assert_eq!(live_events.iter().filter_map(|event| event.wait_id.as_deref()).collect::<Vec<_>>(), [&wait]);
    assert_eq!((live_events[0].kind, live_events.last().unwrap().state), (EventKind::Accepted, State::Completed));
    drop(server);
    let server = TestServer::start_with_args(&test_dir, &["gated.yaml"]);
    let run = server.attach_to_run(CALLER_TOKEN, &run).await;
    assert_eq!(live_events.last().unwrap().sequence, run.receipt().sequence);
    for last_sequence in 0..=run.receipt().sequence {
        let expected_events: Vec<_> =
            live_events.iter().filter(|event| event.sequence > last_sequence).cloned().collect();
        assert_eq!(collect_events(&run, last_sequence).await, expected_events);
    }
}

/// Acceptance criterion 6 of the Flow Tool API.
#[tokio::test]
async fn each_class_of_failure_has_its_own_reason() {
    let steps = [
        ("gate_failed", "use: assert, with: { that: \"${{ run.id == '' }}\" }"),
        ("execution_failed", "use: script, with: { shell: exit 3 }"),
        ("model_failed", "use: prompt, retry: 0, with: { model: openai/m, prompt: Hello }"),
        ("agent_failed", "use: agent, with: { prompt: Hello }"),
        ("budget_exceeded", "use: prompt, with: { model: openai/m, prompt: Hello }"),
        ("human_rejected", "use: approve, with: { message: Go? }"),
        ("human_timeout", "use: approve, timeout: 50ms, with: { message: Go? }"),
        ("canceled", "use: sleep, with: { for: 1h }"),
    ];
    let flows = steps.map(|(name, step)| format!("name: {name}\nsteps:\n  - {{ id: only, {step} }}\n"));
    let test_dir = TestDir::with_served_flows(&flows.each_ref().map(String::as_str));
    let mut config = steps.map(|(name, _)| format!("{name}.flow = '{name}.yaml'\n")).concat();
    config += "budget_exceeded.budget.max_tokens = 1\n";
    test_dir.write("weir.toml", format!("[deployments]\n{config}"));
    let model = MockServer::start(|_| build_response(404, &[], ""));
    // This PATH contains `sh` and no agent CLI.
    std::fs::create_dir(test_dir.join("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/sh", test_dir.join("bin/sh")).unwrap();
    let path = test_dir.join("bin").display().to_string();
    let server = TestServer::start_with_env(
        &test_dir,
        &[],
        &[("OPENAI_BASE_URL", &model.url), ("OPENAI_API_KEY", "none"), ("PATH", &path)],
    );
    for (reason, _) in steps {
        let mut run = server.start_run(OPERATOR_TOKEN, reason, "k", json!({})).await;
        match reason {
            "canceled" => drop(run.cancel("stop").await.unwrap().clone()),
            "human_rejected" => {
                let wait = wait_until_parked(&mut run).await;
                run.approve(&wait, false, "no").await.unwrap();
            }
            _ => {}
        }
        assert_eq!(wait_for_completion(&mut run).await["terminal_reason"], reason);
        assert_eq!(json!(collect_events(&run, 0).await.last().unwrap().terminal_reason), reason);
    }
}

/// Acceptance criterion 7 of the Flow Tool API.
#[tokio::test]
async fn no_projection_contains_a_secret_and_other_principals_cannot_read_artifacts() {
    const SECRET: &str = "hunter2-hunter2-hunter2";
    let leaky_flow = r#"
name: leaky
inputs: { fail: boolean }
steps:
  - id: show
    use: script
    artifact: env.txt
    with:
      shell: 'env; echo "key is $KEY" >&2; test "$FAIL" = false'
      env: { KEY: "${{ secrets.API_KEY }}", FAIL: "${{ inputs.fail }}" }
output: { text: "${{ steps.show.output.stdout }}" }
"#;
    let test_dir = TestDir::with_served_flows(&[leaky_flow]);
    test_dir.write("weir.toml", build_principal_config("stranger", "tools = ['*']\neffects = ['*']"));
    let server =
        TestServer::start_with_env(&test_dir, &["leaky.yaml"], &[("API_KEY", SECRET), ("UNNAMED", "unnamed-value")]);
    let mut exposed_text = server.get(OPERATOR_TOKEN, "/api/v1/flow-tools?include=write").await.1.to_string();
    for fail in [false, true] {
        let mut run = server.start_run(CALLER_TOKEN, "leaky", &fail.to_string(), json!({"fail": fail})).await;
        exposed_text += &format!("{}{}", wait_for_completion(&mut run).await, json!(collect_events(&run, 0).await));
        let artifacts = run.evidence().await.unwrap().artifacts;
        assert!(!artifacts.is_empty());
        for artifact in artifacts {
            exposed_text += str::from_utf8(&run.artifact(&artifact.reference).await.unwrap()).unwrap();
            let path = format!("{}/artifacts/{}", run.receipt().status_url, artifact.reference);
            assert_eq!((server.get("stranger", &path).await.0, server.get("", &path).await.0), (403, 401));
        }
        assert_eq!(to_status_code(run.artifact("absent").await), 403);
    }
    exposed_text +=
        &format!("{}{}", server.get(OPERATOR_TOKEN, "/metrics").await.1, test_dir.read_lines("server.log").concat());
    assert!(exposed_text.contains("KEY=") && exposed_text.contains("key is"), "{exposed_text}");
    for secret in [SECRET, "unnamed-value", CALLER_TOKEN, OPERATOR_TOKEN] {
        assert!(!exposed_text.contains(secret), "{secret} is in {exposed_text}");
    }
}

#[tokio::test]
async fn self_approval_requires_the_approve_own_grant() {
    let test_dir = TestDir::with_served_flows(&[APPROVAL_FLOW]);
    let calls = "tools = ['gated']\neffects = ['*']";
    let principals = [
        build_principal_config("trusted", &format!("{calls}\napprove_own = true")),
        build_principal_config("lead", "approve = ['gated']"),
    ];
    test_dir.write("weir.toml", principals.concat());
    let server = TestServer::start_with_args(&test_dir, &["gated.yaml"]);
    let mut run = server.start_run(CALLER_TOKEN, "gated", "k", json!({})).await;
    let wait = wait_until_parked(&mut run).await;
    let url = run.receipt().status_url.clone();
    assert_eq!(to_status_code(run.approve(&wait, true, "own").await), 403);
    assert_eq!(run.resume("go").await.unwrap().state, State::Parked);
    assert_eq!(server.post("lead", &format!("{url}/cancel"), "c", r#"{"api_version":1}"#).await.0, 403);
    assert_eq!(
        server.get("lead", "/api/v1/flow-runs?state=parked").await.1["runs"][0]["run_id"],
        *run.receipt().run_id
    );
    let answer = format!("{url}/waits/{wait}/answer");
    assert_eq!(server.post("lead", &answer, "a", r#"{"approved":true,"by":"somebody"}"#).await.0, 400);
    assert_eq!(server.post("lead", &answer, "a", r#"{"approved":true,"note":"Fine."}"#).await.0, 200);
    let terminal = wait_for_completion(&mut run).await;
    assert_eq!(terminal["result"], json!({"by": "lead", "note": "Fine."}));
    assert_eq!(server.post("lead", &answer, "a", r#"{"approved":true,"note":"Fine."}"#).await.0, 200);
    assert_eq!(server.post("lead", &answer, "a", r#"{"approved":false}"#).await.0, 409);
    assert_eq!(json!(run.cancel("late").await.unwrap().terminal), terminal);

    let mut run = server.start_run("trusted", "gated", "k", json!({})).await;
    let wait = wait_until_parked(&mut run).await;
    run.approve(&wait, true, "own").await.unwrap();
    assert_eq!(wait_for_completion(&mut run).await["result"]["by"], "trusted");
}

#[tokio::test]
async fn typed_answers_are_checked_against_their_questions() {
    let test_dir = TestDir::with_served_flows(&[SURVEY_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["survey.yaml"]);
    let mut run = server.start_run(OPERATOR_TOKEN, "survey", "k", json!({})).await;
    let wait = wait_until_parked(&mut run).await;
    let route = format!("{}/waits/{wait}/answer", run.receipt().status_url);
    let (status, error) = server.post(OPERATOR_TOKEN, &route, "a", r#"{"answers":{"size":"xl"}}"#).await;
    assert_eq!((status, &error["violations"][0]["field"]), (400, &json!("size")));
    assert_eq!(to_status_code(run.approve(&wait, true, "b").await), 400);
    run.answer(&wait, &Value::from_data(&json!({"size": "m"})), "c").await.unwrap();
    assert_eq!(wait_for_completion(&mut run).await["result"], json!({"size": "m"}));
}

#[tokio::test]
async fn a_command_idempotency_key_identifies_one_command() {
    let test_dir = TestDir::with_served_flows(&[BLOCKING_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["blocking.yaml"]);
    let mut run = server.start_run(CALLER_TOKEN, "blocking", "k", json!({"name": "a"})).await;
    assert_eq!(to_status_code(run.evidence().await), 503);
    assert_eq!(to_status_code(run.resume("first").await), 200);
    assert_eq!(to_status_code(run.cancel("first").await), 409);
    assert_eq!((to_status_code(run.cancel("second").await), to_status_code(run.cancel("second").await)), (200, 200));
    assert_eq!(wait_for_completion(&mut run).await["terminal_reason"], "canceled");
    assert_eq!(to_status_code(run.resume("second").await), 409);
}

#[tokio::test]
async fn a_failed_gate_reports_its_name_and_evidence() {
    let test_dir = TestDir::with_served_flows(&[ADD_FLOW]);
    let server = TestServer::start_with_args(&test_dir, &["add.yaml"]);
    let mut run = server.start_run(CALLER_TOKEN, "add", "k", json!({"n": 500})).await;
    let gate = wait_for_completion(&mut run).await["gates"][0].clone();
    assert_eq!((&gate["name"], &gate["status"]), (&json!("small"), &json!("fail")));
    let report: Json =
        serde_json::from_slice(&run.artifact(gate["evidence_ref"].as_str().unwrap()).await.unwrap()).unwrap();
    assert_eq!(report["failure"]["message"], "too large");
}

#[tokio::test]
async fn a_receipt_within_its_limits_includes_the_failed_gate_among_hundreds() {
    let build_gate = |index| {
        format!(
            "  - {{ id: g{index}, use: assert, on_error: continue, with: {{ that: \"${{{{ inputs.n != {index} }}}}\" }} }}\n"
        )
    };
    let build_artifact_step =
        |index| format!("  - {{ id: f{index}, use: set, artifact: f{index}.json, with: {{ at: {index} }} }}\n");
    let steps: String = (100..300).flat_map(|index| [build_gate(index), build_artifact_step(index)]).collect();
    let test_dir = TestDir::with_served_flows(&[&format!(
        "name: wide\ninputs: {{ n: integer }}\nsteps:\n{steps}output: \"${{{{ inputs.n }}}}\"\n"
    )]);
    let server = TestServer::start_with_args(&test_dir, &["wide.yaml"]);
    let mut run = server.start_run(CALLER_TOKEN, "wide", "k", json!({"n": 299})).await;
    let terminal = wait_for_completion(&mut run).await;
    assert_eq!(terminal["result"], json!({"value": 299}));
    assert!(
        terminal["gates"].as_array().unwrap().iter().any(|gate| gate["name"] == "g299" && gate["status"] == "fail")
    );
    let report: Json = serde_json::from_slice(&run.artifact("report").await.unwrap()).unwrap();
    assert_eq!((report["gates"].as_array().unwrap().len(), report["artifacts"].as_array().unwrap().len()), (200, 200));
    assert!(run.artifact(report["artifacts"][199]["ref"].as_str().unwrap()).await.is_ok());
}

#[tokio::test]
async fn an_oversized_result_fails_the_run_and_is_stored_as_an_artifact() {
    let test_dir = TestDir::with_served_flows(&[
        "name: large\nsteps: [{ id: a, use: noop }]\noutput: { all: \"${{ range(length(run.id) * 1000) }}\" }\n",
    ]);
    let server = TestServer::start_with_args(&test_dir, &["large.yaml"]);
    let mut run = server.start_run(CALLER_TOKEN, "large", "k", json!({})).await;
    let terminal = wait_for_completion(&mut run).await;
    assert_eq!(terminal["terminal_reason"], "execution_failed");
    assert!(String::from_utf8(run.artifact("report").await.unwrap()).unwrap().contains("result_too_large"));
    let stored_result = run.artifact(terminal["evidence"]["artifacts"][1]["ref"].as_str().unwrap()).await.unwrap();
    assert!(serde_json::from_slice::<Json>(&stored_result).unwrap()["all"].as_array().unwrap().len() > 4_096);
}
