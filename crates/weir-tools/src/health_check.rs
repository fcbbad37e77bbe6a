//! The checks of `weir doctor`: whether the dependencies of steps are available on this host. No model is called.

use std::path::Path;

use serde::Serialize;

use crate::{
    env_vars,
    error::{Result, ToolError},
    limits::VERSION_CHECK_TIMEOUT,
    mcp::McpConnector,
    process::{self, CommandSpec, EnvInheritance, MINIMAL_ENV_VARS},
    settings::ToolSettings,
    system::read_non_empty_env_var,
};

/// The result of one check. Serialized in the output of `weir doctor --format json`.
#[derive(Debug, Serialize)]
pub struct HealthCheck {
    pub subject: String,
    pub health: HealthStatus,
    pub detail: String,
}

/// Serialized as the field `health` of a [`HealthCheck`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum HealthStatus {
    Ready,
    /// Not configured or not installed, which affects only the flows that use it.
    Absent,
    /// Configured, but failing.
    Broken,
}

impl HealthCheck {
    /// Creates a check with the status `Ready` if `outcome` is `Ok`, and `failure_status` otherwise.
    pub fn new(
        subject: impl Into<String>,
        outcome: std::result::Result<String, String>,
        failure_status: HealthStatus,
    ) -> Self {
        let (health, detail) =
            outcome.map_or_else(|detail| (failure_status, detail), |detail| (HealthStatus::Ready, detail));
        Self { subject: subject.into(), health, detail }
    }
}

pub(crate) async fn run_health_checks(connector: McpConnector<'_>) -> Vec<HealthCheck> {
    let settings = connector.settings;
    let sandbox = process::check_sandbox_support().map(|()| "Landlock and seccomp are enforced".into());
    let mut checks = vec![HealthCheck::new("sandbox", sandbox, HealthStatus::Absent)];
    checks.extend(settings.list_provider_names().into_iter().map(|name| check_provider(settings, name)));
    for name in ["claude", "codex"] {
        checks.push(check_agent(name, connector.cwd).await);
    }
    for name in settings.mcp.keys() {
        let tool_summary = async {
            let session = connector.connect_with_timeout(name).await?;
            let tool_count = session.tools.len();
            session.close().await;
            Ok(format!("{tool_count} tool{}", if tool_count == 1 { "" } else { "s" }))
        };
        checks.push(HealthCheck::new(
            format!("mcp {name}"),
            tool_summary.await.map_err(into_error_message),
            HealthStatus::Broken,
        ));
    }
    for check in &mut checks {
        check.detail = connector.masker.mask_head_excerpt(&check.detail);
    }
    checks
}

fn into_error_message(error: ToolError) -> String {
    error.failure.message
}

fn check_provider(settings: &ToolSettings, name: &str) -> HealthCheck {
    let description = settings.resolve_endpoint(name).map(|endpoint| {
        let key = endpoint
            .api_key_env
            .filter(|_| endpoint.api_key.is_some())
            .map_or("no key".into(), |name| format!("the key in {name}"));
        format!("{} with {key} (not contacted)", endpoint.base_url.origin().ascii_serialization())
    });
    let failure_status =
        if settings.providers.contains_key(name) { HealthStatus::Broken } else { HealthStatus::Absent };
    HealthCheck::new(format!("provider {name}"), description, failure_status)
}

async fn check_agent(name: &str, cwd: &Path) -> HealthCheck {
    let subject = format!("agent {name}");
    let Ok(command_spec) = CommandSpec::new(name, cwd.to_owned(), EnvInheritance::Only(MINIMAL_ENV_VARS), &[]) else {
        return HealthCheck::new(subject, Err("not in PATH".into()), HealthStatus::Absent);
    };
    let api_key_env = if name == "claude" { env_vars::ANTHROPIC_API_KEY } else { env_vars::CODEX_API_KEY };
    let billing_note = read_non_empty_env_var(api_key_env)
        .map(|_| format!("; {api_key_env} is not passed to it, so its logged-in account is billed"))
        .unwrap_or_default();
    let outcome = match tokio::time::timeout(VERSION_CHECK_TIMEOUT, query_version(command_spec)).await {
        Ok(Ok(Some(version))) => Ok(format!("{version}{billing_note}")),
        Ok(Ok(None)) => Err(format!("`{name} --version` failed; reinstall `{name}`")),
        Ok(Err(error)) => Err(into_error_message(error)),
        Err(_) => Err(format!("`{name} --version` timed out after {VERSION_CHECK_TIMEOUT:?}")),
    };
    HealthCheck::new(subject, outcome, HealthStatus::Broken)
}

async fn query_version(mut command_spec: CommandSpec) -> Result<Option<String>> {
    use tokio::io::AsyncReadExt;
    command_spec.command.arg("--version").stderr(std::process::Stdio::null());
    let mut child = command_spec.spawn_child()?;
    let mut text = String::new();
    let mut stdout =
        child.process.stdout.take().expect("stdout is piped").take(crate::limits::MAX_EXCERPT_BYTES as u64);
    let succeeded = stdout.read_to_string(&mut text).await.is_ok()
        && child.process.wait().await.is_ok_and(|status| status.success());
    Ok(succeeded.then(|| text.lines().next().unwrap_or_default().to_owned()))
}
