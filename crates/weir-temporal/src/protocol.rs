//! The payloads that pass through Temporal. They are a stored format: add fields, but never change a serialized name.
//!
//! The workflow forwards [`PayloadRef`]s without decoding them, so it depends only on the types in this file.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use temporalio_common::search_attributes::SearchAttributeKey;
use weir_engine::RunState;
use weir_machine::{JournalFormat, RunSignal, SchedulerEvent, TaskId};
use weir_spec::{Digest, Text, flowspec::is_default};

use crate::limiter_protocol::LimitKey;

/// The latest format of workflow histories and the object store. A store keeps the format that it was created with,
/// and a run the format that it was admitted with, so that the processes of an earlier release can still use them.
pub(crate) const CLUSTER_FORMAT_VERSION: u32 = 2;
const _: () = assert!(JournalFormat::LATEST.is_allowed_in(CLUSTER_FORMAT_VERSION), "increment CLUSTER_FORMAT_VERSION");

/// Returns the format of the histories and the archived journal of a run that has `journal_format`.
pub(crate) fn select_cluster_format(journal_format: JournalFormat) -> u32 {
    if journal_format.is_allowed_in(1) { 1 } else { CLUSTER_FORMAT_VERSION }
}

pub(crate) const TASK_QUEUE: &str = "weir";
pub(crate) const WORKFLOW_TYPE: &str = "weir.run";
pub(crate) const TICK_ACTIVITY_TYPE: &str = "weir.turn";
pub(crate) const UPDATE_NAME: &str = "weir.tell";
/// Takes a [`PhaseReport`].
pub(crate) const PHASE_SIGNAL_NAME: &str = "weir.phase";

pub(crate) const FLOW_ATTRIBUTE: SearchAttributeKey<String> = SearchAttributeKey::keyword("WeirFlow");
pub(crate) const STATE_ATTRIBUTE: SearchAttributeKey<String> = SearchAttributeKey::keyword("WeirState");
/// The memo key of the admission time, which differs from the workflow's start time after a continue-as-new.
pub(crate) const ADMITTED_AT_MEMO_KEY: &str = "admitted";
/// The memo key of a run's deployment id, which is empty if the run is not served. A run of format 1 has no such memo.
pub(crate) const DEPLOYMENT_MEMO_KEY: &str = "deployment";

/// A string of any length, inline or in the object store. Serialized in workflow histories and run manifests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PayloadRef {
    Inline(String),
    Stored(Digest),
}

impl PayloadRef {
    /// Returns the approximate size that this payload adds to a history.
    pub(crate) fn estimate_size_bytes(&self) -> usize {
        100 + if let Self::Inline(string) = self { string.escape_default().count() } else { 0 }
    }
}

/// Consecutive lines of a journal. Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct JournalSegment {
    /// The sequence number of the last line.
    #[serde(rename = "last")]
    pub(crate) last_sequence: u64,
    /// The journal's hash after the last line.
    pub(crate) hash: Digest,
    pub(crate) lines: PayloadRef,
}

/// The workflow's input, at its first start and at each continue-as-new. Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WorkflowInput {
    pub(crate) format: u32,
    pub(crate) journal: Vec<JournalSegment>,
    #[serde(rename = "plan")]
    pub(crate) pending_work: PendingWork,
    /// The key of the permit that the run holds or awaits, and must release when it finishes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) limit_key: Option<LimitKey>,
    /// Whether the workflow has yet to confirm the run's reservation for `limit_key`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_reservation: bool,
}

/// The run's state and the work that the workflow has yet to do. Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PendingWork {
    pub(crate) state: RunState,
    #[serde(rename = "orders")]
    pub(crate) attempt_batches: VecDeque<AttemptBatch>,
    /// The time at which the next tick is due.
    #[serde(rename = "wake_at")]
    pub(crate) wake_at_ms: Option<u64>,
    /// Whether another tick is due immediately.
    pub(crate) has_work: bool,
    /// Whether only user input can advance the run.
    pub(crate) is_idle: bool,
    /// Whether the run is cancelled or over budget, so that further ticks only drain it.
    pub(crate) is_stopping: bool,
}

/// Attempts to dispatch that share their payloads. Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AttemptBatch {
    /// A serialized `RunManifest`.
    #[serde(rename = "scene")]
    pub(crate) manifest: PayloadRef,
    /// A serialized `Vec<StartAttempt>`.
    pub(crate) starts: PayloadRef,
    pub(crate) attempts: VecDeque<AttemptId>,
}

