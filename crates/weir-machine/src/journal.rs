//! Journal entry types. They are a stored format: add variants and fields, but never change existing ones.

use serde::{Deserialize, Serialize};
use weir_spec::{Digest, Failure, StepPath, StoredValue, Text, budget::Usage, flowspec::is_default};

use crate::wait::UserInputRequest;

/// An entry with its position and timestamp. Each journal line is `[at, entry]`, serialized.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalRecord {
    /// The 1-based position in the journal. Sequence 1 is the run's admission.
    pub sequence: u64,
    /// Unix timestamp in milliseconds.
    pub at: u64,
    pub entry: JournalEntry,
}

/// A state transition of a run. Serialized in the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JournalEntry {
    /// A queued run may start.
    Released,
    /// A result from an earlier run, to be reused instead of executing the step.
    Inherited(Box<ReusedResult>),
    KeyInherited(InheritedKey),
    /// The `foreach` expression of `step` evaluated to `items`.
    Expanded {
        step: StepPath,
        items: StoredValue,
        count: u32,
    },
    /// The intent to start an attempt, or the invocation of a sub-flow.
    Started {
        step: StepPath,
        attempt: u32,
        input: StoredValue,
        #[serde(default, skip_serializing_if = "Usage::is_zero")]
        reserved: Usage,
    },
    /// A worker began the attempt `elapsed_ms` before this entry. Only in a run that has `RunConfig::records_begin`.
    /// A long attempt has a second one, which tells when it ended even if its result was delayed.
    Began {
        step: StepPath,
        elapsed_ms: u64,
    },
    Sleeping {
        step: StepPath,
        until: u64,
    },
    Waiting(Box<UserInputRequest>),
    Answered {
        step: StepPath,
        wait: Text,
        by: Text,
    },
    /// `spend` is the change in the usage of `step` since its previous report. Negative dollars correct an estimate.
    Spent {
        step: StepPath,
        spend: Usage,
    },
    /// The process that ran the attempt terminated before the attempt's outcome was recorded.
    Interrupted {
        step: StepPath,
    },
    /// The attempt that `Started` announced never began, so it had no effect. The next attempt is due at `until`.
    /// Since journal format 2.
    Withdrawn {
        step: StepPath,
        reason: Text,
        until: u64,
    },
    Retrying {
        step: StepPath,
        error: Box<Failure>,
        until: u64,
    },
    Kept {
        step: StepPath,
        kind: OutputFileKind,
        name: Text,
        content: StoredValue,
    },
    Succeeded {
        step: StepPath,
        /// Null for an entire `foreach` step, whose output is the list of its items' outputs.
        output: StoredValue,
        #[serde(default, skip_serializing_if = "is_default")]
        adopted: bool,
    },
    Failed {
        step: StepPath,
        error: Box<Failure>,
    },
    Skipped {
        step: StepPath,
        reason: SkipReason,
    },
    /// The run, or the sub-flow of `step`, is aborted by a cancellation, a budget limit or a timeout.
    Halted {
        step: Option<StepPath>,
        error: Box<Failure>,
    },
    /// A signal with the digest `signal` was accepted under the idempotency key `key`.
    Commanded {
        key: Text,
        signal: Digest,
    },
    /// An output that exceeds the limits of a served result, stored as the artifact `result.json`.
    Oversized {
        content: StoredValue,
    },
    Finished(Box<RunOutcome>),
}

/// The result of a step in an earlier run. Serialized in the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReusedResult {
    pub step: StepPath,
    pub result: Result<StoredValue, Failure>,
    /// The input of the attempt that produced `result`.
    pub input: Option<StoredValue>,
    /// Whether `result` is reused only if the step's new input equals `input`.
    pub needs_same_input: bool,
    /// Whether the outcome of the step's last attempt is unknown, so that a user must approve another attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_doubt: bool,
}

/// The state of a step's idempotency key after the runs that this run resumes. Serialized in the journal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InheritedKey {
    pub step: StepPath,
    /// The number of times that the key was replaced, so that a service would repeat the step's effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generation: u32,
    /// Whether an attempt with this key has succeeded, although its result is not reused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_succeeded: bool,
}

/// The data that a run takes from an earlier run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inheritance {
    pub results: Vec<ReusedResult>,
    pub keys: Vec<InheritedKey>,
}

/// The kind of file that a [`JournalEntry::Kept`] stores. Serialized in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputFileKind {
    Artifact,
    Handoff,
    Transcript,
}

/// The reason that a step was skipped. Serialized in the journal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SkipReason {
    WhenFalse,
    /// An expression read the output of the step with this id, which has no output.
    Absent(Text),
    /// The run was failing, or being cancelled.
    Halted,
}

/// The final result of a run. Serialized in the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunOutcome {
    pub result: Result<StoredValue, Failure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gates: Vec<GateResult>,
}

/// The result of one `assert` step; under a `foreach`, the worst `status` of any item. Serialized in the journal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GateResult {
    pub name: Text,
    pub status: GateStatus,
}

/// The status of a gate, ordered from best to worst. Serialized in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GateStatus {
    Skipped,
    Pass,
    Fail,
}

impl std::fmt::Display for SkipReason {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::WhenFalse => f.write_str("its condition is false"),
            Self::Absent(step) => write!(f, "`{step}` has no output"),
            Self::Halted => f.write_str("the run is terminating"),
        }
    }
}

impl JournalEntry {
    pub fn step_path(&self) -> Option<&StepPath> {
        match self {
            Self::Released
            | Self::Inherited(_)
            | Self::KeyInherited(_)
            | Self::Commanded { .. }
            | Self::Oversized { .. }
            | Self::Finished(_) => None,
            Self::Halted { step, .. } => step.as_ref(),
            Self::Waiting(wait) => Some(&wait.step),
            Self::Expanded { step, .. }
            | Self::Started { step, .. }
            | Self::Began { step, .. }
            | Self::Sleeping { step, .. }
            | Self::Answered { step, .. }
            | Self::Spent { step, .. }
            | Self::Interrupted { step }
            | Self::Withdrawn { step, .. }
            | Self::Retrying { step, .. }
            | Self::Kept { step, .. }
            | Self::Succeeded { step, .. }
            | Self::Failed { step, .. }
            | Self::Skipped { step, .. } => Some(step),
        }
    }
}
