//! Makes each step that depends on an `approve` step conditional on the approval being granted.

use foldhash::{HashMap, HashSet};
use weir_spec::{
    Builtin, Text,
    expr::{BinaryOperator, Expr, ExprKind, Function, LogicalOperator, Span, StepProperty},
};

use super::{ControlFlowLowerer, LimitExceeded, build_conjunction, build_success_condition};
use crate::{DiagnosticCode, DiagnosticSink, ast::StepAst, graph::DependencyGraph, limits};

/// Adds to each step's `when` a condition for every approval that the step reaches through `needs`, transitively.
pub(crate) fn add_approval_conditions(
    steps: &mut [StepAst],
    graph: &mut DependencyGraph,
    diagnostics: &mut DiagnosticSink,
) -> Result<(), LimitExceeded> {
    if !steps.iter().any(is_approval) {
        return Ok(());
    }
    // For each step, the indexes of the approvals that its dependents inherit.
    let mut propagated_approvals: Vec<Vec<u32>> = vec![Vec::new(); steps.len()];
    let mut added_node_count = 0;
    for step_index in graph.topological_order.clone() {
        let step_index = step_index as usize;
        let mut approvals: Vec<u32> = graph.needs[step_index]
            .iter()
            .flat_map(|need| propagated_approvals[*need as usize].iter().copied())
            .collect();
        approvals.sort_by_key(|approval| steps[*approval as usize].id.text.clone());
        approvals.dedup();
        added_node_count += 4 * approvals.len();
        if added_node_count > limits::MAX_LOWERED_NODES {
            diagnostics.report_error(
                DiagnosticCode::LimitExceeded,
                steps[step_index].id.span,
                format!("this flow's approval conditions expand to more than {} nodes", limits::MAX_LOWERED_NODES),
            );
            return Err(LimitExceeded);
        }
        let step = &steps[step_index];
        let (gates, exempt): (Vec<u32>, Vec<u32>) =
            approvals.iter().partition(|approval| needs_approval_condition(step, &steps[**approval as usize]));
        let conditions: Vec<Expr> = gates
            .iter()
            .map(|gate| {
                let mut condition = build_approval_condition(&steps[*gate as usize], step.id.span);
                condition.for_each_step_mut(&mut |reference| reference.step_index = *gate);
                condition
            })
            .collect();
        steps[step_index].when = build_conjunction(conditions.into_iter().chain(steps[step_index].when.take()));
        graph.reads[step_index].extend(gates);
        // Granting this approval implies that its own gates were granted, so a chain of approvals stays linear in size.
        propagated_approvals[step_index] =
            if is_approval(&steps[step_index]) { [exempt, vec![step_index as u32]].concat() } else { approvals };
    }
    Ok(())
}

impl ControlFlowLowerer<'_> {
    /// Makes each step outside a loop conditional on the last iteration of every approval in the loop that the step
    /// needs. Once `needs` is redirected to the loop's end step, the graph no longer has that dependency.
    pub(super) fn add_loop_approval_conditions(&mut self) -> Result<(), LimitExceeded> {
        let body_steps = std::mem::take(&mut self.loop_body_steps);
        if !body_steps.iter().any(is_approval) {
            return Ok(());
        }
        // Maps a step id to its dependents, each with its index in `self.steps` (`None` for a step in `body_steps`).
        let mut dependents: HashMap<Text, Vec<(Text, Option<usize>)>> = HashMap::default();
        let lowered_steps = self.steps.iter().enumerate().map(|(step_index, step)| (step, Some(step_index)));
        for (step, step_index) in lowered_steps.chain(body_steps.iter().map(|step| (step, None))) {
            for need in &step.needs {
                dependents.entry(need.text.clone()).or_default().push((step.id.text.clone(), step_index));
            }
        }
        for approval in body_steps.iter().filter(|step| is_approval(step)) {
            let mut pending = vec![&approval.id.text];
            let mut visited = HashSet::default();
            while let Some(id) = pending.pop() {
                for (id, step_index) in dependents.get(id).into_iter().flatten().filter(|(id, _)| visited.insert(id)) {
                    pending.push(id);
                    self.charge_size(1, approval.id.span)?;
                    let step = step_index.map(|step_index| &mut self.steps[step_index]);
                    if let Some(step) = step.filter(|step| needs_approval_condition(step, approval)) {
                        step.when = build_conjunction(
                            [build_approval_condition(approval, step.id.span)].into_iter().chain(step.when.take()),
                        );
                    }
                }
            }
        }
        Ok(())
    }
}

fn is_approval(step: &StepAst) -> bool {
    step.as_builtin() == Some(Builtin::Approve)
}

fn build_approval_condition(approval: &StepAst, span: Span) -> Expr {
    let succeeded = build_success_condition(approval.id.text.clone(), span);
    if approval.foreach.is_none() || !approval.continues_on_error() {
        return succeeded;
    }
    // A `foreach` approval that continues on error succeeds even if every item was rejected.
    let errors = Expr::from_step_ref(approval.id.text.clone(), StepProperty::Errors, span);
    let rejection_count = Expr::new(ExprKind::Call(Function::Length, vec![errors]), span);
    Expr::new_chain(
        LogicalOperator::And,
        [succeeded, Expr::new_binary(BinaryOperator::Equal, rejection_count, Expr::from_value(0, span), span)],
        span,
    )
}

/// Returns whether `step` must be conditional on `approval`. A step is exempt if it has `always`, or if its `when` or
/// assertion tests the approval's outcome. Passing the outcome to a script is not a test.
fn needs_approval_condition(step: &StepAst, approval: &StepAst) -> bool {
    let reads_outcome = |node: &Expr| match &node.kind {
        ExprKind::Step(reference) => reference.id == approval.id && reference.property != StepProperty::Output,
        _ => false,
    };
    let assertion = step.with.get("that").filter(|_| step.as_builtin() == Some(Builtin::Assert));
    !step.always && !step.when.iter().chain(assertion).any(|condition| condition.contains_node(&reads_outcome))
}
