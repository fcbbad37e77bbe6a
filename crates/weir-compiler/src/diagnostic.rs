//! Compile errors as structured data, which the terminal, the language server and the web UI render consistently.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use foldhash::HashSet;
use serde::Serialize;
use weir_spec::expr::{ParseHelp, Span};
use weir_suggest::Suggestion;

use crate::{
    fix::{QuickFix, SuggestedEdit},
    source::SourceMap,
    types::Type,
};

/// The category of a diagnostic. Serialized in snake case in the output of `--format json`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DiagnosticCode {
    Syntax,
    UnknownField,
    DuplicateId,
    NameCollision,
    UnknownTool,
    UnresolvedVersion,
    UnboundInput,
    UnknownReference,
    TypeMismatch,
    Cycle,
    UnguardedSkip,
    SecretLeak,
    ShellInjection,
    BashSyntax,
    MissingPipefail,
    FoldedComment,
    TrailingNewline,
    LiteralTilde,
    LockMismatch,
    UnsupportedVersion,
    LimitExceeded,
}

/// Serialized in the output of `--format json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    /// The flow still compiles.
    Warning,
}

/// Advice on correcting a diagnostic, with a quick fix if the correction is mechanical.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Help {
    pub text: String,
    fix: Option<QuickFix>,
}

impl Help {
    pub(crate) fn with_fix(text: impl Into<String>, fix: QuickFix) -> Self {
        Self { text: text.into(), fix: Some(fix) }
    }
}

impl From<String> for Help {
    fn from(text: String) -> Self {
        Self { text, fix: None }
    }
}

impl From<&str> for Help {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Suggestion> for Help {
    fn from(suggestion: Suggestion) -> Self {
        Self::with_fix(suggestion.to_string(), QuickFix::Rename(suggestion.into_names()))
    }
}

impl From<ParseHelp> for Help {
    fn from(help: ParseHelp) -> Self {
        match help {
            ParseHelp::Note(text) => text.into(),
            ParseHelp::Rename(suggestion) => suggestion.into(),
            ParseHelp::QuoteInteger(digits) => {
                Self::with_fix(format!("quote it: `'{digits}'`"), QuickFix::QuoteLiteral)
            }
        }
    }
}

/// A diagnostic that has no source location yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnlocatedDiagnostic {
    pub code: DiagnosticCode,
    pub message: String,
    pub help: Option<Help>,
}

impl UnlocatedDiagnostic {
    pub fn new(code: DiagnosticCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), help: None }
    }

    pub fn set_help(&mut self, help: impl Into<Help>) -> &mut Self {
        self.set_optional_help(Some(help))
    }

    pub(crate) fn set_optional_help(&mut self, help: Option<impl Into<Help>>) -> &mut Self {
        self.help = help.map(Into::into);
        self
    }

    pub fn with_help(mut self, help: impl Into<Help>) -> Self {
        self.set_help(help);
        self
    }
}

/// Why a compiler pass produced no result.
#[derive(Clone, Debug)]
pub enum CompileError {
    /// The causes are already in the [`DiagnosticSink`].
    Reported,
    /// The cause has no span. The caller reports it at the `use` that references the flow, or for the entire file.
    Unlocated(UnlocatedDiagnostic),
}

impl From<UnlocatedDiagnostic> for CompileError {
    fn from(diagnostic: UnlocatedDiagnostic) -> Self {
        Self::Unlocated(diagnostic)
    }
}

/// A compile error or warning with its source location. Serialized as the output of `--format json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub code: DiagnosticCode,
    pub severity: Severity,
    pub message: String,
    pub file: String,
    /// Lines and columns are 1-based, and columns count characters. The end position is exclusive.
    pub line: usize,
    pub column: usize,
    pub end_line: usize,
    pub end_column: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    /// Alternative edits, any one of which applies `help`.
    #[serde(skip)]
    pub suggested_edits: Vec<SuggestedEdit>,
    /// The source line, and the byte range within that line to underline.
    #[serde(skip)]
    excerpt: Option<(String, std::ops::Range<usize>)>,
}

