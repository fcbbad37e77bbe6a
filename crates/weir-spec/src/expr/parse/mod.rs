//! A recursive descent parser for expressions.

mod identifiers;
mod literals;

use strum::VariantNames;
use weir_suggest::{Suggestion, find_closest};

use super::{BinaryOperator, Expr, ExprKind, Function, Identifier, LogicalOperator, Span};
use crate::{Value, limits};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ParseError {
    pub kind: ParseErrorKind,
    pub message: String,
    pub help: Option<ParseHelp>,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseErrorKind {
    Syntax,
    UnknownIdentifier,
    DepthLimitExceeded,
}

/// How to correct a [`ParseError`]. The compiler formats it, and derives quick fixes from it.
#[derive(Clone, Debug, PartialEq)]
pub enum ParseHelp {
    /// Advice with no mechanical fix.
    Note(String),
    /// Replace the unknown name with a valid one.
    Rename(Suggestion),
    /// Write this integer literal as a string.
    QuoteInteger(String),
}

impl<T: Into<String>> From<T> for ParseHelp {
    fn from(note: T) -> Self {
        Self::Note(note.into())
    }
}

impl ParseError {
    pub(super) fn with_help(self, help: impl Into<ParseHelp>) -> Box<Self> {
        Box::new(Self { help: Some(help.into()), ..self })
    }
}

pub(super) type ParseResult<T = Expr> = Result<T, Box<ParseError>>;

const UNARY_PRECEDENCE: u8 = 8;

/// Parses the text between `${{` and `}}`.
pub fn parse_expr(text: &str) -> ParseResult {
    let mut parser = ExprParser::new(text, 0, 0);
    let expr = parser.parse_expression()?;
    if parser.skip_whitespace().is_empty() { Ok(expr) } else { Err(parser.build_unexpected_token_error("an operator")) }
}

pub(super) fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && text.bytes().all(is_identifier_byte)
}

pub(super) fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

#[derive(Clone, Copy)]
enum InfixOperator {
    Logical(LogicalOperator),
    Binary(BinaryOperator),
}

pub(super) struct ExprParser<'a> {
    source: &'a str,
    pub(super) offset: usize,
    /// Added to every span, so that spans from different strings can share one offset space.
    base_offset: usize,
    depth: usize,
    /// The height of the most recently parsed tree. A long `a + b + …` increases it without increasing `depth`.
    height: usize,
    params: Vec<&'a str>,
}

impl<'a> ExprParser<'a> {
    pub(super) fn new(source: &'a str, offset: usize, base_offset: usize) -> Self {
        Self { source, offset, base_offset, depth: 0, height: 0, params: Vec::new() }
    }

