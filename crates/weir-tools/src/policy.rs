//! Reads secrets from the environment, as a run's policy allows, and checks a run's prerequisites.

use std::path::Path;

use weir_spec::{Policy, Program, Text, prerequisite::Prerequisite};

use crate::{env_vars::WEIR_ENCRYPTION_KEY, settings::ToolSettings, system::read_non_empty_env_var};

/// Returns the secret `name`, or `None` if its variable is unset or empty, or `policy` denies it.
pub(crate) fn read_secret(policy: &Policy, name: &str) -> Option<String> {
    read_non_empty_env_var(name).filter(|_| policy.allows_secret(name))
}

/// Returns the secrets that `program` requires and cannot read under `policy`.
pub fn find_missing_secrets(program: &Program, policy: &Policy) -> Vec<Text> {
    let missing = program
        .collect_secrets()
        .into_iter()
        .filter(|(name, required)| *required && read_secret(policy, name).is_none());
    missing.map(|(name, _)| name).collect()
}

pub(crate) fn check_prerequisite(
    prerequisite: &Prerequisite,
    policy: &Policy,
    cwd: &Path,
    settings: &ToolSettings,
) -> Result<(), String> {
    match prerequisite {
        Prerequisite::Secret(name) => read_secret(policy, name)
            .map(drop)
            .ok_or_else(|| format!("the secret {name} is not set; set the environment variable of that name")),
        Prerequisite::EncryptionKey => read_non_empty_env_var(WEIR_ENCRYPTION_KEY).map(drop).ok_or_else(|| {
            format!("{WEIR_ENCRYPTION_KEY} is not set; set it to the key of the run's returned secrets")
        }),
        Prerequisite::Provider(name) => settings.resolve_endpoint(name).map(drop),
        Prerequisite::AgentCli(name) => which::which(&**name).map(drop).map_err(|_| format!("`{name}` is not in PATH")),
        Prerequisite::WorkingDirectory if cwd.is_dir() => Ok(()),
        Prerequisite::WorkingDirectory => {
            Err(format!("its working directory {} does not exist; restore or create it", cwd.display()))
        }
        Prerequisite::McpServer(name) => {
            let server = settings.mcp.get(&**name).ok_or_else(|| format!("weir.toml has no [mcp.{name}]"))?;
            let mut variables = server.iter_secret_env_vars();
            match variables.find(|variable| read_non_empty_env_var(variable).is_none()) {
                Some(variable) => Err(format!("the MCP server `{name}` requires the environment variable {variable}")),
                None => Ok(()),
            }
        }
    }
}
