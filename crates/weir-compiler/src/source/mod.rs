//! The source tree that every front end produces, with a span on each node.

mod map;

use std::rc::Rc;

pub use map::{SourceLocation, SourceMap};
use weir_spec::{
    Text,
    expr::{Identifier, Span},
};

#[derive(Clone, Debug)]
pub struct SourceNode {
    pub kind: SourceNodeKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum SourceNodeKind {
    Scalar(Text, ScalarKind),
    List(Rc<[SourceNode]>),
    /// Entries in source order, with unique keys.
    Map(Rc<[(Identifier, SourceNode)]>),
}

/// The YAML style of a scalar. Only a plain scalar can be null, a boolean or a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarKind {
    Plain,
    SingleQuoted,
    DoubleQuoted,
    Block,
    /// A generated string, which may differ from the source text under its span.
    Computed,
}

impl SourceNode {
    pub fn new_string(text: impl Into<Text>, span: Span) -> Self {
        Self { kind: SourceNodeKind::Scalar(text.into(), ScalarKind::Computed), span }
    }

    /// Creates a null, boolean or number node from its JSON `text`.
    pub fn new_plain_scalar(text: impl Into<Text>, span: Span) -> Self {
        Self { kind: SourceNodeKind::Scalar(text.into(), ScalarKind::Plain), span }
    }

    pub fn new_list(items: impl IntoIterator<Item = SourceNode>, span: Span) -> Self {
        Self { kind: SourceNodeKind::List(items.into_iter().collect()), span }
    }

    pub fn new_map(entries: impl IntoIterator<Item = (Identifier, SourceNode)>, span: Span) -> Self {
        Self { kind: SourceNodeKind::Map(entries.into_iter().collect()), span }
    }

    pub fn get(&self, key: &str) -> Option<&SourceNode> {
        let SourceNodeKind::Map(entries) = &self.kind else { return None };
        entries.iter().find(|(name, _)| *name.text == *key).map(|(_, value)| value)
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.kind, SourceNodeKind::Scalar(text, ScalarKind::Plain) if matches!(&**text, "" | "~" | "null" | "Null" | "NULL"))
    }
}
