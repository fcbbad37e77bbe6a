//! Recognizes, in a script's tokens, the constructs that a POSIX shell executes differently from bash.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use super::shell_lexer::{Token, TokenKind};

const BASH_COMMANDS: [&str; 11] =
    ["[[", "declare", "function", "let", "mapfile", "popd", "pushd", "readarray", "shopt", "source", "typeset"];
/// Braces in their arguments are more likely a regular expression's quantifier.
const REGEX_COMMANDS: [&str; 5] = ["awk", "egrep", "grep", "rg", "sed"];
const BASH_OPERATORS: [&str; 5] = ["<<<", "<(", ">(", "&>", "|&"];

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// `$'…'`, an indirection, a substitution, a case conversion, a subscript, a substring, or a variable that bash sets.
static BASH_EXPANSION: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?-u)^\$(?:'|\(\([\w +*/%(-]{0,80}\bRANDOM\b|\{!\w+|\{#?\w+(?:[/^,\[]|:[0-9 $(])|(?:RANDOM|PIPESTATUS|BASH_SOURCE|BASH_REMATCH)\b)",
    )
});
/// A word that contains `{a,b}` or `{1..3}`, and has quotes or a variable only before a `/` that precedes it.
static BRACE_EXPANSION: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r#"(?-u)^(?:(?:"[\w./${}-]*"|\$\w+|\$\{\w+\}|~)/)?[\w./*-]*\{[\w./-]*(?:,|\w\.\.\w)[\w./,-]*\}[\w./*-]*$"#,
    )
});

/// Returns the range of the first construct in `script` that requires bash.
pub(super) fn find_bash_syntax(script: &str, tokens: &[Token]) -> Option<Range<usize>> {
    let is_defined = |name: &str| tokens.windows(2).any(|pair| pair[0].text == name && pair[1].text == "(");
    let builtins: Vec<_> = BASH_COMMANDS.into_iter().filter(|name| *name == "[[" || !is_defined(name)).collect();
    let mut command_name = "";
    tokens.iter().enumerate().find_map(|(index, token)| {
        let rest = &script[token.to_range().end..];
        let next_text = tokens.get(index + 1).map_or("", |next| next.text);
        let requires_bash = match token.kind {
            TokenKind::Comment => false,
            TokenKind::Operator => {
                let is_arithmetic = token.text == "("
                    && rest.strip_prefix('(').is_some_and(|body| {
                        body.find(['(', ')', '\n']).is_some_and(|end| body[end..].starts_with("))"))
                    });
                if is_arithmetic {
                    return Some(token.offset..token.offset + "((".len());
                }
                BASH_OPERATORS.contains(&token.text)
            }
            TokenKind::Command => {
                command_name = token.text;
                let is_pattern = matches!(next_text, ")" | "|") && token.text != "[[";
                let is_bash_assignment = token.text.split_once('=').is_some_and(|(name, value)| {
                    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                        && (name.ends_with('+') || (value.is_empty() && rest.starts_with('(')))
                });
                let is_builtin = builtins.contains(&token.text) && !is_pattern;
                if token.text == "echo" && matches!(next_text, "-e" | "-ne" | "-en") {
                    return Some(token.offset..tokens[index + 1].to_range().end);
                }
                is_builtin || is_bash_assignment
            }
            TokenKind::Argument => {
                (token.text == "==" && matches!(command_name, "[" | "test"))
                    || (token.text.contains('{')
                        && !REGEX_COMMANDS.contains(&command_name)
                        && BRACE_EXPANSION.is_match(token.text))
            }
        };
        if requires_bash {
            return Some(token.to_range());
        }
        token.expansion_offsets.iter().find_map(|&offset| {
            let expansion = BASH_EXPANSION.find(&script[offset..])?;
            Some(offset..offset + expansion.end())
        })
    })
}

/// Returns the range of the first `| tee` that hides the exit code of a command other than `echo`, `printf` or `tee`.
pub(super) fn find_unchecked_tee(script: &str, tokens: &[Token]) -> Option<Range<usize>> {
    if tokens.iter().any(|token| token.text == "pipefail") || script.contains("PIPESTATUS") {
        return None;
    }
    let mut can_pipeline_fail = false;
    let mut fallible_command_count = 0;
    // At each open group: `can_pipeline_fail`, and `fallible_command_count` unless it is a command substitution.
    let mut enclosing_pipelines = Vec::new();
    let mut pipe_offset = None;
    for (index, token) in tokens.iter().enumerate() {
        match (token.kind, token.text) {
            (TokenKind::Comment, _) => {}
            (TokenKind::Operator, "|") => pipe_offset = Some(token.offset),
            (TokenKind::Operator, "\n") if pipe_offset.is_some() => {}
            (TokenKind::Operator, "\n" | ";" | "&&" | "||" | "&") => can_pipeline_fail = false,
            (TokenKind::Operator, "(") | (TokenKind::Command, "{") => {
                let is_substitution = script[..token.offset].ends_with('$');
                enclosing_pipelines.push((can_pipeline_fail, (!is_substitution).then_some(fallible_command_count)));
                can_pipeline_fail = false;
            }
            (TokenKind::Operator, ")") | (TokenKind::Command, "}") => {
                // The `)` of a `case` pattern closes no group.
                let (could_fail, initial_count) = enclosing_pipelines.pop().unwrap_or_default();
                can_pipeline_fail = could_fail || initial_count.is_some_and(|count| count < fallible_command_count);
            }
            (TokenKind::Command, path) => {
                let name = path.rsplit('/').next().unwrap_or(path);
                if let Some(start) = pipe_offset.take().filter(|_| name == "tee" && can_pipeline_fail) {
                    if !is_status_ignored(&tokens[index + 1..]) {
                        return Some(start..token.to_range().end);
                    }
                } else if !matches!(name, "echo" | "printf" | "tee" | "then" | "else" | "do") {
                    can_pipeline_fail = true;
                    fallible_command_count += 1;
                }
            }
            _ => {}
        }
    }
    None
}

/// Whether the arguments and redirections that start `tokens` are followed by `|| true`.
fn is_status_ignored(tokens: &[Token]) -> bool {
    let is_part_of_command = |token: &&Token| token.kind == TokenKind::Argument || token.text.contains(['<', '>']);
    let mut texts = tokens.iter().skip_while(is_part_of_command).map(|token| token.text);
    matches!((texts.next(), texts.next()), (Some("||"), Some("true" | ":")))
}
