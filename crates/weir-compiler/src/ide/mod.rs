//! Editor features for YAML flows: completion, hover and go-to-definition.
//!
//! Invariant: the text may be incomplete. Its structure comes from an error-tolerant parser, and its types come from
//! the type checker, run on a repaired copy, so an editor never disagrees with `weir check`.
//! Positions are byte offsets into text with LF line endings.

mod complete;
mod cursor_schema;
mod expression;
mod hover;
mod tolerant_parser;

use std::{ops::Range, path::Path};

pub use complete::{Completion, CompletionKind};
pub use hover::DefinitionTarget;
use tolerant_parser::DocumentOutline;

use crate::Workspace;

pub struct EditorDocument<'a> {
    pub workspace: &'a mut dyn Workspace,
    pub path: &'a Path,
    pub text: &'a str,
}

impl EditorDocument<'_> {
    /// Returns the range that a completion at `offset` replaces, and the completions.
    pub fn list_completions(self, offset: usize) -> (Range<usize>, Vec<Completion>) {
        // The placeholder character makes an empty key or value appear in the outline.
        let text = [&self.text[..offset], "_", &self.text[offset..]].concat();
        let result = self.create_cursor(&text, offset).and_then(|mut cursor| complete::complete_at_cursor(&mut cursor));
        result.map_or((offset..offset, Vec::new()), |(start, completions)| (start..offset, completions))
    }

    /// Returns the range of the name at `offset`, and its hover text as Markdown.
    pub fn build_hover(self, offset: usize) -> Option<(Range<usize>, String)> {
        let text = self.text;
        hover::build_hover(&mut self.create_cursor(text, offset)?)
    }

    pub fn find_definition(self, offset: usize) -> Option<DefinitionTarget> {
        let text = self.text;
        hover::find_definition(&mut self.create_cursor(text, offset)?)
    }

    fn create_cursor<'t>(self, text: &'t str, offset: usize) -> Option<cursor_schema::EditorCursor<'t>>
    where
        Self: 't,
    {
        let outline = DocumentOutline::parse(text);
        Some(cursor_schema::EditorCursor {
            node_index: outline.find_node_at(offset)?,
            outline,
            offset,
            workspace: self.workspace,
            path: self.path,
        })
    }
}
