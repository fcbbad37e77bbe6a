//! `weir catalog`.

use std::path::PathBuf;

use serde_json::json;
use weir_package::site::CatalogSite;

use super::output::print_warning;
use crate::{
    error::{CliError, Result},
    load::{ConfiguredMcpServers, RegistryArgs},
    terminal::{self, GREEN, OutputFormat, format_count, outln},
};

/// Renders a registry as a static web site.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir catalog --registry ./registry")]
pub(crate) struct CatalogCommand {
    /// The output directory [default: the registry's directory]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The registry's public URL, for the install commands [default: the URL at which the site is served]
    #[arg(long)]
    url: Option<String>,
    /// The output format; `json` is machine-readable
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

impl CatalogCommand {
    pub(super) fn execute(self) -> Result {
        let package_sources = self.registry_args.build_package_sources()?;
        let registry = package_sources.registry_or_catalog();
        let output_directory = self.out.as_deref().or(registry.directory()).ok_or_else(|| {
            CliError::usage(format!("{registry} is not a directory, so the site needs an output directory"))
                .with_help("add `--out DIR`")
        })?;
        let is_in_registry = registry.directory() == Some(&std::path::absolute(output_directory)?);
        let address = self.url.or_else(|| (!is_in_registry).then(|| registry.to_string()));
        let report = CatalogSite {
            registry,
            package_sources: &package_sources,
            mcp_servers: &ConfiguredMcpServers,
            registry_address: address.as_deref(),
        }
        .render(output_directory)?;
        let page_errors: Vec<_> = report.page_errors.iter().map(ToString::to_string).collect();
        for error in &page_errors {
            print_warning(&format!("a page is incomplete: {error}"));
        }
        let index_path = output_directory.join("index.html").display().to_string();
        match self.format {
            OutputFormat::Json => terminal::print_json(
                &json!({"index": index_path, "flows": report.flow_count, "incomplete": page_errors}),
            )?,
            OutputFormat::Text => {
                outln!("{GREEN}wrote{GREEN:#} {index_path} ({})", format_count(report.flow_count, "flow"))
            }
        }
        Ok(())
    }
}
