//! Selects the version of a built-in tool that a step compiles to.
//!
//! The version depends on the output fields that later steps read, and their types depend on the version. So if the flow
//! names a field that only a newer version has, a preliminary pass of the checker finds the steps that it is read from.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use weir_spec::{
    Text,
    expr::{Expr, ExprKind},
};

use super::{PROBE_FIELD, TypeChecker};
use crate::{ast::StepAst, tool::ResolvedTool, types::Type};

/// The reads of output fields that only a newer version of a tool has.
#[derive(Default)]
pub(super) struct NewerOutputReads {
    /// By field name: the indexes of the steps whose tool adds that field. Empty except in the preliminary pass.
    candidate_steps: HashMap<Text, Vec<usize>>,
    /// By step index: the fields that the selected version must have.
    required_fields: HashMap<usize, HashSet<Text>>,
}

impl NewerOutputReads {
    /// Returns the initial state of the preliminary pass, or `None` if no expression names a newer output field.
    pub(super) fn find_candidates(
        steps: &[StepAst],
        tools: &[Option<Rc<ResolvedTool>>],
        output: Option<&Expr>,
    ) -> Option<Self> {
        let mut candidate_steps: HashMap<Text, Vec<usize>> = HashMap::default();
        for (step_index, tool) in tools.iter().enumerate() {
            if let Some(tool) = tool
                && let Some(oldest) = tool.older_versions.first()
                && let Type::Object(newest_output) = &tool.output_type
            {
                let names = newest_output.fields.iter().map(|field| &field.name);
                for name in names.filter(|name| !has_field(&oldest.output_type, name)) {
                    candidate_steps.entry(name.clone()).or_default().push(step_index);
                }
            }
        }
        if candidate_steps.is_empty() {
            return None;
        }
        // No version has the probe field, so an editor completes the fields of the newest version.
        let probed_steps = candidate_steps.values().flatten().copied().collect();
        candidate_steps.insert(PROBE_FIELD.into(), probed_steps);
        let is_candidate_read =
            |node: &Expr| matches!(&node.kind, ExprKind::Field(_, name) if candidate_steps.contains_key(&name.text));
        let mut expressions = steps.iter().flat_map(StepAst::iter_expressions).chain(output);
        let has_read = expressions.any(|expr| expr.contains_node(&is_candidate_read));
        has_read.then(|| Self { candidate_steps, ..Self::default() })
    }

    /// Returns the state for the final pass.
    pub(super) fn into_requirements(self) -> Self {
        Self { required_fields: self.required_fields, ..Self::default() }
    }
}

fn has_field(ty: &Type, name: &str) -> bool {
    matches!(ty, Type::Object(object_type) if object_type.find_field(name).is_some())
}

impl TypeChecker<'_> {
    /// Records that the field `name` is read from `subject`, whose type is `ty`. If `subject` is not a step's output
    /// itself, as in a lambda, the read applies to every step whose output has that type.
    pub(super) fn record_field_read(&mut self, subject: &Expr, ty: &Type, name: &Text) {
        let NewerOutputReads { candidate_steps, required_fields } = &mut self.newer_output_reads;
        for &step_index in candidate_steps.get(name).into_iter().flatten() {
            let (output_type, has_foreach) = &self.steps[step_index];
            let is_source = match &subject.kind {
                ExprKind::Step(step) => step.step_index as usize == step_index,
                _ => {
                    let item_type = output_type.element_type().filter(|_| *has_foreach);
                    let response_type = item_type.as_ref().unwrap_or(output_type).without_null();
                    response_type != Type::Any && ty.members().contains(&response_type)
                }
            };
            if is_source {
                required_fields.entry(step_index).or_default().insert(name.clone());
            }
        }
    }

    /// Returns the lowest version of `tool` that accepts the step's `with` and has the output fields that the flow
    /// reads, so a step that uses no new feature keeps its digest. If there is none, returns the newest version,
    /// against which the errors are then reported.
    pub(super) fn select_version(
        &mut self,
        step_index: usize,
        step: &StepAst,
        tool: &Rc<ResolvedTool>,
    ) -> Rc<ResolvedTool> {
        let required_fields = self.newer_output_reads.required_fields.get(&step_index).cloned().unwrap_or_default();
        let mut versions = tool
            .older_versions
            .iter()
            .filter(|version| required_fields.iter().all(|name| has_field(&version.output_type, name)));
        versions.find(|version| self.is_accepted_by(step, version)).unwrap_or(tool).clone()
    }

    fn is_accepted_by(&mut self, step: &StepAst, tool: &ResolvedTool) -> bool {
        let outer_diagnostics = std::mem::take(self.diagnostics);
        self.check_tool_input(step, tool);
        std::mem::replace(self.diagnostics, outer_diagnostics).error_count() == 0
    }
}
