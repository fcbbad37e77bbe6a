//! Diagnostics for TypeScript flows.

use super::package::TestPackage;
use crate::support::RunOutput;

const PLAN_STEP: &str = "make: step.prompt({ promptFile: 'prompts/p.md', output: { handoff: 'plan', schema: z.object({ size: z.int() }) } })";

/// Asserts that there is one diagnostic. Returns its code, the source from its column to the end of the line, and its
/// message with its help.
fn expect_single_diagnostic(package: &TestPackage) -> (String, String, String) {
    let RunOutput { code, summary: report, .. } = package.run_for_summary(&["check", "./flow"]);
    let [diagnostic] = &report["diagnostics"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!((code, package.run_package(&["a"]).code, package.read_agent_calls().len()), (2, 2, 0));
    let text = std::fs::read_to_string(package.join(diagnostic["file"].as_str().unwrap())).unwrap();
    let line = text.lines().nth(diagnostic["line"].as_u64().unwrap() as usize - 1).unwrap();
    let source = line.chars().skip(diagnostic["column"].as_u64().unwrap() as usize - 1).collect();
    (diagnostic["code"].as_str().unwrap().into(), source, format!("{} {}", diagnostic["message"], diagnostic["help"]))
}

#[test]
fn an_error_is_reported_at_its_location_before_any_model_call() {
    let build_prompt_step =
        |fields: &str| format!("step.prompt({{ promptFile: 'prompts/p.md', output: {{ artifact: 'a' }},\n{fields} }})");
    let build_script_step = |fields: &str| format!("step.script({{ dependsOn: ['make'],\n{fields} }})");
    let build_loop = |body: &str, until: &str| {
        format!("step.loop({{ dependsOn: ['make'], maxIterations: 2, body: {{ {body} }},\nuntil: {until} }})")
    };
    let unknown = "unknown_reference";
    let cases = [
        (build_prompt_step("dependsOn: ['make'], contextFrom: ['pln']"), unknown, "'pln'", "did you mean `plan`"),
        (
            build_prompt_step("dependsOn: ['make'], contextFrom: ['plan', 'pln?']"),
            unknown,
            "'pln?'",
            "did you mean `plan`",
        ),
        (build_prompt_step("dependsOn: ['make'], contextFrom: ['make']"), unknown, "'make']", "its handoff is `plan`"),
        (build_prompt_step("contextFrom: ['plan']"), unknown, "'plan'", "add `make` to `dependsOn`"),
        (build_prompt_step("dependsOn: ['mke']"), unknown, "'mke'", "did you mean `make`"),
        (build_prompt_step("contextfrom: []"), "unknown_field", "contextfrom", "did you mean `contextFrom`"),
        (build_prompt_step("tools: ['Read', 'Gerp']"), unknown, "'Gerp'", "did you mean `Grep`"),
        (build_prompt_step("model: 'sonet'"), unknown, "'sonet'", "`sonnet`"),
        (build_prompt_step("maxRetries: -1"), "type_mismatch", "-1", "integer"),
        (build_prompt_step("agents: [{ name: 'a', extends: 'gone' }]"), unknown, "'gone'", ".claude/agents/gone.md"),
        (build_prompt_step("").replace("p.md", "gone.md"), unknown, "'prompts/gone.md'", "cannot be read"),
        (build_prompt_step("").replace("prompts/", "../"), unknown, "'../p.md'", "inside"),
        (
            build_prompt_step("dependsOn: ['make'], contextFrom: ['plan']").replace("p.md", "typo.md"),
            unknown,
            "sise}}",
            "did you mean `size`",
        ),
        (build_script_step("run: 'echo {{input.nme}}'"), unknown, "nme}}", "did you mean `name`"),
        (build_script_step("run: ['echo', 'é {{plan.sise}}']"), unknown, "sise}}", "did you mean `size`"),
        (
            build_script_step("run: 'true', env: { A: { from: 'handoff.plan.sise' } }"),
            unknown,
            "'handoff.plan.sise'",
            "did you mean `size`",
        ),
        (
            build_script_step("run: 'true', env: { A: { from: 'handoff.pln.size' } }"),
            unknown,
            "'handoff.pln",
            "did you mean `plan`",
        ),
        (
            build_script_step("run: 'true', env: { A: { from: 'input.nme', resolve: 'absolute' } }"),
            unknown,
            "'input.nme'",
            "did you mean `name`",
        ),
        (build_script_step("run: 'true', env: { A: { from: 'name' } }"), unknown, "'name'", "input.<name>"),
        (build_script_step("run: 'a | b'"), "syntax", "'a | b'", "['sh', '-c'"),
        (
            build_script_step("run: ['sh', '-c', 'echo {{input.name}}']"),
            "shell_injection",
            "'echo",
            "env: { VALUE: '{{",
        ),
        (build_script_step("run: 'sh -c \"echo {{input.name}}\"'"), "shell_injection", "'sh -c", "VALUE"),
        (build_script_step("run: 'true', onExit: { 1: 'make' }"), "cycle", "'make'", "make -> it -> make"),
        (build_script_step("run: 'true', onExit: { one: 'abort' }"), "syntax", "one", "not an exit code"),
        (build_script_step("run: 'true', onFail: 'retry'"), unknown, "'retry'", "no step `retry`"),
        (build_loop(PLAN_STEP, "{ from: 'pln', when: {} }"), unknown, "'pln'", "did you mean `plan`"),
        (build_loop(PLAN_STEP, "{ from: 'plan', when: { sise: 1 } }"), unknown, "{ from", "did you mean `size`"),
        ("step.use('set', { with: {\na: 'é ${{ inputs.nme }}' } })".into(), unknown, "nme }}", "did you mean `name`"),
        ("step.use(\n'scirpt', { with: {} })".into(), "unknown_tool", "'scirpt'", "did you mean `script`"),
        ("step.use('js', { with: {\ncode: 'x =>> 1' } })".into(), "syntax", "'x =>>", "SyntaxError"),
        (build_prompt_step("").replace("p.md", "open.md"), "syntax", "{{#if", "never closed"),
        (build_prompt_step("").replace("p.md", "empty.md"), "syntax", "'prompts/empty.md'", "is empty"),
        ("branch(true, {})".into(), "type_mismatch", "it:", "spread it"),
        ("{ run: 'true' }".into(), "type_mismatch", "it:", "not a step"),
    ];
    for (step, code, source, expected_message) in cases {
        let package = TestPackage::new("z.object({ name: z.string() })", &format!("{PLAN_STEP},\r\nit: {step}"));
        package.write("flow/prompts/typo.md", "Size:\n\n{{plan.size}} {{plan.sise}}");
        package.write("flow/prompts/open.md", "{{input.name}}\n{{#if input.name}}\n");
        package.write("flow/prompts/empty.md", "\n");
        let diagnostic = expect_single_diagnostic(&package);
        assert!(
            diagnostic.0 == code && diagnostic.1.starts_with(source) && diagnostic.2.contains(expected_message),
            "{step}\n{diagnostic:?}"
        );
    }
}

#[test]
fn a_non_terminating_definition_is_stopped() {
    let RunOutput { code, summary: report, .. } =
        TestPackage::with_steps("a: (() => { for (;;); })()").run_for_summary(&["check", "./flow"]);
    assert_eq!((code, report["diagnostics"][0]["code"].as_str()), (2, Some("limit_exceeded")));
}
