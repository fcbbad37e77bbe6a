//! Applies journal entries to the state. This module makes no decisions; it only queues the work that becomes ready.

use std::collections::BTreeMap;

use weir_spec::{
    Failure, FailureCode, StepPath, StoredValue, TerminalReason, Text, Value,
    limits::MAX_MASKED_RETURNED_SECRETS,
    program::{Step, StepTool},
    secret_fields::collect_encrypted_secrets,
};

use crate::{
    budget::AttemptTiming,
    evaluation::StepOutcome,
    journal::{GateStatus, JournalEntry, SkipReason},
    journal_format::JournalFormat,
    protocol::TaskId,
    scheduler::Scheduler,
    state::{ForeachState, ROOT_FRAME_ID, StepProgress, TaskState, WorkItem},
};

/// Whether `step` tolerates `failure`. An exceeded budget fails the run regardless of `continue_on_error`.
fn continues_on_failure(step: &Step, failure: &Failure) -> bool {
    step.continue_on_error && failure.terminal_reason != TerminalReason::BudgetExceeded
}

impl Scheduler {
    pub(crate) fn record_entry(&mut self, task: impl Into<Option<TaskId>>, entry: JournalEntry) {
        if !self.is_dry_run {
            self.apply_entry(task.into(), &entry);
        }
        self.output.entries.push((self.state.now_ms, entry));
    }

    pub(crate) fn apply_entry(&mut self, task: Option<TaskId>, entry: &JournalEntry) {
        self.update_running_time(task, entry);
        match (entry, task) {
            (JournalEntry::Released, _) => {
                self.state.config.queued = false;
                self.state.requeue_permit_requests(..);
            }
            (JournalEntry::KeyInherited(key), _) if key.generation > 0 => {
                self.state.key_generations.insert(key.step.clone(), key.generation);
            }
            (JournalEntry::Inherited(reused), _) => {
                self.state.reused_results.insert(reused.step.clone(), (**reused).clone());
            }
            (JournalEntry::Commanded { key, signal }, _) => {
                self.state.signal_digests.insert(key.clone(), *signal);
            }
            (JournalEntry::Finished(_), _) => self.state.is_finished = true,
            (JournalEntry::Halted { error, .. }, None) => self.fail_frame(ROOT_FRAME_ID, error, true),
            (_, Some(task)) => self.apply_task_entry(task, entry),
            (_, None) => {}
        }
    }

    /// Decides whether the interval that ends at `entry` is running time.
    fn update_running_time(&mut self, task: Option<TaskId>, entry: &JournalEntry) {
        let state = &mut self.state;
        let has_begun = || {
            let task_state = task.and_then(|task| state.tasks.get(&task)).map(|task| &task.state);
            matches!(task_state, Some(TaskState::Running { timing: AttemptTiming::Begun { .. }, .. }))
        };
        let is_counted = match entry {
            // Another attempt may have run throughout, on another worker, so the next entry decides.
            JournalEntry::Interrupted { .. }
                if state.config.records_begin && state.budget_tracker.begun_count > u32::from(has_begun()) =>
            {
                return;
            }
            JournalEntry::Interrupted { .. } => false,
            // The entry's own duration is more exact, because its delivery may have waited for a worker.
            JournalEntry::Began { .. } => !has_begun(),
            _ => true,
        };
        state.budget_tracker.update_running_time(state.now_ms, is_counted);
    }

