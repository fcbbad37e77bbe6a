//! Masks every encoding of a set of secrets in bytes, strings and values.

use std::{borrow::Cow, collections::BTreeSet, convert::Infallible, ops::Range};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use weir_spec::{Text, Value, value::try_map_items};

use super::{encodings, escapes::StrippedText};
use crate::limits::MAX_EXCERPT_BYTES;

const MASK: &[u8] = b"***";

#[derive(Default)]
pub(crate) struct SecretMasker {
    patterns: Vec<String>,
    /// `None` when there is nothing to mask.
    matcher: Option<AhoCorasick>,
}

impl SecretMasker {
    /// None of `secrets` may be empty.
    pub(super) fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let patterns: BTreeSet<_> =
            secrets.into_iter().flat_map(|secret| encodings::generate_encodings(&secret)).collect();
        // The default automaton, a DFA, can take longer to build than a short run takes to execute.
        let build_matcher = || {
            AhoCorasick::builder()
                .kind(Some(AhoCorasickKind::ContiguousNFA))
                .build(&patterns)
                .expect("the environment's size is far below the automaton's size limit")
        };
        Self { matcher: (!patterns.is_empty()).then(build_matcher), patterns: patterns.into_iter().collect() }
    }

    /// Returns the ranges of secrets in `bytes`, in order, including those that match only in `stripped`. Overlapping
    /// ranges are merged, so that no fragment is exposed.
    fn find_secret_ranges(&self, bytes: &[u8], stripped: Option<&StrippedText>) -> Vec<Range<usize>> {
        let mut ranges = merge_ranges(self.iter_matches(bytes));
        if let Some(stripped) = stripped {
            ranges.extend(
                merge_ranges(self.iter_matches(&stripped.bytes)).into_iter().map(|range| {
                    stripped.to_original_offset(range.start)..stripped.to_original_offset(range.end - 1) + 1
                }),
            );
            ranges.sort_by_key(|range| range.end);
            ranges = merge_ranges(ranges);
        }
        ranges
    }

    fn iter_matches(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.matcher.iter().flat_map(move |matcher| matcher.find_overlapping_iter(bytes)).map(|found| found.range())
    }

    pub(crate) fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let stripped = self.matcher.as_ref().and_then(|_| StrippedText::strip_escapes(bytes));
        let ranges = self.find_secret_ranges(bytes, stripped.as_ref());
        if ranges.is_empty() {
            return bytes.into();
        }
        let mut masked = Vec::with_capacity(bytes.len());
        let mut offset = 0;
        for range in ranges {
            masked.extend_from_slice(&bytes[offset..range.start]);
            // A sequence inside the secret may reset a color that was set before it.
            let escapes = stripped.iter().flat_map(|stripped| stripped.iter_escapes_from(range.start));
            for escape in escapes.take_while(|escape| escape.end < range.end) {
                masked.extend_from_slice(&bytes[escape]);
            }
            masked.extend_from_slice(MASK);
            offset = range.end;
        }
        masked.extend_from_slice(&bytes[offset..]);
        masked.into()
    }

    pub(crate) fn mask_string<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.mask_bytes(text.as_bytes()) {
            Cow::Borrowed(_) => text.into(),
            Cow::Owned(masked) => String::from_utf8(masked).expect("matches end at character boundaries").into(),
        }
    }

    /// Masks secrets in `value`, including object keys. A number whose digits contain a secret becomes a string.
    pub(crate) fn mask_value(&self, value: &Value) -> Value {
        let mask_if_secret = |text: &str| match self.mask_string(text) {
            Cow::Borrowed(_) => None,
            Cow::Owned(masked) => Some(Text::from(masked)),
        };
        match value {
            _ if self.matcher.is_none() => value.clone(),
            Value::List(items) => {
                let Ok(masked_items) = try_map_items(items, |_, item| Ok::<_, Infallible>(self.mask_value(item)));
                Value::List(masked_items)
            }
            Value::Object(object) => {
                let mask_field = |(key, value): (&Text, _)| {
                    (mask_if_secret(key).unwrap_or_else(|| key.clone()), self.mask_value(value))
                };
                let fields: Vec<_> = object.iter().map(mask_field).collect();
                if object.has_identical_fields(&fields) { value.clone() } else { object.rebuild_with(fields).into() }
            }
            Value::Text(_) | Value::Number(_) => {
                value.to_text().and_then(|text| mask_if_secret(&text)).map_or_else(|| value.clone(), Value::Text)
            }
            _ => value.clone(),
        }
    }

    /// Returns the first `MAX_EXCERPT_BYTES` of `text`, masked before truncation so that no partial secret remains.
    pub(crate) fn mask_head_excerpt(&self, text: &str) -> String {
        let masked = self.mask_string(text);
        let masked = masked.trim();
        let end = masked.floor_char_boundary(MAX_EXCERPT_BYTES);
        format!("{}{}", &masked[..end], if end < masked.len() { "…" } else { "" })
    }

    /// Returns the last `MAX_EXCERPT_BYTES` of `bytes`, masked before truncation.
    pub(crate) fn mask_tail_excerpt(&self, bytes: &[u8]) -> String {
        let masked = self.mask_bytes(bytes);
        let masked = masked.trim_ascii();
        let start = masked.len().saturating_sub(MAX_EXCERPT_BYTES);
        let tail: Cow<str> = String::from_utf8_lossy(&masked[start..]);
        if start > 0 { format!("…{}", tail.trim_start_matches(char::REPLACEMENT_CHARACTER)) } else { tail.into() }
    }

    /// Returns the length of the prefix of `bytes` whose masking cannot be affected by bytes that are appended later.
    pub(super) fn find_stable_prefix_length(&self, bytes: &[u8]) -> usize {
        let stripped = self.matcher.as_ref().and_then(|_| StrippedText::strip_escapes(bytes));
        let mut length = self.find_partial_match(bytes);
        let mut indivisible_ranges = Vec::new();
        if let Some(stripped) = &stripped {
            length = length
                .min(stripped.to_original_offset(self.find_partial_match(&stripped.bytes)))
                .min(stripped.find_incomplete_escape(bytes).unwrap_or(length));
            indivisible_ranges.extend(stripped.iter_escapes_from(0));
        }
        if length == bytes.len() {
            return length;
        }
        indivisible_ranges.extend(self.find_secret_ranges(bytes, stripped.as_ref()));
        indivisible_ranges.sort_by_key(|range| range.end);
        merge_ranges(indivisible_ranges)
            .iter()
            .find(|range| range.contains(&length))
            .map_or(length, |range| range.start)
    }

    /// Returns the start of the longest suffix of `bytes` that is a proper prefix of a pattern.
    fn find_partial_match(&self, bytes: &[u8]) -> usize {
        let max_pattern_bytes = self.patterns.iter().map(String::len).max().unwrap_or(0);
        let is_partial_match = |start: &usize| {
            let rest = &bytes[*start..];
            // `patterns` is sorted, so the first one above `rest` extends it if any does.
            let next_index = self.patterns.partition_point(|pattern| pattern.as_bytes() <= rest);
            self.patterns.get(next_index).is_some_and(|pattern| pattern.as_bytes().starts_with(rest))
        };
        (bytes.len().saturating_sub(max_pattern_bytes)..bytes.len()).find(is_partial_match).unwrap_or(bytes.len())
    }
}

