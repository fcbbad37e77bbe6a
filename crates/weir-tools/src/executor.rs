//! Dispatches an attempt to its tool, and applies what all attempts share: a permit, a timeout and secret masking.

use std::{collections::HashMap, num::NonZeroUsize, path::Path, sync::Arc, time::Duration};

use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;
use weir_spec::{
    FailureCode, Policy, Text, Value,
    contract::McpContract,
    prerequisite::Prerequisite,
    program::StepTool,
    secret_fields::{EncryptedSecret, collect_encrypted_secrets},
};

use crate::{
    attempt::{AttemptRequest, AttemptResult, LogStream},
    context::{AttemptUsage, ToolContext},
    error::{Result, ToolError},
    health_check::{self, HealthCheck},
    http_client::HttpClientCache,
    js, limits,
    mcp::{self, McpConnector, McpRunGuard, McpSessionPool},
    permits::{ResourceLimiter, ResourcePermit},
    policy,
    registry::{ResourceKind, SharedServices, find_registration},
    secrets::{DeferredLog, SecretCapture, SecretMasker, SecretSet, iter_inherited_credentials},
    settings::{McpServerSettings, ToolSettings},
    system::read_non_empty_env_var,
};

/// Shorter credentials are not masked: local servers take placeholder keys such as `ollama`, which occur in output.
const MIN_CREDENTIAL_BYTES: usize = 12;

/// Allows for a child handling a shutdown signal sooner than Weir, when both receive it together.
const SIGNAL_DELIVERY_DELAY: Duration = Duration::from_millis(100);

/// Building a set takes milliseconds, which would otherwise be spent on every attempt of a run.
const MAX_CACHED_EXTENDED_SETS: NonZeroUsize = NonZeroUsize::new(32).unwrap();

pub struct ToolExecutor {
    config: RwLock<Arc<ToolConfig>>,
    clients: HttpClientCache,
    sessions: McpSessionPool,
    resource_limiter: ResourceLimiter,
    shutdown_token: CancellationToken,
}

struct ToolConfig {
    settings: ToolSettings,
    /// Keyed by the names of a program's secrets.
    secret_sets: Mutex<HashMap<Vec<Text>, Arc<SecretSet>>>,
    /// Keyed by the names of a program's secrets, followed by the references of returned secrets.
    extended_sets: Mutex<LruCache<Vec<Text>, Arc<SecretSet>>>,
}

impl ToolConfig {
    fn new(settings: ToolSettings) -> Arc<Self> {
        let extended_sets = LruCache::new(MAX_CACHED_EXTENDED_SETS).into();
        Arc::new(Self { settings, secret_sets: Mutex::default(), extended_sets })
    }

    fn get_or_create_secret_set(&self, names: &[Text]) -> Arc<SecretSet> {
        let mut secret_sets = self.secret_sets.lock();
        if let Some(secret_set) = secret_sets.get(names) {
            return secret_set.clone();
        }
        let read_variable = |name: &str| Some((Text::from(name), read_non_empty_env_var(name)?));
        let credentials = self.settings.iter_credential_env_vars().filter_map(read_variable);
        let server_secret_names = self.settings.mcp.values().flat_map(McpServerSettings::iter_secret_env_vars);
        let secrets = names
            .iter()
            .map(|name| &**name)
            .chain(server_secret_names.map(String::as_str))
            .filter_map(read_variable)
            .chain(credentials.filter(|(_, value)| value.len() >= MIN_CREDENTIAL_BYTES))
            .chain(iter_inherited_credentials());
        secret_sets.entry(names.to_vec()).or_insert(SecretSet::new(secrets.collect()).into()).clone()
    }