/// Identifies one attempt of a task. Serialized in workflow histories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct AttemptId {
    pub(crate) task: TaskId,
    pub(crate) attempt: u32,
}

/// The input of the `weir.attempt` activity: one attempt of an [`AttemptBatch`]. Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AttemptActivityInput {
    #[serde(rename = "scene")]
    pub(crate) manifest: PayloadRef,
    pub(crate) starts: PayloadRef,
    pub(crate) id: AttemptId,
    /// Whether the run's format allows the result [`SchedulerEvent::Withdrawn`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) can_withdraw: bool,
}

/// What a worker has reported of an attempt. It only increases, so a delayed report changes nothing. Serialized
/// in workflow histories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AttemptPhase {
    /// The attempt will not begin until the workflow's history has the report `Begun`.
    Preparing,
    Begun,
}

/// The argument of the [`PHASE_SIGNAL_NAME`] signal. Serialized in workflow histories.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct PhaseReport {
    pub(crate) id: AttemptId,
    pub(crate) phase: AttemptPhase,
}

/// An external message to a run, sent with the [`UPDATE_NAME`] update. Serialized in [`UpdateRequest::message`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum UpdateMessage {
    Signal { signal: RunSignal, key: Option<Text> },
    Progress(SchedulerEvent),
}

/// The argument of the [`UPDATE_NAME`] update. Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct UpdateRequest {
    /// A serialized [`UpdateMessage`].
    pub(crate) message: PayloadRef,
    /// True for usage reports, which the validator rejects first when the history nears its size limit.
    pub(crate) is_progress: bool,
    /// The update's result if the run finishes before a tick receives `message`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) result_if_finished: UpdateResult,
}

/// The result of the [`UPDATE_NAME`] update: a serialized `SignalError` if the scheduler rejected the signal.
pub(crate) type UpdateResult = Option<PayloadRef>;

/// An event since the last tick. Serialized in [`TickRequest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WorkflowEvent {
    /// The attempt completed. `event` is a serialized [`SchedulerEvent`] or, from format 2, a list of them.
    Reported { id: AttemptId, event: PayloadRef, was_stopped: bool },
    /// The attempt's activity failed or missed its heartbeats, so its outcome is unknown.
    Lost(AttemptId),
    /// The attempt was cancelled before any worker received it, or its worker died before it began.
    Withdrawn(AttemptId),
    /// An update arrived. `message` is a serialized [`UpdateMessage`].
    #[serde(rename = "told")]
    UpdateReceived {
        #[serde(rename = "ticket")]
        update_id: usize,
        message: PayloadRef,
    },
    /// The workflow was cancelled in Temporal itself.
    Cancelled,
    /// The run holds its deployment's permit.
    PermitGranted,
}

/// Serialized as the input of the [`TICK_ACTIVITY_TYPE`] local activity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TickRequest {
    /// The journal's hash before this tick.
    #[serde(rename = "after")]
    pub(crate) journal_digest: Digest,
    /// Sent only when the worker may not have the run cached.
    pub(crate) journal: Option<Vec<JournalSegment>>,
    #[serde(rename = "news")]
    pub(crate) events: Vec<WorkflowEvent>,
    #[serde(rename = "advances")]
    pub(crate) should_advance: bool,
    /// Whether attempts are queued in the workflow. A continue-as-new may have to include them in its input, so the
    /// payloads of new attempts must be offloaded.
    pub(crate) is_backlogged: bool,
    /// The number of further attempts that the workflow can dispatch.
    pub(crate) free_slot_count: usize,
    /// Temporal's time, so that a timer that has fired is due even on a worker whose clock is behind.
    #[serde(rename = "now")]
    pub(crate) now_ms: u64,
}

/// The result of the [`TICK_ACTIVITY_TYPE`] local activity. Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TickResult {
    #[serde(rename = "piece")]
    pub(crate) segment: Option<JournalSegment>,
    #[serde(rename = "plan")]
    pub(crate) pending_work: PendingWork,
    #[serde(rename = "stops")]
    pub(crate) tasks_to_cancel: Vec<TaskId>,
    /// Each result with its `update_id`.
    #[serde(rename = "verdicts")]
    pub(crate) update_results: Vec<(usize, UpdateResult)>,
}