    pub(super) fn skip_whitespace(&mut self) -> &'a str {
        let rest = self.source[self.offset..].trim_ascii_start();
        self.offset = self.source.len() - rest.len();
        rest
    }

    pub(super) fn consume_token(&mut self, token: &str) -> bool {
        let start = self.offset;
        let is_match = self.skip_whitespace().starts_with(token);
        self.offset = if is_match { self.offset + token.len() } else { start };
        is_match
    }

    fn expect_token(&mut self, token: &str) -> ParseResult<()> {
        if self.consume_token(token) { Ok(()) } else { Err(self.build_unexpected_token_error(&format!("`{token}`"))) }
    }

    pub(super) fn build_span(&self, start: usize) -> Span {
        Span::new(self.base_offset + start, self.base_offset + self.offset)
    }

    pub(super) fn build_syntax_error(&self, start: usize, message: impl Into<String>) -> ParseError {
        ParseError { kind: ParseErrorKind::Syntax, message: message.into(), help: None, span: self.build_span(start) }
    }

    fn build_unknown_identifier_error(
        &self,
        start: usize,
        message: String,
        help: Option<ParseHelp>,
    ) -> Box<ParseError> {
        Box::new(ParseError {
            kind: ParseErrorKind::UnknownIdentifier,
            help,
            ..self.build_syntax_error(start, message)
        })
    }

    pub(super) fn build_unexpected_token_error(&mut self, expected: &str) -> Box<ParseError> {
        let rest = self.skip_whitespace();
        let start = self.offset;
        let Some(next_char) = rest.chars().next() else {
            return self.build_syntax_error(start, format!("expected {expected}, but the expression ends here")).into();
        };
        let identifier = self.take_while(is_identifier_byte);
        let token = match identifier {
            "" if rest.starts_with("}}") => "}}",
            "" => &rest[..next_char.len_utf8()],
            _ => identifier,
        };
        self.offset = start + token.len();
        let error = self.build_syntax_error(start, format!("expected {expected}, found `{token}`"));
        match token {
            "‘" | "’" | "“" | "”" => self
                .build_syntax_error(start, format!("`{token}` is a curly quote"))
                .with_help("use a straight one: `'` or `\"`"),
            "=" => error.with_help("compare with `==` or `!=`"),
            "and" | "&" => error.with_help("write `&&`"),
            "or" => error.with_help("write `||`"),
            "|" => error.with_help("write `||` for \"or\"; a function takes its subject first, as in `trim(x)`"),
            "$" => error.with_help("inside `${{ }}`, write a name without the `$` prefix"),
            _ => error.into(),
        }
    }

    fn take_while(&mut self, predicate: impl Fn(u8) -> bool) -> &'a str {
        let start = self.offset;
        self.offset += self.source[start..].bytes().take_while(|byte| predicate(*byte)).count();
        &self.source[start..self.offset]
    }

    fn build_depth_error(&self, start: usize) -> Box<ParseError> {
        let message = format!("this expression is nested more than {} levels deep", limits::MAX_EXPRESSION_DEPTH);
        ParseError { kind: ParseErrorKind::DepthLimitExceeded, ..self.build_syntax_error(start, message) }
            .with_help("compute a part of it in a `set` step")
    }

    /// Builds a normalized node whose tallest child has `child_height`, and enforces `MAX_EXPRESSION_DEPTH`.
    fn build_node(&mut self, kind: ExprKind, start: usize, child_height: usize) -> ParseResult {
        self.height = child_height + 1;
        if self.height > limits::MAX_EXPRESSION_DEPTH {
            return Err(self.build_depth_error(start));
        }
        let mut node = Expr::new(kind, self.build_span(start));
        node.normalize_node();
        Ok(node)
    }

    fn parse_nested(&mut self, parse: impl FnOnce(&mut Self) -> ParseResult) -> ParseResult {
        self.depth += 1;
        if self.depth > 2 * limits::MAX_EXPRESSION_DEPTH {
            return Err(self.build_depth_error(self.offset));
        }
        let result = parse(self);
        self.depth -= 1;
        result
    }

    pub(super) fn parse_expression(&mut self) -> ParseResult {
        self.parse_nested(|parser| {
            parser.skip_whitespace();
            let start = parser.offset;
            let condition = parser.parse_binary(1)?;
            if !parser.consume_token("?") {
                return Ok(condition);
            }
            let mut height = parser.height;
            let then_branch = parser.parse_expression()?;
            height = height.max(parser.height);
            parser.expect_token(":")?;
            let else_branch = parser.parse_expression()?;
            parser.build_node(
                ExprKind::Ternary(Box::new([condition, then_branch, else_branch])),
                start,
                height.max(parser.height),
            )
        })
    }

    fn peek_infix(&self) -> Option<InfixOperator> {
        use BinaryOperator::*;
        Some(InfixOperator::Binary(match self.source[self.offset..].trim_ascii_start().as_bytes() {
            [b'?', b'?', ..] => return Some(InfixOperator::Logical(LogicalOperator::Coalesce)),
            [b'|', b'|', ..] => return Some(InfixOperator::Logical(LogicalOperator::Or)),
            [b'&', b'&', ..] => return Some(InfixOperator::Logical(LogicalOperator::And)),
            [b'=', b'=', ..] => Equal,
            [b'!', b'=', ..] => NotEqual,
            [b'<', b'=', ..] => LessOrEqual,
            [b'>', b'=', ..] => GreaterOrEqual,
            [b'<', ..] => Less,
            [b'>', ..] => Greater,
            [b'+', ..] => Add,
            [b'-', ..] => Subtract,
            [b'*', ..] => Multiply,
            [b'/', ..] => Divide,
            [b'%', ..] => Remainder,
            _ => return None,
        }))
    }

    fn parse_binary(&mut self, min_precedence: u8) -> ParseResult {
        self.skip_whitespace();
        let start = self.offset;
        let mut left = self.parse_unary()?;
        while let Some(infix) = self.peek_infix() {
            let (symbol, precedence) = match infix {
                InfixOperator::Logical(operator) => (operator.symbol(), operator.precedence()),
                InfixOperator::Binary(operator) => (operator.symbol(), operator.precedence()),
            };
            if precedence < min_precedence {
                break;
            }
            self.consume_token(symbol);
            let left_height = self.height;
            let right = self.parse_binary(precedence + 1)?;
            left = match infix {
                InfixOperator::Binary(operator) => self.build_node(
                    ExprKind::Binary(operator, left.into(), right.into()),
                    start,
                    left_height.max(self.height),
                )?,
                InfixOperator::Logical(operator) => {
                    let extends_chain = matches!(left.kind, ExprKind::Chain(inner, _) if inner == operator);
                    let height = self.height.max(left_height - usize::from(extends_chain));
                    self.build_node(Expr::new_chain(operator, [left, right], Span::default()).kind, start, height)?
                }
            };
        }
        Ok(left)
    }

    fn parse_unary(&mut self) -> ParseResult {
        let first_byte = self.skip_whitespace().bytes().next();
        let start = self.offset;
        if !matches!(first_byte, Some(b'!' | b'-')) {
            return self.parse_postfix();
        }
        self.offset += 1;
        let operand = self.parse_nested(|parser| parser.parse_binary(UNARY_PRECEDENCE))?;
        let kind =
            if first_byte == Some(b'!') { ExprKind::Not(operand.into()) } else { ExprKind::Negate(operand.into()) };
        self.build_node(kind, start, self.height)
    }

    fn parse_postfix(&mut self) -> ParseResult {
        let start = self.offset;
        let mut subject = self.parse_primary()?;
        loop {
            let mut height = self.height;
            let kind = if self.consume_token(".") {
                let name = self.parse_identifier("a field's name", is_identifier_byte)?;
                if !is_identifier(&name.text) {
                    return Err(self
                        .build_syntax_error(start, "a list index needs brackets")
                        .with_help(format!("write `[{}]`", name.text)));
                }
                if self.source[self.offset..].starts_with('(') {
                    let error = self.build_syntax_error(start, "a function is not called with a dot");
                    let help = find_closest(&name.text, Function::VARIANTS.iter().copied())
                        .map(|function| format!("the subject comes first: `{function}({subject}, …)`"));
                    return Err(error.with_help(help.unwrap_or_else(|| "compute it in a `js` step".into())));
                }
                ExprKind::Field(subject.into(), name)
            } else if self.consume_token("[") {
                let index = self.parse_expression()?;
                self.expect_token("]")?;
                height = height.max(self.height);
                ExprKind::Index(subject.into(), index.into())
            } else {
                return Ok(subject);
            };
            subject = self.build_node(kind, start, height)?;
        }
    }

    fn parse_identifier(&mut self, expected: &str, is_name_byte: impl Fn(u8) -> bool) -> ParseResult<Identifier> {
        self.skip_whitespace();
        let start = self.offset;
        match self.take_while(is_name_byte) {
            "" => Err(self.build_unexpected_token_error(expected)),
            name => Ok(Identifier { text: name.into(), span: self.build_span(start) }),
        }
    }

    fn parse_primary(&mut self) -> ParseResult {
        let first_byte = self.skip_whitespace().bytes().next();
        let start = self.offset;
        match first_byte {
            Some(b'\'' | b'"') => {
                let text = self.parse_string()?.text;
                self.build_node(ExprKind::Literal(Value::Text(text)), start, 0)
            }
            Some(b'0'..=b'9') => self.parse_number(),
            Some(b'(') => {
                self.offset += 1;
                let inner = self.parse_expression()?;
                self.expect_token(")").map(|()| inner)
            }
            Some(b'[') => {
                self.offset += 1;
                let items = self.parse_comma_separated("]", |parser, _| parser.parse_expression())?;
                self.build_node(ExprKind::List(items), start, self.height)
            }
            Some(b'{') => self.parse_object(),
            Some(byte) if is_identifier_byte(byte) => self.parse_reference_or_call(),
            _ => Err(self.build_unexpected_token_error("a value")),
        }
    }

    fn parse_comma_separated<T>(
        &mut self,
        close: &str,
        mut parse_item: impl FnMut(&mut Self, usize) -> ParseResult<T>,
    ) -> ParseResult<Vec<T>> {
        let mut items = Vec::new();
        let mut height = 0;
        while !self.consume_token(close) {
            items.push(parse_item(self, items.len())?);
            height = height.max(self.height);
            if !self.consume_token(",") && !self.skip_whitespace().starts_with(close) {
                return Err(self.build_unexpected_token_error(&format!("`,` or `{close}`")));
            }
        }
        self.height = height;
        Ok(items)
    }
}
