//! The receipt, report and pages of a run show only the latest attempt of a retried sub-flow.

use serde_json::{Value as Json, json};

use crate::support::{CALLER_TOKEN, OPERATOR_TOKEN, PageClient, TestDir, TestServer};

/// The first attempt for each `name` has three items, stores an artifact and fails its gate. Later ones have two items.
const CHECK_FLOW: &str = r#"
name: check
inputs: { name: string }
steps:
  - id: probe
    use: script
    with: { shell: 'test -e "$NAME" || { touch "$NAME"; printf first; }', env: { NAME: "${{ inputs.name }}" } }
  - { id: is, use: set, with: { first: "${{ steps.probe.output.stdout == 'first' }}" } }
  - { id: each, use: set, foreach: "${{ range(steps.is.output.first ? 3 : 2) }}", with: { n: 1 } }
  - { id: draft, use: set, when: "${{ steps.is.output.first }}", artifact: draft.json, with: { text: outdated } }
  - { id: gate, use: assert, needs: [each], with: { that: "${{ !steps.is.output.first && inputs.name != 'broken' }}" } }
"#;

fn create_test_dir(step_fields: &str) -> TestDir {
    let step = format!("{{ id: check, use: ./check.yaml, retry: {{ times: 1, backoff: 1ms }}, {step_fields} }}");
    TestDir::with_served_flows(&[CHECK_FLOW, &format!("name: flow\nsteps: [{step}]")])
}

#[tokio::test]
async fn a_receipt_has_the_gates_and_artifacts_of_the_latest_attempts() {
    let for_each_name = |names: &str| {
        format!("foreach: {names}, concurrency: 1, on_error: continue, with: {{ name: '${{{{ item }}}}' }}")
    };
    let cases = [
        ("with: { name: a }".to_owned(), "completed", "pass"),
        ("with: { name: broken }".to_owned(), "failed", "fail"),
        (for_each_name("[a, b]"), "completed", "pass"),
        // One item's retry must not erase another item's failure.
        (for_each_name("[broken, a]"), "completed", "fail"),
    ];
    for (step_fields, expected_state, expected_gate_status) in cases {
        let test_dir = create_test_dir(&step_fields);
        let server = TestServer::start(&test_dir);
        let (_, receipt) = server.post(CALLER_TOKEN, "/tools/flow", "key", "{}").await;
        let list_field = |items: &Json, field: &str| -> Json {
            items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
        };
        let terminal = &receipt["terminal"];
        assert_eq!(receipt["state"], expected_state, "{step_fields}");
        assert_eq!(list_field(&terminal["gates"], "status"), json!([expected_gate_status]), "{step_fields}");
        assert_eq!(list_field(&terminal["evidence"]["artifacts"], "name"), json!(["report.json"]), "{step_fields}");
        assert_eq!(server.get(OPERATOR_TOKEN, receipt["status_url"].as_str().unwrap()).await.1["terminal"], *terminal);
        test_dir.run_ok(&["verify", receipt["run_id"].as_str().unwrap()]);
    }
}

#[test]
fn the_report_and_the_pages_have_the_steps_of_the_latest_attempt() {
    let test_dir = create_test_dir("with: { name: a }");
    let report = test_dir.run_json(&["run", "flow.yaml"], 0);
    assert_eq!(report["steps"]["check/each[1]"]["status"], "succeeded");
    assert_eq!((&report["steps"]["check/each[2]"], &report["artifacts"]), (&Json::Null, &json!([])));
    let pages = PageClient::start_ui(&test_dir);
    let get_step_page = |step: &str, expected_text: &str| {
        let path = format!("/runs/{}?step={step}", report["run_id"].as_str().unwrap());
        pages.get(&path).assert_page_contains(200, &[expected_text])
    };
    get_step_page("check", "<small>2 of 2</small>");
    get_step_page("check/each", "Child steps: 2");
    get_step_page("check/each%5B2%5D", "superseded");
    assert!(!get_step_page("check/draft", "pill skipped").body.contains("<h3>Output"));
}
