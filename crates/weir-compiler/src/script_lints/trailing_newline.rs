//! Finds comparisons of a script's output stream with a literal that lacks the final newline.

use weir_spec::{
    Builtin,
    expr::{BinaryOperator, Expr, ExprKind, Function, LogicalOperator},
};

use super::{LintLevel, ScriptLint};
use crate::{DiagnosticCode, Help, UnlocatedDiagnostic, ast::StepAst, fix::QuickFix};

/// A script that contains one of these controls its final newline.
const NEWLINE_CONTROLLING_COMMANDS: [&str; 3] = ["printf", "echo -n", "tr -d"];

pub(super) fn lint_comparison(node: &Expr, steps: &[StepAst]) -> Option<ScriptLint> {
    let lacks_newline = |literal: &Expr| literal.as_str().is_some_and(|text| !text.is_empty() && !text.ends_with('\n'));
    let operand: &Expr = match &node.kind {
        ExprKind::Binary(BinaryOperator::Equal | BinaryOperator::NotEqual, left, right) if lacks_newline(right) => left,
        ExprKind::Binary(BinaryOperator::Equal | BinaryOperator::NotEqual, left, right) if lacks_newline(left) => right,
        ExprKind::Call(Function::EndsWith, arguments) if lacks_newline(&arguments[1]) => &arguments[0],
        ExprKind::Call(Function::Contains, arguments) if matches!(&arguments[0].kind, ExprKind::List(items) if items.iter().any(lacks_newline)) => {
            &arguments[1]
        }
        _ => return None,
    };
    let ExprKind::Field(output, stream) = &skip_fallbacks(operand).kind else { return None };
    let output = skip_fallbacks(output);
    let output: &Expr = if let ExprKind::Index(outputs, _) = &output.kind { outputs } else { output };
    let ExprKind::Step(reference) = &output.kind else { return None };
    let step = steps.get(reference.step_index as usize)?;
    let controls_newline = |part: &Expr| {
        part.as_str().is_some_and(|text| NEWLINE_CONTROLLING_COMMANDS.iter().any(|command| text.contains(command)))
    };
    if !matches!(&*stream.text, "stdout" | "stderr")
        || step.as_builtin() != Some(Builtin::Script)
        || step.with.contains_node(&controls_newline)
    {
        return None;
    }
    let message = format!("`{}` usually ends with a newline, so it does not match this literal", stream.text);
    let help = Help::with_fix("remove the newline with `trim(…)`", QuickFix::WrapInCall("trim"));
    let diagnostic = UnlocatedDiagnostic::new(DiagnosticCode::TrailingNewline, message).with_help(help);
    Some(ScriptLint { span: operand.span, diagnostic, level: LintLevel::Warning })
}

/// Returns the first operand of `expr` if it is a `??` chain, and otherwise `expr`.
fn skip_fallbacks(expr: &Expr) -> &Expr {
    if let ExprKind::Chain(LogicalOperator::Coalesce, operands) = &expr.kind { &operands[0] } else { expr }
}
