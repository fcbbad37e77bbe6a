//! Semantically equivalent flows have the same digest.

use serde_json::{Value, json};
use weir_compiler::emit;
use weir_spec::{Bundle, Digest, FlowSpec, Program};

use crate::{collect_error_codes, compile_files, compile_or_panic, compile_source};

/// Returns the digest of `source`, and asserts that its emitted YAML and its FlowSpec compile to the same FlowSpec.
#[track_caller]
fn compute_flow_digest(source: &str) -> Digest {
    let spec = compile_or_panic(source).spec;
    for text in [emit::to_yaml(&spec), spec.to_canonical_json()] {
        assert_eq!(
            compile_files(&[("flow.yaml", &text)]).unwrap_or_else(|errors| panic!("{}", errors[0].render())).spec,
            spec,
            "{text}"
        );
    }
    spec.digest()
}

fn compute_steps_digest(steps: &str) -> Digest {
    compute_flow_digest(&format!("inputs: {{ go: boolean }}\nsteps: [{steps}]"))
}

#[test]
fn equivalent_flows_have_equal_digests() {
    let cases = [
        (
            "{ id: a, use: sleep, timeout: 60s, with: { for: 1.5s } }",
            "{ id: a, use: sleep@^1, timeout: 1m, with: { for: 1500ms } }",
        ),
        (
            "{ id: a, use: script, retry: 0, idempotent: false, when: true, with: { run: [x, 3], ok_codes: [0], env: {} } }",
            "{ id: a, use: script, with: { run: [x, '${{ 3 }}'] } }",
        ),
        (
            "{ id: a, use: http, idempotent: true, retry: { times: 2, backoff: 500ms }, with: { url: u, method: GET } }",
            "{ id: a, use: http, retry: 2, with: { url: u } }",
        ),
        (
            "{ id: a, use: prompt, retry: 2, with: { model: a/b, prompt: p } }",
            "{ id: a, use: prompt, with: { model: a/b, prompt: p } }",
        ),
        (
            "{ id: a, use: script, with: { run: [x] }, returns: { b: string, a: { type: [string, number] } } }",
            "{ id: a, use: script, with: { run: [x], schema: { $schema: x, type: object, required: [b, a], properties: { a: { type: [number, string] }, b: { type: string } } } } }",
        ),
        (
            "{ id: a, use: set, foreach: '${{ [1] }}', concurrency: 8, with: '${{ {v: item} }}' }",
            "{ id: a, use: set, foreach: [1], with: { v: '${{ item }}' } }",
        ),
        (
            "{ sequence: [{ id: a, use: set }, { id: b, use: set }] }",
            "{ id: b, use: set, needs: a }, { id: a, use: set }",
        ),
        ("{ id: a, use: noop }, { id: b, use: noop, needs: [a] }", ""),
        (
            "{ id: ok, use: approve, with: { message: m } }, { id: a, use: set, needs: [ok] }",
            "{ id: ok, use: approve, with: { message: m } }, { id: a, use: set, when: \"${{ steps.ok.status == 'succeeded' }}\" }",
        ),
        (
            "&first { id: a, use: set, with: { v: 1 } }, { <<: *first, id: b }",
            "{ id: a, use: set, with: { v: 1 } }, { id: b, use: set, with: { v: 1.0 } }",
        ),
    ];
    for (left, right) in cases {
        assert_eq!(compute_steps_digest(left), compute_steps_digest(right), "{left}");
    }
}

#[test]
fn loop_comparison_must_be_satisfiable_in_one_iteration() {
    let build_loop_flow = |until: &str| {
        let body = r#"{ id: a, use: set, with: { name: "r${{ round }}", again: "${{ (previous.a.output.name ?? 'new') == 'r1' }}" } }"#;
        format!("steps: [{{ id: l, max: 3, until: \"${{{{ {until} }}}}\", repeat: [{body}] }}]")
    };
    compute_flow_digest(&build_loop_flow("steps.a.output.name == 'r2'"));
    assert_eq!(collect_error_codes(&compile_source(&build_loop_flow("steps.a.status == 'sucess'"))), ["type_mismatch"]);
}

#[test]
fn different_flows_have_different_digests() {
    let cases = [
        ("{ id: a, use: set, with: { v: 1 } }", "{ id: a, use: set, with: { v: '1' } }"),
        (
            "{ id: a, use: set, with: { v: '${{ inputs.go }}' } }",
            "{ id: a, use: set, with: { v: \"${{ '' }}${{ inputs.go }}\" } }",
        ),
        ("{ id: a, use: script, with: { run: [x, 3.10] } }", "{ id: a, use: script, with: { run: [x, 3.1] } }"),
        (
            "{ id: a, use: prompt, retry: 0, with: { model: a/b, prompt: p } }",
            "{ id: a, use: prompt, with: { model: a/b, prompt: p } }",
        ),
    ];
    for (left, right) in cases {
        assert_ne!(compute_steps_digest(left), compute_steps_digest(right), "{left}");
    }
}

