//! The `Engine` implementation for servers and commands. Any number of them can share one cluster.

mod admission;
mod format_1_runs;
mod health;
mod history_watcher;
mod limiter;
mod run_id;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::RwLock;
use weir_engine::{
    Admission, AdmittedRun, CompletionNotifier, Engine, EngineError, Limiter, LocalExecutor, LogLine, Result,
    RunFilter, RunOwnership, RunRequest, RunStatus, RunSummary, RunWatch, ScopedIdempotencyKey, StateDirectory,
    backend::{BlobStore, RunLineage},
};
use weir_machine::{JournalRecord, RunPaths, RunSignal, SignalError};
use weir_spec::{Digest, Program, Text, budget::PriceTable};
use weir_tools::ToolSettings;

use self::{
    format_1_runs::Format1Runs,
    health::HealthProbe,
    history_watcher::{HistoryWatcher, WatchedRun},
    limiter::CoordinatorClient,
};
use crate::{
    connection::{ClusterConfig, TemporalConnection, UpdateOutcome},
    protocol::{UpdateMessage, UpdateRequest},
    store::ClusterStore,
    virtual_paths, visibility,
};

pub struct TemporalEngine {
    watcher: Arc<HistoryWatcher>,
    coordinator_client: Arc<CoordinatorClient>,
    /// `None` if the store was created with a later format.
    format_1_runs: Option<Arc<Format1Runs>>,
    health_probe: HealthProbe,
    prices: RwLock<PriceTable>,
}

impl TemporalEngine {
    /// Only `restore_output_files` writes under `state_directory`.
    pub async fn connect(
        config: &ClusterConfig,
        state_directory: StateDirectory,
        settings: &ToolSettings,
    ) -> Result<Self> {
        let connection = TemporalConnection::connect(config).await?;
        let store = ClusterStore::open(&config.store_url, state_directory).await?;
        let coordinator_client = Arc::new(CoordinatorClient::new(connection.clone()));
        let health_probe = HealthProbe::new(connection.clone(), store.objects.clone());
        let watcher = Arc::new(HistoryWatcher::new(connection, store));
        let format_1_runs =
            (watcher.store.format == 1).then(|| Format1Runs::new(watcher.clone(), coordinator_client.clone()).into());
        Ok(Self { watcher, coordinator_client, format_1_runs, health_probe, prices: settings.resolve_prices().into() })
    }

    async fn load_watched_run(&self, run_id: &str) -> Result<Arc<WatchedRun>> {
        // Validated because `run_id` becomes part of an object key.
        if !run_id::is_valid_run_id(run_id) {
            return Err(EngineError::NoSuchRun(run_id.into()));
        }
        self.watcher.load_up_to_date_run(run_id).await
    }
}

/// Returns the result of `signal` if the run of `status` can no longer receive signals.
fn check_for_closed_run(status: &RunStatus, signal: &RunSignal) -> Option<Result<()>> {
    if let Some(error) = &status.storage_error {
        return Some(Err(EngineError::CannotResume(format!("the run `{}` cannot continue: {error}", status.id()))));
    }
    status.state.is_terminal().then(|| Ok(signal.check_for_finished_run()?))
}

#[async_trait]
impl Engine for TemporalEngine {
    fn state_directory(&self) -> &StateDirectory {
        &self.watcher.store.state_directory
    }

    fn blob_store(&self) -> &Arc<BlobStore> {
        &self.watcher.store.blobs
    }

    fn build_run_paths(&self, admission: &Admission) -> RunPaths {
        virtual_paths::build_virtual_paths(admission)
    }

    async fn load_program(&self, flow_digest: Digest) -> Result<Arc<Program>> {
        Ok(self.watcher.store.load_program(flow_digest).await?.program.clone())
    }

    async fn admit_with_lineage(&self, request: RunRequest, lineage: RunLineage) -> Result<AdmittedRun> {
        self.create_or_find_run(request, lineage).await
    }

    async fn find_run_by_key(&self, key: &ScopedIdempotencyKey) -> Result<Option<Text>> {
        match self.watch_run(&run_id::derive_run_id(key)).await {
            Err(EngineError::NoSuchRun(_)) => Ok(None),
            watch => watch.map(|watch| Some(watch.status().id().clone())),
        }
    }

