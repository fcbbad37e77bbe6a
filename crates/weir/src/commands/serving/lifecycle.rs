//! The lifecycle of a server process: startup, reload on `SIGHUP`, and graceful shutdown.

use std::{io, sync::Arc, time::Duration};

use tokio::signal::unix::{Signal, SignalKind, signal};
use weir_engine::{Engine, StateDirectory};
use weir_server::control::{AccessConfig, ControlPlane};

use crate::{
    config::WeirConfig,
    engines,
    error::{CliError, Result},
    exit_code::ExitCode,
    signals::ShutdownSignals,
    terminal::{YELLOW, errln},
};

/// Time allowed for running steps to finish. Less than the 30 s after which orchestrators commonly kill a process.
pub(super) const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(20);

/// Runs `server` as a task on a multi-threaded runtime.
pub(super) fn run_server_task(server: impl Future<Output = Result> + Send + 'static) -> Result {
    // As a spawned task, `server` accepts connections on the worker threads that serve them.
    block_on_multi_thread(async { tokio::spawn(server).await.map_err(io::Error::other)? })
}

/// Runs `future` on a multi-threaded runtime, then shuts the runtime down in the background. Dropping the runtime would
/// block on a pending read of standard input.
pub(super) fn block_on_multi_thread(future: impl Future<Output = Result>) -> Result {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(future);
    runtime.shutdown_background();
    outcome
}

/// Waits for the first signal, and reports that a graceful shutdown has begun.
pub(super) async fn wait_for_shutdown(signals: &mut ShutdownSignals) {
    signals.recv().await;
    errln!(
        "Stopping. Running steps have {} s to finish; a second signal stops them now.",
        SHUTDOWN_GRACE_PERIOD.as_secs()
    );
}

pub(super) fn report_reload(result: Result) {
    match result {
        Ok(()) => errln!("Reloaded."),
        Err(error) => {
            let _ = error.print_to_stderr();
            errln!("The previous settings remain active.");
        }
    }
}

pub(super) struct RunningServer {
    pub(super) control_plane: Arc<ControlPlane>,
    engine: Arc<dyn Engine>,
    signals: ShutdownSignals,
    /// Created before any step starts, because SIGHUP terminates a process that has no handler for it.
    reload_signal: Option<Signal>,
}

fn print_access_warnings(access_config: &AccessConfig) {
    for warning in &access_config.warnings {
        errln!("{YELLOW}warning{YELLOW:#}: {warning}");
    }
}

async fn open_engine(engine_args: &engines::EngineArgs, config: &WeirConfig) -> Result<Arc<dyn Engine>> {
    if let Some(cluster) = engine_args.get_cluster_urls()? {
        if config.retention.is_some() {
            let error = CliError::usage("`retention` does not apply to a cluster");
            return Err(error.with_help("remove `retention`, and configure a lifecycle rule on the store instead"));
        }
        return cluster.connect_engine(config.to_tool_settings()).await;
    }
    let engine = engines::open_embedded_engine(config.to_tool_settings())?;
    if let Some(retention) = config.retention {
        engine
            .start_periodic_pruning(retention, |error| {
                errln!("{YELLOW}warning{YELLOW:#}: old runs were not pruned: {error}")
            })
            .await;
    }
    Ok(Arc::new(engine))
}

impl RunningServer {
    pub(super) async fn start(
        engine_args: &engines::EngineArgs,
        config: &WeirConfig,
        access_config: AccessConfig,
    ) -> Result<Self> {
        print_access_warnings(&access_config);
        let signals = ShutdownSignals::new()?;
        let reload_signal = Some(signal(SignalKind::hangup())?);
        let engine = open_engine(engine_args, config).await?;
        let control_plane = ControlPlane::start(engine.clone(), access_config)
            .await
            .map_err(|error| CliError::new(ExitCode::Io, error))?;
        Ok(Self { control_plane, engine, signals, reload_signal })
    }

    pub(super) fn state_directory(&self) -> &StateDirectory {
        self.engine.state_directory()
    }

    /// Spawns a task that calls `load_config` on each `SIGHUP`, and applies the result unless it is an error.
    pub(super) fn install_reload_handler(
        &mut self,
        load_config: impl Fn() -> Result<(WeirConfig, AccessConfig)> + Send + Sync + 'static,
    ) {
        let Some(mut sighup) = self.reload_signal.take() else { return };
        let load_config = Arc::new(load_config);
        let control_plane = self.control_plane.clone();
        let engine = self.engine.clone();
        tokio::spawn(async move {
            while sighup.recv().await.is_some() {
                let load_config = load_config.clone();
                let reload = async {
                    let (config, access_config) =
                        tokio::task::spawn_blocking(move || load_config()).await.map_err(io::Error::other)??;
                    print_access_warnings(&access_config);
                    // The runs that the reload claims may need the new settings.
                    engine.apply_settings(config.to_tool_settings());
                    control_plane.reload_access_config(access_config).await?;
                    Ok::<_, CliError>(())
                };
                report_reload(reload.await);
            }
        });
    }

    /// Polls `serve_future` until it completes or a shutdown signal arrives, then shuts down the control plane.
    pub(super) async fn serve_until_shutdown(self, serve_future: impl Future<Output = io::Result<()>>) -> Result {
        let Self { control_plane, mut signals, .. } = self;
        let serve_future = async {
            let outcome = serve_future.await;
            control_plane.shutdown_token().cancel();
            outcome
        };
        let shutdown_future = async {
            control_plane.shutdown_token().run_until_cancelled(wait_for_shutdown(&mut signals)).await;
            tokio::select! {
                () = control_plane.shutdown(SHUTDOWN_GRACE_PERIOD) => {}
                () = signals.recv() => control_plane.shutdown(Duration::ZERO).await,
            }
        };
        Ok(tokio::join!(serve_future, shutdown_future).0?)
    }
}
