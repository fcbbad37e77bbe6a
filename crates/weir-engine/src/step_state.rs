//! The state of each step of a run: a projection of the journal.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::Serialize;
use weir_machine::{JournalEntry, JournalRecord, SkipReason};
use weir_spec::{Failure, Program, StepPath};

/// The status of a step. Serialized in JSON output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StepStatus {
    #[default]
    Pending,
    Running,
    Sleeping,
    Retrying,
    Waiting,
    Succeeded,
    Failed,
    Skipped,
}

#[derive(Clone, Debug)]
pub struct StepState {
    pub path: StepPath,
    pub status: StepStatus,
    pub attempt_count: u32,
    /// Entries for `path` before this sequence belong to an earlier attempt of an enclosing sub-flow.
    pub first_sequence: u64,
    /// Whether the step's result was reused from an earlier run.
    pub is_reused: bool,
    pub started_at_ms: Option<u64>,
    pub completed_at_ms: Option<u64>,
    /// The number of items, if the step has a `foreach`.
    pub item_count: Option<u32>,
    pub error: Option<Box<Failure>>,
    pub skip_reason: Option<SkipReason>,
}

/// The main flow's steps in declaration order, followed by `foreach` items and sub-flow steps in start order. A
/// retried sub-flow has only the steps of its latest attempt.
#[derive(Default)]
pub struct StepStateTable {
    /// `None` for a step that was removed.
    states: Vec<Option<StepState>>,
    indexes_by_path: HashMap<StepPath, usize>,
    /// The paths of the steps in sub-flows, ordered so that a retry finds its own without a scan.
    nested_paths: BTreeSet<StepPath>,
}

impl StepStateTable {
    pub fn new(program: &Program) -> Self {
        let mut table = Self::default();
        for step in &program.main_flow().steps {
            table.get_or_insert_step(&step.id.clone().into(), 0);
        }
        table
    }

    pub fn iter(&self) -> impl Iterator<Item = &StepState> {
        self.states.iter().flatten()
    }

    pub fn get(&self, path: &str) -> Option<&StepState> {
        self.states[*self.indexes_by_path.get(path)?].as_ref()
    }

    fn get_or_insert_step(&mut self, path: &StepPath, sequence: u64) -> &mut StepState {
        let index = *self.indexes_by_path.entry(path.clone()).or_insert(self.states.len());
        if index == self.states.len() {
            self.states.push(None);
            if path.segments().nth(1).is_some() {
                self.nested_paths.insert(path.clone());
            }
        }
        self.states[index].get_or_insert_with(|| StepState {
            path: path.clone(),
            status: StepStatus::Pending,
            attempt_count: 0,
            first_sequence: sequence,
            is_reused: false,
            started_at_ms: None,
            completed_at_ms: None,
            item_count: None,
            error: None,
            skip_reason: None,
        })
    }

    fn remove_descendants(&mut self, path: &StepPath) {
        for descendant in self.nested_paths.extract_if(path.descendant_range(), |_| true) {
            if let Some(index) = self.indexes_by_path.remove(&descendant) {
                self.states[index] = None;
            }
        }
    }

    /// Applies `record`, and returns the step whose status it changed, if any.
    pub fn apply_record(&mut self, record: &JournalRecord) -> Option<&StepState> {
        let status = match &record.entry {
            JournalEntry::Expanded { .. } | JournalEntry::Started { .. } => StepStatus::Running,
            JournalEntry::Sleeping { .. } => StepStatus::Sleeping,
            JournalEntry::Waiting(_) => StepStatus::Waiting,
            JournalEntry::Retrying { .. } | JournalEntry::Withdrawn { .. } => StepStatus::Retrying,
            JournalEntry::Succeeded { .. } => StepStatus::Succeeded,
            JournalEntry::Failed { .. } => StepStatus::Failed,
            JournalEntry::Skipped { .. } => StepStatus::Skipped,
            _ => return None,
        };
        if let JournalEntry::Started { step, attempt: 2.., .. } = &record.entry {
            self.remove_descendants(step);
        }
        let step = self.get_or_insert_step(record.entry.step_path()?, record.sequence);
        step.status = status;
        step.error = None;
        step.skip_reason = None;
        step.completed_at_ms =
            matches!(status, StepStatus::Succeeded | StepStatus::Failed | StepStatus::Skipped).then_some(record.at);
        match &record.entry {
            JournalEntry::Expanded { count, .. } => step.item_count = Some(*count),
            JournalEntry::Started { attempt, .. } => step.attempt_count = *attempt,
            JournalEntry::Succeeded { adopted, .. } => step.is_reused = *adopted,
            JournalEntry::Retrying { error, .. } | JournalEntry::Failed { error, .. } => {
                step.error = Some(error.clone())
            }
            JournalEntry::Skipped { reason, .. } => step.skip_reason = Some(reason.clone()),
            _ => {}
        }
        if status != StepStatus::Skipped && !step.is_reused {
            step.started_at_ms.get_or_insert(record.at);
            step.attempt_count = step.attempt_count.max(1);
        }
        Some(step)
    }
}
