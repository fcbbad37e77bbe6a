//! The `js` tool.

use serde_json::json;

use crate::support::TestDir;

#[test]
fn no_state_survives_from_one_call_to_the_next() {
    let test_dir = TestDir::with_flow(
        "steps:
  - id: j
    use: js
    foreach: [1, 2, 3]
    concurrency: 1
    with: { code: 'n => ({ n, calls: Object.prototype.calls = (({}).calls ?? 0) + 1 })', input: '${{ item }}' }
    returns: { n: integer, calls: integer }
output: ${{ map(steps.j.output, call => call.data.n * 10 + call.data.calls) }}",
    );
    assert_eq!(test_dir.run_flow(&[]).expect_output(), json!([11, 21, 31]));
}

#[test]
fn each_failure_has_its_error_code() {
    let cases = [
        ("() => { throw new Error(\"no way\") }", "", "js_error", "no way"),
        ("() => { for (;;); }", "timeout: 100ms", "timeout", "100ms"),
        ("() => ({ n: \"1\" })", "returns: { n: number }", "invalid_reply", "`n`"),
    ];
    for (code, fields, expected_code, expected_message) in cases {
        let flow = format!("steps: [{{ id: j, use: js, with: {{ code: '{code}' }}, {fields} }}]");
        TestDir::with_flow(&flow).run_flow(&[]).assert_failed(expected_code, expected_message);
    }
}
