//! Resume, answer and cancel. The CLI, the API and the web UI translate their requests to these operations.

use weir_machine::{JournalEntry, RunSignal, Scheduler, WaitAnswer};
use weir_spec::{Policy, Program, Text, Value, budget::Budget};

use crate::{
    AdmittedRun, Engine, EngineError, Result, RunRequest, RunStatus, RunWatch, ScopedIdempotencyKey,
    lineage::RunLineage,
};

/// The originator of an operation. The journal records the `name`.
#[derive(Clone, Debug)]
pub enum Requester {
    /// A user of the CLI or the web UI.
    Operator { name: Text },
    /// A client of the Flow Tool API. A request can be repeated with its `idempotency_key`, and never creates a run.
    ApiClient { name: Text, idempotency_key: Option<Text> },
}

impl Requester {
    fn name(&self) -> Text {
        let (Self::Operator { name } | Self::ApiClient { name, .. }) = self;
        name.clone()
    }

    fn idempotency_key(&self) -> Option<&Text> {
        match self {
            Self::Operator { .. } => None,
            Self::ApiClient { idempotency_key, .. } => idempotency_key.as_ref(),
        }
    }
}

/// An operator's options for a resume.
#[derive(Clone, Debug, Default)]
pub struct ResumeOptions {
    /// For a failed or cancelled run: a step to run again, together with its transitive dependents.
    pub from_step: Option<String>,
    /// For a failed or cancelled run: each limit that is set replaces the run's own.
    pub budget: Budget,
}

pub enum ResumeOutcome {
    /// The run itself continues, or has finished.
    SameRun,
    /// A new run continues the failed or cancelled one.
    NewSuccessor(RunWatch),
    /// The id of the run that an earlier resume created. A second successor would repeat the steps of the first.
    ExistingSuccessor(Text),
}

/// Fails with [`EngineError::MissingSecrets`] unless this process can read every secret that `program` requires.
pub fn require_secrets(program: &Program, policy: &Policy) -> Result<()> {
    let missing = weir_tools::find_missing_secrets(program, policy);
    if missing.is_empty() { Ok(()) } else { Err(EngineError::MissingSecrets(missing)) }
}

impl dyn Engine + '_ {
    /// Cancels the run of `status`. Its `always` steps still run, and a finished run is unchanged.
    pub async fn cancel_run(&self, status: &RunStatus, requester: &Requester) -> Result<()> {
        self.send_request(status, requester, RunSignal::Cancel { by: requester.name() }).await
    }

    /// Answers the wait `wait_id`. An `answer` that the wait does not accept is an [`EngineError::InvalidInput`].
    pub async fn answer_wait(
        &self,
        status: &RunStatus,
        requester: &Requester,
        wait_id: &str,
        answer: WaitAnswer,
    ) -> Result<()> {
        // An API client may repeat a request whose wait has closed, so only the scheduler can validate its answer.
        if let Requester::Operator { .. } = requester {
            let wait = status.open_waits.values().find(|wait| *wait.id == *wait_id);
            wait.ok_or_else(|| EngineError::NoSuchWait(wait_id.into()))?
                .validate_answer(&answer)
                .map_err(EngineError::InvalidInput)?;
        }
        let signal = RunSignal::Answer { wait: wait_id.into(), by: requester.name(), answer };
        self.send_request(status, requester, signal).await
    }

    /// Claims an unfinished run that has no owner. For an operator, it also creates the successor of a failed or
    /// cancelled run. Neither skips a queue.
    pub async fn resume_run(
        &self,
        status: &RunStatus,
        requester: &Requester,
        options: &ResumeOptions,
    ) -> Result<ResumeOutcome> {
        if let Requester::ApiClient { .. } = requester {
            return match self.send_request(status, requester, RunSignal::Resume).await {
                // A run that has an owner is already making progress.
                Ok(()) | Err(EngineError::OwnedByOtherProcess { .. }) => Ok(ResumeOutcome::SameRun),
                Err(error) => Err(error),
            };
        }
        if status.state.is_unsuccessful() {
            return self.admit_successor(status, options).await;
        }
        self.send_signal(status.id(), RunSignal::Resume, None).await?;
        Ok(ResumeOutcome::SameRun)
    }

    async fn send_request(&self, status: &RunStatus, requester: &Requester, signal: RunSignal) -> Result<()> {
        let Some(key) = requester.idempotency_key() else { return self.send_signal(status.id(), signal, None).await };
        let signal_digest = signal.compute_digest();
        let signal_result = if status.state.is_terminal() {
            signal.check_for_finished_run().map_err(EngineError::from)
        } else {
            match self.send_signal(status.id(), signal, Some(key.clone())).await {
                // The run may have finished since `status`.
                closed @ Err(EngineError::NoSuchWait(_)) => closed,
                result => return result,
            }
        };
        // A finished run has no scheduler to recognize a repeated key.
        let records = self.read_journal(status.id(), 0).await?;
        let accepted_digest = records.iter().find_map(|record| match &record.entry {
            JournalEntry::Commanded { key: used_key, signal } if used_key == key => Some(*signal),
            _ => None,
        });
        match accepted_digest {
            Some(accepted_digest) if accepted_digest == signal_digest => Ok(()),
            Some(_) => Err(EngineError::KeyConflict),
            None => signal_result,
        }
    }

    /// Admits a run that has the caller of the run of `status`, and reuses its results, idempotency keys and usage.
    async fn admit_successor(&self, status: &RunStatus, options: &ResumeOptions) -> Result<ResumeOutcome> {
        if let Some(successor_id) = self.find_successor(status.id(), status.state).await? {
            return Ok(ResumeOutcome::ExistingSuccessor(successor_id));
        }
        let (status, records) = self.load_run(status.id()).await?;
        let admission = &status.admission;
        let program = self.load_program(admission.flow_digest).await?;
        let inheritance =
            weir_machine::select_inheritance_for_resume(&program, &records, options.from_step.as_deref())?;
        let mut scheduler = Scheduler::new(program.clone(), admission.setup.clone(), self.build_run_paths(admission));
        for record in &records {
            scheduler.replay_record(record)?;
        }
        let previous_budget = &admission.setup.budget;
        let budget = Budget {
            max_tokens: options.budget.max_tokens.or(previous_budget.max_tokens),
            max_dollars: options.budget.max_dollars.or(previous_budget.max_dollars),
            max_time: options.budget.max_time.or(previous_budget.max_time),
        };
        let request = RunRequest {
            idempotency_key: Some(ScopedIdempotencyKey::for_successor(&admission.id)),
            caller: admission.caller.clone(),
            budget,
            policy: admission.policy.clone(),
            ..RunRequest::new(program, Value::Null, admission.cwd.clone())
        };
        let lineage = RunLineage {
            resume_config: Some(scheduler.build_resume_config()),
            prerequisites: admission.prerequisites.clone(),
            ..self.build_lineage(&status, inheritance)
        };
        let AdmittedRun { watch, is_new } = self.admit_or_deduplicate_run(request, lineage).await?;
        Ok(if is_new {
            ResumeOutcome::NewSuccessor(watch)
        } else {
            ResumeOutcome::ExistingSuccessor(watch.status().id().clone())
        })
    }
}
