//! Scheduling decisions. Each work item evaluates all of its expressions before it records any entry, so the item can
//! be requeued and processed again after the driver returns an evaluation result.

use weir_spec::{
    Digest, Failure, FailureCode, Program, StepPath, StoredValue, TerminalReason, Value,
    contract::Executor,
    failure::Retryability,
    program::{Step, StepTool},
    step_path::encode_api_id,
};

use crate::{
    budget::ReserveError,
    evaluation::{EvaluationRequest, EvaluationResult, EvaluationTarget, StepScope},
    journal::{GateResult, JournalEntry, OutputFileKind, RunOutcome, SkipReason},
    journal_format::JournalFormat,
    limits,
    permit::PermitSource,
    protocol::{SchedulerCommand, StartAttempt, TaskId},
    scheduler::Scheduler,
    state::{ROOT_FRAME_ID, StepProgress, TaskState, WorkItem},
    wait::{UserInputRequest, WaitKind},
};

/// The reason that a work item cannot be processed yet.
pub(crate) enum BlockReason {
    Evaluation,
    Budget,
    /// The task is in `permit_blocked`, from which its work item is queued again.
    Permit,
}

type WorkResult = Result<(), BlockReason>;

impl Scheduler {
    pub(crate) fn process_work_item(
        &mut self,
        program: &Program,
        permits: &mut dyn PermitSource,
        work_item: WorkItem,
    ) -> WorkResult {
        match work_item {
            WorkItem::AdvanceTask(TaskId { frame, .. }) | WorkItem::DrainFrame(frame) | WorkItem::CloseFrame(frame)
                if !self.state.frames.contains_key(&frame) =>
            {
                Ok(())
            }
            WorkItem::AdvanceTask(task) => self.advance_task(program, permits, task),
            WorkItem::DrainFrame(frame) => {
                for task in self.state.list_frame_tasks(frame) {
                    self.drain_task(program, task);
                }
                Ok(())
            }
            WorkItem::CloseFrame(frame) => self.close_frame(program, frame),
            WorkItem::RetryBudgetBlocked => {
                let Some(blocked_item) = self.state.budget_blocked.pop_front() else { return Ok(()) };
                match self.process_work_item(program, permits, blocked_item) {
                    Ok(()) | Err(BlockReason::Permit) => self.state.work_queue.push_back(WorkItem::RetryBudgetBlocked),
                    Err(BlockReason::Budget) => self.state.budget_blocked.push_front(blocked_item),
                    Err(BlockReason::Evaluation) => {
                        self.state.budget_blocked.push_front(blocked_item);
                        return Err(BlockReason::Evaluation);
                    }
                }
                Ok(())
            }
        }
    }

    fn evaluate_target(
        &mut self,
        program: &Program,
        task: TaskId,
        target: EvaluationTarget,
    ) -> Result<EvaluationResult, BlockReason> {
        if let Some((_, evaluation)) = self.state.evaluation_results.iter().find(|(key, _)| *key == (task, target)) {
            return Ok(evaluation.clone());
        }
        let frame = self.state.get_frame(task.frame);
        let flow = self.get_flow(program, task.frame);
        let items = match (frame.steps.get(task.slot as usize), target) {
            (Some(StepProgress::Expanded(foreach)), EvaluationTarget::OutputFileContent) => {
                Value::list(foreach.outputs.iter().map(|output| output.0.clone()))
            }
            (Some(StepProgress::Expanded(foreach)), EvaluationTarget::With) => foreach.items.0.clone(),
            _ => Value::Null,
        };
        let get_step_outcome = |step_index: u32| {
            if let StepProgress::Completed(outcome) = &frame.steps[step_index as usize] { Some(outcome) } else { None }
        };
        let scope = StepScope {
            program,
            flow,
            rules: (&self.state.config).into(),
            paths: &self.state.paths,
            inputs: &frame.inputs,
            items: &items,
            item_index: task.element,
            get_step_outcome: &get_step_outcome,
            blobs: None,
        };
        if let Some(evaluation) = scope.evaluate_target(task.slot, target) {
            return Ok(evaluation);
        }
        let references = if let EvaluationTarget::Output { .. } = target {
            &flow.output_references
        } else {
            &flow.steps[task.slot as usize].references
        };
        let step_outcomes = references
            .iter()
            .filter_map(|&step_index| Some((step_index, get_step_outcome(step_index)?.clone())))
            .collect();
        let request = EvaluationRequest {
            flow_index: frame.flow_index,
            step_index: task.slot,
            target,
            rules: (&self.state.config).into(),
            paths: self.state.paths.clone(),
            inputs: frame.inputs.clone(),
            items: StoredValue(items),
            item_index: task.element,
            step_outcomes,
        };
        self.output.commands.push(SchedulerCommand::Evaluate(request.into()));
        self.state.pending_evaluation = Some((task, target));
        Err(BlockReason::Evaluation)
    }

