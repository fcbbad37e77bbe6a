//! Finds the access path at the cursor inside `${{ }}`, and infers the type of a path at that position.

use std::ops::Range;

use super::cursor_schema::EditorCursor;
use crate::{DiagnosticCode, check::PROBE_FIELD, compile, types::Type};

/// The root identifiers that are followed by a step id.
pub(super) const STEP_ROOTS: [&str; 3] = ["steps", "previous", "rounds"];
/// Maximum number of lines with YAML errors that type inference removes, one at a time, before it fails.
const MAX_DROPPED_LINES: usize = 6;

/// A path such as `steps.a.output.count`, up to the end of the name under the cursor.
pub(super) struct AccessPath<'a> {
    /// The expression before the path.
    pub(super) prefix: &'a str,
    /// The path whose member is named at the cursor; empty for a root identifier.
    pub(super) receiver: &'a str,
    pub(super) name_range: Range<usize>,
    pub(super) path: &'a str,
}

fn is_identifier_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Returns the start offset of the access path at the end of `text`.
fn find_path_start(text: &str) -> usize {
    let mut start = text.len();
    let mut depth = 0;
    let mut hyphens = Vec::new();
    for (offset, c) in text.char_indices().rev() {
        match c {
            ')' | ']' => depth += 1,
            '(' | '[' if depth > 0 => depth -= 1,
            '-' if depth == 0 => hyphens.push(offset + 1),
            _ if depth > 0 || is_identifier_char(c) || c == '.' => {}
            _ => break,
        }
        start = offset;
    }
    // A hyphen is the minus operator, except in a step id.
    let starts_with_step_root =
        |offset: &usize| text[*offset..].split_once('.').is_some_and(|(root, _)| STEP_ROOTS.contains(&root));
    hyphens.iter().chain([&start]).copied().find(starts_with_step_root).or(hyphens.first().copied()).unwrap_or(start)
}

/// Returns the brackets that close those left open in `expression`, or `None` if `expression` ends inside a string.
fn compute_closing_brackets(expression: &str) -> Option<String> {
    let mut stack = Vec::new();
    let mut quote = None;
    for c in expression.chars() {
        match c {
            _ if quote.is_some() => quote = quote.filter(|quote| *quote != c),
            '\'' | '"' => quote = Some(c),
            '(' => stack.push(')'),
            '[' => stack.push(']'),
            '{' => stack.push('}'),
            ')' | ']' | '}' => {
                stack.pop();
            }
            _ => {}
        }
    }
    quote.is_none().then(|| stack.into_iter().rev().collect())
}

impl<'a> EditorCursor<'a> {
    pub(super) fn parse_access_path(&self) -> Option<AccessPath<'a>> {
        let text = self.outline.text;
        let offset = self.offset;
        let value = self.outline.nodes[self.node_index].value.clone().filter(|value| value.start <= offset)?;
        let expression = text[value.start..offset].rsplit_once("${{")?.1;
        compute_closing_brackets(expression).filter(|_| !expression.contains("}}"))?;
        let (prefix, partial_path) = expression.split_at(find_path_start(expression));
        let name_length =
            partial_path.len() - partial_path.trim_end_matches(|c| is_identifier_char(c) || c == '-').len();
        let receiver = partial_path[..partial_path.len() - name_length].trim_end_matches('.');
        let remaining_length =
            text[offset..value.end].find(|c| !(is_identifier_char(c) || c == '-' && STEP_ROOTS.contains(&receiver)));
        let end = remaining_length.map_or(value.end, |length| offset + length);
        Some(AccessPath {
            prefix,
            receiver,
            name_range: offset - name_length..end,
            path: &text[offset - partial_path.len()..end],
        })
    }

    /// Infers the type of `path` after the expression text `prefix`, by substituting a probe expression for the value
    /// at the cursor and running the type checker.
    pub(super) fn infer_path_type(&mut self, prefix: &str, path: &str) -> Option<Type> {
        let outline = &self.outline;
        let value = outline.nodes[self.node_index].value.clone()?;
        // `prefix` affects the type only if it declares a lambda parameter.
        let prefix = if prefix.contains("=>") { prefix } else { "" };
        let probe = serde_json::json!(format!(
            "${{{{ {prefix}({path}.{PROBE_FIELD} ?? null){} }}}}",
            compute_closing_brackets(prefix)?
        ))
        .to_string();
        let mut edits: Vec<_> =
            outline.repairs.iter().map(|(offset, text)| (*offset..*offset, *text)).chain([(value, &*probe)]).collect();
        edits.sort_by_key(|(range, _)| range.start);
        let mut text = String::new();
        let mut copied_offset = 0;
        for (range, replacement) in edits {
            text.extend([outline.text.get(copied_offset..range.start)?, replacement]);
            copied_offset = range.end;
        }
        text.push_str(&outline.text[copied_offset..]);
        for _ in 0..=MAX_DROPPED_LINES {
            let diagnostics = match compile::probe_type(self.workspace, self.path, text.clone()) {
                Ok(ty) => return Some(ty),
                Err(diagnostics) => diagnostics,
            };
            let error_line = diagnostics
                .iter()
                .find(|diagnostic| matches!(diagnostic.code, DiagnosticCode::Syntax | DiagnosticCode::DuplicateId))?
                .line;
            // The YAML parser may report an error several lines after its cause.
            let mut lines: Vec<_> = text.lines().collect();
            *lines
                .iter_mut()
                .take(error_line)
                .rfind(|line| !line.trim().is_empty() && !line.contains(PROBE_FIELD))? = "";
            text = lines.join("\n");
        }
        None
    }
}
