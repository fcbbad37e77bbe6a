//! Parses object, number and string literals.

use super::{ExprParser, ParseError, ParseHelp, ParseResult, is_identifier_byte};
use crate::{
    Text, Value,
    expr::{Expr, ExprKind, Identifier, Span},
    value::MAX_EXACT_INTEGER,
};

impl ExprParser<'_> {
    pub(super) fn parse_object(&mut self) -> ParseResult {
        let start = self.offset;
        self.offset += 1;
        let fields = self.parse_comma_separated("}", |parser, _| {
            let key = if parser.skip_whitespace().starts_with(['\'', '"']) {
                parser.parse_string()?
            } else {
                parser.parse_identifier("a key", is_identifier_byte)?
            };
            parser.expect_token(":")?;
            Ok((key, parser.parse_expression()?))
        })?;
        let object = Expr::from_fields(fields, Span::default());
        if let Some([_, (key, _)]) = object.fields().windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(ParseError {
                span: key.span,
                ..self.build_syntax_error(start, format!("the key `{}` appears twice", key.text))
            }
            .into());
        }
        self.build_node(object.kind, start, self.height)
    }

    pub(super) fn parse_number(&mut self) -> ParseResult {
        let start = self.offset;
        let consume_digits = |parser: &mut Self| parser.take_while(|byte| byte.is_ascii_digit()).len();
        let integer_digit_count = consume_digits(self);
        if let [b'.', b'0'..=b'9', ..] = self.source.as_bytes()[self.offset..] {
            self.offset += 1;
            consume_digits(self);
        }
        if let [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] =
            self.source.as_bytes()[self.offset..]
        {
            self.offset += 2;
            consume_digits(self);
        }
        let text = &self.source[start..self.offset];
        if integer_digit_count == text.len() && !text.parse::<u64>().is_ok_and(|number| number <= MAX_EXACT_INTEGER) {
            return Err(self
                .build_syntax_error(start, "this integer is beyond 2^53, and would be rounded")
                .with_help(ParseHelp::QuoteInteger(text.into())));
        }
        let number = text
            .parse()
            .ok()
            .and_then(Value::number)
            .ok_or_else(|| self.build_syntax_error(start, "this number is too large"))?;
        self.build_node(ExprKind::Literal(number), start, 0)
    }

    pub(super) fn parse_string(&mut self) -> ParseResult<Identifier> {
        let start = self.offset;
        let mut chars = self.source[start..].chars();
        let quote = chars.next();
        // The literal is re-encoded as a JSON string, so that it supports exactly JSON's escape sequences.
        let mut json = String::from('"');
        loop {
            match chars.next() {
                None => {
                    self.offset += 1;
                    return Err(self.build_syntax_error(start, "this string has no closing quote").into());
                }
                character if character == quote => break,
                Some('\\') => match chars.next() {
                    Some('\'') => json.push('\''),
                    escaped => json.extend(['\\'].into_iter().chain(escaped)),
                },
                Some(special @ ('"' | '\0'..' ')) => json.push_str(&format!("\\u{:04x}", special as u32)),
                Some(other) => json.push(other),
            }
        }
        json.push('"');
        self.offset = self.source.len() - chars.as_str().len();
        let text = serde_json::from_str::<Text>(&json).map_err(|_| {
            self.build_syntax_error(start, "this string has an escape sequence that is not valid in JSON")
                .with_help("for a backslash, as in a pattern, write `\\\\`")
        })?;
        Ok(Identifier { text, span: self.build_span(start) })
    }
}
