//! Mechanical corrections of diagnostics, which an editor offers as quick fixes.
//!
//! A pass attaches a [`QuickFix`] to its help, which is converted to [`SuggestedEdit`]s once the source text is known.

use std::ops::Range;

use weir_suggest::find_closest;

/// A correction of the source text under a diagnostic's span.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum QuickFix {
    /// Replace the misspelled part with one of these names.
    Rename(Vec<String>),
    /// Replace the entire text.
    Replace(String),
    /// Quote a value that YAML parses incorrectly.
    QuoteValue,
    /// Quote a number or a boolean to convert it to a string.
    QuoteLiteral,
    /// Replace a string with this `${{ }}` expression.
    ConvertToExpression(String),
    /// Pass the expression to this conversion function.
    WrapInCall(&'static str),
    /// Append `?? ''` to the expression.
    AddEmptyFallback,
    /// Apply this edit, which may be outside the span.
    Edit(Box<SuggestedEdit>),
}

/// A replacement that corrects a diagnostic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SuggestedEdit {
    pub title: String,
    /// Byte offsets in the diagnostic's file, with LF line endings and no byte-order mark.
    pub range: Range<usize>,
    pub replacement: String,
}

/// The source text under a diagnostic's span.
pub(crate) struct FixTarget<'a> {
    pub(crate) text: &'a str,
    /// Byte offset of `text` in its file.
    pub(crate) offset: usize,
    /// Whether `text` is inside a single-quoted YAML scalar.
    pub(crate) is_single_quoted: bool,
}

impl QuickFix {
    /// Returns the alternative edits that apply this fix to `target`.
    pub(crate) fn to_edits(&self, target: &FixTarget) -> Vec<SuggestedEdit> {
        let text = target.text.trim_end();
        let build_edit = |title: &str, range: Range<usize>, replacement: String| SuggestedEdit {
            title: title.into(),
            range: target.offset + range.start..target.offset + range.end,
            replacement,
        };
        let replace_text = |title: &str, replacement: String| vec![build_edit(title, 0..text.len(), replacement)];
        match self {
            Self::Rename(names) => names
                .iter()
                .map(|name| build_edit(&format!("Change to `{name}`"), find_misspelling(text, name), name.clone()))
                .collect(),
            Self::Replace(replacement) => replace_text(&format!("Change to `{replacement}`"), replacement.clone()),
            Self::Edit(edit) => vec![(**edit).clone()],
            Self::QuoteValue => replace_text("Quote the value", quote_string(text)),
            Self::QuoteLiteral => replace_text("Convert to a string literal", quote_string(text)),
            Self::ConvertToExpression(expression) => replace_text("Convert to an expression", quote_string(expression)),
            // An interpolated string is not valid as an operand.
            Self::WrapInCall(_) | Self::AddEmptyFallback if text.contains("${{") => Vec::new(),
            Self::WrapInCall(function) => {
                replace_text(&format!("Convert with `{function}(…)`"), format!("{function}({text})"))
            }
            Self::AddEmptyFallback => {
                let empty_string = if target.is_single_quoted { "\"\"" } else { "''" };
                replace_text("Fall back to an empty string", format!("{text} ?? {empty_string}"))
            }
        }
    }
}

pub(crate) fn quote_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Returns the range of `text` that `name` replaces: the suffix most similar to `name`, or else the last token.
fn find_misspelling(text: &str, name: &str) -> Range<usize> {
    const MAX_TOKENS: usize = 8;
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    let end = text.trim_end_matches(is_separator).len();
    let token_starts = text[..end].rmatch_indices(is_separator).map(|(index, separator)| index + separator.len());
    let suffixes: Vec<_> = token_starts.chain([0]).take(MAX_TOKENS).map(|start| &text[start..end]).collect();
    // A `name` such as `steps.a.output` replaces the entire path that has the same root.
    let path_with_same_root = suffixes
        .iter()
        .copied()
        .rfind(|suffix| suffix.split_once('.').is_some_and(|(root, _)| name.starts_with(&format!("{root}."))));
    let misspelling =
        path_with_same_root.or_else(|| find_closest(name, suffixes.iter().copied())).unwrap_or(suffixes[0]);
    end - misspelling.len()..end
}
