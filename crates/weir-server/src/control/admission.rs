//! Converts a tool call to a request for a run.

use weir_engine::{RunCaller, RunRequest};
use weir_spec::{Digest, Text, Value};

use super::{
    access_config::{DeploymentGrant, Principal},
    error::ApiError,
};
use crate::wire::document;

/// The parameters that a caller controls. The budget, secrets and policy come from the deployment.
pub(crate) struct InvokeRequest {
    input: Value,
    pub(crate) input_digest: Digest,
    pub(crate) idempotency_key: Option<Text>,
    pub(crate) requires_v1_result: bool,
    traceparent: Option<Text>,
}

impl InvokeRequest {
    pub(crate) fn new(input: Value, key: Option<&str>, traceparent: Option<&str>) -> Result<Self, ApiError> {
        /// Length of a W3C `traceparent` header. A header of any other length is ignored.
        const TRACEPARENT_BYTES: usize = 55;
        let traceparent = traceparent.filter(|header| header.len() == TRACEPARENT_BYTES).map(Into::into);
        Ok(Self {
            input_digest: document::compute_input_digest(&input)?,
            input,
            idempotency_key: key.map(Into::into),
            requires_v1_result: false,
            traceparent,
        })
    }

    pub(super) fn into_run_request(
        self,
        principal: &Principal,
        grant: &DeploymentGrant,
    ) -> Result<RunRequest, ApiError> {
        let deployment = &grant.deployment;
        Ok(RunRequest {
            program: deployment.program.clone(),
            input: deployment.merge_fixed_inputs(self.input)?,
            idempotency_key: self.idempotency_key.map(|key| grant.scope_key(key)),
            cwd: deployment.cwd.clone(),
            budget: deployment.budget.clone(),
            policy: deployment.policy.clone(),
            requires_v1_result: self.requires_v1_result,
            caller: Some(RunCaller {
                principal: principal.name.clone(),
                deployment: deployment.entry.deployment_id.clone(),
                tool: deployment.tool_name().clone(),
                manifest_digest: deployment.entry.manifest.digest,
                input_digest: self.input_digest,
                traceparent: self.traceparent,
            }),
            concurrency_limit: deployment.concurrency_limit,
        })
    }
}
