//! The `Engine` implementation.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{sync::oneshot, time::Instant};
use weir_engine::{
    Admission, AdmittedRun, CompletionNotifier, ConcurrencyLimit, Engine, EngineError, Limiter, LocalExecutor, LogLine,
    Result, RunFilter, RunOwnership, RunRequest, RunStatus, RunSummary, RunWatch, ScopedIdempotencyKey,
    ServedDeployment, StateDirectory,
    backend::{BlobStore, RunLineage},
};
use weir_machine::{JournalRecord, RunPaths, RunSignal};
use weir_spec::{Digest, Program, Text, budget::PriceTable};
use weir_tools::ToolSettings;

use crate::{
    active_runs::DriverMessage,
    disk_reserve,
    id::RunNumber,
    inner::EngineInner,
    log_file,
    maintenance::PruneReport,
    owner_queries::{self, RunOwner},
    permit_queries, queries,
};

const PRUNE_INTERVAL: Duration = Duration::from_secs(3_600);

pub struct EmbeddedEngine(Arc<EngineInner>);

impl EmbeddedEngine {
    /// Creates `state_directory` if it does not exist. Must be called inside a Tokio runtime.
    pub fn open(state_directory: StateDirectory, settings: ToolSettings) -> Result<Self> {
        let add_path_context = |error| match error {
            EngineError::Storage(reason) => {
                EngineError::Storage(format!("{}: {reason}", state_directory.path().display()))
            }
            other => other,
        };
        let engine = Arc::new(EngineInner::open(state_directory.clone(), settings).map_err(add_path_context)?);
        disk_reserve::allocate_reserve(&state_directory);
        tokio::spawn(engine.clone().run_timer_loop());
        tokio::spawn(engine.clone().run_claim_loop());
        Ok(Self(engine))
    }

    /// Deletes the runs that finished at least `min_age` ago, and the data that only they reference. Must be called
    /// before this engine registers or runs any flow.
    pub async fn prune_runs(&self, min_age: Duration) -> Result<PruneReport> {
        self.0.prune_runs(min_age, true).await
    }

    /// Prunes immediately, then every hour (or every `min_age`, if shorter) until the engine shuts down.
    pub async fn start_periodic_pruning(&self, min_age: Duration, on_error: fn(EngineError)) {
        if let Err(error) = self.prune_runs(min_age).await {
            on_error(error);
        }
        let engine = self.0.clone();
        let interval = min_age.clamp(Duration::from_secs(1), PRUNE_INTERVAL);
        tokio::spawn(async move {
            while engine.drain_token.run_until_cancelled(tokio::time::sleep(interval)).await.is_some() {
                if let Err(error) = engine.prune_runs(min_age, false).await {
                    on_error(error);
                }
            }
        });
    }

    /// Copies a consistent snapshot of every run to `destination`, which must be empty.
    pub async fn create_backup(&self, destination: StateDirectory) -> Result<()> {
        self.0.create_backup(destination).await
    }
}

#[async_trait]
impl Engine for EmbeddedEngine {
    fn state_directory(&self) -> &StateDirectory {
        &self.0.state_directory
    }

    fn blob_store(&self) -> &Arc<BlobStore> {
        &self.0.blob_store
    }

    fn build_run_paths(&self, admission: &Admission) -> RunPaths {
        self.0.build_run_paths(admission)
    }

    async fn load_program(&self, flow_digest: Digest) -> Result<Arc<Program>> {
        self.0.load_program(flow_digest).await
    }

    async fn admit_with_lineage(&self, request: RunRequest, lineage: RunLineage) -> Result<AdmittedRun> {
        self.0.admit_run(request, lineage).await
    }

    async fn find_run_by_key(&self, key: &ScopedIdempotencyKey) -> Result<Option<Text>> {
        let key = queries::encode_idempotency_key(key);
        let run_number = self.0.database.execute_read(move |db| Ok(queries::find_run_by_key(db, &key)?)).await?;
        Ok(run_number.map(|run_number| run_number.to_string().into()))
    }

    async fn watch_run(&self, run_id: &str) -> Result<RunWatch> {
        self.0.watch_run(RunNumber::parse(run_id)?).await
    }

    async fn send_signal(&self, run_id: &str, signal: RunSignal, key: Option<Text>) -> Result<()> {
        let (reply_sender, reply_receiver) = oneshot::channel();
        let write_error = self.0.database.wait_for_write_error();
        self.0.dispatch_message(
            RunNumber::parse(run_id)?,
            DriverMessage::Signal { signal, key, sent_at: Instant::now(), reply_sender },
        );
        tokio::select! {
            biased;
            reply = reply_receiver => reply.unwrap_or(Err(EngineError::Overloaded)),
            // A driver retries its commit indefinitely, and reads no signal meanwhile.
            Some(error) = write_error => Err(error),
        }
    }

