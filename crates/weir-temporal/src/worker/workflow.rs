//! The single workflow that runs every flow: it collects events, runs a scheduler tick, and applies the tick's result.
//!
//! The scheduler runs in a local activity, so its decisions are recorded and a replay only reads them. The code here
//! must stay replay-compatible: any change to the commands that it issues needs `patched`, and a stored history as a
//! test.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::poll_fn,
    pin::pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::LocalBoxFuture};
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{
    ActivityCancellationType, ActivityExecutionError, ActivityOptions, ContinueAsNewOptions, SyncWorkflowContext,
    WorkflowCancellationToken, WorkflowContext, WorkflowContextView, WorkflowResult,
};
use weir_engine::RunState;
use weir_machine::TaskId;

use super::{
    activities::RunActivities,
    workflow_calls::{
        HOUSEKEEPING_TIMEOUT, MAX_RETRY_INTERVAL, TimerFuture, create_detached_token, execute_local_activity,
        fail_task_if_unsupported, read_clock_ms, signal_workflow, start_timer, wait_until,
    },
};
use crate::{
    limiter_protocol::{COORDINATOR_SIGNAL_NAME, CoordinatorMessage, LimitKey, PermitGrant, PermitHolder},
    limits::{
        CONTINUE_AS_NEW_DRAIN_TIMEOUT_MS, CONTINUE_AS_NEW_HISTORY_SIZE, CONTINUE_AS_NEW_MAX_HISTORY_SIZE,
        MAX_HISTORY_SIZE_FOR_PROGRESS, MAX_HISTORY_SIZE_FOR_SIGNALS, MAX_INLINE_PAYLOAD_BYTES, MAX_PENDING_ATTEMPTS,
        QUEUED_ATTEMPTS_HARD_LIMIT, QUEUED_ATTEMPTS_SOFT_LIMIT,
    },
    protocol::{
        AttemptActivityInput, AttemptId, AttemptPhase, JournalSegment, PayloadRef, PendingWork, PhaseReport,
        STATE_ATTRIBUTE, TickRequest, TickResult, UpdateRequest, UpdateResult, WorkflowEvent, WorkflowInput,
    },
};

/// An attempt that sends no heartbeat for this long is reported as `WorkflowEvent::Lost`.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(12);
/// Effectively unlimited, because the worker enforces each step's own timeout.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);
/// From this many queued attempts, the payloads of new attempts are offloaded to the store.
const MAX_INLINE_BACKLOG_ATTEMPTS: usize = 16;

/// The state that the workflow shares with its handlers.
#[workflow]
#[derive(Default)]
pub(crate) struct RunWorkflow {
    queued_events: Vec<WorkflowEvent>,
    update_count: usize,
    phase_report_count: usize,
    /// Has an entry for each pending attempt.
    attempt_phases: BTreeMap<AttemptId, Option<AttemptPhase>>,
    /// By update id. Each handler removes its own result.
    update_results: BTreeMap<usize, UpdateResult>,
    is_finished: bool,
    history_size: usize,
    /// A run that was admitted without a limit learns its key from the grant.
    granted_key: Option<LimitKey>,
}

#[workflow_methods]
impl RunWorkflow {
    #[run(name = "weir.run")]
    pub(crate) async fn run(ctx: &mut WorkflowContext<Self>, input: WorkflowInput) -> WorkflowResult<()> {
        fail_task_if_unsupported(ctx, "the run", input.format).await;
        let has_reservation = input.has_reservation;
        let mut driver = WorkflowDriver::new(ctx, input);
        if has_reservation {
            driver.confirm_reservation().await;
        }
        driver.run_to_completion().await
    }

    #[update_validator(handle_update)]
    fn validate_update(
        &self,
        _: &WorkflowContextView,
        request: &UpdateRequest,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let max_history_size =
            if request.is_progress { MAX_HISTORY_SIZE_FOR_PROGRESS } else { MAX_HISTORY_SIZE_FOR_SIGNALS };
        if self.history_size < max_history_size {
            Ok(())
        } else {
            Err("the run's history is at its size limit until the running attempts complete".into())
        }
    }

