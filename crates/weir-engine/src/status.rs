//! The status of a run: a projection of the journal.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use weir_machine::{JournalEntry, JournalFormat, JournalRecord, OutputFileKind, RunOutcome, UserInputRequest};
use weir_spec::{Digest, Failure, FailureCode, StepPath, StoredValue, TerminalReason, Text, Value, budget::Usage};

use crate::Admission;

/// The state of a run. The names are serialized in the Flow Tool API, and the numbers are stored in SQLite.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::FromRepr,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum RunState {
    Accepted = 0,
    Running = 1,
    Parked = 2,
    Cancelling = 3,
    Completed = 10,
    Failed = 11,
    Cancelled = 12,
}

impl RunState {
    pub fn is_terminal(self) -> bool {
        self as u8 >= Self::Completed as u8
    }

    pub fn is_unsuccessful(self) -> bool {
        matches!(self, Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Debug)]
pub struct RunStatus {
    pub admission: Arc<Admission>,
    pub state: RunState,
    pub sequence: u64,
    pub updated_at_ms: u64,
    /// The chain hash after the entry at `sequence`. `apply_records` sets it; `apply_record` does not.
    pub journal_digest: Digest,
    /// Whether the run waits for its deployment's permit.
    pub is_queued: bool,
    /// Keyed by the path of the waiting step.
    pub open_waits: BTreeMap<StepPath, UserInputRequest>,
    /// Includes the usage of the runs that this run resumes.
    pub usage: Usage,
    pub artifacts: BTreeMap<Text, RunArtifact>,
    pub transcripts: BTreeMap<Text, StoredValue>,
    pub outcome: Option<RunOutcome>,
    /// Whether this process owns the run and only a signal can advance the run. Not derived from the journal.
    pub is_idle: bool,
    /// The error that currently prevents this process from recording the run's progress. Not derived from the journal.
    pub storage_error: Option<String>,
    is_cancelled: bool,
}

#[derive(Clone, Debug)]
pub struct RunArtifact {
    pub step: Option<StepPath>,
    pub content: StoredValue,
}

impl RunArtifact {
    pub const OVERSIZED_RESULT_FILE_NAME: &str = weir_spec::flowspec::OVERSIZED_RESULT_ARTIFACT_NAME;

    /// Returns the bytes of the artifact `name`, whose `content` must have its blobs loaded. A string is written
    /// verbatim, a list of strings is concatenated unless `name` ends with `.json`, and any other value is JSON.
    pub fn encode_content(name: &str, content: &Value) -> Vec<u8> {
        let items = content.as_list().filter(|items| !items.is_empty() && !name.ends_with(".json"));
        let text = content.as_str().map(str::to_owned).or_else(|| items?.iter().map(Value::as_str).collect());
        text.unwrap_or_else(|| format!("{content:#}")).into_bytes()
    }
}

impl RunStatus {
    pub fn new(admission: Arc<Admission>) -> Self {
        Self {
            state: RunState::Accepted,
            sequence: 1,
            updated_at_ms: admission.at,
            journal_digest: Digest::default(),
            is_queued: admission.setup.queued,
            open_waits: BTreeMap::new(),
            usage: admission.setup.spent_before,
            artifacts: BTreeMap::new(),
            transcripts: BTreeMap::new(),
            outcome: None,
            is_idle: false,
            storage_error: None,
            is_cancelled: false,
            admission,
        }
    }

    /// Applies `records`. `journal_digest` is the chain hash after the last record.
    pub fn apply_records(&mut self, records: &[JournalRecord], journal_digest: Digest) {
        for record in records {
            self.apply_record(record);
        }
        self.journal_digest = journal_digest;
    }

    pub fn apply_record(&mut self, record: &JournalRecord) {
        self.sequence = record.sequence;
        self.updated_at_ms = record.at;
        match &record.entry {
            JournalEntry::Released => self.is_queued = false,
            JournalEntry::Waiting(wait) => {
                self.open_waits.insert(wait.step.clone(), (**wait).clone());
            }
            JournalEntry::Answered { step, .. }
            | JournalEntry::Failed { step, .. }
            | JournalEntry::Skipped { step, .. } => {
                self.open_waits.remove(step);
            }
            // A retried sub-flow executes from the start. Signed receipts of format 1 list the earlier artifacts too.
            JournalEntry::Started { step, attempt: 2.., .. }
                if self.admission.setup.journal_format >= JournalFormat::V2 =>
            {
                let descendants = step.descendant_range();
                self.artifacts
                    .retain(|_, artifact| artifact.step.as_ref().is_none_or(|path| !descendants.contains(path)));
            }
            JournalEntry::Spent { spend, .. } => self.usage += *spend,
            JournalEntry::Kept { step, kind: OutputFileKind::Artifact, name, content } => {
                self.artifacts.insert(name.clone(), RunArtifact { step: Some(step.clone()), content: content.clone() });
            }
            JournalEntry::Kept { kind: OutputFileKind::Transcript, name, content, .. } => {
                self.transcripts.insert(name.clone(), content.clone());
            }
            JournalEntry::Oversized { content } => {
                let artifact = RunArtifact { step: None, content: content.clone() };
                self.artifacts.insert(RunArtifact::OVERSIZED_RESULT_FILE_NAME.into(), artifact);
            }
            JournalEntry::Halted { step: None, error } if error.code == FailureCode::Canceled => {
                self.is_cancelled = true;
            }
            JournalEntry::Finished(outcome) => {
                self.outcome = Some((**outcome).clone());
                self.is_queued = false;
            }
            _ => {}
        }
        self.state = match self.terminal_reason() {
            Some(TerminalReason::Success) => RunState::Completed,
            Some(TerminalReason::Canceled) => RunState::Cancelled,
            Some(_) => RunState::Failed,
            None if !self.open_waits.is_empty() => RunState::Parked,
            None if self.is_cancelled => RunState::Cancelling,
            None if self.is_queued => RunState::Accepted,
            None => RunState::Running,
        };
    }

    pub fn id(&self) -> &Text {
        &self.admission.id
    }

    pub fn terminal_reason(&self) -> Option<TerminalReason> {
        self.outcome.as_ref().map(|outcome| {
            outcome.result.as_ref().map_or_else(|failure| failure.terminal_reason, |_| TerminalReason::Success)
        })
    }

    /// The output of a successful run, which may contain blobs.
    pub fn output(&self) -> Option<&Value> {
        self.outcome.as_ref()?.result.as_deref().ok()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.outcome.as_ref()?.result.as_ref().err()
    }
}
