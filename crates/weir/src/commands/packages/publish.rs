//! `weir publish`.

use std::path::PathBuf;

use serde_json::json;
use weir_package::publish::{self, PrepareOutcome};

use super::{
    lint::{print_lint_report, require_directory},
    output::print_warning,
};
use crate::{
    error::{CliError, Result},
    exit_code::ExitCode,
    load::{ConfiguredMcpServers, RegistryArgs},
    terminal::{self, GREEN, OutputFormat, format_count, outln},
};

/// Adds a package to a registry's directory.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir publish my-flow --registry ../registry")]
pub(crate) struct PublishCommand {
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Run every check and list the files, but do not publish
    #[arg(long)]
    dry_run: bool,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

impl PublishCommand {
    pub(super) fn execute(self) -> Result {
        require_directory(&self.dir)?;
        let package_sources = self.registry_args.build_package_sources()?;
        let registry = package_sources.registry.as_ref().ok_or_else(|| {
            CliError::usage("there is no registry to publish to")
                .with_help("specify a directory with `--registry DIR` or WEIR_REGISTRY")
        })?;
        let candidate = match publish::prepare_release(&self.dir, &package_sources, &ConfiguredMcpServers)? {
            PrepareOutcome::Ready { candidate, findings } => {
                print_lint_report(&findings, &self.dir);
                candidate
            }
            PrepareOutcome::LintFailed(findings) => {
                print_lint_report(&findings, &self.dir);
                if self.format == OutputFormat::Json {
                    terminal::print_json(&findings)?;
                }
                let error_count = format_count(findings.errors.len(), "error");
                return Err(CliError::new(
                    ExitCode::Failed,
                    format!("the package was not published, because lint found {error_count}"),
                ));
            }
        };
        let result = candidate.publish(registry, &package_sources, &ConfiguredMcpServers, self.dry_run)?;
        for dependency in &result.missing_dependencies {
            print_warning(&format!(
                "the package depends on {dependency}, which is not in this registry, so users must install it separately"
            ));
        }
        let release = &result.release;
        let files = &result.files;
        match (self.format, self.dry_run) {
            (OutputFormat::Json, _) => terminal::print_json(&json!({
                "name": release.name, "version": release.version, "dist": release.dist,
                "flow_digest": result.flow_digest, "files": files, "published": !self.dry_run,
            }))?,
            (OutputFormat::Text, true) => {
                outln!("would publish {} to {registry}:\n  {}", release.format_label(), files.join("\n  "))
            }
            (OutputFormat::Text, false) => {
                outln!(
                    "{GREEN}published{GREEN:#} {} to {registry} ({})",
                    release.format_label(),
                    format_count(files.len(), "file")
                )
            }
        }
        Ok(())
    }
}
