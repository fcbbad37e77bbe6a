//! Unrolls `repeat` loops.
//!
//! Iteration `n` of the loop `L` has a marker step, `L.n`, that succeeds only if the iteration is to run, and a copy
//! `L.n.x` of each body step `x`, which runs only if the marker succeeded. The marker after the last iteration succeeds
//! if the loop reached its limit, and the step `L` asserts that this marker was skipped.

use foldhash::HashSet;
use weir_spec::{
    Text, Value, duration,
    expr::{
        Expr, ExprKind, Function, Identifier, IterationSelector, LogicalOperator, RootVariable, Span, StepProperty,
        StepRef,
    },
    flowspec::is_valid_id,
    loop_ids,
};

use super::{ControlFlowLowerer, LimitExceeded, build_conjunction, build_success_condition, count_nodes};
use crate::{
    DiagnosticCode, DiagnosticSink,
    ast::{RepeatAst, StepAst, create_error_expr},
};

#[derive(Clone)]
pub(super) struct LoopInfo {
    pub(super) id: Text,
    pub(super) max_iterations: usize,
}

impl LoopInfo {
    fn format_marker_id(&self, iteration: usize) -> Text {
        loop_ids::format_marker_id(&self.id, iteration)
    }

    fn format_step_id(&self, iteration: usize, id: &str) -> Text {
        loop_ids::format_body_step_id(&self.id, iteration, id)
    }

    /// Returns an expression for `step` in the last iteration of `first..=last` that ran. Iterations run in order, so a
    /// binary search finds that iteration and keeps the expression shallow.
    pub(super) fn build_last_iteration_reference(&self, first: usize, last: usize, step: &StepRef, span: Span) -> Expr {
        if first == last {
            return Expr::from_step_ref(self.format_step_id(first, &step.id.text), step.property, span);
        }
        let middle = (first + last).div_ceil(2);
        let parts = [
            build_success_condition(self.format_marker_id(middle), span),
            self.build_last_iteration_reference(middle, last, step, span),
            self.build_last_iteration_reference(first, middle - 1, step, span),
        ];
        Expr::new(ExprKind::Ternary(parts.into()), span)
    }

    /// Returns an expression for the outputs of the step `id` in the first `count` iterations, omitting absent outputs.
    pub(super) fn build_output_list(&self, count: usize, id: &str, span: Span) -> Expr {
        let output = |iteration| {
            [
                Expr::from_step_ref(self.format_step_id(iteration, id), StepProperty::Output, span),
                Expr::from_value(Value::Null, span),
            ]
        };
        let outputs = (1..=count).map(|iteration| Expr::new_chain(LogicalOperator::Coalesce, output(iteration), span));
        Expr::new(ExprKind::Call(Function::Compact, vec![Expr::new(ExprKind::List(outputs.collect()), span)]), span)
    }
}

/// Rewrites the expressions of one iteration.
struct IterationRewriter<'a> {
    loop_info: &'a LoopInfo,
    iteration: usize,
    body_ids: &'a HashSet<&'a Text>,
    /// True while rewriting `until`, which is evaluated after the iteration, so `rounds.x` includes the iteration.
    is_iteration_complete: bool,
    diagnostics: &'a mut DiagnosticSink,
}

/// Returns `[][0]`, an expression whose value is always missing. It replaces `previous` in the first iteration.
fn build_missing_value(span: Span) -> Expr {
    Expr::new(ExprKind::Index(Expr::from_value(Vec::new(), span).into(), Expr::from_value(0, span).into()), span)
}

impl IterationRewriter<'_> {
    fn rewrite_expression(&mut self, expr: &mut Expr, under_fallback: bool) {
        let span = expr.span;
        match &mut expr.kind {
            ExprKind::Root(RootVariable::Round) => *expr = Expr::from_value(self.iteration, span),
            ExprKind::Step(step) if self.body_ids.contains(&step.id.text) => match step.iteration {
                IterationSelector::Current => {
                    step.id.text = self.loop_info.format_step_id(self.iteration, &step.id.text)
                }
                IterationSelector::All => {
                    *expr = self.loop_info.build_output_list(
                        self.iteration - usize::from(!self.is_iteration_complete),
                        &step.id.text,
                        span,
                    )
                }
                IterationSelector::Previous if !under_fallback => {
                    let diagnostic = self.diagnostics.report_error(
                        DiagnosticCode::UnguardedSkip,
                        span,
                        "the first iteration has no `previous`",
                    );
                    diagnostic.set_help("give it a fallback, as in `previous.x.output.n ?? 0`");
                    *expr = create_error_expr(span);
                }
                IterationSelector::Previous if self.iteration == 1 => *expr = build_missing_value(span),
                IterationSelector::Previous => {
                    (step.id.text, step.iteration) =
                        (self.loop_info.format_step_id(self.iteration - 1, &step.id.text), IterationSelector::Current)
                }
            },
            ExprKind::Chain(LogicalOperator::Coalesce, operands) => {
                let last = operands.len() - 1;
                operands.iter_mut().enumerate().for_each(|(position, operand)| {
                    self.rewrite_expression(operand, under_fallback || position < last)
                });
            }
            ExprKind::Lambda(_, body) => self.rewrite_expression(body, false),
            _ => expr.for_each_child_mut(|child| self.rewrite_expression(child, under_fallback)),
        }
        expr.normalize_node();
    }

    fn rewrite_step(&mut self, source: &StepAst) -> StepAst {
        let mut step = source.clone();
        step.id.text = self.loop_info.format_step_id(self.iteration, &source.id.text);
        step.iter_expressions_mut().for_each(|expr| self.rewrite_expression(expr, false));
        for need in step.needs.iter_mut().filter(|need| self.body_ids.contains(&need.text)) {
            need.text = self.loop_info.format_step_id(self.iteration, &need.text);
        }
        for name in step.handoff.iter_mut().chain(&mut step.artifact) {
            name.text = name.text.replace("${{ round }}", &self.iteration.to_string()).into();
        }
        step.when = build_conjunction(
            [build_success_condition(self.loop_info.format_marker_id(self.iteration), source.id.span)]
                .into_iter()
                .chain(step.when.take()),
        );
        step
    }
}

