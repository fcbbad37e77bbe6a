//! The result of loading a definition: plain data, with the source span of each value.

use std::ops::Range;

/// A source file of the definition's own package.
#[derive(Clone, Debug)]
pub struct ModuleSource {
    /// Relative to the package root, with `/` as the separator.
    pub path: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceSpan {
    /// An index into `EvaluatedDefinition::files`.
    pub file_index: usize,
    pub start: u32,
    pub end: u32,
}

impl SourceSpan {
    pub fn to_range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// A value and its source span. A computed value has the span of the expression that computed it.
#[derive(Clone, Debug)]
pub struct SpannedValue {
    pub kind: SpannedValueKind,
    pub span: SourceSpan,
}

#[derive(Clone, Debug)]
pub enum SpannedValueKind {
    Null,
    Bool(bool),
    Number(f64),
    String(String),
    List(Vec<SpannedValue>),
    /// The fields in property order, omitting those whose value is `undefined`.
    Map(Vec<SpannedField>),
}

#[derive(Clone, Debug)]
pub struct SpannedField {
    pub key: String,
    pub key_span: SourceSpan,
    pub value: SpannedValue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DefinitionErrorKind {
    /// The code has a syntax error, throws, or exports a value that is not plain data.
    Invalid,
    /// The module ran, but its default export did not come from `defineFlow`.
    NotAFlow,
    Import,
    DuplicateKey,
    LimitExceeded,
}

#[derive(Clone, Debug)]
pub struct DefinitionError {
    pub kind: DefinitionErrorKind,
    pub message: String,
    pub span: SourceSpan,
}

impl DefinitionError {
    pub(super) fn new(kind: DefinitionErrorKind, message: impl Into<String>, span: SourceSpan) -> Self {
        Self { kind, message: message.into(), span }
    }
}
