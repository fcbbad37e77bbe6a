//! Handles external inputs: attempt results, timers and signals.

use weir_spec::{
    Failure, FailureCode, StoredValue, TerminalReason, Text, Value, budget::Usage, contract::ModelUsage, duration,
    failure::Retryability, step_path::encode_api_id,
};

use crate::{
    budget::compute_usage_delta,
    journal::{Inheritance, JournalEntry, OutputFileKind},
    permit::PermitSource,
    protocol::{RunSignal, SchedulerEvent, SignalError, TaskId},
    schedule::BlockReason,
    scheduler::Scheduler,
    state::{TaskState, WorkItem},
    wait::{WaitAnswer, WaitKind},
};

/// Bounds one call of `advance`, so that a driver can commit and receive signals during a long series of pure steps.
const MAX_WORK_ITEMS_PER_ADVANCE: usize = 4_096;

/// Maximum `Retry-After` delay to honor when neither the step's `timeout` nor the run's `max_time` is set.
const DEFAULT_MAX_RETRY_AFTER_MS: u64 = 600_000;

const WITHDRAWAL_BASE_DELAY_MS: u64 = 50;
const MAX_WITHDRAWAL_DELAY_MS: u64 = 60_000;

impl Scheduler {
    /// Processes the work that is ready at `now_ms`. Call after every event or signal, and again while
    /// [`Scheduler::has_work`] returns true.
    pub fn advance(&mut self, now_ms: u64, permits: &mut dyn PermitSource) {
        self.state.now_ms = now_ms;
        if self.state.is_finished {
            return;
        }
        if self.has_running_attempts()
            && let Some(failure) = self.state.budget_tracker.check_time_limit(&self.state.config.budget, now_ms)
        {
            self.abort_run(failure);
        }
        while let Some(&(wake_at_ms, task)) = self.state.timers.first()
            && wake_at_ms <= now_ms
        {
            self.fire_timer(task);
        }
        let program = self.program.clone();
        for _ in 0..MAX_WORK_ITEMS_PER_ADVANCE {
            let Some(work_item) = self.has_work().then(|| self.state.work_queue.pop_front()).flatten() else { break };
            match self.process_work_item(&program, permits, work_item) {
                Err(BlockReason::Evaluation) => return self.state.work_queue.push_front(work_item),
                Err(BlockReason::Budget) => self.state.budget_blocked.push_back(work_item),
                Ok(()) | Err(BlockReason::Permit) => {}
            }
            self.state.evaluation_results.clear();
        }
    }

    pub fn handle_event(&mut self, now_ms: u64, event: SchedulerEvent) {
        self.state.now_ms = now_ms;
        match event {
            SchedulerEvent::Inherit(Inheritance { results, keys }) => {
                for result in results {
                    self.record_entry(None, JournalEntry::Inherited(result.into()));
                }
                for key in keys {
                    self.record_entry(None, JournalEntry::KeyInherited(key));
                }
            }
            SchedulerEvent::PermitAvailable(task) => self.state.requeue_permit_requests(task..=task),
            SchedulerEvent::Evaluated(result) => {
                if let Some(key) = self.state.pending_evaluation.take() {
                    self.state.evaluation_results.push((key, result));
                }
            }
            // An event for an attempt that is not running is stale or a duplicate.
            SchedulerEvent::Attempted { task, attempt, .. }
            | SchedulerEvent::Began { task, attempt, .. }
            | SchedulerEvent::Spending { task, attempt, .. }
            | SchedulerEvent::Interrupted { task, attempt }
            | SchedulerEvent::Withdrawn { task, attempt, .. }
                if !self.is_attempt_running(task, attempt) => {}
            SchedulerEvent::Began { task, elapsed_ms, .. } => {
                if self.state.config.records_begin {
                    self.record_entry(task, JournalEntry::Began { step: self.format_task_path(task), elapsed_ms });
                }
            }
            SchedulerEvent::Interrupted { task, .. } => {
                self.record_entry(task, JournalEntry::Interrupted { step: self.format_task_path(task) })
            }
            SchedulerEvent::Withdrawn { task, attempt, reason } => self.withdraw_attempt(task, attempt, reason),
            SchedulerEvent::Spending { task, so_far, .. } => {
                self.record_usage(task, so_far);
                self.enforce_usage_limit();
            }
            SchedulerEvent::Attempted { task, attempt, result, spend, transcript } => {
                self.record_usage(task, spend);
                let step = self.format_task_path(task);
                if let Some(content) = transcript {
                    self.record_entry(
                        task,
                        JournalEntry::Kept {
                            step: step.clone(),
                            kind: OutputFileKind::Transcript,
                            name: encode_api_id(&format!("{step}.{attempt}")),
                            content,
                        },
                    );
                }
                match result {
                    Ok(output) => self.record_success(task, step, output, false),
                    Err((failure, retryability)) => self.handle_attempt_failure(task, failure, retryability),
                }
                self.enforce_usage_limit();
            }
        }
    }

