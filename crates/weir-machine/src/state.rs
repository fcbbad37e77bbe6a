//! The scheduler's state for one run.
//!
//! These types are not a stored format: only the simulation tests serialize them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::{Range, RangeBounds},
};

use serde::{Deserialize, Serialize};
use weir_spec::{Digest, Failure, StepPath, StoredValue, Text, budget::Usage};

use crate::{
    budget::{AttemptTiming, BudgetTracker},
    config::{RunConfig, RunPaths},
    evaluation::{EvaluationResult, EvaluationTarget, StepOutcome},
    journal::{GateStatus, ReusedResult},
    protocol::TaskId,
    wait::UserInputRequest,
};

pub(crate) const ROOT_FRAME_ID: u32 = 0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SchedulerState {
    pub(crate) config: RunConfig,
    pub(crate) paths: RunPaths,
    pub(crate) now_ms: u64,
    pub(crate) frames: BTreeMap<u32, FlowFrame>,
    pub(crate) next_frame_id: u32,
    /// The number of steps and `foreach` items so far, which `MAX_RUN_TASKS` limits.
    pub(crate) total_task_count: usize,
    /// The tasks that have started and not completed. A pure step completes immediately, so it is never included.
    #[serde(with = "map_as_pairs")]
    pub(crate) tasks: BTreeMap<TaskId, ActiveTask>,
    pub(crate) timers: BTreeSet<(u64, TaskId)>,
    pub(crate) waits: BTreeMap<Text, TaskId>,
    /// Work that may be ready. Processing an item checks the state again, so a stale or duplicate item is a no-op.
    pub(crate) work_queue: VecDeque<WorkItem>,
    /// Work that is blocked until a budget reservation is released.
    pub(crate) budget_blocked: VecDeque<WorkItem>,
    /// The tasks whose next attempt waits for its own permit, or for the permit of a queued run.
    pub(crate) permit_blocked: BTreeSet<TaskId>,
    /// The driver's results for the first item of `work_queue`.
    pub(crate) evaluation_results: Vec<((TaskId, EvaluationTarget), EvaluationResult)>,
    /// The evaluation that the driver has not completed yet.
    pub(crate) pending_evaluation: Option<(TaskId, EvaluationTarget)>,
    pub(crate) reused_results: BTreeMap<StepPath, ReusedResult>,
    /// The generation of each idempotency key that is not in generation 0.
    pub(crate) key_generations: BTreeMap<StepPath, u32>,
    /// The last `MAX_MASKED_RETURNED_SECRETS` encrypted secrets that steps returned, oldest first.
    pub(crate) returned_secrets: Vec<Text>,
    pub(crate) signal_digests: BTreeMap<Text, Digest>,
    pub(crate) gates: BTreeMap<Text, GateStatus>,
    pub(crate) budget_tracker: BudgetTracker,
    pub(crate) is_finished: bool,
}

