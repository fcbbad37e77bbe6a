//! Drives one run: ticks the scheduler, commits the records, then executes the commands.
//!
//! Invariant: only a `js` step, which has no effect, may start before the records that lead to it are committed.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use foldhash::HashMap;
use tokio::{
    sync::oneshot,
    task::{self, JoinError, JoinSet},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use weir_engine::{
    EngineError, Result, RunStatus,
    backend::{
        AttemptControl, AttemptProgress, AttemptRunner, JournalBatch, PreparedProgram, SchedulerTick, StopSource,
        build_failure_event, has_unknown_outcome,
    },
    now_ms,
};
use weir_machine::{
    JournalEntry, JournalRecord, RunSignal, Scheduler, SchedulerCommand, SchedulerEvent, StartAttempt, TaskId,
};
use weir_spec::{FailureCode, Text, prerequisite::Prerequisite, program::Step};
use weir_tools::McpRunGuard;

use crate::{
    active_runs::{DriverInbox, DriverMessage, StatusPublisher},
    attempt_permits::AttemptPermits,
    id::RunNumber,
    inner::EngineInner,
    log_file::LogFile,
    queries::{NO_WAKE_TIME, RunCommit},
    run_files::RunFiles,
    signal_queries,
};

/// A suspended run with more journal entries than this stays in memory for `IDLE_EVICTION_DELAY`, because reloading the
/// journal for each of many answers would take quadratic time.
const EAGER_EVICTION_MAX_ENTRIES: u64 = 500;
const IDLE_EVICTION_DELAY: Duration = Duration::from_secs(10);

/// Bounds each sleep, because timers follow the wall clock, which may jump.
pub(crate) const MAX_SLEEP_DURATION: Duration = Duration::from_secs(10);

const COMMIT_RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// How long a commit waits for another process's write lock before watchers see an error, on which `weir run` exits.
const LOCK_ERROR_DELAY: Duration = Duration::from_secs(60);

/// Window in which `js` steps may share a commit. It bounds the work that is repeated after a crash.
const COMMIT_BATCH_WINDOW_MS: u64 = 10;

/// A run whose next timer is due within this time stays in memory.
const MIN_SUSPEND_MS: u64 = 5_000;

/// Returns the time until which the run can be evicted from memory, unless a signal arrives, or `None` if it is active.
pub(crate) fn compute_suspended_until_ms(scheduler: &Scheduler) -> Option<i64> {
    match scheduler.compute_next_wake_ms() {
        _ if scheduler.has_running_attempts() || scheduler.has_work() || scheduler.is_waiting_for_permit() => None,
        None => Some(NO_WAKE_TIME),
        Some(wake_at_ms) => (wake_at_ms > now_ms() + MIN_SUSPEND_MS).then_some(wake_at_ms as i64),
    }
}

pub(crate) struct RunDriver {
    engine: Arc<EngineInner>,
    run_number: RunNumber,
    prepared_program: Arc<PreparedProgram>,
    scheduler: Scheduler,
    /// The status as of the last commit.
    status: RunStatus,
    publisher: StatusPublisher,
    attempt_runner: Option<Arc<AttemptRunner>>,
    /// Set with `attempt_runner`, if the program calls an MCP tool.
    mcp_guard: Option<McpRunGuard>,
    files: RunFiles,
    permits: AttemptPermits,
    attempt_tasks: JoinSet<SchedulerEvent>,
    running_attempts: HashMap<task::Id, Arc<StartAttempt>>,
    /// The running attempts that the scheduler has not cancelled.
    cancel_tokens: HashMap<TaskId, CancellationToken>,
    /// The error that prevents a completed attempt from storing its result.
    attempt_storage_error: Option<String>,
    /// Signal replies to send after the next commit.
    pending_replies: Vec<(oneshot::Sender<Result<()>>, Result<()>)>,
    signal_results: Vec<(i64, String)>,
    /// The records of ticks that did only pure work, to be committed with a later tick.
    deferred_commit: Option<(JournalBatch, Vec<JournalRecord>)>,
    /// Whether an impure attempt has completed since the last tick.
    has_impure_result: bool,
}

impl Drop for RunDriver {
    fn drop(&mut self) {
        if self.mcp_guard.is_some() {
            self.engine.tool_executor.close_mcp_sessions(self.status.id());
        }
        if self.engine.active_run_count.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.engine.blob_store.clear_cache();
        }
    }
}

