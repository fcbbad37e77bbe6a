//! The [`Scheduler`] type: construction, journal replay and state queries.

use std::sync::Arc;

use weir_spec::{
    Program, StepPath, StoredValue,
    program::{Flow, Step},
};

use crate::{
    config::{RunConfig, RunPaths},
    journal::{JournalEntry, JournalRecord},
    protocol::{SchedulerOutput, TaskId},
    state::{ActiveTask, FlowFrame, ROOT_FRAME_ID, SchedulerState, StepProgress, TaskState, WorkItem},
};

pub struct Scheduler {
    pub(crate) program: Arc<Program>,
    pub(crate) state: SchedulerState,
    pub(crate) output: SchedulerOutput,
    /// If true, entries are output but not applied, so that `verify_journal` can compute the expected next entries.
    pub(crate) is_dry_run: bool,
}

/// A journal record that the program could not have produced.
#[derive(Debug, thiserror::Error)]
#[error("journal entry {sequence} does not match the flow: {reason}")]
pub struct ReplayError {
    pub sequence: u64,
    pub reason: String,
}

impl Scheduler {
    pub fn new(program: Arc<Program>, config: RunConfig, paths: RunPaths) -> Self {
        let main_flow_index = program.main_flow_index();
        let inputs = config.inputs.clone();
        let mut state = SchedulerState { paths, ..SchedulerState::default() };
        state.budget_tracker.usage = config.spent_before;
        state.budget_tracker.running_time_ms = config.time_before;
        state.config = config;
        let mut scheduler = Self::from_state(program, state);
        scheduler.open_frame(main_flow_index, None, inputs);
        scheduler
    }

    /// Restores a scheduler from `state`, which must have been captured when no output was pending.
    pub fn from_state(program: Arc<Program>, state: SchedulerState) -> Self {
        Self { program, state, output: SchedulerOutput::default(), is_dry_run: false }
    }

    /// Replays `records`, whose writer has terminated, and marks every running attempt as interrupted at `now_ms`.
    pub fn recover_from_journal(
        program: Arc<Program>,
        config: RunConfig,
        paths: RunPaths,
        records: &[JournalRecord],
        now_ms: u64,
    ) -> Result<Self, ReplayError> {
        let mut scheduler = Self::new(program, config, paths);
        for record in records {
            scheduler.replay_record(record)?;
        }
        scheduler.interrupt_running_attempts(now_ms);
        Ok(scheduler)
    }

    /// Returns the configuration of a run that resumes this run. `spent_before` includes the reservations of
    /// interrupted attempts.
    pub fn build_resume_config(&self) -> RunConfig {
        let tracker = &self.state.budget_tracker;
        RunConfig { spent_before: tracker.usage, time_before: tracker.running_time_ms, ..self.state.config.clone() }
    }

    pub fn state(&self) -> &SchedulerState {
        &self.state
    }

    /// Applies a `record` that a previous owner of the run wrote.
    pub fn replay_record(&mut self, record: &JournalRecord) -> Result<(), ReplayError> {
        let task = self.resolve_record_task(record)?;
        self.state.now_ms = record.at;
        self.apply_entry(task, &record.entry);
        Ok(())
    }

    pub fn take_output(&mut self) -> SchedulerOutput {
        std::mem::take(&mut self.output)
    }

    pub fn is_finished(&self) -> bool {
        self.state.is_finished
    }

    /// Whether any attempt has started and not reported a result.
    pub fn has_running_attempts(&self) -> bool {
        self.state.budget_tracker.has_running_attempts()
    }

    /// Whether an attempt is ready to start, and waits for [`crate::SchedulerEvent::PermitAvailable`].
    pub fn is_waiting_for_permit(&self) -> bool {
        !self.state.permit_blocked.is_empty() && !self.state.config.queued
    }

    /// Whether the run is cancelled or over budget, so that only its `always` steps can still start.
    pub fn is_aborted(&self) -> bool {
        self.state.get_frame(ROOT_FRAME_ID).abort_reason.is_some()
    }

    /// Whether [`Scheduler::advance`] can make progress immediately.
    pub fn has_work(&self) -> bool {
        let state = &self.state;
        !state.work_queue.is_empty()
            && state.pending_evaluation.is_none()
            && !state.is_finished
            && (!state.config.queued || state.get_frame(ROOT_FRAME_ID).is_failing)
    }

    /// Whether only a signal can advance the run.
    pub fn is_idle(&self) -> bool {
        let waits_for_timer = |task: &ActiveTask| matches!(task.state, TaskState::Sleeping { .. } | TaskState::Backoff);
        !self.has_running_attempts()
            && !self.has_work()
            && !self.is_waiting_for_permit()
            && self.state.pending_evaluation.is_none()
            && !self.state.tasks.values().any(waits_for_timer)
    }

