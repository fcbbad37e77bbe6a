//! The interface of an engine: atomic admission, signals, and journal reads.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use weir_machine::{JournalRecord, RunPaths, RunSignal};
use weir_spec::{Digest, Program, Text, budget::PriceTable};
use weir_tools::ToolSettings;

use crate::{
    Admission, CompletionNotifier, EngineError, Limiter, LogLine, Result, RunRequest, RunState, RunStatus, RunWatch,
    ScopedIdempotencyKey, StateDirectory, blobs::BlobStore, lineage::RunLineage,
};

pub struct AdmittedRun {
    pub watch: RunWatch,
    /// False if a run with the idempotency key already existed, in which case `watch` refers to that run.
    pub is_new: bool,
}

#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub flow_name: Option<String>,
    pub state: Option<RunState>,
    pub id_prefix: Option<String>,
    /// Selects only runs that are older than the run with this id, for pagination.
    pub before_run_id: Option<String>,
    pub limit: usize,
}

#[derive(Clone, Debug)]
pub struct RunSummary {
    pub id: Text,
    pub flow_name: String,
    pub state: RunState,
    pub created_at_ms: u64,
    pub updated_at_ms: u64,
}

/// The process that drives an unfinished run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOwnership {
    Unowned,
    ThisProcess,
    OtherProcess,
}

#[derive(Clone, Debug)]
pub struct ServedDeployment {
    pub id: Text,
    /// Identifies the file that defines the deployment. It outlasts `id` if the deployment is renamed or removed.
    pub source: Text,
}

#[async_trait]
pub trait Engine: Send + Sync {
    /// The state directory of this process.
    fn state_directory(&self) -> &StateDirectory;

    fn blob_store(&self) -> &Arc<BlobStore>;

    /// Returns the values of `run.*` and `flow.dir` for the run of `admission`.
    fn build_run_paths(&self, admission: &Admission) -> RunPaths;

    async fn load_program(&self, flow_digest: Digest) -> Result<Arc<Program>>;

    /// Creates a run, or returns the existing run with the idempotency key of `request`. Callers use `admit_run`, which
    /// also compares the inputs.
    async fn admit_with_lineage(&self, request: RunRequest, lineage: RunLineage) -> Result<AdmittedRun>;

    /// Returns the id of the run that has `key`.
    async fn find_run_by_key(&self, key: &ScopedIdempotencyKey) -> Result<Option<Text>>;

    /// Returns the id of the run that `principal` started with `key`, on any revision of `deployment`.
    async fn find_run_by_caller_key(&self, deployment: &str, principal: &str, key: &str) -> Result<Option<Text>> {
        let scope = ScopedIdempotencyKey::compute_caller_scope(deployment, principal);
        self.find_run_by_key(&ScopedIdempotencyKey { scope, key: key.into() }).await
    }

    async fn watch_run(&self, run_id: &str) -> Result<RunWatch>;

    /// Delivers `signal`, and returns when its effect is durable and visible to watchers. If the run has no owner, this
    /// engine claims the run, or fails if it cannot execute the run. A repeated `key` is a no-op. For a finished run,
    /// returns [`RunSignal::check_for_finished_run`].
    async fn send_signal(&self, run_id: &str, signal: RunSignal, key: Option<Text>) -> Result<()>;

    /// Returns the records after `after_sequence`. The first record has sequence 2; the admission has sequence 1.
    async fn read_journal(&self, run_id: &str, after_sequence: u64) -> Result<Vec<JournalRecord>>;

    /// Returns all lines of the journal, exactly as they were hashed.
    async fn read_journal_text(&self, run_id: &str) -> Result<String>;

    /// Returns a consistent snapshot of the run's status and journal.
    async fn load_run(&self, run_id: &str) -> Result<(RunStatus, Vec<JournalRecord>)>;

    async fn read_ownership(&self, run_id: &str) -> Result<RunOwnership>;

    /// Returns one page of the log lines from `cursor`, and the next cursor, which equals `cursor` at the end of the log.
    /// `cursor` is 0 or the result of an earlier call.
    async fn read_logs(&self, run_id: &str, cursor: u64) -> Result<(Vec<LogLine>, u64)>;

    /// Returns the runs that match `filter`, newest first.
    async fn list_runs(&self, filter: RunFilter) -> Result<Vec<RunSummary>>;

    fn limiter(&self) -> &dyn Limiter;

    /// Called once by a server, before it sets any limit. An engine that cannot migrate its data when it opens takes
    /// over the keys and queues of an earlier release here, and calls `log_warning` for each error that it retries.
    async fn begin_serving(&self, _log_warning: fn(&EngineError)) -> Result<()> {
        Ok(())
    }

    /// Fails if this process could not record a new run.
    async fn check_health(&self) -> Result<()>;

    /// Notified of each run that this process completes, once the completion is durable.
    fn completion_notifier(&self) -> &CompletionNotifier;

    /// Sets the prices that later admissions record.
    fn set_prices(&self, prices: PriceTable);

    /// `None` if attempts run in other processes, which are configured and stopped separately.
    fn local_executor(&self) -> Option<&dyn LocalExecutor>;
}

/// The part of an engine that runs attempts in the calling process.
#[async_trait]
pub trait LocalExecutor: Send + Sync {
    /// Sets the providers and MCP servers of attempts that have not started.
    fn configure_tools(&self, settings: ToolSettings);

    /// From now until shutdown, claims every ownerless run that this process can execute and that belongs to one of
    /// `deployments`, or to any deployment that has ever had the same `source`. Calls `log_warning` for each run that
    /// it cannot execute.
    async fn claim_served_runs(&self, deployments: Vec<ServedDeployment>, log_warning: fn(&EngineError)) -> Result<()>;

    /// Starts no more attempts, waits up to `grace_period` for running attempts, and then interrupts them. Their runs
    /// can be resumed.
    async fn shutdown(&self, grace_period: Duration);
}
