//! The activities: everything that the workflow cannot do itself, because it needs the store, the clock or other I/O.

use std::{num::NonZero, sync::Arc, time::Duration};

use lru::LruCache;
use parking_lot::Mutex;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use tokio_util::task::AbortOnDropHandle;
use weir_engine::{EngineError, backend::DecodedJournal};

use super::attempt::AttemptExecutor;
use crate::{
    cached_run::CachedRun,
    protocol::{AttemptActivityInput, JournalSegment, PayloadRef, TickRequest, TickResult, select_cluster_format},
    store::ClusterStore,
};

/// Equal to the number of workflows that Temporal's SDK caches.
pub(super) const MAX_CACHED_RUNS: NonZero<usize> = NonZero::new(1_000).unwrap();

/// Also bounds the latency of a cancellation, which arrives in the response to a heartbeat.
pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct RunActivities {
    store: Arc<ClusterStore>,
    attempt_executor: AttemptExecutor,
    cached_runs: Mutex<LruCache<String, CachedRun>>,
    log_warning: fn(&EngineError),
}

fn get_run_id(ctx: &ActivityContext) -> &str {
    ctx.info().workflow_id.as_deref().unwrap_or_default()
}

/// Sends heartbeats from a separate task, so that the activity's work cannot delay them. A short activity sends none.
fn spawn_heartbeat_task(ctx: &ActivityContext) -> AbortOnDropHandle<()> {
    let ctx = ctx.clone();
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            let _ = ctx.record_heartbeat(()).await;
        }
    }))
}

impl RunActivities {
    pub(super) fn new(
        store: Arc<ClusterStore>,
        attempt_executor: AttemptExecutor,
        log_warning: fn(&EngineError),
    ) -> Self {
        Self { store, attempt_executor, cached_runs: LruCache::new(MAX_CACHED_RUNS).into(), log_warning }
    }

    fn log_and_convert_error<T>(&self, result: weir_engine::Result<T>) -> Result<T, ActivityError> {
        Ok(result.inspect_err(self.log_warning)?)
    }

    /// Removes the run from the cache during the tick, so that a failed tick leaves no partially updated scheduler.
    async fn run_cached_tick(&self, run_id: &str, mut request: TickRequest) -> weir_engine::Result<Option<TickResult>> {
        let cache_entry = self
            .cached_runs
            .lock()
            .pop(run_id)
            .filter(|cached_run| cached_run.journal_digest() == request.journal_digest);
        let mut cached_run = match (cache_entry, request.journal.take()) {
            (Some(cached_run), _) => cached_run,
            (None, Some(journal)) => CachedRun::recover_from_journal(&self.store, run_id, journal).await?,
            (None, None) => return Ok(None),
        };
        let tick_result = self.store.objects.fail_on_store_error(cached_run.run_tick(&self.store, request)).await?;
        // Only the journal digest reveals that a tick was never committed, and cancellations alone do not change it.
        let is_rollback_detectable = tick_result.segment.is_some() || tick_result.tasks_to_cancel.is_empty();
        if is_rollback_detectable && !tick_result.pending_work.state.is_terminal() {
            self.cached_runs.lock().put(run_id.into(), cached_run);
        }
        Ok(Some(tick_result))
    }

    async fn verify_and_store_journal(&self, run_id: &str, segments: Vec<JournalSegment>) -> weir_engine::Result<()> {
        let batch = self.store.concat_segments(segments).await?;
        let mut journal = DecodedJournal::default();
        journal.decode_batch(run_id, &batch)?;
        let journal_format = journal.admission.map(|admission| admission.setup.journal_format).unwrap_or_default();
        self.store.write_archived_journal(run_id, select_cluster_format(journal_format), batch).await?;
        self.attempt_executor.remove_run_directory(run_id);
        Ok(())
    }
}

#[activities]
impl RunActivities {
    /// Returns `None` if the run is not cached, to request a retry with `TickRequest::journal`.
    #[activity(name = "weir.turn")]
    pub(crate) async fn execute_tick(
        self: Arc<Self>,
        ctx: ActivityContext,
        request: TickRequest,
    ) -> Result<Option<TickResult>, ActivityError> {
        self.log_and_convert_error(self.run_cached_tick(get_run_id(&ctx), request).await)
    }

    #[activity(name = "weir.attempt")]
    pub(crate) async fn execute_attempt(
        self: Arc<Self>,
        ctx: ActivityContext,
        input: AttemptActivityInput,
    ) -> Result<PayloadRef, ActivityError> {
        let _heartbeat_task = spawn_heartbeat_task(&ctx);
        let attempt =
            self.attempt_executor.execute_attempt(get_run_id(&ctx), &ctx.info().task_token, input, ctx.cancelled());
        self.log_and_convert_error(attempt.await)
    }

    #[activity(name = "weir.fold")]
    pub(crate) async fn compact_journal(
        self: Arc<Self>,
        _ctx: ActivityContext,
        segments: Vec<JournalSegment>,
    ) -> Result<JournalSegment, ActivityError> {
        self.log_and_convert_error(
            async { self.store.encode_segment(self.store.concat_segments(segments).await?).await }.await,
        )
    }

    #[activity(name = "weir.seal")]
    pub(crate) async fn archive_journal(
        self: Arc<Self>,
        ctx: ActivityContext,
        segments: Vec<JournalSegment>,
    ) -> Result<(), ActivityError> {
        let _heartbeat_task = spawn_heartbeat_task(&ctx);
        self.log_and_convert_error(self.verify_and_store_journal(get_run_id(&ctx), segments).await)
    }
}
