//! A snapshot of the deployments and principals. A reload builds a new [`AccessConfig`] and does not affect runs.
//!
//! Invariant: a principal references only the deployments granted to it, so no adapter can list or start any other.

use std::{collections::BTreeMap, num::NonZeroU32, path::Path, sync::Arc, time::Duration};

use foldhash::HashMap;
use weir_engine::{ConcurrencyLimit, RunCaller, ScopedIdempotencyKey, ServedDeployment};
use weir_spec::{
    Digest, Policy, Program, Text, Value,
    budget::Budget,
    contract::Executor,
    flowspec::is_valid_id,
    program::{Step, StepTool},
    schema::{InputValidator, SchemaViolation},
};
use weir_suggest::find_suggestion;

use super::{error::ApiError, projection, rate_limiter::RateLimiter};
use crate::{
    limits,
    settings::{DeploymentSettings, NameAllowlist, PrincipalSettings},
    wire::{Entry, Invalid, Manifest, derive_tool_name, ensure_valid},
};

/// Name prefix of Weir's built-in MCP tools.
const RESERVED_TOOL_PREFIX: &str = "weir_";

pub struct Deployment {
    pub entry: Entry,
    pub(super) program: Arc<Program>,
    /// An object with the input values that the deployment sets.
    fixed_inputs: Value,
    /// The inputs that are not in `fixed_inputs`.
    pub(crate) caller_inputs: InputValidator,
    pub(super) budget: Budget,
    pub(super) policy: Policy,
    pub(super) cwd: Text,
    pub(super) concurrency_limit: Option<ConcurrencyLimit>,
    pub(super) origin: DeploymentOrigin,
    /// Whether no step performs I/O or waits, so that a second run only repeats a computation.
    pub(crate) is_pure: bool,
}

#[derive(Clone)]
pub enum DeploymentOrigin {
    /// A flow on the command line, by its absolute path or its name. The deployment's id is its tool name.
    Argument(Text),
    /// The table `[deployments.<id>]` of a configuration file.
    Config { id: Text, config_path: Text },
}

fn is_pure_step(step: &Step) -> bool {
    matches!(step.tool, StepTool::Flow(_)) || step.traits().executor == Executor::Scheduler || step.has_pure_attempts()
}

impl Deployment {
    /// Creates a deployment whose scripts run in `cwd`.
    pub fn new(
        origin: DeploymentOrigin,
        program: Arc<Program>,
        settings: &DeploymentSettings,
        cwd: &Path,
    ) -> Result<Self, Invalid> {
        let name = settings.tool.as_deref().map_or_else(|| derive_tool_name(&program.main_flow().name), Text::from);
        let id = if let DeploymentOrigin::Config { id, .. } = &origin { id.clone() } else { name.clone() };
        ensure_valid(is_valid_id(&id), "a deployment id must be up to 128 letters, digits or `_.-`")?;
        let budget = Budget::from(&settings.budget);
        let is_valid_cost_limit = budget.max_dollars.is_none_or(|max_dollars| max_dollars.is_sign_positive());
        ensure_valid(is_valid_cost_limit, "`max_dollars` must not be negative")?;
        ensure_valid(settings.queue.is_none() || settings.concurrency.is_some(), "`queue` needs `concurrency`")?;
        if let Some(expected) = settings.digest.filter(|expected| *expected != program.bundle.digest()) {
            let actual = program.bundle.digest();
            let mut message = format!("its digest is {actual}, but `digest` is set to {expected}");
            if program.compute_legacy_digest().is_ok_and(|legacy_digest| legacy_digest == expected) {
                message += &format!(
                    ", which Weir 0.1.0 computed for this flow. The digest now also covers the order of a model's schema \
                     properties and `max_tokens: 4096`; set `digest` to {actual}"
                );
            }
            return Err(Invalid(message));
        }
        let secrets = program.collect_secrets();
        if let Some((name, _)) =
            secrets.iter().find(|(name, required)| **required && !settings.secrets.contains(&name.to_string()))
        {
            return Err(Invalid(format!("the flow needs the secret {name}; allow it with `secrets = [\"{name}\"]`")));
        }
        let inputs = &program.main_flow().inputs;
        let fixed_inputs = Value::from_data(&settings.inputs);
        let mut violations = inputs.validate_and_apply_defaults(&fixed_inputs).err().unwrap_or_default();
        let caller_inputs = inputs.exclude_inputs(&fixed_inputs);
        violations.retain(|violation| caller_inputs.iter().all(|input| *input.name != *violation.field));
        ensure_valid(
            violations.is_empty(),
            &format!("`inputs` fails validation: {}", SchemaViolation::format_list(&violations)),
        )?;
        let effects: Vec<_> = program.collect_effects().into_iter().collect();
        let entry = Entry {
            manifest: Manifest::from_program(&program, &caller_inputs, &name)?,
            deployment_id: id,
            read_only: effects.iter().all(|effect| effect.ends_with(":read")),
            effects,
            requires_human: projection::list_human_steps(&program),
            business_verdicts: projection::list_verdicts(&program),
            budget: (&budget).into(),
        };
        let policy = Policy {
            served: true,
            allowed_hosts: settings.allowed_hosts.clone(),
            secrets: Some(settings.secrets.clone()),
        };
        let max_queued = settings.queue.unwrap_or(limits::DEFAULT_QUEUE_CAPACITY);
        let concurrency_limit =
            settings.concurrency.map(|max_running| ConcurrencyLimit { max_running: max_running.get(), max_queued });
        let is_pure = program.iter_steps().all(is_pure_step);
        Ok(Self {
            is_pure,
            entry,
            program,
            fixed_inputs,
            caller_inputs,
            budget,
            policy,
            cwd: cwd.to_string_lossy().into(),
            concurrency_limit,
            origin,
        })
    }

