//! Request handlers, which convert the compiler's results to LSP types.

use std::path::{Path, PathBuf};

use gen_lsp_types::{self as lsp, CompletionItemKind};
use url::Url;
use weir_compiler::{
    Diagnostic,
    ide::{Completion, CompletionKind, DefinitionTarget, EditorDocument},
};

use super::document::LspDocument;

const SERVER_NAME: &str = "weir";

pub(super) fn build_initialize_result() -> lsp::InitializeResult {
    let sync_options = lsp::TextDocumentSyncOptions {
        open_close: Some(true),
        change: Some(lsp::TextDocumentSyncKind::Full),
        save: Some(true.into()),
        ..Default::default()
    };
    let completion_options =
        lsp::CompletionOptions { trigger_characters: Some(vec![".".into()]), ..Default::default() };
    let code_action_options =
        lsp::CodeActionOptions { code_action_kinds: Some(vec![lsp::CodeActionKind::QuickFix]), ..Default::default() };
    lsp::InitializeResult {
        server_info: Some(lsp::ServerInfo {
            name: SERVER_NAME.into(),
            version: Some(env!("CARGO_PKG_VERSION").into()),
        }),
        capabilities: lsp::ServerCapabilities {
            text_document_sync: Some(sync_options.into()),
            completion_provider: Some(completion_options),
            hover_provider: Some(true.into()),
            definition_provider: Some(true.into()),
            code_action_provider: Some(code_action_options.into()),
            ..Default::default()
        },
    }
}

/// Converts `diagnostic`, a result of checking `document`. A diagnostic in another file is placed on the first line.
pub(super) fn convert_diagnostic(document: &LspDocument, diagnostic: &Diagnostic) -> lsp::Diagnostic {
    let Diagnostic { file, line, message, help, .. } = diagnostic;
    let base = lsp::Diagnostic {
        severity: Some(if diagnostic.is_error() {
            lsp::DiagnosticSeverity::Error
        } else {
            lsp::DiagnosticSeverity::Warning
        }),
        source: Some(SERVER_NAME.into()),
        code: Some(lsp::Code::String(<&str>::from(diagnostic.code).into())),
        ..Default::default()
    };
    let path = resolve_path(diagnostic);
    if path == document.path {
        let message = match help {
            Some(help) => format!("{message}\nhelp: {help}"),
            None => message.clone(),
        };
        let range = document.to_lsp_range(document.find_diagnostic_range(diagnostic));
        return lsp::Diagnostic { range, message: message.into(), ..base };
    }
    let related_information = build_location(&path, *line).map(|location| lsp::DiagnosticRelatedInformation {
        location,
        message: help.as_ref().unwrap_or(message).clone(),
    });
    lsp::Diagnostic {
        range: document.to_lsp_range(document.find_first_line_range()),
        message: format!("{file}:{line}: {message}").into(),
        related_information: Some(Vec::from_iter(related_information)),
        ..base
    }
}

pub(super) fn handle_completion(
    document: &LspDocument,
    editor_document: EditorDocument,
    position: lsp::Position,
) -> lsp::CompletionResponse {
    let (replaced_range, completions) = editor_document.list_completions(document.to_offset(position));
    let following_text = &document.text[replaced_range.end..];
    let has_colon = following_text.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_').starts_with(':');
    let range = document.to_lsp_range(replaced_range);
    let build_item = |(index, Completion { label, kind, detail, documentation }): (usize, Completion)| {
        let (kind, suffix) = match kind {
            CompletionKind::Key => (CompletionItemKind::Property, if has_colon { "" } else { ": " }),
            CompletionKind::Value => (CompletionItemKind::Value, ""),
            CompletionKind::Tool => (CompletionItemKind::Module, ""),
            CompletionKind::Step => (CompletionItemKind::Reference, ""),
            CompletionKind::Identifier => (CompletionItemKind::Field, ""),
            CompletionKind::Function => (CompletionItemKind::Function, ""),
        };
        lsp::CompletionItem {
            text_edit: Some(lsp::TextEdit { range, new_text: format!("{label}{suffix}") }.into()),
            label,
            kind: Some(kind),
            detail: Some(detail),
            documentation: Some(build_markdown(documentation).into()),
            sort_text: Some(format!("{index:06}")),
            ..Default::default()
        }
    };
    lsp::CompletionResponse::CompletionItemList(completions.into_iter().enumerate().map(build_item).collect())
}

pub(super) fn handle_hover(
    document: &LspDocument,
    editor_document: EditorDocument,
    position: lsp::Position,
) -> Option<lsp::Hover> {
    let (range, markdown) = editor_document.build_hover(document.to_offset(position))?;
    Some(lsp::Hover { contents: build_markdown(markdown).into(), range: Some(document.to_lsp_range(range)) })
}

pub(super) fn handle_definition(
    document: &LspDocument,
    editor_document: EditorDocument,
    position: lsp::Position,
) -> Option<lsp::DefinitionResponse> {
    let location = match editor_document.find_definition(document.to_offset(position))? {
        DefinitionTarget::Local(range) => {
            lsp::Location { uri: document.uri.clone(), range: document.to_lsp_range(range) }
        }
        DefinitionTarget::File(path) => build_location(&path, 1)?,
    };
    Some(lsp::Definition::Location(location).into())
}

/// Returns the quick fixes of the diagnostics that overlap `range`.
///
/// Checks the document again, because the diagnostics in the request may refer to an earlier version.
pub(super) fn handle_code_action(
    document: &LspDocument,
    editor_document: EditorDocument,
    range: lsp::Range,
) -> Vec<lsp::CodeActionResponse> {
    let start = document.to_offset(range.start);
    let end = document.to_offset(range.end);
    let mut actions = Vec::new();
    for diagnostic in weir_compiler::check_flow(editor_document.workspace, editor_document.path) {
        let span = document.find_diagnostic_range(&diagnostic);
        if resolve_path(&diagnostic) != document.path || span.start > end || span.end < start {
            continue;
        }
        for edit in &diagnostic.suggested_edits {
            let text_edit =
                lsp::TextEdit { range: document.to_lsp_range(edit.range.clone()), new_text: edit.replacement.clone() };
            let changes = [(document.uri.clone(), vec![text_edit])];
            actions.push(lsp::CodeActionResponse::CodeAction(lsp::CodeAction {
                title: edit.title.clone(),
                kind: Some(lsp::CodeActionKind::QuickFix),
                is_preferred: Some(diagnostic.suggested_edits.len() == 1),
                diagnostics: Some(vec![convert_diagnostic(document, &diagnostic)]),
                edit: Some(lsp::WorkspaceEdit { changes: Some(changes.into()), ..Default::default() }),
                ..Default::default()
            }));
        }
    }
    actions
}

/// Returns the canonical path of the file that contains `diagnostic`.
fn resolve_path(diagnostic: &Diagnostic) -> PathBuf {
    let path = Path::new(&diagnostic.file);
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// Returns the start of the 1-based `line` in the file at `path`, or `None` if `path` is relative.
fn build_location(path: &Path, line: usize) -> Option<lsp::Location> {
    let position = lsp::Position { line: line.saturating_sub(1) as u32, character: 0 };
    let uri = Url::from_file_path(path).ok()?;
    Some(lsp::Location { uri, range: lsp::Range { start: position, end: position } })
}

fn build_markdown(value: String) -> lsp::MarkupContent {
    lsp::MarkupContent { kind: lsp::MarkupKind::Markdown, value }
}
