//! Finds the mistakes in `script` steps that yield a wrong result with exit code 0.

mod bash_syntax;
mod shell_lexer;
mod shell_script;
mod trailing_newline;

use foldhash::HashSet;
use weir_spec::{
    Builtin,
    expr::{Expr, ExprKind, Span},
    shebang::InterpreterKind,
};

use crate::{DiagnosticCode, UnlocatedDiagnostic, ast::StepAst, source::SourceMap};

pub(crate) struct ScriptLint {
    pub(crate) span: Span,
    pub(crate) diagnostic: UnlocatedDiagnostic,
    pub(crate) level: LintLevel,
}

/// The severity in a flow that the user can edit. In any other flow, an error is a warning and a warning is omitted.
#[derive(Clone, Copy)]
pub(crate) enum LintLevel {
    Error,
    Warning,
}

pub(crate) fn lint_scripts(steps: &[StepAst], output: Option<&Expr>, sources: &mut SourceMap) -> Vec<ScriptLint> {
    let mut lints = Vec::new();
    // The iterations of an unrolled loop share their spans.
    let mut visited_spans = HashSet::default();
    for step in steps.iter().filter(|step| step.as_builtin() == Some(Builtin::Script)) {
        if !visited_spans.insert(step.with.span) {
            continue;
        }
        if let Some(shell) = step.with.get("shell") {
            shell_script::lint_shell_input(shell, sources, &mut lints);
        }
        if let Some(ExprKind::List(arguments)) = step.with.get("run").map(|run| &run.kind) {
            lint_arguments(arguments, sources, &mut lints);
        }
    }
    if !visited_spans.is_empty() {
        for expr in steps.iter().flat_map(StepAst::iter_expressions).chain(output) {
            expr.walk(&mut |node| lints.extend(trailing_newline::lint_comparison(node, steps)));
        }
    }
    lints
}

fn lint_arguments(arguments: &[Expr], sources: &mut SourceMap, lints: &mut Vec<ScriptLint>) {
    let get_literal = |index: usize| arguments.get(index).and_then(Expr::as_str).unwrap_or_default();
    if get_literal(1) == "-c"
        && let Some(script) = arguments.get(2)
    {
        shell_script::lint_shell_argument(script, InterpreterKind::from_program(get_literal(0)), sources, lints);
    }
    // A shell expands the arguments that follow `ssh` or `-c`.
    let is_passed_verbatim =
        |argument: &&Expr| !matches!(argument.as_str().and_then(|text| text.rsplit('/').next()), Some("ssh" | "-c"));
    for argument in arguments.iter().take_while(is_passed_verbatim) {
        let prefix = if let ExprKind::Interpolation(parts) = &argument.kind { &parts[0] } else { argument };
        if prefix.as_str().is_some_and(|text| text.starts_with("~/")) {
            let message = "`run` has no shell, so `~` is a directory name here, not the home directory";
            let diagnostic = UnlocatedDiagnostic::new(DiagnosticCode::LiteralTilde, message)
                .with_help("use `shell` with `\"$HOME/…\"`, or write an absolute path");
            lints.push(ScriptLint { span: argument.span, diagnostic, level: LintLevel::Warning });
        }
    }
}