    /// Returns the caller's `input` merged with `fixed_inputs`.
    pub(super) fn merge_fixed_inputs(&self, input: Value) -> Result<Value, ApiError> {
        let fixed = self.fixed_inputs.as_object().filter(|fixed| !fixed.is_empty());
        let Some((fixed, provided)) = fixed.zip(input.as_object()) else { return Ok(input) };
        // Validate before merging, so that a caller cannot set a fixed input and no error message reveals one.
        self.caller_inputs.validate_and_apply_defaults(&input).map_err(ApiError::InvalidRequest)?;
        Ok(provided
            .rebuild_with(provided.iter().chain(fixed.iter()).map(|(name, value)| (name.clone(), value.clone())))
            .into())
    }

    pub(super) fn to_served_deployment(&self) -> ServedDeployment {
        let (DeploymentOrigin::Argument(source) | DeploymentOrigin::Config { config_path: source, .. }) = &self.origin;
        ServedDeployment { id: self.entry.deployment_id.clone(), source: source.clone() }
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    pub fn tool_name(&self) -> &Text {
        &self.entry.manifest.name
    }
}

/// One principal's permission to call a deployment.
pub(crate) struct DeploymentGrant {
    pub(crate) deployment: Arc<Deployment>,
    idempotency_scope: Digest,
}

impl DeploymentGrant {
    pub(super) fn scope_key(&self, key: Text) -> ScopedIdempotencyKey {
        ScopedIdempotencyKey { scope: self.idempotency_scope, key }
    }
}

pub(crate) struct Principal {
    pub(crate) name: Text,
    settings: PrincipalSettings,
    grants: BTreeMap<Text, DeploymentGrant>,
    /// The tool name of every deployment, granted or not.
    tool_by_deployment: Arc<HashMap<Text, Text>>,
    rate_limiter: RateLimiter,
}

/// The operations that a principal may perform on one run, in addition to reading it.
#[derive(Clone, Copy)]
pub(super) struct RunPermissions {
    pub(super) can_control: bool,
    pub(super) can_answer: bool,
    pub(super) can_read_transcripts: bool,
}

impl Principal {
    /// Iterates over the granted tools, sorted by name.
    pub(crate) fn iter_tools(&self) -> impl ExactSizeIterator<Item = &Entry> + Clone {
        self.grants.values().map(|grant| &grant.deployment.entry)
    }

    pub(crate) fn get_grant(&self, tool: &str) -> Result<&DeploymentGrant, ApiError> {
        self.grants.get(tool).ok_or(ApiError::Forbidden)
    }

    pub(super) fn enforce_rate_limit(&self, now: Duration, default_rate: NonZeroU32) -> Result<(), ApiError> {
        let rate = self.settings.requests_per_second.unwrap_or(default_rate);
        if self.rate_limiter.try_acquire(now, rate) { Ok(()) } else { Err(ApiError::RateLimited(rate)) }
    }

    pub(crate) fn is_operator(&self) -> bool {
        self.settings.operator
    }

    pub(crate) fn can_read_metrics(&self) -> bool {
        self.settings.operator || self.settings.metrics
    }

    /// Returns whether this principal may answer runs that other principals started.
    pub(super) fn can_answer_for_others(&self) -> bool {
        self.settings.operator || !self.settings.approve.0.is_empty()
    }

