//! Diagnostics for common YAML pitfalls, each with a suggested fix.

use std::ops::Range;

use crate::{DiagnosticCode, Help, UnlocatedDiagnostic, fix::QuickFix};

const CURLY_QUOTES: [char; 4] = ['“', '”', '‘', '’'];

const NO_BREAK_SPACE: char = '\u{a0}';

pub(super) type YamlLint = (Range<usize>, UnlocatedDiagnostic);

fn find_line_range(text: &str, offset: usize) -> Range<usize> {
    text[..offset].rfind('\n').map_or(0, |newline| newline + 1)
        ..text[offset..].find('\n').map_or(text.len(), |newline| offset + newline)
}

fn build_quoting_lint(range: Range<usize>, text: &str, message: &str) -> YamlLint {
    let quoted = serde_json::Value::from(text[range.clone()].trim_end());
    (
        range,
        UnlocatedDiagnostic::new(DiagnosticCode::Syntax, message)
            .with_help(Help::with_fix(format!("quote the value: {quoted}"), QuickFix::QuoteValue)),
    )
}

fn build_curly_quote_lint(offset: usize) -> YamlLint {
    let diagnostic = UnlocatedDiagnostic::new(
        DiagnosticCode::Syntax,
        "this is a curly quote, which YAML parses as part of the string",
    );
    (
        offset..offset + '“'.len_utf8(),
        diagnostic
            .with_help("use straight quotes; to include curly quotes in a string, enclose them in straight quotes"),
    )
}

/// Diagnoses the YAML syntax error at `error_offset`, if the surrounding lines contain a known pitfall.
pub(super) fn diagnose_syntax_error(text: &str, error_offset: usize) -> Option<YamlLint> {
    let current_line = find_line_range(text, error_offset);
    // The scanner may report a tab at the end of the preceding line.
    let next_line = find_line_range(text, (current_line.end + 1).min(text.len()));
    for line in [&current_line, &next_line] {
        let content = &text[line.clone()];
        if let Some(tab_index) = content[..content.len() - content.trim_start().len()].find('\t') {
            let diagnostic = UnlocatedDiagnostic::new(DiagnosticCode::Syntax, "this line is indented with a tab")
                .with_help("YAML indents with spaces only");
            return Some((line.start + tab_index..line.start + tab_index + 1, diagnostic));
        }
    }
    if text[current_line.clone()].starts_with("```") {
        return Some((
            current_line,
            UnlocatedDiagnostic::new(DiagnosticCode::Syntax, "this is a Markdown code fence")
                .with_help("remove the opening and closing fences"),
        ));
    }
    // A key followed by a no-break space continues onto the next line, where the scanner reports the error.
    let previous_line = find_line_range(text, current_line.start.saturating_sub(1));
    if let Some(index) =
        text[previous_line.start..current_line.end].find(NO_BREAK_SPACE).map(|index| previous_line.start + index)
    {
        let diagnostic = UnlocatedDiagnostic::new(
            DiagnosticCode::Syntax,
            "this is a no-break space, which YAML parses as part of the string",
        );
        return Some((
            index..index + NO_BREAK_SPACE.len_utf8(),
            diagnostic.with_help("replace it with an ordinary space (U+0020)"),
        ));
    }
    lint_unquoted_expression(text, error_offset).or_else(|| {
        text[current_line.clone()].find(CURLY_QUOTES).map(|index| build_curly_quote_lint(current_line.start + index))
    })
}

/// Finds an unquoted expression on the line of `error_offset` whose `: ` or braces YAML parses as its own syntax.
pub(super) fn lint_unquoted_expression(text: &str, error_offset: usize) -> Option<YamlLint> {
    let line = find_line_range(text, error_offset);
    let mut value_start = line.start;
    let mut flow_depth = 0usize;
    let mut quote = None;
    for (offset, c) in text[line.clone()].char_indices() {
        let offset = line.start + offset;
        let is_value_empty = text[value_start..offset].trim().is_empty();
        let rest = &text[offset..line.end];
        match c {
            _ if quote.is_some() => quote = quote.filter(|quote| *quote != c || text[..offset].ends_with('\\')),
            '"' | '\'' if is_value_empty => quote = Some(c),
            '$' if rest.starts_with("${{") => {
                let start = value_start + text[value_start..].len() - text[value_start..].trim_start().len();
                let is_block_context = flow_depth == 0;
                let end = offset + if is_block_context { rest.rfind("}}") } else { rest.find("}}") }? + 2;
                return Some(match (is_block_context, text[offset..end].contains(": ")) {
                    (true, true) => build_quoting_lint(
                        start..line.end,
                        text,
                        "YAML parses the `: ` in this expression as the end of a key",
                    ),
                    _ => {
                        let end = end + text[end..line.end].find([',', ']', '}']).unwrap_or(line.end - end);
                        build_quoting_lint(
                            start..end,
                            text,
                            "inside `[]` or `{}`, YAML parses the braces of `${{ }}` as a map",
                        )
                    }
                });
            }
            '[' | '{' if is_value_empty => {
                value_start = offset + 1;
                flow_depth += 1;
            }
            ']' | '}' => flow_depth = flow_depth.saturating_sub(1),
            ',' if flow_depth > 0 => value_start = offset + 1,
            ':' if rest.starts_with(": ") => value_start = offset + 1,
            '-' if is_value_empty && rest.starts_with("- ") => value_start = offset + 1,
            _ => {}
        }
    }
    None
}

/// Diagnoses a plain scalar at `range` that is valid YAML but is parsed differently than the author intended.
pub(super) fn lint_plain_scalar(text: &str, range: Range<usize>) -> Option<YamlLint> {
    let value = text.get(range.clone())?;
    if value.starts_with(['“', '‘']) && value.ends_with(['”', '’']) {
        return Some(build_curly_quote_lint(range.start));
    }
    // If the scalar is a key, the comment has consumed the entire intended value.
    let (start, remainder) = match text[range.end..].strip_prefix(':') {
        Some(remainder) => (text.len() - remainder.trim_start_matches(' ').len(), remainder),
        None => (range.start, &text[range.end..]),
    };
    let comment = remainder.strip_prefix(' ')?.trim_start_matches(' ').strip_prefix('#')?.lines().next()?;
    let truncates_expression = value.rfind("${{") > value.rfind("}}") && comment.contains("}}");
    (truncates_expression || (!comment.starts_with(' ') && comment.contains("${{"))).then(|| {
        build_quoting_lint(
            start..find_line_range(text, range.end).end,
            text,
            "YAML truncates this value at ` #`, which starts a comment",
        )
    })
}
