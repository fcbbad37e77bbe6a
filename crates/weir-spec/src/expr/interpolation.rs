//! Converts between expressions and JSON values whose strings contain `${{ }}`, the syntax of flows and FlowSpecs.

use std::fmt::Write;

use super::{
    Expr, ExprKind, Identifier, Span,
    parse::{ExprParser, ParseResult},
};
use crate::{Object, Value};

const OPEN_DELIMITER: &str = "${{";
const ESCAPED_OPEN_DELIMITER: &str = "$${{";

/// Parses the interpolated string `text`. Spans are byte offsets in `text` plus `base_offset`.
pub fn parse_interpolation(text: &str, base_offset: usize) -> ParseResult {
    let span = Span::new(base_offset, base_offset + text.len());
    let mut parts = Vec::new();
    let mut offset = 0;
    while let Some(relative_offset) = text[offset..].find(OPEN_DELIMITER) {
        let open_offset = offset + relative_offset;
        let prefix = &text[offset..open_offset];
        offset = open_offset + OPEN_DELIMITER.len();
        if let Some(prefix) = prefix.strip_suffix('$') {
            parts.push(Expr::from_value(format!("{prefix}{OPEN_DELIMITER}"), span));
            continue;
        }
        let mut parser = ExprParser::new(text, offset, base_offset);
        if !text[offset..].contains("}}") {
            return Err(parser
                .build_syntax_error(open_offset, "this `${{` is never closed")
                .with_help("close it with `}}`, or write `$${{` for a literal `${{`"));
        }
        let expr = parser.parse_expression()?;
        if !parser.consume_token("}}") {
            return Err(parser.build_unexpected_token_error("an operator or `}}`"));
        }
        offset = parser.offset;
        if open_offset == 0 && offset == text.len() {
            return Ok(expr);
        }
        parts.extend([Expr::from_value(prefix, span), expr]);
    }
    parts.push(Expr::from_value(&text[offset..], span));
    Ok(Expr::new_interpolation(parts, span))
}

impl Expr {
    pub fn from_template(value: &Value) -> ParseResult {
        let span = Span::default();
        let kind = match value {
            Value::Text(text) if text.contains(OPEN_DELIMITER) => return parse_interpolation(text, 0),
            Value::List(items) => ExprKind::List(items.iter().map(Self::from_template).collect::<ParseResult<_>>()?),
            Value::Object(object) => ExprKind::Object(
                object
                    .iter_sorted()
                    .map(|(key, value)| Ok((Identifier { text: key.clone(), span }, Self::from_template(value)?)))
                    .collect::<ParseResult<_>>()?,
            ),
            scalar => ExprKind::Literal(scalar.clone()),
        };
        Ok(Self::new(kind, span))
    }

    pub fn to_template(&self) -> Value {
        match &self.kind {
            ExprKind::Literal(Value::Text(text)) if text.contains(OPEN_DELIMITER) => {
                text.replace(OPEN_DELIMITER, ESCAPED_OPEN_DELIMITER).into()
            }
            ExprKind::Literal(value) => value.clone(),
            ExprKind::List(items) => Value::list(items.iter().map(Self::to_template)),
            ExprKind::Object(fields) => {
                Object::from_sorted(fields.iter().map(|(key, value)| (key.text.clone(), value.to_template())).collect())
                    .into()
            }
            ExprKind::Interpolation(parts) => format_interpolation(parts).into(),
            _ => format!("${{{{ {self} }}}}").into(),
        }
    }
}

fn format_interpolation(parts: &[Expr]) -> String {
    let mut text = String::new();
    for (index, part) in parts.iter().enumerate() {
        let Some(literal) = part.as_str() else {
            let _ = write!(text, "${{{{ {part} }}}}");
            continue;
        };
        // A `$` directly before `${{` would escape the delimiter, so trailing `$`s are emitted as an expression.
        let trimmed = if index + 1 < parts.len() { literal.trim_end_matches('$') } else { literal };
        text.push_str(&trimmed.replace(OPEN_DELIMITER, ESCAPED_OPEN_DELIMITER));
        if trimmed.len() < literal.len() {
            let _ = write!(text, "${{{{ '{}' }}}}", &literal[trimmed.len()..]);
        }
    }
    text
}