impl RunDriver {
    pub(crate) fn new(
        engine: Arc<EngineInner>,
        run_number: RunNumber,
        prepared_program: Arc<PreparedProgram>,
        scheduler: Scheduler,
        permits: AttemptPermits,
        status: RunStatus,
        publisher: StatusPublisher,
    ) -> Self {
        engine.active_run_count.fetch_add(1, Ordering::Relaxed);
        Self {
            engine,
            run_number,
            prepared_program,
            scheduler,
            status,
            publisher,
            attempt_runner: None,
            mcp_guard: None,
            files: RunFiles::default(),
            permits,
            attempt_tasks: JoinSet::new(),
            running_attempts: HashMap::default(),
            cancel_tokens: HashMap::default(),
            attempt_storage_error: None,
            pending_replies: Vec::new(),
            signal_results: Vec::new(),
            deferred_commit: None,
            has_impure_result: false,
        }
    }

    /// Applies the messages in `inbox` to a run that was just recovered from `records`, and fails if this process
    /// cannot execute the run after them. Commits nothing, so the run is unchanged for its next owner.
    pub(crate) async fn prepare_recovered_run(
        &mut self,
        records: &[JournalRecord],
        inbox: &mut DriverInbox,
    ) -> Result<()> {
        while let Ok(message) = inbox.try_recv() {
            self.handle_message(message).await?;
        }
        let prerequisites = if self.scheduler.is_aborted() {
            &self.prepared_program.program.collect_cleanup_prerequisites()
        } else {
            &self.prepared_program.prerequisites
        };
        self.engine.require_prerequisites(self.status.id(), &self.status.admission, prerequisites)?;
        self.files.write_output_files(&self.engine, self.status.id(), records).await;
        Ok(())
    }

    /// Returns when the run has finished or is suspended, or the engine is shutting down.
    pub(crate) async fn run_until_inactive(&mut self, inbox: &mut DriverInbox) -> Result<()> {
        loop {
            while let Ok(message) = inbox.try_recv() {
                self.handle_message(message).await?;
            }
            while let Some(join_result) = self.attempt_tasks.try_join_next_with_id() {
                self.handle_attempt_result(join_result);
            }
            while let Some(event) = self.permits.try_take_grant() {
                self.scheduler.handle_event(now_ms(), event);
            }
            let is_draining = self.engine.drain_token.is_cancelled();
            if is_draining {
                self.permits.close();
            }
            // While attempts drain, the scheduler must still cancel them for a signal, a timeout or a budget.
            let should_advance = !self.engine.stop_token.is_cancelled();
            self.run_tick(should_advance).await?;
            if !self.scheduler.has_work() {
                self.permits.release_unused_permits();
            }
            if self.scheduler.is_finished() || (is_draining && self.attempt_tasks.is_empty()) {
                return Ok(());
            }
            if self.scheduler.has_work() && should_advance {
                task::yield_now().await;
            } else if !self.wait_for_event(inbox, is_draining).await? {
                return Ok(());
            }
        }
    }

