//! The spans, messages and suggested edits of diagnostics.

use crate::{collect_error_codes, compile_files, compile_source};

/// Returns the text that the diagnostic of `source` underlines. Panics unless there is exactly one diagnostic.
#[track_caller]
fn extract_underlined_text(source: &str) -> String {
    let diagnostics = compile_source(source).err().unwrap_or_default();
    let [diagnostic] = &diagnostics[..] else { panic!("{diagnostics:#?} in {source}") };
    source
        .lines()
        .nth(diagnostic.line - 1)
        .unwrap()
        .chars()
        .take(diagnostic.end_column - 1)
        .skip(diagnostic.column - 1)
        .collect()
}

#[test]
fn an_error_points_inside_the_expression_in_every_scalar_style() {
    let outputs = [
        "é ${{ inputs.nmae }}",
        "first\n  second ${{ 1 +\n  inputs.nmae }}",
        "'it''s ${{ ''😀'' + inputs.nmae }}'",
        r#""tab\t\u00e9\" ${{ \"q\" + inputs.nmae }}""#,
        "\"folded \\\n  ${{ inputs.nmae }}\"",
        "|\n  nmae\n    ${{ inputs.nmae }}\n",
        ">- # nmae\n  one\n\n  two ${{\n  inputs.nmae }}\n",
        "{ ключ: [\"${{ inputs.nmae }}\"] }",
    ];
    for output in outputs {
        let source = format!("description: ünï\ninputs: {{ name: string }}\nsteps: []\noutput: {output}");
        assert_eq!(extract_underlined_text(&source), "nmae", "{output}");
        assert!(
            source.lines().nth(compile_source(&source).err().unwrap()[0].line - 1).unwrap().contains("inputs.nmae"),
            "{output}"
        );
    }
}

#[test]
fn template_typo_is_reported_in_the_template_file() {
    let flow = "name: t\ninputs: { xs: { type: array, items: { fields: { title: string } } } }\nsteps: []\noutput: ${{ render(file('t.md'), inputs) }}";
    let errors =
        compile_files(&[("flow.yaml", flow), ("t.md", "titel\n{{#each xs}}\n- {{titel}}\n{{/each}}")]).err().unwrap();
    assert_eq!(
        (&*errors[0].file, errors[0].line, errors[0].column, errors[0].help.as_deref()),
        ("t.md", 3, 5, Some("did you mean `title`?"))
    );
}

