//! `weir prune` and `backup`, which maintain the state directory.

use std::{path::PathBuf, time::Duration};

use weir_engine::StateDirectory;
use weir_spec::duration;

use crate::{
    config::WeirConfig,
    engines,
    error::Result,
    terminal::{self, OutputFormat, errln, format_count},
};

const DEFAULT_RETENTION: Duration = Duration::from_secs(30 * 86_400);

/// Deletes old finished runs, with their idempotency keys and the data that no other run references.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir prune --older-than 7d")]
pub(crate) struct PruneCommand {
    /// The minimum time since a run finished [default: `retention` in weir.toml, else 30d]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| duration::parse_ms(text).ok_or(duration::SYNTAX_HELP))]
    older_than: Option<u64>,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

impl PruneCommand {
    pub(crate) async fn execute(self) -> Result {
        let retention = self
            .older_than
            .map(Duration::from_millis)
            .or(WeirConfig::load(None)?.retention)
            .unwrap_or(DEFAULT_RETENTION);
        weir_sqlite::free_space_for_pruning(&StateDirectory::from_environment()?, retention)?;
        let report = engines::open_existing_embedded_engine()?.prune_runs(retention).await?;
        if self.format == OutputFormat::Json {
            return Ok(terminal::print_json(&report)?);
        }
        errln!(
            "Removed {} older than {}, {} and {}.",
            format_count(report.runs, "finished run"),
            duration::format_exact(retention.as_millis() as u64),
            format_count(report.blobs, "blob"),
            format_count(report.bundles, "bundle")
        );
        if report.was_shared {
            errln!("Another Weir process is using this directory, so bundles and the newest blobs were retained.");
        }
        Ok(())
    }
}

/// Copies every run to a new state directory. Runs and servers can continue during the backup.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir backup /backups/monday\n  WEIR_HOME=/backups/monday weir runs")]
pub(crate) struct BackupCommand {
    /// A directory that is empty or does not exist
    directory: PathBuf,
}

impl BackupCommand {
    pub(crate) async fn execute(self) -> Result {
        engines::open_existing_embedded_engine()?.create_backup(StateDirectory::from_path(&self.directory)?).await?;
        errln!("Copied to {}. To use the copy, set WEIR_HOME to that path.", self.directory.display());
        Ok(())
    }
}
