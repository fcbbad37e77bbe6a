//! The language server.

use serde_json::{Value, json};

use super::editor::{CURSOR, Editor};
use crate::support::TestDir;

const FLOW_PREFIX: &str = r#"name: f
inputs:
  city: string
  note: { type: string, optional: true }
steps:
  - id: get-all
    use: http
    with: { url: "http://weather.test" }
    returns:
      days: { type: array, items: { fields: { high: number, low: number } } }
"#;

fn start_editor() -> (TestDir, Editor) {
    let test_dir = TestDir::with_flow("steps: []");
    test_dir.write("sub.yaml", "name: sub\ninputs: { size: number }\nsteps: [{ id: a, use: noop }]\noutput: { twice: '${{ inputs.size * 2 }}' }");
    let editor = Editor::start(&test_dir, "flow.yaml");
    (test_dir, editor)
}

#[test]
fn diagnostics_track_unsaved_text_with_any_line_ending_or_bom() {
    let (_scratch, mut editor) = start_editor();
    let text = format!("{FLOW_PREFIX}output: \"😀 ${{{{ inputs.cty }}}}\"\n");
    for text in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let [diagnostic] = &editor.replace_document(&text)[..] else { panic!("one diagnostic") };
        assert_eq!(diagnostic["code"], "unknown_reference");
        assert_eq!(
            diagnostic["range"],
            json!({"start": {"line": 10, "character": 23}, "end": {"line": 10, "character": 26}})
        );
        assert!(diagnostic["message"].as_str().unwrap().ends_with("help: did you mean `city`?"));
    }
    assert_eq!(editor.replace_document(FLOW_PREFIX), [] as [Value; 0]);
    assert_eq!(editor.shut_down(), 0);
}

#[test]
fn unsaved_typescript_is_checked_and_other_files_are_ignored() {
    let test_dir = TestDir::new();
    test_dir.write("my flows/flow.ts", "").write("ci.yaml", "");
    let build_flow = |tool| {
        format!(
            "import {{ defineFlow, step }} from 'weir';\nexport default defineFlow({{ name: 'f', steps: {{\n  a: step.use('{tool}', {{}}),\n}} }});"
        )
    };
    let mut editor = Editor::start(&test_dir, "my flows/flow.ts");
    let diagnostics = editor.replace_document(&build_flow("nop"));
    assert_eq!(
        (&diagnostics[0]["code"], &diagnostics[0]["range"]["start"]["line"]),
        (&json!("unknown_tool"), &json!(2))
    );
    assert!(editor.replace_document(&build_flow("noop")).is_empty());
    assert!(Editor::start(&test_dir, "ci.yaml").replace_document("name: ci\non: push\njobs: {}").is_empty());
}

#[test]
fn a_name_collision_is_an_error_but_a_warning_in_a_relay_flow() {
    let test_dir = TestDir::new().with_file("flow.ts", "");
    let mut editor = Editor::start(&test_dir, "flow.ts");
    for (sdk, expected_severity) in [("weir", 1), ("@ganderbite/relay-core", 2)] {
        let step = "step.script({ run: 'true', output: { artifact: 'report' } })";
        let source = format!(
            "import {{ defineFlow, step }} from '{sdk}';
            export default defineFlow({{ name: 'f', start: 'a', steps: {{ a: {step},\nb: {step} }} }});"
        );
        let [diagnostic] = &editor.replace_document(&source)[..] else { panic!("one diagnostic") };
        assert_eq!(diagnostic["code"], "name_collision");
        assert_eq!(diagnostic["severity"], expected_severity);
        assert_eq!(diagnostic["range"]["start"]["line"], 2);
    }
}

