//! Formats journal records for `weir logs` and the web UI.

use weir_machine::{JournalEntry, JournalRecord, OutputFileKind};
use weir_spec::duration::format_rounded;

/// Returns a phrase that describes `record`, with its step or run as the subject, or `None` for an internal record.
pub fn describe_record(record: &JournalRecord) -> Option<String> {
    let format_delay = |until_ms: &u64| format_rounded(until_ms.saturating_sub(record.at));
    Some(match &record.entry {
        JournalEntry::Inherited(_)
        | JournalEntry::KeyInherited(_)
        | JournalEntry::Began { .. }
        | JournalEntry::Commanded { .. }
        | JournalEntry::Kept { kind: OutputFileKind::Transcript, .. } => return None,
        JournalEntry::Released => "left the queue".into(),
        JournalEntry::Expanded { count, .. } => format!("has {count} item{}", if *count == 1 { "" } else { "s" }),
        JournalEntry::Started { attempt: 1, .. } => "started".into(),
        JournalEntry::Started { attempt, .. } => format!("started attempt {attempt}"),
        JournalEntry::Sleeping { until, .. } => format!("sleeps for {}", format_delay(until)),
        JournalEntry::Waiting(wait) => format!("waits for an answer to `{}`", wait.id),
        JournalEntry::Answered { by, .. } => format!("was answered by {by}"),
        JournalEntry::Spent { spend, .. } if spend.dollars.is_sign_negative() => {
            format!("cost ${} less than estimated", spend.dollars.abs())
        }
        JournalEntry::Spent { spend, .. } => format!("spent {spend}"),
        JournalEntry::Interrupted { .. } => "was interrupted".into(),
        JournalEntry::Withdrawn { reason, .. } => format!("did not begin: {reason}"),
        JournalEntry::Retrying { error, until, .. } => {
            format!("failed, and retries in {}: {}", format_delay(until), error.message)
        }
        JournalEntry::Kept { kind, name, .. } => {
            format!("stored the {} {name}", if *kind == OutputFileKind::Artifact { "artifact" } else { "handoff" })
        }
        JournalEntry::Oversized { .. } => "stored its result as an artifact".into(),
        JournalEntry::Succeeded { adopted, .. } => {
            if *adopted { "succeeded in the earlier run" } else { "succeeded" }.into()
        }
        JournalEntry::Failed { error, .. } => format!("failed: {}", error.message),
        JournalEntry::Skipped { reason, .. } => format!("was skipped: {reason}"),
        JournalEntry::Halted { error, .. } => format!("is being aborted: {}", error.message),
        JournalEntry::Finished(outcome) => {
            if outcome.result.is_ok() { "completed" } else { "finished unsuccessfully" }.into()
        }
    })
}
