//! Version selection, with a `prompt` tool that has three versions.

use std::sync::LazyLock;

use weir_spec::{Builtin, FlowSpec, contract::BuiltinContract};

use super::Compiler;
use crate::{CompileError, DiagnosticCode, Workspace, emit, workspace::MemoryWorkspace};

const VERSIONS: [(&str, &str); 3] = [
    (
        "1.0.0",
        r#"{"description": "", "idempotent": true, "retries": 2,
            "input": {"properties": {"mode": {"enum": ["a"]}, "key": {"type": "string"}}},
            "output": {"type": "object", "properties": {}, "additionalProperties": false}}"#,
    ),
    (
        "1.1.0",
        r#"{"description": "", "idempotent": true, "retries": 3,
            "input": {"properties": {"mode": {"enum": ["a", "b"]}, "key": {"type": "string"},
                                     "seed": {"type": "integer", "maximum": 9}}},
            "output": {"type": "object", "properties": {}, "additionalProperties": false}}"#,
    ),
    (
        "1.2.0",
        r#"{"description": "", "idempotent": true, "secrets": ["key"],
            "input": {"properties": {"mode": {"enum": ["a", "b"]}, "key": {"type": "string"},
                                     "seed": {"type": "integer"}}},
            "output": {"type": "object", "properties": {"usage": {"type": "number"}}, "required": ["usage"],
                       "additionalProperties": false}}"#,
    ),
];

fn list_all_versions(builtin: Builtin) -> &'static [BuiltinContract] {
    static CONTRACTS: LazyLock<[BuiltinContract; 3]> = LazyLock::new(|| {
        VERSIONS.map(|(version, source)| BuiltinContract::parse(Builtin::Prompt, version, source).unwrap())
    });
    if builtin == Builtin::Prompt { &*CONTRACTS } else { builtin.contracts() }
}

fn list_first_version(builtin: Builtin) -> &'static [BuiltinContract] {
    &list_all_versions(builtin)[..1]
}

fn compile_source(
    source: &str,
    list_contracts: fn(Builtin) -> &'static [BuiltinContract],
) -> Result<FlowSpec, Vec<DiagnosticCode>> {
    let mut workspace = MemoryWorkspace::new([("flow.yaml", source)]);
    let location = workspace.locate_flow("flow.yaml".as_ref()).unwrap();
    let mut compiler = Compiler { list_contracts, ..Compiler::new(&mut workspace) };
    match compiler.analyze_flow(location).and_then(|checked| compiler.canonicalize_flow(&checked)) {
        Ok(compiled) => Ok(compiled.bundled_flow.spec),
        Err(CompileError::Unlocated(diagnostic)) => panic!("{diagnostic:?}"),
        Err(CompileError::Reported) => {
            Err(compiler.diagnostics.into_diagnostics(&compiler.sources).iter().map(|error| error.code).collect())
        }
    }
}

fn compile_steps(steps: &str) -> Result<FlowSpec, Vec<DiagnosticCode>> {
    compile_source(&format!("name: test\nsteps: [{steps}]"), list_all_versions)
}

#[test]
fn a_step_compiles_to_the_lowest_version_that_accepts_it() {
    let cases = [
        ("use: prompt", Ok("prompt@1.0.0")),
        ("use: prompt, with: { mode: a, key: k }", Ok("prompt@1.0.0")),
        ("use: prompt, with: { mode: b }", Ok("prompt@1.1.0")),
        ("use: prompt, with: { seed: 9 }", Ok("prompt@1.1.0")),
        ("use: prompt, foreach: [1], with: { seed: '${{ item }}' }", Ok("prompt@1.1.0")),
        ("use: prompt, with: { seed: 10 }", Ok("prompt@1.2.0")),
        ("use: prompt, with: { key: '${{ secret:KEY }}' }", Ok("prompt@1.2.0")),
        ("use: prompt@^1.1", Ok("prompt@1.1.0")),
        ("use: prompt@1.2.0", Ok("prompt@1.2.0")),
        ("use: prompt@1.0.0, with: { seed: 1 }", Err(vec![DiagnosticCode::UnknownField])),
        ("use: prompt, with: { seed: 10, mode: c }", Err(vec![DiagnosticCode::TypeMismatch])),
        ("use: prompt@2", Err(vec![DiagnosticCode::UnresolvedVersion])),
    ];
    for (fields, expected) in cases {
        let reference = compile_steps(&format!("{{ id: a, {fields} }}")).map(|spec| spec.steps[0].tool.to_string());
        assert_eq!(reference, expected.map(String::from), "{fields}");
    }
}

