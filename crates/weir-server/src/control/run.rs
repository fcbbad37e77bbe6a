//! A handle through which one principal reads and controls one run.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;
use weir_engine::{Engine, Requester, ResumeOptions, RunCaller, RunStatus, RunWatch};
use weir_machine::WaitAnswer;
use weir_spec::{Program, Text, Value, question::Question};

use super::{
    access_config::{Principal, RunPermissions},
    error::ApiError,
    events::RunEventStream,
    projection,
};
use crate::wire::{Artifact, OpenWait, Receipt, State, WaitKind};

/// The server state that all run handles share.
pub(super) struct ServerContext {
    pub(super) engine: Arc<dyn Engine>,
    pub(super) shutdown_token: CancellationToken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitCondition {
    Terminal,
    TerminalOrParked,
}

pub(crate) fn build_approval_answer(approved: bool, note: String) -> WaitAnswer {
    if approved { WaitAnswer::Yes { note } } else { WaitAnswer::No { note } }
}

#[derive(Clone)]
pub(crate) struct AuthorizedRun {
    context: Arc<ServerContext>,
    watch: RunWatch,
    /// The run's program, if already loaded.
    program: Option<Arc<Program>>,
    pub(crate) id: Text,
    pub(crate) caller: RunCaller,
    principal_name: Text,
    permissions: RunPermissions,
}

impl AuthorizedRun {
    /// Checks that `principal` may read the run. A run started from the CLI has no caller, and is always forbidden.
    pub(super) fn authorize(
        context: &Arc<ServerContext>,
        principal: &Principal,
        watch: RunWatch,
        program: Option<Arc<Program>>,
    ) -> Result<Self, ApiError> {
        let admission = &watch.status().admission;
        let caller = admission.caller.clone().ok_or(ApiError::Forbidden)?;
        let permissions = principal.get_run_permissions(&caller).ok_or(ApiError::Forbidden)?;
        let id = admission.id.clone();
        // A repeated key may have found a run of an earlier revision.
        let program = program.filter(|program| program.bundle.digest() == admission.flow_digest);
        let principal_name = principal.name.clone();
        Ok(Self { context: context.clone(), watch, program, id, caller, principal_name, permissions })
    }

    pub(crate) fn status(&self) -> Arc<RunStatus> {
        self.watch.status()
    }

    pub(crate) fn state(&self) -> State {
        self.status().state
    }

    pub(crate) fn can_answer(&self) -> bool {
        self.permissions.can_answer
    }

    /// Waits until `condition` holds, `timeout` elapses or the server shuts down.
    pub(crate) async fn wait_until(&mut self, timeout: Duration, condition: WaitCondition) {
        let is_satisfied = |status: &RunStatus| {
            status.state.is_terminal() || condition == WaitCondition::TerminalOrParked && status.state == State::Parked
        };
        if !is_satisfied(&self.status()) && !timeout.is_zero() {
            self.context
                .shutdown_token
                .run_until_cancelled(tokio::time::timeout(timeout, self.watch.wait_until(is_satisfied)))
                .await;
        }
    }

    /// Waits until the wait `wait_id` is closed. Returns false if the server shuts down first.
    pub(crate) async fn wait_for_answer(&mut self, wait_id: &str) -> bool {
        let is_closed = |status: &RunStatus| status.open_waits.values().all(|wait| *wait.id != *wait_id);
        self.context
            .shutdown_token
            .run_until_cancelled(self.watch.wait_until(is_closed))
            .await
            .is_some_and(|status| is_closed(&status))
    }

    pub(crate) async fn build_receipt(&self) -> Result<Receipt, ApiError> {
        let engine = &self.context.engine;
        let status = self.status();
        let outcome = match status.output() {
            None => None,
            Some(output) => {
                let program = match &self.program {
                    Some(program) => program,
                    None => &engine.load_program(status.admission.flow_digest).await?,
                };
                Some(projection::extract_verdict_and_result(program, self.resolve_blobs(output).await?))
            }
        };
        Ok(projection::build_receipt_from_outcome(&status, &self.caller, outcome))
    }

    /// Returns the id of the run that resumes this run.
    pub(crate) async fn find_successor(&self) -> Result<Option<Text>, ApiError> {
        Ok(self.context.engine.find_successor(&self.id, self.state()).await?)
    }

    async fn resolve_blobs(&self, value: &Value) -> Result<Value, ApiError> {
        Ok(if value.has_blobs() { self.context.engine.resolve_blobs(value).await? } else { value.clone() })
    }

    /// Returns a stream of the events whose sequence is greater than `after_sequence`.
    pub(crate) fn into_event_stream(self, after_sequence: u64) -> RunEventStream {
        RunEventStream::new(
            self.context.engine.clone(),
            self.context.shutdown_token.child_token(),
            self.watch,
            after_sequence,
        )
    }

    pub(crate) async fn list_open_waits(&self) -> Result<Vec<OpenWait>, ApiError> {
        let mut waits = Vec::new();
        for wait in self.status().open_waits.values() {
            let prompt = self.resolve_blobs(&wait.prompt).await?;
            let labels =
                || Question::parse_list(&prompt).unwrap_or_default().into_iter().map(|question| question.label);
            let message = prompt.as_str().map_or_else(|| labels().collect::<Vec<_>>().join("; "), Into::into);
            let questions = (wait.kind == WaitKind::Ask).then_some(prompt);
            waits.push(OpenWait {
                id: wait.id.clone(),
                step: wait.step.clone().into(),
                kind: wait.kind,
                message,
                questions,
            });
        }
        Ok(waits)
    }

    /// Reads the artifact whose ref is `reference`. Only an operator may read a transcript.
    pub(crate) async fn read_artifact(&self, reference: &str) -> Result<(Artifact, String), ApiError> {
        let (artifact, content) =
            projection::find_artifact(&self.status(), reference, self.permissions.can_read_transcripts)
                .ok_or(ApiError::Forbidden)?;
        let bytes = weir_engine::RunArtifact::encode_content(&artifact.name, &self.resolve_blobs(&content).await?);
        Ok((artifact, String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub(crate) async fn cancel(&self, key: Option<&str>) -> Result<(), ApiError> {
        let requester = self.authorize_request(self.permissions.can_control, key)?;
        Ok(self.context.engine.cancel_run(&self.status(), &requester).await?)
    }

    pub(crate) async fn resume(&self, key: &str) -> Result<(), ApiError> {
        let requester = self.authorize_request(self.permissions.can_control, Some(key))?;
        self.context.engine.resume_run(&self.status(), &requester, &ResumeOptions::default()).await?;
        Ok(())
    }

    pub(crate) async fn answer_wait(
        &self,
        wait_id: &str,
        answer: WaitAnswer,
        key: Option<&str>,
    ) -> Result<(), ApiError> {
        let requester = self.authorize_request(self.permissions.can_answer, key)?;
        Ok(self.context.engine.answer_wait(&self.status(), &requester, wait_id, answer).await?)
    }

    fn authorize_request(&self, is_allowed: bool, key: Option<&str>) -> Result<Requester, ApiError> {
        if !is_allowed {
            return Err(ApiError::Forbidden);
        }
        Ok(Requester::ApiClient { name: self.principal_name.clone(), idempotency_key: key.map(Into::into) })
    }
}
