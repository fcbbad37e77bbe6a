//! Tests each limit of a flow or a run just under and far over its value, with bounded memory and CPU time.

use weir_compiler::limits::*;
use weir_machine::limits::*;
use weir_package::limits::*;
use weir_spec::limits::*;
use weir_tools::limits::*;

use crate::support::{CommandOutput, RESOURCE_LIMIT_WRAPPER, TestDir};

/// The expected error message, a size within the limit, a size over it, and a function that writes a flow of a given
/// size.
type LimitCase = (&'static str, usize, usize, fn(&TestDir, usize));

/// Wraps `middle` in `depth` pairs of `open` and `close`.
pub(super) fn nest_text(open: &str, middle: &str, close: &str, depth: usize) -> String {
    open.repeat(depth) + middle + &close.repeat(depth)
}

fn write_steps(test_dir: &TestDir, source: impl std::fmt::Display) {
    test_dir.write("flow.yaml", format!("name: test\nsteps:\n{source}"));
}

fn write_set_step(test_dir: &TestDir, value: impl std::fmt::Display) {
    write_steps(test_dir, format!("  - id: a\n    use: set\n    with:\n      v: {value}\n"));
}

fn write_nested_flows(test_dir: &TestDir, depth: usize) {
    write_steps(test_dir, "  - { id: a, use: ./1.yaml }");
    for level in 1..=depth {
        let tool = if level == depth { "set".into() } else { format!("./{}.yaml", level + 1) };
        test_dir.write(&format!("{level}.yaml"), format!("name: f{level}\nsteps: [{{ id: a, use: {tool} }}]"));
    }
}

fn write_nested_script_output(test_dir: &TestDir, depth: usize) {
    test_dir.write("output.json", nest_text("[", "", "]", depth));
    write_steps(test_dir, "  - { id: a, use: script, with: { shell: cat < output.json, schema: true } }");
}

fn write_foreach(test_dir: &TestDir, count: usize) {
    write_steps(test_dir, format!("  - {{ id: a, use: set, foreach: '${{{{ range({count}) }}}}' }}"));
}

fn write_step_field(test_dir: &TestDir, name: &str, value: usize) {
    write_steps(test_dir, format!("  - {{ id: a, use: set, foreach: [1], {name}: {value} }}"));
}

fn write_loop(test_dir: &TestDir, count: usize) {
    write_steps(
        test_dir,
        format!("  - {{ id: a, max: {count}, until: '${{{{ round > 1 }}}}', repeat: [{{ id: b, use: set }}] }}"),
    );
}

fn write_large_output(test_dir: &TestDir, size_bytes: usize) {
    write_steps(
        test_dir,
        format!("  - {{ id: a, use: script, with: {{ shell: 'yes 0123456789abcde | head -c {size_bytes}' }} }}"),
    );
}

fn write_many_steps(test_dir: &TestDir, count: usize) {
    write_steps(test_dir, (0..count).fold(String::new(), |text, n| text + &format!("  - {{ id: s{n}, use: set }}\n")));
}

fn write_long_source(test_dir: &TestDir, size_bytes: usize) {
    write_steps(
        test_dir,
        format!("  - {{ id: a, use: set }}\n{}", format!("#{:1022}\n", "").repeat(size_bytes / 1_024)),
    );
}

fn write_aliases(test_dir: &TestDir, node_count: usize) {
    let items = "1,".repeat(999);
    let references = "*a,".repeat(node_count / 1_000);
    write_steps(
        test_dir,
        format!("  - {{ id: a, use: set, when: false, with: {{ a: &a [{items}], b: [{references}] }} }}"),
    );
}

/// Each step of the arm gets a copy of a condition that has about a thousand nodes.
fn write_large_branch(test_dir: &TestDir, node_count: usize) {
    let arm = String::from_iter((0..node_count / 1_003).map(|n| format!("{{ id: s{n}, use: set }},")));
    write_steps(test_dir, format!("  - {{ branch: '${{{{ length([{}]) < 0 }}}}', yes: [{arm}] }}", "1,".repeat(999)));
}

/// Each step's output contains the previous step's output twice.
fn write_doubling_types(test_dir: &TestDir, node_count: usize) {
    let build_step = |n| {
        format!("  - {{ id: s{}, use: set, with: {{ a: &s{n} '${{{{ steps.s{n}.output }}}}', b: *s{n} }} }}\n", n + 1)
    };
    write_steps(
        test_dir,
        format!("  - {{ id: s0, use: set }}\n{}", String::from_iter((0..node_count.ilog2() - 1).map(build_step))),
    );
}

fn write_large_value(test_dir: &TestDir, size_bytes: usize) {
    let copies = format!("map(range({}), n => steps.a.output.stdout)", size_bytes >> 20);
    write_steps(
        test_dir,
        format!(
            "  - {{ id: a, use: script, with: {{ shell: 'yes | head -c 1048576' }} }}
  - {{ id: b, use: set, with: {{ v: '${{{{ {copies} }}}}' }} }}"
        ),
    );
}

/// Each invocation of the sub-flow has 2,000 steps.
fn write_many_tasks(test_dir: &TestDir, count: usize) {
    write_many_steps(test_dir, 1_999);
    test_dir.write("inner.yaml", test_dir.read("flow.yaml"));
    write_steps(
        test_dir,
        format!("  - {{ id: a, use: ./inner.yaml, foreach: '${{{{ range({}) }}}}' }}", count / 2_000),
    );
}

fn write_nested_template(test_dir: &TestDir, depth: usize) {
    test_dir.write("deep.hbs", nest_text("{{#if a}}", "", "{{/if}}", depth));
    write_set_step(test_dir, "\"${{ render(file('deep.hbs'), {a: true}) }}\"");
}

fn write_bundle_files(test_dir: &TestDir, file_count: usize, size_bytes: usize) {
    for n in 0..file_count {
        test_dir.write(&format!("data/{}/{n}", n / 1_000), vec![b'x'; size_bytes]);
    }
    write_steps(test_dir, "  - { id: a, use: set }\nfiles: [data]");
}

fn write_js_step(test_dir: &TestDir, body: String) {
    write_steps(test_dir, format!("  - {{ id: a, use: js, with: {{ code: '() => {{ {body} }}' }} }}"));
}

/// Writes a flow that calls a TypeScript flow, which starts with `code` and outputs `value`.
fn write_typescript_flow(test_dir: &TestDir, code: String) {
    let flow = "export default defineFlow({ name: 'inner', steps: {}, output: { value } });";
    test_dir.write("inner/flow.ts", format!("import {{ defineFlow }} from 'weir';\n{code}\n{flow}"));
    write_steps(test_dir, "  - { id: a, use: ./inner }");
}

fn run_with_size(size: usize, write_flow: fn(&TestDir, usize)) -> CommandOutput {
    let test_dir = TestDir::new();
    write_flow(&test_dir, size);
    CommandOutput::capture(&mut test_dir.wrap_weir_command(RESOURCE_LIMIT_WRAPPER, &["run", "flow.yaml"]))
}

fn assert_limits_enforced(cases: &[LimitCase]) {
    let mut failures = Vec::new();
    for &(expected_error, allowed_size, excessive_size, write_flow) in cases {
        let allowed = run_with_size(allowed_size, write_flow);
        let rejected = run_with_size(excessive_size, write_flow);
        if allowed.code != 0 {
            failures.push(format!(
                "{expected_error}: {allowed_size} exited with code {}: {:.600}",
                allowed.code, allowed.stderr
            ));
        }
        if !matches!(rejected.code, 1 | 2 | 5) || !rejected.stderr.contains(expected_error) {
            failures.push(format!(
                "{expected_error}: {excessive_size} exited with code {}: {:.600}",
                rejected.code, rejected.stderr
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn depth_and_count_limits_are_enforced() {
    assert_limits_enforced(&[
        ("64 levels deep", MAX_SOURCE_DEPTH - 5, 100_000, |test_dir, n| {
            write_set_step(test_dir, nest_text("[", "1", "]", n))
        }),
        ("100 levels deep", MAX_EXPRESSION_DEPTH - 2, 100_000, |test_dir, n| {
            write_set_step(test_dir, format!("${{{{ {} }}}}", nest_text("(", "1", ")", n)))
        }),
        ("recursion limit", MAX_VALUE_DEPTH - 2, 100_000, write_nested_script_output),
        ("64 levels deep", MAX_TEMPLATE_DEPTH, 100_000, write_nested_template),
        ("more than 32 deep", MAX_FLOW_DEPTH - 1, 500, write_nested_flows),
        ("at most 1000", MAX_LOOP_ITERATIONS, 1 << 30, write_loop),
        ("at most 10000", MAX_FOREACH_CONCURRENCY, 1 << 40, |test_dir, n| write_step_field(test_dir, "concurrency", n)),
        ("at most 10000", MAX_RETRIES, 1 << 40, |test_dir, n| write_step_field(test_dir, "retry", n)),
        ("allocates or scans more than", 1_000, 1 << 40, write_foreach),
    ]);
}

#[test]
#[ignore = "needs an optimized build, named by WEIR"]
fn size_limits_are_enforced_for_flows_and_values() {
    assert_limits_enforced(&[
        ("larger than 128 MiB", MAX_OUTPUT_BYTES, 1 << 40, write_large_output),
        ("64 MiB", MAX_SOURCE_BYTES - 1_024, 4 * MAX_SOURCE_BYTES, write_long_source),
        ("more than 200000 steps", MAX_STEPS, 5 * MAX_STEPS, write_many_steps),
        ("1000000", MAX_FOREACH_ITEMS, MAX_FOREACH_ITEMS + 1, write_foreach),
        ("aliases expand", MAX_ALIAS_NODES, 500 * MAX_ALIAS_NODES, write_aliases),
        ("branches and loops expand", MAX_LOWERED_NODES, 30 * MAX_LOWERED_NODES, write_large_branch),
        ("200000 nodes", MAX_TYPE_NODES, 1 << 60, write_doubling_types),
        ("larger than 536870912", MAX_VALUE_BYTES - (1 << 20), 2_000 * MAX_VALUE_BYTES, write_large_value),
        ("20000 files", MAX_BUNDLE_FILES - 10, 3 * MAX_BUNDLE_FILES, |test_dir, n| write_bundle_files(test_dir, n, 1)),
        ("256 MiB", MAX_BUNDLE_BYTES - (1 << 20), 4 * MAX_BUNDLE_BYTES, |test_dir, n| {
            write_bundle_files(test_dir, n >> 20, 1 << 20)
        }),
    ]);
}

#[test]
#[ignore = "needs an optimized build, named by WEIR"]
fn size_limits_are_enforced_for_javascript() {
    assert_limits_enforced(&[
        ("256 MiB of memory", MAX_JS_MEMORY_BYTES - (8 << 20), 4 * MAX_JS_MEMORY_BYTES, |test_dir, n| {
            write_js_step(test_dir, format!("return new Uint8Array({n}).length"))
        }),
        ("more than 10s", 1_000_000, 1 << 50, |test_dir, n| {
            write_js_step(test_dir, format!("for (let n = 0; n < {n}; n++);"))
        }),
        ("512 MiB of memory", 500 << 20, 2_000 << 20, |test_dir, n| {
            write_typescript_flow(test_dir, format!("const value = new Uint8Array({n}).length;"))
        }),
        ("more than 5s", 1_000_000, 1 << 50, |test_dir, n| {
            write_typescript_flow(test_dir, format!("let value = 0; while (value < {n}) value++;"))
        }),
        ("larger than 16 MiB", 15 << 20, 60 << 20, |test_dir, n| {
            write_typescript_flow(test_dir, format!("const value = 1; //{}", "x".repeat(n)))
        }),
        ("more than 1000 deep", 995, 1_000_000, |test_dir, n| {
            write_typescript_flow(test_dir, format!("const value = {};", nest_text("(", "1", ")", n)))
        }),
        ("5000000 values", 100_000, 1 << 50, |test_dir, n| {
            write_typescript_flow(
                test_dir,
                format!("let value = [0]; for (let n = 2; n < {n}; n *= 2) value = [value, value];"),
            )
        }),
    ]);
}

#[test]
#[ignore = "needs an optimized build, named by WEIR"]
fn size_limits_are_enforced_for_the_tasks_of_one_run() {
    assert_limits_enforced(&[(
        "5000000 steps and `foreach` items",
        MAX_RUN_TASKS - 2_000,
        100 * MAX_RUN_TASKS,
        write_many_tasks,
    )]);
}

#[test]
fn a_script_with_unbounded_output_fails_its_step() {
    let test_dir = TestDir::with_flow("steps: [{ id: a, use: script, with: { run: [yes, without end] } }]");
    let run = CommandOutput::capture(
        &mut test_dir.wrap_weir_command(RESOURCE_LIMIT_WRAPPER, &["run", "flow.yaml", "--format", "json"]),
    )
    .assert_exit_code(1)
    .parse_json();
    assert_eq!(run["error"]["code"], "limit_exceeded");
}

#[test]
fn scripts_over_the_child_process_limit_are_queued() {
    // Each script counts the concurrent scripts, after a delay that lets the first few hundred start.
    let test_dir = TestDir::with_flow(&format!(
        "
steps:
  - id: a
    use: script
    foreach: ${{{{ range({}) }}}}
    concurrency: 1000
    with: {{ shell: ': > live/$$; sleep 1; set -- live/*; echo $#; rm live/$$' }}
output: ${{{{ map(steps.a.output, each => number(trim(each.stdout))) }}}}",
        MAX_CHILD_PROCESSES + 30
    ));
    test_dir.write("live/.keep", "");
    let counts: Vec<usize> = serde_json::from_str(&test_dir.run_ok(&["run", "flow.yaml"]).stdout).unwrap();
    assert!(
        counts.len() == MAX_CHILD_PROCESSES + 30 && counts.iter().all(|count| *count <= MAX_CHILD_PROCESSES),
        "{counts:?}"
    );
}
