//! `weir lint`.

use serde_json::Value;

use crate::support::TestDir;

/// Applies `change` to a new TypeScript package, and returns its lint codes. Warning codes are in lower case.
fn lint_after_change(change: impl FnOnce(&TestDir) -> &TestDir) -> String {
    let test_dir = TestDir::new();
    test_dir.run_ok(&["new", "p", "--language", "typescript"]);
    let output = change(&test_dir).run_weir(&["lint", "p", "--format", "json"]);
    let list_codes = |list: &str| {
        output.parse_json()[list]
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| finding["code"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(output.code, i32::from(!list_codes("errors").is_empty()));
    [list_codes("errors").join(" "), list_codes("warnings").join(" ").to_lowercase()].concat()
}

#[test]
fn each_field_of_the_manifest_has_its_code() {
    let cases = [
        ("/name", r#""""#, "PKG_MISSING_NAME"),
        ("/version", r#""v1.0.0""#, "PKG_INVALID_VERSION"),
        ("/version", r#""1.0""#, "PKG_INVALID_VERSION"),
        ("/version", r#""1.0.0-rc.1+build""#, ""),
        ("/type", r#""commonjs""#, "PKG_NOT_ESM"),
        ("/main", "null", "PKG_MISSING_MAIN"),
        ("/relay", "[]", "PKG_MISSING_RELAY_BLOCK"),
        ("/relay/flowName", r#"" ""#, "PKG_MISSING_FLOW_NAME"),
        ("/relay/flowName", "null", ""),
        ("/relay/displayName", "1", "PKG_MISSING_DISPLAY_NAME"),
        ("/relay/tags", "[]", "PKG_MISSING_TAGS"),
        ("/relay/audience", "[1]", "PKG_MISSING_AUDIENCE"),
        ("/relay/estimatedCostUsd", r#"{"min": 2, "max": 1}"#, "PKG_MISSING_COST"),
        ("/relay/estimatedDurationMin", r#"{"min": 1}"#, "PKG_MISSING_DURATION"),
    ];
    for (pointer, value, expected_code) in cases {
        let set_field = |package: &mut Value| *package.pointer_mut(pointer).unwrap() = value.parse().unwrap();
        assert_eq!(
            lint_after_change(|test_dir| test_dir.edit_json("p/package.json", set_field)),
            expected_code,
            "{pointer}"
        );
    }
}

#[test]
fn each_file_error_has_its_code() {
    type TestDirMutation = fn(&TestDir) -> &TestDir;
    let cases: [(TestDirMutation, &str); 17] = [
        (|test_dir| test_dir.remove("p/package.json"), "PKG_MISSING"),
        (|test_dir| test_dir.write("p/package.json", "{"), "PKG_INVALID_JSON"),
        (|test_dir| test_dir.remove("p/flow.ts"), "ENTRY_MISSING"),
        (|test_dir| test_dir.write("p/flow.ts", b"\xff\xfa"), "ENTRY_UNREADABLE"),
        (|test_dir| test_dir.replace_text("p/flow.ts", "export default", "const flow ="), "ENTRY_NO_DEFAULT_EXPORT"),
        (|test_dir| test_dir.replace_text("p/flow.ts", "inputs.who", "inputs.whom"), "ENTRY_INVALID"),
        (|test_dir| test_dir.replace_text("p/flow.ts", "steps: {", "steps: { // promptFile"), "PROMPTS_DIR_MISSING"),
        (|test_dir| test_dir.write("p/schemas", ""), "SCHEMAS_DIR_UNREADABLE"),
        (|test_dir| test_dir.write("p/schemas/a.ts/b", ""), "SCHEMA_FILE_UNREADABLE"),
        (|test_dir| test_dir.write("p/schemas/a.ts", " \n"), "SCHEMA_FILE_EMPTY"),
        (
            |test_dir| test_dir.write("p/schemas/a.ts", "import { z } from 'weir';\nexport const a = z.strin();"),
            "SCHEMA_FILE_INVALID",
        ),
        (|test_dir| test_dir.write("p/schemas/a.ts", "import { z } from 'weir';\nexport const a = z.string();"), ""),
        (|test_dir| test_dir.remove("p/README.md"), "README_MISSING"),
        (|test_dir| test_dir.write("p/README.md", b"\xff\xfa"), "README_UNREADABLE"),
        (
            |test_dir| {
                test_dir.replace_text("p/README.md", "## Install", "## X").replace_text(
                    "p/README.md",
                    "## Configuration",
                    "## Install\n## Configuration",
                )
            },
            "README_OUT_OF_ORDER",
        ),
        (
            |test_dir| {
                test_dir.write("p/README.md", format!("\u{feff}{}", test_dir.read("p/README.md").replace('\n', "\r\n")))
            },
            "",
        ),
        (
            |test_dir| {
                test_dir.write(
                    "p/package.json",
                    format!("\u{feff}{}", test_dir.read("p/package.json").replace('\n', "\r\n")),
                )
            },
            "",
        ),
    ];
    for (change, expected_code) in cases {
        assert_eq!(lint_after_change(change), expected_code);
    }
}

#[test]
fn an_invalid_manifest_also_prevents_a_run() {
    let test_dir = TestDir::new();
    test_dir.run_ok(&["new", "p"]);
    test_dir
        .replace_text("p/package.json", "\"scripts\"]", "\"scripts\",]")
        .run_weir(&["run", "p"])
        .assert_exit_code(2)
        .assert_stderr_contains("not valid JSON");
}

#[test]
fn headings_match_entirely_in_any_case_in_short_or_long_form() {
    let cases = [
        ("## What it does", "## What it does now", "README_MISSING_WHAT_IT_DOES"),
        ("## Sample output", "```\n## Sample output\n```", "README_MISSING_SAMPLE_OUTPUT"),
        ("## Estimated cost and duration", "", "README_MISSING_COST_DURATION"),
        ("## Install", "Install", "README_MISSING_INSTALL"),
        ("## Run", "## Running", "README_MISSING_RUN"),
        ("## Configuration", "", "readme_missing_configuration"),
        ("## Customization", "", "readme_missing_customization"),
        ("## License", "", "readme_missing_license"),
        ("## Install", "#### INSTALL COMMAND", ""),
        ("## Run", "# Run command", ""),
        ("## Customization", "## Customization guide", ""),
        ("# p\n", "# run\n", ""),
    ];
    for (old, new, expected_code) in cases {
        assert_eq!(
            lint_after_change(|test_dir| test_dir.replace_text("p/README.md", old, new)),
            expected_code,
            "{new}"
        );
    }
}

#[test]
fn a_relative_script_path_gets_a_warning() {
    for (script_path, expected_code) in
        [("dump.py", "script_path_relative"), ("'${{ flow.dir }}/dump.py'", ""), ("other.py", "")]
    {
        let flow = format!("name: p\nsteps: [{{ id: a, use: script, with: {{ run: [python3, {script_path}] }} }}]");
        let codes = lint_after_change(|test_dir| {
            std::fs::remove_file(test_dir.join("p/flow.ts")).unwrap();
            test_dir.write("p/dump.py", "").write("p/flow.yaml", flow)
        });
        assert_eq!(codes, expected_code, "{script_path}");
    }
}
