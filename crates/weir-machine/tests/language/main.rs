//! Property tests: invariants of every flow that compiles, checked on generated flows.

mod generate;
mod running_time;

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use weir_compiler::{CompiledFlow, emit, workspace::MemoryWorkspace};
use weir_machine::{
    JournalEntry, RunConfig, RunPaths, RunSignal, Scheduler, SchedulerCommand, SchedulerEvent, StartAttempt, WaitAnswer,
};
use weir_spec::{Digest, Failure, FailureCode, Program, StepPath, StoredValue, Text, Value, failure::Retryability};

const SEED_COUNT: u64 = 400;

fn compile_source(source: &str) -> Option<CompiledFlow> {
    weir_compiler::compile_flow(&mut MemoryWorkspace::new([("flow.yaml", source)]), "flow.yaml".as_ref()).ok()
}

/// Returns the generated flows that compile. Asserts that many but not all do, or the properties would be too weak.
fn generate_valid_flows() -> Vec<(u64, serde_json::Value, CompiledFlow)> {
    let flows: Vec<_> = (0..SEED_COUNT)
        .map(|seed| (seed, generate::generate_flow(seed)))
        .filter_map(|(seed, flow)| compile_source(&flow.to_string()).map(|compiled| (seed, flow, compiled)))
        .collect();
    assert!((SEED_COUNT / 4..SEED_COUNT).contains(&(flows.len() as u64)), "{} of {SEED_COUNT} compile", flows.len());
    flows
}

enum PendingOperation {
    Attempt(Box<StartAttempt>),
    Wait(Text, StepPath),
}

/// Runs `program` with its steps completing in an order that `rng` selects. Each step's result depends only on its path
/// and input.
fn run_flow_in_random_order(
    program: &Arc<Program>,
    input: &Value,
    rng: &mut Rng,
) -> (Result<StoredValue, Failure>, BTreeMap<StepPath, JournalEntry>) {
    let config = RunConfig {
        inputs: StoredValue(program.main_flow().inputs.validate_and_apply_defaults(input).unwrap()),
        ..RunConfig::default()
    };
    let mut scheduler = Scheduler::new(program.clone(), config, RunPaths::default());
    let mut pending = Vec::new();
    let mut outcomes = BTreeMap::new();
    loop {
        scheduler.advance(0, &mut weir_machine::UnlimitedPermits);
        let scheduler_output = scheduler.take_output();
        for command in scheduler_output.commands {
            if let SchedulerCommand::StartAttempt(start) = command {
                pending.push(PendingOperation::Attempt(start));
            }
        }
        for (_, entry) in scheduler_output.entries {
            match &entry {
                JournalEntry::Finished(outcome) => return (outcome.result.clone(), outcomes),
                JournalEntry::Waiting(wait) => pending.push(PendingOperation::Wait(wait.id.clone(), wait.step.clone())),
                JournalEntry::Succeeded { step, .. }
                | JournalEntry::Failed { step, .. }
                | JournalEntry::Skipped { step, .. } => {
                    outcomes.insert(step.clone(), entry);
                }
                _ => {}
            }
        }
        match pending.swap_remove(rng.usize(..pending.len())) {
            PendingOperation::Wait(_, step) if outcomes.contains_key(&step) => {}
            PendingOperation::Wait(wait, step) => {
                let answer = if Digest::hash_bytes(step.as_str()).0[0] < 128 {
                    WaitAnswer::Yes { note: String::new() }
                } else {
                    WaitAnswer::No { note: String::new() }
                };
                scheduler.handle_signal(0, RunSignal::Answer { wait, by: "user".into(), answer }, None).unwrap();
            }
            PendingOperation::Attempt(start) => {
                let stdout = format!("{} {}", start.path, start.input.0);
                let output =
                    Value::object([("exit_code", 0.into()), ("stderr", "".into()), ("stdout", stdout.as_str().into())]);
                let result = if Digest::hash_bytes(&stdout).0[0] < 50 {
                    Err((Failure::new(FailureCode::ExitCode, stdout), Retryability::Never))
                } else {
                    Ok(StoredValue(output))
                };
                scheduler.handle_event(
                    0,
                    SchedulerEvent::Attempted {
                        task: start.task,
                        attempt: start.attempt,
                        result,
                        spend: <_>::default(),
                        transcript: None,
                    },
                );
            }
        }
    }
}

#[test]
fn the_canonical_form_is_a_fixed_point() {
    for (seed, _, CompiledFlow { spec, .. }) in generate_valid_flows() {
        for source in [spec.to_canonical_json(), emit::to_yaml(&spec)] {
            assert_eq!(
                compile_source(&source).map(|recompiled| recompiled.spec).as_ref(),
                Some(&spec),
                "seed {seed}:\n{source}"
            );
        }
    }
}

#[test]
fn reordering_steps_and_keys_preserves_the_digest() {
    for (seed, flow, compiled) in generate_valid_flows() {
        let source = generate::to_shuffled_yaml(&flow, "", &mut Rng::with_seed(seed));
        assert_eq!(
            compile_source(&source).map(|recompiled| recompiled.spec.digest()),
            Some(compiled.spec.digest()),
            "seed {seed}:\n{source}"
        );
    }
}

#[test]
fn compiled_flow_has_no_runtime_type_error_and_its_result_is_order_independent() {
    let mut success_count = 0;
    for (seed, flow, compiled) in generate_valid_flows() {
        let program = Arc::new(Program::new(compiled.bundle).unwrap());
        let rng = &mut Rng::with_seed(seed);
        for _ in 0..4 {
            let input = Value::from_data(&generate::generate_input(rng));
            let (result, outcomes) = run_flow_in_random_order(&program, &input, rng);
            let failures = outcomes
                .values()
                .filter_map(|entry| if let JournalEntry::Failed { error, .. } = entry { Some(&**error) } else { None });
            for failure in failures.chain(result.as_ref().err()) {
                // A loop fails with `AssertionFailed` at its iteration limit if `until` reads an absent output.
                assert!(
                    matches!(
                        failure.code,
                        FailureCode::ExitCode | FailureCode::Rejected | FailureCode::AssertionFailed
                    ),
                    "seed {seed}: {failure:?} for {input} in {flow}"
                );
            }
            if let Ok(output) = &result {
                success_count += 1;
                program.result_schema.validate(output, "").unwrap();
                assert_eq!(run_flow_in_random_order(&program, &input, rng), (result, outcomes), "seed {seed}");
            }
        }
    }
    assert!(success_count > SEED_COUNT / 2, "only {success_count} runs succeeded");
}
