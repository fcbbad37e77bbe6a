//! A worker process, which polls Temporal for workflow tasks and attempts.

mod activities;
mod attempt;
mod coordinator;
mod coordinator_activities;
mod phase_reporter;
mod prerequisites;
mod run_directories;
mod watchdog;
mod workflow;
mod workflow_calls;

use std::{pin::pin, sync::Arc, time::Duration};

use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::{
    Runtime, WorkerOptions,
    runtime::{
        RuntimeOptions,
        worker_tuner::{FixedSizeSlotSupplier, TunerHolder},
    },
};
use tokio_util::sync::CancellationToken;
use weir_engine::{EngineError, Result, StateDirectory};
use weir_tools::{ToolExecutor, limits::MAX_CHILD_PROCESSES};

use self::{
    activities::{HEARTBEAT_INTERVAL, MAX_CACHED_RUNS, RunActivities},
    attempt::AttemptExecutor,
    coordinator_activities::CoordinatorActivities,
    run_directories::{RunDirectoryCache, WorkerTempDir},
    watchdog::ConnectionWatchdog,
};
pub(crate) use self::{coordinator::CoordinatorWorkflow, workflow::RunWorkflow};
use crate::{
    connection::{ClusterConfig, TemporalConnection},
    protocol::TASK_QUEUE,
    store::ClusterStore,
    virtual_paths::WORKER_STATE_DIRECTORY_NAME,
};

/// How long a workflow task waits for the worker that has the run cached, which may have crashed.
const STICKY_QUEUE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_CONCURRENT_TICKS: usize = 100;

pub struct TemporalWorker {
    sdk_worker: temporalio_sdk::Worker,
    connection: TemporalConnection,
    tool_executor: Arc<ToolExecutor>,
    shutdown_token: CancellationToken,
    _runtime: Runtime,
    _temp_dir: WorkerTempDir,
}

impl TemporalWorker {
    /// `grace_period` is how long attempts have to finish after a shutdown begins. `log_warning` is called with each
    /// error that the worker will try to recover from.
    pub async fn connect(
        config: &ClusterConfig,
        state_directory: StateDirectory,
        tool_executor: Arc<ToolExecutor>,
        grace_period: Duration,
        log_warning: fn(&EngineError),
    ) -> Result<Self> {
        let connection = TemporalConnection::connect(config).await?;
        let temp_dir = WorkerTempDir::new(&state_directory)?;
        let private_directory = StateDirectory::from_path(temp_dir.path().join(WORKER_STATE_DIRECTORY_NAME))?;
        let store = Arc::new(ClusterStore::open(&config.store_url, private_directory).await?);
        let shutdown_token = CancellationToken::new();
        let run_directories = RunDirectoryCache::new(
            tool_executor.clone(),
            state_directory.path().into(),
            config.store_url.to_file_path().ok(),
        )?;
        let attempt_executor = AttemptExecutor {
            store: store.clone(),
            connection: connection.clone(),
            run_directories,
            tool_executor: tool_executor.clone(),
            shutdown_token: shutdown_token.clone(),
            watchdog: ConnectionWatchdog::spawn(connection.clone(), log_warning),
            log_warning,
        };
        let tuner = TunerHolder::builder()
            .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(MAX_CONCURRENT_TICKS))
            .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(MAX_CONCURRENT_TICKS))
            // Further activities would only queue in this process, where no other worker could take them.
            .activity_task_slot_supplier(FixedSizeSlotSupplier::new(MAX_CHILD_PROCESSES))
            .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1))
            .build();
        let options = WorkerOptions::new(TASK_QUEUE)
            .register_activities(CoordinatorActivities {
                connection: connection.clone(),
                store: store.clone(),
                log_warning,
            })
            .register_activities(RunActivities::new(store, attempt_executor, log_warning))
            .register_workflow::<RunWorkflow>()
            .and_then(|options| options.register_workflow::<CoordinatorWorkflow>())
            .map_err(|error| connection.build_unavailable_error(error))?
            .deployment_options(WorkerDeploymentOptions::from_build_id(format!("weir-{}", env!("CARGO_PKG_VERSION"))))
            .tuner(tuner)
            .max_cached_workflows(MAX_CACHED_RUNS.get())
            .sticky_queue_schedule_to_start_timeout(STICKY_QUEUE_TIMEOUT)
            .max_heartbeat_throttle_interval(HEARTBEAT_INTERVAL)
            .graceful_shutdown_period(grace_period)
            .build();
        let runtime = Runtime::from_current_tokio(RuntimeOptions::default())
            .map_err(|error| connection.build_unavailable_error(error))?;
        let sdk_worker = temporalio_sdk::Worker::new(&runtime, connection.client.clone(), options)
            .map_err(|error| connection.build_unavailable_error(error))?;
        Ok(Self { sdk_worker, connection, tool_executor, shutdown_token, _runtime: runtime, _temp_dir: temp_dir })
    }

    /// Runs the worker until `shutdown_signal` completes, then shuts it down gracefully.
    pub async fn run(mut self, shutdown_signal: impl Future) -> Result<()> {
        let shut_down = self.sdk_worker.shutdown_handle();
        let mut worker_future = pin!(self.sdk_worker.run());
        let result = tokio::select! {
            result = &mut worker_future => result,
            _ = shutdown_signal => {
                self.tool_executor.begin_shutdown();
                self.shutdown_token.cancel();
                shut_down();
                worker_future.await
            }
        };
        result.map_err(|error| self.connection.build_unavailable_error(error))
    }
}
