//! Executes a [`StartAttempt`] command: loads the input's blobs, runs the tool, and stores the output's blobs.

use std::{io::Write, path::Path, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weir_machine::{JournalFormat, SchedulerEvent, StartAttempt};
use weir_spec::{
    Failure, FailureCode, StoredValue, Value,
    budget::{LEGACY_MAX_OUTPUT_TOKENS, Usage},
    contract::ModelUsage,
    failure::Retryability,
};
use weir_tools::{
    AttemptRequest, AttemptResult, EncryptionConfig, LogStream, ResourcePermit, RunContext, ToolExecutor, ToolObserver,
};

use crate::{
    Admission, StateDirectory,
    blobs::BlobStore,
    logs::AttemptLog,
    prepared_program::PreparedProgram,
    relocation::{self, PathReplacement},
    run_directory,
};

/// Runs the attempts of one run.
pub struct AttemptRunner {
    pub context: RunContext,
    prepared_program: Arc<PreparedProgram>,
    tool_executor: Arc<ToolExecutor>,
    blob_store: Arc<BlobStore>,
    /// Empty unless the state directory has moved since the run's admission.
    moved_paths: Vec<PathReplacement>,
    /// Whether the run resumes another, and so reuses its idempotency keys.
    is_resumed: bool,
    journal_format: JournalFormat,
}

#[derive(Default)]
pub struct AttemptControl {
    pub cancel_token: CancellationToken,
    /// If `None`, the attempt waits for a permit of this process.
    pub permit: Option<ResourcePermit>,
}

pub enum AttemptProgress {
    /// The cumulative usage of the attempt.
    Usage(Usage),
    /// The attempt's result cannot be stored. Sent before each retry.
    StorageError(String),
}

struct AttemptObserver<W: Write, F> {
    log: Mutex<AttemptLog<W>>,
    on_progress: F,
}

impl<W: Write + Send, F: Fn(AttemptProgress) + Send + Sync> ToolObserver for AttemptObserver<W, F> {
    fn write_log(&self, stream: LogStream, text: &str) {
        // A failure to write the log must not fail the step.
        let _ = self.log.lock().append_output(stream, text);
    }

    fn report_usage(&self, total_usage: Usage) {
        (self.on_progress)(AttemptProgress::Usage(total_usage));
    }
}

/// Returns the event for an attempt that Weir could not start. The failure is not retryable.
pub fn build_failure_event(start: &StartAttempt, code: FailureCode, message: String) -> SchedulerEvent {
    let result = Err((Failure::new(code, message), Retryability::Never));
    SchedulerEvent::Attempted {
        task: start.task,
        attempt: start.attempt,
        result,
        spend: Usage::default(),
        transcript: None,
    }
}

impl AttemptRunner {
    pub fn new(
        admission: &Admission,
        state_directory: &StateDirectory,
        prepared_program: Arc<PreparedProgram>,
        tool_executor: Arc<ToolExecutor>,
        blob_store: Arc<BlobStore>,
    ) -> Self {
        let run_dir = state_directory.run_dir(&admission.id);
        let list_paths = |directory: &StateDirectory| {
            [directory.run_dir(&admission.id), directory.bundle_dir(admission.flow_digest)]
                .map(|path| path.to_string_lossy().into_owned())
        };
        let moved_paths = admission
            .find_previous_state_directory(state_directory)
            .map(|admitted| list_paths(&admitted).into_iter().zip(list_paths(state_directory)).collect())
            .unwrap_or_default();
        let context = RunContext {
            run_id: admission.id.clone(),
            input_file: run_dir.join(run_directory::INPUT_FILE_NAME),
            run_dir,
            cwd: (*admission.cwd).into(),
            state_dir: state_directory.path().into(),
            store_dir: None,
            scratch_dir: None,
            policy: admission.policy.clone(),
            secrets: prepared_program.secret_names.clone(),
            encryption: prepared_program.has_secret_fields.then(|| EncryptionConfig {
                key_file: Some(state_directory.encryption_key_path()),
                covers_undeclared_fields: admission.setup.journal_format >= JournalFormat::V2,
            }),
            prices: admission.setup.prices.clone(),
        };
        Self {
            context,
            prepared_program,
            tool_executor,
            blob_store,
            moved_paths,
            is_resumed: admission.resumes.is_some(),
            journal_format: admission.setup.journal_format,
        }
    }

    pub fn bundle_dir(&self) -> &str {
        &self.prepared_program.bundle_dir
    }

    /// Runs the attempt `start` and returns its final event. Writes the step's output streams to `log` as JSON lines.
    pub async fn run_attempt(
        &self,
        start: &StartAttempt,
        AttemptControl { cancel_token, permit }: AttemptControl,
        log: impl Write + Send,
        on_progress: impl Fn(AttemptProgress) + Send + Sync,
    ) -> SchedulerEvent {
        if let Err(error) = start.input.measure_size() {
            let message = format!("the step's input exceeds a size limit: {error}");
            return build_failure_event(start, FailureCode::LimitExceeded, message);
        }
        let input = match self.blob_store.resolve_blobs(&start.input).await {
            Ok(input) => relocation::replace_paths(&input, &self.moved_paths).unwrap_or(input),
            Err(error) => {
                let message = format!("the step's input cannot be loaded: {error}");
                return build_failure_event(start, FailureCode::Io, message);
            }
        };
        let flow = &self.prepared_program.program.flows[start.flow as usize];
        let step = &flow.steps[start.slot as usize];
        let input = match input.as_object() {
            Some(fields)
                if self.journal_format < JournalFormat::V2
                    && step.traits().model_usage == Some(ModelUsage::SingleRequest)
                    && fields.get("max_tokens").is_none_or(Value::is_null) =>
            {
                fields.with_field("max_tokens", LEGACY_MAX_OUTPUT_TOKENS.into()).into()
            }
            _ => input,
        };
        let observer = AttemptObserver { log: AttemptLog::new(log, start.path.clone()).into(), on_progress };
        let attempt = AttemptRequest {
            run: &self.context,
            step,
            flow_dir: &Path::new(self.bundle_dir()).join(&flow.assets_directory),
            step_path: start.path.as_str(),
            input,
            idempotency_key: &start.idempotency_key,
            returned_secrets: &start.returned_secrets,
            is_retry: start.attempt > 1 || self.is_resumed,
            previous_failure: start.previous.as_ref(),
            max_output_tokens: start.max_output_tokens,
            remaining_dollars: start.dollars_left,
            observer: &observer,
            cancel_token: cancel_token.clone(),
        };
        let AttemptResult { result, usage, transcript } = self.tool_executor.run_attempt(attempt, permit).await;
        let result = result.map(|output| self.journal_format.convert_value(output));
        let convert_size_error = |error| {
            let message = format!("the step's output exceeds a size limit: {error}");
            (Failure::new(FailureCode::LimitExceeded, message), Retryability::Never)
        };
        let store_result = async {
            let result =
                match result.and_then(|output| output.measure_size().map(|_| output).map_err(convert_size_error)) {
                    Ok(output) => Ok(self.store_value_with_retry(output, &observer, &cancel_token).await?),
                    Err(failure) => Err(failure),
                };
            let transcript = match transcript {
                Some(text) => Some(self.store_value_with_retry(text.into(), &observer, &cancel_token).await?),
                None => None,
            };
            Some(SchedulerEvent::Attempted {
                task: start.task,
                attempt: start.attempt,
                result,
                spend: usage,
                transcript,
            })
        };
        store_result.await.unwrap_or(SchedulerEvent::Interrupted { task: start.task, attempt: start.attempt })
    }

    /// Stores `value`, and retries every second until `cancel_token` is cancelled. The attempt's effect has already
    /// happened, so a full disk must not turn the attempt into a failure.
    async fn store_value_with_retry(
        &self,
        value: Value,
        observer: &AttemptObserver<impl Write + Send, impl Fn(AttemptProgress) + Send + Sync>,
        cancel_token: &CancellationToken,
    ) -> Option<StoredValue> {
        loop {
            match self.blob_store.spill_to_blobs(&value).await {
                Ok(value) => return Some(StoredValue(value)),
                Err(error) => {
                    observer.write_log(LogStream::Progress, &format!("cannot store the result, retrying: {error}\n"));
                    (observer.on_progress)(AttemptProgress::StorageError(format!("cannot store a result: {error}")));
                }
            }
            cancel_token.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await?;
        }
    }
}
