//! The `approve` and `ask` tools.

use serde_json::json;

use crate::support::{RunOutput, TestDir, wait_until};

fn list_wait_ids(run: &RunOutput) -> Vec<&str> {
    run.summary["waits"].as_array().unwrap().iter().map(|wait| wait["id"].as_str().unwrap()).collect()
}

#[test]
fn an_answer_resolves_only_its_own_item_and_only_once() {
    let test_dir = TestDir::with_flow(
        "steps:
  - { id: ok, use: approve, foreach: [a, b], on_error: continue, with: { message: 'Ship ${{ item }}?' } }
output: ${{ map(steps.ok.output, answer => answer != null) }}",
    );
    let parked = test_dir.run_flow(&[]);
    let run = parked.run_id();
    let [first, second] = list_wait_ids(&parked).try_into().unwrap();
    assert_eq!(parked.code, 75);
    assert_eq!(test_dir.run_weir(&["answer", run, "--yes"]).code, 2, "with two waits open, one must be named");
    assert_eq!(list_wait_ids(&test_dir.run_for_summary(&["answer", run, first, "--yes"])), [second]);
    test_dir.run_weir(&["answer", run, first, "--no"]);
    assert_eq!(list_wait_ids(&test_dir.run_for_summary(&["show", run])), [second]);
    assert_eq!(test_dir.run_for_summary(&["answer", run, second, "--no"]).expect_output(), json!([true, false]));
}

#[test]
fn other_branches_continue_and_an_answer_from_another_process_reaches_the_owner() {
    let test_dir = TestDir::with_flow(
        "steps:
  - { id: ok, use: approve, with: { message: Go? } }
  - { id: after, use: script, needs: [ok], with: { run: [touch, approved] } }
  - { id: busy, use: script, timeout: 20s, with: { shell: 'touch started; until test -e approved; do sleep 0.02; done' } }
output: ${{ steps.ok.output.by }}",
    )
    .with_env("USER", "ada");
    let running = test_dir.spawn_weir(&["run", "flow.yaml", "--format", "json"]);
    wait_until("the other branch starts", || test_dir.join("started").exists());
    test_dir.run_weir(&["answer", test_dir.run_for_summary(&["show"]).run_id(), "--yes"]);
    assert!(running.wait_for_summary().expect_output().as_str().unwrap().contains("ada"));
}

#[test]
fn answers_to_ask_are_checked_and_typed() {
    let test_dir = TestDir::with_flow(
        "steps:
  - id: q
    use: ask
    with:
      questions:
        - { id: size, label: Size?, kind: number, min: 1, required: true }
        - { id: colour, label: Colour?, kind: select, options: [red, blue], required: true }
output: ${{ steps.q.output }}",
    );
    let parked = test_dir.run_flow(&[]);
    for invalid_answers in [r#"{"size": 0, "colour": "red"}"#, r#"{"size": 1, "colour": "green"}"#, r#"{"size": 1}"#] {
        assert_eq!(
            test_dir.run_weir(&["answer", parked.run_id(), "--json", invalid_answers]).code,
            2,
            "{invalid_answers}"
        );
    }
    let valid_answers = json!({"size": 2, "colour": "blue"});
    assert_eq!(
        test_dir.run_for_summary(&["answer", parked.run_id(), "--json", &valid_answers.to_string()]).expect_output(),
        valid_answers
    );
}

#[test]
fn rejection_or_a_timeout_skips_dependent_steps() {
    for (timeout, answer, expected_reason, expected_exit_code) in
        [("1h", "--no", "human_rejected", 1), ("1s", "--yes", "human_timeout", 5)]
    {
        let test_dir = TestDir::with_flow(&format!(
            "steps:
  - {{ id: ok, use: approve, timeout: {timeout}, with: {{ message: Go? }} }}
  - {{ id: after, use: script, needs: [ok], with: {{ run: [touch, approved] }} }}"
        ));
        let parked = test_dir.run_flow(&[]);
        if timeout == "1s" {
            std::thread::sleep(std::time::Duration::from_millis(1_100));
        }
        let answered = test_dir.run_weir(&["answer", parked.run_id(), answer]);
        let finished = test_dir.run_for_summary(&["show", parked.run_id()]);
        assert_eq!(finished.summary["error"]["terminal_reason"], expected_reason, "{answered:?}");
        assert!(
            [parked.code, answered.code].contains(&expected_exit_code) && !test_dir.join("approved").exists(),
            "{answered:?}"
        );
    }
}

#[test]
fn no_declines_a_single_confirm_and_false_answers_it() {
    let test_dir = TestDir::with_flow(
        "steps: [{ id: q, use: ask, with: { questions: [{ id: sure, label: Sure?, kind: confirm }] } }]
output: ${{ steps.q.output.sure }}",
    );
    let cases = [
        (&["--yes"][..], json!(true), json!(null)),
        (&["--json", r#"{"sure": false}"#], json!(false), json!(null)),
        (&["--no"], json!(null), json!("human_rejected")),
    ];
    for (arguments, expected_output, expected_reason) in cases {
        test_dir.run_flow(&[]);
        let summary = test_dir.run_for_summary(&[&["answer"], arguments].concat()).summary;
        assert_eq!((&summary["output"], &summary["error"]["terminal_reason"]), (&expected_output, &expected_reason));
    }
}

#[test]
fn a_required_multiselect_rejects_an_empty_selection() {
    let cases = [("", 2), ("required: true", 2), ("required: true, min: 0", 2), ("min: 0", 0), ("required: false", 0)];
    for (fields, expected_exit_code) in cases {
        let question = format!("{{ id: regions, label: Regions, kind: multiselect, options: [eu, us], {fields} }}");
        let test_dir =
            TestDir::with_flow(&format!("steps: [{{ id: q, use: ask, with: {{ questions: [{question}] }} }}]"));
        test_dir.run_flow(&[]);
        assert_eq!(test_dir.run_weir(&["answer", "--json", r#"{"regions": []}"#]).code, expected_exit_code, "{fields}");
    }
}
