//! `weir doctor`.

use std::{io::Write, path::Path};

use weir_engine::StateDirectory;
use weir_tools::{HealthCheck, HealthStatus, ToolExecutor};

use super::block_on;
use crate::{
    config,
    error::{CliError, Result},
    exit_code::ExitCode,
    terminal::{self, DIM, GREEN, OutputFormat, RED, outln},
};

/// Checks the prerequisites of flows on this machine: the state directory, sandbox, providers, agents and MCP servers.
///
/// Calls no model. Fails only if a configured component does not work.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir doctor --format json")]
pub(crate) struct DoctorCommand {
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

impl DoctorCommand {
    pub(crate) fn execute(self) -> Result {
        let executor = ToolExecutor::new(config::load_tool_settings()?);
        let cwd = std::env::current_dir()?;
        let mut checks = vec![HealthCheck::new(
            "state",
            check_directory_writable(StateDirectory::from_environment()?.path()),
            HealthStatus::Broken,
        )];
        checks.extend(block_on(async { Ok(executor.run_health_checks(&cwd).await) })?);
        match self.format {
            OutputFormat::Json => terminal::print_json(&serde_json::json!({"checks": checks}))?,
            OutputFormat::Text => print_health_checks(&checks),
        }
        if checks.iter().any(|check| check.health == HealthStatus::Broken) {
            Err(CliError::Exit(ExitCode::Failed))
        } else {
            Ok(())
        }
    }
}

/// Writes a temporary file in `state_directory`, or in its nearest existing ancestor, and leaves no file behind.
fn check_directory_writable(state_directory: &Path) -> std::result::Result<String, String> {
    let existing_ancestor = state_directory.ancestors().find(|directory| directory.exists()).unwrap_or(state_directory);
    let write_result = tempfile::tempfile_in(existing_ancestor)
        .and_then(|mut file| file.write_all(b"weir").and_then(|()| file.sync_all()));
    match write_result {
        Ok(()) => Ok(format!("{} can be written", state_directory.display())),
        Err(error) => Err(format!(
            "{} cannot be written ({}); set WEIR_HOME to another directory",
            state_directory.display(),
            error.kind()
        )),
    }
}

fn print_health_checks(checks: &[HealthCheck]) {
    let width = checks.iter().map(|check| check.subject.len()).max().unwrap_or(0);
    for HealthCheck { subject, health, detail } in checks {
        let (style, label) = match health {
            HealthStatus::Ready => (GREEN, "ready "),
            HealthStatus::Absent => (DIM, "absent"),
            HealthStatus::Broken => (RED, "broken"),
        };
        outln!(
            "{style}{label}{style:#}  {:width$}  {}",
            subject,
            terminal::indent_continuation_lines(detail, width + 10)
        );
    }
}
