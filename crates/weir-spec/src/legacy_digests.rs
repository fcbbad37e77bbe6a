//! Reconstructs what release 0.1.0 compiled a flow's source to, so that a digest that was pinned then is recognized.
//!
//! That release recorded no `property_order`, and omitted a prompt's `max_tokens` if it was the contract's default.

use std::collections::BTreeMap;

use crate::{
    Builtin, Bundle, Digest, FlowSpec, Value,
    budget::LEGACY_MAX_OUTPUT_TOKENS,
    bundle::{self, Asset, BundleError, BundleMetadata, BundledFlow},
    contract::McpContract,
    flowspec::{StepSpec, ToolRequirement},
    property_order::PropertyOrder,
};

/// Maps a flow's contract digest to the one that it had in release 0.1.0, if they differ.
pub type LegacyDigestMap = BTreeMap<Digest, Digest>;

fn has_legacy_default(step: &StepSpec) -> bool {
    Builtin::from_reference(&step.tool) == Some(Builtin::Prompt)
        && step.with.as_ref().and_then(|with| with.get("max_tokens")?.as_u64()) == Some(LEGACY_MAX_OUTPUT_TOKENS)
}

impl BundledFlow {
    /// Returns `None` if release 0.1.0 produced the same FlowSpec. `sub_flow_digests` must cover the flow's sub-flows.
    pub fn to_legacy_form(&self, sub_flow_digests: &LegacyDigestMap) -> Option<Self> {
        let FlowSpec { name, description, inputs, steps, output, requires, .. } = &self.spec;
        if steps.iter().all(|step| step.property_order.is_empty() && !has_legacy_default(step))
            && requires.iter().all(|requirement| !sub_flow_digests.contains_key(&requirement.contract_digest))
        {
            return None;
        }
        let convert_step = |step: &StepSpec| {
            let with = match &step.with {
                Some(Value::Object(with)) if has_legacy_default(step) => Some(with.without_field("max_tokens").into()),
                with => with.clone(),
            };
            StepSpec { with, property_order: PropertyOrder::default(), ..step.clone() }
        };
        let convert_requirement = |ToolRequirement { tool, contract_digest }: &ToolRequirement| ToolRequirement {
            tool: tool.clone(),
            contract_digest: *sub_flow_digests.get(contract_digest).unwrap_or(contract_digest),
        };
        let spec = FlowSpec::new(
            name.clone(),
            description.clone(),
            inputs.clone(),
            steps.iter().map(convert_step).collect(),
            output.clone(),
            requires.iter().map(convert_requirement).collect(),
        );
        Some(Self { spec, assets: self.assets.clone(), mcp_contracts: self.mcp_contracts.clone() })
    }
}

struct BundleConverter<'a> {
    bundle: &'a Bundle,
    metadata: &'a BundleMetadata,
    /// Unlike other such maps, it also has the digests that are unchanged.
    visited_digests: LegacyDigestMap,
    sub_flows: BTreeMap<Digest, BundledFlow>,
}

impl BundleConverter<'_> {
    /// Recursion is bounded because the bundle has loaded as a `Program`.
    fn convert_flow(&mut self, contract_digest: Option<Digest>) -> Result<BundledFlow, BundleError> {
        let spec = self.bundle.read_spec(contract_digest)?;
        let mut mcp_contracts = Vec::new();
        for ToolRequirement { tool, contract_digest } in &spec.requires {
            if tool.starts_with(McpContract::REFERENCE_PREFIX) {
                mcp_contracts.push(self.bundle.read_mcp_contract(*contract_digest)?.into());
            } else if self.bundle.contains_flow(*contract_digest) && !self.visited_digests.contains_key(contract_digest)
            {
                let sub_flow = self.convert_flow(Some(*contract_digest))?;
                let legacy_digest = sub_flow.compute_contract_digest();
                self.visited_digests.insert(*contract_digest, legacy_digest);
                self.sub_flows.insert(legacy_digest, sub_flow);
            }
        }
        let prefix = format!("{}{}/", bundle::format_flow_prefix(contract_digest), bundle::ASSETS_DIRECTORY);
        let assets = self.bundle.files().iter().filter_map(|(path, bytes)| {
            let asset = Asset { bytes: bytes.clone(), is_executable: self.metadata.executable.contains(path) };
            Some((path.strip_prefix(&prefix)?.to_owned(), asset))
        });
        let flow = BundledFlow { spec, assets: assets.collect(), mcp_contracts };
        Ok(flow.to_legacy_form(&self.visited_digests).unwrap_or(flow))
    }
}

impl crate::Program {
    /// Returns the digest that the bundle had in release 0.1.0.
    pub fn compute_legacy_digest(&self) -> Result<Digest, BundleError> {
        let Self { bundle, metadata, result_metadata, .. } = self;
        let mut converter =
            BundleConverter { bundle, metadata, visited_digests: BTreeMap::new(), sub_flows: BTreeMap::new() };
        let main_flow = converter.convert_flow(None)?;
        let sub_flows = converter.sub_flows.iter().map(|(digest, flow)| (*digest, flow));
        Ok(Bundle::from_flows(&main_flow, sub_flows, result_metadata, &metadata.version).digest())
    }
}
