//! The directories that a worker creates for the runs whose attempts it executes. All of them can be recreated.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use foldhash::HashMap;
use lru::LruCache;
use parking_lot::Mutex;
use tempfile::TempDir;
use weir_engine::{
    Admission, Result, StateDirectory,
    backend::{AttemptRunner, PreparedProgram},
    run_directory::{self, OutputFile},
};
use weir_machine::StartAttempt;
use weir_spec::{Text, program::Step};
use weir_tools::ToolExecutor;

use crate::{run_manifest::RunManifest, store::ClusterStore};

/// Above this count, the least recently used run directory is deleted.
const MAX_RUN_DIRECTORIES: usize = 4_096;

/// This process's directory under the state directory. It is deleted on drop, or after a crash by the next worker.
pub(super) struct WorkerTempDir {
    dir: TempDir,
    _lock: File,
}

impl WorkerTempDir {
    pub(super) fn new(state_directory: &StateDirectory) -> io::Result<Self> {
        // Held until the new directory is locked, so that no other worker deletes that directory as orphaned.
        let state_directory_lock = state_directory.create_and_open()?;
        state_directory_lock.lock()?;
        let parent = state_directory.path().join("workers");
        fs::create_dir_all(&parent)?;
        for worker_dir in fs::read_dir(&parent)?.flatten().map(|entry| entry.path()) {
            if File::open(&worker_dir).is_ok_and(|dir| dir.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(worker_dir);
            }
        }
        let dir = tempfile::Builder::new().prefix("").tempdir_in(parent)?;
        let lock = File::open(dir.path())?;
        lock.lock()?;
        Ok(Self { dir, _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        self.dir.path()
    }
}

pub(super) struct RunDirectoryCache {
    tool_executor: Arc<ToolExecutor>,
    /// The entire state directory is hidden from sandboxed scripts, not only this worker's subdirectory.
    state_dir: PathBuf,
    store_dir: Option<PathBuf>,
    cwd: PathBuf,
    directories_by_run: Mutex<LruCache<Text, Arc<RunDirectory>>>,
}

pub(super) struct RunDirectory {
    pub(super) attempt_runner: AttemptRunner,
    prepared_program: Arc<PreparedProgram>,
    /// Held during a progress report. Temporal allows ten concurrent updates of a run, and a cancel signal needs one.
    pub(super) progress_report_lock: tokio::sync::Mutex<()>,
    /// `None` until the directory is created.
    materialized_files: tokio::sync::Mutex<Option<MaterializedFiles>>,
}

#[derive(Default)]
struct MaterializedFiles {
    sequence: u64,
    files: HashMap<String, OutputFile>,
}

impl RunDirectoryCache {
    pub(super) fn new(
        tool_executor: Arc<ToolExecutor>,
        state_dir: PathBuf,
        store_dir: Option<PathBuf>,
    ) -> io::Result<Self> {
        Ok(Self {
            tool_executor,
            state_dir,
            store_dir,
            cwd: std::env::current_dir()?,
            directories_by_run: LruCache::unbounded().into(),
        })
    }

    pub(super) async fn get_or_create(&self, store: &ClusterStore, admission: &Admission) -> Result<Arc<RunDirectory>> {
        if let Some(directory) = self.directories_by_run.lock().get(&admission.id) {
            return Ok(directory.clone());
        }
        let prepared_program = store.load_program(admission.flow_digest).await?;
        let mut attempt_runner = AttemptRunner::new(
            admission,
            &store.state_directory,
            prepared_program.clone(),
            self.tool_executor.clone(),
            store.blobs.clone(),
        );
        attempt_runner.context.cwd = self.cwd.clone();
        attempt_runner.context.state_dir = self.state_dir.clone();
        attempt_runner.context.store_dir = self.store_dir.clone();
        if let Some(encryption) = &mut attempt_runner.context.encryption {
            encryption.key_file = None;
        }
        let mut directories_by_run = self.directories_by_run.lock();
        let directory = directories_by_run
            .get_or_insert(admission.id.clone(), || {
                RunDirectory {
                    attempt_runner,
                    prepared_program,
                    progress_report_lock: ().into(),
                    materialized_files: None.into(),
                }
                .into()
            })
            .clone();
        // A directory that an attempt is using is never evicted, however long ago the attempt started.
        let is_unused = |(_, directory): &(&Text, &Arc<RunDirectory>)| Arc::strong_count(directory) == 1;
        if directories_by_run.len() > MAX_RUN_DIRECTORIES
            && let Some(oldest_run_id) =
                directories_by_run.iter().rev().find(is_unused).map(|(run_id, _)| run_id.clone())
            && let Some(evicted_directory) = directories_by_run.pop(&oldest_run_id)
        {
            evicted_directory.remove();
        }
        Ok(directory)
    }

    pub(super) fn remove_directory(&self, run_id: &str) {
        if let Some(directory) = self.directories_by_run.lock().pop(run_id) {
            directory.remove();
        }
    }
}

impl RunDirectory {
    pub(super) fn get_step(&self, start: &StartAttempt) -> &Step {
        &self.prepared_program.program.flows[start.flow as usize].steps[start.slot as usize]
    }

    /// Extracts the bundle's assets if any is missing, because it was never extracted or has been deleted.
    pub(super) async fn restore_assets(&self) -> Result<()> {
        let program = self.prepared_program.clone();
        let extract_if_missing = move || if program.has_extracted_assets() { Ok(()) } else { program.extract_assets() };
        Ok(tokio::task::spawn_blocking(extract_if_missing).await??)
    }

    /// Writes the files of `manifest` that are newer than the directory's, since attempts may arrive out of order.
    pub(super) async fn materialize_files(&self, store: &ClusterStore, manifest: &RunManifest) -> Result<()> {
        let dir = self.attempt_runner.context.run_dir.clone();
        let mut guard = self.materialized_files.lock().await;
        // Something else may have deleted the directory, or its contents.
        guard.take_if(|_| !self.attempt_runner.context.input_file.exists());
        if guard.is_none() {
            let dir = dir.clone();
            let admission = manifest.admission.clone();
            let blobs = store.blobs.clone();
            tokio::task::spawn_blocking(move || run_directory::prepare_run_dir(&dir, &admission.setup.inputs, &*blobs))
                .await??;
        }
        let materialized = guard.get_or_insert_default();
        let mut changed_files = HashMap::default();
        let mut sequence = materialized.sequence;
        for (layer_sequence, layer) in
            manifest.layers.iter().filter(|(layer_sequence, _)| *layer_sequence > materialized.sequence)
        {
            changed_files.extend(
                store.decode_payload::<Vec<OutputFile>>(layer).await?.into_iter().map(|file| (file.path.clone(), file)),
            );
            sequence = *layer_sequence;
        }
        changed_files.retain(|path, file| materialized.files.get(path) != Some(file));
        run_directory::write_output_files(changed_files.values().cloned().collect(), dir, &store.blobs).await?;
        materialized.files.extend(changed_files);
        materialized.sequence = sequence;
        Ok(())
    }

    /// Renames the directory before deleting it, so that a later attempt can recreate it during the deletion.
    fn remove(&self) {
        let dir = &self.attempt_runner.context.run_dir;
        let renamed_dir = dir.with_extension(weir_engine::now_ms().to_string());
        if fs::rename(dir, &renamed_dir).is_ok() {
            tokio::task::spawn_blocking(move || fs::remove_dir_all(renamed_dir));
        }
    }
}