/// One invocation of the main flow or of a sub-flow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FlowFrame {
    pub(crate) flow_index: u32,
    pub(crate) parent: Option<TaskId>,
    /// The path of the `parent` task.
    pub(crate) parent_path: Option<StepPath>,
    pub(crate) inputs: StoredValue,
    pub(crate) steps: Vec<StepProgress>,
    pub(crate) incomplete_step_count: u32,
    /// The first failure in this frame.
    pub(crate) failure: Option<Failure>,
    /// Whether this frame or an enclosing frame is failing, in which case only `always` steps may start.
    pub(crate) is_failing: bool,
    /// If set, running attempts are also cancelled, and their steps fail with this failure.
    pub(crate) abort_reason: Option<Failure>,
    /// Whether a step was skipped with `SkipReason::Halted`.
    pub(crate) is_incomplete: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum StepProgress {
    /// Contains the number of dependencies that have not completed.
    Pending(u32),
    Started,
    Expanded(Box<ForeachState>),
    Completed(StepOutcome),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ForeachState {
    pub(crate) items: StoredValue,
    pub(crate) outputs: Vec<StoredValue>,
    pub(crate) errors: BTreeMap<u32, Failure>,
    /// The index of the next item to start. Items start in order.
    pub(crate) next_index: u32,
    pub(crate) active_count: u32,
    /// The first failure that `on_error` does not tolerate.
    pub(crate) failure: Option<Failure>,
    pub(crate) is_incomplete: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ActiveTask {
    pub(crate) state: TaskState,
    pub(crate) attempt_count: u32,
    /// Excludes interrupted attempts, which consume no retry.
    pub(crate) failure_count: u32,
    pub(crate) last_failure: Option<Box<Failure>>,
    pub(crate) wake_at_ms: Option<u64>,
    /// The results of the gates in this task's sub-flow. They count for the run once the task completes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) gates: BTreeMap<Text, GateStatus>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) enum TaskState {
    /// Ready for another attempt.
    #[default]
    Ready,
    Running {
        reserved: Usage,
        usage: Usage,
        timing: AttemptTiming,
    },
    /// Interrupted; another attempt requires a user's approval.
    OutcomeUnknown,
    /// Lasts until the retry starts, even after the timer has fired, so that a halt in between still cancels the retry.
    Backoff,
    Sleeping {
        times_out: bool,
    },
    Waiting(Box<UserInputRequest>),
    SubFlow(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum WorkItem {
    /// Starts the step, starts its next item, starts another attempt, or collects its items' outputs.
    AdvanceTask(TaskId),
    /// Terminates the tasks that a failing frame does not wait for.
    DrainFrame(u32),
    CloseFrame(u32),
    /// Retries the work in `budget_blocked`.
    RetryBudgetBlocked,
}

impl SchedulerState {
    pub(crate) fn get_frame(&self, frame_id: u32) -> &FlowFrame {
        &self.frames[&frame_id]
    }

    pub(crate) fn get_frame_mut(&mut self, frame_id: u32) -> &mut FlowFrame {
        self.frames.get_mut(&frame_id).expect("a frame outlives its tasks")
    }

    pub(crate) fn get_progress(&self, task: TaskId) -> &StepProgress {
        &self.get_frame(task.frame).steps[task.slot as usize]
    }

    pub(crate) fn get_progress_mut(&mut self, task: TaskId) -> &mut StepProgress {
        &mut self.get_frame_mut(task.frame).steps[task.slot as usize]
    }

    pub(crate) fn list_frame_tasks(&self, frame: u32) -> Vec<TaskId> {
        self.tasks.range(TaskId::get_frame_range(frame)).map(|(task, _)| *task).collect()
    }

    /// Queues the work that asks again for the permit of each blocked task in `tasks`.
    pub(crate) fn requeue_permit_requests(&mut self, tasks: impl RangeBounds<TaskId>) {
        for task in self.permit_blocked.extract_if(tasks, |_| true) {
            // The first attempt of an item is started by its `foreach`.
            let owner = if self.tasks.contains_key(&task) { task } else { task.without_item_index() };
            self.work_queue.push_back(WorkItem::AdvanceTask(owner));
        }
    }
}

impl TaskId {
    /// Returns the range that contains every task of `frame`.
    pub(crate) fn get_frame_range(frame: u32) -> Range<Self> {
        let build_first_task = |frame| Self { frame, slot: 0, element: None };
        build_first_task(frame)..build_first_task(frame + 1)
    }

    pub(crate) fn without_item_index(self) -> Self {
        Self { element: None, ..self }
    }
}

/// Serializes a map as a list of pairs, because JSON object keys must be strings.
mod map_as_pairs {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<K: Serialize, V: Serialize, S: Serializer>(
        map: &BTreeMap<K, V>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub(super) fn deserialize<'de, K: Deserialize<'de> + Ord, V: Deserialize<'de>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<BTreeMap<K, V>, D::Error> {
        Vec::deserialize(deserializer).map(BTreeMap::from_iter)
    }
}
