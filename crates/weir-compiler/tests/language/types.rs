//! The programs that the type checker accepts and rejects.

use crate::{collect_error_codes, compile_files, compile_or_panic, compile_source};

const INPUT_DECLARATIONS: &str = "inputs:
  n: number
  s: string
  go: boolean
  deep: boolean
  mode: { enum: [fast, slow] }
  opt: { type: string, optional: true }
  user: { optional: true, fields: { name: string, age: { type: integer, optional: true } } }
  xs: { type: array, items: { type: [string, 'null'] } }
  map: { type: object, additionalProperties: number }
  blob: object
  shape: { anyOf: [{ fields: { kind: { const: dot } } }, { fields: { kind: { const: box }, side: number } }] }
  tree: { $ref: '#/$defs/node', $defs: { node: { fields: { v: number, kids: { type: array, items: { $ref: '#/$defs/node' } } } } } }
";

/// Returns the type of `expr`, or the error codes if compilation fails.
fn infer_type_or_error_code(steps: &str, expr: &str) -> String {
    let result = compile_source(&format!("{INPUT_DECLARATIONS}steps: [{steps}]\noutput: |-\n  ${{{{ {expr} }}}}"));
    result.as_ref().map_or_else(|_| collect_error_codes(&result).join(" "), |compiled| compiled.output_type.to_string())
}

#[test]
fn expressions_have_the_expected_types() {
    let cases = [
        ("inputs.go ? 'a' : 'b'", "'a' | 'b'"),
        ("inputs.go ? 'a' : inputs.s", "string"),
        ("inputs.opt", "string | null"),
        ("inputs.opt ?? 1", "number | string"),
        ("upper(inputs.opt)", "type_mismatch"),
        ("inputs.opt != null ? upper(inputs.opt) : ''", "string"),
        ("inputs.opt == null || length(inputs.opt) > 1", "boolean"),
        ("inputs.opt != null || length(inputs.opt) > 1", "type_mismatch"),
        ("inputs.user.name", "type_mismatch"),
        ("inputs.user.name ?? ''", "string"),
        ("inputs.user.nmae ?? ''", "unknown_reference"),
        ("inputs.user != null && inputs.user.age != null && inputs.user.age > 1", "boolean"),
        ("map([inputs.user], u => u.name) ?? []", "type_mismatch"),
        ("map(inputs.xs, (x, at) => at + 1)", "number[]"),
        ("filter(inputs.xs, (x, at) => x != null && at > 0)", "string[]"),
        ("map(inputs.xs, (x, x) => x)", "syntax"),
        ("join(inputs.xs)", "type_mismatch"),
        ("compact(inputs.xs)", "string[]"),
        ("filter(inputs.xs, x => x != null)", "string[]"),
        ("map(inputs.xs, x => x != null ? map([null], x => upper(x)) : [])", "type_mismatch"),
        ("inputs.map.anything", "number | null"),
        ("inputs.blob.anything", "unknown_reference"),
        ("inputs.shape.side", "unknown_reference"),
        ("inputs.shape.kind == 'box' ? inputs.shape.side : 0", "number"),
        ("inputs.tree.v", "number"),
        ("inputs.mode == 'fats'", "type_mismatch"),
        ("inputs.n == '1'", "type_mismatch"),
        ("inputs.n + inputs.s", "type_mismatch"),
        ("inputs.n && true", "type_mismatch"),
        ("contains([1], 'a')", "type_mismatch"),
        ("sum(['a'])", "type_mismatch"),
        ("sort([1, 'a'])", "type_mismatch"),
        ("flatten([[1], [], [2]]) + ['a']", "(number | 'a')[]"),
        ("fromJSON(inputs.s).a[0] * 2", "number"),
        ("{fast: 1, slow: 2}[inputs.mode]", "number"),
        ("matches(inputs.s, '(')", "syntax"),
        ("item", "unknown_reference"),
        ("render('{{#each xs as |x|}}{{x.a}}{{../n}}{{/each}}', {xs: [{a: 1}], n: 1})", "string"),
        ("render('{{#with u}}{{n}}{{/with}}', {u: {a: 1}, n: 1})", "unknown_reference"),
    ];
    for (expr, expected) in cases {
        assert_eq!(infer_type_or_error_code("", expr), expected, "{expr}");
    }
}

