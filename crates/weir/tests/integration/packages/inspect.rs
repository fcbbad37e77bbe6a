//! `weir inspect`, `diff` and `schema`.

use serde_json::json;

use crate::support::TestDir;

const FLOW: &str = r#"
inputs: { topics: { type: array, items: string } }
steps:
  - id: polish
    repeat: [{ id: draft, use: prompt, retry: 1, with: { model: acme/one, prompt: Write., max_tokens: 1000 } }]
    until: ${{ steps.draft.output.text == 'good' }}
    max: 3
  - { id: end, use: script, when: "${{ length(inputs.topics) > 0 }}", with: { run: [cat], stdin: "${{ steps.draft.output.text }}" } }
"#;

#[test]
fn inspect_collapses_loops_and_bounds_the_cost() {
    let test_dir = TestDir::with_flow(FLOW);
    test_dir.write("weir.toml", "[prices]\n\"acme/*\" = { input = 0, output = 10 }\n");
    let report = test_dir.run_json(&["inspect", "flow.yaml"], 0);
    let ids: Vec<_> = report["steps"].as_array().unwrap().iter().map(|step| &step["id"]).collect();
    assert_eq!(ids, ["polish.*", "polish.*.draft", "polish", "end"]);
    assert_eq!(report["effects"], json!(["host:write", "model:read"]));
    assert_eq!(report["worst_case"], json!({"calls": 6, "dollars": "0.06", "unbounded": []}));
    let render = |format| test_dir.run_ok(&["dry-run", "flow.yaml", "--format", format]).stdout;
    assert!(
        render("text").contains("6 model calls, $0.06") && render("text").contains("when length(inputs.topics) > 0")
    );
    assert!(render("mermaid").contains("n3[\"end<br/>script, if\"]\n") && render("mermaid").contains("n2 --> n3"));
    assert!(render("svg").contains("data-step=\"polish.*.draft\""));

    test_dir.replace_text(
        "flow.yaml",
        "  - { id: end",
        "  - { id: more, use: agent, foreach: '${{ inputs.topics }}', with: { prompt: x } }\n  - { id: end",
    );
    let unbounded = json!(["`more`, which has no `max_cost`", "each further element of `more`"]);
    assert_eq!(test_dir.run_json(&["inspect", "flow.yaml"], 0)["worst_case"]["unbounded"], unbounded);
}

#[test]
fn diff_compares_a_release_with_its_source() {
    let test_dir = TestDir::new().with_env("WEIR_REGISTRY", "registry");
    test_dir.publish_package("p", "1.0.0").assert_exit_code(0);
    test_dir.replace_text("p/flow.yaml", "steps:", "# A comment.\nsteps:");
    assert_eq!(test_dir.run_json(&["diff", "p@1.0.0", "./p"], 0), json!({"bump": "none", "changes": []}));
    test_dir.write("p/scripts/helper.sh", "true").replace_text("p/flow.yaml", "greeting:", "salute:");
    let diff = test_dir.run_ok(&["diff", "p@1.0.0", "./p"]).stdout;
    assert!(diff.starts_with("major  `output.greeting` was removed\n") && diff.ends_with("bump: major\n"), "{diff}");
    assert!(diff.contains("patch  the file `scripts/helper.sh` was added"), "{diff}");
}

#[test]
fn a_signed_bundle_runs_unless_it_is_modified() {
    let test_dir = TestDir::new();
    test_dir.run_ok(&["new", "p"]);
    let compiled = weir_compiler::compile_flow(&mut weir_package::FsWorkspace::default(), &test_dir.join("p")).unwrap();
    let key = weir_package::signing::SigningKey::generate();
    let bundle = weir_package::signing::write_signed_bundle(&compiled.bundle, "p", &key, test_dir.path()).unwrap();
    let bundle = bundle.file_name().unwrap().to_str().unwrap();
    assert_eq!(test_dir.run_json(&["run", bundle], 0)["flow_digest"], compiled.bundle.digest().to_string());
    assert_eq!(test_dir.run_json(&["diff", bundle, "p"], 0)["bump"], "none");
    test_dir
        .replace_text(&format!("{bundle}/spec.canonical.json"), "Hello", "Hi")
        .run_weir(&["run", bundle])
        .assert_exit_code(1)
        .assert_stderr_contains("was changed");
}

#[test]
fn the_editor_schema_describes_the_tools() {
    let schema = TestDir::new().run_ok(&["schema"]);
    assert_eq!(schema.parse_json()["required"], json!(["name", "steps"]));
    assert!(schema.stdout.contains("ok_codes"));
}
