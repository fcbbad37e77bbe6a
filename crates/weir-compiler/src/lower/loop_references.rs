//! Rewrites references to a loop's steps from outside the loop.
//!
//! Such a reference becomes an expression over all the loop's iterations. Each iteration of another loop would contain
//! a copy of that expression, so an aggregate `set` step evaluates it once, and the iterations read the aggregate.

use foldhash::HashSet;
use weir_spec::{
    Text, Value,
    expr::{BinaryOperator, Expr, ExprKind, Identifier, IterationSelector, Span, StepProperty, StepRef},
    flowspec::is_valid_id,
    loop_ids::{self, LoopAggregate},
};

use super::{
    ControlFlowLowerer, LimitExceeded, build_success_condition, count_nodes,
    repeat::{LoopInfo, build_builtin_step},
};

/// The field of an aggregate step's output that holds the value.
const AGGREGATE_FIELD: &str = "value";

/// The state of rewriting loop references.
#[derive(Default)]
struct LoopReferenceState {
    /// The ids of the end steps of the loops that the current step reads.
    loop_end_ids: Vec<Identifier>,
    /// Whether the current step is in an unrolled iteration, and so reads aggregate steps.
    is_in_iteration: bool,
    aggregate_ids: HashSet<Text>,
}

fn build_ternary(test: Expr, yes: Expr, no: Expr) -> Expr {
    let span = test.span;
    Expr::new(ExprKind::Ternary([test, yes, no].into()), span)
}

fn build_aggregate_reference(aggregate_id: Text, span: Span) -> Expr {
    let output = Expr::from_step_ref(aggregate_id, StepProperty::Output, span);
    Expr::new(ExprKind::Field(output.into(), Identifier { text: AGGREGATE_FIELD.into(), span }), span)
}

impl ControlFlowLowerer<'_> {
    /// Rewrites the remaining references to loop body steps as references to their iterations, and adds the loop's end
    /// step to the `needs` of each referencing step.
    pub(super) fn rewrite_external_loop_references(&mut self, output: Option<&mut Expr>) -> Result<(), LimitExceeded> {
        if self.loops.is_empty() {
            return Ok(());
        }
        let (mut steps, mut state) = (std::mem::take(&mut self.steps), LoopReferenceState::default());
        let mut unrolled = std::mem::take(&mut self.unrolled_ranges).into_iter().flatten().peekable();
        for (step_index, step) in steps.iter_mut().enumerate() {
            // A failing run skips the aggregate steps, but still starts its `always` steps.
            state.is_in_iteration = unrolled.next_if_eq(&step_index).is_some() && !step.always;
            step.iter_expressions_mut().try_for_each(|expr| self.rewrite_loop_references(expr, &mut state))?;
            for need in &mut step.needs {
                if let Some(loop_info) = self.loops.get(&need.text) {
                    need.text = loop_info.id.clone();
                }
            }
            step.needs.append(&mut state.loop_end_ids);
        }
        steps.append(&mut self.steps);
        self.steps = steps;
        output.map_or(Ok(()), |output| self.rewrite_loop_references(output, &mut LoopReferenceState::default()))
    }

    fn rewrite_loop_references(
        &mut self,
        expr: &mut Expr,
        state: &mut LoopReferenceState,
    ) -> Result<(), LimitExceeded> {
        let span = expr.span;
        let ExprKind::Step(step) = &expr.kind else {
            let mut outcome = Ok(());
            expr.for_each_child_mut(|child| {
                if outcome.is_ok() {
                    outcome = self.rewrite_loop_references(child, state);
                }
            });
            return outcome;
        };
        let Some(loop_info) =
            self.loops.get(&step.id.text).filter(|_| step.iteration != IterationSelector::Previous).cloned()
        else {
            return Ok(());
        };
        state.loop_end_ids.push(Identifier { text: loop_info.id.clone(), span });
        let uses_aggregate = state.is_in_iteration
            && is_valid_id(&loop_ids::format_aggregate_id(&loop_info.id, LoopAggregate::Failed, &step.id.text));
        let mut get_aggregate_id = |kind| self.get_or_add_aggregate(&loop_info, kind, step, span, state);
        *expr = match (step.iteration, step.property) {
            (IterationSelector::All, _) if uses_aggregate => {
                build_aggregate_reference(get_aggregate_id(LoopAggregate::All)?, span)
            }
            (IterationSelector::All, _) => loop_info.build_output_list(loop_info.max_iterations, &step.id.text, span),
            (_, StepProperty::Output) if uses_aggregate => {
                build_aggregate_reference(get_aggregate_id(LoopAggregate::Last)?, span)
            }
            (_, StepProperty::Status) if uses_aggregate => {
                let [succeeded, failed, skipped] =
                    ["succeeded", "failed", "skipped"].map(|status| Expr::from_value(status, span));
                let otherwise = build_ternary(
                    build_success_condition(get_aggregate_id(LoopAggregate::Failed)?, span),
                    failed,
                    skipped,
                );
                build_ternary(
                    build_success_condition(get_aggregate_id(LoopAggregate::Last)?, span),
                    succeeded,
                    otherwise,
                )
            }
            _ => loop_info.build_last_iteration_reference(1, loop_info.max_iterations, step, span),
        };
        self.charge_size(count_nodes(expr), span)
    }

    /// Returns the id of the `kind` aggregate of `step`, and adds the aggregate step on first use.
    fn get_or_add_aggregate(
        &mut self,
        loop_info: &LoopInfo,
        kind: LoopAggregate,
        step: &StepRef,
        span: Span,
        state: &mut LoopReferenceState,
    ) -> Result<Text, LimitExceeded> {
        let id = loop_ids::format_aggregate_id(&loop_info.id, kind, &step.id.text);
        if state.aggregate_ids.insert(id.clone()) {
            let latest = |property| {
                loop_info.build_last_iteration_reference(
                    1,
                    loop_info.max_iterations,
                    &StepRef { property, ..step.clone() },
                    span,
                )
            };
            let (value, when) = match kind {
                LoopAggregate::Last => (latest(StepProperty::Output), None),
                LoopAggregate::All => {
                    (loop_info.build_output_list(loop_info.max_iterations, &step.id.text, span), None)
                }
                LoopAggregate::Failed => {
                    let failed = Expr::from_value("failed", span);
                    (
                        Expr::from_value(Value::Null, span),
                        Some(Expr::new_binary(BinaryOperator::Equal, latest(StepProperty::Status), failed, span)),
                    )
                }
            };
            self.add_step(build_builtin_step(id.clone(), "set", vec![(AGGREGATE_FIELD, value)], when, span))?;
        }
        Ok(id)
    }
}
