//! Code shared by the commands that operate on runs: id resolution, monitoring and formatting.

pub(crate) mod format;
mod monitor;
mod progress;
mod prompt;
mod report;

pub(crate) use monitor::RunMonitor;
pub(crate) use report::{RunReport, restore_output_files};
use weir_engine::{Engine, Requester, RunFilter};
use weir_spec::Text;

use crate::error::{CliError, Result};

/// Returns the id of the run that `id_or_prefix` uniquely identifies, or of the latest run if it is `None`.
pub(crate) async fn resolve_run_id(engine: &dyn Engine, id_or_prefix: Option<&str>) -> Result<Text> {
    if let Some(id) = id_or_prefix
        && engine.has_run(id).await?
    {
        return Ok(id.into());
    }
    let filter = RunFilter {
        id_prefix: id_or_prefix.map(str::to_owned),
        limit: if id_or_prefix.is_some() { 2 } else { 1 },
        ..RunFilter::default()
    };
    match (&engine.list_runs(filter).await?[..], id_or_prefix) {
        ([run], _) if id_or_prefix != Some("") => Ok(run.id.clone()),
        ([first, second], Some(prefix)) => Err(CliError::usage(format!("more than one run starts with `{prefix}`"))
            .with_help(format!("two of them are {} and {}", first.id, second.id))),
        (_, Some(prefix)) => Err(weir_engine::EngineError::NoSuchRun(prefix.into()).into()),
        (_, None) => Err(CliError::usage("no flow has run here yet")),
    }
}

/// Returns the name that the journal records for the user of this process.
pub(crate) fn read_user_name() -> Text {
    ["USER", "LOGNAME"]
        .into_iter()
        .find_map(weir_tools::read_non_empty_env_var)
        .unwrap_or("the local user".into())
        .into()
}

pub(crate) fn identify_operator() -> Requester {
    Requester::Operator { name: read_user_name() }
}
