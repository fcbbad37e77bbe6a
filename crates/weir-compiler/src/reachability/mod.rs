//! Reports errors caused by skipped steps: a step that can never run, or an `output` that may have no value.
//!
//! Each step gets a formula for when it succeeds, over variables that represent the flow's conditions. Conditions with
//! the same printed form share a variable, which identifies the arms of a branch at any nesting depth.

mod bdd;

use bdd::{Bdd, BddFormula, FALSE, TRUE};
use foldhash::{HashMap, HashSet};
use weir_spec::{
    Builtin, Value,
    expr::{BinaryOperator, Expr, ExprKind, LogicalOperator, RootVariable, Span, StepProperty, StepRef},
};

use crate::{
    DiagnosticCode, DiagnosticSink,
    ast::{StepAst, is_error_expr},
    lower::is_iteration_condition,
};

#[derive(Clone, Copy)]
struct StepConditions {
    succeeded: BddFormula,
    /// When the step fails without failing the run.
    failed: BddFormula,
}

/// When an expression has a value, and when that value is true.
#[derive(Clone, Copy)]
struct ExprConditions {
    is_present: BddFormula,
    is_true: BddFormula,
}

struct ReachabilityAnalyzer<'a> {
    bdd: Bdd,
    step_conditions: Vec<StepConditions>,
    condition_variables: HashMap<String, BddFormula>,
    nullable_operands: &'a HashSet<*const Expr>,
    /// The outputs that the current expression reads without a fallback: the step's index, the span, and the condition
    /// under which evaluation reaches the read.
    unguarded_reads: Vec<(u32, Span, BddFormula)>,
    /// If set, an expression cannot equal two different literals. Each expression's printed form maps to the condition
    /// that it equals any literal that it has been compared with.
    literal_matches: Option<HashMap<String, BddFormula>>,
    /// Whether to include the runs in which a step without `on_error: continue` fails.
    includes_failing_runs: bool,
}

/// Decides which steps can succeed in the same run.
///
/// It is more precise than [`check_reachability`], in which that precision would reject flows that users cannot edit.
pub(crate) struct SuccessConditions<'a>(ReachabilityAnalyzer<'a>);

impl<'a> SuccessConditions<'a> {
    pub(crate) fn analyze(steps: &[StepAst], order: &[u32], nullable_operands: &'a HashSet<*const Expr>) -> Self {
        let mut analyzer = ReachabilityAnalyzer {
            literal_matches: Some(HashMap::default()),
            // Only an `always` step can observe such a failure.
            includes_failing_runs: steps.iter().any(|step| step.always),
            ..ReachabilityAnalyzer::new(steps.len(), nullable_operands)
        };
        analyzer.analyze_steps(steps, order, &mut DiagnosticSink::default());
        Self(analyzer)
    }

    /// Returns false only if the steps at `left_index` and `right_index` provably never both succeed.
    pub(crate) fn can_both_succeed(&mut self, left_index: usize, right_index: usize) -> bool {
        let [left, right] = [left_index, right_index].map(|index| self.0.step_conditions[index].succeeded);
        self.0.bdd.and(left, right) != FALSE
    }
}

pub(crate) fn check_reachability(
    steps: &[StepAst],
    order: &[u32],
    output: Option<&Expr>,
    nullable_operands: &HashSet<*const Expr>,
    diagnostics: &mut DiagnosticSink,
) {
    let mut analyzer = ReachabilityAnalyzer::new(steps.len(), nullable_operands);
    analyzer.analyze_steps(steps, order, diagnostics);
    let Some(output) = output else { return };
    analyzer.unguarded_reads.clear();
    if analyzer.analyze_expression(output, Some(TRUE), false).is_present == TRUE {
        return;
    }
    for (step_index, span, reached) in std::mem::take(&mut analyzer.unguarded_reads) {
        let step = &steps[step_index as usize];
        let outcome = analyzer.step_conditions[step_index as usize];
        if analyzer.bdd.and(reached, !outcome.succeeded) != FALSE {
            let verb = if outcome.failed == FALSE { "be skipped" } else { "fail" };
            let diagnostic = diagnostics.report_error(
                DiagnosticCode::UnguardedSkip,
                span,
                format!("`{}` may {verb}, and then `output` would have no value here", step.id.text),
            );
            let fixes = "add a fallback with `??`, join it with the other arm, or test the step's `status` first";
            let is_approval =
                |reference: &&StepRef| steps[reference.step_index as usize].as_builtin() == Some(Builtin::Approve);
            let mut approval = None;
            if let Some(when) = &step.when {
                when.walk(&mut |node| {
                    if let ExprKind::Step(reference) = &node.kind {
                        approval = approval.or(Some(reference).filter(is_approval));
                    }
                });
            }
            diagnostic.set_help(match approval {
                Some(reference) => format!(
                    "the step runs only if `{}` is approved, like every step that needs an approval and does not test \
                     the approval's `status` in `when`. If that is intended, {fixes}",
                    reference.id.text
                ),
                None => fixes.into(),
            });
        }
    }
}

