//! The secrets and settings that a process must have to execute a program's steps.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Program, Text,
    contract::{Executor, ModelUsage},
    expr::ExprKind,
    program::{Step, StepTool},
};

/// Serialized in a run's admission.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Prerequisite {
    /// The name of an environment variable.
    Secret(Text),
    Provider(Text),
    McpServer(Text),
    /// The name of an agent's program, in `PATH`.
    AgentCli(Text),
    /// The directory in which the run's child processes start.
    WorkingDirectory,
    /// The variable with the key of the secrets that steps return.
    EncryptionKey,
}

/// Maps each prerequisite to whether a run is rejected at admission without it.
pub type PrerequisiteMap = BTreeMap<Prerequisite, bool>;

impl Program {
    /// Omits a provider or an agent whose name is computed at run time.
    pub fn collect_prerequisites(&self) -> PrerequisiteMap {
        let secrets = self.collect_secrets().into_iter();
        secrets
            .map(|(name, is_required)| (Prerequisite::Secret(name), is_required))
            .chain(self.iter_steps().flat_map(iter_step_prerequisites).map(|prerequisite| (prerequisite, false)))
            .chain(self.has_secret_fields().then_some((Prerequisite::EncryptionKey, false)))
            .collect()
    }

    /// Returns the prerequisites of the `always` steps, which are the only steps that a cancelled run starts.
    pub fn collect_cleanup_prerequisites(&self) -> PrerequisiteMap {
        let mut cleanup_steps: Vec<&Step> = Vec::new();
        let mut cleanup_flows = BTreeSet::new();
        // Each flow precedes the flows that invoke it.
        for (flow_index, flow) in self.flows.iter().enumerate().rev() {
            let is_cleanup_flow = cleanup_flows.contains(&flow_index);
            for step in flow.steps.iter().filter(|step| step.always || is_cleanup_flow) {
                if let StepTool::Flow(invoked_index) = step.tool {
                    cleanup_flows.insert(invoked_index as usize);
                }
                cleanup_steps.push(step);
            }
        }
        if cleanup_steps.is_empty() {
            return PrerequisiteMap::new();
        }
        let mut reachable: BTreeSet<_> = cleanup_steps.iter().copied().flat_map(iter_step_prerequisites).collect();
        // A secret can also reach a cleanup step through an input, or through a step that only passes values on.
        let secret_inputs = self.flows.iter().flat_map(|flow| flow.inputs.iter()).filter(|input| input.secret);
        reachable.extend(secret_inputs.map(|input| Prerequisite::Secret(input.to_secret_name())));
        reachable.insert(Prerequisite::EncryptionKey);
        let forwards_values =
            |step: &&Step| matches!(step.tool, StepTool::Flow(_)) || step.traits().executor != Executor::Attempt;
        for step in self.iter_steps().filter(forwards_values).chain(cleanup_steps) {
            step.with.walk(&mut |node| {
                if let ExprKind::Secret(name) = &node.kind {
                    reachable.insert(Prerequisite::Secret(name.clone()));
                }
            });
        }
        let mut prerequisites = self.collect_prerequisites();
        prerequisites.retain(|prerequisite, _| reachable.contains(prerequisite));
        prerequisites
    }
}

/// Iterates over the prerequisites of `step` other than secrets.
pub fn iter_step_prerequisites(step: &Step) -> impl Iterator<Item = Prerequisite> {
    let get_literal = |field| match step.with.get(field) {
        Some(value) => value.as_str(),
        None => step.contract()?.input.get("properties")?.get(field)?.get("default")?.as_str(),
    };
    let service = match (&step.tool, step.traits().model_usage) {
        (StepTool::Mcp(contract), _) => Some(Prerequisite::McpServer(contract.server.clone())),
        (_, Some(ModelUsage::SingleRequest)) => {
            get_literal("model").and_then(|model| Some(Prerequisite::Provider(model.split_once('/')?.0.into())))
        }
        (_, Some(ModelUsage::Session)) => get_literal("cli").map(|name| Prerequisite::AgentCli(name.into())),
        (_, None) => None,
    };
    service.into_iter().chain(step.traits().uses_files.then_some(Prerequisite::WorkingDirectory))
}