#[test]
fn bom_crlf_and_document_markers_do_not_change_the_digest() {
    let baseline = "name: example\nsteps:\n  - id: a\n    use: script\n    with:\n      shell: |\n        echo one\n        echo two\n";
    let variants = [
        format!("\u{feff}{baseline}"),
        baseline.replace('\n', "\r\n"),
        format!("%YAML 1.2\n---\n{baseline}...\n"),
        format!("\n\n---\n# note\n{baseline}\n---\n\n"),
    ];
    for source in variants {
        assert_eq!(compute_flow_digest(&source), compute_flow_digest(baseline), "{source:?}");
    }
}

#[test]
fn arbitrary_strings_round_trip_through_the_emitter() {
    const STRING_FRAGMENTS: [&str; 24] = [
        " ", "\n", "\t", "\r", "a", "#", ": ", "-", "'", "\"", "\\", "$${{", "{", ",", "~", "1", "e", ".", "null",
        "<<", "\u{85}", "\u{feff}", "---", "é",
    ];
    for seed in 0..400 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let [key, text] = [(); 2].map(|()| {
            Value::from(
                (0..rng.usize(..5)).map(|_| STRING_FRAGMENTS[rng.usize(..STRING_FRAGMENTS.len())]).collect::<String>(),
            )
        });
        let escape_string = |text: &Value| text.to_string().replace('\u{85}', "\\N").replace('\u{feff}', "\\ufeff");
        compute_flow_digest(&format!(
            "steps: []\noutput: {{ {0}: [{1}], more: {1} }}",
            escape_string(&key),
            escape_string(&text)
        ));
    }
}

/// Stored FlowSpecs and locks contain these digests, so changing the canonical form or a contract must be deliberate.
#[test]
fn canonical_form_matches_snapshot() {
    let source = r#"inputs: { n: { type: integer, default: 1 } }
steps:
  - { id: ok, use: approve, with: { message: "Go on?" } }
  - id: poll
    needs: [ok]
    max: 2
    every: 5s
    until: ${{ steps.look.output.exit_code == 0 }}
    repeat:
      - { id: look, use: script, with: { shell: "test -e a\ntest -e b\n", ok_codes: any, env: { ROUND: "${{ round }}" } } }
output: ${{ steps.look.output.stdout ?? '' }}"#;
    insta::assert_snapshot!(format!(
        "{}\n{}",
        compute_flow_digest(source),
        emit::to_yaml(&compile_or_panic(source).spec)
    ));
}

#[test]
fn flowspec_parsing_is_strict() {
    let text = compile_or_panic("steps: [{ id: a, use: set, with: { v: 1 } }]").spec.to_canonical_json();
    let cases = [
        ("\"v\":1", "\"v\":2", "lock_mismatch"),
        ("\"id\":", "\"colour\":1,\"id\":", "unknown_field"),
        ("\"1.0\"", "\"1.2\"", "unsupported_version"),
        ("\"1.0\"", "\"1.99\",\"added_later\":1", "unsupported_version"),
    ];
    for (old, new, code) in cases {
        assert_eq!(collect_error_codes(&compile_files(&[("flow.json", &text.replace(old, new))])), [code]);
    }
    assert_eq!(collect_error_codes(&compile_source("steps: []\noutput: 9007199254740993")), ["syntax"]);
}

type FlowSpecEdit = fn(&mut Value);

const GUARDED_FLOW: &str = r#"inputs: { path: string }
steps:
  - { id: ok, use: approve, with: { message: m } }
  - { id: other, use: http, with: { url: u } }
  - { id: remove, use: script, needs: [ok], with: { run: [rm, "${{ inputs.path }}"] } }"#;

/// Applies `edit` to the JSON of `GUARDED_FLOW`'s FlowSpec, and recomputes the digest.
fn edit_flowspec(edit: FlowSpecEdit) -> FlowSpec {
    let mut json = serde_json::to_value(compile_or_panic(GUARDED_FLOW).spec).unwrap();
    edit(&mut json);
    let spec: FlowSpec = serde_json::from_value(json).unwrap();
    FlowSpec::new(spec.name, spec.description, spec.inputs, spec.steps, spec.output, spec.requires)
}

#[test]
fn a_valid_flowspec_runs_as_loaded_even_if_it_is_not_canonical() {
    let edits: [FlowSpecEdit; 4] = [
        |spec| spec["steps"].as_array_mut().unwrap().swap(1, 2),
        |spec| spec["steps"][1]["with"]["method"] = "GET".into(),
        |spec| spec["steps"][1]["retry"] = json!({"times": 0}),
        |spec| spec["output"] = "${{inputs.path}}".into(),
    ];
    for edit in edits {
        let spec = edit_flowspec(edit);
        assert_ne!(compile_files(&[("flow.yaml", &emit::to_yaml(&spec))]).ok().unwrap().spec, spec);
        let loaded =
            compile_files(&[("flow.json", &spec.to_canonical_json())]).unwrap_or_else(|errors| panic!("{errors:?}"));
        assert_eq!(loaded.spec, spec);
        assert_eq!(Program::new(loaded.bundle).unwrap().main_flow().spec_digest, spec.digest());
    }
}

