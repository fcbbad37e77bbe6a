//! Determines whether an expression reads a step's `stdout` or `text`, or only the other fields of its output.
//!
//! Invariant: the analysis is conservative, and reports a read whenever it cannot rule one out.

use crate::expr::{Expr, ExprKind, Function, LogicalOperator, StepProperty};

/// Calls `report` with the index of each step whose `stdout` or `text` may affect the value of `expr`.
pub(crate) fn for_each_utf8_usage(expr: &Expr, report: &mut impl FnMut(u32)) {
    visit_expr(expr, true, &mut |source| {
        if let ExprKind::Step(step) = &source.kind
            && step.property == StepProperty::Output
        {
            report(step.step_index);
        }
    });
}

/// `is_text_used` is whether the parent expression uses the `stdout` or `text` of any output that `expr` returns.
fn visit_expr(expr: &Expr, is_text_used: bool, report: &mut dyn FnMut(&Expr)) {
    match &expr.kind {
        ExprKind::Step(_) | ExprKind::Param(_) if is_text_used => report(expr),
        ExprKind::Field(subject, name) => visit_expr(subject, matches!(&*name.text, "stdout" | "text"), report),
        ExprKind::Call(Function::Length, arguments) => visit_expr(&arguments[0], false, report),
        ExprKind::Call(function, arguments)
            if let [list, Expr { kind: ExprKind::Lambda(param, body), .. }] = &arguments[..] =>
        {
            let mut reads_elements = *function == Function::Filter && is_text_used;
            visit_expr(body, true, &mut |source| match &source.kind {
                ExprKind::Param(name) if name == param => reads_elements = true,
                _ => report(source),
            });
            visit_expr(list, reads_elements, report);
        }
        ExprKind::Index(..)
        | ExprKind::Ternary(_)
        | ExprKind::Chain(LogicalOperator::Coalesce, _)
        | ExprKind::Call(Function::Compact, _)
        | ExprKind::List(_) => {
            expr.for_each_child(|child| visit_expr(child, is_text_used, report));
        }
        _ => expr.for_each_child(|child| visit_expr(child, true, report)),
    }
}
