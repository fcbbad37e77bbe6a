//! Relay's prompt, loop and ask steps.

use serde_json::{Value as Json, json};

use super::package::{TestPackage, read_run_file};
use crate::support::RunOutput;

fn read_run_json(run: &Json, path: &str) -> Json {
    serde_json::from_str(&read_run_file(run, path)).unwrap()
}

#[test]
fn a_prompt_receives_its_context_and_writes_its_handoff() {
    let steps = "
        first: step.prompt({ promptFile: 'prompts/p.md', tools: ['Read'], model: 'haiku', systemPrompt: '${{ as is }}',
          maxBudgetUsd: 0.5, output: { handoff: 'found', artifact: 'found.json' } }),
        second: step.prompt({ promptFile: './prompts/second.md', dependsOn: ['first'], contextFrom: ['found'],
          output: { artifact: 'report.md' } })";
    let package = TestPackage::new("z.object({ topic: z.string() })", steps);
    package.write("flow/prompts/second.md", "\u{feff}SECOND {{input.topic}}\r\n{{found.items.length}} {{found}}");
    package.set_agent_responses(
        json!({"PROMPT": ["So:\n```json\n{\"items\": [\"<b>\"]}\n```"], "SECOND": ["# Report\n"]}),
    );
    let run = package.run_package_ok(&["{{a}} & ${{ b }}"]);
    let [first, second] = &package.read_agent_calls()[..] else { panic!() };

    assert_eq!(first["prompt"], "<prompt>\nPROMPT\n</prompt>");
    let options = ["--tools", "--model", "--system-prompt", "--max-budget-usd"].map(|name| &first["options"][name]);
    assert_eq!(options, ["Read", "haiku", "${{ as is }}", "0.5"]);
    let context = r#"  <c name="found">{"items":["\\u003cb\\u003e"]}</c>"#;
    let body = "SECOND {{a}} & ${{ b }}\n1 {\"items\":[\"<b>\"]}";
    assert_eq!(second["prompt"], format!("<context>\n{context}\n</context>\n\n<prompt>\n{body}\n</prompt>"));
    assert_eq!(second["options"]["--tools"].as_str().unwrap().split(',').count(), 10);
    assert_eq!(read_run_file(&run, "handoffs/found.json"), read_run_file(&run, "artifacts/found.json") + "\n");
    assert_eq!(read_run_file(&run, "artifacts/found.json"), "{\n  \"items\": [\n    \"<b>\"\n  ]\n}");
    assert_eq!(read_run_file(&run, "artifacts/report.md"), "# Report\n");
}

#[test]
fn a_response_that_fails_a_refinement_is_retried() {
    let schema = "z.object({ n: z.coerce.number().refine((n) => n % 2 === 0, 'must be even') })";
    let package = TestPackage::with_steps(&format!(
        "a: step.prompt({{ promptFile: 'prompts/p.md', output: {{ handoff: 'h', schema: {schema} }} }})"
    ));
    package.set_agent_responses(json!({"PROMPT": [{"n": 1}, {"n": "2"}, {"n": 3}]}));
    assert_eq!(read_run_json(&package.run_package_ok(&[]), "handoffs/h.json"), json!({"n": "2"}));
    let run = package.run_package(&[]).summary;
    assert!(run["error"]["message"].as_str().unwrap().contains("must be even"), "{run}");
    assert_eq!(package.read_agent_calls().len(), 4);
}

#[test]
fn the_handoff_of_a_route_not_taken_is_null() {
    let package = TestPackage::with_steps(
        "pick: exit(0, { onExit: { 1: 'extra' } }),
         extra: step.prompt({ promptFile: 'prompts/p.md', output: { handoff: 'extra' } }),
         last: step.prompt({ promptFile: 'prompts/p.md', dependsOn: ['pick', 'extra'], contextFrom: ['extra'], output: { artifact: 'a' } })",
    );
    package.run_package_ok(&[]);
    assert!(package.read_agent_calls()[0]["prompt"].as_str().unwrap().contains(r#"<c name="extra">null</c>"#));
}

#[test]
fn a_loop_stores_each_iteration_and_resumes_in_the_current_one() {
    let package = TestPackage::with_steps(
        "work: step.loop({
           body: {
             review: step.prompt({ promptFile: 'prompts/review.md', dependsOn: ['note'], output: { handoff: 'verdict' } }),
             note: step.ask({ dependsOn: ['draft'], questions: [{ id: 'say', kind: 'text', label: 'Anything?' }] }),
             draft: step.prompt({ promptFile: 'prompts/draft.md', contextFrom: ['verdict?', 'note?'], output: { handoff: 'text' } }),
           },
           until: { from: 'verdict', when: { ok: true, by: { name: 'a' } } }, maxIterations: 3 }),
         last: step.prompt({ promptFile: 'prompts/last.md', dependsOn: ['work'], contextFrom: ['work.verdict'], output: { artifact: 'a' } }),
         show: step.script({ dependsOn: ['work'], run: ['printenv', 'N'], env: { N: { from: 'handoff.work.verdict.n' } }, output: { artifact: 'n' } })",
    );
    package.write("flow/prompts/draft.md", "DRAFT <{{verdict.n}}|{{note.say}}>");
    package.write("flow/prompts/review.md", "REVIEW");
    package.write("flow/prompts/last.md", "LAST <{{[work.verdict].n}}>");
    package.set_agent_responses(json!({"REVIEW": [{"ok": true, "n": 1}, {"ok": true, "n": 2, "by": {"name": "a"}}]}));
    let RunOutput { code, summary: run, .. } = package.run_package(&[]);
    assert_eq!(code, 75, "{run}");
    assert_eq!(package.answer_questions(&run, json!({"say": "more"})).code, 75);
    let RunOutput { code, summary: run, .. } = package.answer_questions(&run, json!({}));
    assert_eq!(code, 0, "{run}");

    let calls = package.read_agent_calls();
    let prompts = calls.iter().map(|call| call["prompt"].as_str().unwrap().lines().nth_back(1).unwrap());
    assert_eq!(Vec::from_iter(prompts), ["DRAFT <|>", "REVIEW", "DRAFT <1|more>", "REVIEW", "LAST <2>"]);
    let rounds = ["work/iter_1/verdict", "work/iter_2/verdict", "work/verdict", "verdict"];
    assert_eq!(rounds.map(|name| read_run_json(&run, &format!("handoffs/{name}.json"))["n"].clone()), [1, 2, 2, 2]);
    assert_eq!(read_run_file(&run, "artifacts/n"), "2\n");
}

