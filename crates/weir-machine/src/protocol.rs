//! The events and signals that a driver sends to the scheduler, and the commands that the scheduler returns.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use weir_spec::{
    Digest, Failure, StepPath, StoredValue, Text, budget::Usage, failure::Retryability, schema::SchemaViolation,
};

use crate::{
    evaluation::{EvaluationRequest, EvaluationResult},
    journal::{Inheritance, JournalEntry},
    wait::WaitAnswer,
};

/// Identifies a step, or one `foreach` item, in one invocation of a flow. Serialized in Temporal histories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId {
    pub(crate) frame: u32,
    /// The index of the step in its flow.
    pub(crate) slot: u32,
    /// The index of the `foreach` item.
    pub(crate) element: Option<u32>,
}

/// An input from the driver. The events of attempts are serialized in Temporal histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SchedulerEvent {
    /// Valid only before the first call of [`crate::Scheduler::advance`].
    Inherit(Inheritance),
    /// A worker began an attempt `elapsed_ms` ago. Ignored unless the run has [`crate::RunConfig::records_begin`].
    Began { task: TaskId, attempt: u32, elapsed_ms: u64 },
    /// An attempt completed. Values above the inline limit are already blobs, and `spend` is the attempt's total usage.
    Attempted {
        task: TaskId,
        attempt: u32,
        result: Result<StoredValue, (Failure, Retryability)>,
        spend: Usage,
        transcript: Option<StoredValue>,
    },
    /// `so_far` is the cumulative usage of a running attempt.
    Spending { task: TaskId, attempt: u32, so_far: Usage },
    /// An attempt will never report a result.
    Interrupted { task: TaskId, attempt: u32 },
    /// An attempt never began, and never will. Valid only from [`crate::JournalFormat::V2`].
    Withdrawn { task: TaskId, attempt: u32, reason: Text },
    /// The result of a [`SchedulerCommand::Evaluate`].
    Evaluated(EvaluationResult),
    /// A permit that [`crate::PermitSource::try_acquire`] refused for the task can now be acquired.
    PermitAvailable(TaskId),
}

/// An external request to a run. Serialized in SQLite and in Temporal histories; the journal records its digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunSignal {
    Cancel {
        by: Text,
    },
    Answer {
        wait: Text,
        by: Text,
        answer: WaitAnswer,
    },
    /// Starts a queued run. Only the engine's limiter sends it.
    Proceed,
    /// A no-op in the scheduler: a run that has an owner is already making all possible progress.
    Resume,
}

impl RunSignal {
    pub fn compute_digest(&self) -> Digest {
        Digest::hash_canonical_json(self)
    }

    /// Returns the result of sending this signal to a finished run, which has no open wait and ignores other signals.
    pub fn check_for_finished_run(&self) -> Result<(), SignalError> {
        if let Self::Answer { wait, .. } = self { Err(SignalError::NoSuchWait(wait.clone())) } else { Ok(()) }
    }
}

/// The reason that a signal was rejected. Serialized in SQLite and in Temporal histories.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum SignalError {
    #[error("no wait with the id `{0}` is open: it is already closed, or was never opened")]
    NoSuchWait(Text),
    #[error("{}", SchemaViolation::format_list(.0))]
    BadAnswer(Vec<SchemaViolation>),
    #[error("the idempotency key was already used for a different command")]
    KeyConflict,
}

/// Not a stored format: only the simulation tests serialize it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SchedulerCommand {
    StartAttempt(Box<StartAttempt>),
    /// Cancels the task's running attempt. The driver must still report the attempt's result.
    CancelAttempt(TaskId),
    /// An expression reads or creates a blob. The scheduler is blocked until it receives [`SchedulerEvent::Evaluated`].
    Evaluate(Box<EvaluationRequest>),
}

/// The parameters of one attempt. Serialized in Temporal histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartAttempt {
    pub task: TaskId,
    pub attempt: u32,
    /// The step is `program.flows[flow].steps[slot]`.
    pub flow: u32,
    pub slot: u32,
    pub path: StepPath,
    pub input: StoredValue,
    pub idempotency_key: String,
    /// The failure that caused this retry.
    pub previous: Option<Failure>,
    pub max_output_tokens: Option<u64>,
    pub dollars_left: Option<Decimal>,
    /// The encrypted secrets that earlier steps returned, which the attempt masks even if it does not receive them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub returned_secrets: Vec<Text>,
}

#[derive(Debug, Default)]
pub struct SchedulerOutput {
    /// Each entry with its Unix timestamp in milliseconds.
    pub entries: Vec<(u64, JournalEntry)>,
    pub commands: Vec<SchedulerCommand>,
}
