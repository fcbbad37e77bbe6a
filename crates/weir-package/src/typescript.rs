//! Evaluates a TypeScript flow in the embedded JavaScript engine, and converts the result to a source tree.

use std::{io, path::Path};

use weir_compiler::{
    CompileError, DiagnosticCode, DiagnosticSink, UnlocatedDiagnostic, Workspace,
    source::{SourceMap, SourceNode},
    typescript,
    workspace::{FlowLocation, FlowSource},
};
pub use weir_js::TYPE_DECLARATIONS;
use weir_js::definition::{
    DefinitionErrorKind, EvaluatedDefinition, RELAY_SDK_SPECIFIER, SourceSpan, SpannedValue, SpannedValueKind,
    load_definition,
};
use weir_spec::expr::{Identifier, Span};

use crate::overlay::FileOverlay;

pub(crate) fn is_script_entry(flow: &FlowLocation) -> bool {
    flow.entry_path
        .extension()
        .is_some_and(|extension| ["ts", "mts", "js", "mjs"].iter().any(|known| extension == *known))
}

/// Returns whether the entry file of `flow` imports Relay's SDK rather than Weir's.
pub(crate) fn is_relay_flow(overlay: &FileOverlay, flow: &FlowLocation) -> bool {
    is_script_entry(flow)
        && overlay.read_text_file(&flow.entry_path).is_ok_and(|text| text.contains(RELAY_SDK_SPECIFIER))
}

pub(crate) fn load_source(
    overlay: FileOverlay,
    workspace: &mut dyn Workspace,
    flow: &FlowLocation,
    sources: &mut SourceMap,
    diagnostics: &mut DiagnosticSink,
) -> Result<FlowSource, CompileError> {
    let entry = flow.entry_path.strip_prefix(&flow.directory).unwrap_or(&flow.entry_path).to_string_lossy();
    let EvaluatedDefinition { files, flow: evaluation_result } =
        load_definition(&flow.directory, &entry, move |path| read_normalized_source(&overlay, path))
            .map_err(|error| UnlocatedDiagnostic::new(DiagnosticCode::UnknownReference, error.to_string()))?;
    let offsets = FileOffsets(
        files.iter().map(|file| sources.add_file(flow.format_display_path(&file.path), &file.text).1).collect(),
    );
    match evaluation_result {
        Ok(data) => {
            let imports = files.iter().map(|file| globset::escape(&file.path));
            let tree = typescript::lower_definition(
                &offsets.convert_value(data),
                imports,
                workspace,
                flow,
                sources,
                diagnostics,
            );
            tree.map(FlowSource::Tree).ok_or(CompileError::Reported)
        }
        Err(error) => {
            let code = match error.kind {
                DefinitionErrorKind::Invalid | DefinitionErrorKind::NotAFlow => DiagnosticCode::Syntax,
                DefinitionErrorKind::Import => DiagnosticCode::UnknownReference,
                DefinitionErrorKind::DuplicateKey => DiagnosticCode::DuplicateId,
                DefinitionErrorKind::LimitExceeded => DiagnosticCode::LimitExceeded,
            };
            diagnostics.report_error(code, offsets.convert_span(error.span), error.message);
            Err(CompileError::Reported)
        }
    }
}

/// Evaluates the module at `path` in `directory`. The module need not export a flow; it may be a schema, for example.
pub fn check_module(directory: &Path, path: &str) -> Result<(), String> {
    let EvaluatedDefinition { files, flow } =
        load_definition(directory, path, |path| read_normalized_source(&FileOverlay::default(), path))
            .map_err(|error| error.to_string())?;
    let Some(error) = flow.err().filter(|error| error.kind != DefinitionErrorKind::NotAFlow) else {
        return Ok(());
    };
    let file = &files[error.span.file_index];
    let line = file.text[..error.span.start as usize].matches('\n').count() + 1;
    let file_suffix = if file.path == path { String::new() } else { format!(" of {}", file.path) };
    Err(format!("line {line}{file_suffix}: {}", error.message))
}

pub(crate) fn check_function(code: &str) -> Result<(), UnlocatedDiagnostic> {
    const FUNCTION_SYNTAX_HELP: &str =
        "`code` is one JavaScript function, which receives `input`: `x => { …; return result; }`";
    weir_js::check_function(code).map_err(|error| {
        UnlocatedDiagnostic::new(DiagnosticCode::Syntax, error.to_string()).with_help(FUNCTION_SYNTAX_HELP)
    })
}

/// Reads `path` with LF line endings, so that the engine's offsets match the text in the source map.
fn read_normalized_source(overlay: &FileOverlay, path: &Path) -> io::Result<String> {
    let text = overlay.read_text_file(path).map_err(|diagnostic| io::Error::other(diagnostic.message))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The start offset of each source file in the source map.
struct FileOffsets(Vec<usize>);

impl FileOffsets {
    fn convert_span(&self, source_span: SourceSpan) -> Span {
        Span::new(
            self.0[source_span.file_index] + source_span.to_range().start,
            self.0[source_span.file_index] + source_span.to_range().end,
        )
    }

    fn convert_value(&self, SpannedValue { kind, span }: SpannedValue) -> SourceNode {
        let span = self.convert_span(span);
        match kind {
            SpannedValueKind::Null => SourceNode::new_plain_scalar("null", span),
            SpannedValueKind::Bool(value) => SourceNode::new_plain_scalar(value.to_string(), span),
            SpannedValueKind::Number(number) => {
                SourceNode::new_plain_scalar(weir_spec::Value::number(number).unwrap_or_default().to_string(), span)
            }
            SpannedValueKind::String(text) => SourceNode::new_string(text, span),
            SpannedValueKind::List(items) => {
                SourceNode::new_list(items.into_iter().map(|item| self.convert_value(item)), span)
            }
            SpannedValueKind::Map(fields) => {
                let entry = |field: weir_js::definition::SpannedField| {
                    (
                        Identifier { text: field.key.into(), span: self.convert_span(field.key_span) },
                        self.convert_value(field.value),
                    )
                };
                SourceNode::new_map(fields.into_iter().map(entry), span)
            }
        }
    }
}