#[test]
fn unsatisfiable_comparison_is_allowed_only_in_some_loop_iterations() {
    let unsatisfiable_condition = "when: \"${{ inputs.mode == 'fats' }}\"";
    let build_loop = |loop_fields: &str, step_fields: &str| {
        format!("{{ id: l, max: 2, until: true, {loop_fields} repeat: [{{ id: a, use: set, {step_fields} }}] }}")
    };
    let cases = [
        (format!("{{ id: build.2, use: set, {unsatisfiable_condition} }}"), "type_mismatch"),
        (build_loop(&format!("{unsatisfiable_condition},"), ""), "type_mismatch"),
        (build_loop("", unsatisfiable_condition), "type_mismatch"),
        (build_loop("", "when: \"${{ (previous.a.status ?? 'none') == 'failed' }}\""), "number"),
    ];
    for (steps, expected) in cases {
        assert_eq!(infer_type_or_error_code(&steps, "1"), expected, "{steps}");
    }
}

#[test]
fn json_flow_with_nested_schema_version_is_not_a_flowspec() {
    compile_or_panic(r#"{"name": "a", "steps": [], "output": {"schema_version": 2}}"#);
}

#[test]
fn output_reads_only_definitely_assigned_values() {
    let steps = r#"
      { branch: "${{ inputs.go }}",
        yes: [{ branch: "${{ inputs.n > 1 }}", yes: [{ id: a, use: set, with: { v: 1 } }], no: [{ id: b, use: set, with: { v: 2 } }] }],
        no: [{ id: c, use: set, with: { v: 3, opt: "${{ inputs.opt }}" } }] },
      { id: after_a, use: set, with: { v: "${{ steps.a.output.v }}" } },
      { id: risky, use: script, on_error: continue, with: { run: [x] } },
      { id: each, use: script, on_error: continue, foreach: [1], with: { run: [x] } },
      { id: l, max: 5, until: "${{ steps.sure.output.v > 1 }}", repeat: [
        { id: sure, use: set, with: { v: "${{ round }}" } }, { id: maybe, use: set, when: "${{ round == 2 }}", with: { v: 1 } }] }"#;
    let cases = [
        ("steps.a.output.v ?? steps.b.output.v ?? steps.c.output.v", true),
        ("steps.after_a.output.v ?? steps.c.output.v ?? steps.b.output.v", true),
        ("steps.a.output.v ?? steps.b.output.v", false),
        ("steps.a.output.v ?? steps.c.output.v", false),
        ("steps.c.output.opt ?? steps.a.output.v ?? steps.b.output.v", false),
        ("inputs.go ? steps.a.output.v ?? steps.b.output.v : steps.c.output.v", true),
        ("inputs.go && inputs.n <= 1 ? steps.b.output.v : 0", true),
        ("inputs.deep ? steps.c.output.v : 0", false),
        ("steps.after_a.status == 'succeeded' ? steps.a.output.v : 0", true),
        ("steps.risky.output.stdout", false),
        ("steps.risky.status != 'skipped' ? steps.risky.output.stdout : ''", false),
        ("steps.risky.status == 'failed' ? steps.risky.error.message : steps.risky.output.stdout", true),
        ("steps.each.output", true),
        ("steps.sure.output.v", true),
        ("steps.maybe.output.v", false),
        ("steps.maybe.status == 'succeeded' ? steps.maybe.output.v : 0", true),
        ("rounds.maybe", true),
    ];
    for (expr, is_safe) in cases {
        let actual = infer_type_or_error_code(steps, expr);
        assert!(
            if is_safe { !actual.contains('_') || actual.contains("exit_code") } else { actual == "unguarded_skip" },
            "{expr}: {actual}"
        );
    }
}

#[test]
fn secret_is_allowed_only_as_an_entire_binding() {
    let cases = [
        ("use: script, with: { run: [x], env: { T: '${{ secret:T }}', U: '${{ inputs.token }}' } }", ""),
        (
            "use: http, with: { url: '${{ secrets.U }}', bearer: '${{ secret:T }}', headers: { k: '${{ secret:K }}' } }",
            "",
        ),
        ("use: ./sub.yaml, with: { token: '${{ inputs.token }}' }", ""),
        ("use: ./sub.yaml, with: { token: plain }", "type_mismatch"),
        ("use: ./sub.yaml, with: { open: '${{ secret:T }}' }", "secret_leak"),
        ("use: script, with: { run: [x, '${{ secret:T }}'] }", "secret_leak"),
        ("use: script, with: { run: [x], stdin: '${{ inputs.token }}' }", "secret_leak"),
        ("use: script, with: { run: [x], env: { T: 'a${{ secret:T }}' } }", "secret_leak"),
        ("use: script, with: { run: [x], env: { T: '${{ secret:WEIR_TOKEN }}' } }", "secret_leak"),
        ("use: http@1.0.0, with: { url: u, query: { k: '${{ secret:K }}' } }", "secret_leak"),
        ("use: http, with: { url: u, query: { k: [a, '${{ secret:K }}'] }, json: [{ k: '${{ secret:K }}' }] }", ""),
        ("use: http, with: { url: u, form: { k: '${{ secret:K }}' }, basic: { username: '${{ secret:U }}' } }", ""),
        ("use: http, with: { url: u, authorization: { scheme: Bot, credentials: '${{ inputs.token }}' } }", ""),
        ("use: http, with: { url: u, query: '${{ secret:K }}' }", "secret_leak"),
        ("use: http, with: { url: u, json: { k: ['a${{ secret:K }}'] } }", "secret_leak"),
        ("use: http, with: { url: u, body: '${{ secret:K }}' }", "secret_leak"),
        ("use: http, with: { url: u, bearer: b, basic: { username: u } }", "type_mismatch"),
        ("use: set, with: { v: '${{ toJSON(inputs) }}' }", "secret_leak"),
        ("use: set, with: { v: '${{ inputs[\"token\"] }}' }", "secret_leak"),
        ("use: noop, when: '${{ secret:T == \"a\" }}'", "secret_leak"),
    ];
    let subflow = "name: sub\ninputs: { token: { type: string, secret: true }, open: { type: string, optional: true } }\nsteps: []";
    for (step, expected) in cases {
        let flow =
            format!("name: t\ninputs: {{ token: {{ type: string, secret: true }} }}\nsteps: [{{ id: a, {step} }}]");
        assert_eq!(
            collect_error_codes(&compile_files(&[("flow.yaml", &flow), ("sub.yaml", subflow)])).join(" "),
            expected,
            "{step}"
        );
    }
}

#[test]
fn a_returned_secret_can_only_be_passed_on() {
    let cases = [
        ("use: http, with: { url: u, bearer: '${{ DATA.token }}', json: { all: '${{ DATA }}' } }", ""),
        ("use: http, with: { url: u, query: { k: '${{ DATA.keys }}' }, headers: { k: '${{ DATA.refresh }}' } }", ""),
        ("use: script, foreach: '${{ DATA.keys }}', with: { run: [x], env: { K: '${{ item }}' } }", ""),
        ("use: ./sub.yaml, when: '${{ DATA.refresh != null }}', with: { token: '${{ DATA.refresh }}' }", ""),
        ("use: ./sub.yaml, with: { token: '${{ DATA.refresh ?? DATA.token }}' }", ""),
        ("use: script, with: { run: [x], stdin: '${{ DATA.user }} ${{ length(DATA.keys) }}' }", ""),
        ("use: ./sub.yaml, with: { token: '${{ DATA.user }}' }", "type_mismatch"),
        ("use: noop, when: '${{ length(DATA.token) > 0 }}'", "type_mismatch"),
        ("use: noop, when: '${{ DATA.token == DATA.user }}'", "secret_leak"),
        ("use: script, with: { run: [x, '${{ DATA.token }}'] }", "secret_leak"),
        ("use: http, with: { url: u, headers: { k: 'Bearer ${{ DATA.token }}' } }", "secret_leak"),
        ("use: http, with: { url: u, body: '${{ toJSON(DATA) }}' }", "secret_leak"),
        ("use: http, with: { url: u, body: '${{ join(map(DATA.keys, key => key)) }}' }", "secret_leak"),
        ("use: js, with: { code: x => x, input: '${{ fromJSON(DATA.user) ?? DATA.token }}' }", "secret_leak"),
        ("use: js, with: { code: x => x, input: '${{ DATA[DATA.user] }}' }", "secret_leak"),
        ("use: http, with: { url: u }, returns: { pin: { type: integer, secret: true } }", "type_mismatch"),
        (
            "use: http, with: { url: u, schema: { properties: { a: { type: string, secret: true }, b: { $ref: '#' } } } }",
            "secret_leak",
        ),
        ("use: http, with: { url: u, schema: { not: { type: string, secret: true } } }", "unknown_field"),
    ];
    let login = "{ id: login, use: http, with: { url: u }, returns: {
    user: string,
    token: { type: string, secret: true },
    refresh: { type: string, secret: true, optional: true },
    keys: { type: array, items: { type: string, secret: true } } } }";
    let subflow = "name: sub\ninputs: { token: { type: string, secret: true } }\nsteps: []";
    for (step, expected) in cases {
        let flow = format!("name: t\nsteps: [{login}, {{ id: a, {step} }}]").replace("DATA", "steps.login.output.data");
        let mut codes = collect_error_codes(&compile_files(&[("flow.yaml", &flow), ("sub.yaml", subflow)]));
        codes.dedup();
        assert_eq!(codes.join(" "), expected, "{step}");
    }
}

