//! Measures JSON text without building it or its value.

use std::io;

use serde::Serialize;

use super::SizeLimitError;
use crate::limits::MAX_PARSED_NODES;

/// Returns the number of values in `text`, including nested ones. The result is exact if `text` is valid JSON.
pub fn count_json_nodes(text: &str) -> usize {
    let mut node_count = 1;
    let mut previous_byte = b' ';
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' => continue,
            b',' | b'[' | b'{' => node_count += 1,
            b']' | b'}' if matches!(previous_byte, b'[' | b'{') => node_count -= 1,
            b'"' => {
                while let Some(byte) = bytes.next().filter(|byte| *byte != b'"') {
                    if byte == b'\\' {
                        bytes.next();
                    }
                }
            }
            _ => {}
        }
        previous_byte = byte;
    }
    node_count
}

/// Iterates over the number literals of `text`, which must be valid JSON up to the last literal that is requested.
pub(super) struct NumberLiterals<'a> {
    pub(super) text: &'a str,
}

impl<'a> Iterator for NumberLiterals<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let bytes = self.text.as_bytes();
        let mut start = 0;
        loop {
            match bytes.get(start)? {
                b'-' | b'0'..=b'9' => break,
                b'"' => loop {
                    start += 1;
                    start += bytes.get(start..)?.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
                    if bytes[start] == b'"' {
                        break;
                    }
                    start += 1;
                },
                _ => {}
            }
            start += 1;
        }
        let skip_digits = |index: usize| index + bytes[index..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let mut end = skip_digits(start + 1);
        if bytes.get(end) == Some(&b'.') {
            end = skip_digits(end + 1);
        }
        if let [b'e' | b'E', b'+' | b'-' | b'0'..=b'9', ..] = bytes[end..] {
            end = skip_digits(end + 2);
        }
        let literal = &self.text[start..end];
        self.text = &self.text[end..];
        Some(literal)
    }
}

/// Fails if `text` contains more than `MAX_PARSED_NODES` values.
pub fn check_json_node_count(text: &str) -> Result<(), SizeLimitError> {
    // A value and its separator occupy at least two bytes.
    if text.len() > 2 * MAX_PARSED_NODES && count_json_nodes(text) > MAX_PARSED_NODES {
        return Err(SizeLimitError::Nodes(MAX_PARSED_NODES));
    }
    Ok(())
}

/// Discards its input, and fails when the input exceeds `remaining_bytes`.
struct BoundedSink {
    remaining_bytes: usize,
}

impl io::Write for BoundedSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.remaining_bytes = self.remaining_bytes.checked_sub(bytes.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn fits_as_compact_json(value: &impl Serialize, max_bytes: usize) -> bool {
    serde_json::to_writer(BoundedSink { remaining_bytes: max_bytes }, value).is_ok()
}

pub(super) fn fits_as_indented_json(value: &impl Serialize, max_bytes: usize) -> bool {
    serde_json::to_writer_pretty(BoundedSink { remaining_bytes: max_bytes }, value).is_ok()
}
