//! Drives the scheduler as an engine does (schedule, commit, execute commands), with crashes between any two phases.

use std::sync::Arc;

use fastrand::Rng;
use weir_machine::{
    EvaluationRequest, Inheritance, JournalEntry, JournalFormat, JournalRecord, RunConfig, RunPaths, RunSignal,
    Scheduler, SchedulerCommand, SchedulerEvent, StartAttempt, UserInputRequest, WaitAnswer, WaitKind,
};
use weir_spec::{Failure, FailureCode, Program, StepPath, StoredValue, Value, budget::Usage};

use crate::{
    environment::{CrashSchedule, FaultProfile, MODEL_PRICE, SimulatedAttempt, SimulatedBlobStore, create_seeded_rng},
    invariants::InvariantChecker,
    permits::SimulatedPermits,
};

const MAX_TICKS: u32 = 20_000;
const MAX_CRASHES: u32 = 25;

pub(crate) struct SimulatedDriver<'a> {
    program: Arc<Program>,
    fault_profile: FaultProfile,
    rng: Rng,
    invariants: &'a mut InvariantChecker,
    now_ms: u64,
    blobs: SimulatedBlobStore,
    /// The number of failed runs that precede the current run.
    resume_count: u32,
    config: RunConfig,
    /// The durable journal.
    synced_lines: Vec<Vec<u8>>,
    /// The prefix of `synced_lines` that the last recovery decoded.
    recovered_records: Vec<JournalRecord>,
    scheduler: Scheduler,
    running_attempts: Vec<SimulatedAttempt>,
    /// Attempts that were dispatched, and that no process will begin.
    unbegun_attempts: Vec<StartAttempt>,
    permits: SimulatedPermits,
    pending_evaluation: Option<Box<EvaluationRequest>>,
    /// Events that were delivered, and may be delivered again.
    duplicate_events: Vec<SchedulerEvent>,
    pub(crate) commit_count: u32,
    crash_count: u32,
}

impl<'a> SimulatedDriver<'a> {
    pub(crate) fn new(
        program: Arc<Program>,
        fault_profile: FaultProfile,
        invariants: &'a mut InvariantChecker,
    ) -> Self {
        let mut rng = Rng::with_seed(fault_profile.seed);
        let config = RunConfig {
            journal_format: JournalFormat::LATEST,
            inputs: StoredValue(Value::object([("n", rng.u32(..9).into())])),
            seed: fault_profile.seed.to_string().into(),
            budget: fault_profile.budget.clone(),
            prices: [("a/b".into(), MODEL_PRICE)].into(),
            checks_result: rng.u32(..4) == 0,
            queued: rng.u32(..4) == 0,
            records_begin: fault_profile.seed.is_multiple_of(3),
            ..RunConfig::default()
        };
        invariants.record_admission(&config);
        Self {
            scheduler: Scheduler::new(program.clone(), config.clone(), RunPaths::default()),
            program,
            permits: SimulatedPermits::new(fault_profile.seed),
            fault_profile,
            rng,
            invariants,
            now_ms: 1_000_000,
            blobs: SimulatedBlobStore::default(),
            resume_count: 0,
            config,
            synced_lines: Vec::new(),
            recovered_records: Vec::new(),
            running_attempts: Vec::new(),
            unbegun_attempts: Vec::new(),
            pending_evaluation: None,
            duplicate_events: Vec::new(),
            commit_count: 0,
            crash_count: 0,
        }
    }

    fn sample_one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn should_inject_fault(&mut self, one_in: u32) -> bool {
        self.fault_profile.injects_faults && self.sample_one_in(one_in)
    }

    pub(crate) fn run_to_completion(&mut self) -> Result<StoredValue, Failure> {
        for _ in 0..MAX_TICKS {
            self.run_tick();
            if let Some(result) = self.invariants.get_run_result() {
                assert!(self.running_attempts.is_empty(), "the run finished while an attempt was running");
                self.check_finished_run();
                return result;
            }
            for _ in 0..self.rng.u32(1..4) {
                self.inject_event();
            }
        }
        panic!("the run did not finish within {MAX_TICKS} ticks");
    }

