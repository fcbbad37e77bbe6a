//! Tests the version bump and message that `diff_programs` returns for each kind of change.

use weir_compiler::{
    diff::{VersionBump, diff_programs},
    workspace::MemoryWorkspace,
};
use weir_spec::Program;

const BASE_FLOW: &str = r#"
name: f
inputs:
  who: { type: string, maxLength: 20, description: Whom. }
  size: { enum: [s, m], default: s }
  more: { fields: { n: { type: integer, minimum: 1 } }, optional: true }
steps:
  - { id: a, use: set, with: { text: hello, n: 1 }, artifact: a.json, handoff: first }
  - id: poll
    repeat: [{ id: look, use: set, with: { v: 7 } }]
    until: ${{ round > 2 }}
    max: 5
output: { text: "${{ steps.a.output.text }}", n: "${{ steps.a.output.n }}", verdict: "${{ inputs.who == 'x' ? 'ok' : 'bad' }}" }
"#;

fn compile_program(source: &str) -> Program {
    let compiled = weir_compiler::compile_flow(&mut MemoryWorkspace::new([("f.yaml", source)]), "f.yaml".as_ref());
    Program::new(compiled.unwrap_or_else(|errors| panic!("{errors:?}")).bundle).unwrap()
}

#[test]
fn each_change_requires_the_expected_version_bump() {
    use VersionBump::*;
    // (pattern, replacement, expected bump, expected prefix of the first change's message)
    let cases = [
        ("name: f", "# A comment.\nname: f\nversion: 2.0.0", None, ""),
        ("text: hello", "text: hi", Patch, "the step `a` changed in `with.text`"),
        ("v: 7", "v: 8", Patch, "the step `poll.*.look` changed in `with.v`"),
        ("max: 5", "max: 50", Patch, "the step `poll.*` changed"),
        ("Whom.", "Who.", Patch, "the input `who` has different annotations"),
        ("steps:", "  extra: { type: string, optional: true }\nsteps:", Minor, "the optional input `extra` was added"),
        ("maxLength: 20", "maxLength: 30", Minor, "the input `who` has a new schema"),
        ("[s, m]", "[s, m, l]", Minor, "the input `size` has a new schema"),
        ("type: integer", "type: number", Minor, "the input `more` has a new schema"),
        (
            "minimum: 1 }",
            "minimum: 1 }, b: { type: boolean, optional: true }",
            Minor,
            "the input `more` has a new schema",
        ),
        ("default: s", "default: m", Minor, "the input `size` has the default \"m\", not \"s\""),
        ("output: {", "output: { extra: 1,", Minor, "`output.extra` was added"),
        ("steps:", "steps:\n  - { id: b, use: set, artifact: b.json }", Minor, "the artifact `b.json` was added"),
        (
            "steps:",
            "steps:\n  - { id: b, use: script, with: { run: [ls] } }",
            Minor,
            "the effect `host:write` was added",
        ),
        (
            "steps:",
            "steps:\n  - { id: b, use: approve, with: { message: m } }",
            Minor,
            "the flow now waits for user input",
        ),
        ("steps:", "  extra: string\nsteps:", Major, "the required input `extra` was added"),
        ("inputs:", "inputs:\n  extra: { type: string, optional: true }", Major, "the input `who` has moved"),
        ("  size: { enum: [s, m], default: s }\n", "", Major, "the input `size` was removed"),
        (", default: s", "", Major, "the input `size` is now required"),
        ("maxLength: 20", "maxLength: 10", Major, "the input `who` no longer accepts"),
        ("maxLength: 20", "maxLength: 20, pattern: x", Major, "the input `who` no longer accepts"),
        ("[s, m]", "[s]", Major, "the input `size` no longer accepts"),
        ("minimum: 1", "minimum: 2", Major, "the input `more` no longer accepts"),
        ("minimum: 1 }", "minimum: 1 }, b: boolean", Major, "the input `more` no longer accepts"),
        ("n: 1 }", "n: [1] }", Major, "`output.n` was number"),
        ("output: { text", "output: { renamed", Major, "`output.text` was removed"),
        ("'bad'", "'worse'", Major, "the verdict `bad` was removed"),
        ("a.json", "b.json", Major, "the artifact `a.json` was removed"),
        ("handoff: first", "handoff: second", Major, "the handoff `first` was removed"),
        (
            "steps:",
            "steps:\n  - { id: b, use: http, with: { url: '${{ secrets.U }}' } }",
            Major,
            "the required secret `U` was added",
        ),
        ("name: f", "name: g", Major, "the flow `f` is now named `g`"),
    ];
    let old = compile_program(BASE_FLOW);
    for (pattern, replacement, expected_bump, expected_prefix) in cases {
        let diff = diff_programs(&old, &compile_program(&BASE_FLOW.replacen(pattern, replacement, 1)));
        let first_message = diff.changes.first().map(ToString::to_string).unwrap_or_default();
        assert!(diff.bump == expected_bump && first_message.starts_with(expected_prefix), "{replacement}: {diff:?}");
    }
}

#[test]
fn recursive_input_schema_comparison_terminates() {
    let compile_tree_flow = |max_length| {
        let node = format!(
            "{{ fields: {{ name: {{ type: string, maxLength: {max_length} }}, children: {{ type: array, items: {{ $ref: '#' }} }} }} }}"
        );
        compile_program(&format!("name: f\ninputs: {{ tree: {node} }}\nsteps: [{{ id: a, use: set }}]"))
    };
    assert_eq!(diff_programs(&compile_tree_flow(5), &compile_tree_flow(9)).bump, VersionBump::Minor);
    assert_eq!(diff_programs(&compile_tree_flow(9), &compile_tree_flow(5)).bump, VersionBump::Major);
}
