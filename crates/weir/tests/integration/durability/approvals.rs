//! A step that depends on an approval runs only once it is granted, including from a `foreach` or a loop.

use crate::support::TestDir;

#[test]
fn rejection_in_a_foreach_or_a_loop_skips_dependent_steps() {
    const APPROVAL_FIELDS: &str = "id: ok, use: approve, with: { message: Ship? }";
    let in_foreach = format!("{{ {APPROVAL_FIELDS}, foreach: [a, b], concurrency: 1, on_error: continue }}");
    let until = "until: \"${{ steps.ok.status == 'succeeded' }}\"";
    let in_loop =
        format!("{{ id: approvals, max: 2, on_error: continue, {until}, repeat: [{{ {APPROVAL_FIELDS} }}] }}");
    let cases = [
        (&in_foreach, ["--yes", "--yes"], "succeeded"),
        (&in_foreach, ["--yes", "--no"], "skipped"),
        (&in_loop, ["--no", "--yes"], "succeeded"),
        (&in_loop, ["--no", "--no"], "skipped"),
    ];
    for (approval, [first_answer, second_answer], expected_status) in cases {
        let test_dir = TestDir::with_flow(&format!(
            "
steps:
  - {approval}
  - {{ id: ship, use: set, needs: [ok] }}
  - {{ id: notify, use: set, needs: [ship] }}
output: ${{{{ [steps.ship.status, steps.notify.status] }}}}"
        ));
        // Running the FlowSpec also checks that it compiles to itself.
        test_dir.write("flow.json", test_dir.run_ok(&["compile", "flow.yaml"]).stdout);
        let parked = test_dir.run_json(&["run", "flow.json"], 75);
        let run_id = parked["run_id"].as_str().unwrap();
        test_dir.run_weir(&["answer", run_id, first_answer]).assert_exit_code(75);
        let output = &test_dir.run_json(&["answer", run_id, second_answer], 0)["output"];
        assert_eq!([&output[0], &output[1]], [expected_status; 2], "{approval} {first_answer} {second_answer}");
    }
}