    async fn find_run_by_caller_key(&self, deployment: &str, principal: &str, key: &str) -> Result<Option<Text>> {
        let scope = ScopedIdempotencyKey::compute_caller_scope(deployment, principal);
        match (self.find_run_by_key(&ScopedIdempotencyKey { scope, key: key.into() }).await?, &self.format_1_runs) {
            (None, Some(format_1_runs)) => format_1_runs.find_run_by_key(deployment, principal, key).await,
            (run_id, _) => Ok(run_id),
        }
    }

    async fn watch_run(&self, run_id: &str) -> Result<RunWatch> {
        self.load_watched_run(run_id).await?.subscribe_to_status().ok_or_else(|| EngineError::NoSuchRun(run_id.into()))
    }

    async fn send_signal(&self, run_id: &str, signal: RunSignal, key: Option<Text>) -> Result<()> {
        let store = &self.watcher.store;
        if let Some(result) = check_for_closed_run(&self.watch_run(run_id).await?.status(), &signal) {
            return result;
        }
        if signal == RunSignal::Resume && key.is_none() {
            return Ok(());
        }
        let result_if_finished = match signal.check_for_finished_run() {
            Ok(()) => None,
            Err(signal_error) => Some(store.encode_payload(&signal_error).await?),
        };
        let message = store.encode_payload(&UpdateMessage::Signal { signal: signal.clone(), key }).await?;
        let request = UpdateRequest { message, is_progress: false, result_if_finished };
        let outcome = self.watcher.connection.send_update(run_id, request).await?;
        let status = self.watch_run(run_id).await?.status();
        match outcome {
            UpdateOutcome::Accepted => Ok(()),
            UpdateOutcome::Rejected(signal_error) => {
                Err(store.decode_payload::<SignalError>(&signal_error).await?.into())
            }
            UpdateOutcome::NotDelivered(error) => check_for_closed_run(&status, &signal).unwrap_or(Err(error)),
        }
    }

    async fn read_journal(&self, run_id: &str, after_sequence: u64) -> Result<Vec<JournalRecord>> {
        let watched_run = match self.watcher.get_if_read_past(run_id, after_sequence) {
            Some(watched_run) => watched_run,
            None => self.load_watched_run(run_id).await?,
        };
        Ok(watched_run.read_records_after(after_sequence).ok_or_else(|| EngineError::NoSuchRun(run_id.into()))?.1)
    }

    async fn read_journal_text(&self, run_id: &str) -> Result<String> {
        Ok(self.load_watched_run(run_id).await?.copy_journal_text())
    }

    async fn load_run(&self, run_id: &str) -> Result<(RunStatus, Vec<JournalRecord>)> {
        let (status, records) = self
            .load_watched_run(run_id)
            .await?
            .read_records_after(0)
            .ok_or_else(|| EngineError::NoSuchRun(run_id.into()))?;
        Ok((Arc::unwrap_or_clone(status), records))
    }

    async fn read_ownership(&self, run_id: &str) -> Result<RunOwnership> {
        let status = self.watch_run(run_id).await?.status();
        Ok(if status.state.is_terminal() || status.storage_error.is_some() {
            RunOwnership::Unowned
        } else {
            RunOwnership::OtherProcess
        })
    }

    async fn read_logs(&self, run_id: &str, from_ms: u64) -> Result<(Vec<LogLine>, u64)> {
        self.watcher.store.read_log(run_id, from_ms, self.watch_run(run_id).await?.status().state.is_terminal()).await
    }

    async fn list_runs(&self, filter: RunFilter) -> Result<Vec<RunSummary>> {
        visibility::list_runs(&self.watcher.connection, filter).await
    }

    fn limiter(&self) -> &dyn Limiter {
        &*self.coordinator_client
    }

    async fn begin_serving(&self, log_warning: fn(&EngineError)) -> Result<()> {
        match &self.format_1_runs {
            Some(format_1_runs) => format_1_runs.start_tracking(log_warning).await,
            None => Ok(()),
        }
    }

    async fn check_health(&self) -> Result<()> {
        self.health_probe.check_health().await
    }

    fn completion_notifier(&self) -> &CompletionNotifier {
        &self.watcher.completion_notifier
    }

    fn set_prices(&self, prices: PriceTable) {
        *self.prices.write() = prices;
    }

    /// Attempts run on workers.
    fn local_executor(&self) -> Option<&dyn LocalExecutor> {
        None
    }
}
