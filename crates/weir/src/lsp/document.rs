//! An open document, with conversions between byte offsets, the compiler's columns and LSP's UTF-16 positions.

use std::{ops::Range, path::PathBuf, sync::Arc};

use gen_lsp_types::{self as lsp, Uri};
use weir_compiler::Diagnostic;

pub(super) struct LspDocument {
    pub(super) uri: Uri,
    pub(super) path: PathBuf,
    /// Normalized like the compiler's source: LF line endings and no byte-order mark.
    pub(super) text: Arc<str>,
    pub(super) version: i32,
    line_starts: Vec<usize>,
}

impl LspDocument {
    /// Returns `None` if `uri` is not a `file:` URI.
    pub(super) fn new(uri: &Uri, text: &str, version: i32) -> Option<Self> {
        if uri.scheme() != "file" {
            return None;
        }
        let path = uri.to_file_path().ok()?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(index, _)| index + 1)).collect();
        Some(Self {
            uri: uri.clone(),
            path: path.canonicalize().unwrap_or(path),
            text: text.into(),
            version,
            line_starts,
        })
    }

    pub(super) fn is_script(&self) -> bool {
        self.path
            .extension()
            .is_some_and(|extension| ["ts", "mts", "js", "mjs"].iter().any(|known| extension == *known))
    }

    /// Whether the document looks like a flow. An editor sends every YAML or TypeScript file, and most are not flows.
    pub(super) fn is_flow(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let text = &self.text;
        if self.is_script() {
            return text.contains("defineFlow(") && text.contains("export default");
        }
        let stem = name.strip_suffix(".yaml").or(name.strip_suffix(".yml"));
        let has_steps = || text.lines().any(|line| line.starts_with("steps:")) && text.contains(" use:");
        stem.is_some_and(|stem| stem == "flow" || stem.ends_with(".flow") || has_steps())
    }

    /// Returns the byte offset of the 0-based `line` and `column`, clamped to the end of the line.
    /// `char_width` returns the number of columns that a character occupies.
    fn find_offset(&self, line: usize, column: usize, char_width: fn(char) -> usize) -> usize {
        let Some(&line_start) = self.line_starts.get(line) else { return self.text.len() };
        let mut current_column = 0;
        for (index, character) in self.text[line_start..].char_indices() {
            if current_column >= column || character == '\n' {
                return line_start + index;
            }
            current_column += char_width(character);
        }
        self.text.len()
    }

    pub(super) fn to_offset(&self, position: lsp::Position) -> usize {
        self.find_offset(position.line as usize, position.character as usize, char::len_utf16)
    }

    /// Converts the 1-based lines and character columns of `diagnostic` to byte offsets.
    pub(super) fn find_diagnostic_range(&self, diagnostic: &Diagnostic) -> Range<usize> {
        let to_offset =
            |line: usize, column: usize| self.find_offset(line.saturating_sub(1), column.saturating_sub(1), |_| 1);
        to_offset(diagnostic.line, diagnostic.column)..to_offset(diagnostic.end_line, diagnostic.end_column)
    }

    pub(super) fn find_first_line_range(&self) -> Range<usize> {
        0..self.text.find('\n').unwrap_or(self.text.len())
    }

    pub(super) fn to_lsp_range(&self, range: Range<usize>) -> lsp::Range {
        lsp::Range { start: self.to_position(range.start), end: self.to_position(range.end) }
    }

    fn to_position(&self, offset: usize) -> lsp::Position {
        // An `offset` from the compiler can refer to another text, such as the YAML form of a FlowSpec.
        let offset = self.text.floor_char_boundary(offset);
        let line = self.line_starts.partition_point(|start| *start <= offset) - 1;
        let character = self.text[self.line_starts[line]..offset].encode_utf16().count();
        lsp::Position { line: line as u32, character: character as u32 }
    }
}
