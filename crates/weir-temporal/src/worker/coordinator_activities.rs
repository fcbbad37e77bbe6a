//! The coordinator's queries to Temporal. They are local activities, so that attempts cannot occupy all their slots.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use weir_engine::{EngineError, RunState};

use crate::{
    connection::TemporalConnection,
    history,
    limiter_protocol::{LimitKey, OpenRun, PermitHolder},
    limits::MAX_PERMIT_REQUESTS,
    store::{ClusterStore, MAX_CONCURRENT_REQUESTS},
    visibility::{self, ListedRun},
};

pub(crate) struct CoordinatorActivities {
    pub(super) connection: TemporalConnection,
    pub(super) store: Arc<ClusterStore>,
    pub(super) log_warning: fn(&EngineError),
}

impl CoordinatorActivities {
    /// Returns `None` unless `run` is unfinished and belongs to `deployment`.
    async fn select_run(&self, run: ListedRun, deployment: &str) -> weir_engine::Result<Option<OpenRun>> {
        let ListedRun { summary, deployment: listed_deployment } = run;
        let is_member = match listed_deployment {
            _ if summary.state.is_terminal() => false,
            Some(listed_deployment) => listed_deployment == deployment,
            None => history::fetch_admission(&self.connection, &self.store, &summary.id)
                .await?
                .and_then(|admission| admission.caller)
                .is_some_and(|caller| *caller.deployment == *deployment),
        };
        let is_queued = match summary.state {
            _ if !is_member => return Ok(None),
            // The `always` steps of a run that was cancelled in the queue still wait for its permit.
            RunState::Cancelling => history::fetch_status(&self.connection, &self.store, &summary.id)
                .await?
                .is_some_and(|status| status.is_queued),
            state => state == RunState::Accepted,
        };
        Ok(Some(OpenRun { holder: PermitHolder { run_id: summary.id.to_string() }, is_queued }))
    }

    async fn select_if_closed(&self, holder: PermitHolder) -> weir_engine::Result<Option<PermitHolder>> {
        Ok(self.connection.describe_open_workflow(&holder.run_id).await?.is_none().then_some(holder))
    }
}

#[activities]
impl CoordinatorActivities {
    /// Returns the unfinished runs that `key` limits, oldest first.
    #[activity(name = "weir.scan")]
    pub(crate) async fn list_open_runs(
        self: Arc<Self>,
        _ctx: ActivityContext,
        key: LimitKey,
    ) -> Result<Vec<OpenRun>, ActivityError> {
        let LimitKey::Deployment(deployment) = key;
        let listed_runs = visibility::list_open_runs(&self.connection).await.inspect_err(self.log_warning)?;
        let runs = stream::iter(listed_runs).map(|run| self.select_run(run, &deployment));
        let runs: Vec<_> = runs.buffered(MAX_CONCURRENT_REQUESTS).try_collect().await.inspect_err(self.log_warning)?;
        Ok(runs.into_iter().flatten().take(MAX_PERMIT_REQUESTS).collect())
    }

    #[activity(name = "weir.sweep")]
    pub(crate) async fn find_closed_holders(
        self: Arc<Self>,
        _ctx: ActivityContext,
        holders: Vec<PermitHolder>,
    ) -> Result<Vec<PermitHolder>, ActivityError> {
        let holders = stream::iter(holders).map(|holder| self.select_if_closed(holder));
        let holders: Vec<_> =
            holders.buffered(MAX_CONCURRENT_REQUESTS).try_collect().await.inspect_err(self.log_warning)?;
        Ok(holders.into_iter().flatten().collect())
    }
}