    #[update(name = "weir.tell")]
    async fn handle_update(ctx: &mut WorkflowContext<Self>, request: UpdateRequest) -> UpdateResult {
        let update_id = ctx.state_mut(|workflow| {
            workflow.update_count += 1;
            workflow
                .queued_events
                .push(WorkflowEvent::UpdateReceived { update_id: workflow.update_count, message: request.message });
            workflow.update_count
        });
        wait_until(ctx, move |workflow| workflow.is_finished || workflow.update_results.contains_key(&update_id)).await;
        ctx.state_mut(|workflow| workflow.update_results.remove(&update_id)).unwrap_or(request.result_if_finished)
    }

    #[signal(name = "weir.phase")]
    fn handle_phase_report(&mut self, _ctx: &mut SyncWorkflowContext<Self>, PhaseReport { id, phase }: PhaseReport) {
        self.phase_report_count += 1;
        self.attempt_phases.entry(id).and_modify(|known_phase| *known_phase = Some(phase).max(*known_phase));
    }

    #[signal(name = "weir.grant")]
    fn handle_grant(&mut self, ctx: &mut SyncWorkflowContext<Self>, grant: PermitGrant) {
        // A worker of release 0.1.0 ignores this signal.
        if ctx.patched("permit-grant") {
            self.granted_key = Some(grant.key);
            self.queued_events.push(WorkflowEvent::PermitGranted);
        }
    }
}

struct PendingAttempt<'a> {
    id: AttemptId,
    cancel_token: WorkflowCancellationToken,
    result: LocalBoxFuture<'a, Result<PayloadRef, ActivityExecutionError>>,
}

struct WorkflowDriver<'a> {
    ctx: &'a WorkflowContext<RunWorkflow>,
    format: u32,
    limit_key: Option<LimitKey>,
    journal: Vec<JournalSegment>,
    /// The number of `journal` segments that came from the workflow's input.
    initial_segment_count: usize,
    has_run_tick: bool,
    pending_work: PendingWork,
    /// Ordered, because futures must be polled in the same order in every replay.
    pending_attempts: BTreeMap<TaskId, PendingAttempt<'a>>,
    events: Vec<WorkflowEvent>,
    timer: Option<(u64, TimerFuture<'a>)>,
    cancel_future: Option<LocalBoxFuture<'a, Option<String>>>,
    /// The estimated total size of the payloads in this history.
    payload_bytes: usize,
    continue_as_new_threshold: usize,
    /// While draining for a continue-as-new: the time at which to stop draining, unless an attempt completes first.
    continue_as_new_deadline_ms: Option<u64>,
}

impl<'a> WorkflowDriver<'a> {
    fn new(ctx: &'a WorkflowContext<RunWorkflow>, input: WorkflowInput) -> Self {
        let WorkflowInput { format, journal, pending_work, limit_key, .. } = input;
        Self {
            ctx,
            format,
            limit_key,
            initial_segment_count: journal.len(),
            journal,
            has_run_tick: false,
            pending_work,
            pending_attempts: BTreeMap::new(),
            events: Vec::new(),
            timer: None,
            cancel_future: Some(ctx.cancelled().boxed_local()),
            payload_bytes: 0,
            continue_as_new_threshold: CONTINUE_AS_NEW_HISTORY_SIZE,
            continue_as_new_deadline_ms: None,
        }
    }

    async fn run_to_completion(mut self) -> WorkflowResult<()> {
        while !self.pending_work.state.is_terminal() {
            let is_draining = self.pending_work.is_stopping && self.pending_work.has_work;
            if !self.should_continue_as_new() {
                // While draining, the next tick withdraws the queued attempts, so none is dispatched.
                if !is_draining {
                    self.dispatch_attempts();
                }
            } else if self.pending_attempts.is_empty() && self.events.is_empty() {
                self.compact_journal().await;
                wait_until(self.ctx, |workflow| workflow.update_results.is_empty()).await;
                if self.ctx.state(|workflow| workflow.queued_events.is_empty()) {
                    return self.continue_as_new();
                }
            }
            self.wait_for_events().await;
            self.run_tick().await;
        }
        self.ctx.state_mut(|workflow| workflow.is_finished = true);
        self.signal_coordinator(CoordinatorMessage::Release).await;
        self.archive_journal().await
    }

    async fn confirm_reservation(&mut self) {
        // The coordinator closes when its limit is removed.
        if !self.signal_coordinator(CoordinatorMessage::Request).await {
            self.events.push(WorkflowEvent::PermitGranted);
        }
    }

