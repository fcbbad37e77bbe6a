//! Admission: runs a new run's first tick, and starts its workflow with the result.

use temporalio_client::{WorkflowIdReusePolicy, WorkflowStartOptions};
use temporalio_common::{MemoValues, search_attributes::SearchAttributes};
use weir_engine::{Admission, AdmittedRun, Result, RunRequest, RunWatch, backend::RunLineage};
use weir_spec::Text;

use super::{TemporalEngine, run_id};
use crate::{
    cached_run::CachedRun,
    connection::encode_argument,
    limiter_protocol::{LimitKey, PermitHolder, Reservation},
    protocol::{
        ADMITTED_AT_MEMO_KEY, DEPLOYMENT_MEMO_KEY, FLOW_ATTRIBUTE, STATE_ATTRIBUTE, TASK_QUEUE, WORKFLOW_TYPE,
        WorkflowInput, select_cluster_format,
    },
    virtual_paths,
};

enum CreateRunOutcome {
    Created(RunWatch),
    /// The id of the existing run that has the same idempotency key.
    Duplicate(Text),
}

impl TemporalEngine {
    pub(super) async fn create_or_find_run(&self, request: RunRequest, lineage: RunLineage) -> Result<AdmittedRun> {
        let run_id = request.idempotency_key.as_ref().map(run_id::derive_run_id);
        let run_id = run_id.map_or_else(run_id::generate_run_id, Ok)?;
        let limit_key = self.find_limit_key(&request).await?;
        let outcome = match self.find_duplicate_run(&run_id, &request, &lineage, limit_key.is_some()).await? {
            Some(existing_run_id) => CreateRunOutcome::Duplicate(existing_run_id),
            None => self.create_run(&run_id, request, lineage, limit_key).await?,
        };
        Ok(match outcome {
            CreateRunOutcome::Created(watch) => AdmittedRun { watch, is_new: true },
            CreateRunOutcome::Duplicate(run_id) => {
                AdmittedRun { watch: weir_engine::Engine::watch_run(self, &run_id).await?, is_new: false }
            }
        })
    }

    /// Returns the key of the limit that applies to `request`, whether this process or another has loaded that limit.
    async fn find_limit_key(&self, request: &RunRequest) -> Result<Option<LimitKey>> {
        let Some(caller) = &request.caller else { return Ok(None) };
        let key = LimitKey::Deployment(caller.deployment.to_string());
        let is_limited = request.concurrency_limit.is_some() || self.coordinator_client.has_limit(&key).await?;
        Ok(is_limited.then_some(key))
    }

    /// Finds a run with the key of `request` in each case where starting the workflow `run_id` would not reveal it.
    async fn find_duplicate_run(
        &self,
        run_id: &str,
        request: &RunRequest,
        lineage: &RunLineage,
        is_limited: bool,
    ) -> Result<Option<Text>> {
        let Some(key) = &request.idempotency_key else { return Ok(None) };
        // Temporal deletes a workflow after its retention period, but the key must not create a second run then.
        if self.watcher.store.has_archived_journal(run_id).await? {
            return Ok(Some(run_id.into()));
        }
        let format_1_run_id = match (&self.format_1_runs, &request.caller) {
            (Some(format_1_runs), Some(caller)) if lineage.source_run_id.is_none() => {
                format_1_runs.find_run_by_key(&caller.deployment, &caller.principal, &key.key).await?
            }
            _ => None,
        };
        // A repeated request needs no reservation, and a run with the id `run_id` is newer than one of format 1.
        if (is_limited || format_1_run_id.is_some())
            && self.watcher.connection.describe_workflow(run_id).await?.is_some()
        {
            return Ok(Some(run_id.into()));
        }
        Ok(format_1_run_id)
    }

    async fn create_run(
        &self,
        run_id: &str,
        request: RunRequest,
        mut lineage: RunLineage,
        limit_key: Option<LimitKey>,
    ) -> Result<CreateRunOutcome> {
        let store = &self.watcher.store;
        let prepared_program = store.register_program(&request.program).await?;
        let read_prices = || self.prices.read().clone();
        let default_limit = request.concurrency_limit;
        // Scripts run in their worker's working directory, not in this process's.
        let request = RunRequest { cwd: ".".into(), ..request };
        let mut admission =
            Admission::new(run_id.into(), request, &lineage, &prepared_program, read_prices, &store.blobs).await?;
        admission.setup.queued = limit_key.is_some();
        admission.setup.records_begin = true;
        let requires_user_input = prepared_program.requires_user_input;
        if let Some(source_run_id) = &lineage.source_run_id {
            // A script's output contains the local path of the worker that ran the script.
            let [source_suffix, suffix] = [source_run_id, run_id].map(virtual_paths::format_worker_run_dir_suffix);
            lineage.add_path_replacement(source_suffix, suffix);
        }
        let inheritance =
            lineage.into_inheritance(|| virtual_paths::build_virtual_paths(&admission), &store.blobs).await?;
        let first_tick = CachedRun::run_first_tick(store, prepared_program, admission.clone(), inheritance);
        let (first_batch, tick_result) = store.objects.fail_on_store_error(first_tick).await?;
        if let Some(format_1_runs) = &self.format_1_runs
            && let Some(existing_run_id) = format_1_runs.claim_key(&admission).await?
        {
            return Ok(CreateRunOutcome::Duplicate(existing_run_id));
        }
        if let Some(key) = &limit_key {
            let holder = PermitHolder { run_id: run_id.into() };
            self.coordinator_client.reserve_position(key, Reservation { holder, default_limit }).await?;
        }
        let input = WorkflowInput {
            format: select_cluster_format(admission.setup.journal_format),
            journal: Vec::from_iter(tick_result.segment),
            pending_work: tick_result.pending_work,
            has_reservation: limit_key.is_some(),
            limit_key,
        };
        if !self.start_run_workflow(&admission, &input).await? {
            return Ok(CreateRunOutcome::Duplicate(run_id.into()));
        }
        let is_idle = input.pending_work.is_idle;
        self.watcher.watch_new_run(run_id, &first_batch, is_idle, requires_user_input).map(CreateRunOutcome::Created)
    }

    /// Returns false if a workflow with the run's id already exists.
    async fn start_run_workflow(&self, admission: &Admission, input: &WorkflowInput) -> Result<bool> {
        let deployment = admission.caller.as_ref().map(|caller| caller.deployment.to_string()).unwrap_or_default();
        let mut memo = MemoValues::new();
        memo.insert(ADMITTED_AT_MEMO_KEY, admission.at).insert(DEPLOYMENT_MEMO_KEY, deployment);
        let attributes = [
            FLOW_ATTRIBUTE.value_set(admission.flow.to_string()),
            STATE_ATTRIBUTE.value_set(input.pending_work.state.to_string()),
        ];
        let options = WorkflowStartOptions::new(TASK_QUEUE, &*admission.id)
            .id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate)
            .search_attributes(SearchAttributes::new(attributes))
            .memo(memo)
            .build();
        self.watcher.connection.start_workflow(WORKFLOW_TYPE, encode_argument(input), options).await
    }
}
