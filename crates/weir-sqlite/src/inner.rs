//! The embedded engine's shared state, and the reads that do not require ownership of a run.

use std::{
    collections::BTreeSet,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicUsize},
    },
};

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use weir_engine::{
    Admission, CompletionNotifier, EngineError, Result, RunStatus, StateDirectory,
    backend::{BlobStore, PreparedProgram},
};
use weir_machine::{JournalRecord, RunPaths};
use weir_spec::{
    Digest, Program,
    budget::PriceTable,
    prerequisite::{Prerequisite, PrerequisiteMap},
};
use weir_tools::{ToolExecutor, ToolSettings};

use crate::{
    active_runs::ActiveRuns,
    database::Database,
    file_blob_store::FileBlobBackend,
    id::RunNumber,
    owner::ProcessRegistration,
    queries,
    wakeup::{self, WakeupPipe},
};

/// The ownerless runs that a server claims.
#[derive(Clone)]
pub(crate) struct ClaimScope {
    pub(crate) deployments: HashSet<String>,
    /// The runs that this process has released because it cannot execute them.
    pub(crate) rejected_runs: HashSet<RunNumber>,
    pub(crate) log_warning: fn(&EngineError),
}

pub(crate) struct EngineInner {
    pub(crate) state_directory: StateDirectory,
    pub(crate) database: Database,
    pub(crate) blob_store: Arc<BlobStore>,
    pub(crate) tool_executor: Arc<ToolExecutor>,
    pub(crate) prices: RwLock<PriceTable>,
    /// Declared after `database`, which it must outlive.
    pub(crate) registration: Arc<ProcessRegistration>,
    pub(crate) wakeup_pipe: WakeupPipe,
    /// Notified when this process stores a signal for one of its own runs.
    pub(crate) signal_stored: Notify,
    /// `None` unless this process is a server.
    pub(crate) claim_scope: Mutex<Option<ClaimScope>>,
    pub(crate) last_run_number: AtomicI64,
    pub(crate) active_runs: Arc<ActiveRuns>,
    /// The number of runs that have a `RunDriver`.
    pub(crate) active_run_count: AtomicUsize,
    /// The wake time, in Unix milliseconds, of each suspended run that has a timer.
    pub(crate) timers: Mutex<BTreeSet<(u64, RunNumber)>>,
    pub(crate) timers_changed: Notify,
    pub(crate) driver_tasks: TaskTracker,
    /// Cancelled in the first stage of a shutdown: no more attempts start.
    pub(crate) drain_token: CancellationToken,
    /// Cancelled in the second stage of a shutdown: running attempts are cancelled.
    pub(crate) stop_token: CancellationToken,
    pub(crate) completion_notifier: CompletionNotifier,
    program_cache: RwLock<HashMap<Digest, Arc<PreparedProgram>>>,
}

impl EngineInner {
    pub(crate) fn open(state_directory: StateDirectory, settings: ToolSettings) -> Result<Self> {
        // SQLite's own locks do not queue processes that create the file at the same moment. The lock also keeps
        // other processes from connecting during a migration.
        let directory_lock = state_directory.create_and_open()?;
        directory_lock.lock()?;
        let registration = ProcessRegistration::register_process(&state_directory.database_path())?;
        let (database, last_run_number) = Database::open(&state_directory, &registration)?;
        drop(directory_lock);
        let is_alive = |owner_id: &str| registration.is_alive(owner_id);
        let wakeup_pipe = WakeupPipe::create(&state_directory.owners_dir(), &registration.owner_id, is_alive)?;
        Ok(Self {
            database,
            blob_store: BlobStore::new(FileBlobBackend(state_directory.blobs_dir())),
            prices: settings.resolve_prices().into(),
            tool_executor: ToolExecutor::new(settings).into(),
            registration: registration.into(),
            wakeup_pipe,
            signal_stored: Notify::new(),
            claim_scope: Mutex::default(),
            last_run_number: last_run_number.into(),
            active_runs: Arc::default(),
            active_run_count: AtomicUsize::new(0),
            timers: Mutex::default(),
            timers_changed: Notify::new(),
            driver_tasks: TaskTracker::new(),
            drain_token: CancellationToken::new(),
            stop_token: CancellationToken::new(),
            completion_notifier: CompletionNotifier::default(),
            program_cache: RwLock::default(),
            state_directory,
        })
    }