    /// Returns the secrets of the program of `attempt`, and those that earlier steps returned.
    fn resolve_secret_set(&self, attempt: &AttemptRequest) -> Arc<SecretSet> {
        let program_set = self.get_or_create_secret_set(&attempt.run.secrets);
        let Some(encryption) = &attempt.run.encryption else { return program_set };
        let mut references = [attempt.returned_secrets, &collect_encrypted_secrets(&attempt.input)].concat();
        references.sort();
        references.dedup();
        let cache_key = [&attempt.run.secrets[..], &references].concat();
        if let Some(secret_set) = self.extended_sets.lock().get(&cache_key) {
            return secret_set.clone();
        }
        // A tool fails if it receives a secret that this process cannot decrypt.
        let decrypt_reference = |reference: &Text| {
            let secret = EncryptedSecret::parse_reference(reference)?;
            Some((secret.label.into(), encryption.decrypt_secret(secret).ok()?))
        };
        let secrets: Vec<_> = references.iter().filter_map(decrypt_reference).collect();
        let secret_set = if secrets.is_empty() { program_set } else { program_set.extend_with(&secrets).into() };
        if secrets.len() == references.len() {
            self.extended_sets.lock().put(cache_key, secret_set.clone());
        }
        secret_set
    }

    /// Returns whether the tool of `attempt` receives the secret `name`, in its input or through the settings.
    fn is_secret_received(&self, attempt: &AttemptRequest, name: &str) -> bool {
        if let StepTool::Mcp(contract) = &attempt.step.tool {
            let server = self.settings.mcp.get(&*contract.server);
            return server.is_some_and(|server| server.iter_secret_env_vars().any(|key| key == name));
        }
        let is_reference = &mut |value: &Value| {
            let Value::Secret(reference) = value else { return false };
            EncryptedSecret::parse_reference(reference).map_or(reference.trim_end_matches('?'), |secret| secret.label)
                == name
        };
        attempt.input.contains_value(is_reference)
            || attempt.step.traits().model_usage.is_some()
                && self.settings.iter_credential_env_vars().any(|credential| credential == name)
    }
}

impl ToolExecutor {
    pub fn new(settings: ToolSettings) -> Self {
        Self {
            config: ToolConfig::new(settings).into(),
            clients: HttpClientCache::default(),
            sessions: McpSessionPool::default(),
            resource_limiter: ResourceLimiter::default(),
            shutdown_token: CancellationToken::new(),
        }
    }

    pub fn resource_limiter(&self) -> &ResourceLimiter {
        &self.resource_limiter
    }

    /// Records that this process has received a shutdown signal. From then on, a child that such a signal terminates
    /// reports its attempt as canceled instead of as failed.
    pub fn begin_shutdown(&self) {
        self.shutdown_token.cancel();
    }

    /// Fails, with the cause and its fix, unless this process has `prerequisite` for a run with `policy` and `cwd`.
    pub fn check_prerequisite(
        &self,
        prerequisite: &Prerequisite,
        policy: &Policy,
        cwd: &Path,
    ) -> std::result::Result<(), String> {
        policy::check_prerequisite(prerequisite, policy, cwd, &self.config.read().settings)
    }

    /// Applies `settings` to later attempts. Running attempts retain the previous settings.
    pub fn replace_settings(&self, settings: ToolSettings) {
        *self.config.write() = ToolConfig::new(settings);
    }

    /// Keeps the MCP servers of `run_id` running, with their state, while the guard exists.
    pub fn guard_mcp_sessions(&self, run_id: &Text) -> McpRunGuard {
        self.sessions.guard_run(run_id)
    }

    /// Closes the MCP servers of `run_id` as soon as it has no guard and no running attempt.
    pub fn close_mcp_sessions(&self, run_id: &str) {
        self.sessions.remove_run(run_id);
    }

    /// Fetches the schemas of `tool` from the MCP server `server`, for pinning. A stdio server is spawned in `cwd`.
    pub async fn fetch_mcp_contract(
        &self,
        server: &str,
        tool: &str,
        cwd: &Path,
    ) -> std::result::Result<McpContract, String> {
        let config = self.config.read().clone();
        let masker = &config.get_or_create_secret_set(&[]).log_masker;
        let connector = McpConnector { settings: &config.settings, clients: &self.clients, masker, cwd };
        let contract = async {
            let session = connector.connect_with_timeout(server).await?;
            let contract = session.build_contract(tool);
            session.close().await;
            contract
        };
        contract.await.map_err(|error| masker.mask_string(&error.failure.message).into_owned())
    }

