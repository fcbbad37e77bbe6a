//! Verifies that a flow could have written a journal.
//!
//! Entries with an external cause (an attempt's result, an answer, a cancellation) are accepted as recorded. Every
//! other entry is recomputed from the preceding state, and must match.

use std::{iter, sync::Arc};

use weir_spec::{Failure, Program, value::BlobAccess};

use crate::{
    config::{RunConfig, RunPaths},
    journal::{JournalEntry, JournalRecord, OutputFileKind},
    permit::UnlimitedPermits,
    protocol::{SchedulerCommand, SchedulerEvent, TaskId},
    schedule::BlockReason,
    scheduler::{ReplayError, Scheduler},
    state::{ROOT_FRAME_ID, TaskState, WorkItem},
    wait::{UserInputRequest, WaitKind},
};

/// Replays `records`, and fails at the first record that `program` would not have produced.
pub fn verify_journal(
    program: Arc<Program>,
    config: RunConfig,
    paths: RunPaths,
    records: &[JournalRecord],
    blobs: &dyn BlobAccess,
) -> Result<(), ReplayError> {
    verify_relocated_journal(program, config, paths, records, blobs, |_| iter::empty())
}

/// Like [`verify_journal`], for a run whose paths are uncertain. If a record does not match, evaluates it with each of
/// `iter_other_paths`, and continues with the first that matches.
pub fn verify_relocated_journal<I: Iterator<Item = RunPaths>>(
    program: Arc<Program>,
    config: RunConfig,
    paths: RunPaths,
    records: &[JournalRecord],
    blobs: &dyn BlobAccess,
    iter_other_paths: impl Fn(&JournalRecord) -> I,
) -> Result<(), ReplayError> {
    let mut scheduler = Scheduler::new(program.clone(), config, paths);
    for record in records {
        let task = scheduler.resolve_record_task(record)?;
        if let Some(work_item) = scheduler.find_source_work_item(task, &record.entry) {
            scheduler.state.now_ms = record.at;
            let proposed = scheduler.dry_run_work_item(&program, work_item, blobs);
            let has_match = |entries: &[JournalEntry]| entries.iter().any(|entry| entries_match(entry, &record.entry));
            let matches_with_paths = |paths| {
                scheduler.state.paths = paths;
                has_match(&scheduler.dry_run_work_item(&program, work_item, blobs))
            };
            if !has_match(&proposed) && !iter_other_paths(record).any(matches_with_paths) {
                let format_entry =
                    |entry: &JournalEntry| format!("{:.300}", serde_json::to_string(entry).unwrap_or_default());
                let reason = format!(
                    "expected {}, found {}",
                    proposed.last().map_or("no entry".into(), format_entry),
                    format_entry(&record.entry)
                );
                return Err(ReplayError { sequence: record.sequence, reason });
            }
        }
        scheduler.replay_record(record)?;
        scheduler.state.work_queue.clear();
    }
    Ok(())
}

/// Compares structure and user-authored text, but no message that Weir generates: another version may word it
/// differently. Expressions that read `steps.x.error.message` are unaffected, since replay applies the recorded entry.
fn entries_match(proposed: &JournalEntry, recorded: &JournalEntry) -> bool {
    match (proposed, recorded) {
        (JournalEntry::Failed { step, error }, JournalEntry::Failed { step: recorded_step, error: recorded_error }) => {
            step == recorded_step && error.code == recorded_error.code
        }
        (JournalEntry::Retrying { step, error, until }, JournalEntry::Retrying { error: recorded_error, .. }) => {
            let error = Failure { message: recorded_error.message.clone(), ..(**error).clone() };
            *recorded == JournalEntry::Retrying { step: step.clone(), error: error.into(), until: *until }
        }
        // The prompt of an `approve` or an `ask` is user-authored, and so is compared.
        (JournalEntry::Waiting(wait), JournalEntry::Waiting(recorded_wait))
            if wait.kind == WaitKind::OutcomeUnknown =>
        {
            recorded_wait.prompt.as_str().is_some()
                && **recorded_wait == UserInputRequest { prompt: recorded_wait.prompt.clone(), ..(**wait).clone() }
        }
        (JournalEntry::Finished(outcome), JournalEntry::Finished(recorded_outcome)) => {
            let result = outcome.result.as_ref().map_err(|error| error.code);
            let recorded_result = recorded_outcome.result.as_ref().map_err(|error| error.code);
            outcome.gates == recorded_outcome.gates && result == recorded_result
        }
        _ => proposed == recorded,
    }
}