impl<'a> ReachabilityAnalyzer<'a> {
    fn new(step_count: usize, nullable_operands: &'a HashSet<*const Expr>) -> Self {
        Self {
            bdd: Bdd::new(),
            step_conditions: vec![StepConditions { succeeded: TRUE, failed: FALSE }; step_count],
            condition_variables: HashMap::default(),
            nullable_operands,
            unguarded_reads: Vec::new(),
            literal_matches: None,
            includes_failing_runs: false,
        }
    }

    fn analyze_steps(&mut self, steps: &[StepAst], order: &[u32], diagnostics: &mut DiagnosticSink) {
        for step_index in order.iter().map(|step_index| *step_index as usize) {
            self.step_conditions[step_index] = self.analyze_step(&steps[step_index], steps, diagnostics);
        }
    }

    fn analyze_step(&mut self, step: &StepAst, steps: &[StepAst], diagnostics: &mut DiagnosticSink) -> StepConditions {
        self.unguarded_reads.clear();
        let when = step.when.as_ref().map_or(ExprConditions { is_present: TRUE, is_true: TRUE }, |when| {
            self.analyze_expression(when, Some(TRUE), true)
        });
        let is_enabled = self.bdd.and(when.is_present, when.is_true);
        let has_list =
            step.foreach.as_ref().map_or(TRUE, |list| self.analyze_expression(list, Some(TRUE), false).is_present);
        let has_input = self.analyze_expression(&step.with, Some(TRUE), false).is_present;
        let is_expanded = self.bdd.and(is_enabled, has_list);
        let mut runs = self.bdd.and(is_expanded, has_input);
        // If this step reads a step that never runs, the error belongs to that step. An `always` step may be intended
        // to run only in a failing run.
        let reads_dead_step = self
            .unguarded_reads
            .iter()
            .any(|(step_index, ..)| self.step_conditions[*step_index as usize].succeeded == FALSE);
        if runs == FALSE
            && when.is_true != FALSE
            && !step.always
            && !reads_dead_step
            && let Some((_, span, _)) = self.unguarded_reads.last()
        {
            let mut ids: Vec<_> = self
                .unguarded_reads
                .iter()
                .map(|(step_index, ..)| format!("`{}`", steps[*step_index as usize].id.text))
                .collect();
            ids.dedup();
            let reason = match &ids[..] {
                [only] => format!("{only} has no output whenever this step's condition is true"),
                _ => format!(
                    "{} never all have an output when this step's condition is true",
                    ids[..ids.len().min(5)].join(" and ")
                ),
            };
            let diagnostic = diagnostics.report_error(
                DiagnosticCode::UnguardedSkip,
                *span,
                format!("`{}` can never run: {reason}", step.id.text),
            );
            diagnostic.set_help("select the arm that ran with `??`, as in `steps.a.output.x ?? steps.b.output.x`");
            // Prevents cascading errors in the steps that read this step.
            runs = TRUE;
        }
        if step.foreach.is_some() {
            // If the list is empty, `with` is never evaluated.
            let is_empty = if has_input == TRUE { FALSE } else { self.bdd.create_variable() };
            let empty_run = self.bdd.and(is_expanded, is_empty);
            runs = self.bdd.or(runs, empty_run);
        }
        let can_fail = self.includes_failing_runs || step.continues_on_error() && step.foreach.is_none();
        let fails = if can_fail { self.bdd.create_variable() } else { FALSE };
        StepConditions { succeeded: self.bdd.and(runs, !fails), failed: self.bdd.and(runs, fails) }
    }