    /// Probes the sandbox, the agent CLIs and the MCP servers, and reports each provider's configuration.
    pub async fn run_health_checks(&self, cwd: &Path) -> Vec<HealthCheck> {
        let config = self.config.read().clone();
        let masker = &config.get_or_create_secret_set(&[]).log_masker;
        health_check::run_health_checks(McpConnector {
            settings: &config.settings,
            clients: &self.clients,
            masker,
            cwd,
        })
        .await
    }

    /// Executes `attempt`, and first waits for a permit if `permit` is `None`. Dropping the future kills the attempt's
    /// child processes immediately.
    pub async fn run_attempt(&self, attempt: AttemptRequest<'_>, permit: Option<ResourcePermit>) -> AttemptResult {
        let config = self.config.read().clone();
        let secrets = config.resolve_secret_set(&attempt);
        let has_mcp_servers = !config.settings.mcp.is_empty();
        let _mcp_guard = has_mcp_servers.then(|| self.sessions.guard_existing_run(&attempt.run.run_id));
        let mut attempt_usage = AttemptUsage::default();
        let encryption = attempt.run.encryption.as_ref();
        let result = match encryption.map_or(Ok(None), |config| SecretCapture::prepare_for_step(attempt.step, config)) {
            Ok(None) => self.run_with_masking(&attempt, permit, &config, &secrets, &mut attempt_usage).await,
            Ok(Some(capture)) => {
                Box::pin(self.run_with_capture(attempt, permit, &config, &secrets, capture, &mut attempt_usage)).await
            }
            Err(error) => Err(error),
        };
        let result = result.map_err(|error| (error.failure, error.retryability));
        AttemptResult { result, usage: attempt_usage.usage, transcript: attempt_usage.transcript }
    }

    /// Runs an attempt whose secrets are all known before it starts.
    async fn run_with_masking(
        &self,
        attempt: &AttemptRequest<'_>,
        permit: Option<ResourcePermit>,
        config: &ToolConfig,
        secrets: &SecretSet,
        attempt_usage: &mut AttemptUsage,
    ) -> Result<Value> {
        let masker = &secrets.log_masker;
        let is_received = |name: &str| config.is_secret_received(attempt, name);
        let result = self.dispatch_attempt(attempt, permit, &config.settings, masker, attempt_usage).await;
        let result = result.and_then(|output| secrets.mask_output(&output, &attempt.step.output_reads, is_received));
        if result.is_err() {
            Box::pin(log_remainders(attempt, attempt_usage, masker)).await;
        }
        result.map_err(|error| mask_error(error, masker))
    }

    /// Runs an attempt that returns secrets. Its log is written when it ends, since they are unknown until then.
    async fn run_with_capture(
        &self,
        attempt: AttemptRequest<'_>,
        permit: Option<ResourcePermit>,
        config: &ToolConfig,
        secrets: &SecretSet,
        mut capture: SecretCapture<'_>,
        attempt_usage: &mut AttemptUsage,
    ) -> Result<Value> {
        let log = DeferredLog::new(attempt.observer);
        let attempt = &AttemptRequest { observer: &log, ..attempt };
        let result = self.dispatch_attempt(attempt, permit, &config.settings, &secrets.log_masker, attempt_usage).await;
        let result = result.and_then(|output| capture.encrypt_fields(&output));
        if let Err(error) = &result {
            log_remainders(attempt, attempt_usage, &secrets.log_masker).await;
            error.rejected_data.iter().for_each(|data| capture.scan_rejected_data(data));
            capture.scan_failure_text(&error.failure.message, false);
            log.for_each_stream(|stream, text| capture.scan_failure_text(text, stream == LogStream::Stdout));
        }
        let secrets = secrets.extend_with(&capture.secrets);
        let masker = &secrets.log_masker;
        log.flush_masked(masker);
        attempt_usage.transcript = attempt_usage.transcript.take().map(|text| masker.mask_string(&text).into_owned());
        let is_received = |name: &str| {
            capture.secrets.iter().any(|(label, _)| **label == *name) || config.is_secret_received(attempt, name)
        };
        result
            .and_then(|output| secrets.mask_output(&output, &attempt.step.output_reads, is_received))
            .map_err(|error| mask_error(error, masker))
    }

