//! `weir worker`.

use std::{path::PathBuf, sync::Arc};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};
use weir_tools::ToolExecutor;

use super::lifecycle::{self, SHUTDOWN_GRACE_PERIOD};
use crate::{
    config::WeirConfig,
    engines::{self, ClusterUrls},
    error::Result,
    signals::ShutdownSignals,
};

/// Runs steps for a cluster.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir worker --engine temporal://127.0.0.1:7233 --store s3://weir/production")]
pub(crate) struct WorkerCommand {
    /// The configuration file, for providers and MCP servers; SIGHUP reloads it [default: weir.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    engine: engines::EngineArgs,
}

impl WorkerCommand {
    pub(super) fn execute(self) -> Result {
        let cluster = self.engine.get_cluster_urls()?.ok_or_else(ClusterUrls::build_missing_url_error)?;
        let load_settings = || WeirConfig::load(self.config.as_deref()).map(|config| config.to_tool_settings());
        let tool_executor = Arc::new(ToolExecutor::new(load_settings()?));
        lifecycle::block_on_multi_thread(async {
            let mut signals = ShutdownSignals::new()?;
            let mut reload_signal = signal(SignalKind::hangup())?;
            let reload_on_signal = async {
                while reload_signal.recv().await.is_some() {
                    lifecycle::report_reload(load_settings().map(|settings| tool_executor.replace_settings(settings)));
                }
                std::future::pending().await
            };
            let (shutdown_sender, shutdown_receiver) = oneshot::channel();
            let second_signal = async {
                lifecycle::wait_for_shutdown(&mut signals).await;
                let _ = shutdown_sender.send(());
                signals.recv().await;
            };
            tokio::select! {
                result = cluster.run_worker(tool_executor.clone(), SHUTDOWN_GRACE_PERIOD, shutdown_receiver) => result,
                result = reload_on_signal => result,
                () = second_signal => Ok(()),
            }
        })
    }
}