fn build_script_flow(run: &str) -> String {
    format!(
        "{INPUT_DECLARATIONS}steps: [{{ id: a, use: script, with: {{ run: {} }} }}]",
        run.replace('S', "${{ inputs.s }}")
    )
}

#[test]
fn interpolation_into_interpreter_code_is_rejected() {
    let rejected_commands = [
        "[sh, -c, 'echo S']",
        "[/bin/bash, -euo, pipefail, -c, 'S']",
        "[bash, -lc, 'S']",
        "[bash, -eu, -c, 'S']",
        "[bash, -c, -u, 'S']",
        "[python3, -u, -c, 'S']",
        "[python3, -Wignore, -I, -c, 'S']",
        "[node, --require, dotenv, -e, 'S']",
        "[ruby, -e, 'x = 1', -e, 'S']",
        "[su, deploy, -c, 'S']",
        "[psql, shop, -c, 'begin', -c, 'select S']",
        "[mysql, shop, -e, 'S']",
        "[sh, -c, -e, 'S']",
        "[env, A=1, python3.12, -c, 'S']",
        "[node, '--eval=S']",
        "[perl, -ne, 'S']",
        "[awk, -v, a=1, 'S']",
        "[ssh, -p, 22, host, ls, 'S']",
        "[sudo, docker, exec, box, sh, -c, 'S']",
        r#""${{ ['sh', '-c'] + [inputs.s] }}""#,
    ];
    for run in rejected_commands {
        assert_eq!(collect_error_codes(&compile_source(&build_script_flow(run))), ["shell_injection"], "{run}");
    }
    for run in [
        "[sh, -c, 'echo \"$1\"', sh, 'S']",
        "[python3, tool.py, -c, 'S']",
        "[awk, -v, 'a=S', '{ print a }']",
        "[python3, -u, tool.py, -c, 'S']",
        "[perl, -e, 'print @ARGV', 'S']",
        "[psql, -v, 'name=S', -f, query.sql, 'S']",
        "[grep, -c, 'S']",
        "[ssh, 'S', uptime]",
    ] {
        compile_or_panic(&build_script_flow(run));
    }
}

