//! The test oracle. It observes only committed records and started attempts, never the scheduler's state.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use weir_machine::{Inheritance, JournalEntry, JournalRecord, RunConfig, SkipReason, UserInputRequest, WaitKind};
use weir_spec::{
    Builtin, Failure, FailureCode, Program, StepPath, StoredValue,
    budget::{Budget, Usage},
    program::{Step, StepTool},
};

use crate::{environment::SimulatedAttempt, service::DeduplicatingService};

/// The situations that a full simulation must reach at least once.
pub(crate) const COVERAGE_POINTS: &[&str] = &[
    "approved repetition",
    "attempt",
    "begin on a worker",
    "budget exceeded",
    "cancellation",
    "completed run",
    "crash",
    "delayed permit",
    "driver evaluation",
    "failed run",
    "inherited unknown outcome",
    "new key",
    "result reuse",
    "resume",
    "retry",
    "sub-flow retry",
    "sub-flow timeout",
    "unknown outcome",
    "wait timeout",
    "withdrawal",
    "withdrawal in an aborted run",
];

/// The observed history of one step or item, in the current invocation of its flow.
#[derive(Clone, Default)]
struct StepHistory {
    attempt_count: u32,
    retry_count: u32,
    not_before_ms: u64,
    is_running: bool,
    began_at_ms: Option<u64>,
    was_interrupted: bool,
    was_withdrawn: bool,
    /// An attempt was executed, and the journal has neither its outcome nor an approval to repeat it.
    has_unrecorded_outcome: bool,
    is_approved: bool,
    status: Option<&'static str>,
}

pub(crate) struct InvariantChecker {
    program: Arc<Program>,
    budget: Budget,
    pub(crate) journal: Vec<JournalRecord>,
    previous_records: Vec<JournalRecord>,
    steps: BTreeMap<StepPath, StepHistory>,
    pub(crate) waits: BTreeMap<StepPath, UserInputRequest>,
    pub(crate) is_queued: bool,
    records_begin: bool,
    /// The steps that succeeded in previous runs, and must not execute again.
    previously_succeeded_paths: BTreeSet<StepPath>,
    /// The final `steps` of the previous run.
    previous_run_steps: BTreeMap<StepPath, StepHistory>,
    /// The non-idempotent steps whose last attempt, in the current or a previous run, was interrupted.
    in_doubt: BTreeSet<StepPath>,
    pub(crate) service: DeduplicatingService,
    /// The key that each step must send until a resume replaces it.
    key_by_path: BTreeMap<StepPath, String>,
    is_failing: bool,
    is_aborted: bool,
    has_timed_out: bool,
    /// The usage that the simulated services charged.
    actual_usage: Usage,
    has_agent_attempt: bool,
    /// The time during which at least one attempt had begun, and the journal showed it as running.
    running_time_ms: u64,
    has_running_attempts: bool,
    pub(crate) coverage_counts: BTreeMap<&'static str, u64>,
}

impl fmt::Display for InvariantChecker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for JournalRecord { sequence, at, entry } in self.previous_records.iter().chain(&self.journal) {
            writeln!(f, "{sequence} {at} {:.220}", serde_json::to_string(entry).unwrap())?;
        }
        Ok(())
    }
}

fn get_step_by_path<'a>(program: &'a Program, path: &StepPath) -> &'a Step {
    program.find_step(path).unwrap()
}

impl InvariantChecker {
    pub(crate) fn new(program: Arc<Program>) -> Self {
        Self {
            program,
            budget: Budget::default(),
            journal: Vec::new(),
            previous_records: Vec::new(),
            steps: BTreeMap::new(),
            waits: BTreeMap::new(),
            is_queued: false,
            records_begin: false,
            previously_succeeded_paths: BTreeSet::new(),
            previous_run_steps: BTreeMap::new(),
            in_doubt: BTreeSet::new(),
            service: DeduplicatingService::default(),
            key_by_path: BTreeMap::new(),
            is_failing: false,
            is_aborted: false,
            has_timed_out: false,
            actual_usage: Usage::default(),
            has_agent_attempt: false,
            running_time_ms: 0,
            has_running_attempts: false,
            coverage_counts: BTreeMap::new(),
        }
    }