    /// Consumes no retry, and needs no approval. The delay grows slowly, because the next attempt may reach a process
    /// that can execute it.
    fn withdraw_attempt(&mut self, task: TaskId, attempt: u32, reason: Text) {
        let delay_ms = WITHDRAWAL_BASE_DELAY_MS.saturating_mul(u64::from(attempt).pow(2)).min(MAX_WITHDRAWAL_DELAY_MS);
        let until = self.state.now_ms + delay_ms;
        self.record_entry(task, JournalEntry::Withdrawn { step: self.format_task_path(task), reason, until });
        let frame = self.state.get_frame(task.frame);
        // The frame may have been drained while the task was still running.
        if frame.is_failing
            && !self.get_step(&self.program, task).always
            && let Some(failure) =
                frame.abort_reason.as_ref().or(self.state.tasks[&task].last_failure.as_deref()).cloned()
        {
            self.record_failure(task, failure);
        }
    }

    pub(crate) fn interrupt_running_attempts(&mut self, now_ms: u64) {
        let running = self.state.tasks.iter().filter(|(_, task)| matches!(task.state, TaskState::Running { .. }));
        let events: Vec<_> =
            running.map(|(id, task)| SchedulerEvent::Interrupted { task: *id, attempt: task.attempt_count }).collect();
        for event in events {
            self.handle_event(now_ms, event);
        }
    }

    /// Applies `signal`, at most once for each idempotency `key`.
    pub fn handle_signal(&mut self, now_ms: u64, signal: RunSignal, key: Option<Text>) -> Result<(), SignalError> {
        self.state.now_ms = now_ms;
        if let Some(previous_digest) = key.as_ref().and_then(|key| self.state.signal_digests.get(key)) {
            return if *previous_digest == signal.compute_digest() { Ok(()) } else { Err(SignalError::KeyConflict) };
        }
        if self.state.is_finished {
            return signal.check_for_finished_run();
        }
        let key_entry = key.map(|key| JournalEntry::Commanded { key, signal: signal.compute_digest() });
        match signal {
            RunSignal::Answer { wait, by, answer } => self.answer_wait(wait, by, &answer)?,
            RunSignal::Cancel { by } => {
                self.abort_run(Failure::new(FailureCode::Canceled, format!("cancelled by {by}")))
            }
            RunSignal::Proceed if self.state.config.queued => self.record_entry(None, JournalEntry::Released),
            RunSignal::Proceed | RunSignal::Resume => {}
        }
        if let Some(entry) = key_entry {
            self.record_entry(None, entry);
        }
        Ok(())
    }

    fn answer_wait(&mut self, wait_id: Text, by: Text, answer: &WaitAnswer) -> Result<(), SignalError> {
        let open_wait = self.state.waits.get(&wait_id).and_then(|task| {
            if let TaskState::Waiting(wait) = &self.state.tasks[task].state { Some((*task, wait)) } else { None }
        });
        // A wait is closed after its deadline, even if no process owned the run to fire the timer.
        let (task, wait) = open_wait
            .filter(|(_, wait)| wait.deadline.is_none_or(|deadline| self.state.now_ms < deadline))
            .ok_or_else(|| SignalError::NoSuchWait(wait_id.clone()))?;
        let kind = wait.kind;
        let step = wait.step.clone();
        let answer = wait.validate_answer(answer).map_err(SignalError::BadAnswer)?;
        self.record_entry(task, JournalEntry::Answered { step: step.clone(), wait: wait_id, by: by.clone() });
        match (kind, answer) {
            (WaitKind::OutcomeUnknown, WaitAnswer::Yes { .. }) => {}
            (WaitKind::OutcomeUnknown, _) => self.record_failure(
                task,
                Failure::new(
                    FailureCode::OutcomeUnknown,
                    format!("the attempt was interrupted, and {by} declined to repeat it"),
                ),
            ),
            (_, WaitAnswer::Yes { note }) => self.record_success(
                task,
                step,
                StoredValue(Value::object([("by", by.into()), ("note", note.into())])),
                false,
            ),
            (_, WaitAnswer::Values(values)) => {
                let values = self.state.config.journal_format.convert_value(values);
                self.record_success(task, step, StoredValue(values), false)
            }
            (_, WaitAnswer::No { note }) => self.record_failure(
                task,
                Failure::new(
                    FailureCode::Rejected,
                    format!("rejected by {by}{}{note}", if note.is_empty() { "" } else { ": " }),
                ),
            ),
        }
        Ok(())
    }

    fn is_attempt_running(&self, task: TaskId, attempt: u32) -> bool {
        self.state
            .tasks
            .get(&task)
            .is_some_and(|task| task.attempt_count == attempt && matches!(task.state, TaskState::Running { .. }))
    }

    /// Records the part of the running attempt's `total_usage` that is not in the journal yet.
    fn record_usage(&mut self, task: TaskId, total_usage: Usage) {
        if let TaskState::Running { usage: recorded_usage, .. } = &self.state.tasks[&task].state
            && let spend = compute_usage_delta(&total_usage, recorded_usage)
            && !spend.is_zero()
        {
            self.record_entry(task, JournalEntry::Spent { step: self.format_task_path(task), spend });
        }
    }