    /// Returns false if the run has no coordinator.
    async fn signal_coordinator(&self, build_message: fn(PermitHolder) -> CoordinatorMessage) -> bool {
        let granted_key = self.ctx.state(|workflow| workflow.granted_key.clone());
        let Some(key) = granted_key.or_else(|| self.limit_key.clone()) else { return false };
        let message = build_message(PermitHolder { run_id: self.ctx.workflow_id().into() });
        signal_workflow(self.ctx, key.format_workflow_id(), COORDINATOR_SIGNAL_NAME, message).await
    }

    fn continue_as_new(self) -> WorkflowResult<()> {
        let input = WorkflowInput {
            format: self.format,
            journal: self.journal,
            // The first tick starts the attempts that had no permit during the drain.
            pending_work: PendingWork { has_work: true, ..self.pending_work },
            limit_key: self.ctx.state(|workflow| workflow.granted_key.clone()).or(self.limit_key),
            has_reservation: false,
        };
        match self.ctx.continue_as_new(input, ContinueAsNewOptions::default())? {}
    }

    /// Whether to stop dispatching in order to continue as new, which would abandon any pending attempt. Also updates
    /// `history_size` and the drain deadline.
    fn should_continue_as_new(&mut self) -> bool {
        let message_size = self.ctx.state(|workflow| (workflow.update_count * 20).max(workflow.phase_report_count * 4));
        let history_size = (self.ctx.history_length() as usize).max(self.payload_bytes / 1_000).max(message_size);
        self.ctx.state_mut(|workflow| workflow.history_size = history_size);
        if self.continue_as_new_deadline_ms.is_some_and(|deadline| deadline <= read_clock_ms(self.ctx))
            && !self.pending_attempts.is_empty()
        {
            self.continue_as_new_threshold += CONTINUE_AS_NEW_HISTORY_SIZE;
            self.continue_as_new_deadline_ms = None;
        }
        if history_size >= self.continue_as_new_threshold
            && self.continue_as_new_threshold < CONTINUE_AS_NEW_MAX_HISTORY_SIZE
        {
            let now_ms = read_clock_ms(self.ctx);
            self.continue_as_new_deadline_ms.get_or_insert(now_ms + CONTINUE_AS_NEW_DRAIN_TIMEOUT_MS);
        }
        history_size >= self.continue_as_new_threshold
    }

    fn count_queued_attempts(&self) -> usize {
        self.pending_work.attempt_batches.iter().map(|batch| batch.attempts.len()).sum()
    }

    /// Returns 0 while the workflow drains its attempts for a continue-as-new.
    fn count_free_slots(&self) -> usize {
        let has_drain_expired =
            self.continue_as_new_deadline_ms.is_some_and(|deadline_ms| deadline_ms <= read_clock_ms(self.ctx));
        if self.ctx.state(|workflow| workflow.history_size) >= self.continue_as_new_threshold && !has_drain_expired {
            return 0;
        }
        MAX_PENDING_ATTEMPTS.saturating_sub(self.pending_attempts.len() + self.count_queued_attempts())
    }

    /// Whether the scheduler may produce more work.
    fn can_advance(&self) -> bool {
        self.pending_work.is_stopping || self.count_queued_attempts() < QUEUED_ATTEMPTS_SOFT_LIMIT
    }

    fn dispatch_attempts(&mut self) {
        while self.pending_attempts.len() < MAX_PENDING_ATTEMPTS
            && let Some(batch) = self.pending_work.attempt_batches.front_mut()
        {
            let Some(id) = batch.attempts.pop_front() else {
                self.pending_work.attempt_batches.pop_front();
                continue;
            };
            self.payload_bytes += batch.manifest.estimate_size_bytes() + batch.starts.estimate_size_bytes();
            let input = AttemptActivityInput {
                manifest: batch.manifest.clone(),
                starts: batch.starts.clone(),
                id,
                can_withdraw: self.format > 1,
            };
            self.ctx.state_mut(|workflow| workflow.attempt_phases.insert(id, None));
            let cancel_token = create_detached_token();
            let options = ActivityOptions::with_start_to_close_timeout(ATTEMPT_TIMEOUT)
                .heartbeat_timeout(HEARTBEAT_TIMEOUT)
                // Only the scheduler knows whether a step may be repeated.
                .retry_policy(RetryPolicy::builder().maximum_attempts(1).build())
                .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
                .cancellation_token(cancel_token.clone())
                .build();
            let result = self.ctx.execute_activity(RunActivities::execute_attempt, input, options).boxed_local();
            self.pending_attempts.insert(id.task, PendingAttempt { id, cancel_token, result });
        }
    }

