//! The server's shared state: the engine and the active [`AccessConfig`].

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use weir_engine::{AdmittedRun, Engine, RunFilter, RunStatus};

use super::{
    access_config::{AccessConfig, DeploymentGrant, DeploymentOrigin, Principal},
    admission::InvokeRequest,
    error::ApiError,
    metrics::ServerMetrics,
    run::{AuthorizedRun, ServerContext},
    telemetry::TraceExporter,
};
use crate::{limits, wire::State};

pub struct ControlPlane {
    context: Arc<ServerContext>,
    access_config: RwLock<Arc<AccessConfig>>,
    metrics: Arc<ServerMetrics>,
    telemetry: Option<Arc<TraceExporter>>,
    started_at: Instant,
    /// The rate limit of principals that do not set `requests_per_second`.
    requests_per_second: OnceLock<NonZeroU32>,
}

fn log_engine_warning(error: &weir_engine::EngineError) {
    crate::log_to_stderr(format_args!("warning: {error}"));
}

impl ControlPlane {
    /// Starts the control plane, which claims the ownerless runs of its deployments until it shuts down.
    pub async fn start(
        engine: Arc<dyn Engine>,
        access_config: AccessConfig,
    ) -> Result<Arc<Self>, Box<dyn std::error::Error + Send + Sync>> {
        let metrics = Arc::<ServerMetrics>::default();
        let telemetry = TraceExporter::from_environment(&engine)?.map(Arc::new);
        engine.completion_notifier().set_callback(Box::new({
            let metrics = metrics.clone();
            let telemetry = telemetry.clone();
            move |status: &RunStatus| {
                metrics.record_completion(status);
                if let Some(telemetry) = &telemetry {
                    telemetry.export_run_trace(status);
                }
            }
        }));
        let control_plane = Self {
            context: Arc::new(ServerContext { engine, shutdown_token: CancellationToken::new() }),
            access_config: RwLock::new(Arc::new(access_config)),
            metrics,
            telemetry,
            started_at: Instant::now(),
            requests_per_second: OnceLock::new(),
        };
        control_plane.engine().begin_serving(log_engine_warning).await?;
        control_plane.register_deployments(&control_plane.access_config()).await?;
        Ok(Arc::new(control_plane))
    }

    /// Activates `access_config`. Existing runs keep the revision that they were admitted with.
    pub async fn reload_access_config(&self, access_config: AccessConfig) -> weir_engine::Result<()> {
        self.register_deployments(&access_config).await?;
        *self.access_config.write() = Arc::new(access_config);
        Ok(())
    }

    fn access_config(&self) -> Arc<AccessConfig> {
        self.access_config.read().clone()
    }

    /// Sets the limit of each configured deployment, and claims the runs of all. A removed deployment keeps its limit,
    /// so that its queued runs still start in turn.
    async fn register_deployments(&self, access_config: &AccessConfig) -> weir_engine::Result<()> {
        let engine = &self.context.engine;
        let deployments = &access_config.deployments;
        // A flow on the command line has no settings, so it must not remove the limit of a deployment with its id.
        for deployment in
            deployments.iter().filter(|deployment| matches!(deployment.origin, DeploymentOrigin::Config { .. }))
        {
            let id = &deployment.entry.deployment_id;
            if deployment.concurrency_limit.is_some() || engine.limiter().get_limit(id).await?.is_some() {
                engine.limiter().set_limit(id, deployment.concurrency_limit).await?;
            }
        }
        let Some(executor) = engine.local_executor() else { return Ok(()) };
        let served_deployments = deployments.iter().map(|deployment| deployment.to_served_deployment()).collect();
        executor.claim_served_runs(served_deployments, log_engine_warning).await
    }

    /// Cancelling this token stops the server: waiting calls return their current receipts, and event streams close.
    pub fn shutdown_token(&self) -> &CancellationToken {
        &self.context.shutdown_token
    }

    /// Shuts down, waiting up to `grace_period` for running steps. The next server resumes the unfinished runs.
    pub async fn shutdown(&self, grace_period: Duration) {
        self.context.shutdown_token.cancel();
        self.context.engine.shutdown(grace_period).await;
        if let Some(telemetry) = &self.telemetry {
            telemetry.flush().await;
        }
    }

    pub(crate) fn authenticate_token(&self, token: &[u8]) -> Result<Arc<Principal>, ApiError> {
        self.access_config
            .read()
            .find_principal_by_token(token)
            .filter(|_| !token.is_empty())
            .ok_or(ApiError::Unauthenticated)
    }

    /// Sets the default rate limit. Like the other listener settings, it cannot be changed once set.
    pub(crate) fn set_default_rate_limit(&self, requests_per_second: Option<NonZeroU32>) {
        if let Some(rate) = requests_per_second {
            let _ = self.requests_per_second.set(rate);
        }
    }