#[test]
fn a_new_version_does_not_change_the_digest_of_a_flow_that_does_not_need_it() {
    let source = "name: test\nsteps: [{ id: a, use: prompt, with: { mode: a } }]";
    let before = compile_source(source, list_first_version).unwrap();
    assert_eq!(compile_source(source, list_all_versions).unwrap().digest(), before.digest());
}

#[test]
fn each_step_has_the_defaults_of_its_own_version() {
    let spec =
        compile_steps("{ id: a, use: prompt, retry: 3 }, { id: b, use: prompt, retry: 3, with: { seed: 1 } }").unwrap();
    assert_eq!(
        Vec::from_iter(spec.requires.iter().map(|requirement| &*requirement.tool)),
        ["prompt@1.0.0", "prompt@1.1.0"]
    );
    assert_eq!(Vec::from_iter(spec.steps.iter().map(|step| step.retry.map(|retry| retry.times))), [Some(3), None]);
}

#[test]
fn reading_a_newer_output_field_selects_its_version() {
    let cases = [
        ("use: prompt", "steps.a.output.usage", Some(["1.2.0", "1.0.0"])),
        ("use: prompt", "steps.a.output", Some(["1.0.0", "1.0.0"])),
        ("use: prompt", "fromJSON(toJSON(steps.a.output)).usage", Some(["1.0.0", "1.0.0"])),
        ("use: prompt", "[steps.a.output, steps.b.output][0].usage", Some(["1.2.0", "1.2.0"])),
        ("use: prompt@^1.2", "[steps.a.output, steps.b.output][0].usage", Some(["1.2.0", "1.2.0"])),
        (
            "use: prompt, foreach: [1]",
            "map(steps.a.output, item_output => item_output.usage)",
            Some(["1.2.0", "1.2.0"]),
        ),
        ("use: prompt@1.1.0", "steps.a.output.usage", None),
    ];
    for (fields, expression, expected_versions) in cases {
        let reader = format!("{{ id: c, use: set, with: {{ value: '${{{{ {expression} }}}}' }} }}");
        let spec = compile_steps(&format!("{{ id: a, {fields} }}, {{ id: b, use: prompt }}, {reader}")).ok();
        let references = spec.map(|spec| [0, 1].map(|index| spec.steps[index].tool.to_string()));
        let expected = expected_versions.map(|versions| versions.map(|version| format!("prompt@{version}")));
        assert_eq!(references, expected, "{expression}");
    }
}

#[test]
fn emitted_yaml_compiles_to_the_same_versions() {
    let spec = compile_steps("{ id: a, use: prompt }, { id: b, use: prompt@^1.1 }").unwrap();
    let yaml = emit::to_yaml(&spec);
    assert!(yaml.contains("use: prompt\n") && yaml.contains("use: prompt@1.1.0\n"), "{yaml}");
    assert_eq!(compile_source(&yaml, list_all_versions), Ok(spec));
}

#[test]
fn the_versions_of_each_builtin_are_valid_and_ascending() {
    for builtin in Builtin::ALL {
        let versions = builtin.contracts().iter().map(|contract| nodejs_semver::Version::parse(contract.version));
        let versions: Vec<_> = versions.map(Result::unwrap).collect();
        assert!(versions.is_sorted_by(|lower, higher| lower < higher), "{builtin:?}");
    }
}