#[test]
fn an_error_in_a_sub_flow_has_a_related_location_and_no_mcp_server_starts() {
    let (test_dir, mut editor) = start_editor();
    test_dir.write("sub.yaml", "name: sub\nsteps:\n  - { id: a, use: nop }");
    test_dir.write("weir.toml", "[mcp.files]\ncommand = ['touch', 'started']");
    let diagnostics = editor
        .replace_document("name: f\nsteps:\n  - { id: a, use: ./sub.yaml }\n  - { id: b, use: 'mcp:files/read' }");
    assert!(diagnostics[0]["message"].as_str().unwrap().contains("weir compile"), "{diagnostics:?}");
    assert_eq!(diagnostics[1]["relatedInformation"][0]["location"]["range"]["start"]["line"], 2);
    assert!(!test_dir.join("started").exists() && !test_dir.join("weir.lock").exists());
}

#[test]
fn completion_works_in_an_incomplete_flow() {
    let (_scratch, mut editor) = start_editor();
    // (text after the prefix, labels that must be offered, a label that must not be)
    let cases = [
        ("‸", "output description", "steps"),
        ("  - ‸", "id use branch repeat", "until"),
        ("  - id: b\n    use: scr‸", "script prompt", "id"),
        ("  - id: b\n    use: script\n    ‸\n    retry: 1", "with foreach", "retry"),
        ("  - id: b\n    use: script\n    with:\n      r‸", "run shell env", "url"),
        ("  - { id: b, use: script, with: { sandbox: { ‸", "read write net", "run"),
        ("  - id: b\n    use: http\n    with: { method: ‸ }", "GET POST", "url"),
        ("  - id: b\n    use: ./sub.yaml\n    with:\n      ‸", "size", "url"),
        ("  - id: b\n    use: noop\n    on_error: ‸", "fail continue", "true"),
        ("  - id: b\n    use: noop\n    needs: [‸]", "get-all", "b"),
        ("  - id: b\n    use: noop\n    when: ${{ ‸", "steps inputs length", "item"),
        ("  - id: b\n    use: noop\n    when: ${{ steps.‸ }}", "get-all", "b"),
        ("output: ${{ 1-inputs.‸", "city note", "days"),
        ("output: ${{ steps.get-all.‸ }}", "output status error", "errors"),
        ("output: { a: \"x ${{ steps.get-all.output.‸", "status headers data", "stdout"),
        ("output: ${{ steps.get-all.output.data.days[0].h‸ }}", "high low", "days"),
        ("output: ${{ sum(map(steps.get-all.output.data.days, day => day.‸", "high low", "days"),
        (
            "  - id: b\n    use: set\n    foreach: ${{ steps.get-all.output.data.days }}\n    with:\n      t: |\n        It is ${{ item.‸ }} out\n",
            "high low",
            "days",
        ),
        (
            "  - { id: b, use: ./sub.yaml, with: { size: 1 } }\n  - id: c\n    wi\n    when: \"${{ 1 +\noutput: ${{ steps.b.output.‸",
            "twice",
            "size",
        ),
        (
            "  - id: l\n    max: 3\n    until: ${{ true }}\n    repeat:\n      - { id: a, use: set, with: { n: 1 } }\n      - id: b\n        use: set\n        with: { m: '${{ previous.a.output.‸ }}' }",
            "n",
            "m",
        ),
    ];
    let mut failures = Vec::new();
    for (suffix, expected_labels, unexpected_label) in cases {
        editor.replace_document(&format!("{FLOW_PREFIX}{suffix}"));
        let items = editor.request_at_cursor("completion");
        let labels: Vec<_> = items.as_array().unwrap().iter().map(|item| item["label"].as_str().unwrap()).collect();
        if !expected_labels.split(' ').all(|label| labels.contains(&label)) || labels.contains(&unexpected_label) {
            failures.push(format!("{suffix:?} offers {labels:?}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    editor.replace_document(&format!("{FLOW_PREFIX}  - id: b\n    use: prompt\n    with:\n      mo‸"));
    let first = editor.request_at_cursor("completion")[0].take();
    assert_eq!(first["detail"], "string, required");
    assert!(editor.apply_edit(&first["textEdit"]).ends_with("\n      model: "));
}

#[test]
fn hover_returns_types_and_definition_returns_locations() {
    let (_scratch, mut editor) = start_editor();
    let cases = [
        ("output: ${{ steps.get-all.output.da‸ta.days }}", "days: {high: number, low: number}[]", Some(5)),
        ("output: ${{ steps.g‸et-all.status }}", "status: number", Some(5)),
        ("output: ${{ inputs.no‸te }}", "inputs.note: string | null", Some(3)),
        ("  - { id: b, use: sl‸eep }", "durable timer", None),
        ("  - { id: b, use: ./s‸ub.yaml }", "twice: number", Some(0)),
        ("  - { id: b, use: noop, al‸ways: true }", "even while the run is failing", None),
    ];
    for (suffix, hover, line) in cases {
        editor.replace_document(&format!("{FLOW_PREFIX}{suffix}"));
        let response = editor.request_at_cursor("hover");
        assert!(
            response["contents"]["value"].as_str().is_some_and(|text| text.contains(hover)),
            "{suffix}: {response}"
        );
        assert_eq!(editor.request_at_cursor("definition")["range"]["start"]["line"], json!(line), "{suffix}");
    }
}

#[test]
fn each_quick_fix_produces_a_valid_flow() {
    let (_scratch, mut editor) = start_editor();
    let cases = [
        "output: ${{ inputs.ct‸y }}",
        "output: ${{ steps.get-al‸.status }}",
        "output: ${{ steps.get-all.outpt‸ }}",
        "output: ${{ steps.get-all.output.data.dys‸ }}",
        "output: ${{ lenght‸(inputs.city) }}",
        "output: ${{ steps.get-all.status == 'suceeded‸' }}",
        "output: ${{ true ? ‸1 : 2 }}",
        "output: [${{ ‸inputs.city }}]",
        "output: a ${{ inputs.no‸te }}",
        "output: 'a ${{ inputs.no‸te }}'",
        "  - { id: b, use: nop‸ }",
        "  - { id: b, use: sub.y‸aml, with: { size: 1 } }",
        "  - { id: b, use: noop, retyr‸: 1 }",
        "  - { id: b, use: noop, needs: [getall‸] }",
        "  - { id: b, use: approve, with: { message: 3.1‸0 } }",
        "  - { id: b, use: ./sub.yaml, with: { size: '${{ inputs.ci‸ty }}' } }",
    ];
    let mut failures = Vec::new();
    for suffix in cases {
        assert!(!editor.replace_document(&format!("{FLOW_PREFIX}{suffix}")).is_empty(), "{suffix}");
        let actions = editor.request_at_cursor("codeAction");
        let edit = actions[0]["edit"]["changes"].as_object().and_then(|changes| changes.values().next());
        let fixed = edit.map(|edits| editor.apply_edit(&edits[0])).unwrap_or_default();
        if fixed.is_empty() || !editor.replace_document(&fixed).is_empty() {
            failures.push(format!("{suffix} became {:?}", fixed.lines().last()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn no_text_or_position_crashes_the_server() {
    const FRAGMENTS: [&str; 20] = [
        "${{ ", " }}", "\"", "'", "{", "]", "[", "\n", "- ", ": ", "é😀", "\\", " #", "|\n", "steps.", ".", "x => ",
        "&a ", "\t", "\u{a0}",
    ];
    let (_scratch, mut editor) = start_editor();
    let mut rng = fastrand::Rng::with_seed(8);
    for _ in 0..250 {
        let mut text =
            format!("{FLOW_PREFIX}output: {{ a: \"${{{{ map(steps.get-all.output.data.days, x => x.low) }}}}\" }}");
        let mut offset = 0;
        for _ in 0..rng.usize(1..5) {
            offset = text.floor_char_boundary(rng.usize(..=text.len()));
            let end = text.floor_char_boundary(offset + rng.choice([0, 0, 3, 999]).unwrap());
            text.replace_range(offset..end, rng.choice(FRAGMENTS).unwrap());
        }
        text.insert(text.floor_char_boundary(offset + rng.usize(..6)), CURSOR);
        editor.replace_document(&text);
        assert!(editor.request_at_cursor("completion").is_array(), "{text}");
        for method in ["hover", "definition", "codeAction"] {
            editor.request_at_cursor(method);
        }
    }
}
