//! Data that a flow passes on keeps its key order and its digits.

use serde_json::json;

use crate::support::{CALLER_TOKEN, MockServer, TestDir, TestServer, build_json_response, build_response};

const ROW: &str = r#"{"zone":"b","id":123456789012345678901,"item":{"price":0.1234567890123456789,"count":2}}"#;

fn remove_whitespace(json: &str) -> String {
    json.split_whitespace().collect()
}

#[test]
fn data_is_unchanged_by_every_step_and_by_recovery_from_the_journal() {
    // The list is large enough to be a blob.
    for document in [ROW.to_owned(), format!("[{}]", vec![ROW; 2_000].join(","))] {
        let server = MockServer::start(|request| build_response(200, &[], request.body.to_vec()));
        let test_dir = TestDir::with_flow(
            &r#"inputs: { document: {} }
steps:
  - { id: echo, use: script, with: { run: [cat], stdin: "${{ toJSON(inputs.document) }}", schema: {} } }
  - { id: gate, use: approve, needs: [echo], with: { message: Send? } }
  - id: send
    use: http
    needs: [gate]
    with: { method: POST, url: URL, json: "${{ steps.echo.output.data }}", schema: {} }
output: ${{ fromJSON(toJSON(steps.send.output.data)) }}"#
                .replace("URL", &server.url),
        );
        test_dir.write("input.json", format!(r#"{{"document": {document}}}"#));
        let parked = test_dir.run_flow(&["--input", "@input.json"]);
        assert_eq!(parked.code, 75, "{}", parked.stderr);
        test_dir.run_ok(&["answer", parked.run_id(), "--yes"]);
        assert!(server.requests()[0].body == document.as_bytes());
        let report = test_dir.run_ok(&["show", parked.run_id(), "--format", "json"]).stdout;
        assert!(remove_whitespace(&report).contains(&document));
        test_dir.run_ok(&["verify", parked.run_id()]);
    }
}

#[test]
fn inputs_keep_their_order_through_defaults_and_js() {
    let test_dir = TestDir::with_flow(
        r#"inputs:
  second: { type: object, properties: { extra: { default: 0 }, y: {}, x: {} } }
  first: string
steps:
  - { id: j, use: js, with: { code: "row => ({ z: Object.values(row).join(), a: row })", input: "${{ inputs.second }}" } }
  - { id: file, use: script, with: { shell: 'cat "$RELAY_INPUT_JSON"' } }
output: ["${{ toJSON(steps.j.output.data) }}", "${{ steps.file.output.stdout }}"]"#,
    );
    let output = test_dir.run_flow(&["--input", r#"{"second": {"y": 1, "x": 2}, "first": "f"}"#]).expect_output();
    assert_eq!(output[0], r#"{"z":"1,2,0","a":{"y":1,"x":2,"extra":0}}"#);
    assert_eq!(output[1], r#"{"second":{"y":1,"x":2,"extra":0},"first":"f"}"#);
}

#[test]
fn js_fails_instead_of_rounding_a_number() {
    let test_dir = TestDir::with_flow(
        r#"inputs: { row: {} }
steps: [{ id: j, use: js, with: { code: "row => [row.n * 1000003]", input: "${{ inputs.row }}" } }]
output: ${{ steps.j.output.data }}"#,
    );
    let run_with_number = |number: &str| test_dir.run_flow(&["--row", &format!(r#"{{"n": {number}}}"#)]);
    for number in ["123456789012345678901", "9007199254740993", "99999999999999.99", "0.1234567890123456789"] {
        run_with_number(number).assert_failed("js_error", "the input has a number at `n`");
    }
    run_with_number("4611686018427").assert_failed("js_error", "the result has a number at `[0]`");
    assert_eq!(run_with_number("0.50000000000000001").expect_output()[0], 500_001.5);
}

#[tokio::test]
async fn a_served_result_and_its_evidence_are_unchanged() {
    let flow = "name: echo\ninputs: { text: string, row: {} }\nsteps: []\noutput: { parsed: '${{ fromJSON(inputs.text) }}', row: '${{ inputs.row }}' }";
    let test_dir = TestDir::with_served_flows(&[flow]);
    let server = TestServer::start_with_args(&test_dir, &["echo.yaml"]);
    let row = r#"{"z":0.1234567890123456789,"a":1}"#;
    let request = server.build_request(reqwest::Method::POST, CALLER_TOKEN, "/tools/echo");
    let response = request.body(format!(r#"{{"text": {ROW:?}, "row": {row}}}"#)).send().await.unwrap();
    let receipt = response.text().await.unwrap();
    let expected_result = format!(r#"{{"parsed":{ROW},"row":{row}}}"#);
    assert!(receipt.contains(&expected_result), "{receipt}");

    let receipt: serde_json::Value = serde_json::from_str(&receipt).unwrap();
    test_dir.run_ok(&["keygen", "key.pem"]);
    let evidence = test_dir.run_ok(&["export", receipt["run_id"].as_str().unwrap(), "--key", "key.pem"]).stdout;
    test_dir.write("evidence.json", &evidence);
    let report = test_dir.run_ok(&["verify", "evidence.json", "--format", "json"]).stdout;
    assert!(remove_whitespace(&report).contains(&expected_result), "{report}");
    test_dir
        .write("evidence.json", evidence.replace(r#""id": 123456789012345678901"#, r#""id": 123456789012345678902"#));
    test_dir.assert_fails(&["verify", "evidence.json"], 1, "the receipt does not match");
}

#[test]
fn each_provider_receives_schema_properties_in_the_order_written() {
    let yaml_flow = r#"name: solve
inputs: { model: string }
steps:
  - id: solve
    use: prompt
    with:
      model: ${{ inputs.model }}
      prompt: Solve it.
      schema: { type: array, items: { fields: { thoughts: string, result: { fields: { unit: string, amount: number } } } } }"#;
    let typescript_flow = r#"import { defineFlow, step, z } from 'weir';
const returns = z.object({ thoughts: z.string(), result: z.object({ unit: z.string(), amount: z.number() }) });
export default defineFlow({
  name: 'solve',
  input: z.object({ model: z.string() }),
  steps: { solve: step.use('prompt', { with: { model: '${{ inputs.model }}', prompt: 'Solve it.' }, returns }) },
});"#;
    let server = MockServer::start(|_| build_json_response(401, json!({})));
    let config = ["anthropic", "ollama", "openai"]
        .map(|api| format!("[providers.mock-{api}]\napi = '{api}'\nbase_url = '{}'\n", server.url));
    let test_dir =
        TestDir::with_flow(yaml_flow).with_file("solve.ts", typescript_flow).with_file("weir.toml", config.concat());
    for flow in ["flow.yaml", "solve.ts"] {
        for model in ["mock-anthropic/m", "mock-ollama/m", "mock-openai/m"] {
            test_dir.run_weir(&["run", flow, "--model", model]).assert_stderr_contains("HTTP 401");
            let body = String::from_utf8(server.requests().pop().unwrap().body.to_vec()).unwrap();
            // The system prompt has the schema too, with escaped quotes.
            for suffix in [r#"":"#, r#"\":"#] {
                let offsets =
                    ["thoughts", "result", "unit", "amount"].map(|name| body.find(&format!("{name}{suffix}")));
                assert!(offsets[0].is_some() && offsets.is_sorted(), "{flow} {model}: {body}");
            }
        }
    }
}

#[tokio::test]
async fn a_schema_without_a_type_accepts_other_types_everywhere() {
    let flow = "name: loose
inputs:
  row: { properties: { name: string }, required: [name] }
  strict: { type: object, allOf: [{ properties: { name: string } }], default: {} }
steps: [{ id: label, use: set, with: { text: \"${{ inputs.row == 12 ? 'twelve' : upper(inputs.row.name) }}\" } }]
output: { row: '${{ inputs.row }}', strict: '${{ inputs.strict }}', label: '${{ steps.label.output.text }}' }";
    let whole_flow =
        "name: whole\ninputs: { row: { properties: { name: string } } }\nsteps: []\noutput: ${{ inputs.row }}";
    let test_dir = TestDir::with_served_flows(&[flow, whole_flow]);
    let result_schema = test_dir.run_ok(&["tools", "loose.yaml"]).parse_json()[0]["resultSchema"].take();
    assert!(result_schema["properties"]["row"].as_object().is_some_and(|schema| !schema.contains_key("type")));
    assert_eq!(result_schema["properties"]["strict"]["type"], "object");
    assert_eq!(test_dir.run_json(&["run", "loose.yaml", "--row", r#"{"name": "a"}"#], 0)["output"]["label"], "A");
    test_dir.write("parent.yaml", "name: parent\nsteps: [{ id: child, use: ./loose.yaml, with: { row: 12 } }]");
    test_dir.run_ok(&["run", "parent.yaml"]);
    test_dir.write("typo.yaml", flow.replace("row.name", "row.nmae")).assert_fails(&["check", "typo.yaml"], 2, "nmae");

    let server = TestServer::start_with_args(&test_dir, &["loose.yaml", "whole.yaml"]);
    let cases = [("loose", json!({"row": 12, "strict": {}, "label": "twelve"})), ("whole", json!({"value": 12}))];
    for (tool, expected_result) in cases {
        let (_, receipt) = server.post(CALLER_TOKEN, &format!("/tools/{tool}"), tool, r#"{"row": 12}"#).await;
        assert_eq!(receipt["terminal"]["result"], expected_result, "{receipt}");
    }
}

#[test]
fn js_passes_on_a_large_double() {
    let flow = "inputs: { n: number }
steps: [{ id: a, use: js, with: { code: 'n => n', input: '${{ inputs.n }}' } }]
output: ${{ steps.a.output.data }}";
    assert_eq!(TestDir::with_flow(flow).run_flow(&["1e18"]).expect_output().as_f64(), Some(1e18));
}