    fn check_finished_run(&mut self) {
        self.scheduler
            .handle_signal(self.now_ms, RunSignal::Cancel { by: "user".into() }, Some("after-completion".into()))
            .unwrap();
        for event in self.duplicate_events.drain(..) {
            self.scheduler.handle_event(self.now_ms, event);
        }
        self.scheduler.advance(self.now_ms + 1_000_000_000, &mut self.permits);
        let output = self.scheduler.take_output();
        assert!(output.entries.is_empty() && output.commands.is_empty(), "a finished run changed: {output:?}");
        let program = self.program.clone();
        let config = self.config.clone();
        weir_machine::verify_journal(program, config, RunPaths::default(), &self.invariants.journal, &self.blobs)
            .unwrap();
    }

    /// Returns whether `verify_journal` rejects the journal after one entry is removed, duplicated or forged.
    pub(crate) fn rejects_mutated_journal(&mut self) -> bool {
        let mut journal = self.invariants.journal.clone();
        let target_index = self.rng.usize(..journal.len());
        let source_index = self.rng.usize(..journal.len());
        let mut copied_record = journal[source_index].clone();
        match self.rng.u32(..3) {
            0 => {
                journal.remove(target_index);
            }
            1 => journal.insert(target_index, copied_record),
            _ => {
                let mut entry = serde_json::to_value(&copied_record.entry).unwrap();
                if let Some(step) = entry.as_object_mut().and_then(|entry| entry.values_mut().next()?.get_mut("step")) {
                    *step = journal[target_index].entry.step_path().map_or("", StepPath::as_str).into();
                }
                copied_record.entry = serde_json::from_value(entry).unwrap();
                journal.insert(target_index + 1, copied_record);
            }
        }
        weir_machine::verify_journal(
            self.program.clone(),
            self.config.clone(),
            RunPaths::default(),
            &journal,
            &self.blobs,
        )
        .is_err()
    }

    /// Rewords every generated message in the journal, as another version might have written it. Asserts that the
    /// journal still verifies and that a resume reuses the same results. Returns the number of reworded prompts.
    pub(crate) fn check_reworded_journal(&self) -> usize {
        let mut journal = self.invariants.journal.clone();
        let mut prompt_count = 0;
        for JournalRecord { sequence, entry, .. } in &mut journal {
            let failure = match entry {
                JournalEntry::Waiting(wait) if wait.kind == WaitKind::OutcomeUnknown => {
                    wait.prompt = StoredValue("reworded".into());
                    prompt_count += 1;
                    continue;
                }
                JournalEntry::Failed { error, .. }
                | JournalEntry::Retrying { error, .. }
                | JournalEntry::Halted { error, .. } => &mut **error,
                JournalEntry::Finished(outcome) => match &mut outcome.result {
                    Ok(_) => continue,
                    Err(failure) => failure,
                },
                _ => continue,
            };
            // Copies of a budget failure must stay equal to each other. All other messages become unique.
            let suffix = if failure.code == FailureCode::BudgetExceeded { 0 } else { *sequence };
            failure.message = format!("{} (reworded {suffix})", failure.message);
        }
        let verify_records = |journal: &[JournalRecord]| {
            weir_machine::verify_journal(
                self.program.clone(),
                self.config.clone(),
                RunPaths::default(),
                journal,
                &self.blobs,
            )
        };
        verify_records(&journal).unwrap();
        for from_step in self.program.main_flow().steps.iter().map(|step| Some(&*step.id)).chain([None]) {
            let list_reused_steps = |journal| {
                let results = weir_machine::select_inheritance_for_resume(&self.program, journal, from_step).ok()?;
                Some(results.results.into_iter().map(|result| (result.step, result.in_doubt)).collect::<Vec<_>>())
            };
            assert_eq!(list_reused_steps(&journal), list_reused_steps(&self.invariants.journal), "from={from_step:?}");
        }
        // A user-authored prompt must still match.
        for record in &mut journal {
            if let JournalEntry::Waiting(wait) = &mut record.entry
                && wait.kind == WaitKind::Approve
            {
                wait.prompt = StoredValue("reworded".into());
                assert!(verify_records(&journal).is_err(), "a modified approval prompt was accepted");
                break;
            }
        }
        prompt_count
    }