    pub(crate) fn record_coverage(&mut self, coverage_point: &'static str) {
        *self.coverage_counts.entry(coverage_point).or_default() += 1;
    }

    pub(crate) fn record_admission(&mut self, config: &RunConfig) {
        self.budget = config.budget.clone();
        self.is_queued = config.queued;
        self.records_begin = config.records_begin;
    }

    fn is_cleanup_step(&self, path: &StepPath) -> bool {
        path.ancestors().any(|path| get_step_by_path(&self.program, &path).always)
    }

    pub(crate) fn has_run_cleanup_step(&self) -> bool {
        self.journal.iter().filter_map(|record| record.entry.step_path()).any(|path| self.is_cleanup_step(path))
    }

    pub(crate) fn check_inheritance(&self, inheritance: &Inheritance) {
        for path in inheritance.results.iter().filter(|reused| reused.in_doubt).map(|reused| &reused.step) {
            let was_withdrawn = self.steps.get(path).is_some_and(|history| history.was_withdrawn);
            assert!(!was_withdrawn, "`{path}` never began, but a resume treats its outcome as unknown");
        }
    }

    pub(crate) fn record_resume(&mut self, config: &RunConfig, from_step: Option<&str>) {
        self.record_coverage("resume");
        let program = self.program.clone();
        let successes = self.steps.iter().filter(|(_, history)| history.status == Some("succeeded"));
        let mut succeeded_paths: BTreeSet<_> = successes.map(|(path, _)| path.clone()).collect();
        succeeded_paths.append(&mut self.previously_succeeded_paths);
        // Steps are sorted topologically, and the ids of a loop's iterations start with the loop's id.
        let mut rerun_flags = Vec::new();
        for step in &program.main_flow().steps {
            let is_from_step = from_step.is_some_and(|id| *step.id == *id || step.id.starts_with(&format!("{id}.")));
            rerun_flags.push(is_from_step || step.dependencies.iter().any(|index| rerun_flags[*index as usize]));
        }
        let is_rerun =
            |path: &StepPath| rerun_flags[program.main_flow().find_step_index(path.top_level_id()).unwrap() as usize];
        self.previously_succeeded_paths =
            succeeded_paths.iter().filter(|path| !is_rerun(path) && !self.is_cleanup_step(path)).cloned().collect();
        self.in_doubt.retain(|path| !is_rerun(path));
        for path in self.service.record_resume(is_rerun) {
            self.record_coverage("new key");
            self.key_by_path.remove(&path);
        }
        self.previous_run_steps = std::mem::take(&mut self.steps);
        self.previous_records.append(&mut self.journal);
        self.is_failing = false;
        self.is_aborted = false;
        self.has_timed_out = false;
        self.record_admission(config);
    }

    pub(crate) fn get_run_result(&self) -> Option<Result<StoredValue, Failure>> {
        if let JournalEntry::Finished(outcome) = &self.journal.last()?.entry {
            Some(outcome.result.clone())
        } else {
            None
        }
    }

    pub(crate) fn requires_signal(&self) -> bool {
        self.is_queued || !self.waits.is_empty()
    }

    /// Returns the attempt number of each sub-flow that encloses `path`, outermost first.
    pub(crate) fn list_ancestor_attempts(&self, path: &StepPath) -> Vec<u32> {
        let mut attempts: Vec<_> =
            path.ancestors().skip(1).map(|ancestor| self.steps[&ancestor].attempt_count).collect();
        attempts.reverse();
        attempts
    }

    /// Records that the attempt of `path` is executing, whether or not the scheduler is told.
    pub(crate) fn record_begin(&mut self, path: &StepPath, now_ms: u64) {
        self.steps.get_mut(path).unwrap().began_at_ms = Some(now_ms);
        self.has_running_attempts = true;
    }