#[test]
fn an_invalid_flowspec_is_rejected_even_if_its_digest_matches() {
    let cases: [(FlowSpecEdit, &str, &str); 13] = [
        (|spec| spec["steps"][1]["with"]["url"] = json!([]), "type_mismatch", "`url`"),
        (|spec| spec["output"] = "${{ secret:KEY }}".into(), "secret_leak", "secret"),
        (|spec| spec["steps"][1]["retry"] = json!({"times": 1_000_000}), "limit_exceeded", "`retry`"),
        (|spec| spec["steps"][2]["free_text"] = json!([]), "lock_mismatch", "`free_text` of step `remove`"),
        (
            |spec| {
                spec["steps"][2]["when"] = Value::Null;
                spec["steps"][2]["needs"] = json!(["ok"]);
            },
            "lock_mismatch",
            "`when` of step `remove`",
        ),
        (|spec| spec["steps"].as_array_mut().unwrap().reverse(), "lock_mismatch", "before its dependency `ok`"),
        (|spec| spec["steps"][1]["with"]["schema"] = "string".into(), "lock_mismatch", "`with` of step `other`"),
        (|spec| spec["steps"][1]["use"] = "http".into(), "lock_mismatch", "`use` of step `other`"),
        (|spec| spec["inputs"][0]["schema"] = "string".into(), "lock_mismatch", "`inputs`"),
        (|spec| spec["output"] = "${{ file('note.txt') }}".into(), "lock_mismatch", "`output`"),
        (|spec| spec["requires"] = json!([]), "lock_mismatch", "`requires`"),
        (
            |spec| spec["requires"][0]["contract_digest"] = json!(Digest::hash_bytes("x")),
            "lock_mismatch",
            "`approve@1.0.0`",
        ),
        (|spec| spec["requires"][2]["ref"] = "script@99.0.0".into(), "unsupported_version", "upgrade Weir"),
    ];
    for (edit, expected_code, expected_text) in cases {
        let result = compile_files(&[("flow.json", &edit_flowspec(edit).to_canonical_json()), ("note.txt", "note")]);
        assert_eq!(collect_error_codes(&result), [expected_code], "{expected_text}");
        let message = &result.err().unwrap()[0].message;
        assert!(message.contains(expected_text), "{message}");
    }
}

#[test]
fn a_bundle_that_needs_an_unknown_builtin_is_rejected() {
    let edits: [(FlowSpecEdit, &str); 2] = [
        (|spec| spec["requires"][2]["ref"] = "script@99.0.0".into(), "`script@99.0.0`"),
        (|spec| spec["requires"][2]["ref"] = "added_later@1.0.0".into(), "`added_later@1.0.0`"),
    ];
    for (edit, expected_text) in edits {
        let mut files = compile_or_panic(GUARDED_FLOW).bundle.files().clone();
        files.insert("spec.canonical.json".into(), edit_flowspec(edit).to_canonical_json().into_bytes().into());
        let message = Program::new(Bundle::from_files(files)).err().unwrap().to_string();
        assert!(message.contains(expected_text) && message.contains("upgrade Weir"), "{message}");
    }
}

#[test]
fn a_literal_that_is_rounded_has_a_warning() {
    for (literal, warning_count) in [("1234567890.123456789012", 1), ("0.30000000000000004", 0), ("1e30", 0)] {
        assert_eq!(
            compile_or_panic(&format!("steps: []\noutput: {literal}")).warnings.len(),
            warning_count,
            "{literal}"
        );
    }
}

#[test]
fn only_a_models_unsorted_schema_or_explicit_limit_changes_the_flowspec() {
    let compile_step = |step: &str| {
        let source = format!("steps: [{{ id: a, {step} }}]");
        compute_flow_digest(&source);
        serde_json::to_value(compile_or_panic(&source).spec).unwrap()
    };
    let prompt = "use: prompt, with: { model: a/b, prompt: p }";
    let cases = [
        (format!("{prompt}, returns: {{ a: string, b: string }}"), "1.0", Value::Null),
        ("use: script, with: { run: [x] }, returns: { b: string, a: string }".into(), "1.0", Value::Null),
        (format!("{prompt}, returns: {{ b: string, a: string }}"), "1.1", json!({"/properties": ["b", "a"]})),
        (
            format!("{prompt}, returns: {{ a/b: {{ type: array, items: {{ fields: {{ y: string, x: string }} }} }} }}"),
            "1.1",
            json!({"/properties/a~1b/items/properties": ["y", "x"]}),
        ),
        (
            "use: agent, with: { prompt: p, schema: { anyOf: [string, { properties: { y: {}, x: { const: { properties: { b: 1, a: 2 } } } } }] } }".into(),
            "1.1",
            json!({"/anyOf/1/properties": ["y", "x"]}),
        ),
    ];
    for (step, expected_version, expected_order) in cases {
        let spec = compile_step(&step);
        assert_eq!(spec["schema_version"], expected_version, "{step}");
        assert_eq!(spec["steps"][0]["property_order"], expected_order, "{step}");
    }
    let spec = compile_step("use: prompt, with: { model: a/b, prompt: p, max_tokens: 4096 }");
    assert_eq!(spec["steps"][0]["with"]["max_tokens"], 4096);
}