    /// Computes the conditions of `expr`. `reached` is the condition under which `expr` is evaluated, or `None` if
    /// `expr` has a fallback.
    fn analyze_expression(&mut self, expr: &Expr, reached: Option<BddFormula>, is_condition: bool) -> ExprConditions {
        let present = match &expr.kind {
            ExprKind::Literal(value) => {
                return ExprConditions {
                    is_present: TRUE,
                    is_true: if *value == Value::Bool(false) { FALSE } else { TRUE },
                };
            }
            ExprKind::Step(StepRef { property: StepProperty::Output, step_index, .. }) => {
                self.unguarded_reads.extend(reached.map(|reached| (*step_index, expr.span, reached)));
                self.step_conditions[*step_index as usize].succeeded
            }
            ExprKind::Not(operand) => {
                let conditions = self.analyze_expression(operand, reached, true);
                return ExprConditions { is_true: !conditions.is_true, ..conditions };
            }
            ExprKind::Ternary(parts) => {
                let test = self.analyze_expression(&parts[0], reached, true);
                let [then_arm, else_arm] =
                    [(test.is_true, &parts[1]), (!test.is_true, &parts[2])].map(|(taken, arm)| {
                        let reached = reached.map(|reached| self.bdd.and(reached, taken));
                        self.analyze_expression(arm, reached, is_condition)
                    });
                let arm = self.bdd.if_then_else(test.is_true, then_arm.is_present, else_arm.is_present);
                return ExprConditions {
                    is_present: self.bdd.and(test.is_present, arm),
                    is_true: self.bdd.if_then_else(test.is_true, then_arm.is_true, else_arm.is_true),
                };
            }
            ExprKind::Chain(operator, operands) => {
                return self.analyze_logical_chain(*operator, operands, reached, is_condition);
            }
            ExprKind::Lambda(_, body) => {
                // The list may be empty, in which case the lambda's body is not evaluated.
                let present = self.analyze_expression(body, reached, false).is_present;
                let unused = if present == TRUE { FALSE } else { self.bdd.create_variable() };
                self.bdd.or(present, unused)
            }
            _ => {
                let mut present = TRUE;
                expr.for_each_child(|child| {
                    let child = self.analyze_expression(child, reached, false).is_present;
                    present = self.bdd.and(present, child);
                });
                present
            }
        };
        ExprConditions { is_present: present, is_true: if is_condition { self.analyze_condition(expr) } else { TRUE } }
    }

    /// Computes the conditions of a short-circuiting chain: an operand is evaluated only if no earlier operand decided
    /// the result.
    fn analyze_logical_chain(
        &mut self,
        operator: LogicalOperator,
        operands: &[Expr],
        reached: Option<BddFormula>,
        is_condition: bool,
    ) -> ExprConditions {
        let mut undecided = TRUE;
        let mut result = ExprConditions { is_present: FALSE, is_true: FALSE };
        for (index, operand) in operands.iter().enumerate() {
            let is_last = index + 1 == operands.len();
            let reached = reached
                .filter(|_| operator != LogicalOperator::Coalesce || is_last)
                .map(|reached| self.bdd.and(reached, undecided));
            let conditions =
                self.analyze_expression(operand, reached, is_condition || operator != LogicalOperator::Coalesce);
            let decides = match operator {
                _ if is_last => TRUE,
                LogicalOperator::And => !self.bdd.and(conditions.is_present, conditions.is_true),
                LogicalOperator::Or => self.bdd.or(!conditions.is_present, conditions.is_true),
                LogicalOperator::Coalesce if self.nullable_operands.contains(&std::ptr::from_ref(operand)) => {
                    let is_null = self.analyze_equality(operand, &Expr::from_value(Value::Null, operand.span));
                    self.bdd.and(conditions.is_present, !is_null)
                }
                LogicalOperator::Coalesce => conditions.is_present,
            };
            let is_selected = self.bdd.and(undecided, decides);
            result = ExprConditions {
                is_present: self.bdd.if_then_else(is_selected, conditions.is_present, result.is_present),
                is_true: self.bdd.if_then_else(is_selected, conditions.is_true, result.is_true),
            };
            undecided = self.bdd.and(undecided, !decides);
        }
        result
    }