#[test]
fn yaml_lints_report_the_cause_and_a_fix() {
    let cases = [
        ("output: ${{ true ? 1 : 2 }}", "`: `", r#""${{ true ? 1 : 2 }}""#),
        ("output:\n  - ${{ true ? 1 : 2 }}", "`: `", r#""${{ true ? 1 : 2 }}""#),
        ("output: [a, ${{ 1 }}, b]", "braces", r#""${{ 1 }}""#),
        ("output: { v: n=${{ 1 }} }", "braces", r#""n=${{ 1 }}""#),
        ("output: fixes #${{ 1 }}", "comment", r#""fixes #${{ 1 }}""#),
        ("output: #${{ 1 }}", "comment", r##""#${{ 1 }}""##),
        ("output:\n\tv: 1", "tab", "spaces"),
        ("output:\u{a0}1\nversion: 1.0.0", "no-break space", "ordinary"),
        ("```", "code fence", "remove"),
        ("output: “hello”", "curly quote", "straight"),
        ("output: ${{ ‘a’ }}", "curly quote", "straight"),
    ];
    for (source, cause, fix) in cases {
        let result = compile_source(&format!("steps: []\n{source}"));
        assert_eq!(collect_error_codes(&result), ["syntax"], "{source}");
        let error = &result.err().unwrap()[0];
        assert!(
            error.message.contains(cause) && error.help.as_ref().is_some_and(|help| help.contains(fix)),
            "{source}: {error:?}"
        );
    }
    assert_eq!(
        collect_error_codes(&compile_source("steps: []\noutput: 1 # was ${{ 2 }}")),
        [""; 0],
        "a real comment may mention an expression"
    );
}

#[test]
fn syntax_from_other_languages_gets_a_suggestion() {
    let cases = [
        ("use: noop, if: true", "did you mean `when`?"),
        ("use: noop, depends_on: []", "did you mean `needs`?"),
        ("use: noop, continue-on-error: true", "did you mean `on_error`?"),
        ("use: noop, parallel: 3", "did you mean `concurrency`?"),
        ("use: llm", "did you mean `prompt`?"),
        ("use: set, with: { n: '${{ (1 / 3).toFixed(1) }}' }", "`round(1 / 3, …)`"),
        ("use: noop, name: Build", "only an `id`"),
        ("use: noop, run: make", "`use: script`"),
        ("use: script, with: { run: make test }", "as `shell`"),
        ("use: http, with: { url: 'http://a', body: { n: 1 } }", "as `json`"),
        ("use: prompt, with: { model: gpt-5, prompt: Hi }", "`provider/name`"),
        ("use: set, with: { n: '${{ len([]) }}' }", "did you mean `length`?"),
        ("use: set, with: { n: '${{ now() }}' }", "needs the time"),
        ("use: set, with: { n: '${{ env.USER }}' }", "`secret:NAME`"),
    ];
    for (fields, help) in cases {
        let errors = compile_source(&format!("steps: [{{ id: a, {fields} }}]")).err().unwrap();
        let [diagnostic] = &errors[..] else { panic!("{fields}: {errors:#?}") };
        assert!(diagnostic.help.as_ref().is_some_and(|actual| actual.contains(help)), "{fields}: {diagnostic:?}");
    }
}

#[test]
fn default_value_rejects_expressions() {
    for default in ["'${{ secret:URL }}'", "{ deep: ['a ${{ run.id }}'] }"] {
        let errors = compile_source(&format!("inputs: {{ x: {{ default: {default} }} }}\nsteps: []")).err().unwrap();
        assert!(errors[0].message.contains("cannot contain an expression"), "{errors:?}");
    }
}

#[test]
fn unguarded_skip_diagnostic_names_the_approval() {
    let flow = "steps: [{ id: ask, use: approve, on_error: continue, with: { message: Go? } }, { id: a, use: noop, needs: [ask] }, { id: b, use: noop, needs: [a] }]";
    let errors = compile_source(&format!("{flow}\noutput: ${{{{ steps.b.output }}}}")).err().unwrap();
    assert!(errors[0].help.as_ref().unwrap().contains("only if `ask` is approved"), "{errors:?}");
}

#[test]
fn error_in_a_large_file_reports_the_correct_line() {
    let steps: String = (0..3_000).map(|n| format!("  - {{ id: é{n}, use: noop }}\n")).collect();
    let errors = compile_source(&format!("steps:\n{steps}  - ]\n{steps}")).err().unwrap();
    assert_eq!(errors.iter().map(|error| error.line).collect::<Vec<_>>(), [3_002]);
}

#[test]
fn subflow_cycle_diagnostic_lists_the_flows() {
    let build_flow = |other| format!("name: f\nsteps: [{{ id: s, use: ./{other} }}]");
    let errors = compile_files(&[("a.yaml", &build_flow("b.yaml")), ("b.yaml", &build_flow("a.yaml"))]).err().unwrap();
    assert_eq!(
        errors.iter().map(|error| &*error.message).collect::<Vec<_>>(),
        ["these flows use each other: a.yaml -> b.yaml -> a.yaml"]
    );
}

#[test]
fn errors_are_reported_once_without_cascading() {
    let source = r#"inputs:
  count: { type: integer, defualt: 3 }
  tags: { type: array, items: string }
  owner: { optional: true, fields: { name: string } }
steps:
  - { id: a, use: scirpt, with: { shell: "true" } }
  - { id: b, use: set, with: { v: "${{ steps.a.output.stdout + steps.c.output.v }}" } }
  - { id: c, use: set, needs: [b], with: { v: "${{ lenght(inputs.tags) }}" } }
  - { id: d, use: http, with: { ulr: "https://example.com", method: PSOT } }
  - { id: e, use: script, with: { run: [sh, -c, "echo ${{ inputs.owner.name }}"] } }
  - { id: f, use: set, when: "${{ steps.e.status == 'success' }}", with: { v: "tags: ${{ inputs.tags }}" } }
  - id: loop
    max: 50
    until: ${{ steps.g.output.n }}
    repeat:
      - { id: g, use: set, with: { n: "${{ previous.g.output.n + 1 }}", token: "${{ secret:TOKEN }}" } }
output: ${{ steps.f.output.v }}"#;
    let rendered: Vec<_> = compile_source(source).err().unwrap().iter().map(|error| error.render()).collect();
    insta::assert_snapshot!(regex::Regex::new("\x1b\\[[0-9;]*m").unwrap().replace_all(&rendered.join("\n\n"), ""));
}

#[test]
fn suggested_edits_replace_the_expected_text() {
    let cases: [(&str, &[&str]); 13] = [
        ("${{ inputs.nmae }}", &["${{ inputs.name }}"]),
        ("${{ input.name }}", &["${{ inputs.name }}"]),
        ("|\n  é ${{ lenght(inputs.name) }}", &["|\n  é ${{ length(inputs.name) }}"]),
        ("${{ inputs.xyz }}", &["${{ inputs.name }}", "${{ inputs.note }}"]),
        ("${{ true ? 1 : 2 }}", &[r#""${{ true ? 1 : 2 }}""#]),
        ("9007199254740993", &[r#""9007199254740993""#]),
        ("${{ 9007199254740993 }}", &[r#"${{ "9007199254740993" }}"#]),
        ("${{ -inputs.name }}", &["${{ -number(inputs.name) }}"]),
        ("a ${{ inputs.note }}", &["a ${{ inputs.note ?? '' }}"]),
        ("'a ${{ inputs.note }}'", &[r#"'a ${{ inputs.note ?? "" }}'"#]),
        (
            "1\nsteps: [{ id: a, use: noop, when: yes }]",
            &["1\nsteps: [{ id: a, use: noop, when: true }]", "1\nsteps: [{ id: a, use: noop, when: false }]"],
        ),
        (
            "1\nsteps: [{ id: a, use: noop, when: inputs.name }]",
            &["1\nsteps: [{ id: a, use: noop, when: \"${{ inputs.name }}\" }]"],
        ),
        ("${{ inputs.name.length }}", &[]),
    ];
    let build_source = |output: &str| {
        let steps = if output.contains("steps:") { "" } else { "steps: []\n" };
        format!("inputs: {{ name: string, note: {{ type: string, optional: true }} }}\n{steps}output: {output}")
    };
    for (output, expected_outputs) in cases {
        let source = build_source(output);
        let diagnostics = compile_source(&source).err().unwrap_or_default();
        let [diagnostic] = &diagnostics[..] else { panic!("{diagnostics:#?} in {source}") };
        let edited_sources: Vec<_> = diagnostic
            .suggested_edits
            .iter()
            .map(|edit| [&source[..edit.range.start], &edit.replacement, &source[edit.range.end..]].concat())
            .collect();
        assert_eq!(edited_sources, Vec::from_iter(expected_outputs.iter().copied().map(build_source)));
    }
}
