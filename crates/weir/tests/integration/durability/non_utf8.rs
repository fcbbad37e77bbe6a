//! Output that is not UTF-8 is never silently altered.

use crate::support::TestDir;

#[test]
fn output_that_is_not_utf8_fails_its_step_only_if_the_flow_uses_it() {
    // (additional step fields, the flow's output expression, whether the flow reads stdout)
    let cases = [
        ("", "steps.a.output.stdout", true),
        ("", "steps.a.output", true),
        ("", "length(steps.a.output.stdout)", true),
        ("", "toJSON({text: steps.a.output}.text)", true),
        ("", "steps.a.output[trim('stdout')]", true),
        ("artifact: a.txt,", "0", true),
        ("foreach: [1],", "map(steps.a.output, each => each.stdout)", true),
        ("foreach: [1],", "filter(steps.a.output, each => each.exit_code == 0)", true),
        ("", "0", false),
        ("", "[steps.a.status, steps.a.output.exit_code, steps.a.output.stderr]", false),
        ("foreach: [1],", "length(filter(steps.a.output, each => each.exit_code == 0))", false),
        ("foreach: [1],", "steps.a.output[0].exit_code", false),
    ];
    for (fields, output, is_used) in cases {
        let test_dir = TestDir::with_flow(&format!(
            "steps: [{{ id: a, use: script, {fields} with: {{ run: [cat, latin1] }} }}]\noutput: |-\n  ${{{{ {output} }}}}"
        ));
        let run = test_dir.write("latin1", b"caf\xe9 noir").run_weir(&["run", "flow.yaml"]);
        assert_eq!(run.stderr.contains("is not UTF-8 at byte 3"), is_used, "{output}: {}", run.stderr);
        run.assert_exit_code(i32::from(is_used));
    }
}

#[test]
fn a_truncated_last_character_becomes_the_replacement_character() {
    let test_dir = TestDir::with_flow(
        "steps: [{ id: a, use: script, with: { shell: echo café | head -c 4 } }]\noutput: ${{ steps.a.output.stdout }}",
    );
    assert_eq!(test_dir.run_json(&["run", "flow.yaml"], 0)["output"], "caf\u{fffd}");
}
