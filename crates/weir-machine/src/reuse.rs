//! Selects the results of an earlier run that a new run reuses.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use weir_spec::{
    Failure, FailureCode, Program, StepPath, StoredValue, TerminalReason, loop_ids,
    program::{Flow, Step, StepTool},
};
use weir_suggest::find_suggestion;

use crate::{
    idempotency_keys::{is_leaf_task, select_inherited_keys},
    journal::{Inheritance, JournalEntry, JournalRecord, ReusedResult},
};

#[derive(Debug, thiserror::Error)]
pub enum ResumeError {
    #[error(
        "the `always` step `{0}` ran, and may have undone the effects of earlier steps; specify the step to resume from with `--from STEP`"
    )]
    CleanupStepRan(StepPath),
    #[error("the flow has no step `{0}`{hint}", hint = .1.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default())]
    StepNotFound(String, Option<weir_suggest::Suggestion>),
}

/// Returns the last result of each step and item, with its sequence number. Results that the run itself inherited and
/// never reached are included, with sequence number 0.
fn collect_step_results(records: &[JournalRecord]) -> BTreeMap<StepPath, (u64, ReusedResult)> {
    let mut results = BTreeMap::new();
    let mut inputs = BTreeMap::<StepPath, StoredValue>::new();
    for JournalRecord { sequence, entry, .. } in records {
        let (step, result) = match entry {
            JournalEntry::Inherited(reused) => {
                if let Some(input) = &reused.input {
                    inputs.insert(reused.step.clone(), input.clone());
                }
                results.insert(reused.step.clone(), (0, (**reused).clone()));
                continue;
            }
            JournalEntry::Started { step, input, attempt, .. } => {
                inputs.insert(step.clone(), input.clone());
                // A retried sub-flow executes from the start.
                results.extract_if(step.descendant_range(), |_, _| *attempt > 1).for_each(drop);
                results.remove(step);
                continue;
            }
            JournalEntry::Succeeded { step, output, .. } => (step, Ok(output.clone())),
            JournalEntry::Failed { step, error } => (step, Err((**error).clone())),
            _ => continue,
        };
        let input = inputs.get(step).cloned();
        let reused = ReusedResult { step: step.clone(), result, input, needs_same_input: false, in_doubt: false };
        results.insert(step.clone(), (*sequence, reused));
    }
    results
}

/// Returns the steps whose attempt was interrupted by a crash or an abort, and whose repetition no user has approved.
fn find_interrupted_attempts(records: &[JournalRecord]) -> BTreeSet<&StepPath> {
    let mut interrupted = BTreeSet::new();
    let mut running = BTreeSet::new();
    let mut halts = BTreeMap::new();
    for JournalRecord { entry, .. } in records {
        match entry {
            JournalEntry::Inherited(reused) if reused.in_doubt => {
                interrupted.insert(&reused.step);
            }
            JournalEntry::Halted { step, error } => {
                halts.insert(step.as_ref(), &**error);
            }
            JournalEntry::Started { step, .. } => {
                interrupted.remove(step);
                running.insert(step);
            }
            JournalEntry::Interrupted { step } => {
                running.remove(step);
                interrupted.insert(step);
            }
            // A rejection is followed by a `Failed` entry, which inserts the step again.
            JournalEntry::Answered { step, .. } => {
                interrupted.remove(step);
            }
            JournalEntry::Succeeded { step, .. }
            | JournalEntry::Retrying { step, .. }
            | JournalEntry::Withdrawn { step, .. } => {
                running.remove(step);
            }
            JournalEntry::Failed { step, error } => {
                let was_aborted = running.remove(step) && is_caused_by_halt(step, error, &halts);
                if was_aborted || error.code == FailureCode::OutcomeUnknown {
                    interrupted.insert(step);
                }
            }
            _ => {}
        }
    }
    interrupted
}

/// Whether `failure`, of the step at `path`, is the scheduler's copy of one of `halts`. `halts` is keyed by the halted
/// sub-flow's path, or `None` for the run.
fn is_caused_by_halt(path: &StepPath, failure: &Failure, halts: &BTreeMap<Option<&StepPath>, &Failure>) -> bool {
    // The copy of a sub-flow's halt has that sub-flow as its origin. The copy of the run's halt has the step itself.
    let halted_scope = failure.step.as_ref().filter(|origin| *origin != path);
    let Some(halt) = halts.get(&halted_scope).filter(|halt| halt.code == failure.code) else { return false };
    // An agent can exceed the budget and report so itself just after the run is halted. In journal format 1, only the
    // message differs from a copy's. Both messages come from the same journal, so their wording is irrelevant.
    failure.code != FailureCode::BudgetExceeded || failure.message == halt.message
}