    /// Evaluates `target` for `task`. If there is no value, skips or fails `task` and returns `None`.
    fn evaluate_or_complete_task(
        &mut self,
        program: &Program,
        task: TaskId,
        target: EvaluationTarget,
    ) -> Result<Option<EvaluationResult>, BlockReason> {
        match self.evaluate_target(program, task, target)? {
            EvaluationResult::Absent(step) => self.record_skip(task, SkipReason::Absent(step)),
            EvaluationResult::Failed(failure) => self.record_failure(task, *failure),
            evaluation => return Ok(Some(evaluation)),
        }
        Ok(None)
    }

    fn is_blocked_by_failure(&self, task: TaskId, step: &Step) -> bool {
        self.state.get_frame(task.frame).is_failing && !step.always
    }

    fn advance_task(&mut self, program: &Program, permits: &mut dyn PermitSource, task: TaskId) -> WorkResult {
        let step = self.get_step(program, task);
        let abort_reason = self.state.get_frame(task.frame).abort_reason.clone().filter(|_| !step.always);
        match (self.state.tasks.get(&task).map(|task| &task.state), self.state.get_progress(task), abort_reason) {
            (Some(TaskState::Ready | TaskState::OutcomeUnknown), _, Some(failure)) => {
                self.record_failure(task, failure)
            }
            (Some(TaskState::Ready), ..) => return self.dispatch_task(program, permits, task),
            (Some(TaskState::Backoff), ..) if self.state.tasks[&task].wake_at_ms.is_none() => {
                return self.dispatch_task(program, permits, task);
            }
            (Some(TaskState::OutcomeUnknown), ..) => self.request_retry_confirmation(task),
            (None, StepProgress::Pending(0), _) if self.is_blocked_by_failure(task, step) => {
                self.record_skip(task, SkipReason::Halted)
            }
            (None, StepProgress::Pending(0), _) => return self.start_step(program, permits, task),
            (None, StepProgress::Expanded(_), _) if task.element.is_none() => {
                return self.advance_foreach(program, permits, task);
            }
            _ => {}
        }
        Ok(())
    }

    fn start_step(&mut self, program: &Program, permits: &mut dyn PermitSource, task: TaskId) -> WorkResult {
        let step = self.get_step(program, task);
        if step.when.is_some() {
            let Some(EvaluationResult::Value(condition)) =
                self.evaluate_or_complete_task(program, task, EvaluationTarget::When)?
            else {
                return Ok(());
            };
            if condition.as_bool() != Some(true) {
                self.record_skip(task, SkipReason::WhenFalse);
                return Ok(());
            }
        }
        if step.foreach.is_none() {
            return self.dispatch_task(program, permits, task);
        }
        if let Some(EvaluationResult::List { items, count }) =
            self.evaluate_or_complete_task(program, task, EvaluationTarget::Foreach)?
            && self.enforce_task_limit(task, count as usize)
        {
            self.record_entry(task, JournalEntry::Expanded { step: self.format_task_path(task), items, count });
        }
        Ok(())
    }

    /// Returns whether `additional_count` more tasks are within `MAX_RUN_TASKS`. If not, fails `task`.
    fn enforce_task_limit(&mut self, task: TaskId, additional_count: usize) -> bool {
        let is_within_limit = self.state.total_task_count + additional_count <= limits::MAX_RUN_TASKS;
        if !is_within_limit {
            self.record_failure(
                task,
                Failure::new(
                    FailureCode::LimitExceeded,
                    format!("the run would have more than {} steps and `foreach` items", limits::MAX_RUN_TASKS),
                ),
            );
        }
        is_within_limit
    }

