//! `weir search`.

use super::output::print_table;
use crate::{
    error::Result,
    load::RegistryArgs,
    terminal::{self, OutputFormat, errln},
};

/// Finds packages in a registry.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir search release notes")]
pub(crate) struct SearchCommand {
    /// Terms that must all occur in a package's name, tags, description or README
    terms: Vec<String>,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

impl SearchCommand {
    pub(super) fn execute(self) -> Result {
        // The process exits next, so deallocating a large index would only waste time.
        let package_sources = std::mem::ManuallyDrop::new(self.registry_args.build_package_sources()?);
        let registry = package_sources.registry_or_catalog();
        let releases = registry.load_index()?.search_releases(&self.terms.join(" "));
        if self.format == OutputFormat::Json {
            return Ok(terminal::print_json(&releases)?);
        }
        if releases.is_empty() {
            errln!("No package in {registry} matches.");
        }
        Ok(print_table(
            &releases
                .iter()
                .map(|release| [&*release.name, &release.version, &release.description])
                .collect::<Vec<_>>(),
        )?)
    }
}
