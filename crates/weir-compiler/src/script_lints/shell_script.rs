//! Reports the mistakes in the text of a shell script, at their positions in the flow's source.

use std::ops::Range;

use weir_spec::{
    Value,
    expr::{Expr, Span},
    shebang::{InterpreterKind, Shebang},
};

use super::{
    LintLevel, ScriptLint,
    bash_syntax::{find_bash_syntax, find_unchecked_tee},
    shell_lexer::{Token, TokenKind, tokenize_script},
};
use crate::{
    DiagnosticCode, Help, SuggestedEdit, UnlocatedDiagnostic,
    fix::{QuickFix, quote_string},
    source::{ScalarKind, SourceMap},
};

const BASH_SHEBANG: &str = "#!/usr/bin/env bash";

/// Lints the `shell` input of a step.
pub(super) fn lint_shell_input(shell: &Expr, sources: &mut SourceMap, lints: &mut Vec<ScriptLint>) {
    let Some(script) = shell.as_str() else { return };
    let tokens = tokenize_script(script);
    if let Some(lint) = lint_folded_comment(shell, &tokens, sources) {
        lints.push(lint);
        return;
    }
    let shebang = Shebang::parse(script);
    if shebang.as_ref().is_some_and(|shebang| shebang.kind != InterpreterKind::PosixShell) {
        return;
    }
    for (range, diagnostic) in diagnose_posix_script(script, &tokens) {
        let text = format!("start the script with the line `{BASH_SHEBANG}`, which also enables `pipefail`");
        let help = match build_shebang_edit(script, shell.span, sources).filter(|_| shebang.is_none()) {
            Some(edit) => Help::with_fix(text, QuickFix::Edit(edit.into())),
            None => text.into(),
        };
        let span = locate_range(shell, range, sources);
        lints.push(ScriptLint { span, diagnostic: diagnostic.with_help(help), level: LintLevel::Error });
    }
}

/// Lints the last argument of `run: [SHELL, -c, SCRIPT]`. The user chose that shell, so each mistake is a warning.
pub(super) fn lint_shell_argument(
    argument: &Expr,
    interpreter: InterpreterKind,
    sources: &mut SourceMap,
    lints: &mut Vec<ScriptLint>,
) {
    let Some(script) = argument.as_str().filter(|_| interpreter != InterpreterKind::Other) else { return };
    let tokens = tokenize_script(script);
    lints.extend(
        lint_folded_comment(argument, &tokens, sources).map(|lint| ScriptLint { level: LintLevel::Warning, ..lint }),
    );
    for (range, diagnostic) in diagnose_posix_script(script, &tokens) {
        if interpreter == InterpreterKind::PosixShell || diagnostic.code == DiagnosticCode::MissingPipefail {
            let diagnostic = diagnostic.with_help("write `[bash, -o, pipefail, -c, …]`");
            lints.push(ScriptLint {
                span: locate_range(argument, range, sources),
                diagnostic,
                level: LintLevel::Warning,
            });
        }
    }
}

fn diagnose_posix_script(script: &str, tokens: &[Token]) -> Vec<(Range<usize>, UnlocatedDiagnostic)> {
    let bash_syntax = find_bash_syntax(script, tokens).map(|range| {
        let message = format!("`{:.40}` requires bash, but this script runs in `sh`", &script[range.clone()]);
        (range, UnlocatedDiagnostic::new(DiagnosticCode::BashSyntax, message))
    });
    let unchecked_tee = find_unchecked_tee(script, tokens).map(|range| {
        let message = "without `pipefail`, this pipeline succeeds even if the command before `tee` fails";
        (range, UnlocatedDiagnostic::new(DiagnosticCode::MissingPipefail, message))
    });
    bash_syntax.into_iter().chain(unchecked_tee).collect()
}

/// Reports a comment in a folded scalar that extends over a later source line which is not a comment.
fn lint_folded_comment(literal: &Expr, tokens: &[Token], sources: &mut SourceMap) -> Option<ScriptLint> {
    let scalar_span = sources.resolve_file_span(literal.span);
    let source = sources.find_fix_target(scalar_span).text;
    // A script from `file()` is its own source, and may start with a redirection.
    if !source.starts_with('>') || literal.as_str() == Some(source) {
        return None;
    }
    let hidden_line = tokens.iter().filter(|token| token.kind == TokenKind::Comment).find_map(|comment| {
        let span = locate_range(literal, comment.to_range(), sources);
        let mut later_lines = sources.find_fix_target(span).text.lines().skip(1).map(str::trim);
        later_lines.find(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned)
    })?;
    let message = format!("`>` joins lines, so `{hidden_line:.40}` becomes part of a `#` comment and is not run");
    let help =
        Help::with_fix("write a literal scalar, `|`, which keeps the line breaks", QuickFix::Replace("|".into()));
    let diagnostic = UnlocatedDiagnostic::new(DiagnosticCode::FoldedComment, message).with_help(help);
    Some(ScriptLint { span: Span { end: scalar_span.start + 1, ..scalar_span }, diagnostic, level: LintLevel::Error })
}

/// Returns the span in the source file of `range` in the string `literal`.
fn locate_range(literal: &Expr, range: Range<usize>, sources: &mut SourceMap) -> Span {
    let Some(Value::Text(script)) = literal.as_literal() else { return literal.span };
    let scalar_span = sources.resolve_file_span(literal.span);
    let source = sources.find_fix_target(scalar_span).text;
    let style = match source.bytes().next() {
        _ if source == &**script => ScalarKind::Plain,
        Some(b'|' | b'>') => ScalarKind::Block,
        Some(b'\'') => ScalarKind::SingleQuoted,
        Some(b'"') => ScalarKind::DoubleQuoted,
        _ => ScalarKind::Computed,
    };
    let offset = sources.map_scalar_offset(script, scalar_span, style);
    sources.resolve_file_span(Span::new(offset + range.start, offset + range.end))
}

/// Returns the edit that adds a shebang to `script`, if its source at `span` is a literal block or has no escapes.
fn build_shebang_edit(script: &str, span: Span, sources: &SourceMap) -> Option<SuggestedEdit> {
    let target = sources.find_fix_target(sources.resolve_file_span(span));
    let source = target.text;
    let (range, replacement) = if source.starts_with('|') {
        let body = source.split_once('\n')?.1.trim_start_matches('\n');
        let indentation = &body[..body.len() - body.trim_start_matches(' ').len()];
        let start = source.len() - body.len();
        (start..start, format!("{indentation}{BASH_SHEBANG}\n"))
    } else if source == script && target.offset == 0 {
        // The script is an entire file, which `file()` has read.
        (0..0, format!("{BASH_SHEBANG}\n"))
    } else if source == script || ['"', '\'', '`'].iter().any(|quote| source == format!("{quote}{script}{quote}")) {
        (0..source.len(), quote_string(&format!("{BASH_SHEBANG}\n{script}")))
    } else {
        return None;
    };
    let range = target.offset + range.start..target.offset + range.end;
    Some(SuggestedEdit { title: "Run the script with bash".into(), range, replacement })
}
