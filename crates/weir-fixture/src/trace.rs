//! The results of a fixture's run that expectations are compared with.

use std::collections::{BTreeMap, BTreeSet};

use weir_machine::JournalEntry;
use weir_spec::{Failure, StepPath, Value};

use crate::fixture::TerminalStatus;

pub(crate) enum FixtureOutcome {
    /// The flow's output, with its blobs loaded.
    Succeeded(Value),
    Failed(Failure),
}

#[derive(Default)]
pub(crate) struct RunTrace {
    pub(crate) statuses: BTreeMap<StepPath, TerminalStatus>,
    /// The input of each step's last attempt.
    pub(crate) tool_inputs: BTreeMap<StepPath, Value>,
    /// The unmocked scripts that failed, exited with a nonzero code or wrote to standard error. The kernel does not
    /// report whether their sandbox was the cause.
    pub(crate) possibly_denied_scripts: BTreeSet<StepPath>,
}

impl RunTrace {
    /// Returns an explanation for a failed fixture, if the sandbox of an unmocked script may be the cause.
    pub(crate) fn format_sandbox_note(&self) -> Option<String> {
        let path = self.possibly_denied_scripts.first()?;
        let other_count = self.possibly_denied_scripts.len() - 1;
        let others = if other_count == 0 { String::new() } else { format!(" (like {other_count} more)") };
        Some(format!(
            "note: the script `{path}` has no mock{others}, so it ran with no network, and could write only to TMPDIR \
             and the run's directory. If it needs more, add a mock, or run it unconfined with \
             \"mocks\": {{\"{path}\": \"real\"}}"
        ))
    }

    pub(crate) fn record_status(&mut self, entry: &JournalEntry) {
        let (path, status) = match entry {
            JournalEntry::Succeeded { step, .. } => (step, TerminalStatus::Succeeded),
            JournalEntry::Failed { step, .. } => (step, TerminalStatus::Failed),
            JournalEntry::Skipped { step, .. } => (step, TerminalStatus::Skipped),
            _ => return,
        };
        self.statuses.insert(path.clone(), status);
    }
}