    /// Keeps an existing timer that fires earlier, because an extra tick costs less than a new timer for every step.
    fn set_timer(&mut self) {
        let earliest_wake_ms = self
            .pending_work
            .wake_at_ms
            .filter(|_| self.count_queued_attempts() < QUEUED_ATTEMPTS_HARD_LIMIT)
            .into_iter()
            .chain(self.continue_as_new_deadline_ms)
            .min();
        let Some(wake_at_ms) = earliest_wake_ms else { return };
        if self.timer.as_ref().is_some_and(|(fires_at_ms, _)| *fires_at_ms <= wake_at_ms) {
            return;
        }
        if let Some((_, timer)) = self.timer.take() {
            timer.cancel();
        }
        // Timers must not fill a history that cannot continue as new yet, so the minimum delay grows with its size.
        let history_size = self.ctx.state(|workflow| workflow.history_size);
        let min_delay_ms = history_size.saturating_sub(MAX_HISTORY_SIZE_FOR_PROGRESS) as u64 * 100 + 1;
        let delay = Duration::from_millis(wake_at_ms.saturating_sub(read_clock_ms(self.ctx)).max(min_delay_ms));
        self.timer = Some((wake_at_ms, start_timer(self.ctx, delay)));
    }

    /// Waits until a tick is due, and collects all events that have arrived by then.
    async fn wait_for_events(&mut self) {
        let is_due = !self.events.is_empty() || self.pending_work.has_work && self.can_advance();
        if !is_due {
            self.set_timer();
        }
        let mut events_queued = pin!(wait_until(self.ctx, |workflow| !workflow.queued_events.is_empty()));
        poll_fn(|cx| {
            let has_events = self.poll_events(cx) | events_queued.as_mut().poll(cx).is_ready();
            if is_due || has_events { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.events.extend(self.ctx.state_mut(|workflow| std::mem::take(&mut workflow.queued_events)));
    }

    fn poll_events(&mut self, cx: &mut Context) -> bool {
        self.pending_attempts.retain(|_, PendingAttempt { id, cancel_token, result }| {
            let Poll::Ready(result) = result.poll_unpin(cx) else { return true };
            self.continue_as_new_deadline_ms = None;
            let id = *id;
            let was_stopped = cancel_token.is_cancelled();
            let phase = self.ctx.state_mut(|workflow| workflow.attempt_phases.remove(&id)).flatten();
            self.events.push(match result {
                Ok(event) => WorkflowEvent::Reported { id, event, was_stopped },
                Err(ActivityExecutionError::Cancelled(_)) if was_stopped => WorkflowEvent::Withdrawn(id),
                Err(error) if error.as_timeout().is_some() && phase == Some(AttemptPhase::Preparing) => {
                    WorkflowEvent::Withdrawn(id)
                }
                Err(_) => WorkflowEvent::Lost(id),
            });
            false
        });
        if self.cancel_future.take_if(|cancel| cancel.poll_unpin(cx).is_ready()).is_some() {
            self.events.push(WorkflowEvent::Cancelled);
        }
        let has_fired = self.timer.take_if(|(_, timer)| timer.as_mut().poll(cx).is_ready()).is_some();
        has_fired || !self.events.is_empty()
    }

    async fn run_tick(&mut self) {
        let events = std::mem::take(&mut self.events);
        for event in &events {
            if let WorkflowEvent::Reported { event: payload, .. }
            | WorkflowEvent::UpdateReceived { message: payload, .. } = event
            {
                self.payload_bytes += payload.estimate_size_bytes();
            }
        }
        let has_external_request =
            events.iter().any(|event| matches!(event, WorkflowEvent::UpdateReceived { .. } | WorkflowEvent::Cancelled));
        let is_timer_due = self.pending_work.wake_at_ms.is_some_and(|wake_at_ms| wake_at_ms <= read_clock_ms(self.ctx))
            && self.count_queued_attempts() < QUEUED_ATTEMPTS_HARD_LIMIT;
        let mut request = TickRequest {
            journal_digest: self.journal.last().map(|segment| segment.hash).unwrap_or_default(),
            journal: None,
            should_advance: self.can_advance() || has_external_request || is_timer_due,
            is_backlogged: self.count_queued_attempts() >= MAX_INLINE_BACKLOG_ATTEMPTS,
            free_slot_count: self.count_free_slots(),
            events,
            now_ms: read_clock_ms(self.ctx),
        };
        let mut should_send_journal = !self.has_run_tick;
        self.has_run_tick = true;
        loop {
            request.journal = should_send_journal.then(|| self.journal.clone());
            if let Some(tick_result) =
                execute_local_activity(self.ctx, RunActivities::execute_tick, request.clone()).await
            {
                return self.apply_tick_result(tick_result);
            }
            should_send_journal = true;
        }
    }

    fn apply_tick_result(
        &mut self,
        TickResult { segment, mut pending_work, tasks_to_cancel, update_results }: TickResult,
    ) {
        self.payload_bytes += segment.iter().map(|segment| segment.lines.estimate_size_bytes()).sum::<usize>();
        for batch in &pending_work.attempt_batches {
            self.payload_bytes +=
                batch.manifest.estimate_size_bytes() + batch.starts.estimate_size_bytes() + 100 * batch.attempts.len();
        }
        self.journal.extend(segment);
        // The workflow's closing already indicates `Completed`, which saves most runs a search attribute upsert.
        if pending_work.state != self.pending_work.state && pending_work.state != RunState::Completed {
            self.ctx.upsert_search_attributes([STATE_ATTRIBUTE.value_set(pending_work.state.to_string())]);
        }
        self.pending_work.attempt_batches.append(&mut pending_work.attempt_batches);
        self.pending_work =
            PendingWork { attempt_batches: std::mem::take(&mut self.pending_work.attempt_batches), ..pending_work };
        if !tasks_to_cancel.is_empty() {
            self.cancel_attempts(tasks_to_cancel.into_iter().collect());
        }
        self.ctx.state_mut(|workflow| workflow.update_results.extend(update_results));
    }

    fn cancel_attempts(&mut self, tasks: BTreeSet<TaskId>) {
        for attempt in tasks.iter().filter_map(|task| self.pending_attempts.get(task)) {
            attempt.cancel_token.cancel();
        }
        for batch in &mut self.pending_work.attempt_batches {
            let withdrawn = batch.attempts.iter().filter(|id| tasks.contains(&id.task));
            self.events.extend(withdrawn.copied().map(WorkflowEvent::Withdrawn));
            batch.attempts.retain(|id| !tasks.contains(&id.task));
        }
    }

    /// Merges the segments that this history added to the journal into one segment.
    async fn compact_journal(&mut self) {
        if self.journal.len() > self.initial_segment_count + 1 {
            let new_segments = self.journal.split_off(self.initial_segment_count);
            let compacted_segment =
                execute_local_activity(self.ctx, RunActivities::compact_journal, new_segments).await;
            self.journal.push(compacted_segment);
        }
    }

    /// Copies the finished journal to the store. A tick is not committed until the workflow task completes, so if this
    /// history has run a tick, the copy must be made by a regular activity rather than a local activity.
    async fn archive_journal(&mut self) -> WorkflowResult<()> {
        if !self.has_run_tick {
            execute_local_activity(self.ctx, RunActivities::archive_journal, self.journal.clone()).await;
            return Ok(());
        }
        if self.journal.iter().map(|segment| segment.lines.estimate_size_bytes()).sum::<usize>()
            > 16 * MAX_INLINE_PAYLOAD_BYTES
        {
            self.compact_journal().await;
        }
        let options = ActivityOptions::with_start_to_close_timeout(HOUSEKEEPING_TIMEOUT)
            .heartbeat_timeout(HEARTBEAT_TIMEOUT)
            .retry_policy(RetryPolicy::builder().maximum_interval(MAX_RETRY_INTERVAL).build())
            .cancellation_token(create_detached_token())
            .build();
        Ok(self.ctx.execute_activity(RunActivities::archive_journal, self.journal.clone(), options).await?)
    }
}
