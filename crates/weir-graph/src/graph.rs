//! Builds the display graph, in which the unrolled iterations of each loop collapse into one.

use foldhash::HashMap;
use weir_spec::{
    Program,
    loop_ids::{self, LoopStepRole},
    program::{Flow, Step, StepTool},
};

/// A step, the start or end of a loop, or one step of a loop's body across all iterations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DisplayNode {
    /// The step's id. The step `x` in the body of the loop `L` is `L.*.x`, and the loop's start is `L.*`.
    pub id: String,
    pub label: String,
    /// Index in the flow of the step that this node represents. In a loop, the step of the first iteration.
    pub step_index: usize,
    /// The step's tool, and whether the step is conditional or repeated.
    pub detail: String,
    /// Indices of the nodes that this node depends on, ascending. All are less than this node's index.
    pub dependencies: Vec<usize>,
    pub is_in_loop: bool,
}

pub struct DisplayGraph {
    /// In topological order.
    pub nodes: Vec<DisplayNode>,
    /// For each step of the flow, the index of the node that represents it.
    pub node_index_by_step: Vec<usize>,
}

impl DisplayGraph {
    /// Builds the graph of the main flow of `program`.
    pub fn from_program(program: &Program) -> Self {
        Self::from_flow(program, program.main_flow())
    }

    /// Builds the graph of `flow`, which is one of the flows of `program`.
    pub fn from_flow(program: &Program, flow: &Flow) -> Self {
        let loop_roles: Vec<_> = flow
            .steps
            .iter()
            .map(|step| loop_ids::parse_loop_step_id(&step.id, |id| flow.find_step_builtin(id)))
            .collect();

        let mut max_iterations_by_loop: HashMap<&str, usize> = HashMap::default();
        // For each step, the index of the step whose node it is merged into.
        let mut representatives = Vec::with_capacity(loop_roles.len());
        for (step_index, role) in loop_roles.iter().enumerate() {
            let representative = match role {
                Some((loop_id, LoopStepRole::Marker(iteration @ 2..))) => {
                    let max_iterations = max_iterations_by_loop.entry(loop_id).or_default();
                    *max_iterations = (iteration - 1).max(*max_iterations);
                    flow.find_step_index(loop_id)
                }
                Some((loop_id, LoopStepRole::Body(_, step_id))) => {
                    flow.find_step_index(&loop_ids::format_body_step_id(loop_id, 1, step_id))
                }
                Some((loop_id, LoopStepRole::Aggregate)) => flow.find_step_index(loop_id),
                _ => None,
            };
            representatives.push(representative.map_or(step_index, |index| index as usize));
        }

        let mut nodes = Vec::new();
        let mut node_index_by_representative = vec![0; loop_roles.len()];
        for (step_index, step) in flow.steps.iter().enumerate() {
            if representatives[step_index] != step_index {
                continue;
            }
            let is_loop_end = max_iterations_by_loop.contains_key(&*step.id);
            let (id, label, detail) = match &loop_roles[step_index] {
                Some((loop_id, LoopStepRole::Marker(_))) => {
                    let max_iterations = max_iterations_by_loop.get(loop_id).unwrap_or(&1);
                    (format!("{loop_id}.*"), *loop_id, format!("repeat, up to {max_iterations} rounds"))
                }
                Some((loop_id, LoopStepRole::Body(_, step_id))) => {
                    (format!("{loop_id}.*.{step_id}"), *step_id, format_detail(step, &program.flows, false))
                }
                _ if is_loop_end => (step.id.to_string(), &*step.id, "until".into()),
                _ => (step.id.to_string(), &*step.id, format_detail(step, &program.flows, step.when.is_some())),
            };
            node_index_by_representative[step_index] = nodes.len();
            let is_in_loop = loop_roles[step_index].is_some() || is_loop_end;
            nodes.push(DisplayNode {
                id,
                label: label.into(),
                step_index,
                detail,
                dependencies: Vec::new(),
                is_in_loop,
            });
        }

        let node_index_by_step: Vec<usize> =
            representatives.iter().map(|step_index| node_index_by_representative[*step_index]).collect();
        for (step_index, step) in flow.steps.iter().enumerate() {
            // The edges of later iterations duplicate those of the first, or are back edges.
            if matches!(loop_roles[step_index], Some((_, LoopStepRole::Body(2.., _)))) {
                continue;
            }
            let node_index = node_index_by_step[step_index];
            let dependencies = step.dependencies.iter().map(|source| node_index_by_step[*source as usize]);
            nodes[node_index].dependencies.extend(dependencies.filter(|dependency| *dependency < node_index));
        }
        for node in &mut nodes {
            node.dependencies.sort_unstable();
            node.dependencies.dedup();
        }
        Self { nodes, node_index_by_step }
    }
}

fn format_detail(step: &Step, flows: &[Flow], is_conditional: bool) -> String {
    let mut detail = match &step.tool {
        StepTool::Builtin(contract) => contract.builtin.name().to_owned(),
        StepTool::Flow(flow_index) => format!("flow {}", flows[*flow_index as usize].name),
        StepTool::Mcp(contract) => format!("mcp:{}/{}", contract.server, contract.tool),
    };
    if step.foreach.is_some() {
        detail += ", for each";
    }
    if is_conditional {
        detail += ", if";
    }
    if step.always {
        detail += ", always";
    }
    detail
}