    pub(crate) fn enforce_rate_limit(&self, principal: &Principal) -> Result<(), ApiError> {
        let default_rate = self.requests_per_second.get().copied().unwrap_or(limits::DEFAULT_REQUESTS_PER_SECOND);
        principal.enforce_rate_limit(self.started_at.elapsed(), default_rate)
    }

    /// Returns the previously authenticated principal `name`, with its current grants.
    pub(crate) fn get_principal(&self, name: &str) -> Result<Arc<Principal>, ApiError> {
        self.access_config.read().find_principal_by_name(name).ok_or(ApiError::Unauthenticated)
    }

    /// Bypasses authorization. Only the web UI, which is for operators, may use it to access runs.
    pub(crate) fn engine(&self) -> &Arc<dyn Engine> {
        &self.context.engine
    }

    pub(crate) fn list_warnings(&self) -> Vec<String> {
        self.access_config().warnings.clone()
    }

    /// Starts a run, or returns the existing run for the idempotency key in `request`.
    pub(crate) async fn invoke_tool(
        &self,
        principal: &Principal,
        grant: &DeploymentGrant,
        request: InvokeRequest,
    ) -> Result<AuthorizedRun, ApiError> {
        let deployment = &grant.deployment;
        let input_digest = request.input_digest;
        let key = request.idempotency_key.clone();
        let admit_result: Result<AdmittedRun, ApiError> =
            async { Ok(self.context.engine.admit_run(request.into_run_request(principal, grant)?).await?) }.await;
        // An input that started a run may be invalid for the revision that is served now.
        if let (Err(ApiError::InvalidRequest(_)), Some(key)) = (&admit_result, key)
            && let Some(run) = self.find_run_by_key(principal, grant, &key).await?
            && run.caller.input_digest == input_digest
        {
            self.metrics.record_call(deployment.tool_name(), Some(false));
            return Ok(run);
        }
        self.metrics.record_call(deployment.tool_name(), admit_result.as_ref().ok().map(|admitted| admitted.is_new));
        AuthorizedRun::authorize(&self.context, principal, admit_result?.watch, Some(deployment.program.clone()))
    }

    /// Returns the run that `principal` started with `key`, on any revision of the deployment of `grant`.
    pub(crate) async fn find_run_by_key(
        &self,
        principal: &Principal,
        grant: &DeploymentGrant,
        key: &str,
    ) -> Result<Option<AuthorizedRun>, ApiError> {
        let deployment_id = &grant.deployment.entry.deployment_id;
        let Some(run_id) = self.context.engine.find_run_by_caller_key(deployment_id, &principal.name, key).await?
        else {
            return Ok(None);
        };
        self.open_run(principal, &run_id).await.map(Some)
    }

    pub(crate) async fn check_health(&self) -> Result<(), ApiError> {
        Ok(self.context.engine.check_health().await?)
    }

    pub(crate) async fn open_run(&self, principal: &Principal, run_id: &str) -> Result<AuthorizedRun, ApiError> {
        AuthorizedRun::authorize(&self.context, principal, self.context.engine.watch_run(run_id).await?, None)
    }

    /// Lists the runs that `principal` may answer, among the newest [`limits::MAX_SCANNED_RUNS`].
    pub(crate) async fn list_answerable_runs(
        &self,
        principal: &Principal,
        state: Option<State>,
    ) -> Result<Vec<AuthorizedRun>, ApiError> {
        if !principal.can_answer_for_others() {
            return Err(ApiError::Forbidden);
        }
        let mut runs = Vec::new();
        let filter = RunFilter { state, limit: limits::MAX_SCANNED_RUNS, ..RunFilter::default() };
        for summary in self.context.engine.list_runs(filter).await? {
            runs.extend(self.open_run(principal, &summary.id).await.ok().filter(AuthorizedRun::can_answer));
            if runs.len() == limits::MAX_LISTED_RUNS {
                break;
            }
        }
        Ok(runs)
    }

    pub(crate) async fn render_metrics(&self, principal: &Principal) -> Result<String, ApiError> {
        if !principal.can_read_metrics() {
            return Err(ApiError::Forbidden);
        }
        let mut queue_lengths = BTreeMap::new();
        for deployment in &self.access_config().deployments {
            let queue_length = match deployment.concurrency_limit {
                Some(_) => self.context.engine.limiter().count_queued_runs(&deployment.entry.deployment_id).await?,
                None => 0,
            };
            queue_lengths.insert(deployment.tool_name().clone(), queue_length);
        }
        Ok(self.metrics.render_prometheus_text(&queue_lengths))
    }
}
