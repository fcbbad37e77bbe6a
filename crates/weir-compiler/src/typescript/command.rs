//! Splits a `run` string into arguments.
//!
//! Invariant: only quotes in the template itself group characters into one argument. An interpolated value is split at
//! whitespace unless the template quotes it, and quotes inside the value are ordinary characters.

use super::{
    node_builder::format_literal,
    template::{TemplateSegment, TemplateVariables},
};

/// Placeholder for a space that must not split an argument. NUL is safe because no argument can contain it.
const SPACE_PLACEHOLDER: &str = "\0";

pub(super) const SHELL_OPERATORS: [&str; 7] = ["&&", "$(", "`", "|", "<", ">", ";"];

#[derive(Default)]
pub(super) struct CommandToken<'a> {
    /// The literal text before the token's first interpolated value.
    pub(super) literal_prefix: String,
    parts: Vec<TokenPart<'a>>,
}

enum TokenPart<'a> {
    Literal(String),
    Quoted(&'a TemplateSegment<'a>),
    Unquoted(&'a TemplateSegment<'a>),
}

impl CommandToken<'_> {
    pub(super) fn is_literal(&self) -> bool {
        self.parts.is_empty()
    }

    fn push_char(&mut self, character: char) {
        match self.parts.last_mut() {
            None => self.literal_prefix.push(character),
            Some(TokenPart::Literal(text)) => text.push(character),
            Some(_) => self.parts.push(TokenPart::Literal(character.into())),
        }
    }

    /// Returns an expression for the list of arguments that this token expands to.
    pub(super) fn format_arguments(&self, variables: &TemplateVariables) -> String {
        if let (
            [TokenPart::Unquoted(TemplateSegment::Conditional { opening_tag, helper, arms: [then_arm, else_arm] })],
            "",
        ) = (&self.parts[..], &*self.literal_prefix)
        {
            let [then_arm, else_arm] = [then_arm, else_arm].map(|arm| {
                format_list_concatenation(tokenize_command(arm).iter().map(|token| token.format_arguments(variables)))
            });
            return format!("({} ? {then_arm} : {else_arm})", variables.format_block_condition(opening_tag, helper));
        }
        let is_directory = |segment: &TemplateSegment| match segment {
            TemplateSegment::Value(tag) => variables.resolve_directory_tag(tag).is_some(),
            _ => false,
        };
        let is_splittable = |part: &TokenPart| matches!(part, TokenPart::Unquoted(segment) if !is_directory(segment));
        let format_part = |part: &TokenPart| match part {
            TokenPart::Literal(text) => format_literal(&**text),
            TokenPart::Quoted(segment) | TokenPart::Unquoted(segment) => variables.format_segment(segment),
        };
        let prefix = (!self.literal_prefix.is_empty()).then(|| format_literal(&*self.literal_prefix));
        if !self.parts.iter().any(is_splittable) {
            let argument =
                Vec::from_iter(prefix.clone().into_iter().chain(self.parts.iter().map(format_part))).join(" + ");
            return if prefix.is_some() {
                format!("[{argument}]")
            } else {
                format!("({argument} == '' ? [] : [{argument}])")
            };
        }
        let placeholder = format_literal(SPACE_PLACEHOLDER);
        let parts = self.parts.iter().map(|part| match is_splittable(part) {
            true => format!("replace({}, '\\t', ' ')", format_part(part)),
            false => format!("replace({}, ' ', {placeholder})", format_part(part)),
        });
        let arguments = format!(
            "map(split({}, ' '), word => replace(word, {placeholder}, ' '))",
            Vec::from_iter(parts).join(" + ")
        );
        match prefix {
            Some(prefix) => format!("[{prefix} + {arguments}[0]] + filter(slice({arguments}, 1), word => word != '')"),
            None => format!("filter({arguments}, word => word != '')"),
        }
    }
}

/// Returns an expression that concatenates the list expressions `lists`.
pub(super) fn format_list_concatenation(lists: impl IntoIterator<Item = String>) -> String {
    format!("flatten([{}])", Vec::from_iter(lists).join(", "))
}

pub(super) fn tokenize_command<'a>(segments: &'a [TemplateSegment<'a>]) -> Vec<CommandToken<'a>> {
    let mut tokens = Vec::new();
    let mut token = CommandToken::default();
    let mut open_quote = None;
    for segment in segments {
        let TemplateSegment::Literal(text) = segment else {
            token.parts.push(if open_quote.is_some() {
                TokenPart::Quoted(segment)
            } else {
                TokenPart::Unquoted(segment)
            });
            continue;
        };
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            match (open_quote, character) {
                (Some(open), '\\') => token.push_char(characters.next_if_eq(&open).unwrap_or(character)),
                (Some(open), _) if character == open => open_quote = None,
                (None, '"' | '\'') => open_quote = Some(character),
                (None, ' ' | '\t') => tokens.push(std::mem::take(&mut token)),
                _ => token.push_char(character),
            }
        }
    }
    tokens.push(token);
    tokens.retain(|token| !(token.literal_prefix.is_empty() && token.is_literal()));
    tokens
}