    fn apply_task_entry(&mut self, task: TaskId, entry: &JournalEntry) {
        let timeout_ms = self.get_step(&self.program, task).timeout_ms;
        let deadline_ms = timeout_ms.map(|timeout_ms| self.state.now_ms + timeout_ms);
        match entry {
            JournalEntry::Expanded { items, count, .. } => {
                let outputs = vec![StoredValue::default(); *count as usize];
                let foreach = ForeachState {
                    items: items.clone(),
                    outputs,
                    errors: <_>::default(),
                    next_index: 0,
                    active_count: 0,
                    failure: None,
                    is_incomplete: false,
                };
                *self.state.get_progress_mut(task) = StepProgress::Expanded(foreach.into());
                self.state.total_task_count += *count as usize;
                self.state.work_queue.push_back(WorkItem::AdvanceTask(task));
            }
            JournalEntry::Started { step, attempt, input, reserved } => {
                if let StepTool::Flow(flow_index) = self.get_step(&self.program, task).tool {
                    // A retried sub-flow executes from the start, so its steps' earlier results no longer apply.
                    if *attempt > 1 {
                        self.state.reused_results.extract_if(step.descendant_range(), |_, _| true).for_each(drop);
                        if self.state.config.journal_format >= JournalFormat::V2 {
                            self.state.tasks.entry(task).and_modify(|task| task.gates.clear());
                        }
                    }
                    let frame = self.open_frame(flow_index, Some((task, step.clone())), input.clone());
                    self.transition_task(task, TaskState::SubFlow(frame), deadline_ms);
                } else {
                    let timing = self.state.budget_tracker.select_initial_timing(self.state.config.records_begin);
                    let running = TaskState::Running { reserved: *reserved, usage: <_>::default(), timing };
                    self.transition_task(task, running, None);
                    self.state.budget_tracker.add_reservation(reserved, timing);
                }
                self.state.tasks.entry(task).and_modify(|task| task.attempt_count = *attempt);
            }
            JournalEntry::Began { elapsed_ms, .. } => {
                if let Some(TaskState::Running { timing, .. }) =
                    self.state.tasks.get_mut(&task).map(|task| &mut task.state)
                {
                    self.state.budget_tracker.record_elapsed_time(timing, *elapsed_ms);
                }
            }
            JournalEntry::Sleeping { until, .. } => {
                let wake_at_ms = deadline_ms.map_or(*until, |deadline_ms| deadline_ms.min(*until));
                self.transition_task(task, TaskState::Sleeping { times_out: wake_at_ms < *until }, Some(wake_at_ms));
            }
            JournalEntry::Waiting(wait) => {
                self.transition_task(task, TaskState::Waiting(wait.clone()), wait.deadline);
                self.state.waits.insert(wait.id.clone(), task);
            }
            JournalEntry::Answered { step, .. } => {
                self.state.reused_results.remove(step);
                self.transition_task(task, TaskState::Ready, None);
                self.state.work_queue.push_back(WorkItem::AdvanceTask(task));
            }
            JournalEntry::Spent { spend, .. } => {
                self.state.budget_tracker.usage += *spend;
                if let Some(TaskState::Running { usage, .. }) =
                    self.state.tasks.get_mut(&task).map(|task| &mut task.state)
                {
                    *usage += *spend;
                }
            }
            JournalEntry::Interrupted { .. } => {
                if let Some(TaskState::Running { reserved, .. }) = self.state.tasks.get(&task).map(|task| &task.state) {
                    self.state.budget_tracker.usage += *reserved;
                }
                let is_idempotent = self.get_step(&self.program, task).effect_profile.is_idempotent;
                let next_state = if is_idempotent { TaskState::Ready } else { TaskState::OutcomeUnknown };
                self.transition_task(task, next_state, None);
                self.state.work_queue.push_back(WorkItem::AdvanceTask(task));
            }
            JournalEntry::Withdrawn { reason, until, .. } => {
                self.transition_task(task, TaskState::Backoff, Some(*until));
                // The task fails with its last failure if its frame fails before the next attempt.
                let failure = Failure::new(FailureCode::Canceled, format!("the attempt did not begin: {reason}"));
                self.state.tasks.entry(task).or_default().last_failure.get_or_insert(failure.into());
            }
            JournalEntry::Retrying { error, until, .. } => {
                self.transition_task(task, TaskState::Backoff, Some(*until));
                self.state.tasks.entry(task).and_modify(|task| {
                    task.failure_count += 1;
                    task.last_failure = Some(error.clone());
                });
            }
            JournalEntry::Halted { error, .. } => {
                if let Some(TaskState::SubFlow(frame)) = self.state.tasks.get(&task).map(|task| task.state.clone()) {
                    self.set_timer(task, None);
                    self.fail_frame(frame, error, true);
                }
            }
            JournalEntry::Succeeded { step, output, .. } => {
                if !self.get_step(&self.program, task).secret_fields.is_empty() {
                    self.record_returned_secrets(output);
                }
                self.complete_task(task, step, StepOutcome::Succeeded { output: output.clone(), errors: None })
            }
            JournalEntry::Failed { step, error } => self.complete_task(task, step, StepOutcome::Failed(error.clone())),
            JournalEntry::Skipped { step, reason } => {
                self.state.get_frame_mut(task.frame).is_incomplete |= *reason == SkipReason::Halted;
                self.complete_task(task, step, StepOutcome::Skipped);
            }
            _ => {}
        }
    }