    /// Returns the time at which [`Scheduler::advance`] must be called even if no event arrives.
    pub fn compute_next_wake_ms(&self) -> Option<u64> {
        let budget_deadline_ms =
            self.state.budget_tracker.compute_deadline_ms(&self.state.config.budget).filter(|_| !self.is_aborted());
        let first_timer_ms = self.state.timers.first().map(|(wake_at_ms, _)| *wake_at_ms);
        first_timer_ms.into_iter().chain(budget_deadline_ms).min()
    }

    pub(crate) fn get_flow<'a>(&self, program: &'a Program, frame: u32) -> &'a Flow {
        &program.flows[self.state.get_frame(frame).flow_index as usize]
    }

    pub(crate) fn get_step<'a>(&self, program: &'a Program, task: TaskId) -> &'a Step {
        &self.get_flow(program, task.frame).steps[task.slot as usize]
    }

    pub(crate) fn format_task_path(&self, task: TaskId) -> StepPath {
        let parent_path = self.state.get_frame(task.frame).parent_path.as_ref();
        StepPath::new(parent_path, &self.get_step(&self.program, task).id, task.element)
    }

    /// Creates a frame for the flow at `flow_index`, queues its steps that have no dependencies, and returns its id.
    pub(crate) fn open_frame(
        &mut self,
        flow_index: u32,
        parent: Option<(TaskId, StepPath)>,
        inputs: StoredValue,
    ) -> u32 {
        let (parent, parent_path) = parent.unzip();
        let steps = &self.program.flows[flow_index as usize].steps;
        let state = &mut self.state;
        let frame = state.next_frame_id;
        state.next_frame_id += 1;
        state.total_task_count += steps.len();
        for (step_index, step) in (0..).zip(steps) {
            if step.dependencies.is_empty() {
                state.work_queue.push_back(WorkItem::AdvanceTask(TaskId { frame, slot: step_index, element: None }));
            }
        }
        if steps.is_empty() {
            state.work_queue.push_back(WorkItem::CloseFrame(frame));
        }
        state.frames.insert(
            frame,
            FlowFrame {
                flow_index,
                parent,
                parent_path,
                inputs,
                steps: steps.iter().map(|step| StepProgress::Pending(step.dependencies.len() as u32)).collect(),
                incomplete_step_count: steps.len() as u32,
                failure: None,
                is_failing: false,
                abort_reason: None,
                is_incomplete: false,
            },
        );
        frame
    }

    /// Returns the task that `record` refers to, if any. Fails if `record` is not valid in the current state.
    pub(crate) fn resolve_record_task(&self, record: &JournalRecord) -> Result<Option<TaskId>, ReplayError> {
        let build_error = |reason: String| ReplayError { sequence: record.sequence, reason };
        if self.state.is_finished {
            return Err(build_error("the run had already finished".into()));
        }
        let Some(path) = record.entry.step_path() else { return Ok(None) };
        let task = self.find_task(path).ok_or_else(|| build_error(format!("no open frame has a step `{path}`")))?;
        let is_ready = match (self.state.get_progress(task), task.element) {
            (StepProgress::Pending(0) | StepProgress::Started, None) => true,
            (StepProgress::Expanded(foreach), Some(index)) => {
                (index == foreach.next_index && (index as usize) < foreach.outputs.len())
                    || self.state.tasks.contains_key(&task)
            }
            (StepProgress::Expanded(foreach), None) => foreach.active_count == 0,
            _ => false,
        };
        // A sub-flow's step transitions only after all steps of its frame have completed.
        let is_running_sub_flow = matches!(
            self.state.tasks.get(&task).map(|task| &task.state),
            Some(TaskState::SubFlow(frame)) if self.state.get_frame(*frame).incomplete_step_count > 0
        );
        if !is_ready || (is_running_sub_flow && !matches!(record.entry, JournalEntry::Halted { .. })) {
            return Err(build_error(format!("`{path}` has already completed, or depends on an incomplete step")));
        }
        Ok(Some(task))
    }

    fn find_task(&self, path: &StepPath) -> Option<TaskId> {
        let mut task: Option<TaskId> = None;
        for segment in path.segments() {
            let frame = match task {
                None => ROOT_FRAME_ID,
                Some(parent) if let TaskState::SubFlow(frame) = self.state.tasks.get(&parent)?.state => frame,
                Some(_) => return None,
            };
            let step_index = self.get_flow(&self.program, frame).find_step_index(segment.id)?;
            task = Some(TaskId { frame, slot: step_index, element: segment.item_index });
        }
        task
    }
}