    /// Starts the next item of `task`, or completes `task` when no item remains.
    fn advance_foreach(&mut self, program: &Program, permits: &mut dyn PermitSource, task: TaskId) -> WorkResult {
        let step = self.get_step(program, task);
        let StepProgress::Expanded(foreach) = self.state.get_progress(task) else { return Ok(()) };
        let has_more_items = (foreach.next_index as usize) < foreach.outputs.len();
        if has_more_items && foreach.failure.is_none() && !self.is_blocked_by_failure(task, step) {
            if foreach.active_count < step.concurrency {
                self.dispatch_task(program, permits, TaskId { element: Some(foreach.next_index), ..task })?;
                self.state.work_queue.push_back(WorkItem::AdvanceTask(task));
            }
            return Ok(());
        }
        match foreach.failure.clone() {
            _ if foreach.active_count > 0 => {}
            Some(failure) => self.record_failure(task, failure),
            None if has_more_items || foreach.is_incomplete => self.record_skip(task, SkipReason::Halted),
            None => {
                if step.artifact.is_some() || !step.handoff.is_empty() {
                    let Some(EvaluationResult::Value(content)) =
                        self.evaluate_or_complete_task(program, task, EvaluationTarget::OutputFileContent)?
                    else {
                        return Ok(());
                    };
                    self.record_output_files(task, step, &content);
                }
                self.record_entry(
                    task,
                    JournalEntry::Succeeded {
                        step: self.format_task_path(task),
                        output: StoredValue::default(),
                        adopted: false,
                    },
                );
            }
        }
        Ok(())
    }

    fn dispatch_task(&mut self, program: &Program, permits: &mut dyn PermitSource, task: TaskId) -> WorkResult {
        if self.state.permit_blocked.contains(&task) {
            return Err(BlockReason::Permit);
        }
        let step = self.get_step(program, task);
        let path = self.format_task_path(task);
        let reused = self.state.reused_results.get(&path).cloned();
        let in_doubt = reused.as_ref().is_some_and(|reused| reused.in_doubt);
        let mut input = StoredValue::default();
        if reused.as_ref().is_none_or(|reused| reused.needs_same_input) {
            let Some(EvaluationResult::Value(value)) =
                self.evaluate_or_complete_task(program, task, EvaluationTarget::With)?
            else {
                return Ok(());
            };
            input = value;
        }
        if let Some(reused) = reused.filter(|reused| !reused.needs_same_input || reused.input.as_ref() == Some(&input))
        {
            match reused.result {
                Ok(output) => self.record_success(task, path, output, true),
                Err(failure) => self.record_failure(task, failure),
            }
            return Ok(());
        }
        let now_ms = self.state.now_ms;
        let attempt = self.state.tasks.get(&task).map_or(0, |task| task.attempt_count) + 1;
        let deadline_ms = step.timeout_ms.map(|timeout_ms| now_ms + timeout_ms);
        match (&step.tool, step.traits().executor) {
            _ if in_doubt => self.request_retry_confirmation(task),
            (_, Executor::Scheduler) => self.record_success(task, path, input, false),
            (_, Executor::Timer) => self
                .record_entry(task, JournalEntry::Sleeping { step: path, until: now_ms + input.as_u64().unwrap_or(0) }),
            (_, Executor::UserApproval) => self.open_wait(task, WaitKind::Approve, input.0, deadline_ms),
            (_, Executor::UserAnswers) => self.open_wait(task, WaitKind::Ask, input.0, deadline_ms),
            (&StepTool::Flow(flow_index), _) => {
                if self.enforce_task_limit(task, program.flows[flow_index as usize].steps.len()) {
                    self.record_entry(
                        task,
                        JournalEntry::Started { step: path, attempt, input, reserved: <_>::default() },
                    );
                }
            }
            (_, Executor::Attempt) => return self.start_attempt(permits, step, task, path, attempt, input),
        }
        Ok(())
    }

