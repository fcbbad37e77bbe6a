//! Drives one fixture's run on the engine's tick.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    sync::Arc,
};

use tempfile::TempDir;
use weir_engine::{
    Admission, RunRequest, StateDirectory,
    backend::{AttemptRunner, BlobStore, JournalBatch, PreparedProgram, RunLineage, SchedulerTick},
    run_directory::{self, OutputFile},
};
use weir_machine::{
    JournalEntry, RunPaths, RunSignal, Scheduler, SchedulerCommand, SchedulerEvent, SignalError, StartAttempt,
    UnlimitedPermits, UserInputRequest, WaitAnswer,
};
use weir_spec::{Digest, FailureCode, Program, Schema, StepPath, StoredValue, Value, budget::Usage};
use weir_tools::{MockFallback, MockOutcome, ToolExecutor, check_sandbox_support, find_mock_adapter};

use crate::{
    error::{FixtureError, Result},
    mock::MockTarget,
    mock_table::{MockMatch, MockTable},
    running_attempts::{CompletedAttempt, RunningAttempts},
    temp_blob_backend::TempBlobBackend,
    trace::{FixtureOutcome, RunTrace},
};

/// Visible to the flow as `run.id`.
const RUN_ID: &str = "test";
/// Visible to the flow as the `by` of an approval.
const APPROVER_NAME: &str = "test";

/// A program with one fixture's mocks and answers.
pub(crate) struct MockedProgram {
    pub(crate) program: Arc<Program>,
    pub(crate) mocks: MockTable,
    pub(crate) answers: MockTable,
    /// The output schema of each mocked sub-flow or `set` step, by step index in the main flow.
    pub(crate) output_schemas: BTreeMap<u32, Schema>,
}

impl MockedProgram {
    /// Returns `None` for a step that cannot be mocked.
    pub(crate) fn find_mock_target(&self, flow_index: usize, step_index: u32) -> Option<MockTarget<'_>> {
        if flow_index == self.program.main_flow_index() as usize
            && let Some(schema) = self.output_schemas.get(&step_index)
        {
            return Some(MockTarget::Output { schema });
        }
        let step = &self.program.flows[flow_index].steps[step_index as usize];
        Some(MockTarget::Tool { adapter: find_mock_adapter(&step.tool)?, step })
    }
}

enum AttemptPlan {
    Mocked(Box<SchedulerEvent>),
    Real,
    /// A real attempt that has no network, and can write only to the fixture's temporary directory.
    Confined,
}

pub(crate) struct FixtureRun {
    mocked: MockedProgram,
    scheduler: Scheduler,
    attempt_runner: Arc<AttemptRunner>,
    confined_runner: Arc<AttemptRunner>,
    blobs: Arc<BlobStore>,
    running_attempts: RunningAttempts,
    unanswered_steps: BTreeSet<StepPath>,
    trace: RunTrace,
    _temp_directory: TempDir,
}

impl FixtureRun {
    /// Admits a run of `mocked` with `input`, in a new temporary state directory.
    pub(crate) async fn new(mocked: MockedProgram, input: Value, tool_executor: Arc<ToolExecutor>) -> Result<Self> {
        let program = mocked.program.clone();
        let temp_directory = tempfile::tempdir()?;
        let [state_path, scratch_dir] = ["state", "tmp"].map(|name| temp_directory.path().join(name));
        fs::create_dir(&state_path)?;
        fs::create_dir(&scratch_dir)?;
        let state_directory = StateDirectory::from_path(state_path.canonicalize()?)?;
        let blobs = BlobStore::new(TempBlobBackend { directory: state_directory.path().into() });
        let prepared_program = Arc::new(PreparedProgram::new(program.clone(), &state_directory));
        let request = RunRequest::new(program.clone(), input, std::env::current_dir()?.to_string_lossy().into());
        let admission =
            Admission::new(RUN_ID.into(), request, &RunLineage::default(), &prepared_program, Default::default, &blobs)
                .await
                .map_err(FixtureError::InvalidInput)?;
        prepared_program.extract_assets()?;
        let [attempt_runner, confined_runner] = [None, Some(scratch_dir.canonicalize()?)].map(|scratch_dir| {
            let (program, executor) = (prepared_program.clone(), tool_executor.clone());
            let mut runner = AttemptRunner::new(&admission, &state_directory, program, executor, blobs.clone());
            runner.context.scratch_dir = scratch_dir;
            // An undeclared field is a string in the flow's types, so a fixture may assert its value.
            if let Some(encryption) = &mut runner.context.encryption {
                encryption.covers_undeclared_fields = false;
            }
            Arc::new(runner)
        });
        run_directory::prepare_run_dir(&attempt_runner.context.run_dir, &admission.setup.inputs, &*blobs)?;
        let run_paths = RunPaths {
            run_id: admission.id,
            cwd: admission.cwd,
            runs_dir: state_directory.runs_dir().to_string_lossy().into(),
            bundle_dir: attempt_runner.bundle_dir().into(),
        };
        Ok(Self {
            mocked,
            scheduler: Scheduler::new(program, admission.setup, run_paths),
            attempt_runner,
            confined_runner,
            blobs,
            running_attempts: RunningAttempts::default(),
            unanswered_steps: BTreeSet::new(),
            trace: RunTrace::default(),
            _temp_directory: temp_directory,
        })
    }

