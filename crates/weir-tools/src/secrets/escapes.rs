//! Finds terminal escape sequences, with which a program such as `grep --color` splits a secret.

use std::ops::Range;

/// ESC, and its form in a JSON string.
const INTRODUCERS: [&[u8]; 2] = [b"\x1b", br"\u001b"];
const MAX_PARAMETER_BYTES: usize = 64;

enum EscapeMatch {
    Complete {
        length: usize,
    },
    /// The input ends before the sequence does.
    Incomplete,
}

/// Matches a control sequence (`ESC [ 1;31 m`) or a character set selection (`ESC ( B`) at the start of `bytes`.
fn match_escape(bytes: &[u8]) -> Option<EscapeMatch> {
    let Some(body) = INTRODUCERS.iter().find_map(|introducer| bytes.strip_prefix(*introducer)) else {
        return INTRODUCERS.iter().any(|introducer| introducer.starts_with(bytes)).then_some(EscapeMatch::Incomplete);
    };
    let Some((kind, rest)) = body.split_first() else { return Some(EscapeMatch::Incomplete) };
    if !matches!(kind, b'[' | b'(') {
        return None;
    }
    let parameter_count = rest.iter().take(MAX_PARAMETER_BYTES).take_while(|byte| matches!(byte, b'0'..=b'?')).count();
    let Some(final_byte) = rest.get(parameter_count) else { return Some(EscapeMatch::Incomplete) };
    let length = bytes.len() - rest.len() + parameter_count + 1;
    final_byte.is_ascii_alphabetic().then_some(EscapeMatch::Complete { length })
}

/// A text without its escape sequences.
pub(super) struct StrippedText {
    pub bytes: Vec<u8>,
    /// The range of each sequence in the original text, with the offset in `bytes` at which it was removed.
    escapes: Vec<(Range<usize>, usize)>,
}

impl StrippedText {
    /// Returns `None` if `text` has no escape sequence. An incomplete sequence at the end of `text` is removed too.
    pub(super) fn strip_escapes(text: &[u8]) -> Option<Self> {
        let mut stripped = Self { bytes: Vec::new(), escapes: Vec::new() };
        let mut copied_length = 0;
        for (start, _) in text.iter().enumerate().filter(|(_, byte)| matches!(byte, b'\x1b' | b'\\')) {
            let end = match match_escape(&text[start..]) {
                Some(EscapeMatch::Complete { length }) => start + length,
                Some(EscapeMatch::Incomplete) => text.len(),
                None => continue,
            };
            stripped.bytes.extend_from_slice(&text[copied_length..start]);
            stripped.escapes.push((start..end, stripped.bytes.len()));
            copied_length = end;
        }
        if stripped.escapes.is_empty() {
            return None;
        }
        stripped.bytes.extend_from_slice(&text[copied_length..]);
        Some(stripped)
    }

    /// Returns the offset in the original text of the byte at `offset` in `self.bytes`.
    pub(super) fn to_original_offset(&self, offset: usize) -> usize {
        let preceding_count = self.escapes.partition_point(|(_, removal_offset)| *removal_offset <= offset);
        self.escapes[..preceding_count]
            .last()
            .map_or(offset, |(range, removal_offset)| range.end + offset - removal_offset)
    }

    /// Iterates over the ranges of the sequences that start at or after `offset` in the original text.
    pub(super) fn iter_escapes_from(&self, offset: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
        let preceding_count = self.escapes.partition_point(|(range, _)| range.start < offset);
        self.escapes[preceding_count..].iter().map(|(range, _)| range.clone())
    }

    /// Returns the start of the sequence at the end of the original `text`, if that sequence is incomplete.
    pub(super) fn find_incomplete_escape(&self, text: &[u8]) -> Option<usize> {
        let (range, _) = self.escapes.last()?;
        matches!(match_escape(&text[range.start..]), Some(EscapeMatch::Incomplete)).then_some(range.start)
    }
}