    fn enforce_usage_limit(&mut self) {
        if let Some(failure) = self.state.budget_tracker.check_usage_limit(&self.state.config.budget) {
            self.abort_run(failure);
        }
    }

    fn abort_run(&mut self, failure: Failure) {
        if !self.is_aborted() {
            self.record_entry(None, JournalEntry::Halted { step: None, error: failure.into() });
        }
    }

    fn handle_attempt_failure(&mut self, task: TaskId, mut failure: Failure, retryability: Retryability) {
        if let Some(reason) =
            self.state.get_frame(task.frame).abort_reason.clone().filter(|_| failure.code == FailureCode::Canceled)
        {
            return self.record_failure(task, reason);
        }
        failure.terminal_reason =
            match (failure.terminal_reason, self.get_step(&self.program, task).traits().model_usage) {
                (TerminalReason::ExecutionFailed, Some(ModelUsage::SingleRequest)) => TerminalReason::ModelFailed,
                (TerminalReason::ExecutionFailed, Some(ModelUsage::Session)) => TerminalReason::AgentFailed,
                (reason, _) => reason,
            };
        self.retry_or_fail_task(task, failure, retryability);
    }

    pub(crate) fn retry_or_fail_task(&mut self, task: TaskId, mut failure: Failure, retryability: Retryability) {
        let step = self.get_step(&self.program, task);
        let path = self.format_task_path(task);
        let failure_count = self.state.tasks.get(&task).map_or(0, |task| task.failure_count);
        if retryability == Retryability::Never
            || failure_count >= step.retry.times
            || (self.state.get_frame(task.frame).is_failing && !step.always)
        {
            return self.record_failure(task, failure);
        }
        let (initial_backoff_ms, max_backoff_ms) = step.retry.get_backoff_range_ms();
        let backoff_ms = initial_backoff_ms.saturating_mul(1 << failure_count.min(40)).min(max_backoff_ms);
        let jitter_byte = self.derive_from_seed(&format!("{path} {failure_count}")).0[0];
        let jitter_ms = backoff_ms / 2 * u64::from(jitter_byte) / 256;
        let mut delay_ms = (backoff_ms + jitter_ms).min(max_backoff_ms);
        if let Retryability::After(retry_after_ms) = retryability {
            let running_time_ms = self.state.budget_tracker.running_time_ms;
            let remaining_time_ms =
                self.state.config.budget.max_time.map(|max_time_ms| max_time_ms.saturating_sub(running_time_ms));
            let max_delay_ms = step
                .timeout_ms
                .into_iter()
                .chain(remaining_time_ms)
                .min()
                .unwrap_or(DEFAULT_MAX_RETRY_AFTER_MS)
                .max(step.retry.max_backoff.unwrap_or(0));
            if retry_after_ms > max_delay_ms {
                failure.message += &format!(
                    "; that delay exceeds the step's limit of {} (from its `timeout`, its `retry.max_backoff` and the run's remaining time), so run `weir resume` in {}",
                    duration::format_rounded(max_delay_ms),
                    duration::format_rounded(retry_after_ms)
                );
                return self.record_failure(task, failure);
            }
            delay_ms = delay_ms.max(retry_after_ms);
        }
        failure.step.get_or_insert_with(|| path.clone());
        self.record_entry(
            task,
            JournalEntry::Retrying { step: path, error: failure.into(), until: self.state.now_ms + delay_ms },
        );
    }

    fn fire_timer(&mut self, task: TaskId) {
        self.set_timer(task, None);
        let timeout = duration::format_exact(self.get_step(&self.program, task).timeout_ms.unwrap_or(0));
        let build_failure = |message: String| Failure::new(FailureCode::Timeout, message);
        match self.state.tasks[&task].state {
            TaskState::Sleeping { times_out: false } => {
                self.record_success(task, self.format_task_path(task), StoredValue(Value::empty_object()), false)
            }
            TaskState::Sleeping { .. } => {
                self.record_failure(task, build_failure(format!("the sleep exceeds the step's timeout of {timeout}")))
            }
            TaskState::Waiting(_) => self.record_failure(
                task,
                Failure {
                    terminal_reason: TerminalReason::HumanTimeout,
                    ..build_failure(format!("no answer was received within the timeout of {timeout}"))
                },
            ),
            TaskState::SubFlow(_) => {
                let step = Some(self.format_task_path(task));
                self.record_entry(
                    task,
                    JournalEntry::Halted {
                        error: Failure {
                            step: step.clone(),
                            ..build_failure(format!("the flow did not finish within {timeout}"))
                        }
                        .into(),
                        step,
                    },
                );
            }
            // The expiry of a backoff needs no entry: the same timer fires again after a replay.
            _ => self.state.work_queue.push_back(WorkItem::AdvanceTask(task)),
        }
    }
}
