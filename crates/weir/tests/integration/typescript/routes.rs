//! Relay's `onExit` and `onFail` routing.

use super::package::TestPackage;
use crate::support::RunOutput;

/// Runs `steps`, in which `exit(n, fields)` is a script that exits with code `n`. Returns the exit code and the ids of
/// the executed steps, with `!` after each failed step.
fn run_steps(steps: &str) -> (i32, String) {
    let package = TestPackage::with_steps(steps);
    let RunOutput { code, summary: run, .. } = package.run_package(&[]);
    let steps = run["steps"].as_object().unwrap_or_else(|| panic!("{steps}\n{run}")).iter();
    let executed = steps.filter(|(id, step)| !id.contains('.') && step["status"] != "skipped");
    let names = executed.map(|(id, step)| format!("{id}{}", if step["status"] == "failed" { "!" } else { "" }));
    (code, Vec::from_iter(names).join(" "))
}

#[test]
fn only_the_route_that_is_taken_runs() {
    let arms = "left: ok(), right: ok('pick'), after: ok('left'), end: ok('after', 'right'), log: ok('pick')";
    let cases = [
        ("exit(0, { onExit: { 0: 'left', 1: 'right' } })", 0, "after end left log pick"),
        ("exit(1, { onExit: { 0: 'left', 1: 'right' } })", 0, "end log pick right"),
        ("exit(2, { onExit: { 0: 'left', 1: 'right' } })", 1, "pick!"),
        ("exit(2, { onExit: { 0: 'left', default: 'right' } })", 0, "end log pick right"),
        ("exit(0, { onExit: { 1: 'left', default: 'right' } })", 0, "end log pick right"),
        ("exit(2, { onExit: { 0: 'left', 1: 'right', 2: 'continue' } })", 0, "log pick"),
        ("exit(2, { onExit: { 0: 'left', 2: 'abort', default: 'right' } })", 1, "pick!"),
        ("exit(0, { onExit: { 1: 'left', 2: 'right', default: 'abort' } })", 0, "log pick"),
        ("exit(2, { onExit: { 0: 'left', 1: 'right', 2: 'abort' }, onFail: 'continue' })", 1, "pick"),
        ("exit(3, { onExit: { 0: 'left', 1: 'right' }, onFail: 'continue' })", 0, "log pick!"),
        ("exit(3, { onExit: { 0: 'left' }, onFail: 'right' })", 0, "end pick! right"),
        ("exit(0, { onExit: { 0: 'left' }, onFail: 'right' })", 0, "after end left log pick"),
        ("exit(3, { onExit: { 0: 'left' }, onFail: 'right', output: { artifact: 'a' } })", 0, "end pick! right"),
        (
            "exit(1, { onExit: { 1: 'left' }, onFail: 'right', output: { artifact: 'a' } })",
            0,
            "after end left log pick",
        ),
    ];
    for (pick, code, expected) in cases {
        assert_eq!(run_steps(&format!("pick: {pick}, {arms}")), (code, expected.into()), "{pick}");
    }
}

#[test]
fn routes_parallel_steps_and_terminals_combine() {
    let cases = [
        // An unconditional dependency does not enable a route's target, but a dependency on another route does.
        ("setup: ok(), a: exit(0, { onExit: { 1: 'fix' } }), fix: ok('setup')", 0, "a setup"),
        ("a: exit(1, { onExit: { 0: 'ship', 1: 'fix' } }), fix: ok(), ship: ok('fix')", 0, "a fix ship"),
        ("a: exit(1, { onExit: { 1: 'b', 0: 'c' } }), b: step.use('set'), c: step.use('set'), d: ok('c')", 0, "a b"),
        ("a: step.use('set', { when: false }), b: step.use('set'), c: ok('a'), d: ok('b')", 0, "b d"),
        ("a: ok(), stop: step.terminal({ dependsOn: ['a'] }), b: ok('stop')", 0, "a stop"),
        ("stop: step.terminal({ exitCode: 7, message: '${{ no }}' }), b: ok('stop')", 7, "stop!"),
        ("p: step.parallel({ branches: ['a', 'b'], onAllComplete: 'c' }), a: ok('p'), b: ok(), c: ok()", 0, "a b c p"),
        ("x: exit(0, { onExit: { 1: 'p' } }), p: step.parallel({ branches: ['a'] }), a: ok(), c: ok('p')", 0, "x"),
        ("p: step.parallel({ branches: ['a'], dependsOn: ['a'] }), a: exit(1), c: ok('p')", 1, "a!"),
        (
            "p: step.parallel({ branches: ['a', 'b'], onFail: 'r' }), a: exit(1), b: ok(), r: ok(), c: ok('p')",
            0,
            "a! b p! r",
        ),
        ("...branch(false, { yes: { a: ok() }, no: { b: ok() } }), c: ok('a'), d: ok('b')", 0, "b d"),
        ("ask: step.use('approve', { with: { message: 'm' }, when: false }), a: ok('ask')", 0, ""),
    ];
    for (steps, code, expected) in cases {
        assert_eq!(run_steps(steps), (code, expected.into()), "{steps}");
    }
}

#[test]
fn a_loop_that_fails_follows_its_own_on_fail() {
    let build_loop = |first: &str, on_fail: &str| {
        format!(
            "work: step.loop({{
               body: {{ a: {first}, say: step.prompt({{ dependsOn: ['a'], promptFile: 'prompts/p.md', output: {{ handoff: 'h' }} }}) }},
               until: {{ from: 'h', when: {{ done: true }} }}, maxIterations: 2, onFail: '{on_fail}' }}),
             next: ok('work'), a: ok()"
        )
    };
    // (the body's first step, the loop's `onFail`, exit code, prompts sent, the status of `next`)
    let cases = [
        ("ok()", "abort", 9, 2, "skipped"),
        ("ok()", "continue", 0, 2, "succeeded"),
        ("ok()", "a", 0, 2, "skipped"),
        ("exit(1)", "abort", 1, 0, "skipped"),
        ("exit(1)", "continue", 0, 0, "succeeded"),
        ("exit(1)", "a", 0, 0, "skipped"),
        ("exit(1, { onFail: 'continue' })", "abort", 9, 2, "skipped"),
    ];
    for (first, on_fail, code, prompt_count, next) in cases {
        let package = TestPackage::with_steps(&build_loop(first, on_fail));
        let RunOutput { code: exit, summary: run, .. } = package.run_package(&[]);
        let actual = (exit, package.read_agent_calls().len(), run["steps"]["next"]["status"].as_str());
        assert_eq!(actual, (code, prompt_count, Some(next)), "{first} {on_fail}: {run}");
    }
}