    /// Returns false if the run can be evicted from memory.
    async fn wait_for_event(&mut self, inbox: &mut DriverInbox, is_draining: bool) -> Result<bool> {
        let suspended_until_ms = compute_suspended_until_ms(&self.scheduler);
        let sleep_duration = match (suspended_until_ms, self.scheduler.compute_next_wake_ms()) {
            (Some(wake_at_ms), _) if self.status.sequence > EAGER_EVICTION_MAX_ENTRIES => {
                IDLE_EVICTION_DELAY.min(Duration::from_millis((wake_at_ms as u64).saturating_sub(now_ms())))
            }
            (Some(_), _) => return Ok(!self.try_suspend_run(suspended_until_ms)),
            (None, Some(wake_at_ms)) if !self.engine.stop_token.is_cancelled() => {
                Duration::from_millis(wake_at_ms.saturating_sub(now_ms())).min(MAX_SLEEP_DURATION)
            }
            (None, _) => MAX_SLEEP_DURATION,
        };
        let sleep_duration = if self.deferred_commit.is_some() {
            sleep_duration.min(Duration::from_millis(COMMIT_BATCH_WINDOW_MS))
        } else {
            sleep_duration
        };
        let engine = self.engine.clone();
        tokio::select! {
            biased;
            Some(join_result) = self.attempt_tasks.join_next_with_id() => self.handle_attempt_result(join_result),
            Some(event) = self.permits.wait_for_grant() => self.scheduler.handle_event(now_ms(), event),
            Some(message) = inbox.recv() => self.handle_message(message).await?,
            () = engine.drain_token.cancelled(), if !is_draining => {}
            () = tokio::time::sleep(sleep_duration) => return Ok(!self.try_suspend_run(suspended_until_ms)),
        }
        Ok(true)
    }

    /// Returns whether the run is suspended. If it also has a wake time, sets the timer that reloads it.
    fn try_suspend_run(&self, suspended_until_ms: Option<i64>) -> bool {
        if let Some(wake_at_ms) = suspended_until_ms.filter(|wake_at_ms| *wake_at_ms != NO_WAKE_TIME) {
            self.engine.set_timer(wake_at_ms as u64, self.run_number);
        }
        suspended_until_ms.is_some()
    }

    async fn handle_message(&mut self, message: DriverMessage) -> Result<()> {
        match message {
            DriverMessage::Event(event) => self.scheduler.handle_event(now_ms(), *event),
            DriverMessage::Signal { signal, key, reply_sender, .. } => {
                let signal_result = self.scheduler.handle_signal(now_ms(), signal, key).map_err(EngineError::from);
                self.pending_replies.push((reply_sender, signal_result));
            }
            DriverMessage::StorageError(message) => self.attempt_storage_error = Some(message),
            DriverMessage::Wake => {
                let run_number = self.run_number;
                for (signal_id, signal_json) in self
                    .engine
                    .database
                    .execute_read(move |db| Ok(signal_queries::list_pending_signals(db, run_number)?))
                    .await?
                {
                    if self.signal_results.iter().all(|(handled_id, _)| *handled_id != signal_id)
                        && let Ok((signal, key)) = serde_json::from_str::<(RunSignal, Option<Text>)>(&signal_json)
                    {
                        let signal_result = self.scheduler.handle_signal(now_ms(), signal, key);
                        self.signal_results.push((signal_id, serde_json::to_string(&signal_result)?));
                    }
                }
            }
        }
        Ok(())
    }

    fn handle_attempt_result(&mut self, join_result: std::result::Result<(task::Id, SchedulerEvent), JoinError>) {
        let Some(start) = self.running_attempts.remove(&join_result.as_ref().map_or_else(JoinError::id, |(id, _)| *id))
        else {
            return;
        };
        let was_cancelled = self.cancel_tokens.remove(&start.task).is_none();
        let stop_source = if was_cancelled { StopSource::Scheduler } else { StopSource::Driver };
        self.attempt_storage_error = None;
        self.has_impure_result |= !self.is_pure_attempt(&start);
        match join_result {
            // The process is shutting down, and the run's next owner records the interruption.
            Ok((_, event)) if has_unknown_outcome(&event, stop_source) => {}
            Ok((_, event)) => self.scheduler.handle_event(now_ms(), event),
            Err(error) => self.scheduler.handle_event(
                now_ms(),
                build_failure_event(&start, FailureCode::Io, format!("internal error in Weir: {error}")),
            ),
        }
    }