    pub(crate) async fn register_program(&self, program: &Arc<Program>) -> Result<Arc<PreparedProgram>> {
        if let Some(prepared_program) = self.program_cache.read().get(&program.bundle.digest()) {
            return Ok(prepared_program.clone());
        }
        // Extracting the assets would recreate a state directory that was moved.
        self.database.check_health().await?;
        let program_to_store = program.clone();
        let pending_insert =
            self.database.execute_write(move |db| queries::insert_bundle(db, &program_to_store.bundle));
        let prepared_program = Arc::new(PreparedProgram::new(program.clone(), &self.state_directory));
        prepared_program.extract_assets()?;
        pending_insert.await?;
        Ok(self.program_cache.write().entry(program.bundle.digest()).or_insert(prepared_program).clone())
    }

    pub(crate) async fn load_program(&self, digest: Digest) -> Result<Arc<Program>> {
        if let Some(prepared_program) = self.program_cache.read().get(&digest) {
            return Ok(prepared_program.program.clone());
        }
        self.database
            .execute_read(move |db| {
                Ok(Arc::new(Program::new(queries::read_bundle(db, digest)?).map_err(EngineError::from)?))
            })
            .await
    }

    pub(crate) fn build_run_paths(&self, admission: &Admission) -> RunPaths {
        let admitted_directory = admission.find_previous_state_directory(&self.state_directory);
        let directory = admitted_directory.as_ref().unwrap_or(&self.state_directory);
        RunPaths {
            run_id: admission.id.clone(),
            cwd: admission.cwd.clone(),
            runs_dir: directory.runs_dir().to_string_lossy().into(),
            bundle_dir: directory.bundle_dir(admission.flow_digest).to_string_lossy().into(),
        }
    }

    pub(crate) fn check_prerequisite(
        &self,
        prerequisite: &Prerequisite,
        admission: &Admission,
    ) -> std::result::Result<(), String> {
        self.tool_executor.check_prerequisite(prerequisite, &admission.policy, Path::new(&*admission.cwd))
    }

    /// Fails unless this process has each of `prerequisites` that is required, or that `admission` lists. The
    /// error names the run `run_id`.
    pub(crate) fn require_prerequisites(
        &self,
        run_id: &str,
        admission: &Admission,
        prerequisites: &PrerequisiteMap,
    ) -> Result<()> {
        let reasons: Vec<_> = prerequisites
            .iter()
            .filter(|(prerequisite, is_required)| **is_required || admission.prerequisites.contains(prerequisite))
            .filter_map(|(prerequisite, _)| self.check_prerequisite(prerequisite, admission).err())
            .collect();
        if reasons.is_empty() {
            return Ok(());
        }
        Err(EngineError::MissingPrerequisite { run: run_id.into(), reason: reasons.join("; ") })
    }

    /// Reads the run's journal, and returns the status derived from it and its records.
    pub(crate) async fn load_run(&self, run_number: RunNumber) -> Result<(RunStatus, Vec<JournalRecord>)> {
        self.database
            .execute_read(move |db| {
                Ok(queries::read_journal(db, run_number, 0)?.into_status_and_records(&run_number.to_string())?)
            })
            .await
    }

    pub(crate) fn set_timer(&self, wake_at_ms: u64, run_number: RunNumber) {
        self.timers.lock().insert((wake_at_ms, run_number));
        self.timers_changed.notify_one();
    }

    /// Makes each of `owners` read the signals that are stored for its runs.
    pub(crate) fn wake_owners(&self, owners: &[String]) {
        for owner in owners {
            if **owner == *self.registration.owner_id {
                self.signal_stored.notify_one();
            } else {
                wakeup::send_wakeup(&self.state_directory.owners_dir(), owner);
            }
        }
    }

    pub(crate) fn unregister_process(&self) {
        self.wakeup_pipe.remove_pipe();
        self.registration.unregister_process();
    }
}

impl Drop for EngineInner {
    fn drop(&mut self) {
        self.unregister_process();
    }
}