#[test]
fn only_arguments_that_start_with_free_text_are_guarded() {
    let cases: [(&str, &[u32]); _] = [
        ("[ls, 'S', 'S/x', './S', '--color=S']", &[1, 2]),
        ("[ls, 'S', --, 'S']", &[1]),
        ("[ls, '${{ inputs.n }}', '${{ inputs.mode }}']", &[]),
        (r#"[ls, "${{ inputs.go ? '-l' : inputs.s }}"]"#, &[2]),
        (r#"[ls, "${{ inputs.go ? '' : 'a' }}S"]"#, &[1]),
        (r#"[ls, "${{ inputs.go ? '--' : '-l' }}", 'S']"#, &[3]),
        (r#""${{ ['ls'] + compact(inputs.xs) + map(compact(inputs.xs), x => '--file=' + x) }}""#, &[1]),
        (r#""${{ ['ls'] + map(compact(inputs.xs), (x, at) => '--file=' + x) }}""#, &[]),
        (r#""${{ ['ls'] + map(compact(inputs.xs), (x, at) => x) }}""#, &[1]),
        (r#""${{ ['ls'] + flatten(map(compact(inputs.xs), (x, at) => ['-f', x])) }}""#, &[2]),
    ];
    for (run, expected_indexes) in cases {
        assert_eq!(compile_or_panic(&build_script_flow(run)).spec.steps[0].free_text, expected_indexes, "{run}");
    }
}

#[test]
fn subflow_calls_are_checked_against_the_contract() {
    let subflow = "name: sub\ninputs: { n: { type: integer, minimum: 1 }, who: { optional: true, fields: { name: string } } }\nsteps: []\noutput: { twice: '${{ inputs.n * 2 }}' }";
    let cases = [
        ("{ n: 1, who: null }", "twice", ""),
        ("{}", "twice", "unbound_input"),
        ("{ n: one }", "twice", "type_mismatch"),
        ("{ n: 0 }", "twice", "type_mismatch"),
        ("{ n: 1, m: 1 }", "twice", "unknown_field"),
        ("{ n: 1, who: { nmae: x } }", "twice", "unknown_field"),
        ("{ n: 1 }", "thrice", "unknown_reference"),
    ];
    for (with, field, expected) in cases {
        let flow = format!(
            "name: t\nsteps: [{{ id: a, use: ./sub.yaml, with: {with} }}]\noutput: ${{{{ steps.a.output.{field} }}}}"
        );
        assert_eq!(
            collect_error_codes(&compile_files(&[("flow.yaml", &flow), ("sub.yaml", subflow)])).join(" "),
            expected,
            "{with}"
        );
    }
}