    fn analyze_condition(&mut self, expr: &Expr) -> BddFormula {
        let ExprKind::Binary(operator, left, right) = &expr.kind else { return self.intern_condition(&[expr], "") };
        match operator {
            BinaryOperator::Equal => self.analyze_equality(left, right),
            BinaryOperator::NotEqual => !self.analyze_equality(left, right),
            BinaryOperator::Greater => self.intern_condition(&[left, right], ">"),
            BinaryOperator::LessOrEqual => !self.intern_condition(&[left, right], ">"),
            BinaryOperator::Less => self.intern_condition(&[right, left], ">"),
            BinaryOperator::GreaterOrEqual => !self.intern_condition(&[right, left], ">"),
            _ => self.bdd.create_variable(),
        }
    }

    fn analyze_equality(&mut self, left: &Expr, right: &Expr) -> BddFormula {
        match (&left.kind, right.as_literal()) {
            (ExprKind::Literal(a), Some(b)) if a == b => TRUE,
            (ExprKind::Literal(_), Some(_)) => FALSE,
            (ExprKind::Literal(_), None) => self.analyze_equality(right, left),
            (ExprKind::Step(step), Some(value))
                if matches!(step.property, StepProperty::Status | StepProperty::Error) =>
            {
                let StepConditions { succeeded, failed } = self.step_conditions[step.step_index as usize];
                match value.as_str() {
                    Some("succeeded") => succeeded,
                    Some("failed") => failed,
                    Some(_) => !self.bdd.or(succeeded, failed),
                    None => !failed,
                }
            }
            // The status of a loop's step, read from outside the loop.
            (ExprKind::Ternary(parts), Some(_)) if is_iteration_condition(&parts[0]) => {
                let condition = self.analyze_condition(&parts[0]);
                let if_true = self.analyze_equality(&parts[1], right);
                let if_false = self.analyze_equality(&parts[2], right);
                self.bdd.if_then_else(condition, if_true, if_false)
            }
            _ => self.intern_condition(&[left, right], "=="),
        }
    }

    fn intern_condition(&mut self, operands: &[&Expr], operator: &str) -> BddFormula {
        let is_variable = |node: &Expr| {
            matches!(node.kind, ExprKind::Param(_) | ExprKind::Root(RootVariable::Item | RootVariable::Index))
                && !is_error_expr(node)
        };
        if operands.iter().any(|operand| has_free_variable(operand, &is_variable, &mut Vec::new())) {
            return self.bdd.create_variable();
        }
        let text = match operands {
            [left, right] => format!("({left}){operator}({right})"),
            _ => operands[0].to_string(),
        };
        *self.condition_variables.entry(text).or_insert_with(|| {
            let variable = self.bdd.create_variable();
            match (&mut self.literal_matches, operands) {
                (Some(literal_matches), [subject, right]) if operator == "==" && right.as_literal().is_some() => {
                    let matches_any = literal_matches.entry(subject.to_string()).or_insert(FALSE);
                    let is_equal = self.bdd.and(variable, !*matches_any);
                    *matches_any = self.bdd.or(*matches_any, variable);
                    is_equal
                }
                _ => variable,
            }
        })
    }
}

/// Returns whether `expr` has a node that matches `is_variable` and is not a parameter of a lambda inside `expr`.
fn has_free_variable<'a>(expr: &'a Expr, is_variable: &impl Fn(&Expr) -> bool, bound: &mut Vec<&'a str>) -> bool {
    let depth = bound.len();
    match &expr.kind {
        ExprKind::Param(name) if bound.contains(&&**name) => return false,
        ExprKind::Lambda(param, _) => bound.push(param),
        _ => {}
    }
    let mut has_free = is_variable(expr);
    expr.for_each_child(|child| has_free = has_free || has_free_variable(child, is_variable, bound));
    bound.truncate(depth);
    has_free
}
