//! `weir lint`.

use std::path::{Path, PathBuf};

use weir_package::{
    ProjectWorkspace,
    lint::{self, LintFindings},
};

use crate::{
    error::{CliError, Result},
    exit_code::ExitCode,
    load::{ConfiguredMcpServers, RegistryArgs},
    terminal::{self, BOLD, OutputFormat, RED, YELLOW, errln, format_count, outln},
};

/// Checks a package against the rules for publishing it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir lint my-flow")]
pub(crate) struct LintCommand {
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

pub(super) fn require_directory(path: &Path) -> Result {
    if path.is_dir() {
        return Ok(());
    }
    Err(CliError::usage(format!("`{}` is not a directory", path.display()))
        .with_help("specify a package directory; `weir new` creates one"))
}

pub(super) fn print_lint_report(findings: &LintFindings, package_directory: &Path) {
    for (level, style, level_findings) in [("error", RED, &findings.errors), ("warning", YELLOW, &findings.warnings)] {
        for finding in level_findings {
            let path = package_directory.join(&finding.path);
            errln!(
                "{style}{level}[{}]{style:#} {BOLD}{}{BOLD:#}: {}",
                finding.code,
                path.to_string_lossy(),
                finding.message
            );
        }
    }
}

impl LintCommand {
    pub(super) fn execute(self) -> Result {
        require_directory(&self.dir)?;
        let findings = lint::lint_package(
            &self.dir,
            &mut ProjectWorkspace::new(&self.registry_args.build_package_sources()?, &ConfiguredMcpServers),
        )
        .findings;
        if self.format == OutputFormat::Json {
            terminal::print_json(&findings)?;
        } else {
            print_lint_report(&findings, &self.dir);
            outln!(
                "{}, {}",
                format_count(findings.errors.len(), "error"),
                format_count(findings.warnings.len(), "warning")
            );
        }
        if findings.errors.is_empty() { Ok(()) } else { Err(CliError::Exit(ExitCode::Failed)) }
    }
}
