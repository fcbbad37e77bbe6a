//! Large JSON values with many nodes, whose memory use must stay proportional to their size.

use serde_json::json;
use weir_spec::limits::MAX_PARSED_NODES;

use crate::support::{TestDir, TestServer};

fn write_json_list(test_dir: &TestDir, item: &str, item_count: usize) {
    test_dir.write("list.json", format!("[{}{item}]", format!("{item},").repeat(item_count - 1)));
}

fn build_flow(schema: &str, output: &str) -> String {
    format!(
        "steps:\n  - {{ id: list, use: script, with: {{ shell: cat < list.json, schema: {schema} }} }}\noutput: \"${{{{ {output} }}}}\""
    )
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn validating_a_list_of_small_values_uses_bounded_memory() {
    const ITEM_COUNT: usize = 500_000;
    // A `serde_json` copy of the objects needs 350 MB, and so does an error for each item.
    const MAX_GROWTH_KIB: usize = 150 << 10;
    let cases = [
        ("{ type: array, items: { type: object, properties: { a: { type: integer } } } }", "completed"),
        ("{ type: array, anyOf: [{ items: { type: string } }, { items: { required: [b] } }] }", "failed"),
    ];
    for (schema, expected_state) in cases {
        let test_dir = TestDir::with_flow(&build_flow(schema, "length(steps.list.output.data)"));
        write_json_list(&test_dir, r#"{"a":1}"#, ITEM_COUNT);
        let server = TestServer::start(&test_dir);
        let read_peak_kib = || -> usize {
            let status = test_dir.read(format!("/proc/{}/status", server.process.pid()));
            status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
        };
        let initial_kib = read_peak_kib();
        assert_eq!(server.call_and_wait("k", json!({})).await["state"], expected_state);
        let growth_kib = read_peak_kib() - initial_kib;
        assert!(growth_kib < MAX_GROWTH_KIB, "{schema}: {growth_kib} KiB");
    }
}

#[test]
fn output_with_too_many_values_is_rejected() {
    let test_dir = TestDir::with_flow(&build_flow("true", "null"));
    write_json_list(&test_dir, "0", MAX_PARSED_NODES);
    test_dir.run_flow(&[]).assert_failed("limit_exceeded", "more than 33554432 values");
}

#[test]
fn an_expression_that_would_amplify_a_value_is_rejected() {
    let cases = [
        (
            "render('{{rows}}', {rows: flatten(map(range(2000), n => steps.list.output.data))})",
            "template's data is too large",
        ),
        (
            "fromJSON(join(map(range(9000), n => ''), replace(steps.list.output.stdout, ':', ',,,')))",
            "allocates or scans",
        ),
    ];
    for (output, expected_message) in cases {
        let test_dir = TestDir::with_flow(&build_flow("{ type: array }", output));
        write_json_list(&test_dir, r#"{"a":1}"#, 1_000);
        test_dir.run_flow(&[]).assert_failed("limit_exceeded", expected_message);
    }
}