impl Diagnostic {
    /// Creates a diagnostic that applies to the entire `file`, such as a read error.
    pub fn for_file(file: impl Into<String>, UnlocatedDiagnostic { code, message, help }: UnlocatedDiagnostic) -> Self {
        Self {
            code,
            severity: Severity::Error,
            message,
            file: file.into(),
            line: 1,
            column: 1,
            end_line: 1,
            end_column: 1,
            help: help.map(|help| help.text),
            suggested_edits: Vec::new(),
            excerpt: None,
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Renders the diagnostic with ANSI colors, which the caller strips if color is disabled. Escapes every other
    /// control character.
    pub fn render(&self) -> String {
        let escape = weir_spec::escape_control_characters;
        let level = if self.is_error() { Level::ERROR } else { Level::WARNING };
        let title = level.primary_title(escape(&self.message)).id(<&str>::from(self.code));
        let mut group = annotate_snippets::Group::with_title(title);
        if let Some((line, range)) = &self.excerpt {
            let line = line.trim_end_matches('\r');
            let map_offset = |offset| escape(&line[..line.floor_char_boundary(offset)]).len();
            let annotation = AnnotationKind::Primary.span(map_offset(range.start)..map_offset(range.end));
            let snippet = Snippet::source(escape(line)).line_start(self.line).path(escape(&self.file));
            group = group.element(snippet.annotation(annotation));
        }
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(escape(help)));
        }
        Renderer::styled().render(&[group])
    }
}

/// Maximum number of diagnostics to report. Further errors are counted, then dropped.
const MAX_DIAGNOSTICS: usize = 200;

/// Collects diagnostics. A span is reported once per code, even if an unrolled loop repeats it in every iteration.
#[derive(Default)]
pub struct DiagnosticSink {
    diagnostics: Vec<(Span, UnlocatedDiagnostic)>,
    /// Separate from `diagnostics`, so that warnings cannot displace errors.
    warnings: Vec<(Span, UnlocatedDiagnostic)>,
    seen: HashSet<(Span, DiagnosticCode)>,
    /// Includes the errors that were dropped.
    error_count: usize,
    dropped: Option<UnlocatedDiagnostic>,
    /// The type that an editor requested; see `check::PROBE_FIELD`.
    pub(crate) probed_type: Option<Type>,
}

impl DiagnosticSink {
    pub fn report_error(
        &mut self,
        code: DiagnosticCode,
        span: Span,
        message: impl Into<String>,
    ) -> &mut UnlocatedDiagnostic {
        self.add_diagnostic(span, UnlocatedDiagnostic::new(code, message))
    }

    pub fn add_diagnostic(&mut self, span: Span, diagnostic: UnlocatedDiagnostic) -> &mut UnlocatedDiagnostic {
        self.error_count += 1;
        if !self.should_report(diagnostic.code, span) {
            return self.dropped.insert(diagnostic);
        }
        self.seen.insert((span, diagnostic.code));
        &mut self.diagnostics.push_mut((span, diagnostic)).1
    }

    pub(crate) fn add_warning(&mut self, span: Span, diagnostic: UnlocatedDiagnostic) {
        let is_duplicate =
            |(other_span, other): &(Span, UnlocatedDiagnostic)| (*other_span, other.code) == (span, diagnostic.code);
        if self.warnings.len() < MAX_DIAGNOSTICS && !self.warnings.iter().any(is_duplicate) {
            self.warnings.push((span, diagnostic));
        }
    }

    /// Returns whether a diagnostic with `code` at `span` would be retained, so a caller can skip an expensive hint.
    pub(crate) fn should_report(&self, code: DiagnosticCode, span: Span) -> bool {
        self.diagnostics.len() < MAX_DIAGNOSTICS && !self.seen.contains(&(span, code))
    }

    pub fn error_count(&self) -> usize {
        self.error_count
    }

    /// Resolves each span in `sources`, and returns the errors and then the warnings, each in source order.
    pub(crate) fn into_diagnostics(self, sources: &SourceMap) -> Vec<Diagnostic> {
        let groups = [(Severity::Error, self.diagnostics), (Severity::Warning, self.warnings)];
        let resolved = groups.into_iter().flat_map(|(severity, diagnostics)| {
            diagnostics
                .into_iter()
                .map(move |(span, diagnostic)| (severity, sources.resolve_file_span(span), diagnostic))
        });
        let mut resolved = Vec::from_iter(resolved);
        resolved.sort_by_key(|(severity, span, _)| (*severity == Severity::Warning, span.start));
        resolved.dedup();
        let diagnostics = resolved.into_iter().map(|(severity, span, diagnostic)| {
            let location = sources.locate_span(span);
            let fix = diagnostic.help.as_ref().and_then(|help| help.fix.as_ref());
            let suggested_edits = fix.map(|fix| fix.to_edits(&sources.find_fix_target(span))).unwrap_or_default();
            Diagnostic {
                severity,
                line: location.line,
                column: location.column,
                end_line: location.end_line,
                end_column: location.end_column,
                suggested_edits,
                excerpt: Some((location.line_text.to_owned(), location.line_range)),
                ..Diagnostic::for_file(location.file, diagnostic)
            }
        });
        diagnostics.collect()
    }
}
