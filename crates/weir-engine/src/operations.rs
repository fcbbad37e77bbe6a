//! Operations that are implemented once for all engines, in terms of the methods of [`Engine`].

use std::{sync::Arc, time::Duration};

use weir_machine::Inheritance;
use weir_spec::{Text, Value};
use weir_tools::ToolSettings;

use crate::{
    AdmittedRun, Engine, EngineError, Result, RunArchive, RunOwnership, RunRequest, RunState, RunStatus,
    ScopedIdempotencyKey, lineage::RunLineage,
};

impl dyn Engine + '_ {
    /// Creates a run, and returns when the run is durable. Cancellation safe, because creation is atomic.
    pub async fn admit_run(&self, request: RunRequest) -> Result<AdmittedRun> {
        self.admit_or_deduplicate_run(request, RunLineage::default()).await
    }

    /// Fails with [`EngineError::KeyConflict`] if the key of `request` already belongs to a run with a different input.
    pub(crate) async fn admit_or_deduplicate_run(
        &self,
        request: RunRequest,
        lineage: RunLineage,
    ) -> Result<AdmittedRun> {
        let input_digest = request.caller.as_ref().map(|caller| caller.input_digest);
        let admitted = self.admit_with_lineage(request, lineage).await?;
        if !admitted.is_new {
            admitted.watch.status().admission.require_same_input(input_digest)?;
        }
        Ok(admitted)
    }

    /// Admits a run that reuses the results of `source_run_id` for the idempotent steps that have not changed.
    pub async fn admit_with_reuse(&self, request: RunRequest, source_run_id: &str) -> Result<AdmittedRun> {
        let (status, records) = self.load_run(source_run_id).await?;
        let results = weir_machine::select_results_for_reuse(
            &*self.load_program(status.admission.flow_digest).await?,
            &records,
            &request.program,
        );
        let lineage = self.build_lineage(&status, Inheritance { results, keys: Vec::new() });
        self.admit_or_deduplicate_run(request, lineage).await
    }

    pub(crate) fn build_lineage(&self, source: &RunStatus, inheritance: Inheritance) -> RunLineage {
        let local_run_dir = self.state_directory().run_dir(source.id()).to_string_lossy().into_owned();
        let mut source_run_dirs = vec![self.build_run_paths(&source.admission).format_run_dir(), local_run_dir];
        source_run_dirs.dedup();
        RunLineage { source_run_id: Some(source.id().clone()), source_run_dirs, inheritance, ..RunLineage::default() }
    }

    /// Returns the id of the run that resumes `run_id`, which is in `state`.
    pub async fn find_successor(&self, run_id: &str, state: RunState) -> Result<Option<Text>> {
        if !state.is_unsuccessful() {
            return Ok(None);
        }
        self.find_run_by_key(&ScopedIdempotencyKey::for_successor(run_id)).await
    }

    /// Whether a process drives the unfinished run `run_id`. If not, the run waits for
    /// [`weir_machine::RunSignal::Resume`].
    pub async fn has_live_owner(&self, run_id: &str) -> Result<bool> {
        match self.read_ownership(run_id).await {
            Ok(RunOwnership::Unowned) | Err(EngineError::NoSuchRun(_)) => Ok(false),
            // A cluster's workers may be newer than this process.
            Ok(_) | Err(EngineError::UnsupportedFormat(_)) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Whether `run_id`, which is in `state`, could make progress but has no owner.
    pub async fn is_interrupted(&self, run_id: &str, state: RunState) -> Result<bool> {
        Ok(!state.is_terminal() && state != RunState::Parked && !self.has_live_owner(run_id).await?)
    }

    pub async fn has_run(&self, run_id: &str) -> Result<bool> {
        match self.read_ownership(run_id).await {
            Err(EngineError::NoSuchRun(_)) => Ok(false),
            Ok(_) | Err(EngineError::UnsupportedFormat(_)) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Applies `settings` to later admissions, and to the attempts that this process has not started.
    pub fn apply_settings(&self, settings: ToolSettings) {
        self.set_prices(settings.resolve_prices());
        if let Some(executor) = self.local_executor() {
            executor.configure_tools(settings);
        }
    }

    /// Stops the attempts that run in this process, after waiting up to `grace_period` for them.
    pub async fn shutdown(&self, grace_period: Duration) {
        if let Some(executor) = self.local_executor() {
            executor.shutdown(grace_period).await;
        }
    }

    /// Returns `value` with its blobs loaded.
    pub async fn resolve_blobs(&self, value: &Value) -> Result<Value> {
        Ok(self.blob_store().resolve_blobs(value).await?)
    }

    pub async fn build_archive(&self, run_id: &str) -> Result<RunArchive> {
        let admission = Arc::clone(&self.watch_run(run_id).await?.status().admission);
        let program = self.load_program(admission.flow_digest).await?;
        let lines = self.read_journal_text(run_id).await?;
        let paths = self.build_run_paths(&admission);
        let blobs = self.blob_store().clone();
        tokio::task::spawn_blocking(move || RunArchive::from_journal(&lines, paths, &program.bundle, &blobs)).await?
    }
}