    /// Admits the successor of the failed run. Returns false if the journal cannot be resumed.
    pub(crate) fn resume_run(&mut self) -> bool {
        let steps = &self.program.main_flow().steps;
        let from_step = steps.get(self.rng.usize(..steps.len().max(1) * 3)).map(|step| step.id.clone());
        let Ok(inheritance) =
            weir_machine::select_inheritance_for_resume(&self.program, &self.invariants.journal, from_step.as_deref())
        else {
            assert!(
                from_step.is_none() && self.invariants.has_run_cleanup_step(),
                "a valid resume was rejected: from_step={from_step:?}"
            );
            return false;
        };
        self.invariants.check_inheritance(&inheritance);
        self.config = RunConfig { queued: self.sample_one_in(4), ..self.scheduler.build_resume_config() };
        self.resume_count += 1;
        self.synced_lines.clear();
        self.recovered_records.clear();
        self.pending_evaluation = None;
        self.invariants.record_resume(&self.config, from_step.as_deref());
        self.permits.clear_requests();
        self.admit_run(inheritance);
        true
    }

    /// Commits `inheritance` atomically with the admission, so no crash is injected between them.
    fn admit_run(&mut self, inheritance: Inheritance) {
        self.scheduler = Scheduler::new(self.program.clone(), self.config.clone(), RunPaths::default());
        self.scheduler.handle_event(self.now_ms, SchedulerEvent::Inherit(inheritance));
        let entries = self.scheduler.take_output().entries;
        self.commit_entries(entries);
    }

    fn commit_entries(&mut self, entries: Vec<(u64, JournalEntry)>) {
        for (at, entry) in entries {
            self.synced_lines.push(serde_json::to_vec(&(at, &entry)).unwrap());
            self.invariants.check_committed_record(JournalRecord {
                sequence: self.synced_lines.len() as u64 + 1,
                at,
                entry,
            });
        }
    }

    fn run_tick(&mut self) {
        self.scheduler.advance(self.now_ms, &mut self.permits);
        let output = self.scheduler.take_output();
        // `Some(is_synced)` if the driver crashes during this commit.
        let crash = match self.fault_profile.crash_schedule {
            _ if output.entries.is_empty() => None,
            CrashSchedule::AtCommit { commit_index, is_synced } if commit_index == self.commit_count => Some(is_synced),
            CrashSchedule::OneIn(count) if self.crash_count < MAX_CRASHES => {
                self.sample_one_in(count).then(|| self.rng.bool())
            }
            _ => None,
        };
        self.commit_count += u32::from(!output.entries.is_empty());
        if crash == Some(false) {
            return self.simulate_crash();
        }
        self.commit_entries(output.entries);
        let executed_count = if crash.is_some() { self.rng.usize(..=output.commands.len()) } else { usize::MAX };
        for command in output.commands.into_iter().take(executed_count) {
            self.execute_command(command);
        }
        if crash.is_some() {
            return self.simulate_crash();
        }
        if !self.scheduler.has_work() && self.pending_evaluation.is_none() {
            self.invariants.check_quiescent_state(&self.running_attempts);
            let can_progress = !self.running_attempts.is_empty()
                || self.scheduler.compute_next_wake_ms().is_some()
                || !self.unbegun_attempts.is_empty()
                || self.permits.has_requests()
                || self.invariants.requires_signal();
            assert!(can_progress || self.scheduler.is_finished(), "the run is deadlocked");
        }
        if self.sample_one_in(16) {
            let state = serde_json::from_slice(&serde_json::to_vec(self.scheduler.state()).unwrap()).unwrap();
            self.scheduler = Scheduler::from_state(self.program.clone(), state);
        }
    }