pub(super) fn build_builtin_step(
    id: Text,
    tool: &str,
    with: Vec<(&str, Expr)>,
    when: Option<Expr>,
    span: Span,
) -> StepAst {
    let name = |text: Text| Identifier { text, span };
    let with = Expr::from_fields(with.into_iter().map(|(key, value)| (name(key.into()), value)).collect(), span);
    StepAst { with, when, ..StepAst::new(name(id), name(tool.into())) }
}

impl ControlFlowLowerer<'_> {
    pub(super) fn add_step(&mut self, step: StepAst) -> Result<(), LimitExceeded> {
        self.charge_size(step.iter_expressions().map(count_nodes).sum::<usize>() + step.needs.len(), step.id.span)?;
        if self.declare_id(&step.id) {
            self.steps.push(step);
        }
        Ok(())
    }

    pub(super) fn unroll_loop(
        &mut self,
        repeat: &RepeatAst,
        body: &[StepAst],
        last: &[Identifier],
    ) -> Result<(), LimitExceeded> {
        let (loop_info, span) =
            (LoopInfo { id: repeat.id.text.clone(), max_iterations: repeat.max_iterations }, repeat.id.span);
        for step in body {
            if is_valid_id(&step.id.text)
                && is_valid_id(&loop_info.id)
                && !is_valid_id(&loop_info.format_step_id(loop_info.max_iterations, &step.id.text))
            {
                self.diagnostics.report_error(
                    DiagnosticCode::LimitExceeded,
                    step.id.span,
                    "this id is longer than 128 characters once prefixed with its loop's id and iteration number",
                );
            }
            self.loops.insert(step.id.text.clone(), loop_info.clone());
        }
        let ids = body.iter().map(|step| &step.id.text).collect();
        self.add_step(StepAst {
            needs: repeat.needs.clone(),
            ..build_builtin_step(loop_info.format_marker_id(1), "noop", Vec::new(), repeat.when.clone(), span)
        })?;
        for iteration in 1..=loop_info.max_iterations {
            let mut rewriter = IterationRewriter {
                loop_info: &loop_info,
                iteration,
                body_ids: &ids,
                is_iteration_complete: false,
                diagnostics: self.diagnostics,
            };
            let mut steps: Vec<StepAst> = body.iter().map(|step| rewriter.rewrite_step(step)).collect();
            let mut until = repeat.until.clone();
            rewriter.is_iteration_complete = true;
            rewriter.rewrite_expression(&mut until, false);
            steps.extend(build_next_marker_steps(&loop_info, iteration, until, last, repeat));
            steps.into_iter().try_for_each(|step| self.add_step(step))?;
        }
        let with = vec![
            (
                "that",
                build_success_condition(loop_info.format_marker_id(loop_info.max_iterations + 1), span)
                    .into_logical_not(),
            ),
            (
                "message",
                // This message is hashed in FlowSpecs: rewording it changes the digest of every flow with a loop.
                Expr::from_value(format!("`until` did not hold in any of {} rounds", loop_info.max_iterations), span),
            ),
            ("exit_code", Expr::from_value(u32::from(crate::exit_code::LOOP_LIMIT), span)),
        ];
        let end = build_builtin_step(
            loop_info.id.clone(),
            "assert",
            with,
            Some(build_success_condition(loop_info.format_marker_id(1), span)),
            span,
        );
        // The end step repeats the loop's `needs`, so that the loop's dependents inherit the approvals before the loop.
        self.add_step(StepAst { on_error: repeat.on_error, needs: repeat.needs.clone(), ..end })
    }
}

/// Builds the marker of the iteration after `iteration`, including the delay that `every` specifies.
///
/// The marker depends on the iteration by reading statuses instead of through `needs`, because a rejected approval in
/// the body must not end the loop.
fn build_next_marker_steps(
    loop_info: &LoopInfo,
    iteration: usize,
    until: Expr,
    last: &[Identifier],
    repeat: &RepeatAst,
) -> Vec<StepAst> {
    let (span, until_span) = (repeat.id.span, until.span);
    let done = Expr::new_chain(LogicalOperator::Coalesce, [until, Expr::from_value(false, until_span)], until_span);
    let when = build_conjunction([
        build_success_condition(loop_info.format_marker_id(iteration), span),
        done.into_logical_not(),
    ]);
    let statuses = last
        .iter()
        .map(|id| Expr::from_step_ref(loop_info.format_step_id(iteration, &id.text), StepProperty::Status, span));
    let with = vec![("after", Expr::new(ExprKind::List(statuses.collect()), span))];
    let Some(interval_ms) = repeat.interval_ms.filter(|_| iteration < loop_info.max_iterations) else {
        return vec![build_builtin_step(loop_info.format_marker_id(iteration + 1), "set", with, when, span)];
    };
    let continuation_id = loop_ids::format_continuation_id(&loop_info.id, iteration);
    let sleep_input = vec![("for", Expr::from_value(duration::format_exact(interval_ms), span))];
    vec![
        build_builtin_step(continuation_id.clone(), "set", with, when, span),
        build_builtin_step(
            loop_info.format_marker_id(iteration + 1),
            "sleep",
            sleep_input,
            Some(build_success_condition(continuation_id, span)),
            span,
        ),
    ]
}
