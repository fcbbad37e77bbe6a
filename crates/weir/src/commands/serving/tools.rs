//! `weir tools`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;
use weir_server::{adapters, control::AccessConfig};

use super::deployments::DeploymentArgs;
use crate::{
    error::{CliError, Result},
    terminal,
};

/// Prints flows as tool definitions for a model provider or an agent framework.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  weir tools flow.yaml --format anthropic")]
pub(crate) struct ToolsCommand {
    #[command(flatten)]
    deployment_args: DeploymentArgs,
    #[arg(long, default_value = "manifest", value_parser = build_adapter_parser(adapters::Format::VARIANTS))]
    format: adapters::Format,
}

pub(super) fn build_adapter_parser(names: &'static [&'static str]) -> impl TypedValueParser<Value = adapters::Format> {
    PossibleValuesParser::new(names).try_map(|name| name.parse::<adapters::Format>())
}

impl ToolsCommand {
    pub(super) fn execute(self) -> Result {
        let config = self.deployment_args.load_config()?;
        let deployments = self.deployment_args.load_selected_deployments(&config)?;
        let access_config = AccessConfig::new(deployments, <_>::default()).map_err(CliError::usage)?;
        Ok(terminal::print_json(&self.format.definitions(access_config.iter_catalog_entries()))?)
    }
}