impl Scheduler {
    /// Returns the work item that would produce `entry`, or `None` if `entry` has an external cause.
    fn find_source_work_item(&mut self, task: Option<TaskId>, entry: &JournalEntry) -> Option<WorkItem> {
        let Some(task_id) = task else {
            return matches!(entry, JournalEntry::Finished(_) | JournalEntry::Oversized { .. })
                .then_some(WorkItem::CloseFrame(ROOT_FRAME_ID));
        };
        let step = self.get_step(&self.program, task_id);
        let waits_for_user = step.traits().waits_for_user();
        let max_retries = step.retry.times;
        let Some(task) = self.state.tasks.get_mut(&task_id) else {
            return Some(WorkItem::AdvanceTask(task_id.without_item_index()));
        };
        match (&task.state, entry) {
            (_, JournalEntry::Halted { .. } | JournalEntry::Kept { kind: OutputFileKind::Transcript, .. }) => None,
            (TaskState::SubFlow(frame), _) => Some(WorkItem::CloseFrame(*frame)),
            (TaskState::OutcomeUnknown, _) => Some(WorkItem::AdvanceTask(task_id)),
            (
                TaskState::Running { .. },
                JournalEntry::Spent { .. } | JournalEntry::Interrupted { .. } | JournalEntry::Withdrawn { .. },
            )
            | (
                TaskState::Running { .. } | TaskState::Sleeping { .. },
                JournalEntry::Kept { .. } | JournalEntry::Succeeded { .. },
            )
            | (TaskState::Sleeping { .. } | TaskState::Waiting(_), JournalEntry::Skipped { .. })
            | (TaskState::Waiting(_), JournalEntry::Answered { .. })
            | (_, JournalEntry::Failed { .. }) => None,
            (TaskState::Running { .. }, JournalEntry::Began { .. }) if self.state.config.records_begin => None,
            (TaskState::Running { .. }, JournalEntry::Retrying { .. }) if task.failure_count < max_retries => None,
            (TaskState::Ready, JournalEntry::Kept { .. } | JournalEntry::Succeeded { .. }) if waits_for_user => None,
            (TaskState::Backoff, _) => {
                task.state = TaskState::Ready;
                Some(WorkItem::AdvanceTask(task_id))
            }
            _ => Some(WorkItem::AdvanceTask(task_id)),
        }
    }

    /// Returns the entries that `work_item` would record, without applying them.
    fn dry_run_work_item(
        &mut self,
        program: &Program,
        work_item: WorkItem,
        blobs: &dyn BlobAccess,
    ) -> Vec<JournalEntry> {
        self.is_dry_run = true;
        let has_incomplete_steps =
            matches!(work_item, WorkItem::CloseFrame(frame) if self.state.get_frame(frame).incomplete_step_count > 0);
        while !has_incomplete_steps
            && let Err(BlockReason::Evaluation) = self.process_work_item(program, &mut UnlimitedPermits, work_item)
        {
            for command in std::mem::take(&mut self.output.commands) {
                if let SchedulerCommand::Evaluate(request) = command {
                    self.handle_event(self.state.now_ms, SchedulerEvent::Evaluated(request.evaluate(program, blobs)));
                }
            }
        }
        self.is_dry_run = false;
        self.state.evaluation_results.clear();
        self.take_output().entries.into_iter().map(|(_, entry)| entry).collect()
    }
}