/// Marks the step at `path` as in doubt. If `selected` has no result for `path`, inserts one that matches no input.
fn mark_in_doubt(selected: &mut BTreeMap<StepPath, ReusedResult>, path: &StepPath) {
    let build_placeholder = || ReusedResult {
        step: path.clone(),
        result: Err(Failure::new(FailureCode::OutcomeUnknown, "the attempt was interrupted")),
        input: None,
        needs_same_input: true,
        in_doubt: true,
    };
    selected.entry(path.clone()).or_insert_with(build_placeholder).in_doubt = true;
}

/// Selects the results that the successor of a failed run reuses: every success, and every tolerated failure that a
/// successful step depends on.
///
/// Excludes `from_step` and its transitive dependents, and the cleanup steps that the failure triggered. Any other
/// interrupted non-idempotent step is marked `in_doubt`, so that the successor requests approval before repeating it.
pub fn select_inheritance_for_resume(
    program: &Program,
    records: &[JournalRecord],
    from_step: Option<&str>,
) -> Result<Inheritance, ResumeError> {
    let mut results = collect_step_results(records);
    let failure_starts = find_failure_starts(records);
    // The sequence number at which the run, or a sub-flow that contains `path`, first started to fail.
    let find_failure_sequence = |path: &StepPath| {
        let scopes = path.ancestors().map(|ancestor| ancestor.parent());
        scopes.filter_map(|scope| failure_starts.get(&scope.as_ref()).copied()).min().unwrap_or(u64::MAX)
    };
    let is_cleanup =
        |path: &StepPath| path.ancestors().any(|ancestor| program.find_step(&ancestor).is_some_and(|step| step.always));
    let has_effects =
        |path: &StepPath| program.find_step(path).is_some_and(|step| !step.effect_profile.effects.is_empty());
    if from_step.is_none()
        && let Some((path, _)) =
            results.iter().find(|(path, (sequence, _))| *sequence > 0 && is_cleanup(path) && has_effects(path))
    {
        return Err(ResumeError::CleanupStepRan(path.clone()));
    }
    let rerun_steps = from_step
        .map(|from_step| find_downstream_steps(program.main_flow(), from_step))
        .transpose()?
        .unwrap_or_default();
    let is_rerun = |path: &StepPath| {
        program
            .main_flow()
            .find_step_index(path.top_level_id())
            .is_some_and(|step_index| rerun_steps.contains(&step_index))
    };
    results.retain(|path, (sequence, _)| {
        !(is_rerun(path) || is_cleanup(path) && *sequence >= find_failure_sequence(path))
    });

    // Collect the transitive dependencies of each successful step, within the same invocation of its flow.
    let mut upstream_steps = BTreeSet::new();
    for (path, _) in results.iter().filter(|(_, (_, reused))| reused.result.is_ok()) {
        for ancestor in path.ancestors() {
            let Some((flow, step_index)) = program.locate_step(&ancestor) else { continue };
            let parent = ancestor.parent();
            let step = &flow.steps[step_index as usize];
            // A successful `foreach` depends on all of its items.
            let is_entire_foreach = ancestor == *path && step.foreach.is_some() && path.item_index().is_none();
            let mut pending = if is_entire_foreach { vec![step_index] } else { step.dependencies.clone() };
            while let Some(step_index) = pending.pop() {
                if upstream_steps.insert((parent.clone(), step_index)) {
                    pending.extend(&flow.steps[step_index as usize].dependencies);
                }
            }
        }
    }
    let is_reusable = |path: &StepPath, reused: &ReusedResult| {
        let Some((flow, step_index)) = program.locate_step(path) else { return false };
        let step = &flow.steps[step_index as usize];
        let is_entire_foreach = step.foreach.is_some() && path.item_index().is_none();
        // The output of a successful `foreach` or sub-flow is recomputed from the results of its items or steps.
        match &reused.result {
            _ if is_entire_foreach => false,
            Ok(_) => !matches!(step.tool, StepTool::Flow(_)),
            Err(failure) => {
                let parent = path.parent();
                let parent_result = parent.as_ref().and_then(|parent| results.get(parent));
                let is_within_success = parent_result.is_some_and(|(_, parent)| parent.result.is_ok());
                let was_aborted =
                    matches!(failure.terminal_reason, TerminalReason::Canceled | TerminalReason::BudgetExceeded);
                step.continue_on_error
                    && !was_aborted
                    && (is_within_success || upstream_steps.contains(&(parent, step_index)))
            }
        }
    };
    let mut selected: BTreeMap<_, _> = results
        .iter()
        .filter(|(path, (_, reused))| is_reusable(path, reused))
        .map(|(path, (_, reused))| (path.clone(), ReusedResult { in_doubt: false, ..reused.clone() }))
        .collect();
    for path in find_interrupted_attempts(records).into_iter().filter(|path| !is_rerun(path)) {
        let is_unsafe_attempt = |step: &Step| !step.effect_profile.is_idempotent && is_leaf_task(step, path);
        if program.find_step(path).is_some_and(is_unsafe_attempt) {
            mark_in_doubt(&mut selected, path);
        }
    }
    let is_reused = |path: &StepPath| selected.get(path).is_some_and(|reused| reused.result.is_ok());
    let keys = select_inherited_keys(program, records, is_rerun, is_reused);
    Ok(Inheritance { results: selected.into_values().collect(), keys })
}