    async fn dispatch_attempt(
        &self,
        attempt: &AttemptRequest<'_>,
        permit: Option<ResourcePermit>,
        settings: &ToolSettings,
        masker: &SecretMasker,
        attempt_usage: &mut AttemptUsage,
    ) -> Result<Value> {
        let permit = async {
            match permit {
                Some(permit) => permit,
                None => self.resource_limiter.acquire(attempt.step).await,
            }
        };
        let acquire_context = |default_timeout_ms| {
            ToolContext::acquire_permit(attempt, masker, &self.shutdown_token, permit, default_timeout_ms)
        };
        let output = match &attempt.step.tool {
            StepTool::Builtin(contract) if let Some(registration) = find_registration(contract.builtin) => {
                let context = acquire_context(registration.default_timeout_ms).await?;
                let services = SharedServices { settings, clients: &self.clients };
                let result = (registration.run)(&context, services, attempt_usage).await;
                // A program that handles SIGTERM may exit with any code, and a retry would then repeat its effect.
                let is_unsafe_retry = attempt.step.retry.times > 0 && !attempt.step.effect_profile.is_idempotent;
                if is_unsafe_retry && result.as_ref().is_err_and(|error| error.failure.exit_code.is_some()) {
                    context.check_for_shutdown(SIGNAL_DELIVERY_DELAY).await?;
                }
                result
            }
            StepTool::Mcp(contract) => {
                let context = &acquire_context(Some(limits::DEFAULT_REQUEST_TIMEOUT_MS)).await?;
                let connector = McpConnector { settings, clients: &self.clients, masker, cwd: &attempt.run.cwd };
                let call = context.with_deadline(mcp::run_mcp_tool(context, contract, connector, &self.sessions));
                let result = Box::pin(call).await;
                let is_child = settings.mcp.get(&*contract.server).is_some_and(|server| server.url.is_none());
                if is_child && result.as_ref().is_err_and(|error| error.failure.code == FailureCode::Transport) {
                    context.check_for_shutdown(limits::SHUTDOWN_SIGNAL_WINDOW).await?;
                }
                result
            }
            StepTool::Builtin(_) | StepTool::Flow(_) => Err(ToolError::invalid_input(format!(
                "the step `{}` is executed by the scheduler, and cannot be dispatched to a tool",
                attempt.step_path
            ))),
        }?;
        if let Some(refinement_code) = attempt.step.schema.as_ref().and_then(js::get_refinement_code)
            && let Some(data) = output.get("data")
        {
            // The tool's permit is already released, so `js` steps cannot deadlock here.
            let permit = self.resource_limiter.acquire_resource(ResourceKind::Computation);
            let context = ToolContext::acquire_permit(attempt, masker, &self.shutdown_token, permit, None).await?;
            Box::pin(js::run_refinement(&context, refinement_code, data)).await?;
        }
        Ok(output)
    }
}

/// Logs the output that the live log omitted, which a failed attempt stores nowhere else.
async fn log_remainders(attempt: &AttemptRequest<'_>, attempt_usage: &AttemptUsage, masker: &SecretMasker) {
    for output in &attempt_usage.captured_outputs {
        output.log_remainder(masker, attempt.observer).await;
    }
}

fn mask_error(mut error: ToolError, masker: &SecretMasker) -> ToolError {
    error.failure.message = masker.mask_string(&error.failure.message).into_owned();
    error
}