    fn start_attempt(
        &mut self,
        permits: &mut dyn PermitSource,
        step: &Step,
        task: TaskId,
        path: StepPath,
        attempt: u32,
        input: StoredValue,
    ) -> WorkResult {
        let config = &self.state.config;
        let tracker = &self.state.budget_tracker;
        let reserve_result = match tracker.check_time_limit(&config.budget, self.state.now_ms) {
            Some(failure) if !self.is_cleanup_task(task) => Err(ReserveError::Exceeded(failure)),
            _ => tracker.compute_reservation(config, step, &input),
        };
        // Only a cancelled run has work while it is queued. In journal format 1, its `always` steps did not wait.
        let is_queued = config.queued && (!self.is_dry_run || config.journal_format >= JournalFormat::V2);
        match reserve_result {
            Err(ReserveError::Blocked) => return Err(BlockReason::Budget),
            Err(ReserveError::Exceeded(failure)) => self.record_failure(task, failure),
            Ok(_) if is_queued || !permits.try_acquire(task, step) => {
                self.state.permit_blocked.insert(task);
                return Err(BlockReason::Permit);
            }
            Ok(reservation) => {
                let start = StartAttempt {
                    task,
                    attempt,
                    flow: self.state.get_frame(task.frame).flow_index,
                    slot: task.slot,
                    path: path.clone(),
                    input: input.clone(),
                    idempotency_key: self.derive_idempotency_key(&path),
                    previous: self.state.tasks.get(&task).and_then(|task| task.last_failure.as_deref().cloned()),
                    max_output_tokens: reservation.max_output_tokens,
                    dollars_left: reservation.remaining_dollars,
                    returned_secrets: self.state.returned_secrets.clone(),
                };
                self.record_entry(
                    task,
                    JournalEntry::Started { step: path, attempt, input, reserved: reservation.reserved },
                );
                self.output.commands.push(SchedulerCommand::StartAttempt(start.into()));
            }
        }
        Ok(())
    }

    /// Whether the step of `task`, or the step of any enclosing sub-flow, has `always` set.
    fn is_cleanup_task(&self, task: TaskId) -> bool {
        std::iter::successors(Some(task), |task| self.state.get_frame(task.frame).parent)
            .any(|task| self.get_step(&self.program, task).always)
    }

    /// Returns a digest that is deterministic for the run's seed and `label`, and unpredictable without the seed.
    ///
    /// Idempotency keys, wait ids and jitter derive from this digest, so the format of each `label` must never change.
    pub(crate) fn derive_from_seed(&self, label: &str) -> Digest {
        Digest::hash_bytes(format!("{}/{label}", self.state.config.seed))
    }

    fn derive_idempotency_key(&self, path: &StepPath) -> String {
        let digest = match self.state.key_generations.get(path) {
            None => self.derive_from_seed(path.as_str()),
            Some(generation) => self.derive_from_seed(&format!("{path} generation {generation}")),
        };
        format!("{:.32}", digest.to_hex())
    }

    fn request_retry_confirmation(&mut self, task: TaskId) {
        let path = self.format_task_path(task);
        // Part of journal format 1: `verify` in release 0.1.0 compares this prompt exactly.
        let message = format!("`{path}` was interrupted, and may or may not have had its effect");
        self.open_wait(task, WaitKind::OutcomeUnknown, message.into(), None);
    }

    fn open_wait(&mut self, task: TaskId, kind: WaitKind, prompt: Value, deadline: Option<u64>) {
        let step = self.format_task_path(task);
        let id = if task.frame == ROOT_FRAME_ID && task.element.is_none() && kind != WaitKind::OutcomeUnknown {
            step.clone().into()
        } else {
            let attempt_count = self.state.tasks.get(&task).map_or(0, |task| task.attempt_count);
            encode_api_id(&format!(
                "{step}-{:.8}",
                self.derive_from_seed(&format!("{step} {} {attempt_count}", task.frame)).to_hex()
            ))
        };
        self.record_entry(
            task,
            JournalEntry::Waiting(UserInputRequest { id, step, kind, prompt: StoredValue(prompt), deadline }.into()),
        );
    }

    fn record_output_files(&mut self, task: TaskId, step: &Step, content: &Value) {
        // A sub-flow may be invoked many times, and each invocation has its own artifacts.
        let parent_path = self.state.get_frame(task.frame).parent_path.as_ref();
        let artifact = step
            .artifact
            .as_ref()
            .map(|name| (OutputFileKind::Artifact, StepPath::new(parent_path, name, None).to_api_id()));
        for (kind, name) in step.handoff.iter().map(|name| (OutputFileKind::Handoff, name.clone())).chain(artifact) {
            self.record_entry(
                task,
                JournalEntry::Kept {
                    step: self.format_task_path(task),
                    kind,
                    name,
                    content: StoredValue(content.clone()),
                },
            );
        }
    }