    pub(crate) fn get_begin_time_ms(&self, path: &StepPath) -> Option<u64> {
        self.steps.get(path)?.began_at_ms
    }

    pub(crate) fn record_elapsed_time(&mut self, duration_ms: u64) {
        self.running_time_ms += if self.has_running_attempts { duration_ms } else { 0 };
    }

    /// Checks the running `attempts` at a time when the scheduler has no work left.
    pub(crate) fn check_quiescent_state(&self, attempts: &[SimulatedAttempt]) {
        for attempt in attempts.iter().filter(|attempt| self.is_aborted && !self.is_cleanup_step(&attempt.request.path))
        {
            assert!(attempt.is_cancelled, "`{}` was not cancelled when the run was aborted", attempt.request.path);
        }
    }

    pub(crate) fn check_attempt_start(&mut self, attempt: &SimulatedAttempt, other_attempts: &[SimulatedAttempt]) {
        self.record_coverage("attempt");
        let start = &attempt.request;
        let path = &start.path;
        let program = self.program.clone();
        let step = get_step_by_path(&program, path);
        let history = self.steps.get_mut(path).filter(|history| history.attempt_count == start.attempt);
        let history = history.unwrap_or_else(|| panic!("`{path}` was executed before its intent was synced"));
        assert!(
            step.effect_profile.is_idempotent || !history.has_unrecorded_outcome,
            "`{path}` was repeated without approval"
        );
        history.has_unrecorded_outcome = true;
        assert!(!self.is_queued, "`{path}` started in a queued run");
        assert!(!self.in_doubt.contains(path), "`{path}` was interrupted, and a resume repeated it without approval");
        assert!(other_attempts.iter().all(|other| other.request.path != *path), "`{path}` has two running attempts");
        assert!(
            !self.previously_succeeded_paths.contains(path),
            "`{path}` was executed again after it succeeded in a previous run"
        );

        let key = &start.idempotency_key;
        assert_eq!(self.key_by_path.entry(path.clone()).or_insert(key.clone()), key, "the key of `{path}` changed");

        // An agent cannot reserve its usage, so the budget is a strict limit only in a run with no agent attempt.
        self.has_agent_attempt |= step.builtin() == Some(Builtin::Agent);
        self.actual_usage += attempt.usage;
        let is_within_budget =
            self.budget.max_tokens.is_none_or(|max_tokens| self.actual_usage.total_tokens() <= max_tokens)
                && self.budget.max_dollars.is_none_or(|max_dollars| self.actual_usage.dollars <= max_dollars);
        assert!(is_within_budget || self.has_agent_attempt, "{:?} exceeds {:?}", self.actual_usage, self.budget);
    }

    pub(crate) fn record_interruption(&mut self, path: &StepPath) {
        if !get_step_by_path(&self.program, path).effect_profile.is_idempotent {
            self.in_doubt.insert(path.clone());
        }
    }

    pub(crate) fn check_committed_record(&mut self, record: JournalRecord) {
        assert!(self.get_run_result().is_none(), "a finished run changed");
        self.journal.push(record.clone());
        match (&record.entry, record.entry.step_path()) {
            (JournalEntry::Released, _) => self.is_queued = false,
            (JournalEntry::Halted { error, .. }, None) => {
                self.is_failing = true;
                self.is_aborted = true;
                let is_cancellation = error.code == FailureCode::Canceled;
                self.record_coverage(if is_cancellation { "cancellation" } else { "budget exceeded" });
                self.check_time_budget(error);
            }
            (JournalEntry::Finished(outcome), _) => {
                let is_completed =
                    |step: &Step| self.steps.get(&*step.id).is_some_and(|history| history.status.is_some());
                assert!(
                    self.program.main_flow().steps.iter().all(is_completed),
                    "the run finished with an incomplete step"
                );
                assert!(self.waits.is_empty(), "the run finished with an open wait");
                assert_eq!(
                    outcome.result.is_err(),
                    self.is_failing,
                    "the run's outcome contradicts its steps' results"
                );
                self.record_coverage(if self.is_failing { "failed run" } else { "completed run" });
            }
            (entry, Some(path)) => self.check_step_transition(path, entry, record.at),
            _ => {}
        }
    }