    fn execute_command(&mut self, command: SchedulerCommand) {
        match command {
            SchedulerCommand::StartAttempt(start) => {
                assert!(self.permits.take_permit(start.task), "`{}` started without a permit", start.path);
                if self.should_inject_fault(15) {
                    return self.unbegun_attempts.push(*start);
                }
                let tool = self.program.flows[start.flow as usize].steps[start.slot as usize].builtin().unwrap();
                let rng_key =
                    (self.fault_profile.seed, self.resume_count, self.invariants.list_ancestor_attempts(&start.path));
                let attempt = SimulatedAttempt::new(*start, tool, rng_key);
                self.invariants.check_attempt_start(&attempt, &self.running_attempts);
                self.invariants.record_begin(&attempt.request.path, self.now_ms);
                self.running_attempts.push(attempt);
            }
            SchedulerCommand::CancelAttempt(task) => {
                for attempt in &mut self.running_attempts {
                    attempt.is_cancelled |= attempt.request.task == task;
                }
            }
            SchedulerCommand::Evaluate(request) => {
                self.invariants.record_coverage("driver evaluation");
                assert!(self.pending_evaluation.replace(request).is_none(), "two evaluations are pending at once");
            }
        }
    }

    /// Discards all volatile state, and recovers the scheduler from `synced_lines`.
    fn simulate_crash(&mut self) {
        self.crash_count += 1;
        self.running_attempts.clear();
        self.unbegun_attempts.clear();
        self.permits.clear_requests();
        self.pending_evaluation = None;
        self.invariants.record_coverage("crash");
        self.now_ms += self.rng.u64(..1_000);
        for line in &self.synced_lines[self.recovered_records.len()..] {
            let (at, entry) = serde_json::from_slice(line).unwrap();
            self.recovered_records.push(JournalRecord { sequence: self.recovered_records.len() as u64 + 2, at, entry });
        }
        let program = self.program.clone();
        let config = self.config.clone();
        self.scheduler =
            Scheduler::recover_from_journal(program, config, RunPaths::default(), &self.recovered_records, self.now_ms)
                .unwrap();
    }

    fn advance_clock(&mut self, duration_ms: u64) {
        self.now_ms += duration_ms;
        self.invariants.record_elapsed_time(duration_ms);
    }

    /// Injects one random external event.
    fn inject_event(&mut self) {
        let duration_ms = self.rng.u64(..30);
        self.advance_clock(duration_ms);
        if self.should_inject_fault(100) {
            self.send_signal(RunSignal::Cancel { by: "user".into() });
        }
        if self.should_inject_fault(40) {
            self.advance_clock(10_000_000);
        }
        if self.pending_evaluation.is_some() && !self.sample_one_in(4) {
            let evaluation = self.pending_evaluation.take().unwrap().evaluate(&self.program, &self.blobs);
            return self.scheduler.handle_event(self.now_ms, SchedulerEvent::Evaluated(evaluation));
        }
        if self.rng.bool()
            && let Some(task) = self.permits.grant_request()
        {
            self.invariants.record_coverage("delayed permit");
            return self.scheduler.handle_event(self.now_ms, SchedulerEvent::PermitAvailable(task));
        }
        if !self.unbegun_attempts.is_empty() && self.sample_one_in(4) {
            let StartAttempt { task, attempt, .. } = self.unbegun_attempts.remove(0);
            let event = SchedulerEvent::Withdrawn { task, attempt, reason: "no worker".into() };
            return self.scheduler.handle_event(self.now_ms, event);
        }
        if self.invariants.is_queued && self.sample_one_in(3) {
            return self.send_signal(RunSignal::Proceed);
        }
        let attempt_count = self.running_attempts.len();
        let wait_count = self.invariants.waits.len();
        match self.rng.usize(..=attempt_count + wait_count) {
            index if index < attempt_count => self.send_attempt_event(index),
            index if index < attempt_count + wait_count => {
                let wait = self.invariants.waits.values().nth(index - attempt_count).unwrap().clone();
                self.answer_wait(&wait);
            }
            _ => {
                // Without fault injection, the clock advances to the end of a sleep or a backoff, but not to a timeout.
                let delay_ms = self
                    .scheduler
                    .compute_next_wake_ms()
                    .map_or(0, |wake_at_ms| wake_at_ms.saturating_sub(self.now_ms));
                if (delay_ms < 100_000 && attempt_count == 0) || self.should_inject_fault(4) {
                    self.advance_clock(delay_ms);
                }
                if let Some(duplicate_event) = self.rng.choice(&self.duplicate_events).cloned() {
                    self.scheduler.handle_event(self.now_ms, duplicate_event);
                }
            }
        }
    }