#[test]
fn rejection_skips_dependent_steps() {
    let package = TestPackage::with_steps(
        "go: step.use('approve', { with: { message: 'Go?' }, on_error: 'continue' }), a: ok('go'), b: ok('a')",
    );
    for (answer, status) in [("--no", "skipped"), ("--yes", "succeeded")] {
        let run =
            package.run_json(&["answer", package.run_package(&[]).summary["run_id"].as_str().unwrap(), answer], 0);
        assert_eq!([&run["steps"]["a"]["status"], &run["steps"]["b"]["status"]], [status; 2]);
    }
}

#[test]
fn questions_may_come_from_a_handoff() {
    let steps = "
        plan: step.prompt({ promptFile: 'prompts/p.md', output: { handoff: 'asks', schema: relay.QuestionsArraySchema } }),
        ask: step.ask({ dependsOn: ['plan'], questions: { from: 'asks' }, output: { schema: z.object({ n: z.int().optional() }) } }),
        show: step.script({ dependsOn: ['ask'], run: ['echo', '{{ask}}'], output: { artifact: 'a' } })";
    let questions = json!([{"id": "n", "kind": "number", "label": "N", "required": true}, {"id": "t", "kind": "text", "label": "T"}]);
    let package = TestPackage::with_steps(steps);
    package.set_agent_responses(json!({"PROMPT": [{"value": questions}, {"value": questions}, {"value": []}]}));

    let run = package.run_package(&[]).summary;
    assert_eq!(package.answer_questions(&run, json!({"t": "no n"})).code, 2);
    let run = package.answer_questions(&run, json!({"n": 3})).summary;
    assert_eq!(
        (read_run_json(&run, "artifacts/a"), read_run_json(&run, "handoffs/ask.json")),
        (json!({"n": 3}), json!({"n": 3}))
    );
    assert_eq!(package.answer_questions(&package.run_package(&[]).summary, json!({"n": 0.5})).code, 1);
    assert_eq!(read_run_file(&package.run_package_ok(&[]), "artifacts/a"), "{}\n");
}

#[test]
fn agents_are_merged_with_their_bases() {
    let package = TestPackage::with_steps(
        "plan: step.prompt({ promptFile: 'prompts/p.md', agents: [{ name: 'a', extends: 'base', model: 'opus', skills: ['y'], skillsMerge: 'append' }],
           output: { handoff: 'plan', schema: z.object({ team: z.array(relay.agentDefinitionSchema), none: z.null().optional() }) } }),
         act: step.prompt({ promptFile: 'prompts/act.md', dependsOn: ['plan'], agents: { from: 'handoff.plan', path: 'team' }, output: { artifact: 'a' } }),
         alone: step.prompt({ promptFile: 'prompts/act.md', dependsOn: ['act'], agents: { from: 'handoff.plan.none' }, output: { artifact: 'b' } })",
    );
    package.write("flow/prompts/act.md", "ACT");
    package.write(
        "flow/.claude/agents/base.md",
        "---\r\nmodel: haiku\r\ntools: Read, Grep\r\nskills: [x]\r\n---\r\n\r\nBe brief.\r\n",
    );
    package
        .set_agent_responses(json!({"PROMPT": [{"team": [{"name": "b", "extends": "base", "systemPrompt": "Own."}]}]}));
    package.run_package_ok(&[]);
    let agents =
        |call: &Json| call["options"]["--agents"].as_str().map(|text| serde_json::from_str::<Json>(text).unwrap());
    let expected = [
        Some(json!({"a": {"model": "opus", "prompt": "Be brief.", "tools": ["Read", "Grep"], "skills": ["x", "y"]}})),
        Some(json!({"b": {"model": "haiku", "prompt": "Own.", "tools": ["Read", "Grep"], "skills": ["x"]}})),
        None,
    ];
    assert_eq!(Vec::from_iter(package.read_agent_calls().iter().map(agents)), expected);
}