    fn check_time_budget(&self, failure: &Failure) {
        if failure.message.contains("running time") {
            assert!(
                self.budget.max_time.is_some_and(|max_time_ms| self.running_time_ms >= max_time_ms),
                "idle time was counted as running time"
            );
        }
    }

    fn check_step_transition(&mut self, path: &StepPath, entry: &JournalEntry, timestamp_ms: u64) {
        let program = self.program.clone();
        let step = get_step_by_path(&program, path);
        assert!(!self.is_queued || self.is_aborted, "`{path}` transitioned in a queued run");
        if !self.steps.contains_key(path) {
            self.check_first_transition(path, entry);
        }
        let mut history = self.steps.get(path).cloned().unwrap_or_default();
        assert_eq!(history.status, None, "`{path}` had already completed");
        match entry {
            JournalEntry::Started { attempt, .. } => {
                assert!(timestamp_ms >= history.not_before_ms, "`{path}` started before its backoff expired");
                let may_start = !self.is_failing || (history.was_interrupted && !self.is_aborted);
                assert!(may_start || self.is_cleanup_step(path), "`{path}` started in a failing run");
                history.attempt_count = *attempt;
                history.was_interrupted = false;
                history.was_withdrawn = false;
                history.began_at_ms = (!self.records_begin).then_some(timestamp_ms);
                history.is_running = !matches!(step.tool, StepTool::Flow(_));
                if !history.is_running && *attempt > 1 {
                    self.record_coverage("sub-flow retry");
                    let descendants = path.descendant_range();
                    self.steps.retain(|path, _| !descendants.contains(path));
                    self.previously_succeeded_paths.retain(|path| !descendants.contains(path));
                    self.previous_run_steps.retain(|path, _| !descendants.contains(path));
                    self.in_doubt.retain(|path| !descendants.contains(path));
                }
            }
            JournalEntry::Began { .. } => {
                self.record_coverage("begin on a worker");
                assert!(history.is_running && self.records_begin, "`{path}` began without a start");
            }
            JournalEntry::Sleeping { until, .. } => history.not_before_ms = *until,
            JournalEntry::Waiting(wait) => {
                assert!(self.waits.values().all(|other| other.id != wait.id), "two waits share an id");
                self.waits.insert(path.clone(), (**wait).clone());
                if wait.kind == WaitKind::OutcomeUnknown {
                    assert!(!history.was_withdrawn, "`{path}` never began, but its outcome is unknown");
                    self.record_coverage(if history.attempt_count == 0 {
                        "inherited unknown outcome"
                    } else {
                        "unknown outcome"
                    });
                    history.was_interrupted = true;
                }
            }
            JournalEntry::Answered { by, .. } => {
                let wait = self.waits.remove(path).expect("an answered step has an open wait");
                assert!(
                    wait.deadline.is_none_or(|deadline| timestamp_ms < deadline),
                    "`{path}` was answered after its deadline"
                );
                history.is_approved = **by == *"yes";
                if wait.kind == WaitKind::OutcomeUnknown && history.is_approved {
                    history.has_unrecorded_outcome = false;
                    self.in_doubt.remove(path);
                    self.record_coverage("approved repetition");
                }
            }
            JournalEntry::Interrupted { .. } => {
                history.is_running = false;
                history.was_interrupted = true;
                self.record_interruption(path);
            }
            JournalEntry::Withdrawn { until, .. } => {
                self.record_coverage(if self.is_aborted { "withdrawal in an aborted run" } else { "withdrawal" });
                history.is_running = false;
                history.was_withdrawn = true;
                history.not_before_ms = *until;
            }
            JournalEntry::Retrying { until, .. } => {
                self.record_coverage("retry");
                history = StepHistory {
                    attempt_count: history.attempt_count,
                    retry_count: history.retry_count + 1,
                    ..StepHistory::default()
                };
                history.not_before_ms = *until;
                assert!(history.retry_count <= step.retry.times, "`{path}` exceeded `retry.times`");
            }
            JournalEntry::Halted { .. } => {
                self.has_timed_out = true;
                self.record_coverage("sub-flow timeout");
            }
            JournalEntry::Succeeded { adopted: true, .. } => {
                self.record_coverage("result reuse");
                let is_in_retried_flow = self.list_ancestor_attempts(path).iter().any(|attempt| *attempt > 1);
                assert!(!is_in_retried_flow, "the result of `{path}` was reused in a retried sub-flow");
                history.status = Some("succeeded");
            }
            JournalEntry::Succeeded { .. } => {
                assert!(timestamp_ms >= history.not_before_ms, "`{path}` succeeded before its timer expired");
                let is_approval = step.builtin() == Some(Builtin::Approve) && is_single_task(step, path);
                assert!(history.is_approved || !is_approval, "`{path}` succeeded without approval");
                self.service.record_success(path);
                history.status = Some("succeeded");
            }
            JournalEntry::Failed { error, .. } => {
                self.check_time_budget(error);
                if self.waits.contains_key(path) && error.code == FailureCode::Timeout {
                    self.record_coverage("wait timeout");
                }
                let is_tolerated =
                    step.continue_on_error && is_single_task(step, path) && error.code != FailureCode::BudgetExceeded;
                self.is_failing |= !is_tolerated && path.parent().is_none();
                history.status = Some("failed");
            }
            JournalEntry::Skipped { reason, .. } => {
                assert!(!step.always || *reason != SkipReason::Halted, "a halt skipped the `always` step `{path}`");
                history.status = Some(if *reason == SkipReason::Halted { "halted" } else { "skipped" });
            }
            _ => {}
        }
        if history.status.is_some() {
            history.is_running = false;
            self.waits.remove(path);
        }
        self.steps.insert(path.clone(), history);
        self.has_running_attempts =
            self.steps.values().any(|history| history.is_running && history.began_at_ms.is_some());
    }

