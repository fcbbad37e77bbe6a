//! Parses the expressions that start with an identifier: references, calls and lambdas.

use strum::VariantNames;
use weir_suggest::{Suggestion, find_closest, find_suggestion};

use super::{ExprParser, ParseHelp, ParseResult, is_identifier, is_identifier_byte};
use crate::{
    Value,
    expr::{
        Expr, ExprKind, Function, Identifier, IterationSelector, LogicalOperator, RootVariable, Span, StepProperty,
        StepRef,
    },
};

const RESERVED_WORDS: [&str; 8] = ["steps", "previous", "rounds", "secrets", "secret", "true", "false", "null"];

impl<'a> ExprParser<'a> {
    pub(super) fn parse_reference_or_call(&mut self) -> ParseResult {
        let start = self.offset;
        let name = self.take_while(is_identifier_byte);
        let kind = match name {
            "true" | "false" => ExprKind::Literal((name == "true").into()),
            "null" => ExprKind::Literal(Value::Null),
            "secret" if self.consume_token(":") => {
                ExprKind::Secret(self.parse_identifier("a secret's name", is_identifier_byte)?.text)
            }
            "secrets" => self.parse_secret_ref(start)?,
            _ if self.source[self.offset..].trim_ascii_start().starts_with('(') => return self.parse_call(name, start),
            _ if self.params.contains(&name) => ExprKind::Param(name.into()),
            _ => match (name.parse(), name.parse()) {
                (Ok(iteration), _) => self.parse_step_ref(iteration, start)?,
                (_, Ok(root)) => ExprKind::Root(root),
                _ => {
                    let candidates = RootVariable::VARIANTS.iter().chain(&RESERVED_WORDS).chain(&self.params).copied();
                    let help = match find_closest(name, candidates) {
                        Some(closest) => ParseHelp::Rename(Suggestion::Closest(closest.into())),
                        None if name == "env" => {
                            "read an environment variable as `secret:NAME`; declare any other value as an input, which a deployment can set".into()
                        }
                        None => ParseHelp::Note(format!(
                            "write `inputs.{name}` for an input, `steps.{name}.output` for a step, or `'{name}'` for a string"
                        )),
                    };
                    return Err(self.build_unknown_identifier_error(
                        start,
                        format!("there is no `{name}`"),
                        Some(help),
                    ));
                }
            },
        };
        self.build_node(kind, start, 0)
    }

    fn parse_secret_ref(&mut self, start: usize) -> ParseResult<ExprKind> {
        let name = self.parse_member_name("a secret's name", is_identifier_byte)?.text;
        if name.is_empty() || !name.bytes().all(is_identifier_byte) {
            let error = self.build_syntax_error(start, format!("`{name:.60}` cannot name a secret"));
            return Err(error.with_help("a secret is named by its environment variable: use letters, digits and `_`"));
        }
        Ok(ExprKind::Secret(name))
    }

    /// Parses `.name` or `['name']`. `expected` describes the name in error messages.
    fn parse_member_name(&mut self, expected: &str, is_name_byte: impl Fn(u8) -> bool) -> ParseResult<Identifier> {
        if self.consume_token(".") {
            return self.parse_identifier(expected, is_name_byte);
        }
        if !(self.consume_token("[") && self.skip_whitespace().starts_with(['\'', '"'])) {
            return Err(self.build_unexpected_token_error(expected));
        }
        let name = self.parse_string()?;
        self.expect_token("]").map(|()| name)
    }

    fn parse_step_ref(&mut self, iteration: IterationSelector, start: usize) -> ParseResult<ExprKind> {
        let id = self.parse_member_name("a step's id", |byte| is_identifier_byte(byte) || byte == b'-')?;
        let mut property = StepProperty::Output;
        if iteration != IterationSelector::All {
            let step_source = &self.source[start..self.offset];
            if !self.source[self.offset..].trim_ascii_start().starts_with(['.', '[']) {
                return Err(self
                    .build_syntax_error(start, "a step is not a value")
                    .with_help(format!("read `{step_source}.output`, `.status` or `.error`")));
            }
            let name = self.parse_member_name("`output`, `status` or `error`", is_identifier_byte)?.text;
            property = name.parse().map_err(|_| {
                let help = match find_closest(&name, StepProperty::VARIANTS.iter().copied()) {
                    Some(property) => ParseHelp::Rename(Suggestion::Closest(format!("{step_source}.{property}"))),
                    None => format!("a step's result is in `output`: write `{step_source}.output.{name}`").into(),
                };
                self.build_unknown_identifier_error(start, format!("a step has no `{name}`"), Some(help))
            })?;
        }
        Ok(ExprKind::Step(StepRef { id, property, iteration, step_index: 0 }))
    }

    fn parse_call(&mut self, name: &str, start: usize) -> ParseResult {
        let function: Function = name.parse().map_err(|_| {
            let help =
                find_suggestion(name, Function::VARIANTS.iter().copied()).map(ParseHelp::Rename).unwrap_or_else(|| {
                    "compute it in a `js` step, or in a script if it needs the time or randomness".into()
                });
            self.build_unknown_identifier_error(start, format!("there is no function `{name}`"), Some(help))
        })?;
        self.expect_token("(")?;
        let arguments = self.parse_comma_separated(")", |parser, index| {
            if function.takes_lambda() && index == 1 { parser.parse_lambda() } else { parser.parse_expression() }
        })?;
        let (min_count, max_count, parameters) = function.signature();
        if !(min_count..=max_count).contains(&arguments.len()) {
            let error = self.build_syntax_error(start, format!("`{name}` does not take {} arguments", arguments.len()));
            return Err(error.with_help(format!("write `{name}({parameters})`")));
        }
        let kind = match function {
            Function::Default => Expr::new_chain(LogicalOperator::Coalesce, arguments, Span::default()).kind,
            _ => ExprKind::Call(function, arguments),
        };
        self.build_node(kind, start, self.height)
    }

    fn parse_lambda(&mut self) -> ParseResult {
        self.skip_whitespace();
        let start = self.offset;
        let is_parenthesized = self.consume_token("(");
        let parse_param = |parser: &mut Self| {
            parser.skip_whitespace();
            parser.take_while(is_identifier_byte)
        };
        let mut params = vec![parse_param(self)];
        if is_parenthesized && self.consume_token(",") {
            params.push(parse_param(self));
        }
        if !params.iter().all(|param| is_identifier(param))
            || (is_parenthesized && !self.consume_token(")"))
            || !self.consume_token("=>")
        {
            let help = "write `x => …`, or `(x, i) => …` to also receive the element's index";
            return Err(self.build_syntax_error(start, "expected a lambda function").with_help(help));
        }
        if let Some(param) = params.iter().find(|param| RESERVED_WORDS.contains(param)) {
            return Err(self.build_syntax_error(start, format!("`{param}` cannot name a parameter")).into());
        }
        if params.get(1) == params.first() {
            let message = format!("the element and index parameters are both named `{}`", params[0]);
            return Err(self.build_syntax_error(start, message).into());
        }
        self.params.extend(&params);
        let body = self.parse_expression()?;
        self.params.truncate(self.params.len() - params.len());
        params.into_iter().rev().try_fold(body, |body, param| {
            self.build_node(ExprKind::Lambda(param.into(), body.into()), start, self.height)
        })
    }
}