    async fn read_journal(&self, run_id: &str, after_sequence: u64) -> Result<Vec<JournalRecord>> {
        let run_number = RunNumber::parse(run_id)?;
        self.0.database.execute_read(move |db| Ok(queries::read_journal(db, run_number, after_sequence)?.records)).await
    }

    async fn read_journal_text(&self, run_id: &str) -> Result<String> {
        let run_number = RunNumber::parse(run_id)?;
        self.0
            .database
            .execute_read(move |db| Ok(String::from_utf8_lossy(&queries::read_journal_bytes(db, run_number)?).into()))
            .await
    }

    async fn load_run(&self, run_id: &str) -> Result<(RunStatus, Vec<JournalRecord>)> {
        self.0.load_run(RunNumber::parse(run_id)?).await
    }

    async fn read_ownership(&self, run_id: &str) -> Result<RunOwnership> {
        let run_number = RunNumber::parse(run_id)?;
        let owner = self.0.database.execute_read(move |db| Ok(owner_queries::read_owner(db, run_number)?)).await?;
        Ok(match owner {
            RunOwner::NoSuchRun => return Err(EngineError::NoSuchRun(run_id.into())),
            RunOwner::Process(owner) if *owner == *self.0.registration.owner_id => RunOwnership::ThisProcess,
            RunOwner::Process(owner) if self.0.registration.is_alive(&owner) => RunOwnership::OtherProcess,
            RunOwner::Process(_) | RunOwner::Finished => RunOwnership::Unowned,
        })
    }

    async fn read_logs(&self, run_id: &str, offset: u64) -> Result<(Vec<LogLine>, u64)> {
        let path = self.0.state_directory.log_path(&RunNumber::parse(run_id)?.to_string());
        Ok(tokio::task::spawn_blocking(move || log_file::read_log_lines(&path, offset)).await??)
    }

    async fn list_runs(&self, filter: RunFilter) -> Result<Vec<RunSummary>> {
        self.0.database.execute_read(move |db| queries::list_runs(db, &filter)).await
    }

    fn limiter(&self) -> &dyn Limiter {
        self
    }

    async fn check_health(&self) -> Result<()> {
        self.0.database.check_health().await
    }

    fn completion_notifier(&self) -> &CompletionNotifier {
        &self.0.completion_notifier
    }

    fn set_prices(&self, prices: PriceTable) {
        *self.0.prices.write() = prices;
    }

    fn local_executor(&self) -> Option<&dyn LocalExecutor> {
        Some(self)
    }
}

#[async_trait]
impl Limiter for EmbeddedEngine {
    async fn set_limit(&self, deployment: &str, limit: Option<ConcurrencyLimit>) -> Result<()> {
        let key = deployment.to_owned();
        self.0.wake_owners(&self.0.database.execute_write(move |db| permit_queries::set_limit(db, &key, limit)).await?);
        Ok(())
    }

    async fn get_limit(&self, deployment: &str) -> Result<Option<ConcurrencyLimit>> {
        let key = deployment.to_owned();
        self.0.database.execute_read(move |db| Ok(permit_queries::read_limit(db, &key)?)).await
    }

    async fn count_queued_runs(&self, deployment: &str) -> Result<usize> {
        let key = deployment.to_owned();
        self.0.database.execute_read(move |db| Ok(permit_queries::count_permits(db, &key)?.1)).await
    }
}

#[async_trait]
impl LocalExecutor for EmbeddedEngine {
    fn configure_tools(&self, settings: ToolSettings) {
        self.0.tool_executor.replace_settings(settings);
    }

    async fn claim_served_runs(&self, deployments: Vec<ServedDeployment>, log_warning: fn(&EngineError)) -> Result<()> {
        self.0.extend_claim_scope(deployments, log_warning).await
    }

    async fn shutdown(&self, grace_period: Duration) {
        let engine = &self.0;
        engine.drain_token.cancel();
        engine.tool_executor.begin_shutdown();
        engine.driver_tasks.close();
        if !grace_period.is_zero() && !engine.driver_tasks.is_empty() {
            let drain = async {
                // Unregistering releases these runs anyway, so an error only delays another server's claim.
                let _ = engine.release_suspended_runs().await;
                engine.driver_tasks.wait().await;
            };
            let _ = tokio::time::timeout(grace_period, drain).await;
        }
        engine.stop_token.cancel();
        engine.driver_tasks.wait().await;
        engine.unregister_process();
    }
}
