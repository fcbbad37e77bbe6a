//! A run's scheduler, cached in memory between ticks. It can always be rebuilt from the journal.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use weir_engine::{
    Admission, Result, RunStatus,
    backend::{DecodedJournal, JournalBatch, PreparedProgram, SchedulerTick, StopSource, has_unknown_outcome},
    now_ms,
};
use weir_machine::{
    Inheritance, JournalEntry, JournalFormat, JournalRecord, RunSignal, Scheduler, SchedulerCommand, SchedulerEvent,
    StartAttempt,
};
use weir_spec::{Digest, Failure, FailureCode, budget::Usage, failure::Retryability};

use crate::{
    dispatch_permits::DispatchPermits,
    limits::MAX_PENDING_ATTEMPTS,
    protocol::{
        AttemptBatch, AttemptId, JournalSegment, PendingWork, TickRequest, TickResult, UpdateMessage, UpdateResult,
        WorkflowEvent,
    },
    run_manifest::RunManifestBuilder,
    store::{ClusterStore, MAX_CONCURRENT_REQUESTS},
    virtual_paths,
};

/// Attempts whose start commands share one payload. Each attempt reads the entire payload, so a larger batch costs
/// more to read, and a smaller batch needs more store requests.
const MAX_ATTEMPTS_PER_BATCH: usize = 16;

pub(crate) struct CachedRun {
    prepared_program: Arc<PreparedProgram>,
    scheduler: Scheduler,
    permits: DispatchPermits,
    status: RunStatus,
    manifest_builder: RunManifestBuilder,
    is_stopping: bool,
}

impl CachedRun {
    /// Runs a new run's first tick, and returns its journal batch and result.
    pub(crate) async fn run_first_tick(
        store: &ClusterStore,
        prepared_program: Arc<PreparedProgram>,
        admission: Admission,
        inheritance: Inheritance,
    ) -> Result<(JournalBatch, TickResult)> {
        let run_paths = virtual_paths::build_virtual_paths(&admission);
        let mut permits = DispatchPermits::new(MAX_PENDING_ATTEMPTS);
        let (scheduler, tick) = SchedulerTick::start_scheduler(
            &admission,
            inheritance,
            run_paths,
            &prepared_program.program,
            &store.blobs,
            &mut permits,
        )
        .await?;
        let status = RunStatus::new(admission.into());
        let mut cached_run = Self {
            prepared_program,
            scheduler,
            permits,
            status,
            manifest_builder: RunManifestBuilder::default(),
            is_stopping: false,
        };
        Ok((tick.batch.clone(), cached_run.build_tick_result(store, tick, Vec::new(), false).await?))
    }

    /// Replays `segments`. Attempts that the journal shows as running stay running: Temporal reports their outcomes.
    pub(crate) async fn recover_from_journal(
        store: &ClusterStore,
        run_id: &str,
        segments: Vec<JournalSegment>,
    ) -> Result<Self> {
        let mut journal = DecodedJournal::default();
        journal.decode_batch(run_id, &store.concat_segments(segments).await?)?;
        let (status, records) = journal.into_status_and_records(run_id)?;
        let admission = &status.admission;
        let prepared_program = store.load_program(admission.flow_digest).await?;
        let mut scheduler = Scheduler::new(
            prepared_program.program.clone(),
            admission.setup.clone(),
            virtual_paths::build_virtual_paths(admission),
        );
        for record in &records {
            scheduler.replay_record(record)?;
        }
        let mut cached_run = Self {
            prepared_program,
            scheduler,
            permits: DispatchPermits::new(0),
            status,
            manifest_builder: RunManifestBuilder::default(),
            is_stopping: false,
        };
        cached_run.apply_records(&records);
        Ok(cached_run)
    }

    pub(crate) fn journal_digest(&self) -> Digest {
        self.status.journal_digest
    }

    pub(crate) async fn run_tick(&mut self, store: &ClusterStore, request: TickRequest) -> Result<TickResult> {
        let min_time_ms = request.now_ms.max(self.status.updated_at_ms);
        let clock = move || now_ms().max(min_time_ms);
        let is_format_2 = self.status.admission.setup.journal_format >= JournalFormat::V2;
        let mut update_results = Vec::new();
        for workflow_event in request.events {
            match workflow_event {
                WorkflowEvent::Reported { id, event, was_stopped } => {
                    let events = if is_format_2 {
                        store.decode_payload(&event).await?
                    } else {
                        vec![store.decode_payload(&event).await?]
                    };
                    let stop_source = if was_stopped { StopSource::Scheduler } else { StopSource::Driver };
                    for event in events {
                        let event =
                            if has_unknown_outcome(&event, stop_source) { build_interrupted_event(id) } else { event };
                        self.scheduler.handle_event(clock(), event);
                    }
                }
                WorkflowEvent::Lost(id) => self.scheduler.handle_event(clock(), build_interrupted_event(id)),
                WorkflowEvent::Withdrawn(id) => {
                    self.scheduler
                        .handle_event(clock(), build_unbegun_event(id, is_format_2, "no worker had begun it"));
                }
                WorkflowEvent::UpdateReceived { update_id, message } => {
                    let message = store.decode_payload(&message).await?;
                    update_results.push((update_id, self.handle_message(store, message, clock()).await?));
                }
                WorkflowEvent::Cancelled => {
                    let signal = RunSignal::Cancel { by: "Temporal".into() };
                    self.handle_message(store, UpdateMessage::Signal { signal, key: None }, clock()).await?;
                }
                WorkflowEvent::PermitGranted => {
                    let message = UpdateMessage::Signal { signal: RunSignal::Proceed, key: None };
                    self.handle_message(store, message, clock()).await?;
                }
            }
        }
        for event in self.permits.refill(request.free_slot_count) {
            self.scheduler.handle_event(clock(), event);
        }
        let batch = JournalBatch::new(self.status.sequence, self.journal_digest());
        let tick = SchedulerTick::advance_scheduler(
            &mut self.scheduler,
            batch,
            &self.prepared_program.program,
            &store.blobs,
            &mut self.permits,
            request.should_advance,
            clock,
        )
        .await?;
        self.build_tick_result(store, tick, update_results, request.is_backlogged).await
    }

