//! Makes control characters visible, so that untrusted text cannot hide, overwrite or reorder what a user reads.

use std::borrow::Cow;

/// C0 and C1 controls other than line feed and tab, the line and paragraph separators, and bidirectional controls.
fn needs_escape(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t')
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces each control character in `text` with its JSON escape, such as `\u001b`, so that JSON text keeps its value.
/// A CRLF becomes a line feed.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for (index, character) in text.char_indices() {
        match character {
            '\r' if text[index..].starts_with("\r\n") => {}
            _ if needs_escape(character) => escaped += &format!("\\u{:04x}", u32::from(character)),
            _ => escaped.push(character),
        }
    }
    escaped.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_visible() {
        let cases = [
            ("a\x1b]b", r"a\u001b]b"),
            ("a\u{9d}b\x7f\x08", r"a\u009db\u007f\u0008"),
            ("a\u{202e}b\u{2066}", r"a\u202eb\u2066"),
            ("a\rb\r\nc", "a\\u000db\nc"),
            ("é\tשלום\n👩‍💻", "é\tשלום\n👩‍💻"),
        ];
        for (text, expected) in cases {
            assert_eq!(escape_control_characters(text), expected);
        }
    }

    #[test]
    fn escaped_json_keeps_its_value() {
        let text: String = (char::MIN..='\u{3000}').collect();
        let json = serde_json::to_string(&text).unwrap();
        let escaped_json = escape_control_characters(&json);
        assert!(!escaped_json.contains(char::is_control));
        assert_eq!(serde_json::from_str::<String>(&escaped_json).unwrap(), text);
    }
}
