//! Relay's script steps.

use serde_json::{Value as Json, json};

use super::package::{TestPackage, read_run_file};
use crate::support::RunOutput;

const INPUT: &str = "z.object({ text: z.string().default(''), n: z.number().default(2), on: z.boolean().default(false),
    tags: z.array(z.string()).default(['a', 'b']), gone: z.string().optional() })";

fn create_script_package(fields: &str) -> TestPackage {
    let package = TestPackage::new(INPUT, &format!("s: step.script({{ output: {{ artifact: 'out' }}, {fields} }})"));
    package.write_executable("flow/scripts/print-args", "#!/bin/sh\nfor word; do printf '[%s]' \"$word\"; done");
    package
}

#[test]
fn run_is_split_into_arguments() {
    let cases = [
        (r#"`scripts/print-args a  "b c" 'd\\'e' "" f"g h"`"#, "", "[a][b c][d'e][fg h]"),
        ("'./scripts/print-args {{input.text}} \"{{input.text}}\"'", "a 'b c'", "[a]['b][c'][a 'b c']"),
        ("'scripts/print-args --to={{input.text}}\"x y\" {{input.gone}} \"{{input.gone}}\"'", "a b", "[--to=a][bx y]"),
        ("'scripts/print-args {{#if input.on}}-v -w{{else}}-q{{/if}} -- {{input.text}}'", "-x", "[-q][--][-x]"),
        (
            "['scripts/print-args', '{{input.text}}', '', '-n{{ input.n }}{{log input}}', '{{input.tags}}']",
            "a $(b) {{c}}",
            "[a $(b) {{c}}][][-n2][a,b]",
        ),
        (
            "['{{flowDir}}/scripts/print-args', '{{#unless input.on}}-q{{/unless}}', 'not/bundled']",
            "",
            "[-q][not/bundled]",
        ),
        (
            r"['scripts/print-args', '\\{{a}}', '$\\{{b}}', '{{#each input.tags}}<{{this}}>{{/each}}']",
            "",
            "[{{a}}][${{b}}][<a><b>]",
        ),
    ];
    for (run, text, expected) in cases {
        let package = create_script_package(&format!("run: {run}"));
        let run = package.run_package_ok(&[&format!("--text={text}")]);
        assert_eq!(read_run_file(&run, "artifacts/out"), expected);
    }
}

#[test]
fn a_value_cannot_become_an_option() {
    for run in [
        "'scripts/print-args {{input.text}}'",
        "['scripts/print-args', '{{input.text}}']",
        "'scripts/print-args a{{input.text}}'",
    ] {
        let text = if run.contains("a{{") { "--text=b --force" } else { "--text=--force" };
        let RunOutput { code, summary, .. } = create_script_package(&format!("run: {run}")).run_package(&[text]);
        assert_eq!((code, &summary["error"]["code"]), (1, &json!("option_injection")), "{run}");
    }
}

#[test]
fn env_accepts_templates_and_sources() {
    let cases = [
        ("'n={{input.n}}{{input.gone}}'", Ok("n=2")),
        ("{ from: 'input.tags' }", Ok("a,b")),
        ("{ from: 'input.tags.1' }", Ok("b")),
        ("{ from: 'input.on', required: true }", Ok("false")),
        ("{ from: 'input.gone', resolve: 'fromCwd' }", Ok("")),
        ("{ from: 'input.text', resolve: 'fromCwd' }", Ok("HERE/b")),
        ("{ from: 'input.gone', required: true }", Err("`V` is required, but `input.gone` has no value")),
        ("{ from: 'input.text', resolve: 'absolute' }", Err("`V` must be an absolute path")),
    ];
    for (value, expected) in cases {
        let package = create_script_package(&format!("run: ['printenv', 'V'], env: {{ V: {value} }}"));
        let run = package.run_package(&["--text", "a/../b"]).summary;
        match expected {
            Ok(text) => assert_eq!(
                read_run_file(&run, "artifacts/out").replace(package.path().to_str().unwrap(), "HERE"),
                format!("{text}\n")
            ),
            Err(expected_message) => {
                assert!(run["error"]["message"].as_str().unwrap().contains(expected_message), "{run}")
            }
        }
    }
}

#[test]
fn scripts_receive_relay_variables() {
    let script = r#"test -x "$RELAY_FLOW_DIR/scripts/print-args" && test "$RELAY_HANDOFFS_DIR" = "$H" && test "$RELAY_RUN_DIR" = "$R" && cat "$RELAY_INPUT_JSON""#;
    let package = create_script_package(&format!(
        "run: ['sh', '-c', '{script}'], env: {{ H: '{{{{handoffsDir}}}}', R: '{{{{runDir}}}}' }}"
    ));
    let run = package.run_package_ok(&["--on"]);
    let input: Json = serde_json::from_str(&read_run_file(&run, "artifacts/out")).unwrap();
    assert_eq!(input, json!({"text": "", "n": 2, "on": true, "tags": ["a", "b"]}));
}

#[test]
fn a_failing_script_is_retried_or_stores_its_artifact() {
    let failing = create_script_package("run: ['sh', '-c', 'echo report; exit 3'], onFail: 'continue'");
    let run = failing.run_package_ok(&[]);
    assert_eq!((&*read_run_file(&run, "artifacts/out"), &run["steps"]["s"]["status"]), ("report\n", &json!("failed")));
    let run =
        create_script_package("run: ['sh', '-c', 'test -e seen || ! touch seen'], maxRetries: 1").run_package_ok(&[]);
    assert_eq!(run["steps"]["s"]["attempts"], 2);
    assert_eq!(create_script_package("run: 'sleep 60', timeoutMs: 20").run_package(&[]).code, 5);
}

#[test]
fn inputs_are_checked_and_converted_by_their_rules() {
    let input =
        "z.object({ name: z.string().trim().min(1), n: z.coerce.number().int(), size: z.enum(['s', 'l']).catch('s'),
        token: z.string().optional().meta({ secret: true }) }).refine(({ name, n }) => name.length <= n, 'too long')";
    let steps = "a: step.use('set', { with: { all: '${{ [inputs.name, inputs.n + 1, inputs.size] }}' }, artifact: 'a' }),
        b: step.script({ run: ['echo', '<{{input.name}}>'], env: { T: { from: 'input.token' } }, output: { artifact: 'b' } })";
    let package = TestPackage::new(input, steps);
    let run = package.run_package_ok(&["--input", r#"{"name": " ab ", "n": "2", "size": "huge"}"#]);
    assert_eq!(
        serde_json::from_str::<Json>(&read_run_file(&run, "artifacts/a")).unwrap(),
        json!({"all": ["ab", 3, "s"]})
    );
    assert_eq!(read_run_file(&run, "artifacts/b"), "<ab>\n");
    let RunOutput { code, summary: run, .. } = package.run_package(&["abc", "2"]);
    assert_eq!((code, &run["steps"]["b"]["status"]), (2, &json!("skipped")));
    assert!(run["error"]["message"].as_str().unwrap().contains("too long"), "{run}");
}