    /// Returns `None` if this principal may not read the run of `caller`. A grant of either the tool name that was
    /// called or its deployment's current tool name applies, so a run stays accessible after its deployment is
    /// removed or its tool is renamed.
    pub(super) fn get_run_permissions(&self, caller: &RunCaller) -> Option<RunPermissions> {
        let settings = &self.settings;
        let is_granted = |tools: &NameAllowlist| {
            tools.contains(&caller.tool)
                || self.tool_by_deployment.get(&caller.deployment).is_some_and(|tool| tools.contains(tool))
        };
        if settings.operator {
            Some(RunPermissions { can_control: true, can_answer: true, can_read_transcripts: true })
        } else if self.name == caller.principal {
            is_granted(&settings.tools).then_some(RunPermissions {
                can_control: true,
                can_answer: settings.approve_own,
                can_read_transcripts: false,
            })
        } else {
            is_granted(&settings.approve).then_some(RunPermissions {
                can_control: false,
                can_answer: true,
                can_read_transcripts: false,
            })
        }
    }
}

pub struct AccessConfig {
    pub(super) deployments: Vec<Arc<Deployment>>,
    principals_by_token: HashMap<Digest, Arc<Principal>>,
    principals_by_name: HashMap<Text, Arc<Principal>>,
    /// Describes grants that have no effect, and are probably configuration errors.
    pub warnings: Vec<String>,
}

impl AccessConfig {
    pub fn new(deployments: Vec<Deployment>, principals: BTreeMap<String, PrincipalSettings>) -> Result<Self, Invalid> {
        let deployments: Vec<_> = deployments.into_iter().map(Arc::new).collect();
        let mut names = foldhash::HashSet::default();
        let mut ids = foldhash::HashSet::default();
        for deployment in &deployments {
            let name = deployment.tool_name();
            let id = &deployment.entry.deployment_id;
            if name.starts_with(RESERVED_TOOL_PREFIX) {
                return Err(Invalid(format!(
                    "the tool name `{name}` starts with `{RESERVED_TOOL_PREFIX}`, which is reserved for built-in tools"
                )));
            }
            if !names.insert(name) || !ids.insert(id) {
                return Err(Invalid(format!("two flows would be served as `{name}`; rename one, or set its `tool`")));
            }
        }
        let get_names =
            |deployment: &Arc<Deployment>| (deployment.entry.deployment_id.clone(), deployment.tool_name().clone());
        let tool_by_deployment = Arc::new(deployments.iter().map(get_names).collect());
        let mut access_config = Self {
            deployments,
            principals_by_token: HashMap::default(),
            principals_by_name: HashMap::default(),
            warnings: Vec::new(),
        };
        for (name, settings) in principals {
            access_config.add_principal(name.into(), settings, Arc::clone(&tool_by_deployment))?;
        }
        Ok(access_config)
    }

    fn add_principal(
        &mut self,
        name: Text,
        settings: PrincipalSettings,
        tool_by_deployment: Arc<HashMap<Text, Text>>,
    ) -> Result<(), Invalid> {
        let served_tools = self.deployments.iter().map(|deployment| &**deployment.tool_name());
        for tool in settings.tools.0.iter().chain(&settings.approve.0) {
            if tool != "*" && !served_tools.clone().any(|name| name == tool) {
                let hint =
                    find_suggestion(tool, served_tools.clone()).map(|hint| format!("; {hint}")).unwrap_or_default();
                self.warnings.push(format!("`{name}` is granted `{tool}`, which is not served{hint}"));
            }
        }
        let mut grants = BTreeMap::new();
        let is_allowed = |effect: &str| {
            settings.effects.as_ref().map_or(effect.ends_with(":read"), |allowlist| allowlist.contains(effect))
        };
        for deployment in self
            .deployments
            .iter()
            .filter(|deployment| settings.operator || settings.tools.contains(deployment.tool_name()))
        {
            let entry = &deployment.entry;
            let tool = deployment.tool_name();
            if let Some(effect) = entry.effects.iter().find(|effect| !settings.operator && !is_allowed(effect)) {
                self.warnings.push(format!("`{name}` cannot call `{tool}` until its `effects` include \"{effect}\""));
                continue;
            }
            let idempotency_scope = ScopedIdempotencyKey::compute_caller_scope(&entry.deployment_id, &name);
            grants.insert(tool.clone(), DeploymentGrant { deployment: deployment.clone(), idempotency_scope });
        }
        let principal = Arc::new(Principal {
            name: name.clone(),
            settings,
            grants,
            tool_by_deployment,
            rate_limiter: RateLimiter::default(),
        });
        if let Some(other) = self.principals_by_token.insert(principal.settings.token_hash, principal.clone()) {
            return Err(Invalid(format!("`{}` and `{name}` have the same token; tokens must be unique", other.name)));
        }
        self.principals_by_name.insert(name, principal);
        Ok(())
    }

    pub fn iter_catalog_entries(&self) -> impl Iterator<Item = &Entry> {
        self.deployments.iter().map(|deployment| &deployment.entry)
    }

    /// Compares only hashes, so the lookup time leaks nothing about any token.
    pub(super) fn find_principal_by_token(&self, token: &[u8]) -> Option<Arc<Principal>> {
        self.principals_by_token.get(&Digest::hash_bytes(token)).cloned()
    }

    pub(super) fn find_principal_by_name(&self, name: &str) -> Option<Arc<Principal>> {
        self.principals_by_name.get(name).cloned()
    }
}