    async fn run_tick(&mut self, should_advance: bool) -> Result<()> {
        let (batch, mut records) = self
            .deferred_commit
            .take()
            .unwrap_or_else(|| (JournalBatch::new(self.status.sequence, self.status.journal_digest), Vec::new()));
        let tick = SchedulerTick::advance_scheduler(
            &mut self.scheduler,
            batch,
            &self.prepared_program.program,
            &self.engine.blob_store,
            &mut self.permits,
            should_advance,
            now_ms,
        )
        .await?;
        let is_recent = records.first().is_none_or(|first| now_ms().abs_diff(first.at) < COMMIT_BATCH_WINDOW_MS);
        let had_impure_result = std::mem::take(&mut self.has_impure_result);
        let should_defer_commit = !had_impure_result && is_recent && self.can_defer_commit(&tick);
        let SchedulerTick { batch, records: new_records, commands } = tick;
        if records.is_empty() {
            records = new_records
        } else {
            records.extend(new_records)
        }
        if should_defer_commit {
            self.deferred_commit = Some((batch, records));
            self.execute_commands(commands, &Ok(()));
            return Ok(());
        }
        self.status.apply_records(&records, batch.hash);
        if !records.is_empty() || !self.signal_results.is_empty() {
            self.commit_batch(batch).await?;
        }
        self.run_post_commit_actions(&records, commands).await;
        Ok(())
    }

    fn get_step(&self, start: &StartAttempt) -> &Step {
        &self.prepared_program.program.flows[start.flow as usize].steps[start.slot as usize]
    }

    fn is_pure_attempt(&self, start: &StartAttempt) -> bool {
        self.get_step(start).has_pure_attempts()
    }

    /// Whether `tick` starts only pure attempts, and has no result that a client or another process is waiting for.
    fn can_defer_commit(&self, tick: &SchedulerTick) -> bool {
        let is_deferrable = |record: &JournalRecord| {
            matches!(
                record.entry,
                JournalEntry::Expanded { .. }
                    | JournalEntry::Started { .. }
                    | JournalEntry::Succeeded { .. }
                    | JournalEntry::Skipped { .. }
            )
        };
        !tick.commands.is_empty()
            && tick
                .commands
                .iter()
                .all(|command| matches!(command, SchedulerCommand::StartAttempt(start) if self.is_pure_attempt(start)))
            && tick.records.iter().all(is_deferrable)
            && self.pending_replies.is_empty()
            && self.signal_results.is_empty()
    }

    /// Commits `batch`. A failed write is retried until shutdown, because the recorded effects have already happened.
    async fn commit_batch(&mut self, batch: JournalBatch) -> Result<()> {
        let commit = Arc::new(RunCommit {
            run_number: self.run_number,
            owner_id: self.engine.registration.owner_id.clone(),
            batch,
            timestamp_ms: self.status.updated_at_ms,
            state: self.status.state,
            suspended_until_ms: compute_suspended_until_ms(&self.scheduler),
            signal_results: std::mem::take(&mut self.signal_results),
        });
        let started_at = Instant::now();
        loop {
            let commit = commit.clone();
            match self.engine.database.execute_write(move |db| commit.update_run(db)).await {
                Ok(Some(granted_owners)) => {
                    self.engine.wake_owners(&granted_owners);
                    return Ok(());
                }
                Ok(None) => return Err(EngineError::Storage("another process has claimed the run".into())),
                Err(error) => {
                    if !matches!(error, EngineError::Unavailable(_)) || started_at.elapsed() > LOCK_ERROR_DELAY {
                        self.publish_error(&error);
                    }
                    self.engine
                        .stop_token
                        .run_until_cancelled(tokio::time::sleep(COMMIT_RETRY_INTERVAL))
                        .await
                        .ok_or(error)?;
                }
            }
        }
    }

    /// Writes the output files of the committed `records`, executes `commands`, notifies watchers, and sends replies.
    pub(crate) async fn run_post_commit_actions(&mut self, records: &[JournalRecord], commands: Vec<SchedulerCommand>) {
        self.files.write_output_files(&self.engine, self.status.id(), records).await;
        let uses_files = commands.iter().any(
            |command| matches!(command, SchedulerCommand::StartAttempt(start) if self.get_step(start).traits().uses_files),
        );
        let files_result = if uses_files {
            self.files.prepare_files(&self.engine, &self.status.admission, &self.prepared_program).await
        } else {
            Ok(())
        };
        self.execute_commands(commands, &files_result);
        if self.status.state.is_terminal() && !records.is_empty() {
            self.engine.completion_notifier.notify_completion(&self.status);
        }
        let is_idle = self.scheduler.is_idle();
        self.publisher.send_if_modified(|published_status| {
            let is_modified = published_status.sequence < self.status.sequence
                || published_status.is_idle != is_idle
                || published_status.storage_error != self.attempt_storage_error;
            if is_modified {
                let published_status = Arc::make_mut(published_status);
                let published_sequence = published_status.sequence;
                for record in records.iter().filter(|record| record.sequence > published_sequence) {
                    published_status.apply_record(record);
                }
                published_status.journal_digest = self.status.journal_digest;
                published_status.is_idle = is_idle;
                published_status.storage_error = self.attempt_storage_error.clone();
            }
            is_modified
        });
        for (reply_sender, signal_result) in self.pending_replies.drain(..) {
            let _ = reply_sender.send(signal_result);
        }
    }