    pub(crate) fn trace(&self) -> &RunTrace {
        &self.trace
    }

    /// The run directory, which contains the artifacts until `self` is dropped.
    pub(crate) fn directory(&self) -> &Path {
        &self.attempt_runner.context.run_dir
    }

    /// Adds the index of each step of the main flow that runs to `reached_steps`, even if an error is returned.
    pub(crate) async fn run_to_completion(&mut self, reached_steps: &mut BTreeSet<u32>) -> Result<FixtureOutcome> {
        loop {
            let tick = self.run_tick().await?;
            let is_idle = tick.records.is_empty() && tick.commands.is_empty() && !self.scheduler.has_work();
            for record in tick.records {
                if let Some(path) = record.entry.step_path()
                    && !matches!(record.entry, JournalEntry::Skipped { .. })
                {
                    reached_steps.extend(self.mocked.program.main_flow().find_step_index(path.top_level_id()));
                }
                if let Some(outcome) = self.handle_entry(record.entry)? {
                    return Ok(outcome);
                }
            }
            for command in tick.commands {
                match command {
                    SchedulerCommand::StartAttempt(start) => match self.plan_attempt(&start)? {
                        AttemptPlan::Mocked(event) => {
                            self.scheduler.handle_event(self.running_attempts.now_ms(), *event)
                        }
                        AttemptPlan::Real => self.running_attempts.start_attempt(self.attempt_runner.clone(), start),
                        AttemptPlan::Confined => {
                            self.running_attempts.start_attempt(self.confined_runner.clone(), start)
                        }
                    },
                    SchedulerCommand::CancelAttempt(task) => self.running_attempts.cancel_attempt(task),
                    SchedulerCommand::Evaluate(_) => unreachable!("the tick executes evaluations"),
                }
            }
            if !is_idle {
                continue;
            }
            let wake_at_ms = self.scheduler.compute_next_wake_ms();
            if wake_at_ms.is_none() && self.running_attempts.is_empty() {
                return Err(self
                    .unanswered_steps
                    .pop_first()
                    .map_or(FixtureError::Deadlock, FixtureError::MissingAnswer));
            }
            if let Some(attempt) = self.running_attempts.advance_clock(wake_at_ms).await {
                self.complete_attempt(attempt)?;
            }
        }
    }

    fn complete_attempt(&mut self, CompletedAttempt { path, is_confined, event, .. }: CompletedAttempt) -> Result<()> {
        if is_confined && let SchedulerEvent::Attempted { result, .. } = &event {
            let has_reported_error = match result {
                Ok(output) => {
                    let output = output.resolve_blobs(&*self.blobs)?;
                    output.get("exit_code") != Some(&0.into()) || output.get("stderr") != Some(&"".into())
                }
                Err((failure, _)) => failure.code != FailureCode::Canceled,
            };
            self.trace.possibly_denied_scripts.extend(has_reported_error.then_some(path));
        }
        self.scheduler.handle_event(self.running_attempts.now_ms(), event);
        Ok(())
    }

    async fn run_tick(&mut self) -> Result<SchedulerTick> {
        // No journal is stored, so the batch need not continue a hash chain.
        let batch = JournalBatch::new(0, Digest::default());
        let now_ms = self.running_attempts.now_ms();
        Ok(SchedulerTick::advance_scheduler(
            &mut self.scheduler,
            batch,
            &self.mocked.program,
            &self.blobs,
            &mut UnlimitedPermits,
            true,
            || now_ms,
        )
        .await?)
    }

