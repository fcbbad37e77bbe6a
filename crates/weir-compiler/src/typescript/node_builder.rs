//! Builders for the source nodes and expression text that lowering emits.

use std::fmt::Display;

use weir_spec::{
    Value,
    expr::{Expr, Identifier, Span},
};

use crate::{
    read::parse_boolean_or_number,
    source::{ScalarKind, SourceNode, SourceNodeKind},
};

/// Builds a map node. A value that is added without a span gets the map's span.
pub(super) struct MapBuilder {
    entries: Vec<(Identifier, SourceNode)>,
    span: Span,
}

impl MapBuilder {
    pub(super) fn new(span: Span) -> Self {
        Self { entries: Vec::new(), span }
    }

    pub(super) fn for_step(id: &str, tool: &str, span: Span) -> Self {
        Self::new(span)
            .with_field("id", SourceNode::new_string(id, span))
            .with_field("use", SourceNode::new_string(tool, span))
    }

    /// Creates a builder with the fields of `map` whose keys are in `keys`.
    pub(super) fn pick_fields(map: &SourceNode, keys: &[&str]) -> Self {
        let entries = get_map_entries(map).iter().filter(|(key, _)| keys.contains(&&*key.text)).cloned().collect();
        Self { entries, span: map.span }
    }

    /// Creates a builder with the fields of `map` whose keys are not in `keys`.
    pub(super) fn omit_fields(map: &SourceNode, keys: &[&str]) -> Self {
        let entries = get_map_entries(map).iter().filter(|(key, _)| !keys.contains(&&*key.text)).cloned().collect();
        Self { entries, span: map.span }
    }

    pub(super) fn with_field(mut self, key: &str, value: SourceNode) -> Self {
        self.entries.push((Identifier { text: key.into(), span: value.span }, value));
        self
    }

    pub(super) fn with_optional_field(self, key: &str, value: Option<SourceNode>) -> Self {
        match value {
            Some(value) => self.with_field(key, value),
            None => self,
        }
    }

    /// Adds `text` as a string literal, escaping any `${{`.
    pub(super) fn with_string(self, key: &str, text: &str) -> Self {
        let value = build_literal_node(text, self.span);
        self.with_field(key, value)
    }

    /// Adds null, a boolean or a number.
    pub(super) fn with_plain_scalar(self, key: &str, value: impl Display) -> Self {
        let value = SourceNode::new_plain_scalar(value.to_string(), self.span);
        self.with_field(key, value)
    }

    pub(super) fn with_expression(self, key: &str, source: &str) -> Self {
        let value = build_expression_node(source, self.span);
        self.with_field(key, value)
    }

    pub(super) fn build(self) -> SourceNode {
        SourceNode::new_map(self.entries, self.span)
    }
}

pub(super) fn get_map_entries(map: &SourceNode) -> &[(Identifier, SourceNode)] {
    if let SourceNodeKind::Map(entries) = &map.kind { entries } else { &[] }
}

pub(super) fn get_list_items(list: &SourceNode) -> Option<&[SourceNode]> {
    if let SourceNodeKind::List(items) = &list.kind { Some(items) } else { None }
}

/// Returns the contents of `node` if it is a string, and `None` for a number, a boolean or any other node.
pub(super) fn as_string(node: &SourceNode) -> Option<&str> {
    if let SourceNodeKind::Scalar(text, ScalarKind::Computed) = &node.kind { Some(text) } else { None }
}

pub(super) fn is_true(node: Option<&SourceNode>) -> bool {
    node.is_some_and(|node| convert_to_value(node).as_bool() == Some(true))
}

pub(super) fn convert_to_value(node: &SourceNode) -> Value {
    match &node.kind {
        SourceNodeKind::Scalar(text, ScalarKind::Plain) => parse_boolean_or_number(text).unwrap_or_default(),
        SourceNodeKind::Scalar(text, _) => text.clone().into(),
        SourceNodeKind::List(items) => Value::list(items.iter().map(convert_to_value)),
        SourceNodeKind::Map(entries) => {
            Value::object(entries.iter().map(|(key, value)| (key.text.clone(), convert_to_value(value))))
        }
    }
}

pub(super) fn build_literal_node(text: &str, span: Span) -> SourceNode {
    SourceNode::new_string(text.replace("${{", "$${{"), span)
}

/// Returns a copy of `node` with each string replaced by the result of `transform`.
pub(super) fn map_strings(node: &SourceNode, transform: &impl Fn(&str, Span) -> SourceNode) -> SourceNode {
    match &node.kind {
        SourceNodeKind::Scalar(..) => as_string(node).map_or_else(|| node.clone(), |text| transform(text, node.span)),
        SourceNodeKind::List(items) => {
            SourceNode::new_list(items.iter().map(|item| map_strings(item, transform)), node.span)
        }
        SourceNodeKind::Map(entries) => SourceNode::new_map(
            entries.iter().map(|(key, value)| (key.clone(), map_strings(value, transform))),
            node.span,
        ),
    }
}

pub(super) fn build_expression_node(source: &str, span: Span) -> SourceNode {
    SourceNode::new_string(format!("${{{{ {source} }}}}"), span)
}

/// Formats `value` as an expression literal.
pub(super) fn format_literal(value: impl Into<Value>) -> String {
    Expr::from_value(value, Span::default()).to_string()
}

pub(super) fn format_step_reference(id: &str) -> String {
    format!("steps[{}]", format_literal(id))
}

pub(super) fn format_status_check(id: &str, status: &str) -> String {
    format!("{}.status == '{status}'", format_step_reference(id))
}

/// Returns an expression that fails its step with `message`.
pub(super) fn format_fail_call(message: &str) -> String {
    format!("fail({})", format_literal(message))
}

/// Joins `operands`, which must not be empty, with `operator`, and parenthesizes the result.
pub(super) fn join_operands(operands: impl IntoIterator<Item = String>, operator: &str) -> String {
    format!("({})", Vec::from_iter(operands).join(&format!(" {operator} ")))
}
