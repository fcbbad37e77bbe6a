//! Generates the encodings in which programs commonly output a secret.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::IgnoredAny;
use weir_spec::limits::MIN_LONG_SECRET_CHARS;

/// Minimum length of a fragment of a secret or of its encoding. A shorter fragment would also match unrelated text.
const MIN_FRAGMENT_BYTES: usize = 8;
/// The same for the end of a base64 text, which is where `Basic` credentials have their password.
const MIN_SUFFIX_BYTES: usize = 5;

/// The result includes `plaintext` itself.
pub(super) fn generate_encodings(plaintext: &str) -> BTreeSet<String> {
    let mut encodings = BTreeSet::from([plaintext.to_owned()]);
    encodings.extend(generate_json_encodings(plaintext));
    encodings.extend(generate_percent_encodings(plaintext));
    encodings.extend(generate_base64_encodings(plaintext.as_bytes()));
    // `echo $KEY` and indented logs change the whitespace between the lines of a key file.
    // Most lines of a JSON secret are not secret, and its credential fields are masked separately.
    let is_json_object =
        plaintext.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(plaintext).is_ok();
    let lines = plaintext.lines().map(str::trim).filter(|_| !is_json_object);
    encodings.extend(lines.filter(|line| line.chars().count() >= MIN_LONG_SECRET_CHARS).map(str::to_owned));
    encodings
}

fn generate_json_encodings(text: &str) -> Vec<String> {
    let escape = |text: &str| {
        let quoted = serde_json::Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let escaped = escape(text);
    let escape_unicode_if = |should_escape: fn(char) -> bool| -> String {
        let to_unicode_escape =
            |c: char| c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
        escaped.chars().map(|c| if should_escape(c) { to_unicode_escape(c) } else { c.to_string() }).collect()
    };
    let python = escape_unicode_if(|c| !c.is_ascii());
    let go = escape_unicode_if(|c| "<>&".contains(c));
    let php = python.replace('/', "\\/");
    let nested_json = escape(&escaped);
    vec![php, python, go, nested_json, escaped]
}

fn generate_percent_encodings(text: &str) -> Vec<String> {
    const FORM_ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'*');
    const UNRESERVED_ENCODE_SET: &AsciiSet = &FORM_ENCODE_SET.add(b'*').remove(b'~');
    const PATH_ENCODE_SET: &AsciiSet = &UNRESERVED_ENCODE_SET.remove(b'/');
    const COMPONENT_ENCODE_SET: &AsciiSet =
        &FORM_ENCODE_SET.remove(b'~').remove(b'!').remove(b'\'').remove(b'(').remove(b')');
    let mut encodings = Vec::new();
    for set in [NON_ALPHANUMERIC, FORM_ENCODE_SET, UNRESERVED_ENCODE_SET, PATH_ENCODE_SET, COMPONENT_ENCODE_SET] {
        let encode_segments = || utf8_percent_encode(text, set);
        let lowercase_segments = encode_segments()
            .map(|segment| if segment.starts_with('%') { segment.to_lowercase() } else { segment.into() });
        for encoding in [encode_segments().collect::<String>(), lowercase_segments.collect()] {
            encodings.extend([encoding.replace("%20", "+"), encoding]);
        }
    }
    encodings
}

/// Within longer data, `bytes` starts at one of three offsets in a base64 group. For each offset, the result includes
/// the characters that depend only on `bytes`, both within the data and at its end.
fn generate_base64_encodings(bytes: &[u8]) -> Vec<String> {
    let encode = |bytes: &[u8]| general_purpose::STANDARD.encode(bytes);
    let mut encodings = vec![encode(bytes)];
    for offset in 0..3_usize {
        let encoded = encode(&[&[0; 2][..offset], bytes].concat());
        let fragment = encoded.get((offset * 8).div_ceil(6)..(offset + bytes.len()) * 8 / 6);
        encodings.extend(fragment.filter(|fragment| fragment.len() >= MIN_FRAGMENT_BYTES).map(str::to_owned));
        let suffix = encoded.get((offset * 8).div_ceil(6)..);
        encodings.extend(suffix.filter(|suffix| suffix.len() >= MIN_SUFFIX_BYTES).map(str::to_owned));
    }
    // `base64` wraps lines at 76 characters, and `openssl` at 64.
    let unwrapped = &encodings[0][..bytes.len() * 8 / 6];
    let line_wrapped = [64, 76].map(|width| {
        let lines: Vec<_> = unwrapped.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
        lines.join("\n")
    });
    let url_safe: Vec<_> = encodings.iter().map(|encoding| encoding.replace('+', "-").replace('/', "_")).collect();
    encodings.extend(url_safe.into_iter().chain(line_wrapped.into_iter().filter(|encoding| encoding.contains('\n'))));
    encodings
}
