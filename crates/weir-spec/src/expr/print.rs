//! Prints an expression in its canonical syntax. FlowSpecs store the result, so changing it changes digests.

use std::fmt::{self, Display, Formatter, Write};

use super::{
    Expr, ExprKind, IterationSelector,
    parse::{is_identifier, is_identifier_byte},
};
use crate::{Value, value::MAX_EXACT_INTEGER};

const UNARY_PRECEDENCE: u8 = 8;
const ATOM_PRECEDENCE: u8 = 9;

impl Expr {
    fn precedence(&self) -> u8 {
        match &self.kind {
            ExprKind::Ternary(_) | ExprKind::Lambda(..) => 0,
            ExprKind::Chain(operator, _) => operator.precedence(),
            ExprKind::Binary(operator, ..) => operator.precedence(),
            ExprKind::Not(_) | ExprKind::Negate(_) => UNARY_PRECEDENCE,
            ExprKind::Literal(Value::Number(number)) if number.as_f64().is_some_and(|number| number < 0.0) => {
                UNARY_PRECEDENCE
            }
            _ => ATOM_PRECEDENCE,
        }
    }
}

/// Displays `expr`, in parentheses if its precedence is lower than `min_precedence`.
struct OperandDisplay<'a> {
    expr: &'a Expr,
    min_precedence: u8,
}

impl<'a> OperandDisplay<'a> {
    fn new(expr: &'a Expr, min_precedence: u8) -> Self {
        Self { expr, min_precedence }
    }
}

impl Display for OperandDisplay<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.expr.precedence() < self.min_precedence { write!(f, "({})", self.expr) } else { self.expr.fmt(f) }
    }
}

struct QuotedString<'a>(&'a str);

impl Display for QuotedString<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_char('\'')?;
        for c in self.0.chars() {
            match c {
                '\'' | '\\' => write!(f, "\\{c}"),
                '\n' => f.write_str("\\n"),
                '\r' => f.write_str("\\r"),
                '\t' => f.write_str("\\t"),
                '\0'..' ' => write!(f, "\\u{:04x}", c as u32),
                _ => f.write_char(c),
            }?;
        }
        f.write_char('\'')
    }
}

fn write_member_access(f: &mut Formatter, name: &str, use_dot_syntax: bool) -> fmt::Result {
    if use_dot_syntax { write!(f, ".{name}") } else { write!(f, "[{}]", QuotedString(name)) }
}

fn write_separated_items<T>(
    f: &mut Formatter,
    items: &[T],
    separator: &str,
    write_item: impl Fn(&T, &mut Formatter) -> fmt::Result,
) -> fmt::Result {
    for (index, item) in items.iter().enumerate() {
        if index > 0 {
            f.write_str(separator)?;
        }
        write_item(item, f)?;
    }
    Ok(())
}

fn write_delimited_list(f: &mut Formatter, open: char, items: &[Expr], close: char) -> fmt::Result {
    f.write_char(open)?;
    write_separated_items(f, items, ", ", Expr::fmt)?;
    f.write_char(close)
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match &self.kind {
            ExprKind::Literal(Value::Text(text)) => QuotedString(text).fmt(f),
            ExprKind::Literal(value) => match value.as_number().and_then(|number| number.as_f64()) {
                // Without an exponent, the parser would reject the number as an integer literal beyond 2^53.
                Some(number) if number.abs() > MAX_EXACT_INTEGER as f64 => write!(f, "{number:e}"),
                _ => f.write_str(value.to_text().as_deref().unwrap_or("null")),
            },
            ExprKind::List(items) => write_delimited_list(f, '[', items, ']'),
            ExprKind::Object(fields) => {
                f.write_char('{')?;
                write_separated_items(f, fields, ", ", |(key, value), f| match is_identifier(&key.text) {
                    true => write!(f, "{}: {value}", key.text),
                    false => write!(f, "{}: {value}", QuotedString(&key.text)),
                })?;
                f.write_char('}')
            }
            ExprKind::Interpolation(parts) => {
                f.write_str("join(")?;
                write_delimited_list(f, '[', parts, ']')?;
                f.write_str(", '')")
            }
            ExprKind::Root(root) => f.write_str(root.into()),
            ExprKind::Step(step) => {
                f.write_str(step.iteration.into())?;
                let id = &step.id.text;
                write_member_access(
                    f,
                    id,
                    !id.is_empty() && id.bytes().all(|byte| is_identifier_byte(byte) || byte == b'-'),
                )?;
                if step.iteration == IterationSelector::All {
                    Ok(())
                } else {
                    write_member_access(f, step.property.into(), true)
                }
            }
            ExprKind::Secret(name) => write!(f, "secret:{name}"),
            ExprKind::Param(name) => f.write_str(name),
            ExprKind::Field(subject, name) => {
                OperandDisplay::new(subject, ATOM_PRECEDENCE).fmt(f)?;
                write_member_access(f, &name.text, is_identifier(&name.text))
            }
            ExprKind::Index(subject, index) => write!(f, "{}[{index}]", OperandDisplay::new(subject, ATOM_PRECEDENCE)),
            ExprKind::Not(operand) => write!(f, "!{}", OperandDisplay::new(operand, UNARY_PRECEDENCE)),
            ExprKind::Negate(operand) => write!(f, "-{}", OperandDisplay::new(operand, UNARY_PRECEDENCE)),
            ExprKind::Binary(operator, left, right) => {
                let precedence = operator.precedence();
                write!(
                    f,
                    "{} {} {}",
                    OperandDisplay::new(left, precedence),
                    operator.symbol(),
                    OperandDisplay::new(right, precedence + 1)
                )
            }
            ExprKind::Chain(operator, operands) => {
                let separator = format!(" {} ", operator.symbol());
                write_separated_items(f, operands, &separator, |operand, f| {
                    OperandDisplay::new(operand, operator.precedence()).fmt(f)
                })
            }
            ExprKind::Ternary(operands) => {
                write!(f, "{} ? {} : {}", OperandDisplay::new(&operands[0], 1), operands[1], operands[2])
            }
            ExprKind::Call(function, arguments) => {
                f.write_str(function.name())?;
                write_delimited_list(f, '(', arguments, ')')
            }
            ExprKind::Lambda(param, body) => match &body.kind {
                ExprKind::Lambda(index_param, body) => write!(f, "({param}, {index_param}) => {body}"),
                _ => write!(f, "{param} => {body}"),
            },
        }
    }
}