    /// If `files_result` is an error, it fails each attempt that needs the run's files.
    fn execute_commands(&mut self, commands: Vec<SchedulerCommand>, files_result: &Result<()>) {
        for command in commands {
            match command {
                SchedulerCommand::StartAttempt(start) => self.spawn_attempt(start.into(), files_result),
                SchedulerCommand::CancelAttempt(task) if let Some(token) = self.cancel_tokens.remove(&task) => {
                    token.cancel()
                }
                SchedulerCommand::CancelAttempt(_) | SchedulerCommand::Evaluate(_) => {}
            }
        }
    }

    fn spawn_attempt(&mut self, start: Arc<StartAttempt>, files_result: &Result<()>) {
        let attempt_runner = self.get_or_create_attempt_runner();
        let files_error = files_result.clone().err().filter(|_| self.get_step(&start).traits().uses_files);
        let cancel_token = self.engine.stop_token.child_token();
        self.cancel_tokens.insert(start.task, cancel_token.clone());
        let control = AttemptControl { cancel_token, permit: self.permits.take_permit(start.task) };
        let engine = self.engine.clone();
        let run_number = self.run_number;
        let shared_start = start.clone();
        let attempt = async move {
            let report_progress = |progress| {
                let message = match progress {
                    AttemptProgress::Usage(so_far) => DriverMessage::Event(
                        SchedulerEvent::Spending { task: start.task, attempt: start.attempt, so_far }.into(),
                    ),
                    AttemptProgress::StorageError(message) => DriverMessage::StorageError(message),
                };
                if let Some(sender) = engine.active_runs.get_driver_sender(run_number) {
                    let _ = sender.send(message);
                }
            };
            let log = LogFile::new(engine.state_directory.log_path(&attempt_runner.context.run_id));
            match files_error {
                None => attempt_runner.run_attempt(&start, control, log, report_progress).await,
                Some(error) => build_failure_event(&start, FailureCode::Io, error.to_string()),
            }
        };
        self.running_attempts.insert(self.attempt_tasks.spawn(attempt).id(), shared_start);
    }

    fn get_or_create_attempt_runner(&mut self) -> Arc<AttemptRunner> {
        let create_runner = || {
            let mut prerequisites = self.prepared_program.prerequisites.keys();
            if prerequisites.any(|prerequisite| matches!(prerequisite, Prerequisite::McpServer(_))) {
                self.mcp_guard = Some(self.engine.tool_executor.guard_mcp_sessions(self.status.id()));
            }
            Arc::new(AttemptRunner::new(
                &self.status.admission,
                &self.engine.state_directory,
                self.prepared_program.clone(),
                self.engine.tool_executor.clone(),
                self.engine.blob_store.clone(),
            ))
        };
        self.attempt_runner.get_or_insert_with(create_runner).clone()
    }

    /// Reports `error`, which prevents this process from continuing the run, to watchers and signal senders.
    pub(crate) fn abort_with_error(&mut self, error: &EngineError) {
        self.publish_error(error);
        self.reject_signals(error);
    }

    fn publish_error(&self, error: &EngineError) {
        self.publisher.send_modify(|status| Arc::make_mut(status).storage_error = Some(error.to_string()));
    }

    pub(crate) fn reject_signals(&mut self, error: &EngineError) {
        for (reply_sender, _) in self.pending_replies.drain(..) {
            let _ = reply_sender.send(Err(error.clone()));
        }
    }
}
