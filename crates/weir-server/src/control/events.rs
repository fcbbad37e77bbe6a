//! Projects a run's journal to events.
//!
//! Invariant: an event has the sequence of its journal entry and depends on no later entry, so every reader receives
//! the same events regardless of when it reads.

use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use weir_engine::{Engine, RunStatus, RunWatch};
use weir_machine::{JournalEntry, JournalRecord};

use crate::wire::{API_VERSION, Event, EventKind};

pub(crate) struct RunEventStream {
    engine: Arc<dyn Engine>,
    shutdown_token: CancellationToken,
    watch: RunWatch,
    /// The run's status as of the last journal entry read.
    last_read_status: Arc<RunStatus>,
    /// The reader has received all events up to and including this sequence.
    after_sequence: u64,
}

fn build_event(status: &RunStatus, kind: EventKind) -> Event {
    Event {
        api_version: API_VERSION,
        run_id: status.id().clone(),
        flow_digest: status.admission.flow_digest,
        sequence: status.sequence,
        kind,
        state: status.state,
        step_id: None,
        wait_id: None,
        terminal_reason: status.terminal_reason(),
    }
}

fn project_record_to_event(status: &mut RunStatus, record: &JournalRecord) -> Option<Event> {
    let previous_state = status.state;
    status.apply_record(record);
    match &record.entry {
        JournalEntry::Finished(_) => Some(build_event(status, EventKind::Terminal)),
        JournalEntry::Waiting(wait) => {
            Some(Event { wait_id: Some(wait.id.clone()), ..build_event(status, EventKind::HumanRequired) })
        }
        JournalEntry::Succeeded { step, .. }
        | JournalEntry::Failed { step, .. }
        | JournalEntry::Skipped { step, .. } => {
            Some(Event { step_id: Some(step.to_api_id()), ..build_event(status, EventKind::StepCompleted) })
        }
        _ => (status.state != previous_state).then(|| build_event(status, EventKind::StateChanged)),
    }
}

impl RunEventStream {
    pub(super) fn new(
        engine: Arc<dyn Engine>,
        shutdown_token: CancellationToken,
        watch: RunWatch,
        after_sequence: u64,
    ) -> Self {
        let status = watch.status();
        // An up-to-date reader needs no journal read.
        let last_read_status =
            if status.sequence <= after_sequence { status } else { Arc::new(RunStatus::new(status.admission.clone())) };
        Self { engine, shutdown_token, watch, last_read_status, after_sequence }
    }

    /// Waits for the next events. Returns `None` after the terminal event, at `deadline`, at shutdown or on an engine
    /// error. The reader then reconnects to receive any further events.
    pub(crate) async fn next_batch(&mut self, deadline: Instant) -> Option<Vec<Event>> {
        let mut events = Vec::from_iter(
            (self.after_sequence == 0).then(|| build_event(&self.last_read_status, EventKind::Accepted)),
        );
        while events.is_empty() {
            let last_sequence = self.last_read_status.sequence;
            let next_update =
                tokio::time::timeout_at(deadline, self.watch.wait_until(|status| status.sequence > last_sequence));
            let latest = self.shutdown_token.run_until_cancelled(next_update).await?.ok()?;
            if latest.sequence <= last_sequence || Instant::now() >= deadline {
                return None;
            }
            events = self.read_committed_events().await?;
        }
        self.after_sequence = self.last_read_status.sequence;
        Some(events)
    }

    /// Returns the unread events without waiting for more, or `None` on an engine error.
    pub(crate) async fn read_committed_events(&mut self) -> Option<Vec<Event>> {
        if self.last_read_status.state.is_terminal() {
            return Some(Vec::new());
        }
        let records =
            self.engine.read_journal(self.last_read_status.id(), self.last_read_status.sequence).await.ok()?;
        let status = Arc::make_mut(&mut self.last_read_status);
        let events = records.iter().filter_map(|record| project_record_to_event(status, record));
        Some(events.filter(|event| event.sequence > self.after_sequence).collect())
    }
}
