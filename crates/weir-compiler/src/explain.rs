//! Explanations of diagnostic codes. `docs/diagnostics.md` is the single source, and a test compiles its examples.

use crate::DiagnosticCode;

const DIAGNOSTICS_MARKDOWN: &str = include_str!("../../../docs/diagnostics.md");

/// Returns the manual's section for `code`, as Markdown. The first line is a summary.
pub fn get_explanation(code: DiagnosticCode) -> &'static str {
    DIAGNOSTICS_MARKDOWN
        .split("\n## ")
        .find_map(|section| section.strip_prefix(<&str>::from(code))?.strip_prefix('\n'))
        .unwrap_or_default()
        .trim()
}