/// For each step whose last attempt failed, and for the run under `None`, the sequence number of the entry that first
/// recorded that failure.
///
/// A failure is copied into the entry of each step that it propagates to. Its origin (`Failure::step`) and its code
/// identify the copies.
fn find_failure_starts(records: &[JournalRecord]) -> BTreeMap<Option<&StepPath>, u64> {
    let mut first_sequences = BTreeMap::<Option<StepPath>, HashMap<FailureCode, u64>>::new();
    let mut failure_starts = BTreeMap::new();
    for JournalRecord { sequence, entry, .. } in records {
        let failure = match entry {
            JournalEntry::Failed { error, .. }
            | JournalEntry::Halted { error, .. }
            | JournalEntry::Retrying { error, .. } => error,
            JournalEntry::Finished(outcome) if let Err(failure) = &outcome.result => failure,
            JournalEntry::Started { step, .. } => {
                failure_starts.remove(&Some(step));
                // A failure of the new attempt is a new failure, even if its origin and code are the same.
                let descendants = step.descendant_range();
                first_sequences.remove(&Some(step.clone()));
                first_sequences.extract_if(Some(descendants.start)..Some(descendants.end), |_, _| true).for_each(drop);
                continue;
            }
            _ => continue,
        };
        let sequences_by_code = first_sequences.entry(failure.step.clone()).or_default();
        failure_starts.insert(entry.step_path(), *sequences_by_code.entry(failure.code).or_insert(*sequence));
    }
    failure_starts
}

/// Returns the indexes of the step `id` and of its transitive dependents.
fn find_downstream_steps(flow: &Flow, id: &str) -> Result<BTreeSet<u32>, ResumeError> {
    let step_index = flow.find_step_index(id).ok_or_else(|| {
        ResumeError::StepNotFound(id.into(), find_suggestion(id, flow.steps.iter().map(|step| &*step.id)))
    })?;
    // A loop's id belongs to its final step, but `--from` with that id refers to the loop's first iteration.
    let first_iteration = flow
        .find_step_index(&loop_ids::format_marker_id(id, 1))
        .filter(|_| loop_ids::is_loop(id, |id| flow.find_step_builtin(id)));
    let mut downstream = BTreeSet::new();
    let mut pending = vec![first_iteration.unwrap_or(step_index)];
    while let Some(step_index) = pending.pop() {
        if downstream.insert(step_index) {
            pending.extend(&flow.steps[step_index as usize].dependents);
        }
    }
    Ok(downstream)
}

/// Selects the results that `--reuse` takes from a run of `old_program`: those of idempotent attempts whose tool and
/// assets are unchanged in `new_program`. Each result is reused only if the step's input is also unchanged.
pub fn select_results_for_reuse(
    old_program: &Program,
    records: &[JournalRecord],
    new_program: &Program,
) -> Vec<ReusedResult> {
    let mut asset_comparisons = BTreeMap::new();
    let mut is_unchanged = |path: &StepPath| {
        let (old_flow, old_index) = old_program.locate_step(path)?;
        let (new_flow, new_index) = new_program.locate_step(path)?;
        let old_step = &old_flow.steps[old_index as usize];
        let new_step = &new_flow.steps[new_index as usize];
        let get_schema = |step: &Step| step.schema.as_ref().map(|schema| schema.source().clone());
        let has_same_assets = *asset_comparisons
            .entry((&old_flow.assets_directory, &new_flow.assets_directory))
            .or_insert_with(|| old_program.iter_assets(old_flow).eq(new_program.iter_assets(new_flow)));
        Some(
            new_step.effect_profile.is_idempotent
                && old_step.tool == new_step.tool
                && !matches!(new_step.tool, StepTool::Flow(_))
                && get_schema(old_step) == get_schema(new_step)
                && (has_same_assets || !new_step.traits().uses_files),
        )
    };
    let candidates = collect_step_results(records)
        .into_values()
        .map(|(_, reused)| reused)
        .filter(|reused| reused.result.is_ok() && reused.input.is_some());
    candidates
        .filter(|reused| is_unchanged(&reused.step) == Some(true))
        .map(|reused| ReusedResult { needs_same_input: true, ..reused })
        .collect()
}