    fn record_returned_secrets(&mut self, output: &Value) {
        let secrets = &mut self.state.returned_secrets;
        for reference in collect_encrypted_secrets(output) {
            secrets.retain(|earlier| *earlier != reference);
            secrets.push(reference);
            secrets.drain(..secrets.len().saturating_sub(MAX_MASKED_RETURNED_SECRETS));
        }
    }

    /// Replaces the timer of `task_id`. A `wake_at_ms` of `None` clears the timer.
    pub(crate) fn set_timer(&mut self, task_id: TaskId, wake_at_ms: Option<u64>) {
        let Some(task) = self.state.tasks.get_mut(&task_id) else { return };
        if let Some(previous_wake_at_ms) = std::mem::replace(&mut task.wake_at_ms, wake_at_ms) {
            self.state.timers.remove(&(previous_wake_at_ms, task_id));
        }
        if let Some(wake_at_ms) = wake_at_ms {
            self.state.timers.insert((wake_at_ms, task_id));
        }
    }

    /// Moves `task` to `next_state`, and releases the previous state's reservation, wait or frame. The first
    /// transition of a task marks the task as started.
    fn transition_task(&mut self, task: TaskId, next_state: TaskState, wake_at_ms: Option<u64>) {
        if !self.state.tasks.contains_key(&task) {
            match (self.state.get_progress_mut(task), task.element) {
                (StepProgress::Expanded(foreach), Some(index)) => {
                    foreach.next_index = index + 1;
                    foreach.active_count += 1;
                }
                (progress, _) => *progress = StepProgress::Started,
            }
        }
        match std::mem::replace(&mut self.state.tasks.entry(task).or_default().state, next_state) {
            TaskState::Running { reserved, timing, .. } => {
                self.state.budget_tracker.release_reservation(&reserved, timing);
                if !self.state.budget_blocked.is_empty() {
                    self.state.work_queue.push_back(WorkItem::RetryBudgetBlocked);
                }
            }
            TaskState::Waiting(wait) => {
                self.state.waits.remove(&wait.id);
            }
            TaskState::SubFlow(frame) => {
                self.state.frames.remove(&frame);
            }
            _ => {}
        }
        self.set_timer(task, wake_at_ms);
    }

    fn complete_task(&mut self, task: TaskId, path: &StepPath, mut outcome: StepOutcome) {
        let was_active = self.state.tasks.contains_key(&task);
        let mut gates = BTreeMap::new();
        if was_active {
            self.transition_task(task, TaskState::Ready, None);
            gates = self.state.tasks.remove(&task).map(|task| task.gates).unwrap_or_default();
        }
        self.state.reused_results.remove(path);
        let program = &self.program;
        let state = &mut self.state;
        let frame = state.frames.get_mut(&task.frame).expect("a frame outlives its tasks");
        let step = &program.flows[frame.flow_index as usize].steps[task.slot as usize];
        // A `foreach` with `continue_on_error` always has an output, so it tolerates only the failures of its items.
        let is_entire_foreach = step.foreach.is_some() && task.element.is_none();
        let fatal_failure = if let StepOutcome::Failed(failure) = &outcome {
            Some(failure.clone()).filter(|failure| is_entire_foreach || !continues_on_failure(step, failure))
        } else {
            None
        };
        if step.traits().is_gate {
            let status = match outcome {
                StepOutcome::Succeeded { .. } => GateStatus::Pass,
                StepOutcome::Failed(_) => GateStatus::Fail,
                StepOutcome::Skipped => GateStatus::Skipped,
            };
            gates.insert(path.without_item_indexes().to_api_id(), status);
        }
        if !gates.is_empty() {
            let parent_task = frame.parent.and_then(|parent| state.tasks.get_mut(&parent));
            merge_gates(parent_task.map_or(&mut state.gates, |parent_task| &mut parent_task.gates), gates);
        }
        match (&mut frame.steps[task.slot as usize], task.element) {
            (StepProgress::Expanded(foreach), Some(index)) => {
                foreach.next_index = foreach.next_index.max(index + 1);
                foreach.active_count -= u32::from(was_active);
                match outcome {
                    StepOutcome::Succeeded { output, .. } => foreach.outputs[index as usize] = output,
                    StepOutcome::Failed(failure) => {
                        foreach.errors.insert(index, *failure);
                    }
                    StepOutcome::Skipped => foreach.is_incomplete = true,
                }
                foreach.failure = foreach.failure.take().or(fatal_failure.as_deref().cloned());
                if was_active {
                    state.work_queue.push_back(WorkItem::AdvanceTask(task.without_item_index()));
                }
            }
            (progress, _) => {
                if let (StepProgress::Expanded(foreach), StepOutcome::Succeeded { .. }) = (&mut *progress, &outcome) {
                    outcome = collect_foreach_outputs(foreach);
                }
                *progress = StepProgress::Completed(outcome);
                for &step_index in &step.dependents {
                    if let StepProgress::Pending(dependency_count) = &mut frame.steps[step_index as usize] {
                        *dependency_count -= 1;
                        if *dependency_count == 0 {
                            let dependent = TaskId { slot: step_index, element: None, ..task };
                            state.work_queue.push_back(WorkItem::AdvanceTask(dependent));
                        }
                    }
                }
                frame.incomplete_step_count -= 1;
                if frame.incomplete_step_count == 0 {
                    state.work_queue.push_back(WorkItem::CloseFrame(task.frame));
                }
            }
        }
        if let Some(failure) = fatal_failure {
            self.fail_frame(task.frame, &failure, false);
        }
    }

