//! Selects a command's engine: the embedded engine of the state directory, or a cluster.

use std::sync::Arc;

use weir_engine::{Engine, StateDirectory};
use weir_sqlite::EmbeddedEngine;
use weir_tools::{ToolExecutor, ToolSettings, env_vars};

use crate::{
    config,
    error::{CliError, Result},
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct EngineArgs {
    /// The Temporal server's URL, as temporal://HOST:PORT [default: none; runs are stored in the state directory]
    #[arg(long, value_name = "URL", env = env_vars::WEIR_ENGINE, hide_env_values = true)]
    engine: Option<String>,
    /// The cluster's object store, as s3://BUCKET/PREFIX or file:///DIRECTORY
    #[arg(long, value_name = "URL", env = env_vars::WEIR_STORE, hide_env_values = true)]
    store: Option<String>,
}

pub(crate) struct ClusterUrls<'a> {
    engine_url: &'a str,
    store_url: &'a str,
}

impl EngineArgs {
    pub(crate) fn get_cluster_urls(&self) -> Result<Option<ClusterUrls<'_>>> {
        match [&self.engine, &self.store].map(|url| url.as_deref().filter(|url| !url.is_empty())) {
            [Some(engine_url), Some(store_url)] => Ok(Some(ClusterUrls { engine_url, store_url })),
            [None, None] => Ok(None),
            _ => Err(ClusterUrls::build_missing_url_error()),
        }
    }

    pub(crate) async fn open_engine(&self) -> Result<Arc<dyn Engine>> {
        match self.get_cluster_urls()? {
            Some(cluster) => cluster.connect_engine(config::load_tool_settings()?).await,
            None => Ok(Arc::new(open_embedded_engine(config::load_tool_settings()?)?)),
        }
    }

    /// Like `open_engine`, but fails instead of creating a state directory.
    pub(crate) async fn open_existing_engine(&self) -> Result<Arc<dyn Engine>> {
        if self.get_cluster_urls()?.is_some() {
            self.open_engine().await
        } else {
            Ok(Arc::new(open_existing_embedded_engine()?))
        }
    }
}

pub(crate) fn open_embedded_engine(settings: ToolSettings) -> Result<EmbeddedEngine> {
    Ok(EmbeddedEngine::open(StateDirectory::from_environment()?, settings)?)
}

pub(crate) fn open_existing_embedded_engine() -> Result<EmbeddedEngine> {
    let state_directory = StateDirectory::from_environment()?;
    if state_directory.has_database() {
        return open_embedded_engine(config::load_tool_settings()?);
    }
    Err(CliError::usage(format!("there are no runs in {}", state_directory.path().display()))
        .with_help("change to the directory where the flow was run, or set WEIR_HOME"))
}

impl ClusterUrls<'_> {
    pub(crate) fn build_missing_url_error() -> CliError {
        CliError::usage("a cluster needs both `--engine` and `--store`")
            .with_help("for example, `--engine temporal://127.0.0.1:7233 --store s3://weir/production`")
    }
}

#[cfg(feature = "temporal")]
impl ClusterUrls<'_> {
    fn to_cluster_config(&self) -> Result<weir_temporal::ClusterConfig> {
        weir_temporal::ClusterConfig::new(self.engine_url, self.store_url).map_err(CliError::usage)
    }

    pub(crate) async fn connect_engine(&self, settings: ToolSettings) -> Result<Arc<dyn Engine>> {
        Ok(Arc::new(
            weir_temporal::TemporalEngine::connect(
                &self.to_cluster_config()?,
                StateDirectory::from_environment()?,
                &settings,
            )
            .await?,
        ))
    }

    /// Executes steps until `shutdown` completes, then waits up to `grace_period` for the running steps to finish.
    pub(crate) async fn run_worker(
        &self,
        tool_executor: Arc<ToolExecutor>,
        grace_period: std::time::Duration,
        shutdown: impl Future,
    ) -> Result {
        use crate::terminal::{YELLOW, errln};
        let print_warning = |error: &weir_engine::EngineError| errln!("{YELLOW}warning{YELLOW:#}: {error}");
        let state_directory = StateDirectory::from_environment()?;
        let worker = weir_temporal::TemporalWorker::connect(
            &self.to_cluster_config()?,
            state_directory,
            tool_executor,
            grace_period,
            print_warning,
        )
        .await?;
        errln!("Worker connected to {}, with the store {}.", self.engine_url, self.store_url);
        Ok(worker.run(shutdown).await?)
    }
}

#[cfg(not(feature = "temporal"))]
impl ClusterUrls<'_> {
    fn build_unsupported_error(&self) -> CliError {
        CliError::usage(format!(
            "this build of Weir has no cluster mode, so it cannot use {} and {}",
            self.engine_url, self.store_url
        ))
        .with_help("in a clone of the repository, run `cargo install --locked --path crates/weir --features temporal`")
    }

    pub(crate) async fn connect_engine(&self, _: ToolSettings) -> Result<Arc<dyn Engine>> {
        Err(self.build_unsupported_error())
    }

    pub(crate) async fn run_worker(&self, _: Arc<ToolExecutor>, _: std::time::Duration, _: impl Future) -> Result {
        Err(self.build_unsupported_error())
    }
}