    fn check_first_transition(&self, path: &StepPath, entry: &JournalEntry) {
        let (flow, step_index) = self.program.locate_step(path).unwrap();
        let step = &flow.steps[step_index as usize];
        for &dependency_index in &step.dependencies {
            let dependency = path.with_step_id(&flow.steps[dependency_index as usize].id);
            let status = self.steps.get(&dependency).and_then(|history| history.status);
            assert!(status.is_some(), "`{path}` transitioned before `{dependency}` completed");
            // A reused result is valid only if each dependency has the same status as in the previous run.
            if matches!(entry, JournalEntry::Succeeded { adopted: true, .. })
                && self.previous_run_steps.get(path).is_some_and(|history| history.status == Some("succeeded"))
                && !(self.is_failing || self.has_timed_out || status == Some("halted"))
            {
                assert_eq!(
                    status, self.previous_run_steps[&dependency].status,
                    "the result of `{path}` was reused, but the status of `{dependency}` changed"
                );
            }
        }
        if let Some(foreach_step) = path.foreach_step() {
            let incomplete_steps = self.steps.iter().filter(|(_, history)| history.status.is_none());
            let active_count =
                incomplete_steps.filter(|(other, _)| other.foreach_step().as_ref() == Some(&foreach_step)).count();
            assert!(active_count < step.concurrency as usize, "`{path}` exceeds its step's `concurrency`");
        }
    }
}

/// Whether `path` refers to a step without `foreach` or to one item, and not to an entire `foreach`.
fn is_single_task(step: &Step, path: &StepPath) -> bool {
    step.foreach.is_none() || path.item_index().is_some()
}