    pub(crate) fn record_success(&mut self, task: TaskId, path: StepPath, output: StoredValue, adopted: bool) {
        let step = self.get_step(&self.program, task);
        if task.element.is_none() && (step.artifact.is_some() || !step.handoff.is_empty()) {
            let program = self.program.clone();
            let step = self.get_step(&program, task);
            self.record_output_files(task, step, step.traits().select_primary_output(&output));
        }
        self.record_entry(task, JournalEntry::Succeeded { step: path, output, adopted });
    }

    pub(crate) fn record_skip(&mut self, task: TaskId, reason: SkipReason) {
        self.record_entry(task, JournalEntry::Skipped { step: self.format_task_path(task), reason });
    }

    pub(crate) fn record_failure(&mut self, task: TaskId, mut failure: Failure) {
        let step = self.format_task_path(task);
        failure.step.get_or_insert_with(|| step.clone());
        self.record_entry(task, JournalEntry::Failed { step, error: failure.into() });
    }

    /// Terminates `task_id`, whose frame is failing. A running attempt continues unless the frame is aborted. So does
    /// a wait for an unknown outcome, which a user should see before the run finishes.
    fn drain_task(&mut self, program: &Program, task_id: TaskId) {
        let abort_reason = self.state.get_frame(task_id.frame).abort_reason.clone();
        let task = &self.state.tasks[&task_id];
        match (&task.state, abort_reason, task.last_failure.clone()) {
            _ if self.get_step(program, task_id).always => {}
            (TaskState::Running { .. }, Some(_), _) => {
                self.output.commands.push(SchedulerCommand::CancelAttempt(task_id))
            }
            (TaskState::Waiting(wait), Some(failure), _) if wait.kind == WaitKind::OutcomeUnknown => {
                self.record_failure(task_id, failure)
            }
            (TaskState::Waiting(wait), None, _) if wait.kind == WaitKind::OutcomeUnknown => {}
            (TaskState::Waiting(_) | TaskState::Sleeping { .. }, ..) => self.record_skip(task_id, SkipReason::Halted),
            (TaskState::Backoff, _, Some(failure)) => self.record_failure(task_id, *failure),
            _ => {}
        }
    }

    fn close_frame(&mut self, program: &Program, frame_id: u32) -> WorkResult {
        let frame = self.state.get_frame(frame_id);
        let parent = frame.parent;
        let validates_result = frame_id == ROOT_FRAME_ID && self.state.config.checks_result;
        let result = match (frame.failure.clone(), parent) {
            (Some(failure), _) => Err(failure),
            (None, Some(parent)) if frame.is_incomplete => {
                self.record_skip(parent, SkipReason::Halted);
                return Ok(());
            }
            (None, _) => {
                match self.evaluate_target(
                    program,
                    TaskId { frame: frame_id, slot: 0, element: None },
                    EvaluationTarget::Output { validates_result },
                )? {
                    EvaluationResult::Value(output) | EvaluationResult::List { items: output, .. } => Ok(output),
                    EvaluationResult::Absent(step) => Err(Failure::new(
                        FailureCode::Evaluation,
                        format!("`output` reads `{step}`, which has no output"),
                    )),
                    EvaluationResult::Failed(failure) => {
                        Err(Failure { message: format!("in `output`: {}", failure.message), ..*failure })
                    }
                    EvaluationResult::TooLarge(content, failure) => {
                        self.record_entry(None, JournalEntry::Oversized { content });
                        Err(*failure)
                    }
                }
            }
        };
        match (parent, result) {
            (None, result) => {
                let gates = self
                    .state
                    .gates
                    .iter()
                    .map(|(name, status)| GateResult { name: name.clone(), status: *status })
                    .collect();
                self.record_entry(None, JournalEntry::Finished(RunOutcome { result, gates }.into()));
            }
            (Some(parent), Ok(output)) => self.record_success(parent, self.format_task_path(parent), output, false),
            (Some(parent), Err(failure)) => {
                let is_permanent =
                    matches!(failure.terminal_reason, TerminalReason::BudgetExceeded | TerminalReason::HumanRejected)
                        || failure.code == FailureCode::OutcomeUnknown;
                self.retry_or_fail_task(
                    parent,
                    failure,
                    if is_permanent { Retryability::Never } else { Retryability::Allowed },
                );
            }
        }
        Ok(())
    }
}