    /// Fails the frame `frame_id`, and each enclosing frame whose step can neither tolerate `failure` nor retry.
    /// If `is_abort` is true, the running attempts in `frame_id` are also cancelled.
    fn fail_frame(&mut self, frame_id: u32, failure: &Failure, is_abort: bool) {
        let frame = self.state.get_frame_mut(frame_id);
        let is_first_failure = frame.failure.is_none();
        frame.failure.get_or_insert_with(|| failure.clone());
        let parent = frame.parent.filter(|_| is_first_failure);
        self.drain_frame(frame_id, is_abort.then_some(failure));
        if let Some(parent) = parent {
            let step = self.get_step(&self.program, parent);
            if !continues_on_failure(step, failure) && self.state.tasks[&parent].failure_count >= step.retry.times {
                self.fail_frame(parent.frame, failure, false);
            }
        }
    }

    fn drain_frame(&mut self, frame_id: u32, abort_reason: Option<&Failure>) {
        let frame = self.state.get_frame_mut(frame_id);
        if frame.is_failing && (abort_reason.is_none() || frame.abort_reason.is_some()) {
            return;
        }
        frame.is_failing = true;
        frame.abort_reason = abort_reason.cloned();
        // At the front of the queue, so that no queued work starts before the running attempts are cancelled.
        self.state.work_queue.push_front(WorkItem::DrainFrame(frame_id));
        self.state.work_queue.extend(self.state.budget_blocked.drain(..));
        self.state.requeue_permit_requests(TaskId::get_frame_range(frame_id));
        for task in self.state.list_frame_tasks(frame_id) {
            if let TaskState::SubFlow(child) = self.state.tasks[&task].state
                && !self.get_step(&self.program, task).always
            {
                self.drain_frame(child, abort_reason);
            }
        }
    }
}

/// Adds `source` to `target`, keeping the worst status of each gate.
fn merge_gates(target: &mut BTreeMap<Text, GateStatus>, mut source: BTreeMap<Text, GateStatus>) {
    // Inserting the smaller map keeps deeply nested sub-flows from being quadratic.
    if source.len() > target.len() {
        std::mem::swap(target, &mut source);
    }
    for (name, status) in source {
        target.entry(name).and_modify(|worst| *worst = status.max(*worst)).or_insert(status);
    }
}

fn collect_foreach_outputs(foreach: &mut ForeachState) -> StepOutcome {
    let build_error_value = |(index, failure): (&u32, &Failure)| {
        Value::object([
            ("code", <&str>::from(failure.code).into()),
            ("index", (*index).into()),
            ("message", failure.message.as_str().into()),
        ])
    };
    let errors =
        (!foreach.errors.is_empty()).then(|| StoredValue(Value::list(foreach.errors.iter().map(build_error_value))));
    StepOutcome::Succeeded {
        output: StoredValue(Value::list(foreach.outputs.drain(..).map(|output| output.0))),
        errors,
    }
}
