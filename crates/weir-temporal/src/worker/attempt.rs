//! Executes one attempt on a worker: fetches its inputs, runs it, and uploads its result and log to the store.

use std::{
    collections::VecDeque,
    io,
    ops::ControlFlow,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use weir_engine::{
    EngineError, Result,
    backend::{AttemptControl, AttemptProgress, build_failure_event},
};
use weir_machine::{SchedulerEvent, StartAttempt};
use weir_spec::{FailureCode, StoredValue, budget::Usage};
use weir_tools::{ResourcePermit, ToolExecutor};

use super::{
    phase_reporter::PhaseReporter,
    prerequisites::find_missing_prerequisite,
    run_directories::{RunDirectory, RunDirectoryCache},
    watchdog::ConnectionWatchdog,
};
use crate::{
    cached_run::build_unbegun_event,
    connection::{TemporalConnection, UpdateOutcome},
    protocol::{AttemptActivityInput, AttemptId, PayloadRef, UpdateMessage, UpdateRequest},
    run_manifest::RunManifest,
    store::ClusterStore,
    virtual_paths,
};

const STORE_RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// An attempt reports that it has begun after this fraction of `max_time`, or else with its result.
const BEGIN_REPORT_DELAY_DIVISOR: u64 = 20;
const LOG_FLUSH_INTERVAL: Duration = Duration::from_secs(2);
/// Maximum time for which the upload of an attempt's last log chunk delays its result.
const LOG_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// The same for each earlier chunk. It is longer, because a timeout discards the rest of a failed attempt's output.
const LOG_BACKLOG_TIMEOUT: Duration = Duration::from_secs(15);
const LOG_CHUNK_BYTES: usize = 1 << 20;

pub(super) struct AttemptExecutor {
    pub(super) store: Arc<ClusterStore>,
    pub(super) connection: TemporalConnection,
    pub(super) run_directories: RunDirectoryCache,
    pub(super) tool_executor: Arc<ToolExecutor>,
    /// Cancelled when the worker begins to shut down.
    pub(super) shutdown_token: CancellationToken,
    pub(super) watchdog: ConnectionWatchdog,
    pub(super) log_warning: fn(&EngineError),
}

struct PreparedAttempt {
    directory: Arc<RunDirectory>,
    start: StartAttempt,
    permit: ResourcePermit,
    max_time_ms: Option<u64>,
}

/// The chunks of an attempt's log that are not yet uploaded to the store. Each `write` must be complete lines.
#[derive(Default)]
struct LogBuffer(Mutex<VecDeque<Vec<u8>>>);

impl io::Write for &LogBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut chunks = self.0.lock();
        match chunks.back_mut().filter(|chunk| chunk.len() < LOG_CHUNK_BYTES) {
            Some(chunk) => chunk.extend_from_slice(bytes),
            None => chunks.push_back(bytes.into()),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AttemptExecutor {
    /// Returns the payload of `WorkflowEvent::Reported`. After an error, the attempt's outcome is unknown.
    pub(super) async fn execute_attempt(
        &self,
        run_id: &str,
        task_token: &[u8],
        input: AttemptActivityInput,
        cancelled: impl Future<Output = ()>,
    ) -> Result<PayloadRef> {
        let cancel_token = self.watchdog.create_child_token();
        let mut attempt = pin!(async {
            let mut phase_reporter = PhaseReporter::new(&self.connection, run_id, task_token, &input);
            let preparation = self.prepare_attempt(run_id, &input, &cancel_token);
            let events = match phase_reporter.await_preparation(preparation).await? {
                ControlFlow::Break(event) => vec![event],
                ControlFlow::Continue(prepared) => match phase_reporter.confirm_begin().await {
                    Ok(()) => self.run_attempt(run_id, input.id, prepared, &cancel_token).await.into(),
                    Err(error) => vec![build_unbegun_event(input.id, input.can_withdraw, &error.to_string())],
                },
            };
            let encode_result = async || match &events[..] {
                [.., result] if !input.can_withdraw => self.store.encode_payload(result).await,
                _ => self.store.encode_payload(&events).await,
            };
            self.retry_while_unavailable(&cancel_token, encode_result).await
        });
        tokio::select! {
            result = &mut attempt => return result,
            () = cancelled => cancel_token.cancel(),
        }
        attempt.await
    }

    pub(super) fn remove_run_directory(&self, run_id: &str) {
        self.run_directories.remove_directory(run_id);
    }

    /// Retries `request` while it returns `EngineError::Unavailable`, until `cancel_token` is cancelled.
    async fn retry_while_unavailable<T, F>(
        &self,
        cancel_token: &CancellationToken,
        request: impl Fn() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            match request().await {
                Err(error @ EngineError::Unavailable(_)) => {
                    (self.log_warning)(&error);
                    cancel_token.run_until_cancelled(tokio::time::sleep(STORE_RETRY_INTERVAL)).await.ok_or(error)?;
                }
                other => return other,
            }
        }
    }

    /// Fetches the attempt's files and acquires its permit, or breaks with the result of an attempt that cannot begin.
    async fn prepare_attempt(
        &self,
        run_id: &str,
        input: &AttemptActivityInput,
        cancel_token: &CancellationToken,
    ) -> Result<ControlFlow<SchedulerEvent, PreparedAttempt>> {
        let withdraw = |reason: &str| Ok(ControlFlow::Break(build_unbegun_event(input.id, input.can_withdraw, reason)));
        let prepare = async {
            let decode_starts = || self.store.decode_payload::<Vec<StartAttempt>>(&input.starts);
            let starts = self.retry_while_unavailable(cancel_token, decode_starts).await?;
            let start = starts.into_iter().find(|start| start.task == input.id.task).ok_or_else(|| {
                EngineError::Corrupt(format!("an attempt of the run `{run_id}` has no start command in its batch"))
            })?;
            let fetch_inputs = || self.fetch_inputs(&input.manifest, &start);
            let prepared = self.retry_while_unavailable(cancel_token, fetch_inputs).await;
            Ok::<_, EngineError>((start, prepared))
        };
        let (directory, start, max_time_ms) = match prepare.await {
            _ if cancel_token.is_cancelled() => return withdraw("it was stopped on its worker"),
            Ok((_, Ok(prepared))) => prepared,
            Ok((start, Err(error))) => {
                return Ok(ControlFlow::Break(build_failure_event(&start, FailureCode::Io, error.to_string())));
            }
            Err(error) => return Err(error),
        };
        let step = directory.get_step(&start);
        let context = &directory.attempt_runner.context;
        if input.can_withdraw
            && let Some(reason) = find_missing_prerequisite(&self.tool_executor, context, step, &start)
        {
            let error = EngineError::MissingPrerequisite { run: run_id.into(), reason: reason.clone() };
            (self.log_warning)(&error);
            return withdraw(&format!("on its worker, {reason}"));
        }
        let permit = tokio::select! {
            biased;
            () = cancel_token.cancelled() => return withdraw("it was stopped on its worker"),
            () = self.shutdown_token.cancelled(), if input.can_withdraw => return withdraw("its worker was shutting down"),
            permit = self.tool_executor.resource_limiter().acquire(step) => permit,
        };
        Ok(ControlFlow::Continue(PreparedAttempt { directory, start, permit, max_time_ms }))
    }

    /// Returns the attempt's `Began` event, and its result.
    async fn run_attempt(
        &self,
        run_id: &str,
        id: AttemptId,
        PreparedAttempt { directory, start, permit, max_time_ms }: PreparedAttempt,
        cancel_token: &CancellationToken,
    ) -> [SchedulerEvent; 2] {
        let began_at = Instant::now();
        let build_begin_event = || SchedulerEvent::Began {
            task: id.task,
            attempt: id.attempt,
            elapsed_ms: began_at.elapsed().as_millis() as u64,
        };
        let log_buffer = LogBuffer::default();
        let completion_token = CancellationToken::new();
        let (usage_sender, usage_receiver) = watch::channel(Usage::default());
        let attempt = async {
            let send_usage = |progress| {
                if let AttemptProgress::Usage(so_far) = progress {
                    usage_sender.send_replace(so_far);
                }
            };
            let control = AttemptControl { cancel_token: cancel_token.clone(), permit: Some(permit) };
            let event = directory.attempt_runner.run_attempt(&start, control, &log_buffer, send_usage).await;
            completion_token.cancel();
            [build_begin_event(), event]
        };
        let begin_report = completion_token.run_until_cancelled(async {
            let Some(max_time_ms) = max_time_ms else { return };
            tokio::time::sleep(Duration::from_millis(max_time_ms / BEGIN_REPORT_DELAY_DIVISOR)).await;
            while !self.send_progress(run_id, &directory, build_begin_event).await {
                tokio::time::sleep(STORE_RETRY_INTERVAL).await;
            }
        });
        let usage_reports =
            completion_token.run_until_cancelled(self.report_usage(run_id, id, &directory, usage_receiver));
        tokio::join!(attempt, self.upload_log(run_id, &log_buffer, &completion_token), usage_reports, begin_report).0
    }

    /// Also returns the run's `max_time`, if the scheduler needs a report of the attempt's begin to enforce it.
    async fn fetch_inputs(
        &self,
        manifest_payload: &PayloadRef,
        start: &StartAttempt,
    ) -> Result<(Arc<RunDirectory>, StartAttempt, Option<u64>)> {
        let manifest: RunManifest = self.store.decode_payload(manifest_payload).await?;
        let directory = self.run_directories.get_or_create(&self.store, &manifest.admission).await?;
        let setup = &manifest.admission.setup;
        let max_time_ms = setup.budget.max_time.filter(|_| setup.records_begin);
        if directory.get_step(start).traits().uses_files {
            directory.restore_assets().await?;
            directory.materialize_files(&self.store, &manifest).await?;
        }
        // The attempt rejects an oversized input without loading it.
        if start.input.measure_size().is_err() {
            return Ok((directory, start.clone(), max_time_ms));
        }
        let input = virtual_paths::resolve_virtual_paths(
            &self.store.blobs.resolve_blobs(&start.input).await?,
            &manifest.admission,
            &directory.attempt_runner,
        );
        Ok((directory, StartAttempt { input: StoredValue(input), ..start.clone() }, max_time_ms))
    }

    /// Uploads `log_buffer` periodically until `completion_token` is cancelled. An upload error does not fail the step.
    async fn upload_log(&self, run_id: &str, log_buffer: &LogBuffer, completion_token: &CancellationToken) {
        loop {
            let is_last = completion_token.run_until_cancelled(tokio::time::sleep(LOG_FLUSH_INTERVAL)).await.is_none();
            let chunk_count = log_buffer.0.lock().len();
            for remaining_count in (0..chunk_count).rev() {
                let Some(chunk) = log_buffer.0.lock().pop_front() else { break };
                let is_backlogged = || !log_buffer.0.lock().is_empty();
                let flush_timeout = completion_token.cancelled().then(|()| {
                    tokio::time::sleep(if is_backlogged() { LOG_BACKLOG_TIMEOUT } else { LOG_FLUSH_TIMEOUT })
                });
                let result = tokio::select! {
                    result = self.store.append_log(run_id, chunk.clone()) => result,
                    () = flush_timeout => return,
                };
                if result.is_err() {
                    log_buffer.0.lock().push_front(chunk);
                    break;
                }
                if remaining_count > 0 {
                    // Chunks are ordered by their timestamps, which are in milliseconds.
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            }
            if is_last {
                return;
            }
        }
    }

    /// Sends usage updates, so that the run's budget can stop an agent between turns. Errors are ignored, because the
    /// attempt's result contains the total usage.
    async fn report_usage(
        &self,
        run_id: &str,
        id: AttemptId,
        directory: &RunDirectory,
        mut usage_receiver: watch::Receiver<Usage>,
    ) {
        while usage_receiver.changed().await.is_ok() {
            let build_event = || SchedulerEvent::Spending {
                task: id.task,
                attempt: id.attempt,
                so_far: *usage_receiver.borrow_and_update(),
            };
            self.send_progress(run_id, directory, build_event).await;
        }
    }

    /// Returns whether the run received the event, which is built only when no other report of the run is in flight.
    async fn send_progress(
        &self,
        run_id: &str,
        directory: &RunDirectory,
        build_event: impl FnOnce() -> SchedulerEvent,
    ) -> bool {
        let _report_guard = directory.progress_report_lock.lock().await;
        let Ok(message) = self.store.encode_payload(&UpdateMessage::Progress(build_event())).await else {
            return false;
        };
        let request = UpdateRequest { message, is_progress: true, result_if_finished: None };
        matches!(self.connection.send_update(run_id, request).await, Ok(UpdateOutcome::Accepted))
    }
}
