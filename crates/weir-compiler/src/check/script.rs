//! Prevents code injection and option injection in `script` steps.

use weir_spec::expr::{self, ArgvElement, BinaryOperator, Expr, ExprKind, Function, Identifier};
use weir_suggest::find_closest;

use super::{TypeChecker, interpreters::find_code_arguments};
use crate::{
    DiagnosticCode,
    ast::{StepAst, is_error_expr},
    types::Type,
};

impl TypeChecker<'_> {
    /// Checks a `script` step. Returns the indexes of the `run` arguments that need a run-time option injection guard.
    pub(super) fn check_script(&mut self, step: &StepAst) -> Vec<u32> {
        if let Some(shell) =
            step.with.get("shell").filter(|shell| shell.as_literal().is_none() && !is_error_expr(shell))
        {
            self.report_injection(shell, "`shell`");
        }
        let Some(run) = step.with.get("run") else {
            let is_misspelled = |(key, _): &(Identifier, Expr)| find_closest(&key.text, ["run", "shell"]).is_some();
            if step.with.get("shell").is_none() && !step.with.fields().iter().any(is_misspelled) {
                self.diagnostics
                    .report_error(DiagnosticCode::UnboundInput, step.tool.span, "`script` requires `run` or `shell`")
                    .set_help("add one under `with`");
            }
            return Vec::new();
        };
        if run.kind == ExprKind::List(Vec::new()) {
            self.diagnostics.report_error(
                DiagnosticCode::TypeMismatch,
                run.span,
                "`run` must contain at least a program",
            );
        }
        if run.as_constant().is_some() {
            return Vec::new();
        }
        let mut arguments = Vec::new();
        let mut spread_flags = Vec::new();
        expr::for_each_argument(&mut run.clone(), &mut |argument, is_unconditional| {
            spread_flags.push(matches!(argument, ArgvElement::Spread(_)));
            let (ArgvElement::Single(part) | ArgvElement::Spread(part)) = argument;
            arguments.push((part.clone(), is_unconditional));
        });
        for argument in find_code_arguments(&arguments) {
            self.report_injection(argument, "an interpreter's code argument");
        }
        let ends_options = |(argument, is_unconditional): &(Expr, bool)| {
            *is_unconditional && matches!(argument.as_str(), Some("--" | "--end-of-options"))
        };
        let option_candidates = arguments.iter().take_while(|argument| !ends_options(argument)).zip(spread_flags);
        (0..)
            .zip(option_candidates)
            .filter(|(_, ((argument, _), is_spread))| self.starts_with_free_text(argument, *is_spread))
            .map(|(index, _)| index)
            .collect()
    }

    fn report_injection(&mut self, code: &Expr, label: &str) {
        let injected_expr = if let ExprKind::Interpolation(parts) = &code.kind {
            parts.iter().find(|part| part.as_str().is_none()).unwrap_or(code)
        } else {
            code
        };
        let expr_text = Some(injected_expr.to_string()).filter(|text| text.len() < 60).unwrap_or_else(|| "…".into());
        let diagnostic = self.diagnostics.report_error(
            DiagnosticCode::ShellInjection,
            injected_expr.span,
            format!("an expression inside {label} would be run as code"),
        );
        if code.span == injected_expr.span
            && self.sources.locate_span(code.span).line_text.replace("${{", "").contains("{{")
        {
            diagnostic.set_help(
                "pass it as an environment variable, `env: { VALUE: '{{…}}' }`, and read `\"$VALUE\"` in the script",
            );
            return;
        }
        diagnostic.set_help(format!(
            "pass it as an environment variable, `env: {{ VALUE: \"${{{{ {expr_text} }}}}\" }}`, and read `\"$VALUE\"` in the script"
        ));
    }

    fn starts_with_free_text(&mut self, argument: &Expr, is_spread: bool) -> bool {
        match &argument.kind {
            ExprKind::Literal(_) => false,
            ExprKind::Interpolation(parts) => {
                self.starts_with_free_text(&parts[0], false) || self.may_be_empty(&parts[0])
            }
            ExprKind::Binary(BinaryOperator::Add, left, _)
                if self.infer_without_diagnostics(argument) != Type::Number =>
            {
                self.starts_with_free_text(left, false) || self.may_be_empty(left)
            }
            ExprKind::Call(Function::String, call_arguments) => self.starts_with_free_text(&call_arguments[0], false),
            _ => {
                let ty = self.infer_without_diagnostics(argument);
                let ty = if is_spread { ty.without_null().element_type().unwrap_or(Type::Any) } else { ty };
                ty.members().iter().any(|member| matches!(member, Type::String | Type::Any))
            }
        }
    }

    /// Returns whether `part` can be the empty string literal, in which case the next part starts the argument.
    fn may_be_empty(&mut self, part: &Expr) -> bool {
        self.infer_without_diagnostics(part).members().contains(&Type::Literal("".into()))
    }

    /// Infers the type of `part` and discards the diagnostics, which may be spurious outside the enclosing expression.
    fn infer_without_diagnostics(&mut self, part: &Expr) -> Type {
        let outer_diagnostics = std::mem::take(self.diagnostics);
        let outer_nullable_operands = std::mem::take(&mut self.nullable_operands);
        let ty = self.infer_type(part);
        *self.diagnostics = outer_diagnostics;
        self.nullable_operands = outer_nullable_operands;
        ty
    }
}