    async fn handle_message(
        &mut self,
        store: &ClusterStore,
        message: UpdateMessage,
        timestamp_ms: u64,
    ) -> Result<UpdateResult> {
        match message {
            UpdateMessage::Progress(event) => self.scheduler.handle_event(timestamp_ms, event),
            UpdateMessage::Signal { signal, key } => {
                if let Err(signal_error) = self.scheduler.handle_signal(timestamp_ms, signal, key) {
                    return store.encode_payload(&signal_error).await.map(Some);
                }
            }
        }
        Ok(None)
    }

    async fn build_tick_result(
        &mut self,
        store: &ClusterStore,
        tick: SchedulerTick,
        update_results: Vec<(usize, UpdateResult)>,
        is_backlogged: bool,
    ) -> Result<TickResult> {
        let SchedulerTick { batch, records, commands } = tick;
        self.status.apply_records(&records, batch.hash);
        self.apply_records(&records);
        let mut starts = Vec::new();
        let mut tasks_to_cancel = Vec::new();
        for command in commands {
            match command {
                SchedulerCommand::StartAttempt(start) => starts.push(*start),
                SchedulerCommand::CancelAttempt(task) => tasks_to_cancel.push(task),
                SchedulerCommand::Evaluate(_) => {}
            }
        }
        let pending_work = PendingWork {
            state: self.status.state,
            attempt_batches: self.build_attempt_batches(store, starts, is_backlogged).await?.into(),
            wake_at_ms: self.scheduler.compute_next_wake_ms(),
            has_work: self.scheduler.has_work() || self.permits.can_unblock_task(),
            is_idle: self.scheduler.is_idle(),
            is_stopping: self.is_stopping,
        };
        let segment = if batch.lines.is_empty() { None } else { Some(store.encode_segment(batch).await?) };
        Ok(TickResult { segment, pending_work, tasks_to_cancel, update_results })
    }

    fn apply_records(&mut self, records: &[JournalRecord]) {
        self.manifest_builder.apply_records(records);
        self.is_stopping |=
            records.iter().any(|record| matches!(record.entry, JournalEntry::Halted { step: None, .. }));
    }

    async fn build_attempt_batches(
        &mut self,
        store: &ClusterStore,
        starts: Vec<StartAttempt>,
        is_backlogged: bool,
    ) -> Result<Vec<AttemptBatch>> {
        if starts.is_empty() {
            return Ok(Vec::new());
        }
        // Every activity's input contains a copy of both payloads.
        let by_reference = is_backlogged || starts.len() > MAX_ATTEMPTS_PER_BATCH;
        let manifest = &self.manifest_builder.encode_manifest(store, &self.status, by_reference).await?;
        let chunks: Vec<_> = starts.chunks(MAX_ATTEMPTS_PER_BATCH).map(<[_]>::to_vec).collect();
        let batches = stream::iter(chunks).map(|starts| async move {
            let attempts = starts.iter().map(|start| AttemptId { task: start.task, attempt: start.attempt }).collect();
            let starts = store.encode_payload(&starts).await?;
            let starts = if by_reference { store.offload_payload(starts).await? } else { starts };
            Ok(AttemptBatch { manifest: manifest.clone(), starts, attempts })
        });
        batches.buffered(MAX_CONCURRENT_REQUESTS).try_collect().await
    }
}

fn build_interrupted_event(AttemptId { task, attempt }: AttemptId) -> SchedulerEvent {
    SchedulerEvent::Interrupted { task, attempt }
}

/// Builds the result of an attempt that never began. Journal format 1 can record that only as a cancellation.
pub(crate) fn build_unbegun_event(
    AttemptId { task, attempt }: AttemptId,
    can_withdraw: bool,
    reason: &str,
) -> SchedulerEvent {
    if can_withdraw {
        return SchedulerEvent::Withdrawn { task, attempt, reason: reason.into() };
    }
    let failure = Failure::new(FailureCode::Canceled, "the attempt was cancelled before it started");
    let result = Err((failure, Retryability::Never));
    SchedulerEvent::Attempted { task, attempt, result, spend: Usage::default(), transcript: None }
}
