//! Transpiles a package's source file to JavaScript, and maps positions in the generated code back to the source.

use std::path::Path;

use oxc::{
    allocator::Allocator,
    ast_visit::VisitMut,
    codegen::{Codegen, CodegenOptions, CodegenReturn, CommentOptions},
    diagnostics::Diagnostics,
    parser::{ParseOptions, Parser},
    semantic::SemanticBuilder,
    span::SourceType,
    transformer::{TransformOptions, Transformer},
};

use super::{
    instrument::{LiteralSpans, ModuleInstrumenter},
    spanned_value::{DefinitionError, DefinitionErrorKind, ModuleSource, SourceSpan},
};
use crate::limits;

pub(super) struct TranspileOutput {
    pub(super) code: String,
    /// Each specifier that the file imports, with its span.
    pub(super) imports: Vec<(String, SourceSpan)>,
}

/// Transpiles `source`, and appends its object and array literals to `literals`, which the generated code indexes.
pub(super) fn transpile_module(
    source: &ModuleSource,
    file_index: usize,
    literals: &mut Vec<LiteralSpans>,
) -> Result<TranspileOutput, DefinitionError> {
    let allocator = Allocator::default();
    let (generated, imports) = generate_code(&allocator, source, file_index, literals, false)?;
    Ok(TranspileOutput { code: generated.code, imports })
}

/// Maps the 1-based `line` and `column` in the output of [`transpile_module`] to a span in `source`.
///
/// Only errors need a source map, so the module is transpiled again here, numbering its literals from `first_literal`.
pub(super) fn map_to_source_span(
    source: &ModuleSource,
    file_index: usize,
    first_literal: usize,
    line: u32,
    column: u32,
) -> Option<SourceSpan> {
    let allocator = Allocator::default();
    let mut literals = std::iter::repeat_with(LiteralSpans::default).take(first_literal).collect();
    let map = generate_code(&allocator, source, file_index, &mut literals, true).ok()?.0.map?;
    let generated_line = line.checked_sub(1)?;
    let generated_column = column.saturating_sub(1);
    let iter_line_tokens = || map.get_tokens().filter(|token| token.get_dst_line() == generated_line);
    let token = iter_line_tokens()
        .take_while(|token| token.get_dst_col() <= generated_column)
        .last()
        .or_else(|| iter_line_tokens().next())?;
    let mut lines = source.text.split_inclusive('\n');
    let line_start: usize = lines.by_ref().take(token.get_src_line() as usize).map(str::len).sum();
    let line_text = lines.next()?;
    let mut utf16_length = 0;
    let (offset, _) = line_text.char_indices().find(|(_, character)| {
        utf16_length += character.len_utf16() as u32;
        utf16_length > token.get_src_col()
    })?;
    let identifier_length =
        line_text[offset..].find(|character: char| !character.is_alphanumeric() && character != '_').unwrap_or(0);
    let start = (line_start + offset) as u32;
    Some(SourceSpan { file_index, start, end: start + identifier_length as u32 })
}

/// Returns whether `text`, a library's file, is an ES module rather than a CommonJS module.
pub(super) fn has_module_syntax(text: &str) -> bool {
    let starts_statement =
        |line: &str| ["import ", "import{", "export ", "export{"].iter().any(|keyword| line.starts_with(keyword));
    text.split(['\n', ';', '}']).any(starts_statement)
        && Parser::new(&Allocator::default(), text, SourceType::mjs()).parse().module_record.has_module_syntax
}

/// Returns the offset of the first bracket in `text` that exceeds `MAX_BRACKET_DEPTH`.
pub(super) fn find_excessive_nesting(text: &str) -> Option<usize> {
    let mut depth = 0usize;
    text.bytes().position(|byte| {
        depth = (depth + usize::from(b"([{".contains(&byte))).saturating_sub(usize::from(b")]}".contains(&byte)));
        depth > limits::MAX_BRACKET_DEPTH
    })
}

type CodegenOutput<'a> = (CodegenReturn<'a>, Vec<(String, SourceSpan)>);

fn generate_code<'a>(
    allocator: &'a Allocator,
    source: &'a ModuleSource,
    file_index: usize,
    literals: &mut Vec<LiteralSpans>,
    with_source_map: bool,
) -> Result<CodegenOutput<'a>, DefinitionError> {
    if let Some(offset) = find_excessive_nesting(&source.text) {
        let message = format!("brackets are nested more than {} deep", limits::MAX_BRACKET_DEPTH);
        return Err(DefinitionError::new(
            DefinitionErrorKind::LimitExceeded,
            message,
            SourceSpan { file_index, start: offset as u32, end: offset as u32 },
        ));
    }
    let path = Path::new(&source.path);
    let is_typescript = source.path.ends_with("ts");
    let language = if is_typescript { SourceType::ts().with_module(true) } else { SourceType::mjs() };
    let options = ParseOptions { preserve_parens: false, ..ParseOptions::default() };
    let parsed = Parser::new(allocator, &source.text, language).with_options(options).parse();
    check_diagnostics(&parsed.diagnostics, file_index).map_err(|mut error| {
        let before = source.text.get(..error.span.to_range().start).unwrap_or_default();
        if before
            .rsplit_once('`')
            .is_some_and(|(_, template_prefix)| template_prefix.contains("${{") && !template_prefix.contains("}}"))
        {
            error.message = r"inside backticks `${` belongs to JavaScript: write `\${{`, or use quotes".into();
        }
        error
    })?;
    let requested = parsed.module_record.requested_modules.iter().flat_map(|(specifier, requests)| {
        requests.iter().map(|request| {
            (specifier.to_string(), SourceSpan { file_index, start: request.span.start, end: request.span.end })
        })
    });
    let imports = requested.collect();
    let mut program = parsed.program;

    let semantic_result = SemanticBuilder::new().with_check_syntax_error(true).with_enum_eval(true).build(&program);
    check_diagnostics(&semantic_result.diagnostics, file_index)?;
    let mut scoping = semantic_result.semantic.into_scoping();
    if is_typescript {
        let stripped =
            Transformer::new(allocator, path, &TransformOptions::default()).build_with_scoping(scoping, &mut program);
        check_diagnostics(&stripped.diagnostics, file_index)?;
        scoping = stripped.scoping;
    }
    ModuleInstrumenter { allocator, scoping: &scoping, file_index, literals }.visit_program(&mut program);

    let source_map_path = with_source_map.then(|| path.into());
    let options = CodegenOptions { comments: CommentOptions::disabled(), source_map_path, ..CodegenOptions::default() };
    Ok((Codegen::new().with_options(options).build(&program), imports))
}

fn check_diagnostics(diagnostics: &Diagnostics, file_index: usize) -> Result<(), DefinitionError> {
    let Some(error) = diagnostics.errors().next() else { return Ok(()) };
    let label = error.labels.iter().max_by_key(|label| label.offset());
    let (start, length) = label.map_or((0, 0), |label| (label.offset(), label.len()));
    Err(DefinitionError::new(
        DefinitionErrorKind::Invalid,
        error.message.clone(),
        SourceSpan { file_index, start, end: start + length },
    ))
}
