//! The client of the coordinator workflows. Only a reservation needs a worker.

use std::{sync::Arc, time::Instant};

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use temporalio_client::{
    UntypedSignal, UntypedUpdate, UntypedWorkflow, WorkflowIdConflictPolicy, WorkflowStartOptions,
    WorkflowUpdateWithStartOptions,
    errors::{WorkflowUpdateError, WorkflowUpdateWithStartError},
};
use tokio::sync::Semaphore;
use weir_engine::{ConcurrencyLimit, EngineError, Limiter, Result};

use crate::{
    connection::{TemporalConnection, UPDATE_TIMEOUT, encode_argument, read_memo},
    limiter_protocol::{
        COORDINATOR_SIGNAL_NAME, COORDINATOR_WORKFLOW_TYPE, CoordinatorInput, CoordinatorMessage, CoordinatorSummary,
        LIMIT_CACHE_TIMEOUT, LimitKey, RESERVE_UPDATE_NAME, Reservation, SUMMARY_MEMO_KEY,
    },
    protocol::TASK_QUEUE,
};

/// Temporal allows ten concurrent updates of a workflow, from all servers, and its client retries the excess.
const MAX_CONCURRENT_RESERVATIONS: usize = 5;

/// Replaces a limit that no server has set, as for a deployment that was removed while it had queued runs.
const SERIAL_LIMIT: ConcurrencyLimit = ConcurrencyLimit { max_running: 1, max_queued: 1_000 };

struct KeyState {
    reservation_semaphore: Semaphore,
    /// Whether the key had a limit, with the start time of the request that read it.
    last_lookup: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

pub(super) struct CoordinatorClient {
    connection: TemporalConnection,
    key_states: Mutex<HashMap<LimitKey, Arc<KeyState>>>,
}

impl CoordinatorClient {
    pub(super) fn new(connection: TemporalConnection) -> Self {
        Self { connection, key_states: Mutex::default() }
    }

    fn get_key_state(&self, key: &LimitKey) -> Arc<KeyState> {
        let create_state = || KeyState {
            reservation_semaphore: Semaphore::new(MAX_CONCURRENT_RESERVATIONS),
            last_lookup: <_>::default(),
        };
        self.key_states.lock().entry(key.clone()).or_insert_with(|| create_state().into()).clone()
    }

    /// Whether any process had set a limit for `key`, at most `LIMIT_CACHE_TIMEOUT` before this call.
    pub(super) async fn has_limit(&self, key: &LimitKey) -> Result<bool> {
        let called_at = Instant::now();
        let state = self.get_key_state(key);
        let look_up = async {
            let mut last_lookup = state.last_lookup.lock().await;
            if let Some((_, has_limit)) = last_lookup.filter(|(at, _)| called_at < *at + LIMIT_CACHE_TIMEOUT) {
                return Ok(has_limit);
            }
            let lookup = (Instant::now(), self.fetch_summary(key).await?.limit.is_some());
            Ok(last_lookup.insert(lookup).1)
        };
        self.connection.call_with_timeout(look_up).await?
    }

    /// Fails with [`EngineError::Overloaded`] if the queue of `key` is full.
    pub(super) async fn reserve_position(&self, key: &LimitKey, reservation: Reservation) -> Result<()> {
        let workflow_id = key.format_workflow_id();
        let state = self.get_key_state(key);
        let options =
            WorkflowUpdateWithStartOptions::new(TASK_QUEUE, workflow_id, WorkflowIdConflictPolicy::UseExisting)
                .memo(CoordinatorSummary::build_initial_memo(reservation.default_limit))
                .build();
        let response = async {
            let _permit = state.reservation_semaphore.acquire().await;
            let workflow = UntypedWorkflow::new(COORDINATOR_WORKFLOW_TYPE);
            let input = encode_argument(&CoordinatorInput::new(key.clone()));
            let update = UntypedUpdate::new(RESERVE_UPDATE_NAME);
            let argument = encode_argument(&reservation);
            self.connection.client.execute_update_with_start_workflow(workflow, input, update, argument, options).await
        };
        let build_timeout_error = |_| {
            EngineError::Unavailable(format!(
                "no worker applied the deployment's `concurrency` within {} s; check that `weir worker` is running",
                UPDATE_TIMEOUT.as_secs()
            ))
        };
        match tokio::time::timeout(UPDATE_TIMEOUT, response).await.map_err(build_timeout_error)? {
            Ok(result) if result.payloads.first().is_some_and(|payload| payload.data == b"true") => Ok(()),
            Ok(_) | Err(WorkflowUpdateWithStartError::Update(WorkflowUpdateError::Failed(_))) => {
                Err(EngineError::Overloaded)
            }
            Err(
                WorkflowUpdateWithStartError::Rpc(status)
                | WorkflowUpdateWithStartError::Update(WorkflowUpdateError::Rpc(status)),
            ) => Err(self.connection.convert_rpc_error(&status)),
            Err(error) => Err(self.connection.build_unavailable_error(error)),
        }
    }

    /// Makes the coordinator of `deployment` start the runs that were queued without a reservation.
    pub(super) async fn adopt_runs(&self, deployment: &str) -> Result<()> {
        let message = CoordinatorMessage::AdoptRuns { default_limit: SERIAL_LIMIT };
        self.signal_with_start(deployment, message, Some(SERIAL_LIMIT)).await
    }

    async fn signal_with_start(
        &self,
        deployment: &str,
        message: CoordinatorMessage,
        initial_limit: Option<ConcurrencyLimit>,
    ) -> Result<()> {
        let key = LimitKey::Deployment(deployment.into());
        let options = WorkflowStartOptions::new(TASK_QUEUE, key.format_workflow_id())
            .memo(CoordinatorSummary::build_initial_memo(initial_limit))
            .build();
        let response = self.connection.client.signal_with_start_workflow(
            UntypedWorkflow::new(COORDINATOR_WORKFLOW_TYPE),
            encode_argument(&CoordinatorInput::new(key)),
            UntypedSignal::new(COORDINATOR_SIGNAL_NAME),
            encode_argument(&message),
            options,
        );
        let result = self.connection.call_with_timeout(response).await?;
        result.map(drop).map_err(|error| self.connection.convert_start_error(error))
    }

    async fn fetch_summary(&self, key: &LimitKey) -> Result<CoordinatorSummary> {
        let info = self.connection.describe_open_workflow(&key.format_workflow_id()).await?;
        Ok(info.and_then(|info| read_memo(&info, SUMMARY_MEMO_KEY)).unwrap_or_default())
    }
}

#[async_trait]
impl Limiter for CoordinatorClient {
    async fn set_limit(&self, deployment: &str, limit: Option<ConcurrencyLimit>) -> Result<()> {
        self.signal_with_start(deployment, CoordinatorMessage::SetLimit(limit), limit).await
    }

    async fn get_limit(&self, deployment: &str) -> Result<Option<ConcurrencyLimit>> {
        Ok(self.fetch_summary(&LimitKey::Deployment(deployment.into())).await?.limit)
    }

    async fn count_queued_runs(&self, deployment: &str) -> Result<usize> {
        Ok(self.fetch_summary(&LimitKey::Deployment(deployment.into())).await?.queued_count)
    }
}
