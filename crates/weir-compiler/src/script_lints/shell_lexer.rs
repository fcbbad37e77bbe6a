//! Splits a shell script into tokens, so that lints skip quoted strings, comments and here-documents.
//!
//! It accepts any input, and does not validate the script. A command substitution inside quotes is one opaque part of
//! its word, so a lint can miss a mistake there, but does not report a false one.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TokenKind {
    /// A word in the position of a command's name, which includes reserved words and assignments.
    Command,
    Argument,
    Operator,
    Comment,
}

#[derive(Debug)]
pub(super) struct Token<'a> {
    pub(super) kind: TokenKind,
    pub(super) text: &'a str,
    pub(super) offset: usize,
    /// The byte offset in the script of each `$` in the word that starts an expansion.
    pub(super) expansion_offsets: Vec<usize>,
}

impl Token<'_> {
    pub(super) fn to_range(&self) -> Range<usize> {
        self.offset..self.offset + self.text.len()
    }
}

/// An operator precedes every other operator that is its prefix.
const OPERATORS: [&str; 22] = [
    "<<<", "<<-", "<<", "<(", "<&", "<>", "<", ">>", ">(", ">&", ">|", ">", "&&", "&>", "&", "||", "|&", "|", ";", "(",
    ")", "\n",
];
const WORDS_BEFORE_COMMAND: [&str; 9] = ["!", "{", "do", "elif", "else", "if", "then", "until", "while"];

pub(super) fn tokenize_script(script: &str) -> Vec<Token<'_>> {
    let mut tokens: Vec<Token> = Vec::new();
    // Each with whether its operator is `<<-`, which strips leading tabs.
    let mut heredoc_delimiters: Vec<(String, bool)> = Vec::new();
    let mut open_parenthesis_count = 0_usize;
    let mut expects_command = true;
    let mut offset = 0;
    while let Some(rest) = script.get(offset..).filter(|rest| !rest.is_empty()) {
        if rest.starts_with([' ', '\t']) || rest.starts_with("\\\n") {
            offset += if rest.starts_with('\\') { 2 } else { 1 };
            continue;
        }
        let mut expansion_offsets = Vec::new();
        let (kind, length) = if rest.starts_with('#') {
            (TokenKind::Comment, rest.find('\n').unwrap_or(rest.len()))
        } else if let Some(operator) = OPERATORS.iter().find(|operator| rest.starts_with(**operator)) {
            (TokenKind::Operator, operator.len())
        } else {
            let length = scan_word(script.as_bytes(), offset, &mut expansion_offsets) - offset;
            (if expects_command { TokenKind::Command } else { TokenKind::Argument }, length)
        };
        let text = &rest[..length];
        match kind {
            TokenKind::Comment => {}
            // `)` ends either a `case` pattern, which a command follows, or a substitution, which an argument may follow.
            TokenKind::Operator if text == ")" => {
                expects_command = open_parenthesis_count == 0;
                open_parenthesis_count = open_parenthesis_count.saturating_sub(1);
            }
            TokenKind::Operator => {
                open_parenthesis_count += usize::from(text.ends_with('('));
                expects_command = text.ends_with('(') || !text.contains(['<', '>']);
            }
            TokenKind::Command => expects_command = WORDS_BEFORE_COMMAND.contains(&text),
            TokenKind::Argument => {
                if let Some(operator @ ("<<" | "<<-")) = tokens.last().map(|previous| previous.text) {
                    heredoc_delimiters.push((text.replace(['\'', '"', '\\'], ""), operator == "<<-"));
                }
            }
        }
        tokens.push(Token { kind, text, offset, expansion_offsets });
        offset += length;
        if text == "\n" {
            for (delimiter, strips_tabs) in heredoc_delimiters.drain(..) {
                for line in script[offset..].split_inclusive('\n') {
                    offset += line.len();
                    let line = if strips_tabs { line.trim_start_matches('\t') } else { line };
                    if line.trim_end_matches('\n') == delimiter {
                        break;
                    }
                }
            }
        }
    }
    tokens
}

/// Returns the end offset of the word that starts at `offset`. An unquoted `$(` ends the word before its `(`, so that
/// the substituted commands are tokenized.
fn scan_word(bytes: &[u8], mut offset: usize, expansion_offsets: &mut Vec<usize>) -> usize {
    // The closing byte of each open quote or bracket, innermost last.
    let mut closing_bytes: Vec<u8> = Vec::new();
    while let Some(&byte) = bytes.get(offset) {
        let innermost = closing_bytes.last().copied();
        match byte {
            b'\\' if innermost != Some(b'\'') => offset += 1,
            _ if innermost == Some(byte) => {
                closing_bytes.pop();
            }
            _ if matches!(innermost, Some(b'\'' | b'`')) => {}
            b'$' => {
                let rest = &bytes[offset + 1..];
                if innermost.is_none() || !rest.starts_with(b"'") {
                    expansion_offsets.push(offset);
                }
                if rest.starts_with(b"{") {
                    closing_bytes.push(b'}');
                    offset += 1;
                } else if rest.starts_with(b"((") || (rest.starts_with(b"(") && innermost.is_some()) {
                    closing_bytes.push(b')');
                    offset += 1;
                }
            }
            b'"' | b'`' => closing_bytes.push(byte),
            b'\'' if innermost != Some(b'"') => closing_bytes.push(byte),
            b'(' if innermost == Some(b')') => closing_bytes.push(b')'),
            _ if innermost.is_none() && b" \t\n<>&|;()".contains(&byte) => break,
            _ => {}
        }
        offset += 1;
    }
    offset.min(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tokens_of_any_input_are_ordered_and_not_empty() {
        let alphabet: Vec<char> = "ab é\n\t\\'\"`$(){}<>|&;#-".chars().collect();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let script: String = (0..rng.usize(..24)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            let mut end_offset = 0;
            for token in tokenize_script(&script) {
                assert!(token.offset >= end_offset && !token.text.is_empty(), "{script:?}");
                assert_eq!(&script[token.to_range()], token.text);
                end_offset = token.to_range().end;
            }
        }
    }
}
