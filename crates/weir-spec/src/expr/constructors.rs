//! Constructors that build expressions in normal form.

use super::{
    BinaryOperator, Expr, ExprKind, Function, Identifier, IterationSelector, LogicalOperator, Span, StepProperty,
    StepRef,
};
use crate::{Text, Value};

impl Expr {
    pub fn new(kind: ExprKind, span: Span) -> Self {
        Self { kind, span }
    }

    /// Builds the constant expression that evaluates to `value`.
    pub fn from_value(value: impl Into<Value>, span: Span) -> Self {
        let kind = match value.into() {
            Value::List(items) => {
                ExprKind::List(items.iter().map(|item| Self::from_value(item.clone(), span)).collect())
            }
            Value::Object(object) => ExprKind::Object(
                object
                    .iter()
                    .map(|(key, value)| (Identifier { text: key.clone(), span }, Self::from_value(value.clone(), span)))
                    .collect(),
            ),
            scalar => ExprKind::Literal(scalar),
        };
        Self { kind, span }
    }

    pub fn from_fields(mut fields: Vec<(Identifier, Expr)>, span: Span) -> Self {
        fields.sort_by(|a, b| a.0.text.cmp(&b.0.text));
        Self::new(ExprKind::Object(fields), span)
    }

    pub fn from_step_ref(id: Text, property: StepProperty, span: Span) -> Self {
        Self::new(
            ExprKind::Step(StepRef {
                id: Identifier { text: id, span },
                property,
                iteration: IterationSelector::Current,
                step_index: 0,
            }),
            span,
        )
    }

    pub fn new_binary(operator: BinaryOperator, left: Expr, right: Expr, span: Span) -> Self {
        Self::new(ExprKind::Binary(operator, left.into(), right.into()), span)
    }

    pub fn into_logical_not(self) -> Self {
        let span = self.span;
        Self::new(ExprKind::Not(self.into()), span)
    }

    /// Joins `operands` with `operator`, flattening any operand that is a chain of the same operator.
    pub fn new_chain(operator: LogicalOperator, operands: impl IntoIterator<Item = Expr>, span: Span) -> Self {
        let mut flattened = Vec::new();
        for operand in operands {
            match operand.kind {
                ExprKind::Chain(inner, operands) if inner == operator && flattened.is_empty() => flattened = operands,
                ExprKind::Chain(inner, operands) if inner == operator => flattened.extend(operands),
                _ => flattened.push(operand),
            }
        }
        if flattened.len() == 1 {
            flattened.swap_remove(0)
        } else {
            Self::new(ExprKind::Chain(operator, flattened), span)
        }
    }

    /// Builds the string interpolation of `parts`, merging adjacent literals.
    pub fn new_interpolation(parts: Vec<Expr>, span: Span) -> Self {
        let mut segments: Vec<Expr> = Vec::new();
        let mut pending_literal = String::new();
        let flush_literal = |pending_literal: &mut String, segments: &mut Vec<Expr>| {
            if !pending_literal.is_empty() {
                segments.push(Self::from_value(std::mem::take(pending_literal), span));
            }
        };
        for part in parts {
            match part.as_literal().and_then(Value::to_text) {
                Some(text) => pending_literal.push_str(&text),
                None => {
                    flush_literal(&mut pending_literal, &mut segments);
                    segments.push(part);
                }
            }
        }
        if segments.is_empty() {
            return Self::from_value(pending_literal, span);
        }
        flush_literal(&mut pending_literal, &mut segments);
        Self::new(
            if segments.len() == 1 {
                ExprKind::Call(Function::String, segments)
            } else {
                ExprKind::Interpolation(segments)
            },
            span,
        )
    }

    /// Restores this node's normal form after a child was replaced.
    pub fn normalize_node(&mut self) {
        let span = self.span;
        match &mut self.kind {
            ExprKind::Interpolation(parts) => *self = Self::new_interpolation(std::mem::take(parts), span),
            ExprKind::Negate(operand) => {
                if let Some(number) =
                    operand.as_literal().and_then(|value| Value::number(-value.as_number()?.as_f64()?))
                {
                    self.kind = ExprKind::Literal(number);
                }
            }
            ExprKind::Index(subject, index) => {
                if let ExprKind::Literal(Value::Text(text)) = &index.kind {
                    self.kind = ExprKind::Field(subject.clone(), Identifier { text: text.clone(), span: index.span });
                }
            }
            _ => {}
        }
    }
}