    /// Returns the run's outcome if `entry` completes the run.
    fn handle_entry(&mut self, entry: JournalEntry) -> Result<Option<FixtureOutcome>> {
        if let Some(file) = OutputFile::from_entry(&entry) {
            file.write_to_directory(self.directory(), &*self.blobs)?;
        }
        self.trace.record_status(&entry);
        match entry {
            JournalEntry::Finished(completion) => {
                return Ok(Some(match completion.result {
                    Ok(output) => FixtureOutcome::Succeeded(output.resolve_blobs(&*self.blobs)?),
                    Err(failure) => FixtureOutcome::Failed(failure),
                }));
            }
            JournalEntry::Waiting(wait) => self.answer_wait(*wait)?,
            JournalEntry::Failed { step, .. } | JournalEntry::Skipped { step, .. } => {
                self.unanswered_steps.remove(&step);
            }
            _ => {}
        }
        Ok(None)
    }

    fn plan_attempt(&mut self, start: &StartAttempt) -> Result<AttemptPlan> {
        let path = &start.path;
        let input = start.input.resolve_blobs(&*self.blobs)?;
        self.trace.tool_inputs.insert(path.clone(), input.clone());
        let mock = self.mocked.mocks.take_next_value(&self.mocked.program, path)?;
        let target = self.mocked.find_mock_target(start.flow as usize, start.slot);
        let target = target.expect("every tool that has attempts registers a mock adapter");
        let attempt = Some(weir_tools::MockAttempt { input: &input, is_retry: start.attempt > 1 });
        let outcome = match (&mock, target) {
            (Some(mock), _) if target.is_real_call(&mock.value) => return Ok(AttemptPlan::Real),
            (Some(mock), _) => target.apply_mock(&mock.value, attempt),
            (None, MockTarget::Output { .. }) => return Err(FixtureError::MissingItemMock(path.clone())),
            (None, MockTarget::Tool { adapter, .. }) => match adapter.fallback {
                MockFallback::RunTool => return Ok(AttemptPlan::Real),
                // Checked here, because the flow or the fixture's `error` could accept a failure of the step.
                MockFallback::RunConfined => {
                    return check_sandbox_support()
                        .map(|()| AttemptPlan::Confined)
                        .map_err(|reason| FixtureError::SandboxUnavailable { path: path.clone(), reason });
                }
                MockFallback::UseSample => target.apply_mock(&Value::empty_object(), attempt),
                MockFallback::RequireMock => return Err(FixtureError::MissingServerMock(path.clone())),
            },
        };
        let outcome = match (outcome, target, &self.attempt_runner.context.encryption) {
            (MockOutcome::Succeeded(output), MockTarget::Tool { step, .. }, Some(encryption)) => {
                weir_tools::encrypt_mocked_secrets(step, encryption, output)
            }
            (outcome, ..) => outcome,
        };
        let result = match (outcome, mock) {
            (MockOutcome::Succeeded(output), _) => Ok(StoredValue(output.spill_to_blobs(&*self.blobs)?)),
            (MockOutcome::Failed(failure, retryability), _) => Err((failure, retryability)),
            (MockOutcome::Invalid(reason), Some(MockMatch { key, .. })) => {
                return Err(FixtureError::InvalidMock { key, reason });
            }
            (MockOutcome::Invalid(reason), None) => return Err(FixtureError::MissingSampleMock(path.clone(), reason)),
        };
        let StartAttempt { task, attempt, .. } = *start;
        let event = SchedulerEvent::Attempted { task, attempt, result, spend: Usage::default(), transcript: None };
        Ok(AttemptPlan::Mocked(event.into()))
    }

    /// Sends the fixture's answer to `wait`. Without an answer, `wait` stays open and may time out.
    fn answer_wait(&mut self, wait: UserInputRequest) -> Result<()> {
        let Some(MockMatch { key, value }) = self.mocked.answers.take_next_value(&self.mocked.program, &wait.step)?
        else {
            self.unanswered_steps.insert(wait.step);
            return Ok(());
        };
        let answer = match value {
            Value::Bool(true) => WaitAnswer::Yes { note: String::new() },
            Value::Bool(false) => WaitAnswer::No { note: String::new() },
            values => WaitAnswer::Values(values),
        };
        let signal = RunSignal::Answer { wait: wait.id, by: APPROVER_NAME.into(), answer };
        match self.scheduler.handle_signal(self.running_attempts.now_ms(), signal, None) {
            // `NoSuchWait` means that another step's failure closed the wait in the same tick.
            Ok(()) | Err(SignalError::NoSuchWait(_)) => Ok(()),
            Err(reason) => Err(FixtureError::InvalidAnswer { key, reason }),
        }
    }
}
