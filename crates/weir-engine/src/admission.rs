//! The request for a run, and the journal entry that records its admission.

use std::{path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use weir_machine::{JournalFormat, RunConfig};
use weir_spec::{
    Digest, Policy, Program, StoredValue, Text, Value,
    budget::{Budget, PriceTable},
    flowspec::is_default,
    prerequisite::Prerequisite,
    schema::SchemaViolation,
};

use crate::{
    ConcurrencyLimit, EngineError, Result, StateDirectory, blobs::BlobStore, lineage::RunLineage, now_ms,
    prepared_program::PreparedProgram,
};

#[derive(Clone)]
pub struct RunRequest {
    pub program: Arc<Program>,
    /// The input as received. The engine validates it and applies defaults.
    pub input: Value,
    pub idempotency_key: Option<ScopedIdempotencyKey>,
    /// The working directory of scripts.
    pub cwd: Text,
    pub budget: Budget,
    pub policy: Policy,
    /// Set only for a served run.
    pub caller: Option<RunCaller>,
    /// Whether the result of a served run must be within the limits of Flow Tool API v1.
    pub requires_v1_result: bool,
    /// The limit that this process has loaded for the caller's deployment. It applies only if the
    /// [`crate::Limiter`] has none.
    pub concurrency_limit: Option<ConcurrencyLimit>,
}

impl RunRequest {
    pub fn new(program: Arc<Program>, input: Value, cwd: Text) -> Self {
        Self {
            program,
            input,
            cwd,
            idempotency_key: None,
            budget: Budget::default(),
            policy: Policy::default(),
            caller: None,
            requires_v1_result: false,
            concurrency_limit: None,
        }
    }
}

/// All admissions with the same `scope` and `key` refer to the same run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScopedIdempotencyKey {
    pub scope: Digest,
    pub key: Text,
}

impl ScopedIdempotencyKey {
    /// Returns the scope of the keys that `principal` sends to `deployment`. It does not depend on the flow, so a
    /// request that is retried after an edit still finds its run. Stored keys depend on this formula.
    pub fn compute_caller_scope(deployment: &str, principal: &str) -> Digest {
        Digest::hash_canonical_json(&(deployment, principal))
    }

    /// Returns the key of the run that resumes `run_id`. Stored keys depend on this formula.
    pub(crate) fn for_successor(run_id: &str) -> Self {
        Self { scope: Digest::hash_bytes("resume"), key: run_id.into() }
    }
}

/// The origin of a served run. Serialized in the run's admission.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunCaller {
    pub principal: Text,
    pub deployment: Text,
    pub tool: Text,
    pub manifest_digest: Digest,
    pub input_digest: Digest,
    /// The W3C trace context of the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<Text>,
}

/// The parameters of an admitted run. Serialized as the first line of the journal, with sequence 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Admission {
    pub id: Text,
    pub at: u64,
    pub flow: Text,
    pub spec_digest: Digest,
    pub flow_digest: Digest,
    pub cwd: Text,
    pub setup: RunConfig,
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: Policy,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Text>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<RunCaller>,
    /// The id of the run that this run resumes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumes: Option<Text>,
    /// The embedded engine's state directory at admission. `run.dir` and `flow.dir` derive from it even after the
    /// directory has moved, so that they evaluate to the same values in every process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_dir: Option<Text>,
    /// The optional prerequisites that the admitting process had. A process needs them to claim the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prerequisites: Vec<Prerequisite>,
}

impl Admission {
    /// Returns the state directory at admission, if that is not `current_directory`.
    pub fn find_previous_state_directory(&self, current_directory: &StateDirectory) -> Option<StateDirectory> {
        let path = self.state_dir.as_deref().filter(|path| current_directory.path() != Path::new(path))?;
        StateDirectory::from_path(path).ok()
    }

    /// Validates the input of `request`, and stores the input in `blobs` if it exceeds the inline limit.
    pub async fn new(
        id: Text,
        request: RunRequest,
        lineage: &RunLineage,
        prepared_program: &PreparedProgram,
        resolve_prices: impl FnOnce() -> PriceTable,
        blobs: &Arc<BlobStore>,
    ) -> Result<Self> {
        let base_config = match &lineage.resume_config {
            Some(resume_config) => resume_config.clone(),
            None => build_initial_config(&request, blobs).await?,
        };
        let setup = RunConfig {
            journal_format: JournalFormat::LATEST,
            budget: request.budget,
            prices: prepared_program.model_scope.select_prices(resolve_prices),
            checks_result: request.caller.is_some(),
            allows_large_result: request.caller.is_some() && !request.requires_v1_result,
            queued: false,
            ..base_config
        };
        let flow = prepared_program.program.main_flow();
        Ok(Self {
            id,
            at: now_ms(),
            flow: flow.name.clone(),
            spec_digest: flow.spec_digest,
            flow_digest: prepared_program.program.bundle.digest(),
            cwd: request.cwd,
            setup,
            policy: request.policy,
            key: request.idempotency_key.map(|key| key.key),
            caller: request.caller,
            resumes: lineage.source_run_id.clone().filter(|_| lineage.resume_config.is_some()),
            state_dir: None,
            prerequisites: lineage.prerequisites.clone(),
        })
    }

    /// Fails unless `input_digest` equals the admitted digest, as a repeated key requires. Only a served run has one.
    pub(crate) fn require_same_input(&self, input_digest: Option<Digest>) -> Result<()> {
        let admitted_digest = self.caller.as_ref().map(|caller| caller.input_digest);
        if admitted_digest == input_digest { Ok(()) } else { Err(EngineError::KeyConflict) }
    }
}

async fn build_initial_config(request: &RunRequest, blobs: &Arc<BlobStore>) -> Result<RunConfig> {
    let convert_size_error = |error| {
        let message = format!("the input exceeds a size limit: {error}");
        EngineError::InvalidInput(vec![SchemaViolation::new("", "limit", message)])
    };
    request.input.measure_size().map_err(convert_size_error)?;
    let inputs = request
        .program
        .main_flow()
        .inputs
        .validate_and_apply_defaults(&request.input)
        .map_err(EngineError::InvalidInput)?;
    let mut seed = [0; 16];
    getrandom::fill(&mut seed).map_err(std::io::Error::other)?;
    Ok(RunConfig {
        inputs: StoredValue(blobs.spill_to_blobs(&inputs).await?),
        seed: hex::encode(seed).into(),
        ..RunConfig::default()
    })
}