/// Merges the overlapping `ranges`, which are sorted by their end.
fn merge_ranges(ranges: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut merged: Vec<Range<usize>> = Vec::new();
    for mut range in ranges {
        while let Some(earlier) = merged.pop_if(|earlier| earlier.end > range.start) {
            range.start = range.start.min(earlier.start);
        }
        merged.push(range);
    }
    merged
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose};

    use super::*;
    use crate::secrets::components::extract_components;

    #[test]
    fn secret_encodings_are_masked() {
        let secrets = ["p@ss \"wörd\"/&~1", "https://hooks.test/T0/B0/abcdefghijkl"];
        let masker = SecretMasker::new(secrets.into_iter().flat_map(extract_components));
        for encoded_secret in [
            r#"p@ss \"wörd\"/&~1"#,
            r#"p@ss \"w\u00f6rd\"/&~1"#,
            r#"p@ss \"w\u00f6rd\"\/&~1"#,
            r#"p@ss \"wörd\"/\u0026~1"#,
            "p%40ss%20%22w%C3%B6rd%22%2F%26~1",
            "p%40ss%20%22w%c3%b6rd%22%2f%26~1",
            "p%40ss+%22w%C3%B6rd%22%2F%26%7E1",
            "/T0/B0/abcdefghijkl",
        ] {
            assert_eq!(masker.mask_string(&format!("<{encoded_secret}>")), "<***>", "{encoded_secret}");
        }
    }

    #[test]
    fn a_secret_that_escape_sequences_split_is_masked() {
        let masker = SecretMasker::new(["key_123".to_owned()]);
        for (text, expected) in [
            ("<\x1b[01;31m\x1b[Kkey_\x1b[m\x1b[K123>", "<\x1b[01;31m\x1b[K\x1b[m\x1b[K***>"),
            ("k\x1b(Bey_123\x1b[0m key_123\x1b[", "\x1b(B***\x1b[0m ***\x1b["),
            (r"key\u001b[0m_123", r"\u001b[0m***"),
            ("key\x1b[0m_12", "key\x1b[0m_12"),
        ] {
            assert_eq!(masker.mask_string(text), expected);
        }
    }

    #[test]
    fn base64_is_masked_at_every_offset() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let mut generate_string =
                |lengths| (0..rng.usize(lengths)).map(|_| rng.char('!'..='~')).collect::<String>();
            let before = generate_string(0..7);
            let secret = generate_string(12..40);
            let after = generate_string(0..7);
            let masker = SecretMasker::new([secret.clone()]);
            for engine in [general_purpose::STANDARD, general_purpose::URL_SAFE_NO_PAD] {
                let encoded = engine.encode(format!("{before}{secret}{after}"));
                let masked_length = encoded.len() + MASK.len() - masker.mask_string(&encoded).len();
                assert!(masked_length + 2 >= secret.len() * 4 / 3, "{secret} in {encoded}");
            }
        }
    }

    #[test]
    fn overlapping_secrets_keys_and_numbers_are_masked() {
        let masker = SecretMasker::new(["abcdef", "defghi", "12345678"].map(str::to_owned));
        let value = Value::parse(r#"{"z": 1, "abcdef": ["-abcdefghi-", 12345678, 7]}"#).unwrap();
        assert_eq!(masker.mask_value(&value).to_string(), r#"{"z":1,"***":["-***-","***",7]}"#);
    }
}