    fn send_attempt_event(&mut self, attempt_index: usize) {
        let task = self.running_attempts[attempt_index].request.task;
        let attempt = self.running_attempts[attempt_index].request.attempt;
        let usage = self.running_attempts[attempt_index].usage;
        let event = if self.config.records_begin && self.sample_one_in(3) {
            let began_at_ms = self.invariants.get_begin_time_ms(&self.running_attempts[attempt_index].request.path);
            SchedulerEvent::Began { task, attempt, elapsed_ms: self.now_ms - began_at_ms.unwrap() }
        } else if !usage.is_zero() && self.sample_one_in(4) {
            SchedulerEvent::Spending {
                task,
                attempt,
                so_far: Usage::from_tokens(usage.tokens_in, 0, Some(&MODEL_PRICE)),
            }
        } else if self.should_inject_fault(40) {
            self.running_attempts.swap_remove(attempt_index);
            SchedulerEvent::Interrupted { task, attempt }
        } else {
            let completed_attempt = self.running_attempts.swap_remove(attempt_index);
            let honors_cancellation = self.rng.u32(..4) > 0;
            if completed_attempt.is_cancelled && honors_cancellation {
                self.invariants.record_interruption(&completed_attempt.request.path);
            }
            let event = completed_attempt.to_completion_event(honors_cancellation);
            if let SchedulerEvent::Attempted { result: Ok(_), .. } = event {
                self.invariants.service.apply_request(&completed_attempt.request);
            }
            event
        };
        // Only an event that reached the journal may be redelivered, and a crash could lose this event before then.
        if matches!(self.fault_profile.crash_schedule, CrashSchedule::Never) {
            self.duplicate_events.push(event.clone());
        }
        self.scheduler.handle_event(self.now_ms, event);
    }

    fn answer_wait(&mut self, wait: &UserInputRequest) {
        let rng_key = (
            self.fault_profile.seed,
            self.resume_count,
            self.invariants.list_ancestor_attempts(&wait.step),
            &wait.step,
        );
        let approves = if wait.kind == WaitKind::OutcomeUnknown {
            !self.should_inject_fault(5)
        } else {
            create_seeded_rng(rng_key).u32(..6) > 0
        };
        let note = String::new();
        let by = if approves { "yes" } else { "no" };
        let answer = if approves { WaitAnswer::Yes { note } } else { WaitAnswer::No { note } };
        self.send_signal(RunSignal::Answer { wait: wait.id.clone(), by: by.into(), answer });
    }

    /// Sends `signal` and ignores a rejection, because its wait may have closed since the last commit.
    fn send_signal(&mut self, signal: RunSignal) {
        let key = self.sample_one_in(3).then(|| self.rng.u32(..4).to_string().into());
        let _ = self.scheduler.handle_signal(self.now_ms, signal, key);
    }
}
