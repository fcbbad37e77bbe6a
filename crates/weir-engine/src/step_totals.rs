//! Cumulative totals for each step: a projection of the journal that only the views of a run need.

use std::collections::BTreeMap;

use weir_machine::{JournalEntry, JournalRecord};
use weir_spec::{StepPath, budget::Usage};

#[derive(Clone, Copy, Debug, Default)]
pub struct StepTotals {
    /// Includes the usage of the step's `foreach` items and sub-flow steps, in every attempt.
    pub usage: Usage,
    /// The number of completed items of a `foreach`, including those in `failed_item_count`.
    pub completed_item_count: u32,
    pub failed_item_count: u32,
    /// The Unix time at which the step's latest sleep or retry backoff expires.
    pub wake_at_ms: u64,
}

#[derive(Default)]
pub struct StepTotalsMap(BTreeMap<StepPath, StepTotals>);

impl StepTotalsMap {
    pub fn get_totals(&self, path: &StepPath) -> StepTotals {
        self.0.get(path).copied().unwrap_or_default()
    }

    fn update_totals(&mut self, path: &StepPath, update: impl FnOnce(&mut StepTotals)) {
        match self.0.get_mut(path) {
            Some(totals) => update(totals),
            None => update(self.0.entry(path.clone()).or_default()),
        }
    }

    pub fn apply_record(&mut self, record: &JournalRecord) {
        match &record.entry {
            JournalEntry::Spent { step, spend } => {
                for path in std::iter::successors(Some(step.clone()), StepPath::container) {
                    self.update_totals(&path, |totals| totals.usage += *spend);
                }
            }
            // A retried sub-flow executes from the start.
            JournalEntry::Started { step, attempt: 2.., .. } => {
                for (_, totals) in self.0.range_mut(step.descendant_range()) {
                    *totals = StepTotals { usage: totals.usage, ..StepTotals::default() };
                }
            }
            JournalEntry::Sleeping { step, until }
            | JournalEntry::Retrying { step, until, .. }
            | JournalEntry::Withdrawn { step, until, .. } => {
                self.update_totals(step, |totals| totals.wake_at_ms = *until);
            }
            JournalEntry::Succeeded { step, .. }
            | JournalEntry::Failed { step, .. }
            | JournalEntry::Skipped { step, .. } => {
                if let Some(foreach_step) = step.foreach_step() {
                    let is_failure = matches!(record.entry, JournalEntry::Failed { .. });
                    self.update_totals(&foreach_step, |totals| {
                        totals.completed_item_count += 1;
                        totals.failed_item_count += u32::from(is_failure);
                    });
                }
            }
            _ => {}
        }
    }
}
