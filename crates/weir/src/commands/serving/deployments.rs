//! Loads the deployments to serve: the flows on the command line, and the deployments in `weir.toml`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use weir_package::signing;
use weir_server::{
    control::{Deployment, DeploymentOrigin},
    settings::DeploymentSettings,
};
use weir_spec::Program;

use crate::{
    config::WeirConfig,
    error::{CliError, Result},
    load::RegistryArgs,
    terminal::errln,
};

#[derive(Clone, clap::Args)]
pub(super) struct DeploymentArgs {
    /// Flow files, package directories, signed bundles or names
    #[arg(value_name = "FLOW")]
    pub(super) flows: Vec<String>,
    /// The configuration file [default: weir.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    registry_args: RegistryArgs,
}

impl DeploymentArgs {
    pub(super) fn load_config(&self) -> Result<WeirConfig> {
        let config = WeirConfig::load(self.config.as_deref())?;
        if self.flows.is_empty() && config.deployments.is_empty() {
            let error = CliError::usage("there is nothing to serve");
            return Err(
                error.with_help("specify a flow, or add `[deployments.NAME]` with `flow = \"PATH\"` to weir.toml")
            );
        }
        Ok(config)
    }

    /// Loads the flows on the command line. The user trusts them, so each is granted the secrets that it declares.
    pub(super) fn load_argument_deployments(&self, config: &WeirConfig) -> Result<Vec<Deployment>> {
        let load_argument = |flow: &String| {
            let signers = Some(&config.server.trusted_signers[..]).filter(|signers| !signers.is_empty());
            let program = if signing::is_signed_bundle(Path::new(flow)) {
                load_trusted_bundle(Path::new(flow), signers)?
            } else {
                self.registry_args.load_flow(flow)?.program
            };
            let secrets = program.collect_secrets().keys().map(ToString::to_string).collect();
            let settings = DeploymentSettings { secrets, ..DeploymentSettings::default() };
            let source = if Path::new(flow).exists() { std::path::absolute(flow)? } else { flow.into() };
            let origin = DeploymentOrigin::Argument(source.to_string_lossy().into());
            let deployment = Deployment::new(origin, program, &settings, &std::env::current_dir()?);
            deployment.map_err(|error| CliError::usage(format!("`{flow}` cannot be served: {error}")))
        };
        self.flows.iter().map(load_argument).collect()
    }

    pub(super) fn load_configured_deployments(&self, config: &WeirConfig) -> Result<Vec<Deployment>> {
        let enabled = config.deployments.iter().filter(|(_, settings)| !settings.disabled);
        enabled.map(|(id, settings)| self.load_deployment(id, settings, config)).collect()
    }

    /// Loads the flows on the command line or, if there are none, the configured deployments.
    pub(super) fn load_selected_deployments(&self, config: &WeirConfig) -> Result<Vec<Deployment>> {
        if self.flows.is_empty() {
            self.load_configured_deployments(config)
        } else {
            self.load_argument_deployments(config)
        }
    }

    fn load_deployment(&self, id: &str, settings: &DeploymentSettings, config: &WeirConfig) -> Result<Deployment> {
        let build_error = |cause: &dyn std::fmt::Display| CliError::usage(format!("the deployment `{id}`: {cause}"));
        let signers = Some(&config.server.trusted_signers[..]);
        let program = match (&settings.flow, &settings.bundle) {
            (None, Some(bundle)) => load_trusted_bundle(&config.base_directory.join(bundle), signers)?,
            (Some(flow), None) => match config.base_directory.join(flow) {
                path if signing::is_signed_bundle(&path) => load_trusted_bundle(&path, signers)?,
                // If `path` does not exist, `flow` may be the name of an installed package.
                path => {
                    self.registry_args.load_flow(&if path.exists() { &path } else { flow }.to_string_lossy())?.program
                }
            },
            _ => return Err(build_error(&"exactly one of `flow` and `bundle` must be set")),
        };
        let cwd = settings.cwd.as_ref().map_or_else(|| ".".into(), |cwd| config.base_directory.join(cwd));
        let cwd = cwd.canonicalize().map_err(|error| build_error(&format!("its `cwd`, {}: {error}", cwd.display())))?;
        let origin = DeploymentOrigin::Config { id: id.into(), config_path: config.path.to_string_lossy().into() };
        Deployment::new(origin, program, settings, &cwd).map_err(|error| build_error(&error))
    }
}

/// Loads the signed bundle at `path`. If `signers` is set, the bundle's signer must be one of them.
fn load_trusted_bundle(path: &Path, signers: Option<&[String]>) -> Result<Arc<Program>> {
    let signed_bundle =
        signing::read_signed_bundle(path).map_err(|error| CliError::usage(format!("{}: {error}", path.display())))?;
    let signer = &signed_bundle.signature.pubkey_b64;
    if signers.is_some_and(|signers| !signers.contains(signer)) {
        let error = CliError::usage(format!("{} is signed by {signer}, which is not trusted", path.display()));
        return Err(error.with_help("if you trust that key, add it to `trusted_signers` under `[server]`"));
    }
    errln!("Verified the bundle {}, signed by {signer}.", signed_bundle.bundle.digest());
    Ok(Program::new(signed_bundle.bundle)?.into())
}
